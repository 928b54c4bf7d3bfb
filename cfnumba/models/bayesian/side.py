"""The unknowns of the users, or of the items. The two sides of the model mirror each other."""

from itertools import pairwise

import numpy as np

from cfnumba.arrays import Floats
from cfnumba.jit.simd import LANES, aligned_zeros, padded
from cfnumba.jit.sparse import Offsets, Rows
from cfnumba.jit.threads import thread_count
from cfnumba.models.bayesian.gibbs_kernels import (
    Implicit,
    Prior,
    Vectors,
    draw_implicit,
    draw_vectors,
)
from cfnumba.models.bayesian.sampler import Sampler

_FIRST_STD = 0.1
_FIRST_PRECISION = 10.0
_FIRST_IMPLICIT_PRECISION = 100.0
# Multiplications in one kernel call, which Ctrl-C must wait for.
_WORK_PER_CALL = 1 << 32


def width_for(size: int) -> int:
    """Room for a vector's components and for the right-hand side of their equations."""
    return padded(size + 1)


def share_out(starts: Offsets, size: int) -> list[Offsets]:
    """Cut the rows into short kernel calls, and each call into an equal part for every thread."""
    # Solving for a row costs about as much as `size` ratings.
    work = (starts + size * np.arange(len(starts))) * float(width_for(size) ** 2)
    n_calls, n_threads = int(work[-1] // _WORK_PER_CALL) + 1, thread_count()
    bounds = np.searchsorted(work, np.linspace(0, work[-1], n_calls * n_threads + 1))
    return [bounds[a : b + 1] for a, b in pairwise(range(0, len(bounds), n_threads))]


def sum_norms(starts: Offsets) -> Floats:
    """|N(u)|^-½"""
    return (np.maximum(np.diff(starts), 1) ** -0.5).astype(np.float32)


class Side:
    """Each row's vector, which is its bias and then its factors, and the prior that they share."""

    def __init__(self, rows: Rows, n_columns: int, size: int, dice: Sampler) -> None:
        n_rows = len(rows.starts) - 1
        self.rows, self.size, self.dice = rows, size, dice
        self.calls = share_out(rows.starts, size)
        self.vectors = aligned_zeros(n_rows, width_for(size))
        self.vectors[:, 1:size] = _FIRST_STD * dice.step(n_rows, size - 1).noise
        self.reliabilities = np.ones(n_rows, dtype=np.float32)
        """A rating's noise precision is its user's reliability × its item's × a common one."""
        self.mean_bias = 0.0
        self.prior = Prior(
            np.zeros_like(self.vectors), np.full(size, _FIRST_PRECISION, dtype=np.float32)
        )
        self.implicit = Implicit(
            np.zeros((n_columns, size), dtype=np.float32),
            np.full(size, _FIRST_IMPLICIT_PRECISION, dtype=np.float32),
            sum_norms(rows.starts),
        )

    def draw_vectors(self, other: "Side", noise_precision: float) -> None:
        own = Vectors(self.vectors, np.sqrt(np.float32(noise_precision) * self.reliabilities))
        given = Vectors(other.vectors, np.sqrt(other.reliabilities))
        step = self.dice.step(len(self.vectors), self.size)
        for parts in self.calls:
            draw_vectors(self.rows, own, given, self.prior, step, parts)

    def draw_prior_means(self, other: "Side") -> None:
        """Draw the implicit vectors, and then the mean of the biases."""
        by_lane = (self.vectors - self.prior.means).reshape(len(self.vectors), -1, LANES)
        residuals = np.ascontiguousarray(by_lane.swapaxes(0, 1))
        step, precisions = self.dice.step(len(other.vectors), self.size), self.prior.precisions
        for parts in other.calls:
            draw_implicit(other.rows, self.implicit, residuals, precisions, step, *parts[[0, -1]])
        self._draw_mean_bias(residuals[0, :, 0])
        by_lane[:] = residuals.swapaxes(0, 1)
        np.subtract(self.vectors, by_lane.reshape(self.vectors.shape), out=self.prior.means)

    def _draw_mean_bias(self, residuals: Floats) -> None:
        """Its own prior is N(0, 1)."""
        bias_precision = float(self.prior.precisions[0])
        precision = 1 + len(residuals) * bias_precision
        pull = bias_precision * float(residuals.sum(dtype=np.float64)) - self.mean_bias
        moved = self.dice.rng.normal(pull / precision, precision**-0.5)
        self.mean_bias += moved
        residuals -= moved

    def draw_precisions(self) -> None:
        residuals = (self.vectors - self.prior.means)[:, : self.size]
        for precisions, values in (
            (self.prior.precisions, residuals),
            (self.implicit.precisions, self.implicit.vectors),
        ):
            precisions[:] = self.dice.precision(len(values), np.einsum("ij,ij->j", values, values))

    def centered_vectors(self) -> Floats:
        """An unpadded copy, in which zeros stand for a row that nothing is known of."""
        vectors = self.vectors[:, : self.size].copy()
        vectors[:, 0] -= self.mean_bias
        return vectors
