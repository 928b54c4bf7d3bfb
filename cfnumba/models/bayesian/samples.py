"""What is kept of the draws: their means over a few consecutive stretches of the chain.

Within a stretch the factors barely rotate, so they can be averaged before they are multiplied.
A few such samples predict as well as all the draws would, and far better than a few draws.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from cfnumba.arrays import Floats

_BURN_IN_SHARE = 5


def count_samples(n_sweeps: int, most: int) -> int:
    return min(most, n_sweeps - n_sweeps // _BURN_IN_SHARE)


class Samples:
    """Running sums of named values. During the burn-in they hold only the latest draw."""

    def __init__(self, n_sweeps: int, most: int) -> None:
        self._burn_in = n_sweeps // _BURN_IN_SHARE
        self._n_kept = n_sweeps - self._burn_in
        self._n_samples = count_samples(n_sweeps, most)

    def begin_sweep(self, sweep: int) -> None:
        """Sweeps are counted from 1."""
        position = sweep - 1 - self._burn_in
        if position <= 0:
            self._lengths: list[int] = []
            self._totals: dict[str, Any] = defaultdict(float)
            self._stretches: list[dict[str, Any]] = []
        if max(position, 0) * self._n_samples // self._n_kept == len(self._lengths):
            self._lengths.append(0)
            self._stretches.append(defaultdict(float))
        self._lengths[-1] += 1

    def add_overall(self, **values: Any) -> None:
        for name, value in values.items():
            self._totals[name] += value

    def add_by_stretch(self, **values: Floats) -> None:
        for name, value in values.items():
            self._stretches[-1][name] += value

    def mean(self, name: str) -> Any:
        return self._totals[name] / sum(self._lengths)

    def stretch_means(self, name: str) -> Floats:
        """Rows × samples × components."""
        means = np.stack([sums[name] for sums in self._stretches], axis=1)
        means /= np.array(self._lengths, dtype=np.float32)[:, np.newaxis]
        return means

    def summarize(self, name: str, squares: str) -> tuple[Floats, Floats, Floats]:
        """A side's mean biases, its samples of the factors, and the variance that they omit."""
        means = self.stretch_means(name)
        shares = np.array(self._lengths, dtype=np.float32) / sum(self._lengths)
        biases = np.einsum("rs,s->r", means[:, :, 0], shares)
        kept_squares = np.einsum("rsk,rsk,s->rk", means, means, shares)
        kept_squares[:, 0] = biases**2
        return biases, means[:, :, 1:].copy(), (self.mean(squares) - kept_squares).clip(min=0)
