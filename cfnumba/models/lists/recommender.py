"""`Recommender`: good lists from any ratings or clicks, with nothing to set."""

from typing import Any, ClassVar, Literal, NoReturn

import numpy as np
import pandas as pd

from cfnumba.arrays import Codes, Doubles, Floats, Integers
from cfnumba.data.coded import SplitKind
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
from cfnumba.models.lists.choosing import (
    Candidate,
    SearchStep,
    Validated,
    best_habits,
    best_trend,
    candidates_for,
    half_lives,
    tuned,
    weigh,
)
from cfnumba.models.lists.counts import Trending
from cfnumba.models.lists.feature_scores import FeatureScores
from cfnumba.models.lists.holdout import LIST_LENGTH, Holdout, has_dates, hold_out
from cfnumba.models.lists.implicit_als import ImplicitALS
from cfnumba.models.lists.list_blend import ListBlend
from cfnumba.models.lists.preferences import Grading, notify_if_amounts
from cfnumba.models.lists.sparse import LONG_ROW
from cfnumba.progress import stage

_MOST_RATINGS_FOR_INTEGRATED = 5_000_000
_NOT_WORTH_A_REFIT = 0.01
"""If a smaller share of the rows was held out at random, they are folded in."""
_HELD_OUT = {
    "random": "training rows that were drawn at random",
    "time": "the latest training rows",
    "last-n": "users' last training rows",
}


class Recommender(Model):
    """Excellent lists from ratings or clicks, with nothing to set. Start here.

    It holds out a few of its training rows, and on them tunes and blends the list models that suit
    the data. With times, those include `Transitions` and what is trending, and in a log with
    repeats each user's own habits. `summary` says what it chose. On ratings it also fits
    `Integrated`: `predict` gives that model's stars, and lists show them, and hold back what the
    user would probably choose but not enjoy. Features, if there are any, stand in for the rows of
    items and users that have few or none.

    Examples
    --------
    >>> clicks = [("ann", "tea"), ("ann", "jam"), ("bob", "tea"), ("cy", "ham")]
    >>> cf.Recommender().fit(clicks).recommend("bob", n=1)["item"].tolist()
    ['jam']
    """

    split: SplitKind | Literal["auto"] = "auto"
    """Which rows it validates on: the latest ("time"), each user's last ("last-n") or "random"
    ones. "auto" follows the split that cut the data, if one did, and else uses any times."""
    half_life: Positive | Literal["auto"] | None = "auto"
    """The age, in days, at which a row counts half as much in lists. With None, age doesn't."""
    random_state: Seed = 0
    """The seed of the validation split and of the models."""

    split_: str = learned()
    half_life_: float | None = learned()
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
    def _asks_for_time(self) -> bool:
        return self.split not in ("auto", "random") or self.half_life not in ("auto", None)

    @property
    def _uses_time(self) -> bool:
        return self._asks_for_time or self.split == "auto"

    def _data_problem(self, ratings: Ratings) -> str | None:
        problem = time_problem(self, ratings) if self._asks_for_time else None
        return super()._data_problem(ratings) or problem

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        notify_if_amounts(feedback)
        plain, half_life = without_features(feedback), self._given_half_life
        self.blend_ = blend = ListBlend(half_life=half_life)._fitted_on(plain, -1)
        if feedback.n_ratings:
            kind = Integrated if _can_afford_neighbors(feedback) else SVDpp
            blend.rater_ = kind(random_state=self.random_state)
            self.history_ = blend.rater_._learn(feedback, monitor).history_
        self._choose(blend)
        with stage("Learning which items are alike"):
            tastes = ImplicitALS(n_factors=64, n_epochs=6, random_state=self.random_state)
            blend.tastes_ = tastes._fitted_on(plain, -1)
        if plain is not feedback:
            features = FeatureScores(half_life=half_life, random_state=self.random_state)
            with stage("Learning from features"):
                self.blend_ = blend._widened(feedback)
                self.blend_.features_ = features._fitted_on(feedback, -1)

    @property
    def _given_half_life(self) -> float | None:
        return None if self.half_life == "auto" else self.half_life

    def _hold_out(self, feedback: Feedback, grading: Grading) -> tuple[Holdout, Holdout | None]:
        """The first kind of split that leaves enough users to judge by, or else the last."""
        kinds: list[SplitKind]
        if self.split != "auto":
            kinds = [self.split]
        elif feedback.times is None or np.isnan(feedback.times[feedback.seen]).mean() > 0.5:
            kinds = ["random"]
        elif feedback.split in (None, "time") and has_dates(feedback):
            kinds = ["time", "last-n"]
        else:
            kinds = ["random" if feedback.split == "random" else "last-n"]
        for kind in kinds:
            split, again = hold_out(feedback, kind, grading, self.random_state)
            if not split.is_too_small or again is not None:
                break
        return split, again

    def _trials(self, split: Holdout, ages: list[float]) -> list[Validated]:
        """Each candidate at its best. The second chooses the half-life, for all but the first.

        The first serves short histories, whose rare items need every row that there is.
        """
        candidates = candidates_for(self.blend_.feedback_, split.kind, self.random_state)
        self.half_life_, trials = self._given_half_life, list[Validated]()
        for model, steps in candidates:
            if len(trials) == 1 and ages and split.kind == "time" and self.half_life == "auto":
                self.half_life_, steps = ages[1], (SearchStep("half_life", 3.0), *steps)
            model.set_params(half_life=self.half_life_)
            if split.is_too_small:
                return [Validated(model._fitted_on(split.rest, -1), np.full(1, np.nan))]
            trials.append(tuned(Candidate(model, steps), split))
            self.half_life_ = trials[-1].model.half_life
        return [*trials, best_trend(ages, split)] if ages else trials

    def _choose(self, blend: ListBlend) -> None:
        """Choose the blend's parts on held-out rows, and then fit them on all."""
        feedback = blend.feedback_
        split, again = self._hold_out(feedback, blend._grading)
        ages = [] if split.kind == "random" or self.half_life is None else half_lives(feedback)
        trials = self._trials(split, ages)
        with stage("Blending"):
            weights, popularity_weight, ndcg = weigh([each.model for each in trials], split)
        self.split_, self.trials_ = (
            split.kind,
            pd.DataFrame(
                {
                    "model": [*(_name(each.model) for each in trials), "the blend"],
                    "weight": [*weights, np.nan],
                    "ndcg": [*(each.ndcg.mean() for each in trials), ndcg],
                }
            ),
        )
        members = [each.model for each, weight in zip(trials, weights, strict=True) if weight]
        weighting = weights[weights > 0], popularity_weight
        if again is not None:
            on_rest = blend._fitted_on(split.rest, -1)._assemble(members, *weighting)
            habits, blend.habit_weight_ = best_habits(on_rest, ages, again)
            blend.habits_ = habits._fitted_on(feedback, -1) if blend.habit_weight_ else None
        blend._assemble([_on_all(each, feedback, split) for each in members], *weighting)
        if ages:
            half_life = ages[2] if split.is_too_small else trials[-1].model.half_life
            blend.trending_ = Trending(half_life=half_life)._fitted_on(feedback, -1)

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return {"split_": "random", "half_life_": self._given_half_life} | state

    def _popularity(self) -> Floats | Integers:
        trending = self.blend_.trending_
        return self.item_counts_ if trending is None else trending.trend_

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
        blend, held = self.blend_, f'{_HELD_OUT[self.split_]} (split="{self.split_}")'
        first, last = self.trials_.iloc[0], self.trials_.iloc[-1]
        if np.isnan(last.ndcg):
            lines = [
                f"Lists come from {first.model}. There were too few rows to compare models on."
            ]
        else:
            lines = [
                f"Lists come from this blend. It scored NDCG@{LIST_LENGTH} {last.ndcg:.3f} "
                f"(1 is perfect) on {held}, which were held out to choose it."
            ]
            for each in sorted(self.trials_[:-1].itertuples(), key=lambda each: -each.weight):
                share = f"{each.weight:.0%}" if each.weight else "not used:"
                lines.append(f"  {share} {each.model}, which alone scored {each.ndcg:.3f}")
            if blend.popularity_weight_:
                lines.append(f"  and {blend.popularity_weight_:.0%} on top for popularity")
        if blend.habits_ is not None:
            counted = "quantities" if blend.habits_.quantities else "occasions"
            lines.append(
                f"With include_seen, {blend.habit_weight_:.0%} goes on top for the user's own "
                f"{_name(blend.habits_)}, which counts {counted}."
            )
        if blend.trending_ is not None:
            lines.append(f"Unknown users get {_name(blend.trending_)}.")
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


def _on_all(model: ListModel, feedback: Feedback, split: Holdout) -> ListModel:
    """The model of a trial, given the held-out rows back."""
    n_held = len(feedback) - len(split.rest)
    if split.kind == "random" and 0 < n_held < _NOT_WORTH_A_REFIT * len(feedback):
        return growth.folded(model, feedback, split.users)
    with stage(f"Fitting {type(model).__name__}"):
        return model._fitted_on(feedback, -1)
