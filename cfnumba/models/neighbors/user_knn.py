"""`UserKNN`: an item's ratings from the most similar users."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from cfnumba.arrays import Codes, Doubles, Floats
from cfnumba.jit.sparse import Indices, Rows
from cfnumba.models.baselines.biases import numbered
from cfnumba.models.core.model import Contribution, Side
from cfnumba.models.core.parameters import Count, NonNegative
from cfnumba.models.core.state import item_cache, learned
from cfnumba.models.neighbors.averages import Average, score_lists
from cfnumba.models.neighbors.base import Defaults, MeanOrSumKNN
from cfnumba.models.neighbors.scorers import SummedSimilarity, WeightedMean
from cfnumba.models.neighbors.search import Search

# Bounds the rows that one list reads, however many users there are.
_AUTO_M = 10_000


class UserKNN(MeanOrSumKNN):
    """Predicts a user's rating of an item from the ratings that the most similar users gave it.

        r̂_ui = c_ui + Σ s_uv (r_vi − c_vi) / (damping + Σ s_uv)

    over the k users v most similar to u among those who rated i. c is the centre and s the
    similarity, by default "pearson_baseline" with a shrinkage of 100. This is the mirror image of
    equation 3 of Koren (2008).

    On data with no rating values it ranks instead, by Σ s_uv r_vi over those of u's k nearest users
    who liked i. s is then "cosine".

    A user who is folded in is nobody's neighbour, and so changes nothing for another.

    Examples
    --------
    >>> ratings = [("ann", "x", 5), ("ann", "y", 4), ("bo", "y", 3)]
    >>> cf.UserKNN(similarity="cosine", center="mean").fit(ratings).predict([("bo", "x")]).round(2)
    array([3.5])
    """

    k: Count | Literal["auto"] | None = "auto"
    """The number of neighbours. "auto" is 60, or 100 for sums. None is all."""
    damping: NonNegative | Literal["auto"] = "auto"
    """Keeps weak neighbours from moving a prediction far from the centre. "auto" is 0.3, or 0 if
    you name a `similarity`."""
    m: Count | Literal["auto"] | None = "auto"
    """`recommend` takes its means among the user's m nearest, while `predict` is exact. "auto" is
    10,000. None is all."""

    trained_residuals_: Floats = learned("trained", gaps=True)
    """`residuals_` for the entries of `trained_`."""
    user_numbers_: Codes = learned("users", dtype=np.int32)
    """1 + each user's code in `trained_`, and 0 for a later one. Nobody is their own neighbour."""

    side: ClassVar[Side] = "user"
    reads_other_users = False  # It reads them from its own copy, `trained_`.

    @property
    def m_(self) -> int | None:
        return _AUTO_M if self.m == "auto" else self.m

    def _tuned(self) -> Defaults:
        if self.predicts_ratings:
            return Defaults("pearson_baseline", shrinkage=100.0, k=60, damping=0.3)
        return Defaults("cosine", shrinkage=0.0, k=100)

    def _memorize(self) -> None:
        super()._memorize()
        self.trained_residuals_ = self.residuals_
        self.user_numbers_ = numbered(self.trained_.n_users)

    def _fold_in(self, users: Codes) -> None:
        """A newcomer keeps the number 0."""
        super()._fold_in(users)

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        numbers = numbered(state["feedback_"].n_users)
        return {"user_numbers_": numbers * (numbers <= state["trained_"].n_users)} | state

    def _scorer(self) -> WeightedMean | SummedSimilarity:
        if not self.predicts_ratings:
            return SummedSimilarity(
                self.item_counts_, self._k_nearest, self._likes, self._neighbor_terms
            )
        return WeightedMean(
            self._users_search,
            self._average(self.k_, self.damping_),
            self.center_,
            self._residuals_by_item,
            self._neighbor_terms,
            self._add_neighbors,
            self._deviations() if self.center == "zscore" else None,
        )

    @cached_property
    def _users_search(self) -> Search:
        """From the users as they are now, among those of `trained_`."""
        feedback, trained = self.feedback_, self.trained_
        selves = self.user_numbers_ - 1
        is_everyone = len(selves) == trained.n_users and (selves == np.arange(len(selves))).all()
        if is_everyone and feedback.digest == trained.digest:
            return self._search  # This one can use tiles.
        return self._search.from_users(feedback.by_user(self._compared_values()), selves)

    @item_cache
    def _residuals_by_item(self) -> Rows:
        if self._values.kind == "residuals" and self.center == "baseline":
            return self._search.candidates
        return self.trained_.by_item(self.trained_residuals_)

    @item_cache
    def _likes(self) -> Rows:
        return self._liked(self.trained_)

    def _add_neighbors(self, _: Rows, users: Codes, average: Average, scores: Floats) -> None:
        by_user = self.trained_.by_user(self.trained_residuals_)
        for part, lists in self._users_search.batches(users, self.m_, best_first=True):
            score_lists(lists, by_user, average, scores[part])

    def _k_nearest(self, users: Codes) -> Iterator[tuple[slice, Rows]]:
        # In one order, so that the sums round alike after a walk and from the table.
        for part, lists in self._users_search.batches(users, self.k_, best_first=True):
            yield part, lists._replace(values=lists.values.ravel())

    def _neighbor_terms(self, neighbors: Indices, shares: Doubles) -> list[Contribution]:
        terms = zip(self.trained_.users.labels[neighbors].tolist(), shares.tolist(), strict=True)
        return [Contribution(f"user {user}", share) for user, share in terms]

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        if side == "user":
            return self._users_search.dense_rows(codes, self.feedback_.n_users)
        return super()._similarities(side, codes)
