"""The Markov chain: every unknown's current value, and the sweep that draws each one afresh."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from cfnumba.arrays import Floats, Integers
from cfnumba.data.feedback import Feedback
from cfnumba.jit.simd import LANES, aligned_zeros, padded
from cfnumba.jit.sorting import group_by
from cfnumba.jit.sparse import Offsets, Rows
from cfnumba.jit.threads import thread_count
from cfnumba.models.bayesian import gibbs_kernels as gibbs

# The priors on a user's and an item's reliability are worth this many ratings.
USER_STRENGTH, ITEM_STRENGTH = 20.0, 60.0

# Adler's over-relaxation: a draw lands on the far side of its conditional mean from the last one.
# The posterior is the same, but the chain crosses it sooner and successive errors cancel.
OVERRELAXATION = -0.8
# Over-relaxing from the random start would only overshoot.
_PLAIN_SWEEPS = 3

_FIRST_STD = 0.1
_FIRST_PRECISION, _FIRST_IMPLICIT_PRECISION, _FIRST_TIME_PRECISION = 10.0, 100.0, 100.0

# Multiplications in one kernel call, which Ctrl-C must wait for.
_WORK_PER_CALL = 1 << 32


class Sampler:
    """The chain's random numbers, drawn outside the kernels so that threads can't change them."""

    def __init__(self, seed: int | None) -> None:
        self.rng = np.random.default_rng(seed)
        self.relaxation = 0.0

    def gaussians(self, n_rows: int, size: int) -> gibbs.Gaussians:
        noise = self.rng.standard_normal((n_rows, size), dtype=np.float32)
        noise *= (1 - self.relaxation**2) ** 0.5
        return gibbs.Gaussians(noise, self.relaxation)

    def precision(self, count: Any, squares: Any, strength: float = 1.0) -> Any:
        """The precision of `count` zero-mean Gaussians, given the sum of their `squares`.

        The Gamma prior is worth `strength` further values of size 1.
        """
        return self.rng.gamma((strength + count) / 2, 2 / (strength + squares))


class Unknowns:
    """Those of the users, or of the items: each one's bias and factors, and their shared prior."""

    def __init__(self, rows: Rows, n_columns: int, size: int, sampler: Sampler) -> None:
        n_rows = len(rows.starts) - 1
        self.rows, self.size, self.sampler = rows, size, sampler
        self.calls = share_out(rows.starts, size)
        self.vectors = aligned_zeros(n_rows, width_for(size))
        self.vectors[:, 1:size] = _FIRST_STD * sampler.gaussians(n_rows, size - 1).noise
        self.reliabilities = np.ones(n_rows, dtype=np.float32)
        """A rating's noise precision is its user's reliability × its item's × a common one."""
        self.mean_bias = 0.0
        self.prior = gibbs.Prior(
            np.zeros_like(self.vectors), np.full(size, _FIRST_PRECISION, dtype=np.float32)
        )
        self.implicit = gibbs.Implicit(
            np.zeros((n_columns, size), dtype=np.float32),
            np.full(size, _FIRST_IMPLICIT_PRECISION, dtype=np.float32),
            sum_norms(rows.starts),
        )

    def draw_vectors(self, other: "Unknowns", noise_precision: float) -> None:
        own = gibbs.Vectors(self.vectors, np.sqrt(np.float32(noise_precision) * self.reliabilities))
        given = gibbs.Vectors(other.vectors, np.sqrt(other.reliabilities))
        gaussians = self.sampler.gaussians(len(self.vectors), self.size)
        for parts in self.calls:
            gibbs.draw_vectors(self.rows, own, given, self.prior, gaussians, parts)

    def draw_prior_means(self, other: "Unknowns") -> None:
        """Draw the implicit vectors, and then the mean of the biases."""
        by_lane = (self.vectors - self.prior.means).reshape(len(self.vectors), -1, LANES)
        residuals = np.ascontiguousarray(by_lane.swapaxes(0, 1))
        gaussians = self.sampler.gaussians(len(other.vectors), self.size)
        for first, *_, last in other.calls:
            gibbs.draw_implicit(
                other.rows, self.implicit, residuals, self.prior.precisions, gaussians, first, last
            )
        self._draw_mean_bias(residuals[0, :, 0])
        by_lane[:] = residuals.swapaxes(0, 1)
        np.subtract(self.vectors, by_lane.reshape(self.vectors.shape), out=self.prior.means)

    def _draw_mean_bias(self, residuals: Floats) -> None:
        """Its own prior is N(0, 1)."""
        bias_precision = float(self.prior.precisions[0])
        precision = 1 + len(residuals) * bias_precision
        gradient = bias_precision * float(residuals.sum(dtype=np.float64)) - self.mean_bias
        change = self.sampler.rng.normal(gradient / precision, precision**-0.5)
        self.mean_bias += change
        residuals -= change

    def draw_precisions(self) -> None:
        residuals = (self.vectors - self.prior.means)[:, : self.size]
        for precisions, values in (
            (self.prior.precisions, residuals),
            (self.implicit.precisions, self.implicit.vectors),
        ):
            squares = np.einsum("ij,ij->j", values, values)
            precisions[:] = self.sampler.precision(len(values), squares)

    def centered_vectors(self) -> Floats:
        """An unpadded copy, in which zeros stand for a row that nothing is known of."""
        vectors = self.vectors[:, : self.size].copy()
        vectors[:, 0] -= self.mean_bias
        return vectors


class Chain:
    """A draw from the posterior, given `targets`: the standardised rating of each entry."""

    def __init__(self, feedback: Feedback, targets: Floats, n_factors: int, seed: int | None):
        self.feedback, self.sampler, self.n_sweeps = feedback, Sampler(seed), 0
        size = n_factors + 1
        self.users = Unknowns(feedback.by_user(targets), feedback.n_items, size, self.sampler)
        self.items = Unknowns(feedback.by_item(targets), feedback.n_users, size, self.sampler)
        self.noise_precision = 1.0
        self.time_groups: list[gibbs.Groups] = []
        self.time_precisions = np.empty(0)
        self.errors = np.empty_like(targets)
        self._rated = ~np.isnan(targets)
        self._squares = entry_matrix(
            self.users.rows, feedback.n_items, self._rated.astype(np.float32)
        )
        self._user_counts = self._squares.sum(axis=1, dtype=np.float64)
        self._item_counts = feedback.item_counts()

    def add_time_biases(self, keys: list[Integers]) -> Integers:
        """Give the entries a bias for each array of `keys`. Returns the keys of all the biases."""
        distinct = []
        for each in keys:
            found, of_entry = np.unique(each, return_inverse=True)
            biases = np.zeros(len(found), dtype=np.float32)
            self.time_groups.append(gibbs.Groups(of_entry.astype(np.uint32), biases))
            distinct.append(found)
        self.time_precisions = np.full(len(keys), _FIRST_TIME_PRECISION)
        _, self._item_order = group_by(self.feedback.pairs().items, self.feedback.n_items)
        return np.concatenate(distinct)

    def sweep(self) -> float:
        """Draw everything once, and return the new draw's RMSE on the targets."""
        self.n_sweeps += 1
        self.sampler.relaxation = OVERRELAXATION if self.n_sweeps > _PLAIN_SWEEPS else 0.0
        users, items = self.users, self.items
        for own, other in (users, items), (items, users):
            own.draw_vectors(other, self.noise_precision)
            own.draw_prior_means(other)
            own.draw_precisions()
        for parts in users.calls:
            gibbs.find_errors(users.rows, users.vectors, items.vectors, self.errors, parts)
        if self.time_groups:
            self._draw_time_biases()
        np.square(self.errors, out=self._squares.data)
        self._draw_noise()
        return float(self._squares.data.sum() / self.feedback.n_ratings) ** 0.5

    def _draw_time_biases(self) -> None:
        """The biases are kept out of the users' and items' targets, so no other step sees them."""
        rows = self.users.rows
        precisions = np.repeat(self.users.reliabilities, np.diff(rows.starts))
        precisions *= self.items.reliabilities.take(rows.columns)
        precisions *= np.float32(self.noise_precision) * self._rated
        for term, groups in enumerate(self.time_groups):
            n_biases, prior = len(groups.biases), self.time_precisions[term]
            gaussians = self.sampler.gaussians(n_biases, 1)
            gibbs.draw_group_biases(groups, prior, gaussians, precisions, self.errors, rows.values)
            squares = np.square(groups.biases).sum()
            self.time_precisions[term] = self.sampler.precision(n_biases, squares)
        self.errors *= self._rated
        rows.values.take(self._item_order, out=self.items.rows.values, mode="clip")

    def _draw_noise(self) -> None:
        users, items, draw = self.users, self.items, self.sampler.precision
        by_user = self.noise_precision * (self._squares @ items.reliabilities)
        users.reliabilities[:] = draw(self._user_counts, by_user, USER_STRENGTH)
        by_item = users.reliabilities @ self._squares
        scaled = self.noise_precision * by_item
        items.reliabilities[:] = draw(self._item_counts, scaled, ITEM_STRENGTH)
        squares = float(np.sum(by_item * items.reliabilities))
        self.noise_precision = draw(self.feedback.n_ratings, squares)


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


def entry_matrix(rows: Rows, n_columns: int, values: Floats) -> csr_array:
    """A SciPy matrix with one of `values` at each entry of `rows`."""
    shape = len(rows.starts) - 1, n_columns
    return csr_array((values, rows.columns.view(np.int32), rows.starts), shape=shape)
