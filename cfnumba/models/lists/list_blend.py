"""`ListBlend`: the weighted sum of list models that orders a `Recommender`'s lists."""

from collections import defaultdict
from typing import Any, Self

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats, Integers
from cfnumba.data.feedback import Pairs
from cfnumba.jit.sparse import Rows
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Contribution, Model
from cfnumba.models.core.state import item_cache, learned
from cfnumba.models.core.vectors import Cosines
from cfnumba.models.lists.base import (
    ListModel,
    only_positive,
    popularity_shares,
    unseen_levels,
    usual_floor,
)
from cfnumba.models.lists.counts import Habits, Trending
from cfnumba.models.lists.feature_scores import FeatureScores
from cfnumba.models.lists.implicit_als import ImplicitALS

# The chance of enjoying an item is ½ at this place on the scale, and changes over about this much.
_EVEN_CHANCE = 0.55
_CHANCE_WIDTH = 0.08
_LEAST_ENJOYMENT = 0.25
_FULL_SUPPORT, _FEW_ROWS = 3, 5
# For similar items, chosen by the genres that MovieLens films share with their neighbours.
_NARROW_SHARE, _FEW_LIKES, _AGREEMENT, _EVENING = 0.15, 1.5, 0.6, 0.75


class ListBlend(ListModel):
    """score = (support × (Σ_m w_m s_m / level_m + w popularity) + w habits + features) × enjoyment.

    A member's level is the mean of its 20 best scores among the user's unseen items, plus a floor,
    which puts all members on one scale. Enjoyment follows the predicted rating, and is 1 for
    clicks. A sum below 0 is divided by it, so that it lowers every score.
    """

    members_: list[ListModel] = learned()
    weights_: Doubles = learned("members", dtype=np.float64)
    floors_: Doubles = learned("members", dtype=np.float64)
    popularity_weight_: float = learned()
    short_history_: float = learned()
    """A quarter of the median number of rows for a user."""
    support_: Floats = learned("items")
    """1, but ⅑ for an item that only one user likes, and 4⁄9 for one that two do."""
    trending_: Trending | None = learned()
    """For unknown users. It may be a member too."""
    habits_: Habits | None = learned()
    habit_weight_: float = learned()
    tastes_: ImplicitALS | None = learned()
    """For similar items. The members may have forgotten old rows, or follow only their order."""
    rater_: Model | None = learned()
    features_: FeatureScores | None = learned()

    def _fit_preferences(self, X: Rows, monitor: Monitor) -> None:
        """Its owner fits the parts: it calls `_assemble`, and sets those that may be None."""
        self.trending_ = self.habits_ = self.tastes_ = self.rater_ = self.features_ = None
        self.habit_weight_, self.support_ = 0.0, _support(X, self.feedback_.n_items)

    def _add_items(self, items: Codes) -> None:
        changed = self._recount(items)
        self.support_[changed] = _support(self._preferences(), len(self.support_))[changed]

    def _assemble(self, members: list[ListModel], weights: Doubles, popularity: float) -> Self:
        self.members_, self.weights_, self.popularity_weight_ = members, weights, popularity
        self.short_history_ = max(float(np.median(np.diff(self.feedback_.starts))) / 4, 1.0)
        self.floors_ = np.array([usual_floor(member) for member in members])
        return self

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        tastes = next((each for each in state["members_"] if isinstance(each, ImplicitALS)), None)
        parts = {"trending_": None, "habits_": None, "habit_weight_": 0.0, "tastes_": tastes}
        return parts | {"support_": np.ones_like(state["popularity_"])} | state

    def _check_state(self) -> None:
        super()._check_state()
        if not 0 < len(self.members_) == len(self.weights_):
            raise ValueError("ListBlend should have members, and a weight for each")

    @item_cache
    def _popularity_terms(self) -> Floats:
        return np.float32(self.popularity_weight_) * popularity_shares(self.popularity_)

    def _n_rows(self, users: Codes) -> Integers:
        return self.feedback_.starts[users + 1] - self.feedback_.starts[users]

    def _shortness(self, users: Codes) -> Floats:
        """1 for a short history, falling to 0 at twice that length."""
        lengths = self._n_rows(users) / max(self.short_history_, _FEW_ROWS)
        return (2 - lengths).clip(0, 1).astype(np.float32)

    def _support_for(self, users: Codes) -> Floats:
        """Users × items. In a longer history, one rare item can't carry a list."""
        return 1 - np.outer(self._shortness(users), 1 - self.support_)

    def _weights_for(self, users: Codes) -> Doubles:
        """Members × users. A short history moves weight to the first member, the most personal.

        Given only a few items, the broader models would answer with the best sellers.
        """
        weights = np.outer(self.weights_, np.minimum(self._n_rows(users) / self.short_history_, 1))
        weights[0] += 1 - weights.sum(axis=0)
        return weights

    def _blended(self, users: Codes) -> tuple[Floats, list[Floats]]:
        """The weighted sum, and what each member's scores were multiplied by for each user."""
        total = np.tile(self._popularity_terms, (len(users), 1))
        factors, weights = [], self._weights_for(users)
        for member, weight, floor in zip(self.members_, weights, self.floors_, strict=True):
            scores = member._scores(users)
            levels = unseen_levels(self.feedback_, users, scores)
            factors.append((weight / (levels + floor)).astype(np.float32))
            scores *= factors[-1][:, np.newaxis]
            total += scores
        is_short = self._shortness(users) > 0
        total[is_short] *= self._support_for(users[is_short])
        total += self._tie_breaks
        for part, weight in self._extras():
            total += np.float32(weight) * part._scores(users)
        return total, factors

    def _extras(self) -> list[tuple[ListModel, float]]:
        parts = (self.habits_, self.habit_weight_), (self.features_, 1.0)
        return [(part, weight) for part, weight in parts if part is not None]

    def _enjoyment(self, users: Codes) -> Floats | None:
        """From ¼, for an item that would be rated low, to 1. None if there are no ratings."""
        low, high = self._grading.stars or (0, 0)
        if self.rater_ is None or low == high:
            return None
        # σ(z) is (1 + tanh(z / 2)) / 2, and NumPy's tanh is many times as fast as SciPy's σ.
        z = self.rater_._list_rows(users)
        z -= low + _EVEN_CHANCE * (high - low)
        z *= 0.5 / (_CHANCE_WIDTH * (high - low))
        enjoyment = np.tanh(z, out=z)
        enjoyment *= (1 - _LEAST_ENJOYMENT) / 2
        enjoyment += (1 + _LEAST_ENJOYMENT) / 2
        return enjoyment

    def _scores(self, users: Codes) -> Floats:
        scores, _ = self._blended(users)
        if (enjoyment := self._enjoyment(users)) is None:
            return scores
        divided = scores / enjoyment
        scores *= enjoyment
        return np.minimum(scores, divided, out=scores)

    def _pair_scores(self, pairs: Pairs) -> Floats:
        scores = super()._pair_scores(pairs)
        if self.trending_ is not None:
            of_strangers = (pairs.users == UNKNOWN) & (pairs.items != UNKNOWN)
            scores[of_strangers] = self.trending_.trend_[pairs.items[of_strangers]]
        return scores

    def _explain(self, user: int, item: int) -> list[Contribution]:
        if self.trending_ is not None and user == UNKNOWN and item != UNKNOWN:
            return self.trending_._reasons(user, item)
        return super()._explain(user, item)

    def _reasons(self, user: int, item: int) -> list[Contribution]:
        """Like terms of all the parts, as one."""
        users = np.array([user], dtype=np.int32)
        blended, factors = self._blended(users)
        row = self._enjoyment(users)
        enjoyment = 1.0 if row is None else float(row[0, item] ** np.sign(blended[0, item]))
        support = float(self._support_for(users)[0, item])
        parts = [(m, support * by.item()) for m, by in zip(self.members_, factors, strict=True)]
        shares: dict[tuple[str, int], float] = defaultdict(float)
        shares["popularity", UNKNOWN] = support * float(self._popularity_terms[item])
        for part, factor in parts + self._extras():
            for name, share, source in part._reasons(user, item):
                shares[name, source] += factor * share
        return [
            Contribution(name, enjoyment * share, source)
            for (name, source), share in shares.items()
            if share
        ]

    @item_cache
    def _taste_cosines(self) -> Cosines:
        """The strongest factors tell an item's popularity and era, so they are evened out."""
        assert self.tastes_ is not None
        return Cosines(self.tastes_.item_factors_ * self.tastes_.ridge_**-_EVENING)

    def _similar_items(self, items: Codes) -> Floats:
        """Mostly the cosine of tastes. The first member adds what is too narrow for factors.

        A neighbour counts for less if few like it, and if its audience rates the item otherwise.
        """
        total = self.members_[0]._similar_items(items).clip(0)
        total[np.arange(len(items)), items] = 0
        total *= _NARROW_SHARE / total.max(axis=1, keepdims=True).clip(1e-6)
        if self.tastes_ is not None:
            total += (1 - _NARROW_SHARE) * self._taste_cosines.of(items).clip(0)
            total *= self.tastes_.popularity_ / (self.tastes_.popularity_ + _FEW_LIKES)
        if self.rater_ is not None:
            cosines = np.nan_to_num(self.rater_._similarities("item", items), neginf=0).clip(-1)
            total *= ((1 + cosines) / 2) ** _AGREEMENT
        if self.features_ is not None:
            total += self.features_._similar_items(items)
        return only_positive(total)

    def _similar_users(self, users: Codes) -> Floats:
        cosines = super()._similar_users(users)
        if self.features_ is None:
            return cosines
        return only_positive(cosines.clip(0) + self.features_._similar_users(users))


def _support(X: Rows, n_items: int) -> Floats:
    """Else all that one user alone has would top the list of anyone who shares a rare item."""
    shares = np.bincount(X.columns, minlength=n_items).clip(1, _FULL_SUPPORT) / _FULL_SUPPORT
    return np.square(shares, dtype=np.float32)
