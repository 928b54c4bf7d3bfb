"""What the list models share: `ListModel`, and `FactorListModel` for those with vectors."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ids import Vocabulary
from cfnumba.data.ratings import Ratings
from cfnumba.jit.selection import select_best
from cfnumba.jit.sparse import Rows
from cfnumba.models.baselines.popularity import time_problem
from cfnumba.models.core import growth
from cfnumba.models.core.epochs import UNWATCHED, Monitor
from cfnumba.models.core.model import Contribution, Model, Side
from cfnumba.models.core.parameters import Positive
from cfnumba.models.core.ranking import SCORES_PER_BATCH, hide_seen
from cfnumba.models.core.state import item_cache, learned
from cfnumba.models.core.vectors import Cosines, VectorTable, paired_dots
from cfnumba.models.lists.preferences import Grading, aged_weights, notify_if_amounts, preferences
from cfnumba.models.lists.sparse import (
    column_sums,
    panels,
    power,
    row_norms,
    scaled,
    some_rows,
    times_transposed,
    to_scipy,
)
from cfnumba.progress import batches

Exponent = Annotated[float, Field(ge=0, le=2)]

# Too small to change any score but 0. Where a model has nothing to say, the best liked come first.
_TIE_BREAK = np.float32(1e-20)

_N_IN_LEVEL = 20
_LEAST_LEVEL = 0.1
"""Of a model's usual level. Without it, a model that knows nothing of a user would add noise."""


class ListModel(Model):
    """A model that ranks items from X, whose x_ui says how much u liked i.

    A subclass supplies `_fit_preferences`, `_scores`, `_reasons` and `_similar_items`, from which
    the hooks of `Model` that score are answered here. Its `_add_items` begins with `_recount`.
    """

    half_life: Positive | None = None
    """The age, in days, at which a row counts half as much. With None, age doesn't matter."""

    grading_: tuple = learned()
    popularity_: Floats = learned("items")
    """The sum of each column of X."""

    needs_ratings: ClassVar[bool] = False
    uses_weights: ClassVar[bool] = True
    reads_other_users: ClassVar[bool] = False
    _scoring_parameters: ClassVar[tuple[str, ...]] = ()
    """Those that a fit doesn't read, so that another value can be tried without one."""

    def _fit_preferences(self, X: Rows, monitor: Monitor) -> None:
        """Set the learned state. X has a row for each user, and only entries above 0."""
        raise NotImplementedError

    def _scores(self, users: Codes) -> Floats:
        """A new users × items array of scores for known users, `_tie_breaks` included."""
        raise NotImplementedError

    def _reasons(self, user: int, item: int) -> list[Contribution]:
        """Terms that add up to the score of a known user and item."""
        raise NotImplementedError

    def _similar_items(self, items: Codes) -> Floats:
        """A new array of these items against all. −inf is for no neighbour."""
        raise NotImplementedError

    @property
    def predicts_ratings(self) -> bool:
        return False

    @property
    def _uses_time(self) -> bool:
        return self.needs_time or self.half_life is not None

    def _data_problem(self, ratings: Ratings) -> str | None:
        return super()._data_problem(ratings) or time_problem(self, ratings)

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        if monitor is not UNWATCHED:  # Inside another model, its owner speaks for it.
            notify_if_amounts(feedback)
        self.grading_ = tuple(Grading.of(feedback, self.half_life))
        X = self._preferences()
        self.popularity_ = column_sums(X, feedback.n_items)
        self._fit_preferences(X, monitor)

    def _add_items(self, items: Codes) -> None:
        self._recount(items)

    def _recount(self, items: Codes) -> Codes:
        """Bring these items' popularity up to date. Returns those whose columns of X changed."""
        popularity = column_sums(self._preferences(), self.feedback_.n_items)
        changed = items[popularity[items] != self.popularity_[items]]
        self.popularity_[changed] = popularity[changed]
        return changed

    def _widened(self, feedback: Feedback) -> Self:
        """The model on the same rows, with more users and items that have none."""
        nobody = np.empty(0, dtype=np.int32)
        model = growth.folded(self, self.feedback_.with_ids(users=feedback.users), nobody)
        return growth.with_items(model, feedback, nobody)

    def _with_setting(self, name: str, value: float) -> Self:
        """A model on the same rows that differs in one parameter."""
        changed = copy.copy(self).set_params(**{name: value})
        if name not in self._scoring_parameters:
            return changed._fitted_on(self.feedback_, -1)
        changed._bind_parameters()
        return changed

    def _check_state(self) -> None:
        if len(self.grading_) != len(Grading._fields):
            raise ValueError(f"grading_ should have the parts {Grading._fields}")

    @item_cache
    def _grading(self) -> Grading:
        return Grading(*self.grading_)

    @item_cache
    def _tie_breaks(self) -> Floats:
        return _TIE_BREAK * self.popularity_

    @cached_property
    def _aged_weights(self) -> Floats | None:
        return aged_weights(self.feedback_, self._grading)

    def _preferences(self, users: Codes | None = None, recency: float = 0.0) -> Rows:
        """The rows of X, with all that has been folded in, for some known users or for all."""
        feedback = self.feedback_
        users = np.arange(feedback.n_users, dtype=np.int32) if users is None else users
        weights = feedback.weights if self.half_life is None else self._aged_weights
        return preferences(feedback, weights, self._grading, users, float(recency))

    def _preferences_of(self, user: int) -> Rows:
        return self._preferences(np.array([user], dtype=np.int32))

    def _score_users(self, users: Codes) -> Floats:
        return self._scores(users)

    def _score_pairs(self, pairs: Pairs) -> Floats:
        return self._pair_scores(pairs)

    def _pair_scores(self, pairs: Pairs) -> Floats:
        """Read from each user's whole row of scores."""
        scores = np.zeros(len(pairs.users), dtype=np.float32)
        known = np.flatnonzero((pairs.users != UNKNOWN) & (pairs.items != UNKNOWN))
        known = known[np.argsort(pairs.users[known], kind="stable")]
        users, firsts = np.unique(pairs.users[known], return_index=True)
        bounds = np.append(firsts, len(known))
        for part in batches("Scoring", len(users), SCORES_PER_BATCH // self.feedback_.n_items):
            asked = known[bounds[part.start] : bounds[part.stop]]
            rows = np.searchsorted(users[part], pairs.users[asked])
            scores[asked] = self._scores(users[part])[rows, pairs.items[asked]]
        return scores

    def _explain(self, user: int, item: int) -> list[Contribution]:
        terms = [] if UNKNOWN in (user, item) else self._reasons(user, item)
        return terms or [Contribution("no evidence", 0.0)]

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        return self._similar_items(codes) if side == "item" else self._similar_users(codes)

    def _similar_users(self, users: Codes) -> Floats:
        """The cosines between rows of X."""
        x, n_items = _unit_length(self._preferences(users)), self.feedback_.n_items
        cosines = np.empty((len(users), self.feedback_.n_users), dtype=np.float32)
        for part in panels(len(users)):
            dense = to_scipy(some_rows(x, part), n_items).toarray()
            cosines[part] = times_transposed(dense, self._unit_preferences)
        return only_positive(cosines)

    @cached_property
    def _unit_preferences(self) -> Rows:
        return _unit_length(self._preferences())


class FactorListModel(ListModel):
    """Scores are p_u · q_i. A subclass learns the factors, folds users in, and gives reasons."""

    user_factors_: Floats = learned("users", "factors")
    item_factors_: Floats = learned("items", "factors")

    @item_cache
    def _item_table(self) -> VectorTable:
        return VectorTable(self.item_factors_, self._tie_breaks)

    @item_cache
    def _item_cosines(self) -> Cosines:
        return Cosines(self.item_factors_)

    @cached_property
    def _user_cosines(self) -> Cosines:
        return Cosines(self.user_factors_)

    def _scores(self, users: Codes) -> Floats:
        return self._item_table.dots(self.user_factors_.take(users, 0))

    def _pair_scores(self, pairs: Pairs) -> Floats:
        return paired_dots(self.user_factors_, self.item_factors_, pairs)

    def _similar_items(self, items: Codes) -> Floats:
        return self._item_cosines.of(items)

    def _similar_users(self, users: Codes) -> Floats:
        return self._user_cosines.of(users)

    def _user_vectors(self, users: Codes) -> Floats:
        return self.user_factors_[users]

    def _item_vectors(self) -> Floats:
        return self.item_factors_


def _unit_length(X: Rows) -> Rows:
    return scaled(X, rows=power(row_norms(X), -1))


def without_features(feedback: Feedback) -> Feedback:
    """Less the ids that only features brought in, which come last. They would sway the defaults."""
    if feedback.item_features is None and feedback.user_features is None:
        return feedback
    n_users = np.searchsorted(feedback.starts, len(feedback))
    return replace(
        feedback,
        users=Vocabulary(feedback.users.labels[:n_users]),
        items=Vocabulary(feedback.items.labels[: feedback.item_codes.max() + 1]),
        starts=feedback.starts[: n_users + 1],
        item_features=None,
        user_features=None,
    )


def only_positive(similarities: Floats) -> Floats:
    similarities[~(similarities > 0)] = -np.inf
    return similarities


def liked_terms(x: Rows, shares: Floats | Doubles, name: str = "liked") -> list[Contribution]:
    """A term for each item in one user's row of X that has a share in a score."""
    pairs = zip(shares.tolist(), x.columns.tolist(), strict=True)
    return [Contribution(name, share, item) for share, item in pairs if share]


# Different models' scores are put on one scale by the level of each user's best unseen items.


def best_unseen(feedback: Feedback, users: Codes, scores: Floats, n: int) -> tuple[Codes, Floats]:
    """Each user's `n` best unseen items and their scores. A short list ends in −1 and −inf."""
    hide_seen(scores := scores.copy(), users, feedback)
    return best_items(scores, n)


def best_items(scores: Floats, n: int) -> tuple[Codes, Floats]:
    items = np.full((len(scores), n), -1, dtype=np.int32)
    best = np.full((len(scores), n), -np.inf, dtype=np.float32)
    select_best(scores, np.ones(scores.shape[1], dtype=bool), best, items)
    return items, best


def unseen_levels(feedback: Feedback, users: Codes, scores: Floats) -> Floats:
    """The mean of each user's 20 best scores among their unseen items."""
    return best_unseen(feedback, users, scores, _N_IN_LEVEL)[1].clip(0).mean(axis=1)


def floor_of(levels: Floats) -> float:
    return _LEAST_LEVEL * float(levels.mean()) + 1e-6


def usual_floor(model: ListModel) -> float:
    n_users = model.feedback_.n_users
    sample = np.linspace(0, n_users - 1, min(n_users, 64)).astype(np.int32)
    return floor_of(unseen_levels(model.feedback_, sample, model._scores(sample)))


def popularity_shares(popularity: Floats) -> Floats:
    """On the members' scale: the 20 best liked items average 1."""
    top = np.partition(popularity, -min(_N_IN_LEVEL, len(popularity)))[-_N_IN_LEVEL:]
    return popularity / (top.mean() or np.float32(1))
