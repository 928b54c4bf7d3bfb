"""`FeatureScores`: what features add to a `Recommender`'s scores, where rows are few or none."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from cfnumba.arrays import Codes, Flags, Floats, Integers
from cfnumba.data.feature_rows import FeatureRows
from cfnumba.jit.sparse import Rows
from cfnumba.models.core.coded import FEATURE_TERM
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.feature_ridge import fit_ridge
from cfnumba.models.core.model import Contribution, Side
from cfnumba.models.core.parameters import Seed
from cfnumba.models.core.state import learned
from cfnumba.models.core.vectors import cosines
from cfnumba.models.lists.als_kernels import pulls
from cfnumba.models.lists.base import ListModel, liked_terms, without_features
from cfnumba.models.lists.dense import row_products
from cfnumba.models.lists.implicit_als import ImplicitALS
from cfnumba.models.lists.levels import unseen_levels, usual_floor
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
    item_coefficients_: Floats = learned("item features", "factors")
    """The intercept, and then a row for each feature."""
    user_coefficients_: Floats = learned("user features", "factors")
    item_trust_: Floats = learned("items")
    """How much each item's features count: 1 with no rows, and 0 with many or with no features."""
    item_guesses_: Floats = learned("items", "factors")
    """q̂, already multiplied by the trust."""

    def _fit_likings(self, X: Rows, monitor: Monitor) -> None:
        als = ImplicitALS(
            n_factors=64, n_epochs=6, half_life=self.half_life, random_state=self.random_state
        )._fitted_on(without_features(self.feedback_), -1)
        self.floor_, self.n_active_users_ = usual_floor(als), als.feedback_.n_users
        self.als_ = als = als._widened(self.feedback_)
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

    def _matrix(self, side: Side, codes: Codes) -> csr_array:
        if (features := self._features(side)) is None:
            return csr_array((len(codes), 0), dtype=np.float32)
        return features.matrix[codes]

    def _has_features(self, side: Side, codes: Codes) -> Flags:
        return np.diff(self._matrix(side, codes).indptr) > 0

    def _n_rows(self, side: Side, codes: Codes) -> Integers:
        if side == "user":
            return self.feedback_.starts[codes + 1] - self.feedback_.starts[codes]
        return np.bincount(self.feedback_.item_codes, minlength=self.feedback_.n_items)[codes]

    def _regress(self, side: Side, codes: Codes, vectors: Floats) -> Floats:
        if (features := self._features(side)) is None:
            return np.zeros_like(vectors[:1])
        has_both = (self._n_rows(side, codes) > 0) & self._has_features(side, codes)
        ridge = fit_ridge(features, vectors, has_both)
        return np.vstack([ridge.intercept, ridge.coefficients])

    def _fading(self, side: Side, codes: Codes) -> Floats:
        """1 with no rows, and 0 with many."""
        fading = (0.5 ** (self._n_rows(side, codes) / _HALVING_ROWS[side])).astype(np.float32)
        return fading * (fading > _FADED)

    def _trust(self, side: Side, codes: Codes) -> Floats:
        """How much their own features count."""
        return self._fading(side, codes) * self._has_features(side, codes)

    def _guess_items(self, items: Codes) -> None:
        V, trust = self.item_coefficients_, self._trust("item", items)
        guesses = V[0] + self._matrix("item", items) @ V[1:]
        self.item_trust_[items], self.item_guesses_[items] = trust, trust[:, np.newaxis] * guesses

    def _add_items(self, items: Codes) -> None:
        self.popularity_ = self.als_.popularity_
        self._guess_items(items)

    def _pulls(self, users: Codes) -> Rows:
        """The weight of each liked item's q̂ in p̂: c_ui π_ui as in ALS, but fading."""
        x = self._likings(users)
        x = x._replace(values=pulls(x.values, self.als_.alpha_))
        return scaled(x, rows=self._fading("user", users))

    def _user_parts(self, users: Codes) -> tuple[Floats, Floats, Floats, Floats]:
        """Each user's trust, p̂ less its intercept, p + p̂, and their level with its floor."""
        U, trust = self.user_coefficients_, self._trust("user", users)[:, np.newaxis]
        guesses = trust * (self._matrix("user", users) @ U[1:])
        guesses += times_dense(self._pulls(users), self.item_guesses_) / self.als_.ridge_
        whole = self.als_.user_factors_[users] + guesses + trust * U[0]
        levels = unseen_levels(self.feedback_, users, row_products(whole, self.als_.item_factors_))
        return trust, guesses, whole, levels[:, np.newaxis] + np.float32(self.floor_)

    def _scores(self, users: Codes) -> Floats:
        """The intercept of p̂ would score about the mean row of X, so that row stands for it."""
        trust, guesses, whole, levels = self._user_parts(users)
        scores = row_products(guesses / levels, self.als_.item_factors_)
        scores += row_products(whole / levels, self.item_guesses_)
        if trust.any():
            scores += trust / (levels * self.n_active_users_) * self.popularity_
        return scores

    def _appeal(self, items: Codes) -> Floats:
        """What their features add to the scores of the average user."""
        mean_user = self.als_.user_factors_.mean(axis=0, keepdims=True)
        return row_products(mean_user, self.item_guesses_[items])[0]

    def _reasons(self, user: int, item: int) -> list[Contribution]:
        users, q = np.array([user], dtype=np.int32), self.als_.item_factors_[item]
        trust, _, whole, level = (part[0] for part in self._user_parts(users))
        V, x = self.item_coefficients_, self._pulls(users)
        p, trust, level = self.item_trust_[item] * whole[np.newaxis], trust.item(), level.item()
        by_likings = row_products(q[np.newaxis] / self.als_.ridge_, self.item_guesses_[x.columns])
        terms = [
            Contribution("popularity", trust * self.popularity_[item] / self.n_active_users_),
            Contribution("average item", row_products(p, V[:1]).item()),
            *self._feature_terms("item", item, V, p),
            *self._feature_terms("user", user, self.user_coefficients_, trust * q[np.newaxis]),
            *liked_terms(x, x.values * by_likings[0]),
        ]
        return [
            term._replace(contribution=float(term.contribution) / level)
            for term in terms
            if term.contribution
        ]

    def _feature_terms(
        self, side: Side, code: int, coefficients: Floats, other: Floats
    ) -> Iterator[Contribution]:
        if (features := self._features(side)) is None:
            return
        row = features.matrix[[code]]
        shares = row.data * row_products(other, coefficients[1 + row.indices])[0]
        for feature, share in zip(row.indices, shares, strict=True):
            yield Contribution(FEATURE_TERM + features.names[feature], share)

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        """The cosine of features, times the query's trust. Among items, a shared audience helps."""
        if (features := self._features(side)) is None:
            return np.zeros((len(codes), 1), dtype=np.float32)
        matrix = features.matrix
        scales = power(matrix.power(2).sum(axis=1), -0.5)
        trust = self.item_trust_[codes] if side == "item" else self._trust(side, codes)
        alike = (matrix[codes] @ matrix.T).toarray().clip(0)
        alike *= (trust * scales[codes])[:, np.newaxis] * scales
        if side == "item":
            vectors = np.vstack([self.item_guesses_[codes], self.als_.item_factors_])
            audience = cosines(vectors, np.arange(len(codes), dtype=np.int32))[:, len(codes) :]
            alike *= (1 + audience.clip(0)) / 2
        return alike

    def _check_state(self) -> None:
        super()._check_state()
        sides = self.feedback_.item_features, self.feedback_.user_features
        sizes = [1 if features is None else 1 + len(features.names) for features in sides]
        shapes = [self.item_coefficients_.shape, self.user_coefficients_.shape]
        if shapes != [(size, len(self.als_.ridge_)) for size in sizes]:
            raise ValueError("there is a fault in the coefficients of the features")
