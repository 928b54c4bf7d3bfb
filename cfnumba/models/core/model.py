"""`Model`: all that a person does with a model, in their own ids. coded.py has the inside."""

from __future__ import annotations

import os
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import RegressorTags, Tags
from sklearn.utils.metadata_routing import UNUSED

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Flags, Floats
from cfnumba.checks import Count, check_value
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ratings import Ratings, as_queries, as_ratings
from cfnumba.errors import DataError, ParameterError
from cfnumba.jit.threads import use_threads
from cfnumba.models.core.added_items import with_added_items
from cfnumba.models.core.coded import CodedModel, Contribution, Side
from cfnumba.models.core.encoding import write_model
from cfnumba.models.core.epochs import Callback, Monitor
from cfnumba.models.core.given_features import add_features, refuse_unused
from cfnumba.models.core.overriding import is_outdated
from cfnumba.models.core.ranking import MinRatings, eligible, look_up, look_up_known, top_lists
from cfnumba.models.core.rows import (
    foldable,
    sample_weights,
    weighted_rows,
)
from cfnumba.models.core.scoring import (
    HeldOut,
    Unchecked,
    check_test_set,
    refuse_if_swapped,
    stop_unscorable_searches,
)
from cfnumba.progress import stage

__all__ = ["Contribution", "Model", "Side"]


class Model(CodedModel):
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

    __metadata_request__predict = {"clip": UNUSED}  # noqa: RUF012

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
        refuse_unused(self, item_features, user_features)
        ratings = as_ratings(X, y) if sample_weight is None else weighted_rows(X, y, sample_weight)
        if (problem := self._data_problem(ratings)) is not None:
            raise DataError(problem)
        extra = None if implicit is None else as_ratings(implicit, duplicates="keep")
        with stage("Indexing"), use_threads(self.n_jobs):
            feedback = Feedback.from_ratings(ratings, extra, with_times=self._uses_time)
        feedback = add_features(feedback, item=item_features, user=user_features)
        draft = clone(self)
        if hasattr(self, "random_state"):  # A generator must move on, and a clone has a copy.
            draft.random_state = self.random_state
        monitor = Monitor(callback=callback)
        if validation is not None:
            draft.feedback_ = feedback
            draft._bind_parameters()
            allowed = isinstance(validation, Unchecked)
            rows = validation.rows if allowed else validation
            held_out = draft._held_out(rows, allow_cold=allowed, allow_seen=allowed)

            def validation_rmse() -> float:
                draft._item_cache = {}
                return held_out.rmse(draft._predict_codes(held_out.pairs))

            monitor = Monitor(validation_rmse, callback)
        self._take_state(draft._learn(feedback, monitor))
        stop_unscorable_searches()
        return self

    def fold_in(self, new_ratings: Any) -> Self:
        """A new model that also knows `new_ratings`, from new users or known ones.

        Only those users are learned again: the items stay as they were trained.
        """
        with self._running():
            ratings = as_ratings(new_ratings, rated=self.feedback_.scale is not None)
            ratings = foldable(self._timed(ratings), self.feedback_)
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
        refuse_unused(self, features)
        with self._running():
            rated = self.feedback_.scale is not None
            rows = None if ratings is None else self._timed(as_ratings(ratings, rated=rated))
            return with_added_items(self, features, rows)

    def predict(self, X: Any, *, clip: bool = True) -> Doubles:
        """A score for each user and item in `X`, in order, and within the scale if `clip`."""
        return self._predict_codes(self._locate(X), clip=clip)

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, allow_cold: bool = False
    ) -> float:
        """−RMSE, so that higher is better, as scikit-learn expects. See also `cf.evaluate`."""
        rows = as_ratings(X, y, duplicates="keep", rated=True)
        held_out = self._held_out(rows, allow_cold=allow_cold, allow_seen=True)
        if sample_weight is not None:
            sample_weight = sample_weights(sample_weight, len(rows))[~np.isnan(rows.values)]
        return -held_out.rmse(self._predict_codes(held_out.pairs), sample_weight)

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        *,
        candidates: Any = None,
        exclude: Any = None,
        include_seen: bool = False,
        min_ratings: int | Literal["auto"] = "auto",
    ) -> pd.DataFrame:
        """Each user's best items: user, rank, item, score, fallback.

        An unknown user gets the most rated items, marked as a `fallback`. A model that predicts
        ratings but ranks by another score adds the column `rating`.

        Parameters
        ----------
        users
            One id or several. By default, all.
        n
            The length of each list.
        candidates, exclude
            The only items to offer, and items never to offer.
        include_seen
            Whether a user may be offered what they have already rated or bought.
        min_ratings
            Offer only items with this many ratings. "auto" is about the square root of the
            highest count where all items are ranked by predicted rating, and otherwise 0.
        """
        offered = self._eligible("item", min_ratings, candidates, exclude)
        ids, codes = look_up(self.feedback_.users, users, "user")
        lists = self._recommend_codes(codes, n, offered, include_seen=include_seen)
        listed = lists.codes != UNKNOWN
        pairs = Pairs(codes.repeat(listed.sum(axis=1)), lists.codes[listed])
        frame = lists.to_frame(user=ids, item=self.feedback_.items.labels)
        if (fallback := pairs.users == UNKNOWN).any():
            frame.loc[fallback, "score"] = self._list_scores(pairs.select(fallback))
        if self.predicts_ratings and self._ranker is not self:
            frame["rating"] = self._predict_codes(pairs)
        return frame.assign(fallback=fallback)

    def explain(self, user: Any, item: Any) -> pd.DataFrame:
        """The terms that add up to the pair's score in `recommend`: term, item, contribution.

        General terms come first, and then those from the user's own items, largest first.
        """
        pair = self._locate([(user, item)])
        with self._running():
            terms = list(self._explain(int(pair.users[0]), int(pair.items[0])))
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
        exclude: Any = None,
        min_ratings: int | Literal["auto"] = "auto",
    ) -> pd.DataFrame:
        """Each item's nearest items: item, rank, neighbor, score. Options are as in `recommend`."""
        return self._similar("item", items, n, self._eligible("item", min_ratings, None, exclude))

    def similar_users(
        self, users: Any = None, n: int = 10, *, min_ratings: int | Literal["auto"] = "auto"
    ) -> pd.DataFrame:
        """Each user's nearest users: user, rank, neighbor, score. Options are as in `recommend`."""
        return self._similar("user", users, n, self._eligible("user", min_ratings))

    def user_vectors(self, users: Any = None) -> Floats:
        """A row for each of `users`, or for all. Its products with `item_vectors()` rank items."""
        with self._running():
            _, codes = look_up_known(self.feedback_.users, users, "user")
            source = self._with_vectors() if is_outdated(type(self), "_user_vectors") else self
            return np.array(source._user_vectors(codes), dtype=np.float32, order="C")

    def item_vectors(self) -> Floats:
        """A row for each of `item_ids_`, for an index that searches by inner product."""
        with self._running():
            source = self._with_vectors() if is_outdated(type(self), "_item_vectors") else self
            return np.array(source._item_vectors(), dtype=np.float32, order="C")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `cf.load_model` opens. It holds the training ratings too."""
        write_model(self, path)

    @property
    def user_ids_(self) -> NDArray[Any]:
        """The order of every array that has a row for each user."""
        return self.feedback_.users.labels.copy()

    @property
    def item_ids_(self) -> NDArray[Any]:
        """The order of every array that has a row for each item."""
        return self.feedback_.items.labels.copy()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags(poor_score=True)
        tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def _locate(self, X: Any, *, allow_swapped: bool = False) -> Pairs:
        """The rows of `X` in this model's codes."""
        self._check_fitted()
        rows = self._timed(as_queries(X))
        pairs = self.feedback_.locate(rows, with_times=self.feedback_.times is not None)
        if not allow_swapped:
            refuse_if_swapped(self.feedback_, rows, pairs)
        return pairs

    def _timed(self, rows: Ratings) -> Ratings:
        if self.feedback_.times is not None and rows.time_problem is not None:
            raise DataError(f"{type(self).__name__} uses each row's time. {rows.time_problem}")
        return rows

    def _held_out(self, X: Any, y: Any = None, **allowed: bool) -> HeldOut:
        """The rated rows of `X`, ready to be scored."""
        rows = as_ratings(X, y, duplicates="keep", rated=True)
        if rows.n_ratings == 0:
            raise DataError("There are no rating values to score against. Use evaluate_ranking.")
        rows = rows[~np.isnan(rows.values)] if rows.n_implicit else rows
        pairs = self._locate(rows, allow_swapped=True)
        if not self.predicts_ratings:
            raise ParameterError(
                f"{type(self).__name__} ranks items and predicts no ratings. Use evaluate_ranking."
            )
        return HeldOut(pairs, rows.values, *check_test_set(self.feedback_, rows, **allowed))

    def _eligible(
        self, side: Side, min_ratings: MinRatings, candidates: Any = None, exclude: Any = None
    ) -> Flags:
        """Which users or items a list may hold."""
        self._check_fitted()
        check_value(type(self).__name__, "min_ratings", min_ratings, MinRatings)
        if min_ratings == "auto" and (candidates is not None or not self._ranker.predicts_ratings):
            min_ratings = 0
        counts = self.item_counts_ if side == "item" else np.diff(self.feedback_.starts)
        return eligible(self.feedback_.items, counts, min_ratings, candidates, exclude)

    def _similar(self, side: Side, asked: Any, n: int, offered: Flags) -> pd.DataFrame:
        def score_others(batch: Codes) -> Floats:
            scores = self._similarities(side, batch)
            scores[np.arange(len(batch)), batch] = -np.inf
            return scores

        check_value(f"similar_{side}s", "n", n, Count)
        known = self.feedback_.items if side == "item" else self.feedback_.users
        ids, codes = look_up_known(known, asked, side)
        with self._running():
            lists = top_lists(codes, score_others, offered, n)
        return lists.to_frame(**{side: ids, "neighbor": known.labels})
