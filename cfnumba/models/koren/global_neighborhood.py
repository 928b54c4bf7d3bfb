"""`GlobalNeighborhood`: item-to-item weights that are learned, not computed."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.models.baselines.centers import fit_center, residuals_of
from cfnumba.models.core.defaults import Auto, ByDensity
from cfnumba.models.core.model import Contribution, Model, Side
from cfnumba.models.core.parameters import Count, Fraction, NonNegative, SearchSpace
from cfnumba.models.core.state import learned
from cfnumba.models.koren.driver.interface import AnyTerm
from cfnumba.models.koren.neighborhood import NEIGHBOR_SPACE, all_pairs, step_for_k
from cfnumba.models.koren.sgd_model import Defaults, SGDModel
from cfnumba.models.koren.terms import Biases, ImplicitNeighbors, RatedNeighbors
from cfnumba.models.neighbors.measures import SimilarityChoice
from cfnumba.models.neighbors.search import Search


def _neighbor_step(model: "GlobalNeighborhood") -> float:
    step = ByDensity(0.003, 0.02, 0.009).at(model.density_)
    if model.normalize_sums:
        return step * step_for_k(model.k, model.item_counts_, model.density_)
    # Without its norm, a sum of n weights moves n times as far in one step. Up to 20 are stable.
    longest = int(np.diff(model.feedback_.starts).max(initial=1))
    return step * min(20 / min(longest, model.k or longest), 1.0)


class GlobalNeighborhood(SGDModel):
    """The neighbourhood model: equation 10 of Koren (2008), "Factorization Meets the Neighborhood".

        r̂ = μ + b_u + b_i + |R^k|^-½ Σ (r_uj − b_uj) w_ij + |N^k|^-½ Σ c_ij

    R^k is the items that u rated among the k most similar to i, and N^k is the same for any
    feedback. It learns the biases, `neighbor_weights_` (w) and `neighbor_offsets_` (c), whose
    columns are the items in `neighbors_`. That is padded with −1. With `k=None` it is empty, and
    item j is at column j.

    Each of these, added to those before it, goes one step back in the paper: `k=None` gives
    equation 9, `normalize_sums=False` 8, `learn_biases=False` 7, and `use_implicit=False` 6.

    Examples
    --------
    >>> model = cf.GlobalNeighborhood(k=20).fit(cf.make_ratings(2_000))
    >>> model.neighbor_weights_.shape[1]
    20
    """

    k: Count | None = 300
    """How many of the most similar items make up S^k(i). None is every other item."""
    similarity: SimilarityChoice = "pearson_baseline"
    """What chooses S^k(i): the name of a measure, or a `Similarity`."""
    shrinkage: NonNegative = 100.0
    """λ2 of equation 2, by which the similarities that choose S^k(i) are shrunk."""
    learning_rate_neighbors: Auto = "auto"
    """γ for w and c. "auto" also follows k."""
    reg_neighbors: NonNegative = 0.005
    """λ for w and c."""
    n_epochs: Count = 15
    learning_rate_decay: Fraction = 0.95
    center: Literal["baseline"] | Model = "baseline"
    """A model that gives b_uj, and that the prediction starts from in place of μ. The biases are
    then corrections to it."""
    normalize_sums: bool = True
    """Whether the sums have their norms. If not, "auto" shrinks the step to suit the longest."""
    learn_biases: bool = True
    """False keeps b_u and b_i as the baseline fitted them."""
    use_implicit: bool = True
    """Whether the model has c."""

    center_: Model | None = learned()
    """The fitted `center`, if that is a model."""

    search_space: ClassVar[SearchSpace] = SGDModel.search_space | NEIGHBOR_SPACE
    _finds_neighbors: ClassVar[bool] = True
    _defaults: ClassVar[Defaults] = SGDModel._defaults | {
        "learning_rate_bias": ByDensity(0.0001, 0.002, 0.002),
        "learning_rate_neighbors": _neighbor_step,
    }

    def terms(self) -> Sequence[AnyTerm]:
        γ = "learning_rate_bias" if self.learn_biases else 0
        kinds = [RatedNeighbors, ImplicitNeighbors] if self.use_implicit else [RatedNeighbors]
        return [Biases(γ, λ="reg_bias", from_baseline=self.center == "baseline")] + [
            kind(γ="learning_rate_neighbors", λ="reg_neighbors", normalize=self.normalize_sums)
            for kind in kinds
        ]

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        if side == "user":
            return super()._similarities(side, codes)
        return self._item_search.dense_rows(codes, self.feedback_.n_items)

    @cached_property
    def _item_search(self) -> Search:
        return self._neighbor_search().among_all()

    # All the rest is for a model as the `center`.

    def _fit_inputs(self) -> None:
        self.center_ = None
        if isinstance(self.center, Model):
            self.center_ = fit_center(self.center, self.feedback_, self.n_jobs)

    def _residuals(self) -> Floats:
        return super()._residuals() if self.center_ is None else residuals_of(self.center_)

    def _targets(self) -> tuple[Floats, float]:
        return super()._targets() if self.center_ is None else (self.residuals_, 0.0)

    def _pair_scores(self, pairs: Pairs) -> Floats:
        scores = super()._pair_scores(pairs)
        if self.center_ is not None:
            scores += self.center_._score_pairs(pairs)
        return scores

    def _row_scores(self, users: Codes) -> Floats:
        scores = super()._row_scores(users)
        if self.center_ is not None:
            centers = self.center_._score_pairs(all_pairs(users, self.feedback_.n_items))
            scores += np.reshape(centers, scores.shape)
        return scores

    def _contributions(self, user: int, item: int) -> list[Contribution]:
        mean, *parts = super()._contributions(user, item)
        if self.center_ is None:
            return [mean, *parts]
        center = float(self.center_._score_pairs(Pairs.one(user, item))[0])
        return [Contribution("center", center), *parts]
