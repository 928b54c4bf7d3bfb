"""The sampler's random numbers, drawn outside the kernels so that threads can't change them."""

from typing import Any

import numpy as np

from cfnumba.models.bayesian.gibbs_kernels import Step

# Adler's over-relaxation: a draw lands on the far side of its conditional mean from the last one.
# The posterior is the same, but the chain crosses it sooner and successive errors cancel.
OVERRELAXATION = -0.8


class Sampler:
    def __init__(self, seed: int | None) -> None:
        self.rng = np.random.default_rng(seed)
        self.carry = 0.0

    def step(self, n_rows: int, size: int) -> Step:
        noise = self.rng.standard_normal((n_rows, size), dtype=np.float32)
        noise *= (1 - self.carry**2) ** 0.5
        return Step(noise, self.carry)

    def precision(self, count: Any, squares: Any, strength: float = 1.0) -> Any:
        """The precision of `count` zero-mean Gaussians, given the sum of their `squares`.

        The Gamma prior is worth `strength` further values of size 1.
        """
        return self.rng.gamma((strength + count) / 2, 2 / (strength + squares))
