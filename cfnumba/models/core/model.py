"""`Model`: what a person does with a model, the hooks that a model supplies, and the way between.

The public methods speak the user's ids. All else speaks codes: positions in `user_ids_` and
`item_ids_`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple, Self, dataclass_transform

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic_core import core_schema
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import RegressorTags, Tags
from sklearn.utils.metadata_routing import UNUSED

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Flags, Floats, Integers, unlocked
from cfnumba.checks import Jobs, check_names, check_value
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ids import Vocabulary
from cfnumba.data.ratings import Ratings, as_queries, as_ratings
from cfnumba.errors import CannotGrowError, DataError, DivergenceError, ParameterError
from cfnumba.files.tables.matching import add_features, later_features, later_rows
from cfnumba.jit.threads import use_threads
from cfnumba.models.core import ranking, rows, scoring, state
from cfnumba.models.core.epochs import UNWATCHED, Callback, Monitor
from cfnumba.models.core.parameters import FullDocstring, SearchSpace, plain_signature, spelt_out
from cfnumba.models.core.state import Learned, is_up_to_date, item_cache, learned
from cfnumba.progress import stage

Side = Literal["user", "item"]
Floor = int | Literal["auto"]

FEATURE_TERM = "feature "
"""Starts the name of a reason that is a feature, as in "feature genres: Comedy"."""

_GENERATORS = (np.random.RandomState, np.random.Generator)
_as_dataclass = dataclass(kw_only=True, eq=False, repr=False, match_args=False)
_GROWTH = {"users": ("_fold_in", "fold in new ratings"), "items": ("_add_items", "add new items")}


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


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(learned,))
class Model(BaseEstimator):
    """The base of every model: a scikit-learn regressor over your own ids.

    A subclass declares its parameters and its `learned` state, and supplies `_fit` and
    `_score_pairs`. docs/own-model.md describes those and the optional hooks.

    Examples
    --------
    >>> class Middle(cf.Model):
    ...     def _fit(self, feedback, monitor): ...
    ...     def _score_pairs(self, pairs):
    ...         return [self.feedback_.mean] * len(pairs.users)
    >>> Middle().fit([("ana", "Up", 5), ("bo", "Heat", 2)]).predict([("ana", "Heat")])
    array([3.5])
    """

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

    # What a person calls.

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        implicit: Any = None,
        item_features: Any = None,
        user_features: Any = None,
        validation: Any = None,
        callback: Callback | None = None,
    ) -> Self:
        """Learn from ratings or clicks. A fit that fails leaves the model as it was.

        Parameters
        ----------
        X
            `Ratings`, a frame, a sparse matrix, or rows of user, item, rating and time.
        y
            The ratings, if `X` has none.
        sample_weight
            How much each row counts, for a model that `uses_weights`. 0 drops the row.
        implicit
            More pairs that tell of a user's taste, such as views. They can still be recommended.
        item_features, user_features
            What `read_features` gives or takes, for a model that `uses_features`. Ids that have
            features and no ratings join the model.
        validation
            Held-out ratings to score after each epoch, for a model that trains in epochs.
        callback
            Called with each epoch's row of `history_`. Returning True stops the training.
        """
        self._check_parameters()
        if sample_weight is not None and not self.uses_weights:
            raise ParameterError(
                f"{type(self).__name__} counts every row once, so it takes no sample_weight. "
                "Leave it out, or use a model that takes weights, such as SVD or ImplicitALS."
            )
        self._refuse_unused(item_features, user_features)
        is_weighted = sample_weight is not None
        ratings = rows.weighted_rows(X, y, sample_weight) if is_weighted else as_ratings(X, y)
        if (problem := self._data_problem(ratings)) is not None:
            raise DataError(problem)
        extra = None if implicit is None else as_ratings(implicit, duplicates="keep")
        with stage("Indexing"), use_threads(self.n_jobs):
            feedback = Feedback.from_ratings(ratings, extra, with_times=self._uses_time)
        feedback = add_features(
            feedback, from_matrix=ratings.from_matrix, item=item_features, user=user_features
        )
        draft = clone(self)
        if hasattr(self, "random_state"):  # A generator must move on, and a clone has a copy.
            draft.random_state = self.random_state
        draft._learn(feedback, Monitor(draft._validator(feedback, validation), callback))
        self._take_state(draft)
        if scoring.in_search():
            scoring.stop_unscorable_search()
        return self

    def fold_in(self, new_ratings: Any) -> Self:
        """A new model that also knows `new_ratings`, from new users or known ones.

        Only those users are learned again: the items stay as they were trained.
        """
        with self._running():
            ratings = rows.later_ratings(new_ratings, self.feedback_)
            ratings = rows.of_known_items(ratings, self.feedback_)
            feedback = self.feedback_.updated(ratings)
            return self._folded(feedback, feedback.users.find(ratings.users))

    def add_items(self, features: Any = None, ratings: Any = None) -> Self:
        """A new model that also knows some items, from their features, first ratings or both.

        Only the items named here are learned, new or known. One that has its old features and
        no row in `ratings` stays as it was. New users are folded in.

        Parameters
        ----------
        features
            What `read_features` gives or takes, with the columns of the fit's `item_features`.
        ratings
            Ratings or clicks, in any form that `fit` takes.
        """
        if features is None and ratings is None:
            raise ParameterError("add_items needs the items' features, their ratings, or both.")
        self._refuse_unused(features)
        with self._running():
            old = feedback = self.feedback_
            features = None if features is None else later_features(features, old)
            items = np.empty(0, np.int32)
            if ratings is not None:
                ratings = later_rows(rows.later_ratings(ratings, old), features, old)
                feedback = old.updated(ratings)
                items = feedback.items.find(ratings.items)
            if features is not None:
                feedback = feedback.with_features("item", features)
                items = np.append(items, self._changed(feedback, features.ids))
            if len(items := np.unique(items)) == 0:
                return self._grown(old, "items")
            if feedback.n_users == old.n_users:
                return self._with_items(feedback, items)
            # New users are learned from the known items first, so that they can tell of the new.
            newcomers = np.arange(old.n_users, feedback.n_users, dtype=np.int32)
            early = self._folded(rows.with_newcomers(old, feedback.users, ratings), newcomers)
            return early._with_items(feedback, items)._folded(feedback, newcomers)

    def predict(self, X: Any, *, clip: bool = True) -> Doubles:
        """A score for each user and item in `X`, in order, and within the scale if `clip`."""
        return self._predict_codes(self._locate(X), clip=clip)

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, allow_cold: bool = False
    ) -> float:
        """−RMSE, so that higher is better, as scikit-learn expects. See also `cf.evaluate`.

        Pairs that were trained on are left out, unless `X` has no others.
        """
        test = as_ratings(X, y, duplicates="keep", rated=True)
        held_out = self._held_out(test, allow_cold=allow_cold, allow_seen=True, keep_seen=False)
        if sample_weight is not None:
            rated = rows.sample_weights(sample_weight, len(test))[~np.isnan(test.values)]
            sample_weight = rated[held_out.rows]
        return -held_out.rmse(self._predict_codes(held_out.pairs), sample_weight)

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        *,
        history: Any = None,
        candidates: Any = None,
        exclude: Any = None,
        include_seen: bool = False,
        min_ratings: Floor = "auto",
        as_frame: bool = True,
    ) -> Any:
        """Each user's best items: user, rank, item, score, fallback.

        Someone of whom nothing is known gets the most rated items, marked as a `fallback`. A model
        that predicts ratings but ranks by another score adds the column `rating`.

        Parameters
        ----------
        users
            One id or several. By default those of `history`, or else all.
        n
            The length of each list.
        history
            What a visitor has done, or `users` since the fit: items, oldest first; a dict of item
            and rating; or rows as `fold_in` takes them. The model is not changed.
        candidates, exclude
            The only items to offer, and items never to offer. A dict gives them by user.
        include_seen
            Whether a user may be offered what they have already rated or bought.
        min_ratings
            Offer only items with this many ratings. "auto" is about the square root of the
            highest count where all items are ranked by predicted rating, and otherwise 0.
        as_frame
            False gives two arrays, the items and their scores, which is quicker. For several
            users they have a row each, and None fills a short list.
        """
        with self._running():
            if history is None:
                ids, codes = ranking.look_up(self.feedback_.users, users, "user")
                model, several = self, ranking.are_several(users)
            else:
                histories = rows.read_history(users, history, self.feedback_)
                model, codes = self._with_histories(histories)
                ids, several = histories.ids, histories.are_several
            offered = self._offered(ids, "user", min_ratings, candidates, exclude)
            lists = model._top_lists(codes, n, offered, include_seen)
            labels = self.feedback_.items.labels
            if not as_frame:
                return lists.to_arrays(labels, several)
            listed = lists.codes != UNKNOWN
            pairs = Pairs(codes.repeat(listed.sum(axis=1)), lists.codes[listed])
            columns = lists.columns(user=ids, item=labels)
            if self._ranker is not self and self.predicts_ratings:
                columns["rating"] = model._checked_scores(pairs, clip=True)
            return pd.DataFrame(columns | {"fallback": pairs.users == UNKNOWN}, copy=False)

    def explain(self, user: Any, item: Any) -> pd.DataFrame:
        """The terms that add up to the pair's score in `recommend`: term, item, contribution.

        General terms come first, and then those from the user's own items, largest first.
        """
        pair = self._locate([(user, item)])
        with self._running():
            terms = list(self._list_terms(int(pair.users[0]), int(pair.items[0])))
        terms.sort(key=lambda term: 0 if term.item == UNKNOWN else 1 / (1 + abs(term.contribution)))
        labels = self.feedback_.items.labels
        sources = [None if term.item == UNKNOWN else labels.item(term.item) for term in terms]
        return pd.DataFrame(
            {
                "term": [term.name for term in terms],
                "item": pd.Series(sources, dtype=object),
                "contribution": [float(term.contribution) for term in terms],
            }
        )

    def similar_items(
        self,
        items: Any = None,
        n: int = 10,
        *,
        candidates: Any = None,
        exclude: Any = None,
        min_ratings: Floor = "auto",
        as_frame: bool = True,
    ) -> Any:
        """Each item's nearest items: item, rank, neighbor, score. Options are as in `recommend`."""
        return self._similar("item", items, n, as_frame, min_ratings, candidates, exclude)

    def similar_users(
        self, users: Any = None, n: int = 10, *, min_ratings: Floor = "auto", as_frame: bool = True
    ) -> Any:
        """Each user's nearest users: user, rank, neighbor, score. Options are as in `recommend`."""
        return self._similar("user", users, n, as_frame, min_ratings)

    def user_vectors(self, users: Any = None) -> Floats:
        """A row for each of `users`, or for all. Its products with `item_vectors()` rank items."""
        with self._running():
            _, codes = ranking.look_up_known(self.feedback_.users, users, "user")
            return np.array(self._hook("_user_vectors")(self, codes), np.float32, order="C")

    def item_vectors(self) -> Floats:
        """A row for each of `item_ids_`, for an index that searches by inner product."""
        with self._running():
            return np.array(self._hook("_item_vectors")(self), np.float32, order="C")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `cf.load_model` opens. It holds the training ratings too."""
        from cfnumba.models.core.storage import save_model

        save_model(self, path)

    @property
    def user_ids_(self) -> NDArray[Any]:
        """The order of every array that has a row for each user."""
        return self.feedback_.users.labels.copy()

    @property
    def item_ids_(self) -> NDArray[Any]:
        """The order of every array that has a row for each item."""
        return self.feedback_.items.labels.copy()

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
    def _ranker(self) -> Model:
        """The fitted model whose scores order the lists, if that is not this one.

        Lists, reasons, neighbours and vectors then come from it, and `_score_pairs` gives stars.
        """
        return self

    def _score_users(self, users: Codes) -> Floats:
        """Known users × items, as a new array of the scores that lists are ranked by.

        −inf keeps an item off the list.
        """
        if self._ranker is not self:
            return self._ranker._list_rows(users)
        items = np.arange(self.feedback_.n_items, dtype=np.int32)
        pairs = Pairs(np.repeat(users, len(items)), np.tile(items, len(users)))
        return np.array(self._score_pairs(pairs), dtype=np.float32).reshape(len(users), -1)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        """Terms that add up to the score that lists rank the pair by."""
        if self._ranker is not self:
            return self._ranker._list_terms(user, item)
        return [Contribution("score", float(self._score_pairs(Pairs.one(user, item))[0]))]

    def _fold_in(self, users: Codes) -> None:
        """Relearn these users from `feedback_`, which has grown.

        Arrays with a row for each user are already copies, and inner models have caught up.
        Anything else is shared with the original model, so replace it rather than change it.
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
        return self._with_vectors().user_vectors(self.feedback_.users.labels[users])

    def _item_vectors(self) -> Floats:
        """A row for each item. A bias goes in a further column, against the users' column of 1."""
        return self._with_vectors().item_vectors()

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

    def _state_of_parts(self) -> dict[str, Learned]:
        """Learned arrays that the model's parts declare, and not its class."""
        return {}

    def _appeal(self, items: Codes) -> Floats | Doubles:
        """What orders these unrated items for an unknown user."""
        return self._list_scores(Pairs(np.full_like(items, UNKNOWN), items))

    # Fitting.

    def _learn(self, feedback: Feedback, monitor: Monitor) -> Self:
        self.feedback_, self._item_cache = feedback, {}
        self.item_counts_ = feedback.item_counts()
        self.history_ = pd.DataFrame({"epoch": np.empty(0, int), "seconds": [], "train_rmse": []})
        self._seed = None  # Models only ever train with a whole number or None.
        if isinstance(given := vars(self).get("random_state"), _GENERATORS):
            self._seed = vars(self)["random_state"] = int.from_bytes(given.bytes(4)) >> 1
        self._bind_parameters()
        before = set(vars(self))
        with use_threads(self.n_jobs):
            self._fit(feedback, monitor)
        self._item_cache = {}
        self._check_still_bound("was changed by _fit. Declare what _fit sets with cf.learned.")
        declared = {*self._declared_state(), *state.cached_properties(type(self))}
        self._undeclared = sorted(vars(self).keys() - before - declared)
        self._learned = vars(self).keys() - before
        return self

    def _fitted_on(self, feedback: Feedback, n_jobs: int | None) -> Self:
        """A fitted clone that shares the codes of `feedback`, for use inside another model."""
        model = clone(self).set_params(n_jobs=n_jobs)._learn(feedback, UNWATCHED)
        return model.set_params(n_jobs=-1)  # From now on, whatever threads its owner has.

    def _validator(self, feedback: Feedback, validation: Any) -> Callable[[], float] | None:
        """What scores this model on `validation` while it trains on `feedback`."""
        if validation is None:
            return None
        self.feedback_ = feedback
        self._bind_parameters()
        allowed = isinstance(validation, scoring.Unchecked)
        given = validation.rows if allowed else validation
        held_out = self._held_out(given, allow_cold=allowed, allow_seen=allowed, keep_seen=False)

        def rmse() -> float:
            self._item_cache = {}
            return held_out.rmse(self._predict_codes(held_out.pairs))

        return rmse

    def _take_state(self, fitted: Self) -> None:
        """Take what a clone has learned. Only what others have attached here stays."""
        stale = {*vars(self).get("_learned", ()), *state.cached_properties(type(self))}
        kept = {name: value for name, value in vars(self).items() if name not in stale}
        self.__dict__ = kept | vars(fitted) | self.get_params(deep=False)

    def _refuse_unused(self, *features: Any) -> None:
        if not self.uses_features and any(each is not None for each in features):
            raise ParameterError(
                f"{type(self).__name__} can't use features. Leave them out, or use a model that "
                "can, such as BayesianSVDpp, Blend or Recommender."
            )

    @property
    def _uses_time(self) -> bool:
        return self.needs_time or any(inner._uses_time for inner in self._inner_models())

    # Growing by users and items.

    def _folded(self, feedback: Feedback, users: Codes) -> Self:
        """`fold_in` by codes: `feedback` is the grown data, and `users` are those who changed."""
        model = self._grown(feedback, "users")
        self._pass_on_inner(model, lambda inner: inner._folded(feedback, users))
        model._fold_in(users)
        return model

    def _with_histories(self, histories: rows.Histories) -> tuple[Self, Codes]:
        """A fold-in for one request, and the codes in it of those who were asked about."""
        ids, codes, later, _ = histories
        if len(later.users) == 0:
            return self, codes
        changed = later.users[:1] if len(ids) == 1 else np.unique(later.users)
        if not self._scores_users_apart:
            feedback, codes = rows.with_histories(self.feedback_, histories)
            return self._folded(feedback, np.unique(codes[changed])), codes
        feedback = self.feedback_.of_users(codes, Vocabulary(ids)).with_later(later)
        places = changed
        if len(changed) < len(ids):
            places = np.where(codes == UNKNOWN, codes, np.arange(len(ids), dtype=np.int32))
            places[changed] = changed
        return self._of_users(feedback, codes, changed), places

    def _of_users(self, feedback: Feedback, users: Codes, changed: Codes) -> Self:
        """`_folded`, but with only these `users`, who are all that `feedback` has."""
        model = self._copy(feedback)
        for name, declared in self._user_state.items():
            vars(model)[name] = state.of_users(getattr(self, name), declared, users)
        self._pass_on_inner(model, lambda inner: inner._of_users(feedback, users, changed))
        model._fold_in(changed)
        return model

    def _with_items(self, feedback: Feedback, items: Codes) -> Self:
        """`add_items` by codes: `feedback` has the same users, and `items` are those to learn."""
        model = self._grown(feedback, "items")
        model.item_counts_[items] = feedback.item_counts()[items]
        self._pass_on_inner(model, lambda inner: inner._with_items(feedback, items))
        model._add_items(items)
        model._item_cache = {}
        return model

    def _changed(self, feedback: Feedback, described: Vocabulary) -> Codes:
        """The `described` items that are new, or whose features or number of ratings differ.

        People send their whole catalogue again, and what a fit has learned is the more accurate.
        """
        before: Any = self.feedback_.with_ids(items=feedback.items).item_features
        after: Any = feedback.item_features
        is_changed = np.diff((before.matrix != after.matrix).indptr) > 0
        n_old, items = len(self.item_counts_), feedback.items.find(described)
        is_changed[:n_old] |= self.item_counts_ != feedback.item_counts()[:n_old]
        return items[is_changed[items] | (items >= n_old)]

    def _grown(self, feedback: Feedback, axis: Literal["users", "items"]) -> Self:
        """A copy on `feedback`, with new arrays where they have this axis, padded with zeros."""
        hook, deed = _GROWTH[axis]
        if left_out := state.left_out_by(type(self), hook, axis):
            owner, name = left_out
            raise CannotGrowError(
                f"{type(self).__name__} can't {deed}, as nothing would learn their part of {name}. "
                f"Give {owner} a {hook}(self, {axis}), or fit again."
            )
        model, size = self._copy(feedback), len(getattr(feedback, axis))
        if axis == "items":
            model._item_cache = {}
        for name, declared in self._declared_state().items():
            if axis in declared.axes and len(old := getattr(self, name)):
                setattr(model, name, state.padded(old, declared, axis, size))
        return model

    def _copy(self, feedback: Feedback) -> Self:
        """A model that shares all with this one, but for its data and its cached properties."""
        model = object.__new__(type(self))
        model.__dict__ = attributes = {**vars(self), "feedback_": feedback}
        for name in state.cached_properties(type(self)):
            attributes.pop(name, None)
        if self._seed is not None:
            attributes["random_state"] = self._seed
        return model

    def _pass_on_inner(self, copy: Model, advanced: Callable[[Model], Model]) -> None:
        """Give `copy` what `advanced` makes of each inner model that shares this one's data."""

        def replaced(part: Any) -> Any:
            if type(part) in (list, tuple):
                return type(part)(map(replaced, part))
            if type(part) is dict:
                return {key: replaced(each) for key, each in part.items()}
            is_inner = isinstance(part, Model) and vars(part).get("feedback_") is self.feedback_
            return advanced(part) if is_inner else part

        for name in self._holders_of_models:
            vars(copy)[name] = replaced(getattr(self, name))

    @item_cache
    def _holders_of_models(self) -> list[str]:
        return [name for name in self._declared_state() if _models_in(getattr(self, name, None))]

    @item_cache
    def _user_state(self) -> dict[str, Learned]:
        declared = self._declared_state().items()
        return {k: v for k, v in declared if "users" in v.axes and len(getattr(self, k))}

    @item_cache
    def _scores_users_apart(self) -> bool:
        """Whether it and its inner models have all promised not to read other users' rows."""
        kind, hooks = type(self), ("_score_pairs", "_score_users", "_fold_in")
        if self.reads_other_users or not is_up_to_date(kind, "reads_other_users", *hooks):
            return False
        inner = _models_in([getattr(self, name) for name in self._holders_of_models])
        return state.left_out_by(kind, "_fold_in", "users") is None and all(
            each.feedback_ is self.feedback_ and each._scores_users_apart for each in inner
        )

    # From codes to scores and lists.

    def _hook(self, name: str) -> Callable[..., Any]:
        """The class's own hook or, if that knows only a parent's score, the general one."""
        kind = type(self)
        return getattr(kind if is_up_to_date(kind, name, "_score_pairs") else Model, name)

    def _list_rows(self, users: Codes) -> Floats:
        """Known users × items, by the score that lists are ranked by."""
        return self._hook("_score_users")(self, users)

    def _list_scores(self, pairs: Pairs) -> Doubles:
        """That score for each pair."""
        with self._running():
            return self._ranker._predict_codes(pairs, clip=False)

    def _list_terms(self, user: int, item: int) -> list[Contribution]:
        """The terms of that score. What a subclass has added to its parent's is one more."""
        terms = list(self._explain(user, item))
        if is_up_to_date(type(self), "_explain", "_score_pairs"):
            return terms
        score = float(self._list_scores(Pairs.one(user, item))[0])
        rest = score - sum(float(term.contribution) for term in terms)
        return [*terms, Contribution(type(self).__name__, rest)] if abs(rest) > 1e-6 else terms

    def _predict_codes(self, pairs: Pairs, *, clip: bool = True) -> Doubles:
        """`predict` by codes."""
        with self._running():
            self.feedback_.users.check_codes(pairs.users)
            self.feedback_.items.check_codes(pairs.items)
            return self._checked_scores(pairs, clip=clip)

    def _checked_scores(self, pairs: Pairs, *, clip: bool) -> Doubles:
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

    def _recommend_codes(
        self, users: Codes, n: int, offered: ranking.Offer, *, include_seen: bool = False
    ) -> ranking.TopLists:
        """`recommend` by codes."""
        with self._running():
            self.feedback_.users.check_codes(users)
            return self._top_lists(users, n, offered, include_seen)

    def _top_lists(
        self, users: Codes, n: int, offered: ranking.Offer, include_seen: bool
    ) -> ranking.TopLists:
        n_items, has_unknown = len(self.item_counts_), UNKNOWN in users.tolist()

        def score_rows(batch: Codes) -> Floats:
            if not has_unknown:
                scores = ranking.checked_rows(self._list_rows(batch), len(batch), n_items)
            else:
                scores = np.tile(self._fallback_scores, (len(batch), 1))
                if (known := batch != UNKNOWN).any():
                    scores[known] = self._list_rows(batch[known])
            if not include_seen:
                ranking.hide_seen(scores, batch, self.feedback_)
            return scores

        lists = ranking.top_lists(users, score_rows, offered, n)
        if has_unknown:  # The fallback is in order of popularity, but shows the model's scores.
            listed = (lists.codes != UNKNOWN) & (users == UNKNOWN)[:, np.newaxis]
            items = lists.codes[listed]
            lists.scores[listed] = self._list_scores(Pairs(np.full_like(items, UNKNOWN), items))
        return lists

    @item_cache
    def _fallback_scores(self) -> Floats:
        """The most rated items first. Those with only features follow, by their appeal."""
        scores = self.item_counts_.astype(np.float32)
        if self.feedback_.item_features:
            unrated = np.flatnonzero(scores == 0).astype(np.int32)
            order = np.argsort(-self._appeal(unrated), kind="stable")
            scores[unrated[order]] = -np.arange(len(unrated))
        return scores

    def _similar(self, side: Side, asked: Any, n: int, as_frame: bool, *filters: Any) -> Any:
        def score_others(batch: Codes) -> Floats:
            scores = ranking.checked_rows(self._similarities(side, batch), len(batch), len(known))
            scores[range(len(batch)), batch] = -np.inf
            return scores

        with self._running():
            known = self.feedback_.items if side == "item" else self.feedback_.users
            ids, codes = ranking.look_up_known(known, asked, side)
            offered = self._offered(ids, side, *filters, of=side)
            lists = ranking.top_lists(codes, score_others, offered, n)
        if as_frame:
            return lists.to_frame(**{side: ids, "neighbor": known.labels})
        return lists.to_arrays(known.labels, ranking.are_several(asked))

    def _offered(
        self,
        asked: NDArray[Any],
        asked_side: Side,
        min_ratings: Floor,
        candidates: Any = None,
        exclude: Any = None,
        of: Side = "item",
    ) -> ranking.Offer:
        """What the lists of the `asked` ids may hold. A filter that is a dict goes by id."""
        if (candidates is None and exclude is None) or not (
            isinstance(candidates, Mapping) or isinstance(exclude, Mapping)
        ):
            return self._eligible(of, min_ratings, candidates, exclude)
        known = getattr(self.feedback_, f"{asked_side}s")
        chosen = ranking.for_each(candidates, asked, known, "candidates")
        barred = ranking.for_each(exclude, asked, known, "exclude")
        return lambda place: self._eligible(of, min_ratings, chosen[place], barred[place])

    def _eligible(
        self, side: Side, min_ratings: Floor, candidates: Any = None, exclude: Any = None
    ) -> Flags:
        """Which users or items a list may hold. The array may be shared, so don't change it."""
        if min_ratings != "auto":
            check_value(type(self).__name__, "min_ratings", min_ratings, ranking.MinRatings)
        elif candidates is not None or not self._ranker.predicts_ratings:
            min_ratings = 0
        if side == "user":
            return ranking.rated_enough(np.diff(self.feedback_.starts), min_ratings)
        if (offered := self._usual_offers.get(min_ratings)) is None:
            offered = ranking.rated_enough(self.item_counts_, min_ratings)
        return ranking.narrowed(self.feedback_.items, offered, candidates, exclude)

    @item_cache
    def _usual_offers(self) -> dict[Floor, Flags]:
        floors: list[Floor] = ["auto", 0]
        return {floor: ranking.rated_enough(self.item_counts_, floor) for floor in floors}

    def _with_vectors(self) -> Model:
        if self._ranker is self:
            raise ParameterError(
                f"The scores of {type(self).__name__} are not products of vectors. "
                "Use ImplicitALS or BPR for lists, or SVD or SVDpp for ratings."
            )
        return self._ranker

    def _locate(self, X: Any, *, allow_swapped: bool = False) -> Pairs:
        """The rows of `X` in this model's codes."""
        self._check_fitted()
        training, queries = self.feedback_, as_queries(X)
        if training.times is not None and queries.time_problem is not None:
            raise DataError(f"{type(self).__name__} uses each row's time. {queries.time_problem}")
        pairs = training.locate(queries, with_times=training.times is not None)
        if not allow_swapped:
            scoring.refuse_if_swapped(training, queries, pairs)
            if training.scale is not None and scoring.in_search():
                scoring.refuse_leaking_fold(training, queries, pairs)
        return pairs

    def _held_out(self, X: Any, *, keep_seen: bool, **allowed: bool) -> scoring.HeldOut:
        """The rated rows of `X`, ready to be scored."""
        test = as_ratings(X, duplicates="keep", rated=True)
        if test.n_ratings == 0:
            raise DataError("There are no rating values to score against. Use evaluate_ranking.")
        test = test[~np.isnan(test.values)] if test.n_implicit else test
        pairs = self._locate(test, allow_swapped=True)
        if not self.predicts_ratings:
            raise ParameterError(
                f"{type(self).__name__} ranks items and predicts no ratings. Use evaluate_ranking."
            )
        scoring.check_test_set(self.feedback_, test, **allowed)
        return scoring.held_out(self.feedback_, test, pairs, keep_seen=keep_seen)

    def _running(self) -> use_threads:
        """The model's threads, once it is sure that it is fitted."""
        self._check_fitted()
        return use_threads(self.n_jobs)

    def _check_fitted(self) -> None:
        """Raise unless the model is fitted, and with the parameters that it has now."""
        if "feedback_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        self._check_still_bound(
            "has changed since the model was fitted. Call fit again, or set it back."
        )

    # Parameters, and scikit-learn's protocol.

    __metadata_request__predict = {"clip": UNUSED}  # noqa: RUF012
    _seed = None  # What was drawn from a `random_state` that is a generator.

    def __init_subclass__(cls, **options: Any) -> None:
        """Make the annotated attributes keyword-only parameters, with their notes as their help."""
        super().__init_subclass__(**options)
        written, has_own_init = cls.__doc__, "__init__" in vars(cls)
        cls.__doc__ = written or cls.__name__
        _as_dataclass(cls)
        cls.__doc__ = FullDocstring(written or "")  # type: ignore[assignment]
        for method in "fit", "score":  # scikit-learn's copy in each class would lead its help.
            is_inherited = method not in vars(cls) and len(cls.__bases__) == 1
            if is_inherited and f"set_{method}_request" in vars(cls):
                delattr(cls, f"set_{method}_request")
        if not has_own_init:
            cls.__init__.__signature__ = plain_signature(cls)  # type: ignore[attr-defined]

    def __new__(cls, *_: Any, **parameters: Any) -> Self:
        check_names(cls.__name__, parameters, cls._parameter_types())
        return super().__new__(cls)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        """As another model's parameter it need only be an instance: it checks its own."""
        return core_schema.is_instance_schema(cls)

    @classmethod
    @cache
    def _parameter_types(cls: Any) -> dict[str, Any]:
        """A subclass that writes its own `__init__` may leave a parameter with no type."""
        types = state.declared_types(cls)
        return {name: types.get(name, Any) for name in cls._get_param_names()}

    def __getstate__(self) -> dict[str, Any]:
        """Without the layouts, whose alignment a pickle would lose."""
        return super().__getstate__() | {"_item_cache": {}}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__(unlocked(attributes))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags(poor_score=True)
        tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def set_params(self, **parameters: Any) -> Self:
        """Change parameters. A fitted model must then be fitted again, unless it was `n_jobs`."""
        for name, _, inner in (key.partition("__") for key in parameters):
            check_names(type(self).__name__, [name], self._parameter_types())
            if inner and not isinstance(parameters.get(name, getattr(self, name)), BaseEstimator):
                raise ParameterError(
                    f"{type(self).__name__}: {name} is not a model, so it has no {inner!r}."
                )
        return super().set_params(**parameters)

    def _check_parameters(self) -> None:
        """Raise `ParameterError` for a bad value, here or in a model given as a parameter."""
        for name, allowed in self._parameter_types().items():
            value = getattr(self, name)
            if not (name == "random_state" and isinstance(value, _GENERATORS)):
                check_value(type(self).__name__, name, value, allowed)
        for inner in self._inner_models():
            inner._check_parameters()

    def _inner_models(self) -> list[Model]:
        """The models among this one's parameters."""
        return _models_in([getattr(self, name) for name in self._parameter_types()])

    def _parameter(self, name: str) -> Any:
        """A parameter as the model was trained with it."""
        value = getattr(self, name)
        return self._seed if name == "random_state" and isinstance(value, _GENERATORS) else value

    def _declared_state(self) -> dict[str, Learned]:
        return state.declared_fields(type(self)) | self._state_of_parts()

    def _bind_parameters(self) -> None:
        """Note the parameters that the learned state belongs to."""
        names = [name for name in self._parameter_types() if name != "n_jobs"]
        self._bound = {name: spelt_out(self._parameter(name)) for name in names}

    def _check_still_bound(self, complaint: str) -> None:
        """Kernels trust that the learned arrays and the parameters agree."""
        attributes = vars(self)
        for name, bound in self._bound.items():
            if attributes.get(name) is not bound:
                value = spelt_out(self._parameter(name))
                if value != bound and repr(value) != repr(bound):  # NaN differs from itself.
                    raise ParameterError(f"{type(self).__name__}: {name} {complaint}")


_as_dataclass(Model)


def _models_in(value: Any) -> list[Model]:
    if isinstance(value, list | tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
        return [model for part in parts for model in _models_in(part)]
    return [value] if isinstance(value, Model) else []
