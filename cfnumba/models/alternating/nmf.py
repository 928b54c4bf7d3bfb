"""`NMF`: factors that are never negative."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.jit.shares import slices
from cfnumba.jit.simd import aligned_zeros, padded
from cfnumba.jit.sparse import Rows
from cfnumba.memory import require_memory
from cfnumba.models.alternating.kernels import BLOCK, update_factors
from cfnumba.models.alternating.rows import equal_parts, only_rated, ratings_of, ratings_of_items
from cfnumba.models.core.epochs import Monitor, run_epochs
from cfnumba.models.core.model import Contribution, Model, Side
from cfnumba.models.core.parameters import Count, Fraction, NonNegative, Range, SearchSpace, Seed
from cfnumba.models.core.state import learned
from cfnumba.models.core.vectors import all_dots, cosines, paired_dots
from cfnumba.progress import batches

MOST_FACTORS = 10_000
# One float32 sum over millions of rows would drift.
_ROWS_PER_SUM = 1 << 14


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
            raise ValueError("there is a fault in NMF's unit or number of factors")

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
        offsets = np.full(len(users), self.offset_, dtype=np.float32)
        no_biases = np.zeros(self.feedback_.n_items, dtype=np.float32)
        return all_dots(self.user_factors_[users], offsets, self.item_factors_, no_biases)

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
        if side == "user":
            return cosines(self.user_factors_ - self.mean_user_factors_, codes)
        return cosines(self.item_factors_ - self.mean_item_factors_, codes)

    def _fold_in(self, users: Codes) -> None:
        rows = ratings_of(self.feedback_, users)
        self.user_factors_[users] = self._refit(rows, self.mean_user_factors_, self.item_factors_)

    def _add_items(self, items: Codes) -> None:
        rows = ratings_of_items(self.feedback_, items)
        self.item_factors_[items] = self._refit(rows, self.mean_item_factors_, self.user_factors_)

    def _refit(self, rows: Rows, mean: Floats, others: Floats) -> Floats:
        """One side's rule, `n_epochs` times from its `mean`, with the `others` held."""
        rows, root = rows._replace(values=self._targets(rows.values)), self.rating_unit_**0.5
        start, held = mean / root, _padded(others / root)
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
        return update_factors(self.rows, self.padded, other, mean, *self.penalties, self.parts)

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
    wider = aligned_zeros(n_rows, padded(n_factors, BLOCK))
    wider[:, :n_factors] = factors
    return wider
