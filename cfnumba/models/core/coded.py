"""The inside of a model, where users and items are codes: the hooks, and the calls to them."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Flags, Floats, Integers
from cfnumba.checks import Count, Jobs, check_value
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ratings import Ratings
from cfnumba.errors import DataError, DivergenceError, ParameterError
from cfnumba.jit.threads import use_threads
from cfnumba.models.core.epochs import UNWATCHED, Monitor
from cfnumba.models.core.estimator import Estimator
from cfnumba.models.core.overriding import (
    CannotGrowError,
    as_parent,
    follow_own_score,
    ready_to_grow,
)
from cfnumba.models.core.parameters import SearchSpace
from cfnumba.models.core.ranking import TopLists, top_lists
from cfnumba.models.core.state import declared_state, is_cache, learned

Side = Literal["user", "item"]

FEATURE_TERM = "feature "
"""Starts the name of a reason that is a feature, as in "feature genres: Comedy"."""


class Contribution(NamedTuple):
    """One part of a score, as `_explain` gives it.

    Parameters
    ----------
    name
        What `explain` shows in its column `term`.
    contribution
        How much it adds to the score.
    item
        The code of the user's item that it comes from, if any.

    Examples
    --------
    >>> cf.Contribution("item bias", 0.4).item == cf.UNKNOWN
    True
    """

    name: str
    contribution: float
    item: int = UNKNOWN


class CodedModel(Estimator):
    """What `Model` is built on. A code is a position in `user_ids_` or `item_ids_`."""

    n_jobs: Jobs = -1
    """The number of threads: -1 for every core, -2 for all but one. It never changes a result."""

    feedback_: Feedback = learned()
    item_counts_: Integers = learned("items", dtype=np.int64)
    history_: pd.DataFrame = learned()

    needs_ratings: ClassVar[bool] = True
    """Whether data with no rating values is refused."""
    needs_time: ClassVar[bool] = False
    """Whether data with no usable time is refused."""
    uses_weights: ClassVar[bool] = False
    """Whether `_fit` heeds `feedback.weights`. If not, `sample_weight` is refused."""
    uses_features: ClassVar[bool] = False
    """Whether `_fit` heeds the feedback's features of items and users. If not, they are refused."""
    reads_other_users: ClassVar[bool] = True
    """False promises that a user is folded in and scored from their own rows and weights alone."""
    search_space: ClassVar[SearchSpace] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        inherited = cls._explain

        def explain(self: CodedModel, user: int, item: int) -> list[Contribution]:
            """The parent's terms, and one for what this class adds to them."""
            with as_parent(self):
                terms = inherited(self, user, item)
            score = float(self._list_scores(Pairs.one(user, item))[0])
            rest = score - sum(float(term.contribution) for term in terms)
            return [*terms, Contribution(cls.__name__, rest)] if abs(rest) > 1e-6 else terms

        follow_own_score(cls, _score_users=CodedModel._score_users, _explain=explain)

    # What a model must supply.

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        """Set the learned state. `feedback_` is already set."""
        raise NotImplementedError(f"{type(self).__name__} must define _fit(feedback, monitor).")

    def _score_pairs(self, pairs: Pairs) -> Floats | Doubles:
        """A finite, unclipped score for each pair, `UNKNOWN` users and items included."""
        raise NotImplementedError(f"{type(self).__name__} must define _score_pairs(pairs).")

    # What it may improve on.

    @property
    def predicts_ratings(self) -> bool:
        """False for a fitted model whose scores only rank."""
        return True

    @property
    def _ranker(self) -> Any:
        """The fitted model whose scores order the lists, if that is not this one.

        Lists, reasons, neighbours and vectors then come from it, and `_score_pairs` gives stars.
        """
        return self

    def _score_users(self, users: Codes) -> Floats:
        """Known users × items, as a new array of the scores that lists are ranked by.

        −inf keeps an item off the list.
        """
        if self._ranker is not self:
            return self._ranker._score_users(users)
        items = np.arange(self.feedback_.n_items, dtype=np.int32)
        pairs = Pairs(np.repeat(users, len(items)), np.tile(items, len(users)))
        return np.array(self._score_pairs(pairs), dtype=np.float32).reshape(len(users), -1)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        """Terms that add up to the score that lists rank the pair by."""
        if self._ranker is not self:
            return self._ranker._explain(user, item)
        return [Contribution("score", float(self._score_pairs(Pairs.one(user, item))[0]))]

    def _fold_in(self, users: Codes) -> None:
        """Relearn these users from `feedback_`, which has grown.

        Arrays with a row for each user are already copies. Anything else is shared with the
        original model, so replace it rather than change it.
        """

    def _add_items(self, items: Codes) -> None:
        """Learn these items, new or known, from `feedback_`, with the users held as they are.

        Arrays with an axis of items are already copies, with zeros for the new items, and inner
        models have caught up. Replace anything else rather than change it.
        """
        raise CannotGrowError(
            f"{type(self).__name__} can't add items, as it has no _add_items(self, items). "
            "Fit it again, with the new items among its data."
        )

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        """A new array of these users or items against all. −inf is for no neighbour."""
        if self._ranker is not self:
            return self._ranker._similarities(side, codes)
        raise ParameterError(
            f"{type(self).__name__} has no notion of similar {side}s. "
            f"Use SVDpp or {side.capitalize()}KNN."
        )

    def _user_vectors(self, users: Codes) -> Floats:
        """A row for each known user, whose products with `_item_vectors` order their list."""
        return self._with_vectors()._user_vectors(users)

    def _item_vectors(self) -> Floats:
        """A row for each item. A bias goes in a further column, against the users' column of 1."""
        return self._with_vectors()._item_vectors()

    def _data_problem(self, ratings: Ratings) -> str | None:
        """Why this model can't be trained on these ratings, or None if it can."""
        name = type(self).__name__
        if len(ratings) == 0:
            return f"{name} was given no rows to learn from."
        if self.needs_ratings and ratings.n_ratings == 0:
            return (
                f"{name} needs rating values, and this data has only users and items. "
                "Add a rating column, or use a model for clicks, such as Recommender."
            )
        if self.needs_time and (problem := ratings.why_no_time()) is not None:
            return f"{name} needs the time of each rating. {problem}"
        return next(filter(None, (m._data_problem(ratings) for m in self._inner_models())), None)

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        """A model file's learned state in today's form. Its format `version` may be today's too."""
        return state

    def _check_state(self) -> None:
        """Raise `ValueError` if a loaded state breaks a rule that `learned` can't declare."""

    def _check_rules(self) -> None:
        """Raise `AssertionError` if a fitted model breaks a rule of its own, for `check_model`."""

    # What calls them.

    @property
    def _uses_time(self) -> bool:
        return self.needs_time or any(inner._uses_time for inner in self._inner_models())

    def _with_vectors(self) -> Any:
        if self._ranker is self:
            raise ParameterError(
                f"The scores of {type(self).__name__} are not products of vectors. "
                "Use ImplicitALS or BPR for lists, or SVD or SVDpp for ratings."
            )
        return self._ranker

    def _fitted_on(self, feedback: Feedback, n_jobs: int | None) -> Self:
        """A fitted clone that shares the codes of `feedback`, for use inside another model."""
        model = clone(self).set_params(n_jobs=n_jobs)._learn(feedback, UNWATCHED)
        return model.set_params(n_jobs=-1)  # From now on, whatever threads its owner has.

    def _learn(self, feedback: Feedback, monitor: Monitor) -> Self:
        self.feedback_, self._item_cache = feedback, {}
        self.item_counts_ = feedback.item_counts()
        self.history_ = pd.DataFrame({"epoch": np.empty(0, int), "seconds": [], "train_rmse": []})
        self._draw_seed()
        self._bind_parameters()
        before = set(vars(self))
        with use_threads(self.n_jobs):
            self._fit(feedback, monitor)
        self._item_cache = {}
        self._check_still_bound("was changed by _fit. Declare what _fit sets with cf.learned.")
        gained = vars(self).keys() - before - declared_state(self).keys()
        self._undeclared = sorted(name for name in gained if not is_cache(self, name))
        return self

    def _folded(self, feedback: Feedback, users: Codes) -> Self:
        """`fold_in` by codes: `feedback` is the grown data, and `users` are those who changed."""
        model = self._grown(feedback, "users")
        model._fold_in(users)
        model._catch_up(self.feedback_, lambda inner: inner._folded(feedback, users))
        return model

    def _with_items(self, feedback: Feedback, items: Codes) -> Self:
        """`add_items` by codes: `feedback` has the same users, and `items` are those to learn."""
        model = self._grown(feedback, "items")
        model.item_counts_[items] = feedback.item_counts()[items]
        model._catch_up(self.feedback_, lambda inner: inner._with_items(feedback, items))
        model._add_items(items)
        model._item_cache = {}
        return model

    def _grown(self, feedback: Feedback, axis: Literal["users", "items"]) -> Self:
        """A copy on `feedback`, with new arrays where they have this axis, padded with zeros."""
        model = copy.copy(self)
        ready_to_grow(model, axis)
        model.feedback_ = feedback
        model._item_cache = self._item_cache if axis == "users" else {}
        model.__dict__.update({name: self._parameter(name) for name in self._parameter_types()})
        size = len(getattr(feedback, axis))
        for name, declared in declared_state(model).items():
            if axis in declared.axes and len(old := getattr(model, name)):
                sizes = zip(declared.axes, old.shape, strict=True)
                padding = [(0, size - n if each == axis else 0) for each, n in sizes]
                setattr(model, name, np.ascontiguousarray(np.pad(old, padding)))
        return model

    def _catch_up(self, old: Feedback, advanced: Callable[[CodedModel], CodedModel]) -> None:
        """Replace each inner model that is still on the `old` feedback."""
        for name in declared_state(self):
            setattr(self, name, _caught_up(getattr(self, name), old, advanced))

    def _predict_codes(self, pairs: Pairs, *, clip: bool = True) -> Doubles:
        """`predict` by codes."""
        with self._running():
            self.feedback_.users.check_codes(pairs.users)
            self.feedback_.items.check_codes(pairs.items)
            scores = np.array(self._score_pairs(pairs) if len(pairs.users) else [], np.float64)
        if scores.shape != pairs.users.shape:
            raise ParameterError(
                f"{type(self).__name__}._score_pairs must give one score for each of "
                f"{len(pairs.users):,} pairs, and gave an array of shape {scores.shape}."
            )
        if not np.isfinite(scores).all():
            raise DivergenceError(
                f"{type(self).__name__} gave a score that is not finite, for row "
                f"{np.isfinite(scores).argmin()}. Fit it again with smaller steps."
            )
        if clip and self.predicts_ratings and self.feedback_.scale is not None:
            return scores.clip(*self.feedback_.scale)
        return scores

    def _list_rows(self, users: Codes) -> Floats:
        return self._score_users(users)

    def _list_terms(self, user: int, item: int) -> list[Contribution]:
        return self._explain(user, item)

    def _list_scores(self, pairs: Pairs) -> Doubles:
        """The score that lists rank each pair by."""
        with self._running():
            return self._ranker._predict_codes(pairs, clip=False)

    def _recommend_codes(
        self, users: Codes, n: int, eligible: Flags, *, include_seen: bool = False
    ) -> TopLists:
        """`recommend` by codes, among the items that are `eligible`."""

        def of_known(batch: Codes) -> Floats:
            scores = self._score_users(batch)
            if not include_seen:
                owners, entries = self.feedback_.entries_of(batch)
                seen = self.feedback_.seen[entries]
                scores[owners[seen], self.feedback_.item_codes[entries[seen]]] = -np.inf
            return scores

        def score_rows(batch: Codes) -> Floats:
            if (known := batch != UNKNOWN).all():
                return of_known(batch)
            scores = np.tile(self._fallback_scores(), (len(batch), 1))
            if known.any():
                scores[known] = of_known(batch[known])
            return scores

        with self._running():
            check_value("recommend", "n", n, Count)
            self.feedback_.users.check_codes(users)
            if eligible.shape != self.item_counts_.shape:
                raise DataError("These items are not this model's. Use recommend, with ids.")
            return top_lists(users, score_rows, eligible, n)

    def _fallback_scores(self) -> Floats:
        """The most rated items first. Those with only features follow, by their appeal."""
        scores = self.item_counts_.astype(np.float32)
        if self.feedback_.item_features:
            unrated = np.flatnonzero(scores == 0).astype(np.int32)
            order = np.argsort(-self._appeal(unrated), kind="stable")
            scores[unrated[order]] = -np.arange(len(unrated))
        return scores

    def _appeal(self, items: Codes) -> Floats | Doubles:
        """What orders these unrated items for an unknown user."""
        return self._list_scores(Pairs(np.full_like(items, UNKNOWN), items))

    def _check_fitted(self) -> None:
        """Raise unless the model is fitted, and with the parameters that it has now."""
        if not hasattr(self, "feedback_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        self._check_still_bound(
            "has changed since the model was fitted. Call fit again, or set it back."
        )

    def _running(self) -> AbstractContextManager[None]:
        self._check_fitted()
        check_value(type(self).__name__, "n_jobs", self.n_jobs, Jobs)
        return use_threads(self.n_jobs)


def _caught_up(part: Any, old: Feedback, advanced: Callable[[CodedModel], CodedModel]) -> Any:
    if type(part) is list:
        return [_caught_up(each, old, advanced) for each in part]
    return advanced(part) if isinstance(part, CodedModel) and part.feedback_ is old else part
