"""`ListBlend`: the weighted sum of list models that orders a `Recommender`'s lists."""

from collections import defaultdict

import numpy as np
from scipy.special import expit

from cfnumba.arrays import Codes, Doubles, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.jit.selection import select_best
from cfnumba.jit.sparse import Rows
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Contribution, Model
from cfnumba.models.core.state import learned
from cfnumba.models.lists.base import ListModel, only_positive
from cfnumba.models.lists.likings import Grading

_N_TOP = 20
_LEAST_LEVEL = 0.1
"""Of a member's usual level. Without it, a member that knows nothing of a user would add noise."""

# The chance of enjoying an item is ½ at this place on the scale, and changes over about this much.
_EVEN_CHANCE = 0.55
_CHANCE_WIDTH = 0.08
_LEAST_ENJOYMENT = 0.25
_SHORT_LIST = 100
"""Predicting every rating would cost far more than the list itself."""


class ListBlend(ListModel):
    """score = (Σ_m w_m s_m / (level_m + floor_m) + w popularity) × enjoyment.

    A member's level is the mean of its 20 best scores among the user's unseen items, which puts
    all members on one scale. Enjoyment follows the predicted rating, and is 1 for clicks.
    """

    members_: list[ListModel] = learned()
    weights_: Doubles = learned("members", dtype=np.float64)
    floors_: Doubles = learned("members", dtype=np.float64)
    popularity_weight_: float = learned()
    short_history_: float = learned()
    """A quarter of the median number of rows for a user."""
    rater_: Model | None = learned()

    def _fit_likings(self, X: Rows, monitor: Monitor) -> None:
        """Its owner fits the parts: it sets `rater_`, and calls `_assemble`."""
        self.rater_ = None

    def _assemble(self, members: list[ListModel], weights: Doubles, popularity: float) -> None:
        self.members_, self.weights_, self.popularity_weight_ = members, weights, popularity
        self.short_history_ = max(float(np.median(np.diff(self.feedback_.starts))) / 4, 1.0)
        n_users = self.feedback_.n_users
        sample = np.linspace(0, n_users - 1, min(n_users, 64)).astype(np.int32)
        self.floors_ = np.array(
            [
                floor_of(unseen_levels(self.feedback_, sample, each._scores(sample)))
                for each in members
            ]
        )

    def _check_state(self) -> None:
        super()._check_state()
        if not 0 < len(self.members_) == len(self.weights_):
            raise ValueError("there is a fault in the members of ListBlend")

    def _popularity_terms(self) -> Floats:
        return np.float32(self.popularity_weight_) * popularity_shares(self.popularity_)

    def _weights_for(self, users: Codes) -> Doubles:
        """Members × users. A short history moves weight to the first member, the most personal.

        Given only a few items, the broader models would answer with the best sellers.
        """
        lengths = self.feedback_.starts[users + 1] - self.feedback_.starts[users]
        weights = np.outer(self.weights_, np.minimum(lengths / self.short_history_, 1))
        weights[0] += 1 - weights.sum(axis=0)
        return weights

    def _blended(self, users: Codes) -> tuple[Floats, list[Floats]]:
        """The weighted sum, and what each member's scores were multiplied by for each user."""
        total = np.tile(self._popularity_terms(), (len(users), 1))
        factors = []
        parts = self.members_, self._weights_for(users), self.floors_
        for member, weight, floor in zip(*parts, strict=True):
            scores = member._scores(users)
            levels = unseen_levels(self.feedback_, users, scores)
            factors.append((weight / (levels + floor)).astype(np.float32))
            scores *= factors[-1][:, np.newaxis]
            total += scores
        return total, factors

    def _enjoyment(self, users: Codes, blended: Floats) -> Floats:
        """From ¼, for an item that would be rated low, to 1. It is ¼ outside the short list."""
        low, high = Grading(*self.grading_).stars or (0, 0)
        if self.rater_ is None or low == high:
            return np.broadcast_to(np.float32(1), blended.shape)
        last = best_unseen(self.feedback_, users, blended, _SHORT_LIST)[1][:, -1:]
        rows, items = np.divmod(np.flatnonzero(blended > last.clip(0)), blended.shape[1])
        enjoyment = np.full_like(blended, _LEAST_ENJOYMENT)
        if len(rows):
            ratings = self.rater_._score_pairs(Pairs(users[rows], items.astype(np.int32)))
            chances = expit(((ratings - low) / (high - low) - _EVEN_CHANCE) / _CHANCE_WIDTH)
            enjoyment[rows, items] += (1 - _LEAST_ENJOYMENT) * chances
        return enjoyment

    def _scores(self, users: Codes) -> Floats:
        scores, _ = self._blended(users)
        scores *= self._enjoyment(users, scores)
        return scores

    def _reasons(self, user: int, item: int) -> list[Contribution]:
        """Each liked item's shares in all the members, as one term."""
        users = np.array([user], dtype=np.int32)
        blended, factors = self._blended(users)
        enjoyment = float(self._enjoyment(users, blended)[0, item])
        shares: dict[int, float] = defaultdict(float)
        for member, factor in zip(self.members_, factors, strict=True):
            for term in member._reasons(user, item):
                shares[term.item] += enjoyment * float(factor[0]) * term.contribution
        terms = [Contribution("liked", share, source) for source, share in shares.items()]
        if popularity := enjoyment * float(self._popularity_terms()[item]):
            terms.append(Contribution("popularity", popularity))
        return terms

    def _similar_items(self, items: Codes) -> Floats:
        """The members' similarities, each as a share of the item's highest, blended."""
        total = np.zeros((len(items), self.feedback_.n_items), dtype=np.float32)
        for weight, member in zip(self.weights_.tolist(), self.members_, strict=True):
            similarities = member._similarities("item", items).clip(0)
            similarities[np.arange(len(items)), items] = 0
            total += similarities * (weight / similarities.max(axis=1, keepdims=True).clip(1e-6))
        return only_positive(total)

    def _fold_in(self, users: Codes) -> None:
        self.members_ = [member._folded(self.feedback_, users) for member in self.members_]
        if self.rater_ is not None:
            self.rater_ = self.rater_._folded(self.feedback_, users)


def best_unseen(feedback: Feedback, users: Codes, scores: Floats, n: int) -> tuple[Codes, Floats]:
    """Each user's `n` best unseen items and their scores. A short list ends in −1 and −inf."""
    owners, entries = feedback.entries_of(users)
    seen = feedback.seen[entries]
    cells = owners[seen], feedback.item_codes[entries[seen]]
    hidden, scores[cells] = scores[cells], -np.inf
    items = np.full((len(users), n), -1, dtype=np.int32)
    best = np.full((len(users), n), -np.inf, dtype=np.float32)
    select_best(scores, np.ones(feedback.n_items, dtype=bool), best, items)
    scores[cells] = hidden
    return items, best


def unseen_levels(feedback: Feedback, users: Codes, scores: Floats) -> Floats:
    return best_unseen(feedback, users, scores, _N_TOP)[1].clip(0).mean(axis=1)


def floor_of(levels: Floats) -> float:
    return _LEAST_LEVEL * float(levels.mean()) + 1e-6


def popularity_shares(popularity: Floats) -> Floats:
    """On the members' scale: the 20 best liked items average 1."""
    top = np.partition(popularity, -min(_N_TOP, len(popularity)))[-_N_TOP:]
    return popularity / (top.mean() or np.float32(1))
