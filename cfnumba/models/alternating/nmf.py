"""`NMF`: factors that are never negative."""

from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np
from numba import prange, uint64
from pydantic import Field

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.simd import LANES, aligned_zeros, load, padded, splat, store, total
from cfnumba.jit.sparse import Offsets, Rows
from cfnumba.jit.threads import slices
from cfnumba.memory import require_memory
from cfnumba.models.alternating.rows import equal_parts, only_rated, ratings_of, ratings_of_items
from cfnumba.models.core.epochs import Monitor, run_epochs
from cfnumba.models.core.model import Contribution, Model, Side
from cfnumba.models.core.parameters import Count, Fraction, NonNegative, Range, SearchSpace, Seed
from cfnumba.models.core.state import item_cache, learned
from cfnumba.models.core.vectors import Cosines, VectorTable, paired_dots
from cfnumba.progress import batches

MOST_FACTORS = 10_000
# One float32 sum over millions of rows would drift.
_ROWS_PER_SUM = 1 << 14
# A factor that reached 0 could never leave it, and on the way would make the arithmetic slow.
_LEAST_FACTOR = np.float32(1e-12)

# Factors are taken two lanes at a time, so that the sums over a row's ratings fill the registers.
_BLOCK = 2 * LANES


class NMF(Model):
    """Non-negative matrix factorisation: r̂ = c + p_u · q_i, where no factor is below 0.

    An epoch updates every user by the rule of Luo et al. (2014), and then every item likewise:

        p_uf ← p_uf (Σ_i q_if r_ui + κ p̄_f) / (Σ_i q_if r̂_ui + (λ n_u + κ) p_uf)

    The sums are over u's n_u ratings, with r and r̂ counted from the offset c. The terms in κ are an
    addition to the rule: they pull p_u towards the mean user's p̄, which an unknown user gets.

    Examples
    --------
    >>> model = cf.NMF(n_factors=8).fit(cf.make_ratings(2_000))
    >>> bool((model.item_factors_ >= 0).all())
    True
    """

    n_factors: Annotated[int, Field(ge=1, le=MOST_FACTORS)] = 16
    """The length of p and q."""
    n_epochs: Count = 80
    """How many times all the factors are updated."""
    reg: NonNegative = 0.02
    """λ, which pulls the factors towards 0, once for each rating."""
    shrinkage: NonNegative = 7.0
    """κ, which steadies users and items with few ratings. 0 is the published rule."""
    init_spread: Fraction = 0.5
    """The factors start at the size that gives the mean rating, ± up to this share of it."""
    normalize: bool = True
    """Count from the lowest rating, in standard deviations, so that the defaults suit any scale.
    If False the ratings are taken as they are, and c is 0 unless some are negative."""
    random_state: Seed = 0
    """The seed of the starting factors."""

    offset_: float = learned()
    rating_unit_: float = learned()
    """What the ratings were divided by for training. The factors' products are in ratings."""
    user_factors_: Floats = learned("users", "factors")
    item_factors_: Floats = learned("items", "factors")
    mean_user_factors_: Floats = learned("factors")
    mean_item_factors_: Floats = learned("factors")

    reads_other_users: ClassVar[bool] = False
    search_space: ClassVar[SearchSpace] = {
        "n_factors": Range(4, 64),
        "n_epochs": Range(20, 300),
        "reg": Range(0.003, 0.3),
        "shrinkage": Range(1.0, 300.0),
    }

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        require_memory(
            16 * self.n_factors * (feedback.n_users + feedback.n_items) + 30 * len(feedback),
            f"NMF with {self.n_factors:,} factors",
            "Lower n_factors.",
        )
        lowest = float(np.nanmin(feedback.values))
        self.offset_ = lowest if self.normalize else min(lowest, 0.0)
        self.rating_unit_ = feedback.std if self.normalize and feedback.std else 1.0
        self.history_ = run_epochs(self, _NMFTrainer(self), monitor, n_epochs=self.n_epochs)

    def _targets(self, ratings: Floats) -> Floats:
        """A rating that is folded in may lie below the offset, which no product can reach."""
        return np.maximum(ratings - self.offset_, 0) / self.rating_unit_

    def _check_state(self) -> None:
        if self.rating_unit_ <= 0 or len(self.mean_user_factors_) < 1:
            raise ValueError(
                "expected NMF to have a positive unit and some factors, and found "
                f"{self.rating_unit_} and {len(self.mean_user_factors_)}"
            )

    def _score_pairs(self, pairs: Pairs) -> Doubles:
        dots = paired_dots(self.user_factors_, self.item_factors_, pairs).astype(np.float64)
        strangers = (pairs.users == UNKNOWN) | (pairs.items == UNKNOWN)
        dots[strangers] = self._products(pairs.users[strangers], pairs.items[strangers]).sum(axis=1)
        return self.offset_ + dots

    def _products(self, users: Codes, items: Codes) -> Floats:
        """p_uf q_if, pairs × factors, with the mean factors for an unknown id."""
        p, q = self.user_factors_[users], self.item_factors_[items]
        p[users == UNKNOWN], q[items == UNKNOWN] = self.mean_user_factors_, self.mean_item_factors_
        return p * q

    def _score_users(self, users: Codes) -> Floats:
        return self._item_table.dots(self.user_factors_.take(users, 0))

    @item_cache
    def _item_table(self) -> VectorTable:
        offsets = np.full(len(self.item_factors_), self.offset_, dtype=np.float32)
        return VectorTable(self.item_factors_, offsets)

    def _user_vectors(self, users: Codes) -> Floats:
        return self.user_factors_[users]

    def _item_vectors(self) -> Floats:
        return self.item_factors_

    def _explain(self, user: int, item: int) -> list[Contribution]:
        products = self._products(np.array([user]), np.array([item]))[0].tolist()
        factors = [Contribution(f"factor {f}", product) for f, product in enumerate(products)]
        return [Contribution("offset", self.offset_), *factors]

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        """Around the mean, since vectors with no negative factor all point much the same way."""
        return (self._user_cosines if side == "user" else self._item_cosines).of(codes)

    @cached_property
    def _user_cosines(self) -> Cosines:
        return Cosines(self.user_factors_ - self.mean_user_factors_)

    @item_cache
    def _item_cosines(self) -> Cosines:
        return Cosines(self.item_factors_ - self.mean_item_factors_)

    def _fold_in(self, users: Codes) -> None:
        rows = ratings_of(self.feedback_, users)
        self.user_factors_[users] = self._refit(rows, self.mean_user_factors_, self._held_items)

    def _add_items(self, items: Codes) -> None:
        rows, held = ratings_of_items(self.feedback_, items), self._held(self.user_factors_)
        self.item_factors_[items] = self._refit(rows, self.mean_item_factors_, held)

    def _held(self, factors: Floats) -> Floats:
        """In the unit and the layout of training."""
        return _padded(factors / self.rating_unit_**0.5)

    @item_cache
    def _held_items(self) -> Floats:
        return self._held(self.item_factors_)

    def _refit(self, rows: Rows, mean: Floats, held: Floats) -> Floats:
        """One side's rule, `n_epochs` times from its `mean`, with the other side `held`."""
        rows, root = rows._replace(values=self._targets(rows.values)), self.rating_unit_**0.5
        start = mean / root
        newcomers = _Factors(self, rows, np.tile(start, (len(rows.starts) - 1, 1)))
        for _ in batches("Folding in", self.n_epochs, 1):
            newcomers.update(held, start)
        return np.where(newcomers.has_ratings[:, np.newaxis], root * newcomers.values, mean)


class _Factors:
    """The users' factors, or the items', while they are learned from `rows`."""

    def __init__(self, model: NMF, rows: Rows, start: Floats | Doubles) -> None:
        self.rows, self.parts, self.has_ratings = rows, equal_parts(rows), np.diff(rows.starts) > 0
        self.penalties = float(model.reg), float(model.shrinkage)
        self.padded = _padded(start)
        self.values = self.padded[:, : start.shape[1]]
        self._shares = (self.has_ratings / max(self.has_ratings.sum(), 1)).astype(np.float32)

    def mean(self) -> Floats:
        """Over those that have a rating. It is einsum, because BLAS's sums depend on threads."""
        parts = slices(len(self.values), _ROWS_PER_SUM)
        sums = [np.einsum("r,rf->f", self._shares[part], self.values[part]) for part in parts]
        return np.sum(sums, axis=0)

    def update(self, other: Floats, mean: Floats) -> Doubles:
        return _update_factors(self.rows, self.padded, other, mean, *self.penalties, self.parts)

    def in_ratings(self, unit: float) -> tuple[Floats, Floats]:
        """The factors and their mean, which stands in for those that have no rating."""
        mean = unit**0.5 * self.mean()
        return np.where(self.has_ratings[:, np.newaxis], unit**0.5 * self.values, mean), mean


class _NMFTrainer:
    def __init__(self, model: NMF) -> None:
        rated, rng = only_rated(model.feedback_), np.random.default_rng(model.random_state)
        targets = model._targets(rated.values)
        # Never 0, which the rule can't divide by.
        size = (float(targets.mean(dtype=np.float64)) / model.n_factors) ** 0.5 or 1e-6
        low, high = size * (1 - model.init_spread), size * (1 + model.init_spread)
        p = rng.uniform(low, high, (rated.n_users, model.n_factors))
        q = rng.uniform(low, high, (rated.n_items, model.n_factors))
        self.model = model
        self.users = _Factors(model, rated.by_user(targets), p)
        self.items = _Factors(model, rated.by_item(targets), q)

    def run_epoch(self, epoch: int) -> float:
        model, users, items = self.model, self.users, self.items
        users.update(items.padded, users.mean())
        squared_errors = items.update(users.padded, items.mean())
        return model.rating_unit_ * float(squared_errors.sum() / model.feedback_.n_ratings) ** 0.5

    def publish(self) -> None:
        model = self.model
        model.user_factors_, model.mean_user_factors_ = self.users.in_ratings(model.rating_unit_)
        model.item_factors_, model.mean_item_factors_ = self.items.in_ratings(model.rating_unit_)


def _padded(factors: Floats | Doubles) -> Floats:
    n_rows, n_factors = factors.shape
    wider = aligned_zeros(n_rows, padded(n_factors, _BLOCK))
    wider[:, :n_factors] = factors
    return wider


@kernel
def _update_factors(
    rows: Rows, p: Floats, q: Floats, mean_p: Floats, reg: float, shrinkage: float, parts: Offsets
) -> Doubles:
    """p_uf ← p_uf (Σ q_if r_ui + κ p̄_f) / (Σ q_if r̂_ui + (λ n_u + κ) p_uf), for each row u.

    `p` and `q` are padded with zeros to whole blocks. Returns each row's squared error as it was.
    """
    squared_errors, kappa = np.zeros(len(p)), np.float32(shrinkage)
    for part in prange(len(parts) - 1):
        estimates = np.empty(len(q), dtype=np.float32)
        sums = np.empty((2, p.shape[1]), dtype=np.float32)
        for u in range(parts[part], parts[part + 1]):
            squared_errors[u] = _estimate(rows, u, p, q, estimates)
            _sum_factors(rows, u, q, estimates, sums)
            n_ratings = rows.starts[u + 1] - rows.starts[u]
            p_u, penalty = p[u], np.float32(reg * n_ratings + shrinkage)
            for f in range(uint64(len(mean_p))):
                ratio = (sums[0, f] + kappa * mean_p[f]) / (sums[1, f] + penalty * p_u[f])
                p_u[f] = max(p_u[f] * ratio, _LEAST_FACTOR) if n_ratings else mean_p[f]
    return squared_errors


@helper
def _estimate(rows: Rows, u: int, p: Floats, q: Floats, estimates: Floats) -> np.float32:
    """Write r̂_ui for each of u's ratings, and return their squared error."""
    start, n_ratings = uint64(rows.starts[u]), uint64(rows.starts[u + 1] - rows.starts[u])
    for n in range(n_ratings):
        estimates[n] = 0
    for f in range(0, p.shape[1], _BLOCK):
        p_near, p_far = load(p, u, f), load(p, u, f + LANES)
        for n in range(n_ratings):
            i = rows.columns[start + n]
            estimates[n] += total(p_near * load(q, i, f) + p_far * load(q, i, f + LANES))
    squared_error = np.float32(0)
    for n in range(n_ratings):
        squared_error += (rows.values[start + n] - estimates[n]) ** 2
    return squared_error


@helper
def _sum_factors(rows: Rows, u: int, q: Floats, estimates: Floats, sums: Floats) -> None:
    """Write Σ q_i r_ui in the first row of `sums`, and Σ q_i r̂_ui in the second."""
    start, n_ratings = uint64(rows.starts[u]), uint64(rows.starts[u + 1] - rows.starts[u])
    for f in range(0, q.shape[1], _BLOCK):
        rated_near = rated_far = estimated_near = estimated_far = splat(0)
        for n in range(n_ratings):
            i, r = rows.columns[start + n], rows.values[start + n]
            q_near, q_far = load(q, i, f), load(q, i, f + LANES)
            rated_near += r * q_near
            rated_far += r * q_far
            estimated_near += estimates[n] * q_near
            estimated_far += estimates[n] * q_far
        store(sums, 0, f, rated_near)
        store(sums, 0, f + LANES, rated_far)
        store(sums, 1, f, estimated_near)
        store(sums, 1, f + LANES, estimated_far)
