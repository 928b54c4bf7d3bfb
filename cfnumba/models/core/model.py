"""`Model`: all that a person does with a model, built on the few things that each one supplies."""

import copy
import os
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Flags, Floats, Integers
from cfnumba.checks import check_value
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ratings import Ratings, as_queries, as_ratings
from cfnumba.errors import DataError, DivergenceError, ParameterError, notify
from cfnumba.jit.threads import use_threads
from cfnumba.models.core.epochs import UNWATCHED, Callback, Monitor, empty_history
from cfnumba.models.core.estimator import Estimator
from cfnumba.models.core.fold_in import foldable
from cfnumba.models.core.parameters import Count, Jobs, SearchSpace
from cfnumba.models.core.ranking import MinRatings, TopLists, look_up, rated_enough, top_lists
from cfnumba.models.core.scoring import HeldOut, check_test_set, refuse_if_swapped
from cfnumba.models.core.state import grow_user_axes, learned
from cfnumba.models.core.weights import weighted_rows
from cfnumba.progress import stage

Side = Literal["user", "item"]


class Contribution(NamedTuple):
    """One part of a score. `item` is the code of the user's item that it comes from, if any."""

    name: str
    contribution: float
    item: int = UNKNOWN


class Model(Estimator):
    """The base of every model: a scikit-learn estimator over the user's own ids.

    A subclass declares its parameters and its `learned` state, and supplies `_fit` and
    `_score_pairs`. The other underscored methods have defaults that it may improve on.
    """

    n_jobs: Jobs = -1

    feedback_: Feedback = learned()
    item_counts_: Integers = learned("items", dtype=np.int64)
    history_: pd.DataFrame = learned()

    needs_ratings: ClassVar[bool] = True
    """Whether data with no rating values is refused."""
    needs_time: ClassVar[bool] = False
    """Whether data with no usable time is refused."""
    uses_weights: ClassVar[bool] = False
    """Whether `_fit` heeds `feedback.weights`. If not, `sample_weight` is refused."""
    search_space: ClassVar[SearchSpace] = {}

    # What a model supplies.

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        """Set the learned state. `feedback_` is already set."""
        raise NotImplementedError

    def _score_pairs(self, pairs: Pairs) -> Floats | Doubles:
        """A finite, unclipped score for each pair, `UNKNOWN` users and items included."""
        raise NotImplementedError

    def _score_users(self, users: Codes) -> Floats:
        """Known users × items, as a new array of the scores that lists are ranked by.

        −inf keeps an item off the list.
        """
        if self._ranker is not self:
            return self._ranker._score_users(users)
        items = np.arange(self.feedback_.n_items, dtype=np.int32)
        pairs = Pairs(np.repeat(users, len(items)), np.tile(items, len(users)))
        return self._score_pairs(pairs).astype(np.float32).reshape(len(users), -1)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        """Terms that add up to the score that lists rank the pair by."""
        if self._ranker is not self:
            return self._ranker._explain(user, item)
        pair = Pairs(np.array([user], dtype=np.int32), np.array([item], dtype=np.int32))
        return [Contribution("score", float(self._score_pairs(pair)[0]))]

    def _fold_in(self, users: Codes) -> None:
        """Relearn these users from `feedback_`, which has grown.

        Arrays with a row for each user are already copies. Anything else is shared with the
        original model, so replace it rather than change it.
        """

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
        if self._ranker is not self:
            return self._ranker._user_vectors(users)
        raise self._no_vectors()

    def _item_vectors(self) -> Floats:
        """A row for each item. A bias goes in a further column, against the users' column of 1."""
        if self._ranker is not self:
            return self._ranker._item_vectors()
        raise self._no_vectors()

    def _no_vectors(self) -> ParameterError:
        return ParameterError(
            f"The scores of {type(self).__name__} are not products of vectors. "
            "Use ImplicitALS or BPR for lists, or SVD or SVDpp for ratings."
        )

    @property
    def _ranker(self) -> "Model":
        """The fitted model whose scores order the lists, if that is not this one.

        Lists, reasons, neighbours and vectors then come from it, and `_score_pairs` gives stars.
        """
        return self

    def _check_rules(self) -> None:
        """Raise `AssertionError` if a fitted model breaks a rule of its own, for `check_model`."""

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        """The learned state of a model file in an earlier format `version`, in today's form."""
        return state

    def _check_state(self) -> None:
        """Raise `ValueError` if a loaded state breaks a rule that `learned` can't declare."""

    @property
    def _uses_time(self) -> bool:
        return self.needs_time or any(inner._uses_time for inner in self._inner_models())

    @property
    def predicts_ratings(self) -> bool:
        """False for a fitted model whose scores only rank."""
        return True

    # Training.

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        implicit: Any = None,
        validation: Any = None,
        callback: Callback | None = None,
    ) -> Self:
        """Learn from `Ratings`, a frame or rows; the ratings may come apart, as `y`.

        `implicit` pairs join N(u) but never count as seen. A model that trains in epochs scores
        `validation` after each, and passes `callback` its row of `history_`; True stops it.
        """
        self._check_parameters()
        if sample_weight is not None and not self.uses_weights:
            raise ParameterError(
                f"{type(self).__name__} counts every row once, so it takes no sample_weight. "
                "Leave it out, or use a model that takes weights, such as SVD or ImplicitALS."
            )
        ratings = as_ratings(X, y) if sample_weight is None else weighted_rows(X, y, sample_weight)
        if (objection := self._data_problem(ratings)) is not None:
            raise DataError(objection)
        extra = None if implicit is None else as_ratings(implicit, duplicates="keep")
        with stage("Indexing"):
            feedback = Feedback.from_ratings(ratings, extra, with_times=self._uses_time)
        # A fit that fails or is interrupted leaves this model as it was.
        draft = clone(self)
        draft.feedback_ = feedback
        draft._bind_parameters()
        monitor = Monitor(callback=callback)
        if validation is not None:
            held_out = draft._held_out(validation)
            monitor = Monitor(lambda: held_out.rmse(draft._predict_codes(held_out.pairs)), callback)
        draft._learn(feedback, monitor)
        self._take_state(draft)
        return self

    def _data_problem(self, ratings: Ratings) -> str | None:
        """Why this model can't be trained on these ratings, or None if it can."""
        name = type(self).__name__
        if len(ratings) == 0:
            return f"{name} was given no rows to learn from."
        if self.needs_ratings and ratings.n_ratings == 0:
            return (
                f"{name} needs rating values, and this data has only users and items. "
                "Add a rating column, or use ItemKNN, UserKNN or Popularity."
            )
        if self.needs_time and (problem := ratings.why_no_time()) is not None:
            return f"{name} needs the time of each rating. {problem}"
        return next(filter(None, (m._data_problem(ratings) for m in self._inner_models())), None)

    def _fitted_on(self, feedback: Feedback, n_jobs: int | None) -> Self:
        """A fitted clone that shares the codes of `feedback`, for use inside another model."""
        model = clone(self).set_params(n_jobs=n_jobs)._learn(feedback, UNWATCHED)
        return model.set_params(n_jobs=-1)  # From now on, whatever threads its owner has.

    def _learn(self, feedback: Feedback, monitor: Monitor) -> Self:
        self.feedback_ = feedback
        self.item_counts_ = feedback.item_counts()
        self.history_ = empty_history()
        self._bind_parameters()
        with use_threads(self.n_jobs):
            self._fit(feedback, monitor)
        return self

    def fold_in(self, new_ratings: Any) -> Self:
        """A new model that also knows these users and ratings. The item side stays as it is."""
        with self._running():
            ratings = as_ratings(new_ratings)
            self._refuse_unread_times(ratings)
            ratings = foldable(ratings, self.feedback_)
            feedback = self.feedback_.updated(ratings)
            return self._folded(feedback, feedback.users.find(ratings.users))

    def _folded(self, feedback: Feedback, users: Codes) -> Self:
        """`fold_in` by codes: `feedback` is the grown data, and `users` are those who changed."""
        model = copy.copy(self)
        model.feedback_ = feedback
        grow_user_axes(model, feedback.n_users)
        model._fold_in(users)
        return model

    # Predicting.

    def predict(self, X: Any, *, clip: bool = True) -> Doubles:
        """A score for each row of `Ratings`, a frame or pairs, in order."""
        return self._predict_codes(self._locate(X), clip=clip)

    def _locate(self, X: Any, *, allow_swapped: bool = False) -> Pairs:
        """The rows of `X` in this model's codes."""
        self._check_fitted()
        rows = as_queries(X)
        self._refuse_unread_times(rows)
        if not allow_swapped:
            refuse_if_swapped(self.feedback_, rows)
        return self.feedback_.locate(rows, with_times=self.feedback_.times is not None)

    def _refuse_unread_times(self, rows: Ratings) -> None:
        if self.feedback_.times is not None and rows.time_problem is not None:
            raise DataError(f"{type(self).__name__} uses each row's time. {rows.time_problem}")

    def _predict_codes(self, pairs: Pairs, *, clip: bool = True) -> Doubles:
        """`predict` for pairs from `locate`."""
        with self._running():
            self.feedback_.users.check_codes(pairs.users)
            self.feedback_.items.check_codes(pairs.items)
            scores = self._score_pairs(pairs) if len(pairs.users) else np.empty(0)
        scores = scores.astype(np.float64)
        if not np.isfinite(scores).all():
            raise DivergenceError(
                f"{type(self).__name__} gave a score that is not finite, for row "
                f"{np.isfinite(scores).argmin()}. Fit it again with smaller steps."
            )
        if clip and self.predicts_ratings and self.feedback_.scale is not None:
            return scores.clip(*self.feedback_.scale)
        return scores

    def _held_out(
        self, X: Any, y: Any = None, *, allow_cold: bool = False, allow_seen: bool = False
    ) -> HeldOut:
        """The rated rows of `X`, ready to be scored."""
        rows = as_ratings(X, y, duplicates="keep")
        if rows.n_ratings == 0:
            raise DataError("There are no rating values to score against. Use evaluate_ranking.")
        rows = rows[~np.isnan(rows.values)] if rows.n_implicit else rows
        pairs = self._locate(rows, allow_swapped=True)
        if not self.predicts_ratings:
            raise ParameterError(
                f"{type(self).__name__} ranks items and predicts no ratings. Use evaluate_ranking."
            )
        overlap = check_test_set(self.feedback_, rows, allow_cold=allow_cold, allow_seen=allow_seen)
        return HeldOut(pairs, rows.values, *overlap)

    def score(self, X: Any, y: Any = None, *, allow_cold: bool = False) -> float:
        """−RMSE, so that higher is better, as scikit-learn expects."""
        held_out = self._held_out(X, y, allow_cold=allow_cold, allow_seen=True)
        return -held_out.rmse(self._predict_codes(held_out.pairs))

    def explain(self, user: Any, item: Any) -> pd.DataFrame:
        """The terms of a pair's unclipped score: term, item, contribution."""
        pair = self._locate([(user, item)])
        with self._running():
            terms = self._explain(int(pair.users[0]), int(pair.items[0]))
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

    # Lists.

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        *,
        candidates: Any = None,
        exclude: Any = None,
        include_seen: bool = False,
        min_ratings: MinRatings = "auto",
    ) -> pd.DataFrame:
        """Each user's best unseen items by unclipped score: user, rank, item, score, fallback.

        An unknown user gets the most rated items, marked as a fallback.
        """
        self._check_fitted()
        ids, codes = look_up(self.feedback_.users, users, "user")
        eligible = self._eligible_items(candidates, min_ratings, exclude)
        lists = self._recommend_codes(codes, n, eligible, include_seen=include_seen)
        owners = np.nonzero(lists.codes != UNKNOWN)[0]
        pairs = Pairs(codes[owners], lists.codes[lists.codes != UNKNOWN])
        frame = lists.to_frame(user=ids, item=self.feedback_.items.labels)
        if (fallback := pairs.users == UNKNOWN).any():
            frame.loc[fallback, "score"] = self._list_scores(pairs.select(fallback))
        if self.predicts_ratings and self._ranker is not self:
            frame["rating"] = self._predict_codes(pairs)
        return frame.assign(fallback=fallback)

    def _list_scores(self, pairs: Pairs) -> Doubles:
        """The score that lists rank each pair by."""
        with self._running():
            return self._ranker._predict_codes(pairs, clip=False)

    def _recommend_codes(
        self, users: Codes, n: int, eligible: Flags, *, include_seen: bool = False
    ) -> TopLists:
        """`recommend` for users from `_locate`, among the items from `_eligible_items`."""

        def score_rows(batch: Codes) -> Floats:
            if not (known := batch != UNKNOWN).all():
                scores = np.tile(self.item_counts_.astype(np.float32), (len(batch), 1))
                if known.any():
                    scores[known] = score_rows(batch[known])
                return scores
            scores = self._score_users(batch)
            if not include_seen:
                owners, entries = self.feedback_.entries_of(batch)
                seen = self.feedback_.seen[entries]
                scores[owners[seen], self.feedback_.item_codes[entries[seen]]] = -np.inf
            return scores

        with self._running():
            check_value("recommend", "n", n, Count)
            self.feedback_.users.check_codes(users)
            if eligible.shape != self.item_counts_.shape:
                raise DataError("These items are not this model's. Use recommend, with ids.")
            return top_lists(users, score_rows, eligible, n)

    def _eligible_items(
        self, candidates: Any = None, min_ratings: MinRatings = 0, exclude: Any = None
    ) -> Flags:
        """Which items a list may offer."""
        floor = 0 if candidates is not None and min_ratings == "auto" else min_ratings
        eligible = self._rated_enough(self.item_counts_, floor)
        if candidates is not None:
            _, codes = look_up(self.feedback_.items, candidates, "item")
            if n_unknown := int((codes == UNKNOWN).sum()):
                notify(f"Left out {n_unknown:,} candidates that the model has not seen.")
            eligible &= np.isin(np.arange(len(eligible)), codes)
        if exclude is not None:
            _, codes = look_up(self.feedback_.items, exclude, "item")
            if len(codes) and (codes == UNKNOWN).all():
                notify("The model has seen none of the items to exclude. Check their ids.")
            eligible[codes[codes != UNKNOWN]] = False
        return eligible

    def _rated_enough(self, counts: Integers, min_ratings: MinRatings) -> Flags:
        """Only predicted ratings need a floor, as two five-star ratings can beat every classic."""
        check_value(type(self).__name__, "min_ratings", min_ratings, MinRatings)
        needless = min_ratings == "auto" and not self._ranker.predicts_ratings
        return rated_enough(counts, 0 if needless else min_ratings)

    def user_vectors(self, users: Any = None) -> Floats:
        """A row for each user, whose dot products with `item_vectors` give their ranking."""
        with self._running():
            _, codes = self._known("user", users)
            return np.array(self._user_vectors(codes), dtype=np.float32, order="C")

    def item_vectors(self) -> Floats:
        """A row for each item, in the order of `item_ids_`. See `user_vectors`."""
        with self._running():
            return np.array(self._item_vectors(), dtype=np.float32, order="C")

    def _known(self, side: Side, asked: Any) -> tuple[NDArray[Any], Codes]:
        known = self.feedback_.items if side == "item" else self.feedback_.users
        ids, codes = look_up(known, asked, side)
        if (codes == UNKNOWN).any():
            raise DataError(
                f"The model has not seen the {side} {ids.item(codes.argmin())!r}. "
                f"The ids that it knows are in {side}_ids_."
            )
        return ids, codes

    def similar_items(
        self,
        items: Any = None,
        n: int = 10,
        *,
        exclude: Any = None,
        min_ratings: MinRatings = "auto",
    ) -> pd.DataFrame:
        """Each item's nearest items that have `min_ratings`: item, rank, neighbor, score."""
        self._check_fitted()
        return self._similar("item", items, n, self._eligible_items(None, min_ratings, exclude))

    def similar_users(
        self, users: Any = None, n: int = 10, *, min_ratings: MinRatings = "auto"
    ) -> pd.DataFrame:
        """Each user's nearest users that have `min_ratings`: user, rank, neighbor, score."""
        self._check_fitted()
        eligible = self._rated_enough(np.diff(self.feedback_.starts), min_ratings)
        return self._similar("user", users, n, eligible)

    def _similar(self, side: Side, asked: Any, n: int, eligible: Flags) -> pd.DataFrame:
        def score_others(batch: Codes) -> Floats:
            scores = self._similarities(side, batch)
            scores[np.arange(len(batch)), batch] = -np.inf
            return scores

        with self._running():
            check_value(f"similar_{side}s", "n", n, Count)
            ids, codes = self._known(side, asked)
            lists = top_lists(codes, score_others, eligible, n)
        known = self.feedback_.items if side == "item" else self.feedback_.users
        return lists.to_frame(**{side: ids, "neighbor": known.labels})

    # The fitted model itself.

    @property
    def user_ids_(self) -> NDArray[Any]:
        """The order of every array that has a row for each user."""
        return self.feedback_.users.labels.copy()

    @property
    def item_ids_(self) -> NDArray[Any]:
        """The order of every array that has a row for each item."""
        return self.feedback_.items.labels.copy()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `load_model` opens. It holds the training ratings too."""
        from cfnumba.models.core.storage import save_model  # It must know every subclass.

        save_model(self, path)

    def _check_fitted(self) -> None:
        """Raise unless the model is fitted, and with the parameters that it has now."""
        if not hasattr(self, "feedback_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        self._check_still_bound()

    def _running(self) -> AbstractContextManager[None]:
        self._check_fitted()
        check_value(type(self).__name__, "n_jobs", self.n_jobs, Jobs)
        return use_threads(self.n_jobs)
