"""`Blend`: a weighted sum of other models."""

from contextlib import suppress
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from cfnumba.arrays import Codes, Doubles, Flags, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.errors import ParameterError
from cfnumba.models.bayesian.bayesian_svdpp import BayesianSVDpp
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Contribution, Model, Side
from cfnumba.models.core.parameters import Positive, Range, SearchSpace, Seed
from cfnumba.models.core.state import learned
from cfnumba.models.koren.integrated import Integrated
from cfnumba.progress import stage

Members = (
    Annotated[list[Model], Field(min_length=1)] | Annotated[tuple[Model, ...], Field(min_length=1)]
)

# A handful of weights need no more than this, and the members make better use of the rest.
MOST_HELD_OUT = 200_000


class Blend(Model):
    """A weighted sum of other models: r̂ = μ + c + Σ w_m (r̂_m − μ), over their unclipped scores.

    The members are fitted without some of the training ratings, and c and w come from a ridge
    regression on those. The members are then fitted again on all the ratings.

    Examples
    --------
    >>> blend = cf.Blend(members=[cf.Baseline(), cf.ItemMean()]).fit(cf.make_ratings(2_000))
    >>> len(blend.weights_)
    2
    """

    members: Members | None = None
    """Models that predict ratings. None is `BayesianSVDpp` and `Integrated`."""
    holdout: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    """The share of the ratings that the weights are learned from, and at most 200,000."""
    reg: Positive = 1.0
    """Pulls the weights towards a plain average, with the force of this many ratings."""
    random_state: Seed = 0
    """The seed of the held-out share, and of the default members."""

    members_: list[Model] = learned()
    weights_: Doubles = learned("members", dtype=np.float64)
    intercept_: float = learned()
    """All that is constant: r̂ = `intercept_` + Σ w_m r̂_m."""

    search_space: ClassVar[SearchSpace] = {"reg": Range(0.1, 1000.0)}

    def _inner_models(self) -> list[Model]:
        if self.members is not None:
            return super()._inner_models()
        return [kind(random_state=self.random_state) for kind in (BayesianSVDpp, Integrated)]

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        held = self._choose_held_out(feedback)
        members = self._inner_models()
        scores = np.empty((len(members), int(held.sum())))
        if held.any():
            rest, pairs = feedback.select(~held), feedback.pairs().select(held)
            for row, member in zip(scores, members, strict=True):
                row[:] = self._fitted(member, rest, "weights")._predict_codes(pairs, clip=False)
        self._solve(scores, feedback.values[held].astype(np.float64))
        self.members_ = [self._fitted(member, feedback, "all ratings") for member in members]

    def _choose_held_out(self, feedback: Feedback) -> Flags:
        rated = np.flatnonzero(~np.isnan(feedback.values))
        count = min(int(self.holdout * len(rated)), MOST_HELD_OUT)
        held = np.zeros(len(feedback), dtype=bool)
        held[np.random.default_rng(self.random_state).choice(rated, count, replace=False)] = True
        return held

    def _fitted(self, member: Model, feedback: Feedback, purpose: str) -> Model:
        with stage(f"{type(member).__name__} ({purpose})"):
            fitted = member._fitted_on(feedback, self.n_jobs)
        if not fitted.predicts_ratings or fitted._ranker is not fitted:
            raise ParameterError(
                f"{type(member).__name__} is made for lists, so it can't be a Blend's member. "
                "Use models that predict ratings, such as SVDpp or ItemKNN."
            )
        return fitted

    def _solve(self, scores: Doubles, ratings: Doubles) -> None:
        """In standard deviations, so that `reg` is a number of ratings on any scale."""
        mean, std = self.feedback_.mean, self.feedback_.std or 1.0
        features = np.vstack([np.ones(len(ratings)), (scores - mean) / std])
        average = np.array([0.0, *[1 / len(scores)] * len(scores)])
        # einsum, because the sums that BLAS makes depend on its threads.
        system = np.einsum("an,bn->ab", features, features) + self.reg * np.eye(len(features))
        pull = np.einsum("an,n->a", features, (ratings - mean) / std)
        pull -= np.einsum("an,bn,b->a", features, features, average)
        solution = average + np.linalg.lstsq(system, pull)[0]
        self.weights_ = solution[1:]
        self.intercept_ = float(mean * (1 - self.weights_.sum()) + std * solution[0])

    def _weighted(self) -> list[tuple[float, Model]]:
        return list(zip(self.weights_.tolist(), self.members_, strict=True))

    def _check_state(self) -> None:
        if len(self.members_) != len(self.weights_) or not self.members_:
            raise ValueError("there is a fault in the number of Blend's members")

    def _score_pairs(self, pairs: Pairs) -> Doubles:
        scores = np.full(len(pairs.users), self.intercept_)
        for weight, member in self._weighted():
            scores += weight * member._score_pairs(pairs).astype(np.float64)
        return scores

    def _score_users(self, users: Codes) -> Floats:
        scores = np.full((len(users), self.feedback_.n_items), self.intercept_, dtype=np.float32)
        for weight, member in self._weighted():
            own = member._score_users(users)
            # An item that a member keeps off its list stays off, whatever the sign of its weight.
            scores += np.multiply(own, weight, out=own, where=own != -np.inf)
        return scores

    def _explain(self, user: int, item: int) -> list[Contribution]:
        return [Contribution("intercept", self.intercept_)] + [
            Contribution(
                f"{type(member).__name__}: {term.name}", weight * term.contribution, term.item
            )
            for weight, member in self._weighted()
            for term in member._explain(user, item)
        ]

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        """Those of the weightiest member that has any."""
        for _, member in sorted(self._weighted(), key=lambda each: -each[0]):
            with suppress(ParameterError):
                return member._similarities(side, codes)
        return super()._similarities(side, codes)
