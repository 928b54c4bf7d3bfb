"""`Model`: what a person does with a model, the hooks that a model supplies, and the way between.

The public methods speak the user's ids. All else speaks codes: positions in `user_ids_` and
`item_ids_`.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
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
from cfnumba.data.ratings import Ratings, as_queries, as_ratings
from cfnumba.errors import CannotGrowError, DataError, DivergenceError, ParameterError
from cfnumba.files.tables.matching import add_features
from cfnumba.jit.threads import use_threads
from cfnumba.models.core import growth, held_out, ranking, rows, state
from cfnumba.models.core.epochs import UNWATCHED, Callback, Monitor
from cfnumba.models.core.history import read_history
from cfnumba.models.core.parameters import SearchSpace, declare_parameters, spelt_out
from cfnumba.models.core.state import Learned, is_up_to_date, learned
from cfnumba.progress import stage

Side = Literal["user", "item"]
Floor = int | Literal["auto"]

FEATURE_TERM = "feature "
"""Starts the name of a reason that is a feature, as in "feature genres: Comedy"."""

_EVERY_THREAD = nullcontext()
_GENERATORS = (np.random.RandomState, np.random.Generator)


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
        extra = None if implicit is None else rows.implicit_rows(implicit)
        with stage("Indexing"), use_threads(self.n_jobs):
            feedback = Feedback.from_ratings(ratings, extra, with_times=self._uses_time)
        feedback = add_features(
            feedback, from_matrix=ratings.from_matrix, item=item_features, user=user_features
        )
        draft = clone(self)
        if hasattr(self, "random_state"):  # A generator must move on, and a clone has a copy.
            draft.random_state = self.random_state
        draft._learn(feedback, Monitor(_validator(draft, feedback, validation), callback))
        self._take_state(draft)
        if held_out.in_search():
            held_out.stop_unscorable_search()
        return self

    def fold_in(self, new_ratings: Any) -> Self:
        """A new model that also knows `new_ratings`, from new users or known ones.

        Only those users are learned again: the items stay as they were trained.
        """
        with self._running():
            return growth.with_ratings(self, rows.later_ratings(new_ratings, self.feedback_))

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
            later = None if ratings is None else rows.later_ratings(ratings, self.feedback_)
            return growth.with_added_items(self, features, later)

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
        test_set = self._held_out(test, allow_cold=allow_cold, allow_seen=True, keep_seen=False)
        if sample_weight is not None:
            rated = rows.sample_weights(sample_weight, len(test))[~np.isnan(test.values)]
            sample_weight = rated[test_set.rows]
        return -test_set.rmse(self._predict_codes(test_set.pairs), sample_weight)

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
                ids, codes, later, several = read_history(users, history, self.feedback_)
                model, codes = growth.with_histories(self, ids, codes, later)
            offered = ranking.offered_items(self, ids, "user", min_ratings, candidates, exclude)
            lists = ranking.for_users(model, codes, n, offered, include_seen)
            if as_frame:
                return ranking.list_frame(model, ids, codes, lists)
            return lists.to_arrays(self.feedback_.items.labels, several)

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
        with self._running():
            return ranking.nearest(
                self, "item", items, n, as_frame, min_ratings, candidates, exclude
            )

    def similar_users(
        self, users: Any = None, n: int = 10, *, min_ratings: Floor = "auto", as_frame: bool = True
    ) -> Any:
        """Each user's nearest users: user, rank, neighbor, score. Options are as in `recommend`."""
        with self._running():
            return ranking.nearest(self, "user", users, n, as_frame, min_ratings)

    def user_vectors(self, users: Any = None) -> Floats:
        """A row for each of `users`, or for all. Its products with `item_vectors()` rank items."""
        with self._running():
            _, codes = ranking.look_up_known(self.feedback_.users, users, "user")
            return np.array(
                current_hook(type(self), "_user_vectors")(self, codes), dtype=np.float32, order="C"
            )

    def item_vectors(self) -> Floats:
        """A row for each of `item_ids_`, for an index that searches by inner product."""
        with self._running():
            return np.array(
                current_hook(type(self), "_item_vectors")(self), dtype=np.float32, order="C"
            )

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

    def _after_add_items(self) -> None:
        """Called last in `add_items`, if the rows brought new users, once those are folded in."""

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

    def _popularity(self) -> Floats | Integers:
        """What orders the items for an unknown user. It is 0 for an item with no ratings."""
        return self.item_counts_

    def _appeal(self, items: Codes) -> Floats | Doubles:
        """What orders these unrated items for an unknown user."""
        return self._list_scores(Pairs(np.full_like(items, UNKNOWN), items))

    # Fitting.

    def _learn(self, feedback: Feedback, monitor: Monitor) -> Self:
        self.feedback_ = feedback
        self._item_cache: dict[Any, Any] = {}
        self.item_counts_ = feedback.item_counts()
        self.history_ = pd.DataFrame({"epoch": np.empty(0, int), "seconds": [], "train_rmse": []})
        if isinstance(given := vars(self).get("random_state"), _GENERATORS):
            seed = int.from_bytes(given.bytes(4)) >> 1  # Models train with a whole number or None.
            self.__dict__.update(random_state=seed, _seed=seed)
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

    def _take_state(self, fitted: Self) -> None:
        """Take what a clone has learned. Only what others have attached here stays."""
        stale = {"_seed", *vars(self).get("_learned", ()), *state.cached_properties(type(self))}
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

    # From codes to scores and lists.

    def _list_rows(self, users: Codes) -> Floats:
        """Known users × items, by the score that lists are ranked by."""
        return current_hook(type(self), "_score_users")(self, users)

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
            return ranking.for_users(self, users, n, offered, include_seen)

    def _eligible(self, side: Side, min_ratings: Floor, candidates: Any = None) -> Flags:
        return ranking.eligible(self, side, min_ratings, candidates)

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
            held_out.refuse_if_swapped(training, queries, pairs)
            if training.scale is not None and held_out.in_search():
                held_out.refuse_leaking_fold(training, queries, pairs)
        return pairs

    def _held_out(self, X: Any, *, keep_seen: bool, **allowed: bool) -> held_out.HeldOut:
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
        held_out.check_test_set(self.feedback_, test, **allowed)
        return held_out.rated_pairs(self.feedback_, test, pairs, keep_seen=keep_seen)

    def _running(self) -> AbstractContextManager[None]:
        """The model's threads, once it is sure that it is fitted."""
        self._check_fitted()
        return _EVERY_THREAD if self.n_jobs == -1 else use_threads(self.n_jobs)

    def _check_fitted(self) -> None:
        """Raise unless the model is fitted, and with the parameters that it has now."""
        if "feedback_" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        self._check_still_bound(
            "has changed since the model was fitted. Call fit again, or set it back."
        )

    # Parameters, and scikit-learn's protocol.

    __metadata_request__predict = {"clip": UNUSED}  # noqa: RUF012
    _seed: ClassVar[int | None] = None  # What was drawn from a `random_state` that is a generator.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        declare_parameters(cls)
        for method in "fit", "score":  # scikit-learn's copy in each class would lead its help.
            is_inherited = method not in vars(cls) and len(cls.__bases__) == 1
            if is_inherited and f"set_{method}_request" in vars(cls):
                delattr(cls, f"set_{method}_request")

    def __new__(cls, *_: Any, **parameters: Any) -> Self:
        check_names(cls.__name__, parameters, cls._parameter_types())
        return super().__new__(cls)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        """As another model's parameter it need only be an instance: it checks its own."""
        return core_schema.is_instance_schema(cls)

    @classmethod
    @state.per_class
    def _parameter_types(cls: Any) -> dict[str, Any]:
        """A subclass that writes its own `__init__` may leave a parameter with no type."""
        types = state.declared_types(cls)
        return {name: types.get(name, Any) for name in cls._get_param_names()}

    def __getstate__(self) -> dict[str, Any]:
        """Without what can be computed again."""
        cached = state.cached_properties(type(self))
        kept = {name: value for name, value in super().__getstate__().items() if name not in cached}
        return kept | {"_item_cache": {}}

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
        return state.parts_of([getattr(self, name) for name in self._parameter_types()], Model)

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
        attributes = self.__dict__
        for name, bound in self._bound.items():
            if attributes.get(name) is not bound:
                value = spelt_out(self._parameter(name))
                if value != bound and repr(value) != repr(bound):  # NaN differs from itself.
                    raise ParameterError(f"{type(self).__name__}: {name} {complaint}")


declare_parameters(Model)


@state.per_class
def current_hook(kind: type, name: str) -> Callable[..., Any]:
    """The class's own hook or, if that knows only a parent's score, the general one."""
    return getattr(kind if is_up_to_date(kind, name, "_score_pairs") else Model, name)


def _validator(model: Model, feedback: Feedback, validation: Any) -> Callable[[], float] | None:
    """What scores a model on `validation` while it trains on `feedback`."""
    if validation is None:
        return None
    model.feedback_ = feedback
    model._bind_parameters()
    allowed = isinstance(validation, held_out.Unchecked)
    given = validation.rows if allowed else validation
    test_set = model._held_out(given, allow_cold=allowed, allow_seen=allowed, keep_seen=False)

    def rmse() -> float:
        model._item_cache = {}
        return test_set.rmse(model._predict_codes(test_set.pairs))

    return rmse
