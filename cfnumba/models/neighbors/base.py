"""What the four models share, and what the three kNN models share."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar

import numpy as np

from cfnumba.arrays import Codes, Doubles, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ratings import Ratings
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.baselines.centers import fit_center, residuals_of
from cfnumba.models.baselines.item_mean import ItemMean
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Contribution, Model, Side
from cfnumba.models.core.parameters import CountOrZero, NonNegative, Range, SearchSpace
from cfnumba.models.core.state import learned
from cfnumba.models.neighbors.averages import EVERY_NEIGHBOR, Average
from cfnumba.models.neighbors.measures import Measure
from cfnumba.models.neighbors.scorers import SummedSimilarity, WeightedMean
from cfnumba.models.neighbors.search import Search, moments_of
from cfnumba.models.neighbors.similarities import (
    FORMS,
    Similarity,
    compared_values,
    problem_without_values,
)

T = TypeVar("T")

_KORENS_SHRINKAGE = 100.0
# A penalty that holds the items' biases at 0.
_PROHIBITIVE = 1e30


class _Derived(dict[str, Any]):
    """What is rebuilt on first use, and so is left out of a pickle."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class MemoryBasedModel(Model):
    """A model that keeps its ratings, and finds a pair's exact neighbours when it is asked."""

    baseline: Baseline | None = None
    """The baseline μ + b_u + b_i, wherever the model uses one. None is `Baseline()`."""

    trained_: Feedback = learned()
    """The data as of `fit` or `add_items`. Similarities come from this, and not from a fold-in."""
    center_: Model = learned()
    residuals_: Floats = learned("entries", gaps=True)
    """What is averaged: each rating less its centre, or else the rating itself."""

    side: ClassVar[Side] = "item"

    def _scorer(self) -> WeightedMean | SummedSimilarity:
        raise NotImplementedError

    def _memorize(self) -> None:
        """Take all of `feedback_` as the data that neighbours come from. The centre is ready."""
        self.trained_ = self.feedback_
        self.residuals_ = self._residuals()

    def _residuals(self) -> Floats:
        return self.feedback_.values

    def _fold_in(self, users: Codes) -> None:
        self.center_ = self.center_._folded(self.feedback_, users)
        if self.feedback_.starts is self.trained_.starts:
            # `add_items` ends by learning its new users again. They are neighbours already.
            self._memorize()
        else:
            self.residuals_ = self._residuals()

    def _add_items(self, items: Codes) -> None:
        self._memorize()

    def _score_pairs(self, pairs: Pairs) -> Doubles:
        return self._scorer().score_pairs(pairs)

    def _score_users(self, users: Codes) -> Floats:
        return self._scorer().score_users(users)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        return self._scorer().explain(user, item)

    @cached_property
    def _derived(self) -> _Derived:
        return _Derived()

    def _kept(self, name: str, compute: Callable[[], T]) -> T:
        """What `compute` gives, on the first call only."""
        if name not in self._derived:
            self._derived[name] = compute()
        return self._derived[name]

    def _folded(self, feedback: Feedback, users: Codes) -> Self:
        model = super()._folded(feedback, users)
        # What is derived about items holds for the new model too.
        model._derived = self._derived if self.side == "item" else _Derived()
        return model

    def _check_state(self) -> None:
        trained, now = self.trained_, self.feedback_
        if trained.n_items != now.n_items or trained.n_users > now.n_users:
            raise ValueError("its training data does not match its ids")


class Defaults(NamedTuple):
    """What "auto" stands for."""

    similarity: Similarity
    shrinkage: float
    k: int
    damping: float = 0.0


class KNN(MemoryBasedModel):
    """A model whose neighbours are the k most similar."""

    similarity: Similarity | Literal["auto"] = "auto"
    """One of the measures that `similarity_matrix` defines."""
    shrinkage: NonNegative | Literal["auto"] = "auto"
    """A similarity that rests on n ratings in common is multiplied by n / (n + shrinkage). If you
    name a `similarity`, "auto" is 100 for "pearson_baseline" and 0 for the others."""
    center: Literal["baseline", "mean", "zscore", "none"] | Model | None = "baseline"
    """The centre c: the baseline, the neighbour's own mean, or a model such as `SVD()`. "zscore" is
    the mean, in units of the standard deviation. None gives the plain weighted mean of ratings.
    A `Baseline` given here is also the model's `baseline`, unless that is given too."""
    min_support: CountOrZero = 1
    """A neighbour needs this many ratings in common."""
    min_similarity: NonNegative = 0.0
    """A neighbour needs a similarity above this."""

    baseline_: Baseline = learned()
    compared_: Floats = learned("trained", gaps=True)
    """The values that the similarity compares, for each entry of `trained_`."""

    aggregate = "mean"  # A parameter of the models that can also sum.
    search_space: ClassVar[SearchSpace] = {
        "k": Range(5, 200),
        "similarity": ["pearson_baseline", "centered_cosine", "cosine"],
        "shrinkage": Range(1.0, 1000.0),
        "damping": Range(0.001, 1.0),
    }

    def _tuned(self) -> Defaults:
        raise NotImplementedError

    def _defaults(self) -> Defaults:
        """Shrinkage and damping that were tuned for one measure would be wrong for another."""
        if self.similarity == "auto":
            return self._tuned()
        shrinkage = _KORENS_SHRINKAGE if self.similarity == "pearson_baseline" else 0.0
        return Defaults(self.similarity, shrinkage, self._tuned().k)

    @property
    def predicts_ratings(self) -> bool:
        if self.aggregate == "auto":
            return not hasattr(self, "trained_") or self.trained_.n_ratings > 0
        return self.aggregate == "mean"

    def _data_problem(self, ratings: Ratings) -> str | None:
        if (problem := super()._data_problem(ratings)) or ratings.n_ratings:
            return problem
        if self.aggregate == "mean":
            return (
                "aggregate='mean' needs rating values, and this data has only users and items. "
                "Add a rating column, or use aggregate='sum'."
            )
        return problem_without_values(self.similarity)

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        center = self.center
        baseline = self.baseline or (center if isinstance(center, Baseline) else Baseline())
        self.baseline_ = self.center_ = baseline._fitted_on(feedback, self.n_jobs)
        if center in ("mean", "zscore"):
            user_mean = Baseline(reg_user=0.0, reg_item=_PROHIBITIVE, n_epochs=1)
            center = ItemMean() if self.side == "item" else user_mean
        if isinstance(center, Model) and center is not baseline:
            self.center_ = fit_center(center, feedback, self.n_jobs)
        self._memorize()

    def _memorize(self) -> None:
        super()._memorize()
        self.compared_ = self._compared_values()

    def _fold_in(self, users: Codes) -> None:
        self.baseline_ = self.baseline_._folded(self.feedback_, users)
        super()._fold_in(users)

    def _residuals(self) -> Floats:
        if self.center in (None, "none"):
            return self.feedback_.values
        if self.center != "zscore":
            return residuals_of(self.center_)
        codes = self.feedback_.item_codes if self.side == "item" else self.feedback_.user_codes()
        return residuals_of(self.center_) / self._new_deviations().astype(np.float32)[codes]

    def _new_deviations(self) -> Doubles:
        """Each item's or user's standard deviation; that of all ratings where its own is 0."""
        feedback = self.trained_ if self.side == "item" else self.feedback_
        counts, totals, squares, _ = moments_of(feedback.by_user(), feedback.n_items, self.side)
        counts = np.maximum(counts, 1)
        excess = squares - totals**2 / counts
        return np.where(
            excess > 1e-12 * squares, np.sqrt(abs(excess) / counts), self.trained_.std or 1
        )

    def _deviations(self) -> Doubles | None:
        return self._kept("deviations", self._new_deviations) if self.center == "zscore" else None

    def _compared_values(self) -> Floats:
        similarity = self._defaults().similarity
        if similarity == "pearson_baseline" and self.center == "baseline":
            return self.residuals_  # One array serves twice.
        return compared_values(similarity, self.side, self.feedback_, self.trained_, self.baseline_)

    def _search(self) -> Search:
        return self._kept("search", self._new_search)

    def _new_search(self) -> Search:
        similarity, shrinkage, *_ = self._defaults()
        shrinkage = shrinkage if self.shrinkage == "auto" else self.shrinkage
        measure = Measure(FORMS[similarity], shrinkage, self.min_support, self.min_similarity)
        has_newcomers = self.side == "user" and self.feedback_ is not self.trained_
        newcomers = self.feedback_.by_user(self._compared_values()) if has_newcomers else None
        trained = self.trained_.by_user(self.compared_)
        return Search(trained, self.trained_.n_items, self.side, measure, newcomers)

    def _n_neighbors(self, k: int | Literal["auto"] | None) -> int:
        return self._defaults().k if k == "auto" else int(k or EVERY_NEIGHBOR)

    def _average(
        self, k: int | Literal["auto"] | None, damping: float | Literal["auto"]
    ) -> Average:
        return Average(
            self._n_neighbors(k),
            float(self._defaults().damping if damping == "auto" else damping),
            uncentered=self.center in (None, "none"),
            gaps=any(each.n_ratings < len(each) for each in (self.feedback_, self.trained_)),
        )

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        if side != self.side:
            return super()._similarities(side, codes)
        width = self.feedback_.n_items if side == "item" else self.feedback_.n_users
        return self._search().dense_rows(codes, width)

    def _check_state(self) -> None:
        super()._check_state()
        if len(self.compared_) != len(self.trained_):
            raise ValueError("its compared values do not match its training data")
