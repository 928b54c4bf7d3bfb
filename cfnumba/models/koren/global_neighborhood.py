"""`GlobalNeighborhood`: item-to-item weights that are learned, not computed."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.models.baselines.centers import fit_center
from cfnumba.models.core.defaults import ByDensity
from cfnumba.models.core.model import Contribution, Model, Side
from cfnumba.models.core.parameters import Count, Fraction
from cfnumba.models.core.state import learned
from cfnumba.models.koren.driver.interface import AnyTerm
from cfnumba.models.koren.neighborhood_model import NeighborhoodModel
from cfnumba.models.koren.sgd_model import Defaults
from cfnumba.models.koren.terms.biases import Biases
from cfnumba.models.koren.terms.neighbors import ImplicitNeighbors, RatedNeighbors
from cfnumba.models.neighbors.similarities import item_similarities

_NEIGHBOR_STEP = ByDensity(0.003, 0.02, 0.009)
_SAFE_LENGTH = 20


def _neighbor_step(model: "GlobalNeighborhood") -> float:
    """Without its norm, a sum of n weights moves n times as far in one step."""
    step, longest = _NEIGHBOR_STEP.at(model.density_), int(np.diff(model.feedback_.starts).max())
    if model.normalize_sums:
        return step
    return step * min(_SAFE_LENGTH / min(longest, model.k or longest), 1.0)


class GlobalNeighborhood(NeighborhoodModel):
    """The neighbourhood model: equation 10 of Koren (2008), "Factorization Meets the Neighborhood".

        r̂ = μ + b_u + b_i + |R^k|^-½ Σ (r_uj − b_uj) w_ij + |N^k|^-½ Σ c_ij

    R^k is the items that u rated among the k most similar to i, and N^k is the same for any
    feedback. It learns the biases, `neighbor_weights_` (w) and `neighbor_offsets_` (c).

    Each of these, added to those before it, goes one step back in the paper: `k=None` gives
    equation 9, `normalize_sums=False` 8, `learn_biases=False` 7, and `use_implicit=False` 6.

    Examples
    --------
    >>> model = cf.GlobalNeighborhood(k=20).fit(cf.make_ratings(2_000))
    >>> model.neighbor_weights_.shape[1]
    20
    """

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

    _defaults: ClassVar[Defaults] = NeighborhoodModel._defaults | {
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
        return item_similarities(self.feedback_, self.baseline_, codes, self.shrinkage)

    # All the rest is for a model as the `center`.

    def _center(self) -> Model:
        return self.baseline_ if self.center_ is None else self.center_

    def _fit_inputs(self) -> None:
        self.center_ = None
        if isinstance(self.center, Model):
            self.center_ = fit_center(self.center, self.feedback_, self.n_jobs)
        super()._fit_inputs()

    def _fold_in_inputs(self, users: Codes) -> None:
        if self.center_ is not None:
            self.center_ = self.center_._folded(self.feedback_, users)
        super()._fold_in_inputs(users)

    def _targets(self) -> tuple[Floats, float]:
        return super()._targets() if self.center_ is None else (self.residuals_, 0.0)

    def _score_pairs(self, pairs: Pairs) -> Floats:
        scores = super()._score_pairs(pairs)
        if self.center_ is not None:
            scores += self.center_._score_pairs(pairs) - self.global_mean_
        return scores

    def _explain(self, user: int, item: int) -> list[Contribution]:
        mean, *parts = super()._explain(user, item)
        if self.center_ is None:
            return [mean, *parts]
        center = sum(part.contribution for part in self.center_._explain(user, item))
        return [Contribution("center", center), *parts]
