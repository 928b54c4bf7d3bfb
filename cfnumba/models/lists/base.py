"""`ListModel`: what every model that learns from likings shares."""

from dataclasses import replace
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ids import Vocabulary
from cfnumba.data.ratings import Ratings
from cfnumba.jit.sparse import Rows
from cfnumba.models.core.epochs import UNWATCHED, Monitor
from cfnumba.models.core.model import Contribution, Model, Side
from cfnumba.models.core.parameters import Positive
from cfnumba.models.core.ranking import SCORES_PER_BATCH
from cfnumba.models.core.state import learned
from cfnumba.models.lists.likings import Grading, likings, notify_if_amounts
from cfnumba.models.lists.sparse import column_sums, row_cosines
from cfnumba.progress import batches

Exponent = Annotated[float, Field(ge=0, le=2)]

# Too small to change any score but 0. Where a model has nothing to say, the best liked come first.
_TIE_BREAK = np.float32(1e-20)


class ListModel(Model):
    """A model that ranks items from X, whose x_ui says how much u liked i.

    A subclass supplies `_fit_likings`, `_learn_items`, `_scores`, `_reasons` and `_similar_items`.
    """

    half_life: Positive | None = None
    """The age, in days, at which a row counts half as much. With None, age doesn't matter."""

    grading_: tuple = learned()
    popularity_: Floats = learned("items")
    """The sum of each column of X."""

    needs_ratings: ClassVar[bool] = False
    uses_weights: ClassVar[bool] = True

    def _fit_likings(self, X: Rows, monitor: Monitor) -> None:
        """Set the learned state. X has a row for each user, and only entries above 0."""
        raise NotImplementedError

    def _learn_items(self, X: Rows, items: Codes) -> None:
        """Learn items whose columns of X have changed since the fit, or are new."""
        raise NotImplementedError

    def _scores(self, users: Codes) -> Floats:
        """A new users × items array of scores for known users."""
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
        return self.half_life is not None

    def _data_problem(self, ratings: Ratings) -> str | None:
        return super()._data_problem(ratings) or time_problem(self, ratings)

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        if monitor is not UNWATCHED:  # Inside another model, its owner speaks for it.
            notify_if_amounts(feedback)
        self.grading_ = tuple(Grading.of(feedback, self.half_life))
        X = self._likings()
        self.popularity_ = column_sums(X, feedback.n_items)
        self._fit_likings(X, monitor)

    def _add_items(self, items: Codes) -> None:
        X = self._likings()
        popularity = column_sums(X, self.feedback_.n_items)
        if len(changed := items[popularity[items] != self.popularity_[items]]):
            self.popularity_[changed] = popularity[changed]
            self._learn_items(X, changed)

    def _widened(self, feedback: Feedback) -> Self:
        """The model on the same rows, with more users and items that have none."""
        nobody = np.empty(0, dtype=np.int32)
        model = self._folded(self.feedback_.with_ids(users=feedback.users), nobody)
        return model._with_items(feedback, nobody)

    def _check_state(self) -> None:
        if len(self.grading_) != len(Grading._fields):
            raise ValueError("there is a fault in grading_")

    def _likings(self, users: Codes | None = None) -> Rows:
        """The rows of X, with all that has been folded in, for some known users or for all."""
        return likings(self.feedback_, Grading(*self.grading_), users)

    def _likings_of(self, user: int) -> Rows:
        return self._likings(np.array([user], dtype=np.int32))

    def _score_users(self, users: Codes) -> Floats:
        scores = self._scores(users)
        scores += _TIE_BREAK * self.popularity_
        return scores

    def _score_pairs(self, pairs: Pairs) -> Floats:
        """Read from each user's whole row of scores."""
        scores = np.zeros(len(pairs.users), dtype=np.float32)
        known = np.flatnonzero((pairs.users != UNKNOWN) & (pairs.items != UNKNOWN))
        known = known[np.argsort(pairs.users[known], kind="stable")]
        users, firsts = np.unique(pairs.users[known], return_index=True)
        bounds = np.append(firsts, len(known))
        for part in batches("Scoring", len(users), SCORES_PER_BATCH // self.feedback_.n_items):
            asked = known[bounds[part.start] : bounds[part.stop]]
            rows = np.searchsorted(users[part], pairs.users[asked])
            scores[asked] = self._score_users(users[part])[rows, pairs.items[asked]]
        return scores

    def _explain(self, user: int, item: int) -> list[Contribution]:
        terms = [] if UNKNOWN in (user, item) else self._reasons(user, item)
        return terms or [Contribution("no evidence", 0.0)]

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        """Users are compared by the cosine between their rows of X."""
        if side == "item":
            return self._similar_items(codes)
        return only_positive(
            row_cosines(self._likings(codes), self._likings(), self.feedback_.n_items)
        )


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


def time_problem(model: Model, ratings: Ratings) -> str | None:
    if model._uses_time and (problem := ratings.why_no_time()) is not None:
        return f"{type(model).__name__} needs the time of each row for half_life. {problem}"
    return None


def only_positive(similarities: Floats) -> Floats:
    similarities[~(similarities > 0)] = -np.inf
    return similarities


def liked_terms(x: Rows, shares: Floats | Doubles) -> list[Contribution]:
    """A term for each item in one user's row of X that has a share in a score."""
    pairs = zip(shares.tolist(), x.columns.tolist(), strict=True)
    return [Contribution("liked", share, item) for share, item in pairs if share]
