"""The Markov chain: every unknown's current value, and the sweep that draws each one afresh."""

from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

from cfnumba.arrays import Floats, Integers
from cfnumba.jit.simd import LANES, aligned_zeros, padded
from cfnumba.jit.sorting import group_by, transposed
from cfnumba.jit.sparse import Offsets, Rows
from cfnumba.jit.threads import thread_count
from cfnumba.models.bayesian import gibbs_kernels as gibbs

# The priors on a user's and an item's reliability are worth this many ratings.
_USER_STRENGTH, _ITEM_STRENGTH = 20.0, 60.0
# Under long tails those priors weaken, so that a few huge values count as noise and don't drive the
# factors. This is the least that they are worth.
_LEAST_STRENGTH = 5.0

# Adler's over-relaxation: a draw lands on the far side of its conditional mean from the last one.
# The posterior is the same, but the chain crosses it sooner and successive errors cancel.
OVERRELAXATION = -0.8
# Over-relaxing from the random start would only overshoot.
_PLAIN_SWEEPS = 3

# A precision's prior is worth one further value of some size. That is 1 given plenty of entries,
# which keeps weak factors alive. Few entries could not talk it down, so there it is smaller.
_PLENTY, _LEAST_SIZE, _FEATURE_SIZE = 30_000, 0.1, 0.1
# That of the biases is worth more, since their size is much the same in all data.
_BIAS_STRENGTH, _BIAS_SIZE = 4.0, 0.4

_FIRST_STD = 0.1
_FIRST_PRECISION, _FIRST_SUM_PRECISION, _FIRST_TIME_PRECISION = 10.0, 100.0, 100.0

# Multiplications in one kernel call, which Ctrl-C must wait for.
_WORK_PER_CALL = 1 << 32


@cache
def _normal_quantiles() -> Floats:
    return ndtri((np.arange(1 << 16) + 0.5) / (1 << 16)).astype(np.float32)


class Shares(NamedTuple):
    """How the data compares with star ratings, which get 1.

    The priors follow, since a short chain can't shrink them to nothing by itself.
    """

    biases: float = 1.0
    taste: float = 1.0
    """How much there is to learn by biases, and by factors."""
    even_noise: float = 1.0
    """How alike the levels of noise are."""


class Sampler:
    """The chain's random numbers, drawn outside the kernels so that threads can't change them."""

    def __init__(self, seed: int | None) -> None:
        self.rng = np.random.default_rng(seed)
        self.relaxation = 0.0

    def gaussians(self, n_rows: int, size: int) -> gibbs.Gaussians:
        """Picked from 65,536 quantiles, which is several times quicker than NumPy's normals."""
        picks = self.rng.integers(1 << 16, size=(n_rows, size), dtype=np.uint16)
        noise = (_normal_quantiles() * (1 - self.relaxation**2) ** 0.5).take(picks, mode="wrap")
        return gibbs.Gaussians(noise, self.relaxation)

    def precision(self, count: Any, squares: Any, strength: float = 1.0, size: float = 1.0) -> Any:
        """The precision of `count` zero-mean Gaussians, given the sum of their `squares`.

        The Gamma prior is worth `strength` further values of this `size`.
        """
        return self.rng.gamma((strength + count) / 2, 2 / (strength * size**2 + squares))


class Unknowns:
    """Those of the users, or of the items: each one's bias and factors, and their shared prior."""

    def __init__(
        self,
        rows: Rows,
        inputs: list[Rows],
        size: int,
        strength: float,
        shares: Shares,
        sampler: Sampler,
    ) -> None:
        n_rows = len(rows.starts) - 1
        self.rows, self.size, self.sampler = rows, size, sampler
        self.calls = share_out(rows.starts, size)
        self.vectors = aligned_zeros(n_rows, width_for(size))
        self.vectors[:, 1:size] = _FIRST_STD * sampler.gaussians(n_rows, size - 1).noise
        self.reliabilities = np.ones(n_rows, dtype=np.float32)
        """A rating's noise precision is its user's reliability × its item's × a common one."""
        self.strength = max(shares.even_noise * strength, _LEAST_STRENGTH)
        """The prior on a reliability is worth this many ratings."""
        self.usual_noise = self.strength / (self.strength - 2)
        """The mean of 1 / reliability under the prior, which is all that a stranger has."""
        self.bias_size = _BIAS_SIZE * shares.biases**0.5
        self.prior_size = _prior_size(rows, shares.taste)
        self.mean_bias = 0.0
        self.prior = gibbs.Prior(
            np.zeros_like(self.vectors), np.full(size, _FIRST_PRECISION, dtype=np.float32)
        )
        self.sums = [
            gibbs.Sum(
                np.zeros((len(each.starts) - 1, size), dtype=np.float32),
                np.full(size, _FIRST_SUM_PRECISION, dtype=np.float32),
            )
            for each in inputs
        ]
        """What the prior means are made of: the implicit sum, and then any of features."""
        self._inputs = [(each, share_out(each.starts, size)) for each in inputs]

    def draw_vectors(self, other: "Unknowns", noise_precision: float) -> None:
        own = gibbs.Draw(self.vectors, np.sqrt(np.float32(noise_precision) * self.reliabilities))
        given = gibbs.Draw(other.vectors, np.sqrt(other.reliabilities))
        gaussians = self.sampler.gaussians(len(self.vectors), self.size)
        for parts in self.calls:
            gibbs.draw_vectors(self.rows, own, given, self.prior, gaussians, parts)

    def draw_prior_means(self) -> None:
        """Draw the vectors of each sum, and then the mean of the biases."""
        by_lane = (self.vectors - self.prior.means).reshape(len(self.vectors), -1, LANES)
        residuals = np.ascontiguousarray(by_lane.swapaxes(0, 1))
        precisions = self.prior.precisions
        for term, (inputs, calls) in zip(self.sums, self._inputs, strict=True):
            gaussians = self.sampler.gaussians(*term.vectors.shape)
            for first, *_, last in calls:
                gibbs.draw_sum(inputs, term, residuals, precisions, gaussians, first, last)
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
        draw, squares = self.sampler.precision, np.einsum("ij,ij->j", residuals, residuals)
        self.prior.precisions[0] = draw(len(residuals), squares[0], _BIAS_STRENGTH, self.bias_size)
        self.prior.precisions[1:] = draw(len(residuals), squares[1:], size=self.prior_size)
        for n, (vectors, precisions) in enumerate(self.sums):
            squares = np.einsum("ij,ij->j", vectors, vectors)
            precisions[:] = draw(
                len(vectors), squares, size=_FEATURE_SIZE if n else self.prior_size
            )

    def centered_vectors(self) -> Floats:
        """An unpadded copy, in which zeros stand for a row that nothing is known of."""
        vectors = self.vectors[:, : self.size].copy()
        vectors[:, 0] -= self.mean_bias
        return vectors


class Chain:
    """A draw from the posterior, given the standardised ratings, with users as rows."""

    def __init__(
        self,
        targets: Rows,
        n_items: int,
        n_factors: int,
        seed: int | None,
        shares: Shares,
        user_features: csr_array | None = None,
        item_features: csr_array | None = None,
    ):
        self.sampler, self.n_sweeps = Sampler(seed), 0
        by_item, size = transposed(targets, n_items), n_factors + 1
        self._rated = ~np.isnan(targets.values)
        self.users, self.items = (
            Unknowns(own, _sum_inputs(own, other, features), size, strength, shares, self.sampler)
            for own, other, features, strength in [
                (targets, by_item, user_features, _USER_STRENGTH),
                (by_item, targets, item_features, _ITEM_STRENGTH),
            ]
        )
        self.noise_precision = 1.0
        self.time_groups: list[gibbs.Groups] = []
        self.time_precisions = np.empty(0)
        self.errors = np.empty_like(targets.values)
        self._squares = entry_matrix(targets, n_items, self._rated.astype(np.float32))
        self._user_counts = self._squares.sum(axis=1, dtype=np.float64)
        self._item_counts = self._squares.sum(axis=0, dtype=np.float64)
        self._n_ratings = int(self._rated.sum())

    def add_time_biases(self, keys: list[Integers], shares: list[float]) -> Integers:
        """Give the entries a bias for each array of `keys`, with a prior that follows its share.

        Returns the keys of all the biases.
        """
        distinct = []
        for each in keys:
            found, of_entry = np.unique(each, return_inverse=True)
            biases = np.zeros(len(found), dtype=np.float32)
            self.time_groups.append(gibbs.Groups(of_entry.astype(np.uint32), biases))
            distinct.append(found)
        self.time_precisions = _FIRST_TIME_PRECISION / np.array(shares)
        self._time_sizes = [_prior_size(self.users.rows, share) for share in shares]
        _, self._item_order = group_by(
            self.users.rows.columns.view(np.int32), len(self.items.vectors)
        )
        return np.concatenate(distinct)

    def sweep(self) -> float:
        """Draw everything once, and return the new draw's RMSE on the targets."""
        self.n_sweeps += 1
        self.sampler.relaxation = OVERRELAXATION if self.n_sweeps > _PLAIN_SWEEPS else 0.0
        users, items = self.users, self.items
        for own, other in (users, items), (items, users):
            own.draw_vectors(other, self.noise_precision)
            own.draw_prior_means()
            own.draw_precisions()
        for parts in users.calls:
            gibbs.find_errors(users.rows, users.vectors, items.vectors, self.errors, parts)
        if self.time_groups:
            self._draw_time_biases()
        np.square(self.errors, out=self._squares.data)
        self._draw_noise()
        return float(self._squares.data.sum() / self._n_ratings) ** 0.5

    def _draw_time_biases(self) -> None:
        """The biases are kept out of the users' and items' targets, so no other step sees them."""
        rows = self.users.rows
        precisions = np.repeat(self.users.reliabilities, np.diff(rows.starts))
        precisions *= self.items.reliabilities.take(rows.columns)
        precisions *= np.float32(self.noise_precision) * self._rated
        for term, (groups, size) in enumerate(zip(self.time_groups, self._time_sizes, strict=True)):
            n_biases, prior = len(groups.biases), self.time_precisions[term]
            gaussians = self.sampler.gaussians(n_biases, 1)
            gibbs.draw_group_biases(groups, prior, gaussians, precisions, self.errors, rows.values)
            squares = np.square(groups.biases).sum()
            self.time_precisions[term] = self.sampler.precision(n_biases, squares, size=size)
        self.errors *= self._rated
        rows.values.take(self._item_order, out=self.items.rows.values, mode="clip")

    def _draw_noise(self) -> None:
        users, items, draw = self.users, self.items, self.sampler.precision
        by_user = self.noise_precision * (self._squares @ items.reliabilities)
        users.reliabilities[:] = draw(self._user_counts, by_user, users.strength)
        by_item = users.reliabilities @ self._squares
        scaled = self.noise_precision * by_item
        items.reliabilities[:] = draw(self._item_counts, scaled, items.strength)
        squares = float(np.sum(by_item * items.reliabilities))
        self.noise_precision = draw(self._n_ratings, squares)


def _prior_size(rows: Rows, share: float) -> float:
    return float(np.clip((len(rows.values) / _PLENTY) ** 0.5, _LEAST_SIZE, 1)) * share**0.5


def _sum_inputs(rows: Rows, columns: Rows, features: csr_array | None) -> list[Rows]:
    """`columns` is the transpose of `rows`."""
    implicit = columns._replace(values=sum_norms(rows.starts)[columns.columns])
    if features is None:
        return [implicit]
    given = features.tocsc()
    return [
        implicit,
        Rows(given.indptr.astype(np.int64), given.indices.astype(np.uint32), given.data),
    ]


def width_for(size: int) -> int:
    """Room for a vector's components and for the right-hand side of their equations."""
    return padded(size + 1)


def share_out(starts: Offsets, size: int) -> list[Offsets]:
    """Cut the rows into short kernel calls, and each call into an equal part for every thread."""
    # Solving for a row costs about as much as `size` ratings.
    work = (starts + size * np.arange(len(starts))) * float(width_for(size) ** 2)
    n_calls = int(work[-1] // _WORK_PER_CALL) + 1
    n_threads = min(thread_count(), max(len(starts) - 1, 1))
    bounds = np.searchsorted(work, np.linspace(0, work[-1], n_calls * n_threads + 1))
    return [bounds[a : b + 1] for a, b in pairwise(range(0, len(bounds), n_threads))]


def sum_norms(starts: Offsets) -> Floats:
    """|N(u)|^-½, but 0 for a lone entry.

    There y_j would act on the rating of j alone. It would take over a share of j's own bias, which
    every prediction for another user would then lack.
    """
    counts = np.diff(starts)
    return ((counts > 1) * np.maximum(counts, 1) ** -0.5).astype(np.float32)


def entry_matrix(rows: Rows, n_columns: int, values: Floats) -> csr_array:
    """A SciPy matrix with one of `values` at each entry of `rows`."""
    shape = len(rows.starts) - 1, n_columns
    return csr_array((values, rows.columns.view(np.int32), rows.starts), shape=shape)
