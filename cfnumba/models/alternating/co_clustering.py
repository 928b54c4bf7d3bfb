"""`CoClustering`: kinds of user, kinds of item, and how each kind likes each."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from numba import prange
from pydantic import Field

from cfnumba.arrays import Codes, Doubles, Floats, Integers
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.jit.compiling import kernel
from cfnumba.jit.sparse import Offsets, Rows
from cfnumba.models.alternating.rows import equal_parts, only_rated, ratings_of, ratings_of_items
from cfnumba.models.baselines.biases import BiasModel, or_zero
from cfnumba.models.core.defaults import ByDensity
from cfnumba.models.core.epochs import Monitor, run_epochs
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.parameters import Count, NonNegative, Range, SearchSpace, Seed
from cfnumba.models.core.state import learned

Clusters = Annotated[int, Field(ge=1, le=1_000)] | Literal["auto"]

_AUTO_CLUSTERS = ByDensity(2, 2, 6)

# Fixed, so that the order of the sums does not depend on the threads.
_PARTS = 8


class CoClustering(BiasModel):
    """Users and items in clusters, after George & Merugu (2005).

        r̂ = A_gh + (ū − A_g) + (ī − A_h)

    User u is in cluster g and item i in cluster h. A_g and A_h are the means of those clusters'
    ratings, A_gh is the mean of the ratings that they share, and ū and ī are u's and i's own means.
    An epoch moves each user, and then each item, to the cluster with the least squared error.
    An unknown user gets ī, and an unknown item ū.

    A few ratings say little, so a user or item with n of them is trusted by t = n / (n + κ). Its
    mean keeps the share t of its distance from μ, and r̂ keeps the share t_u t_i of the co-cluster's
    effect, A_gh − A_g − A_h + μ. With κ = 0 this is the published model.

    Examples
    --------
    >>> model = cf.CoClustering(n_user_clusters=2, n_item_clusters=4).fit(cf.make_ratings(2_000))
    >>> model.effects_.shape
    (2, 4)
    """

    n_user_clusters: Clusters = "auto"
    """How many clusters the users are put in. "auto" is 2 to 6, more for denser data."""
    n_item_clusters: Clusters = "auto"
    """The same for the items."""
    n_epochs: Count = 20
    """How many times the users and items are moved."""
    shrinkage: NonNegative = 8.0
    """κ, the number of ratings at which a user or an item is half trusted."""
    random_state: Seed = 0
    """The seed of the starting clusters."""

    user_clusters_: Codes = learned("users", dtype=np.int32, indexes="user clusters")
    item_clusters_: Codes = learned("items", dtype=np.int32, indexes="item clusters")
    user_trust_: Floats = learned("users")
    item_trust_: Floats = learned("items")
    effects_: Floats = learned("user clusters", "item clusters")
    """r̂ = μ + b_u + b_i + t_u t_i × this, where the biases are ū − μ and ī − μ."""

    reads_other_users: ClassVar[bool] = False
    search_space: ClassVar[SearchSpace] = {
        "n_user_clusters": Range(2, 20),
        "n_item_clusters": Range(2, 20),
        "shrinkage": Range(1.0, 30.0),
    }

    @property
    def n_user_clusters_(self) -> int:
        return self.effects_.shape[0]

    @property
    def n_item_clusters_(self) -> int:
        return self.effects_.shape[1]

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        rated = only_rated(feedback)
        self.global_mean_ = feedback.mean
        users = self._own_terms(rated.user_codes(), rated.values, rated.n_users)
        items = self._own_terms(rated.item_codes, rated.values, rated.n_items)
        (self.user_biases_, self.user_trust_), (self.item_biases_, self.item_trust_) = users, items
        trainer = _ClusterTrainer(self, rated)
        self.history_ = run_epochs(self, trainer, monitor, n_epochs=self.n_epochs)

    def _own_terms(self, owners: Integers, ratings: Floats, n_owners: int) -> Floats:
        """The bias and the trust of each user, or of each item."""
        counts = np.bincount(owners, minlength=n_owners)
        excess = np.bincount(owners, ratings, n_owners) - counts * self.global_mean_
        return (np.array([excess, counts]) / (counts + self.shrinkage).clip(1)).astype(np.float32)

    def _residuals(self, ratings: Rows, row_biases: Floats, column_biases: Floats) -> Floats:
        """What the effects are left to explain."""
        residuals = ratings.values - self.global_mean_ - column_biases[ratings.columns]
        return residuals - np.repeat(row_biases, np.diff(ratings.starts))

    def _check_state(self) -> None:
        if self.effects_.size == 0:
            raise ValueError(
                f"expected CoClustering to have clusters, and found {self.effects_.shape}"
            )

    def _effects(self, users: Codes, items: Codes) -> Floats:
        trust = or_zero(self.user_trust_, users) * or_zero(self.item_trust_, items)
        return trust * self.effects_[self.user_clusters_[users], self.item_clusters_[items]]

    def _score_pairs(self, pairs: Pairs) -> Floats:
        return super()._score_pairs(pairs) + self._effects(pairs.users, pairs.items)

    def _score_users(self, users: Codes) -> Floats:
        effects = self._user_effects(users).take(self.item_clusters_, 1) * self.item_trust_
        offsets = self.global_mean_ + self.user_biases_[users, np.newaxis]
        return offsets + self.item_biases_ + effects

    def _user_effects(self, users: Codes) -> Floats:
        """For each cluster of items."""
        return self.user_trust_[users, np.newaxis] * self.effects_[self.user_clusters_[users]]

    def _user_vectors(self, users: Codes) -> Floats:
        """The last column is 1, for the item's bias."""
        return np.column_stack([self._user_effects(users), np.ones(len(users), np.float32)])

    def _item_vectors(self) -> Floats:
        is_member = self.item_clusters_[:, np.newaxis] == np.arange(self.effects_.shape[1])
        return np.column_stack([is_member * self.item_trust_[:, np.newaxis], self.item_biases_])

    def _explain(self, user: int, item: int) -> list[Contribution]:
        effect = float(self._effects(np.array(user), np.array(item)))
        return [*super()._explain(user, item), Contribution("co-cluster", effect)]

    def _fold_in(self, users: Codes) -> None:
        ratings = ratings_of(self.feedback_, users)
        placed = self._place(ratings, self.item_biases_, self.item_clusters_, self.effects_)
        self.user_biases_[users], self.user_trust_[users], self.user_clusters_[users] = placed

    def _add_items(self, items: Codes) -> None:
        ratings = ratings_of_items(self.feedback_, items)
        placed = self._place(ratings, self.user_biases_, self.user_clusters_, self.effects_.T)
        self.item_biases_[items], self.item_trust_[items], self.item_clusters_[items] = placed

    def _place(
        self, ratings: Rows, column_biases: Floats, column_clusters: Codes, effects: Floats
    ) -> tuple[Floats, Floats, Codes]:
        """The bias, trust and cluster of each row, with the columns held."""
        sizes = np.diff(ratings.starts)
        owners, clusters = np.repeat(np.arange(len(sizes)), sizes), np.empty(len(sizes), np.int32)
        biases, trust = self._own_terms(owners, ratings.values, len(sizes))
        rows = ratings._replace(values=self._residuals(ratings, biases, column_biases))
        table = np.array(effects, dtype=np.float64, order="C")
        _choose_clusters(rows, column_clusters, table, clusters, equal_parts(rows))
        return biases, trust, clusters


class _ClusterTrainer:
    def __init__(self, model: CoClustering, rated: Feedback) -> None:
        self.model, self.ratings = model, rated.by_user()
        residuals = model._residuals(self.ratings, model.user_biases_, model.item_biases_)
        self.by_user, self.by_item = rated.by_user(residuals), rated.by_item(residuals)
        auto = round(_AUTO_CLUSTERS.at(rated.density))
        asked = model.n_user_clusters, model.n_item_clusters
        self.shape = [auto if n == "auto" else int(n) for n in asked]
        rng = np.random.default_rng(model.random_state)
        self.users = rng.integers(self.shape[0], size=rated.n_users, dtype=np.int32)
        self.items = rng.integers(self.shape[1], size=rated.n_items, dtype=np.int32)
        self.effects = self._effects()

    def _effects(self) -> Doubles:
        """A cluster or co-cluster with no rating has the overall mean."""
        model = self.model
        parts = np.zeros((2, _PARTS, *self.shape))
        _sum_co_clusters(self.ratings, self.users, self.items, *parts)
        sums, counts = parts.sum(axis=1)
        of_users = _cluster_means(model.user_biases_, self.by_user, self.users, self.shape[0])
        of_items = _cluster_means(model.item_biases_, self.by_item, self.items, self.shape[1])
        excess = (sums - counts * model.global_mean_) / np.maximum(counts, 1)
        return excess - of_users[:, np.newaxis] - of_items

    def run_epoch(self, epoch: int) -> float:
        by_user, by_item, effects = self.by_user, self.by_item, self.effects
        _choose_clusters(by_user, self.items, effects, self.users, equal_parts(by_user))
        squared_errors = _choose_clusters(
            by_item, self.users, effects.T.copy(), self.items, equal_parts(by_item)
        )
        self.effects = self._effects()
        return float(squared_errors.sum() / len(by_user.values)) ** 0.5

    def publish(self) -> None:
        self.model.user_clusters_, self.model.item_clusters_ = self.users.copy(), self.items.copy()
        self.model.effects_ = self.effects.astype(np.float32)


def _cluster_means(biases: Floats, rows: Rows, clusters: Codes, n_clusters: int) -> Doubles:
    """A_g − μ: the mean of the members' biases, each weighted by its number of ratings."""
    counts = np.diff(rows.starts)
    sums = np.bincount(clusters, counts * biases, n_clusters)
    return sums / np.maximum(np.bincount(clusters, counts, n_clusters), 1)


@kernel
def _choose_clusters(
    residuals: Rows, column_clusters: Codes, effects: Doubles, clusters: Codes, parts: Offsets
) -> Doubles:
    """Put each row in the cluster g with the least Σ (residual − `effects[g, column's cluster]`)².

    Ties go to the first cluster. Returns each row's least sum.
    """
    squared_errors = np.zeros(len(clusters))
    for part in prange(len(parts) - 1):
        sums, counts = np.empty(effects.shape[1]), np.empty(effects.shape[1])
        for row in range(parts[part], parts[part + 1]):
            sums[:], counts[:], squares = 0.0, 0.0, 0.0
            for entry in range(residuals.starts[row], residuals.starts[row + 1]):
                h, residual = column_clusters[residuals.columns[entry]], residuals.values[entry]
                sums[h] += residual
                counts[h] += 1
                squares += np.float64(residual) ** 2
            best, least = 0, np.inf
            for g in range(len(effects)):
                error = squares
                for h in range(len(sums)):
                    error += effects[g, h] * (counts[h] * effects[g, h] - 2 * sums[h])
                if error < least:
                    best, least = g, error
            clusters[row], squared_errors[row] = best, max(least, 0.0)
    return squared_errors


@kernel
def _sum_co_clusters(
    rows: Rows, clusters: Codes, column_clusters: Codes, sums: Doubles, counts: Doubles
) -> None:
    """Add up each co-cluster's ratings. `sums` and `counts` are parts × clusters × clusters."""
    n_parts, n_rows = len(sums), len(clusters)
    for part in prange(n_parts):
        for row in range(part * n_rows // n_parts, (part + 1) * n_rows // n_parts):
            for entry in range(rows.starts[row], rows.starts[row + 1]):
                g, h = clusters[row], column_clusters[rows.columns[entry]]
                sums[part, g, h] += rows.values[entry]
                counts[part, g, h] += 1
