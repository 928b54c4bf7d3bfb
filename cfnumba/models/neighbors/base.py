"""What the four models share, and what the three kNN models share."""

from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from cfnumba.arrays import Codes, Doubles, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ratings import Ratings
from cfnumba.jit.sparse import Indices, Rows
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.baselines.centers import fit_center, residuals_of
from cfnumba.models.baselines.item_mean import ItemMean
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Contribution, Model, Side
from cfnumba.models.core.parameters import (
    Count,
    CountOrZero,
    Finite,
    NonNegative,
    Range,
    SearchSpace,
)
from cfnumba.models.core.state import item_cache, learned
from cfnumba.models.neighbors.averages import EVERY_NEIGHBOR, Average
from cfnumba.models.neighbors.measures import SimilarityChoice, as_similarity
from cfnumba.models.neighbors.scorers import SummedSimilarity, WeightedMean
from cfnumba.models.neighbors.search import Search, moments_of
from cfnumba.models.neighbors.similarities import (
    ComparedValues,
    check_similarity,
    problem_without_values,
)
from cfnumba.models.neighbors.sums import Measure

_KORENS_SHRINKAGE = 100.0
# A penalty that holds the items' biases at 0.
_PROHIBITIVE = 1e30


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
    reads_other_users: ClassVar[bool] = False  # Neighbours come from `trained_`.

    def _scorer(self) -> WeightedMean | SummedSimilarity:
        raise NotImplementedError

    def _memorize(self) -> None:
        """Take all of `feedback_` as the data that neighbours come from. The centre is ready."""
        self.trained_ = self.feedback_
        self.residuals_ = self._residuals()

    def _residuals(self) -> Floats:
        return self.feedback_.values

    def _fold_in(self, users: Codes) -> None:
        self.residuals_ = self._residuals()

    def _after_add_items(self) -> None:
        """Its new users are neighbours already, and their centres have moved since."""
        self._item_cache = {}
        self._memorize()

    def _add_items(self, items: Codes) -> None:
        self._memorize()

    def _score_pairs(self, pairs: Pairs) -> Doubles:
        return self._scorer().score_pairs(pairs)

    def _score_users(self, users: Codes) -> Floats:
        return self._scorer().score_users(users)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        return self._scorer().explain(user, item)

    def _neighbor_terms(self, neighbors: Indices, shares: Doubles) -> list[Contribution]:
        terms = zip(neighbors.tolist(), shares.tolist(), strict=True)
        return [Contribution("neighbor", share, item) for item, share in terms]

    def _check_state(self) -> None:
        trained, now = self.trained_, self.feedback_
        if trained.n_items != now.n_items or trained.n_users > now.n_users:
            raise ValueError(
                f"expected training data of {now.n_items:,} items and at most {now.n_users:,} "
                f"users, and found {trained.n_items:,} and {trained.n_users:,}"
            )


class Defaults(NamedTuple):
    """What "auto" stands for."""

    similarity: SimilarityChoice
    shrinkage: float
    k: int
    damping: float = 0.0


class KNN(MemoryBasedModel):
    """A model whose neighbours are the k most similar."""

    similarity: SimilarityChoice | Literal["auto"] = "auto"
    """One of the measures that `similarity_matrix` defines, or a `Similarity` of your own."""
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
    def similarity_(self) -> SimilarityChoice:
        return self._defaults().similarity

    @property
    def shrinkage_(self) -> float:
        return self._defaults().shrinkage if self.shrinkage == "auto" else self.shrinkage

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
        return None if self.similarity == "auto" else problem_without_values(self.similarity)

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

    def _residuals(self) -> Floats:
        if self.center in (None, "none"):
            return self.feedback_.values
        if self.center != "zscore":
            return residuals_of(self.center_)
        codes = self.feedback_.item_codes if self.side == "item" else self.feedback_.user_codes()
        return residuals_of(self.center_) / self._deviations().astype(np.float32)[codes]

    def _deviations(self) -> Doubles:
        return self._item_deviations if self.side == "item" else self._user_deviations

    @item_cache
    def _item_deviations(self) -> Doubles:
        return _deviations(self.trained_, "item", self.trained_.std)

    @cached_property
    def _user_deviations(self) -> Doubles:
        return _deviations(self.feedback_, "user", self.trained_.std)

    @item_cache
    def _values(self) -> ComparedValues:
        return ComparedValues(as_similarity(self.similarity_).values, self.side, self.trained_)

    def _compared_values(self) -> Floats:
        if self._values.kind == "residuals" and self.center == "baseline":
            return self.residuals_  # One array serves twice.
        return self._values.of(self.feedback_, self.baseline_)

    @item_cache
    def _search(self) -> Search:
        similarity, trained = as_similarity(self.similarity_), self.trained_
        measure = Measure(similarity, self.shrinkage_, self.min_support, self.min_similarity)
        return Search(trained.by_user(self.compared_), trained.n_items, self.side, measure)

    def _average(self, k: int | None, damping: float) -> Average:
        return Average(
            int(k or EVERY_NEIGHBOR),
            float(damping),
            uncentered=self.center in (None, "none"),
            gaps=any(each.n_ratings < len(each) for each in (self.feedback_, self.trained_)),
        )

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        if side == self.side == "item":
            return self._search.dense_rows(codes, self.feedback_.n_items)
        return super()._similarities(side, codes)

    def _check_state(self) -> None:
        super()._check_state()
        if (found := len(self.compared_)) != len(self.trained_):
            raise ValueError(f"expected {len(self.trained_):,} values to compare, found {found:,}")

    def _check_rules(self) -> None:
        check_similarity(self.similarity_, self.feedback_, self.baseline_, self.side)


class MeanOrSumKNN(KNN):
    """A kNN model that takes a weighted mean of ratings, or ranks by a sum."""

    k: Count | Literal["auto"] | None = "auto"
    damping: NonNegative | Literal["auto"] = "auto"
    aggregate: Literal["auto", "mean", "sum"] = "auto"
    """Whether to predict ratings or only to rank. "auto" sums if there are no rating values."""
    min_rating: Finite | None = None
    """For sums, the lowest rating that counts as liked. None is any."""

    needs_ratings: ClassVar[bool] = False

    @property
    def k_(self) -> int | None:
        return self._defaults().k if self.k == "auto" else self.k

    @property
    def damping_(self) -> float:
        return self._defaults().damping if self.damping == "auto" else self.damping

    @property
    def aggregate_(self) -> str:
        return "mean" if self.predicts_ratings else "sum"

    def _liked(self, feedback: Feedback) -> Rows:
        """r for users × items: each rating from `min_rating` up, or else the click's value."""
        ratings = feedback.values
        values = np.where(np.isnan(ratings), self._values.of_clicks(feedback), ratings)
        if self.min_rating is not None:
            values[ratings < self.min_rating] = 0
        return feedback.by_user(values)


def _deviations(feedback: Feedback, side: Side, overall: float) -> Doubles:
    """Each item's or user's standard deviation; that of all ratings where its own is 0."""
    counts, totals, squares, _ = moments_of(feedback.by_user(), feedback.n_items, side)
    counts = np.maximum(counts, 1)
    excess = squares - totals**2 / counts
    return np.where(excess > 1e-12 * squares, np.sqrt(abs(excess) / counts), overall or 1)
