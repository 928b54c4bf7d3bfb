"""The base of every model that predicts from the exact neighbours of each pair."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats, Integers
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.jit.sparse import Rows
from cfnumba.jit.threads import thread_count
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.baselines.centers import residuals_of
from cfnumba.models.baselines.item_mean import ItemMean
from cfnumba.models.core.model import Contribution, Model, Side
from cfnumba.models.core.state import learned
from cfnumba.models.neighbors.neighbor_kernels import Average, Lists, average_lists
from cfnumba.models.neighbors.search import Search
from cfnumba.models.neighbors.stored import Stored, rated_by, stored_lists

T = TypeVar("T")

EVERY_NEIGHBOR = 2**31 - 1


class _Derived(dict[str, Any]):
    """Arrays that are rebuilt on first use, and so are left out of a pickle."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class NeighborModel(Model):
    """A centre, plus a weighted mean over the neighbours that have a rating for the pair.

    No similarity is learned: a row of them is computed from `trained_` when it is needed.
    """

    baseline: Baseline | None = None
    """The baseline b_ui, wherever the model uses one. None is `Baseline()`."""

    trained_: Feedback = learned()
    """The data given to `fit`. Similarities come from this, whatever has been folded in since."""
    center_: Model = learned()
    residuals_: Floats = learned("entries", gaps=True)
    """What is averaged: each rating less its centre, or else the rating itself."""

    side: ClassVar[Side] = "item"

    # What a model supplies.

    def _new_search(self) -> Search:
        raise NotImplementedError

    def _average(self) -> Average:
        raise NotImplementedError

    def _rated(self) -> Rows:
        """For each user, the items that can be a pair's neighbours; the reverse for `UserKNN`."""
        return self.feedback_.by_user(self.residuals_)

    def _neighbor_term(self, neighbor: int, contribution: float) -> Contribution:
        return Contribution("neighbor", contribution, neighbor)

    def _contributions(self, pairs: Pairs, center: float, lists: Lists) -> Doubles:
        """The share of each of one pair's neighbours in its score."""
        average, weights = self._average(), lists.weights.astype(np.float64)
        excess = lists.values.astype(np.float64) - center * average.uncentered
        return weights * excess / (weights.sum() + average.damping)

    # What they share.

    @cached_property
    def _derived(self) -> _Derived:
        return _Derived()

    def _kept(self, name: str, compute: Callable[[], T]) -> T:
        if name not in self._derived:
            self._derived[name] = compute()
        return self._derived[name]

    def _search(self) -> Search:
        return self._kept("search", self._new_search)

    def _folded(self, feedback: Feedback, users: Codes) -> Self:
        model = super()._folded(feedback, users)
        # What is derived about items holds for the new model too.
        model._derived = self._derived if self.side == "item" else _Derived()
        return model

    def _fold_in(self, users: Codes) -> None:
        self.center_ = self.center_._folded(self.feedback_, users)
        self.residuals_ = self._residuals()

    def _residuals(self) -> Floats:
        return self.feedback_.values if self._average().uncentered else residuals_of(self.center_)

    def _check_state(self) -> None:
        trained, now = self.trained_, self.feedback_
        if trained.n_items != now.n_items or trained.n_users > now.n_users:
            raise ValueError("its training data does not match its ids")

    def _averages(
        self, pairs: Pairs, centers: Doubles, *, listed: bool
    ) -> Iterator[tuple[Integers, Doubles, Lists]]:
        """`Search.averages` for those of `pairs` whose user and item are both known."""
        known = np.flatnonzero((pairs.users != UNKNOWN) & (pairs.items != UNKNOWN))
        users, items = pairs.users[known], pairs.items[known]
        vectors, columns = (items, users) if self.side == "item" else (users, items)
        for places, scores, lists in self._search().averages(
            vectors, columns, centers[known], self._rated(), self._average(), listed=listed
        ):
            yield known[places], scores, lists

    def _score_pairs(self, pairs: Pairs) -> Doubles:
        scores = self.center_._score_pairs(pairs).astype(np.float64)
        for places, averages, _ in self._averages(pairs, scores, listed=False):
            scores[places] = averages
        return scores

    def _explain(self, user: int, item: int) -> list[Contribution]:
        pair = Pairs(np.array([user], dtype=np.int32), np.array([item], dtype=np.int32))
        center = self.center_._score_pairs(pair).astype(np.float64)
        terms = self._center_terms(user, item)
        for _, _, lists in self._averages(pair, center, listed=True):
            shares = self._contributions(pair, center[0], lists)
            terms += map(self._neighbor_term, lists.codes.tolist(), shares.tolist())
        return terms

    def _rank_by_items(self, users: Codes, m: Stored) -> Floats:
        """`_score_users` from each item's `m` nearest, which are found once and kept."""
        lists = self._kept("lists", lambda: stored_lists(self._search(), m))
        scores = np.ascontiguousarray(self.center_._score_users(users).T, dtype=np.float32)
        rated = rated_by(self.feedback_, self.residuals_, users)
        average_lists(lists, rated, self._average(), thread_count(), scores)
        return np.ascontiguousarray(scores.T)

    def _center_terms(self, user: int, item: int) -> list[Contribution]:
        terms = self.center_._explain(user, item)
        if isinstance(self.center_, Baseline | ItemMean):
            return terms
        return [Contribution("center", sum(term.contribution for term in terms))]
