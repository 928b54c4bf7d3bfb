"""`FeatureScores`: what features add to a `Recommender`'s scores, where rows are few or none."""

from typing import Any

import numpy as np

from cfnumba.arrays import Codes, Floats, Integers
from cfnumba.data.feature_rows import FeatureRows
from cfnumba.jit.sparse import Rows
from cfnumba.models.core.cold_start import feature_terms, guesses, has_features, regress
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Contribution, Side
from cfnumba.models.core.parameters import Seed
from cfnumba.models.core.state import item_cache, learned
from cfnumba.models.core.vectors import VectorTable
from cfnumba.models.lists.base import (
    ListModel,
    liked_terms,
    unseen_levels,
    usual_floor,
    without_features,
)
from cfnumba.models.lists.implicit_als import ImplicitALS, pulls
from cfnumba.models.lists.sparse import power, scaled, times_dense

_HALVING_ROWS = {"item": 8.0, "user": 4.0}
"""Features count half as much for each so many rows that an item or a user has."""
_FADED = 0.01
"""Below this they count for nothing, so well-known items and users keep their scores."""


class FeatureScores(ListModel):
    """Guesses at the vectors of `ImplicitALS`, by ridge regression from features.

    With the guesses p̂ and q̂, which fade as rows come in, the score is (p + p̂) · (q + q̂) − p · q,
    divided by the user's level, as in `ListBlend`. p̂ also takes in the q̂ of the items that the
    user likes.
    """

    random_state: Seed = 0
    """The seed of the first item factors."""

    als_: ImplicitALS = learned()
    floor_: float = learned()
    n_active_users_: int = learned()
    mean_user_: Floats = learned("factors")
    item_coefficients_: Floats = learned("item features", "factors")
    """The intercept, and then a row for each feature."""
    user_coefficients_: Floats = learned("user features", "factors")
    item_trust_: Floats = learned("items")
    """How much each item's features count: 1 with no rows, and 0 with many or with no features."""
    item_guesses_: Floats = learned("items", "factors")
    """q̂, already multiplied by the trust."""

    def _fit_preferences(self, X: Rows, monitor: Monitor) -> None:
        als = ImplicitALS(
            n_factors=64, n_epochs=6, half_life=self.half_life, random_state=self.random_state
        )._fitted_on(without_features(self.feedback_), -1)
        self.floor_, self.n_active_users_ = usual_floor(als), als.feedback_.n_users
        self.als_ = als = als._widened(self.feedback_)
        self.mean_user_ = als.user_factors_.mean(axis=0)
        users, items = (
            np.arange(len(ids), dtype=np.int32) for ids in (als.user_factors_, als.item_factors_)
        )
        self.item_coefficients_ = self._regress("item", items, als.item_factors_)
        self.user_coefficients_ = self._regress("user", users, als.user_factors_)
        self.item_trust_ = np.zeros_like(self.popularity_)
        self.item_guesses_ = np.zeros_like(als.item_factors_)
        self._guess_items(items)

    def _features(self, side: Side) -> FeatureRows | None:
        return self.feedback_.item_features if side == "item" else self.feedback_.user_features

    def _n_rows(self, side: Side, codes: Codes) -> Integers:
        if side == "user":
            return self.feedback_.starts[codes + 1] - self.feedback_.starts[codes]
        return np.bincount(self.feedback_.item_codes, minlength=self.feedback_.n_items)[codes]

    def _regress(self, side: Side, codes: Codes, vectors: Floats) -> Floats:
        if (features := self._features(side)) is None:
            return np.zeros_like(vectors[:1])
        has_both = (self._n_rows(side, codes) > 0) & has_features(features, codes)
        return regress(features, vectors, has_both)

    def _fading(self, side: Side, codes: Codes) -> Floats:
        """1 with no rows, and 0 with many."""
        fading = (0.5 ** (self._n_rows(side, codes) / _HALVING_ROWS[side])).astype(np.float32)
        return fading * (fading > _FADED)

    def _guesses(self, side: Side, codes: Codes) -> tuple[Floats, Floats]:
        """How much their own features count, and the vectors that those suggest, times that."""
        regression = self.item_coefficients_ if side == "item" else self.user_coefficients_
        if (features := self._features(side)) is None:
            trust = np.zeros(len(codes), dtype=np.float32)
            return trust, np.outer(trust, regression[0])
        trust = self._fading(side, codes) * has_features(features, codes)
        return trust, trust[:, np.newaxis] * guesses(regression, features, codes)

    def _guess_items(self, items: Codes) -> None:
        self.item_trust_[items], self.item_guesses_[items] = self._guesses("item", items)

    @item_cache
    def _guess_table(self) -> VectorTable:
        return VectorTable(self.item_guesses_)

    def _add_items(self, items: Codes) -> None:
        self.popularity_ = self.als_.popularity_
        self._guess_items(items)

    def _pulls(self, users: Codes) -> Rows:
        """The weight of each liked item's q̂ in p̂: c_ui π_ui as in ALS, but fading."""
        x = self._preferences(users)
        x = x._replace(values=pulls(x.values, self.als_.alpha_))
        return scaled(x, rows=self._fading("user", users))

    def _user_parts(self, users: Codes) -> tuple[Floats, Floats, Floats, Floats]:
        """Each user's trust, p̂ less its intercept, p + p̂, and their level with its floor."""
        trust, guessed = self._guesses("user", users)
        trust, als = trust[:, np.newaxis], self.als_
        guessed += times_dense(self._pulls(users), self.item_guesses_) / als.ridge_
        whole = als.user_factors_[users] + guessed
        levels = unseen_levels(self.feedback_, users, als._item_table.dots(whole))
        guessed -= trust * self.user_coefficients_[0]
        return trust, guessed, whole, levels[:, np.newaxis] + np.float32(self.floor_)

    def _scores(self, users: Codes) -> Floats:
        """The intercept of p̂ would score about the mean row of X, so that row stands for it."""
        trust, guessed, whole, levels = self._user_parts(users)
        scores = self.als_._item_table.dots(guessed / levels)
        scores += self._guess_table.dots(whole / levels)
        if trust.any():
            scores += trust / (levels * self.n_active_users_) * self.popularity_
        return scores

    def _appeal(self, items: Codes) -> Floats:
        """What their features add to the scores of the average user."""
        return (self.item_guesses_[items] * self.mean_user_).sum(axis=1)

    def _reasons(self, user: int, item: int) -> list[Contribution]:
        users, q = np.array([user], dtype=np.int32), self.als_.item_factors_[item]
        trust, _, whole, level = (part[0] for part in self._user_parts(users))
        p, x = self.item_trust_[item] * whole, self._pulls(users)
        trust, level, feedback = trust.item(), level.item(), self.feedback_
        closeness = (self.item_guesses_[x.columns] * (q / self.als_.ridge_)).sum(axis=1)
        terms = [
            Contribution("popularity", trust * self.popularity_[item] / self.n_active_users_),
            Contribution("average item", np.sum(p * self.item_coefficients_[0])),
        ]
        if feedback.item_features is not None:
            terms += feature_terms(self.item_coefficients_, feedback.item_features, item, p)
        if feedback.user_features is not None:
            terms += feature_terms(self.user_coefficients_, feedback.user_features, user, trust * q)
        terms += liked_terms(x, x.values * closeness)
        return [
            term._replace(contribution=float(term.contribution) / level)
            for term in terms
            if term.contribution
        ]

    def _similar_items(self, items: Codes) -> Floats:
        """Among items whose features are alike, a shared audience helps."""
        audience = self.als_._item_cosines.with_others(self.item_guesses_[items])
        return self._alike("item", items, self.item_trust_[items]) * (1 + audience.clip(0)) / 2

    def _similar_users(self, users: Codes) -> Floats:
        return self._alike("user", users, self._guesses("user", users)[0])

    def _alike(self, side: Side, codes: Codes, trust: Floats) -> Floats:
        """The cosine of features, times the query's trust."""
        if (features := self._features(side)) is None or not trust.any():
            return np.zeros((len(codes), 1), dtype=np.float32)
        matrix = features.matrix
        scales = power(matrix.power(2).sum(axis=1), -0.5)
        products = (matrix[codes] @ matrix.T).toarray().clip(0)
        return products * ((trust * scales[codes])[:, np.newaxis] * scales)

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return {"mean_user_": state["als_"].user_factors_.mean(axis=0)} | state

    def _check_state(self) -> None:
        super()._check_state()
        sides = self.feedback_.item_features, self.feedback_.user_features
        sizes = [1 if features is None else 1 + len(features.names) for features in sides]
        shapes = [self.item_coefficients_.shape, self.user_coefficients_.shape]
        if shapes != [(size, len(self.als_.ridge_)) for size in sizes]:
            raise ValueError(f"the features should have {sizes} rows of coefficients, not {shapes}")
