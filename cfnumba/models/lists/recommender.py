"""`Recommender`: good lists from any ratings or clicks, with nothing to set."""

from typing import ClassVar, NoReturn

import numpy as np
import pandas as pd

from cfnumba.arrays import Codes, Doubles, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ratings import Ratings
from cfnumba.errors import ParameterError
from cfnumba.models.baselines.popularity import time_problem
from cfnumba.models.core import growth
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import Positive, Seed
from cfnumba.models.core.state import learned
from cfnumba.models.koren.integrated import Integrated
from cfnumba.models.koren.svdpp import SVDpp
from cfnumba.models.lists.base import ListModel, without_features
from cfnumba.models.lists.choosing import LIST_LENGTH, candidates_for, split_at_random, tuned, weigh
from cfnumba.models.lists.feature_scores import FeatureScores
from cfnumba.models.lists.list_blend import ListBlend
from cfnumba.models.lists.preferences import Grading, notify_if_amounts
from cfnumba.models.lists.sparse import LONG_ROW
from cfnumba.progress import stage

_MOST_RATINGS_FOR_INTEGRATED = 5_000_000
_NOT_WORTH_A_REFIT = 0.01
"""If a smaller share of the rows was held out, they are folded in."""


class Recommender(Model):
    """Excellent lists from ratings or clicks, with nothing to set. Start here.

    It holds out a few of its training rows, and on them tunes and blends those of `EASE`, `SLIM`,
    `RP3beta`, `GraphFilter` and `ImplicitALS` that suit the data's size. `summary` says what it
    chose. On ratings it also fits `Integrated`: `predict` gives that model's stars, and lists show
    them, and hold back what the user would probably choose but not enjoy. Features, if
    there are any, stand in for the rows of items and users that have few or none.

    Examples
    --------
    >>> clicks = [("ann", "tea"), ("ann", "jam"), ("bob", "tea"), ("cy", "ham")]
    >>> cf.Recommender().fit(clicks).recommend("bob", n=1)["item"].tolist()
    ['jam']
    """

    half_life: Positive | None = None
    """The age, in days, at which a row counts half as much in lists. With None, age doesn't."""
    random_state: Seed = 0
    """The seed of the validation split and of the models."""

    blend_: ListBlend = learned()
    trials_: pd.DataFrame = learned()
    """Each model that was tried, and then the blend: model, weight and validation ndcg."""

    needs_ratings: ClassVar[bool] = False
    uses_weights: ClassVar[bool] = True
    uses_features: ClassVar[bool] = True
    reads_other_users: ClassVar[bool] = False

    @property
    def predicts_ratings(self) -> bool:
        return not hasattr(self, "blend_") or self.blend_.rater_ is not None

    @property
    def _ranker(self) -> Model:
        return self.blend_

    @property
    def _uses_time(self) -> bool:
        return self.half_life is not None

    def _data_problem(self, ratings: Ratings) -> str | None:
        return super()._data_problem(ratings) or time_problem(self, ratings)

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        notify_if_amounts(feedback)
        plain = without_features(feedback)
        self.blend_ = blend = ListBlend(half_life=self.half_life)._fitted_on(plain, -1)
        if feedback.n_ratings:
            kind = Integrated if _can_afford_neighbors(feedback) else SVDpp
            blend.rater_ = kind(random_state=self.random_state)
            self.history_ = blend.rater_._learn(feedback, monitor).history_
        blend._assemble(*self._choose(plain, blend._grading))
        if plain is not feedback:
            features = FeatureScores(half_life=self.half_life, random_state=self.random_state)
            with stage("Learning from features"):
                self.blend_ = blend._widened(feedback)
                self.blend_.features_ = features._fitted_on(feedback, -1)

    def _choose(
        self, feedback: Feedback, grading: Grading
    ) -> tuple[list[ListModel], Doubles, float]:
        """The fitted members, their weights, and that of popularity."""
        candidates = candidates_for(feedback, self.half_life, self.random_state)
        split = split_at_random(feedback, grading, self.random_state)
        if split.is_too_small:
            model = candidates[0].model._fitted_on(feedback, -1)
            self.trials_ = pd.DataFrame({"model": [_name(model)], "weight": 1.0, "ndcg": np.nan})
            return [model], np.ones(1), 0.0
        trials = [tuned(candidate, split) for candidate in candidates]
        models = [trial.model for trial in trials]
        with stage("Blending"):
            weights, popularity_weight, ndcg = weigh(models, split)
        self.trials_ = pd.DataFrame(
            {
                "model": [*map(_name, models), "the blend"],
                "weight": [*weights, np.nan],
                "ndcg": [*(trial.ndcg.mean() for trial in trials), ndcg],
            }
        )
        members = [
            _on_all(model, feedback, split.users)
            for model, weight in zip(models, weights, strict=True)
            if weight
        ]
        return members, weights[weights > 0], popularity_weight

    def _score_pairs(self, pairs: Pairs) -> Floats | Doubles:
        return (self.blend_.rater_ or self.blend_)._score_pairs(pairs)

    def _appeal(self, items: Codes) -> Floats:
        """A list model would score them all alike."""
        assert self.blend_.features_ is not None
        return self.blend_.features_._appeal(items)

    def _add_items(self, items: Codes) -> None:
        """The blend has done so."""

    def _with_vectors(self) -> NoReturn:
        raise ParameterError(
            "A Recommender blends models whose scores are not products of vectors. "
            "For a vector index, fit ImplicitALS or BPR."
        )

    def summary(self) -> str:
        """What it chose and why, in a few lines.

        Examples
        --------
        >>> print(cf.Recommender().fit([("ann", "tea"), ("ann", "jam"), ("bob", "tea")]).summary())
        Lists come from EASE(). There were too few rows to compare models on.
        """
        self._check_fitted()
        *tried, last = self.trials_.itertuples()
        if not tried:
            lines = [f"Lists come from {last.model}. There were too few rows to compare models on."]
        else:
            lines = [
                f"Lists come from this blend. It scored NDCG@{LIST_LENGTH} {last.ndcg:.3f} "
                "(1 is perfect) on training rows that were held out to choose it."
            ]
            for each in sorted(tried, key=lambda each: -each.weight):
                share = f"{each.weight:.0%}" if each.weight else "not used:"
                lines.append(f"  {share} {each.model}, which alone scored {each.ndcg:.3f}")
            if self.blend_.popularity_weight_:
                lines.append(f"  and {self.blend_.popularity_weight_:.0%} on top for popularity")
        if self.blend_.features_ is not None:
            lines.append("Features stand in for the rows of items and users that have few or none.")
        if (rater := self.blend_.rater_) is not None:
            lines.append(f"Ratings come from {_name(rater)}; a low one moves an item down a list.")
        return "\n".join(lines)


def _can_afford_neighbors(feedback: Feedback) -> bool:
    """Finding them takes a step for every two rows of one user."""
    n_steps = np.square(np.diff(feedback.starts), dtype=np.float64).sum()
    is_in_step = bool(n_steps <= LONG_ROW * len(feedback))
    return is_in_step and feedback.n_ratings <= _MOST_RATINGS_FOR_INTEGRATED


def _name(model: Model) -> str:
    return " ".join(repr(model).split())


def _on_all(model: ListModel, feedback: Feedback, held_users: Codes) -> ListModel:
    """The model of a trial, given the held-out rows back."""
    if len(feedback) - len(model.feedback_) < _NOT_WORTH_A_REFIT * len(feedback):
        return growth.folded(model, feedback, held_users)
    with stage(f"Fitting {type(model).__name__}"):
        return model._fitted_on(feedback, -1)
