"""`Blend`: a weighted sum of other models."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Flags, Floats, Integers
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.errors import ParameterError
from cfnumba.models.bayesian.bayesian_svdpp import BayesianSVDpp
from cfnumba.models.core.cold_start import has_features
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import FEATURE_TERM, Contribution, Model, Side
from cfnumba.models.core.parameters import Positive, Range, SearchSpace, Seed
from cfnumba.models.core.state import item_cache, learned
from cfnumba.models.koren.integrated import Integrated
from cfnumba.models.neighbors.base import KNN
from cfnumba.models.neighbors.item_knn import ItemKNN
from cfnumba.progress import stage

Members = (
    Annotated[list[Model], Field(min_length=1)] | Annotated[tuple[Model, ...], Field(min_length=1)]
)

# A handful of weights need no more than this, and the members make better use of the rest.
MOST_HELD_OUT = 200_000


class Blend(Model):
    """A weighted sum of other models: r̂ = μ + c + Σ w_m (r̂_m − μ), over their unclipped scores.

    The members are fitted without some of the training ratings, and c and w come from a ridge
    regression on those. The members are then fitted again on all the ratings. A member that is
    also the `center` of a kNN member is fitted once for both.

    For a user or item that is known only by its features, the members that use features share
    the whole weight, and c is 0.

    Examples
    --------
    >>> blend = cf.Blend(members=[cf.Baseline(), cf.ItemMean()]).fit(cf.make_ratings(2_000))
    >>> len(blend.weights_)
    2
    """

    members: Members | None = None
    """Models that predict ratings. None is `BayesianSVDpp`, `Integrated`, and an `ItemKNN` over
    the errors of the first."""
    holdout: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    """The share of the ratings that the weights are learned from, and at most 200,000."""
    reg: Positive = 50.0
    """Pulls the weights towards a plain average, with the force of this many ratings. Ratings
    with a long tail, such as prices, multiply it by (their kurtosis / 3)²."""
    random_state: Seed = 0
    """The seed of the held-out share, and of the default members."""

    members_: list[Model] = learned()
    weights_: Doubles = learned("members", dtype=np.float64)
    intercept_: float = learned()
    """All that is constant: r̂ = `intercept_` + Σ w_m r̂_m."""

    reads_other_users: ClassVar[bool] = False
    search_space: ClassVar[SearchSpace] = {"reg": Range(0.1, 1000.0)}

    @property
    def uses_features(self) -> bool:  # type: ignore[override]
        """Whether any member does."""
        return any(member.uses_features for member in self._inner_models())

    def _inner_models(self) -> list[Model]:
        if self.members is not None:
            return super()._inner_models()
        factors = BayesianSVDpp(random_state=self.random_state)
        neighbors = ItemKNN(center=factors, k=7, shrinkage=10.0, damping=1.0)
        return [factors, Integrated(random_state=self.random_state), neighbors]

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        held = self._choose_held_out(feedback)
        rest, pairs = feedback.select(~held), feedback.pairs().select(held)
        usable = ~np.broadcast_to(
            _by_features(rest, rest.item_counts(), *pairs[:2]), len(pairs.users)
        )
        scores = np.empty((len(self._inner_models()), int(usable.sum())))
        if usable.any():
            pairs = pairs.select(usable)
            scores[:] = [m._predict_codes(pairs, clip=False) for m in self._fitted(rest, "weights")]
        self._solve(scores, feedback.values[held][usable].astype(np.float64))
        self.members_ = self._fitted(feedback, "all ratings")

    def _choose_held_out(self, feedback: Feedback) -> Flags:
        rated = np.flatnonzero(~np.isnan(feedback.values))
        count = min(int(self.holdout * len(rated)), MOST_HELD_OUT)
        held = np.zeros(len(feedback), dtype=bool)
        held[np.random.default_rng(self.random_state).choice(rated, count, replace=False)] = True
        return held

    def _fitted(self, feedback: Feedback, purpose: str) -> list[Model]:
        def fit(member: Model) -> Model:
            with stage(f"{type(member).__name__} ({purpose})"):
                fitted = member._fitted_on(feedback, self.n_jobs)
            if not fitted.predicts_ratings or fitted._ranker is not fitted:
                raise ParameterError(
                    f"{type(member).__name__} is made for lists, so it can't be a Blend's member. "
                    "Use models that predict ratings, such as SVDpp or ItemKNN."
                )
            return fitted

        return _once_each(self._inner_models(), fit)

    def _fold_in(self, users: Codes) -> None:
        self._share_centers()

    def _add_items(self, items: Codes) -> None:
        self._share_centers()

    def _share_centers(self) -> None:
        """The members have learned it all. One that is another's centre is kept once."""
        members: list[Any] = self.members_
        self.members_ = [
            members[self._holder_of[n]].center_ if n in self._holder_of else member
            for n, member in enumerate(members)
        ]

    @item_cache
    def _holder_of(self) -> dict[int, int]:
        return _holders(self.members_)

    def _solve(self, scores: Doubles, ratings: Doubles) -> None:
        """In standard deviations, so that `reg` is a number of ratings on any scale."""
        mean, std = self.feedback_.mean, self.feedback_.std or 1.0
        features = np.vstack([np.ones(len(ratings)), (scores - mean) / std])
        average = np.array([0.0, *[1 / len(scores)] * len(scores)])
        # A few huge values would decide the weights by themselves.
        kurtosis = np.nanmean(((self.feedback_.values.astype(np.float64) - mean) / std) ** 4)
        reg = self.reg * max(kurtosis / 3, 1) ** 2
        # einsum, because the sums that BLAS makes depend on its threads.
        gram = np.einsum("an,bn->ab", features, features)
        errors = (ratings - mean) / std - np.einsum("an,a->n", features, average)
        pull = np.einsum("an,n->a", features, errors)
        inverse = np.linalg.pinv(gram + reg * np.eye(len(gram)), hermitian=True)
        # Only the share of the gain that chance would not give is kept (James & Stein, 1961).
        gain = float(pull @ inverse @ pull)
        by_chance = float(np.trace(inverse @ gram) * np.sum(errors**2)) / max(len(errors), 1)
        solution = average + inverse @ pull * (1 - by_chance / gain if gain > by_chance else 0)
        self.weights_ = solution[1:]
        self.intercept_ = float(mean * (1 - self.weights_.sum()) + std * solution[0])

    def _check_state(self) -> None:
        if len(self.members_) != len(self.weights_) or not self.members_:
            raise ValueError(
                f"expected a member of the Blend for each weight, and at least one, and found "
                f"{len(self.members_)} for {len(self.weights_)}"
            )

    def _whole_weights(self) -> Doubles:
        """Each member's, with that of a kNN member whose centre it is."""
        weights = self.weights_.copy()
        for center, holder in self._holder_of.items():
            weights[center] += self.weights_[holder]
        return weights

    @item_cache
    def _feature_weights(self) -> Doubles:
        """Those for a pair that is known only by features. They are all 0 if no member can know."""
        knows = np.array([member.uses_features for member in self.members_])
        weights = knows * self._whole_weights().clip(min=1e-6)
        return weights / (weights.sum() or 1)

    def _mixed(self, users: Codes, items: Codes, score: Callable[[Model], Any], kind: type) -> Any:
        """The weighted sum of the members' scores, which are of `users` broadcast with `items`."""
        by_features = _by_features(self.feedback_, self.item_counts_, users, items)
        scores = np.where(by_features, kind(0), kind(self.intercept_))
        weights = zip(self.weights_, self._feature_weights, strict=True)
        for member, (usual, other) in zip(self.members_, weights, strict=True):
            own, weight = (
                score(member).astype(kind),
                np.where(by_features, other, usual).astype(kind),
            )
            # An item that a member keeps off its list stays off, whatever the sign of its weight.
            counted = True if (weight > 0).all() else own != -np.inf
            scores = scores + np.multiply(own, weight, out=own, where=counted)
        return scores

    def _score_pairs(self, pairs: Pairs) -> Doubles:
        return self._mixed(*pairs[:2], lambda member: member._score_pairs(pairs), np.float64)

    def _score_users(self, users: Codes) -> Floats:
        every = users[:, np.newaxis], np.arange(self.feedback_.n_items, dtype=np.int32)
        return self._mixed(*every, lambda member: member._list_rows(users), np.float32)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        """Terms of one name are given once, such as a feature that several members use."""
        by_features = _by_features(self.feedback_, self.item_counts_, *Pairs.one(user, item)[:2])
        weights = self._feature_weights if by_features else self.weights_
        shares: dict[tuple[str, int], float] = defaultdict(float)
        for member, weight in zip(self.members_, weights.tolist(), strict=True):
            for name, share, source in _named_terms(member, user, item) if weight else ():
                shares[name, source] += weight * share
        terms = [Contribution(name, share, source) for (name, source), share in shares.items()]
        return terms if by_features else [Contribution("intercept", self.intercept_), *terms]

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        """Those of the weightiest member that has any, unless another has used features."""
        weights, members = self._whole_weights(), self.members_
        described = getattr(self.feedback_, f"{side}_features") is not None
        last = np.array([described and not member.uses_features for member in members])
        for n in np.lexsort((-weights, last)):
            with suppress(ParameterError):
                return members[n]._similarities(side, codes)
        return super()._similarities(side, codes)


def _once_each(members: list[Model], step: Callable[[Model], Model]) -> list[Model]:
    """`step` of each member, except that one which is another's centre is taken from there."""
    holders = _holders(members)

    @cache
    def result(n: int) -> Any:
        return result(holders[n]).center_ if n in holders else step(members[n])

    return list(map(result, range(len(members))))


def _holders(members: list[Model]) -> dict[int, int]:
    """For the place of each member that is the centre of another, the place of that other."""

    def holds(outer: KNN, inner: Model) -> bool:
        center = getattr(outer, "center_", outer.center)
        return isinstance(outer.center, Model) and _settings(center) == _settings(inner)

    return {
        center: holder
        for holder, outer in enumerate(members)
        for center, inner in enumerate(members)
        if isinstance(outer, KNN) and holds(outer, inner)
    }


def _settings(value: Any) -> Any:
    """Equal for models that would learn the same."""
    if not isinstance(value, Model):
        return value
    parameters = value.get_params(deep=False) | {"n_jobs": None}
    return type(value), {name: _settings(each) for name, each in parameters.items()}


def _named_terms(member: Model, user: int, item: int) -> Iterator[Contribution]:
    """A member's terms under its name, and its centre's under the centre's."""
    for term in member._list_terms(user, item):
        if isinstance(member, KNN) and term.name == "center":
            yield from _named_terms(member.center_, user, item)
        elif term.name.startswith(FEATURE_TERM):
            yield term
        else:
            yield term._replace(name=f"{type(member).__name__}: {term.name}")


def _by_features(feedback: Feedback, item_counts: Integers, users: Codes, items: Codes) -> Flags:
    """Whether the user or the item has features and no ratings. With no features, one False."""
    found = np.array(False)
    if features := feedback.user_features:
        unrated = feedback.starts[users + 1] == feedback.starts[users]
        found = found | (users != UNKNOWN) & unrated & has_features(features, users)
    if features := feedback.item_features:
        found = found | (items != UNKNOWN) & (item_counts[items] == 0) & has_features(
            features, items
        )
    return found
