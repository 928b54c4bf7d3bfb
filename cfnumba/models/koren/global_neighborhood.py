"""`GlobalNeighborhood`: item-to-item weights that are learned, not computed."""

from typing import Any, ClassVar, Literal

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.models.baselines.centers import fit_center
from cfnumba.models.core.defaults import Automatic, ByDensity
from cfnumba.models.core.model import Contribution, Model, Side
from cfnumba.models.core.parameters import Count, Fraction
from cfnumba.models.core.state import learned
from cfnumba.models.koren.neighborhood import NeighborhoodModel
from cfnumba.models.neighbors.similarities import item_similarities

_SAFE_LENGTH = 20


class GlobalNeighborhood(NeighborhoodModel):
    """r̂ = μ + b_u + b_i + |R^k|^-½ Σ d_uj w_ij + |N^k|^-½ Σ c_ij: equation 10 of Koren (2008).

    Each of these, added to those before it, goes one step back in the paper: `k=None` gives
    equation 9, `normalize_sums=False` 8, `learn_biases=False` 7, and `use_implicit=False` 6.

    With another model as `center`, d_uj is taken against that model, and the prediction starts
    from it in place of μ. The biases are then corrections to it.
    """

    n_epochs: Count = 15
    learning_rate_decay: Fraction = 0.95
    center: Literal["baseline"] | Model = "baseline"
    normalize_sums: bool = True
    learn_biases: bool = True
    use_implicit: bool = True

    center_: Model | None = learned()
    """The fitted `center`, if that is a model."""

    _automatic: ClassVar[Automatic] = NeighborhoodModel._automatic | {
        "learning_rate_bias": ByDensity(0.0003, 0.002, 0.002),
        "learning_rate_neighbors": ByDensity(0.003, 0.02, 0.009),
    }

    def setting(self, name: str) -> Any:
        value = super().setting(name)
        if name == "learning_rate_neighbors" and getattr(self, name) == "auto":
            return value * self._step_share()
        return value

    def _step_share(self) -> float:
        """Without its norm, a sum of n weights moves n times as far in one step."""
        if self.normalize_sums:
            return 1.0
        longest = int(np.diff(self.feedback_.starts).max())
        return min(_SAFE_LENGTH / min(longest, self.k or longest), 1.0)

    @property
    def _learns_biases(self) -> bool:
        return self.learn_biases

    @property
    def _has_offsets(self) -> bool:
        return self.use_implicit

    @property
    def _normalizes(self) -> bool:
        return self.normalize_sums

    def _center(self) -> Model:
        return self.baseline_ if self.center_ is None else self.center_

    def _fit_fixed_parts(self) -> None:
        self.center_ = None
        if isinstance(self.center, Model):
            self.center_ = fit_center(self.center, self.feedback_, self.n_jobs)
        super()._fit_fixed_parts()

    def _starting_point(self) -> tuple[Floats, float, Floats, Floats]:
        values, mean, user_biases, item_biases = super()._starting_point()
        if self.center_ is None:
            return values, mean, user_biases, item_biases
        return self.residuals_, 0.0, np.zeros_like(user_biases), np.zeros_like(item_biases)

    def _score_pairs(self, pairs: Pairs) -> Floats:
        scores = super()._score_pairs(pairs)
        if self.center_ is not None:
            scores += self.center_._score_pairs(pairs) - self.global_mean_
        return scores

    def _explain(self, user: int, item: int) -> list[Contribution]:
        mean, *terms = super()._explain(user, item)
        if self.center_ is None:
            return [mean, *terms]
        center = sum(term.contribution for term in self.center_._explain(user, item))
        return [Contribution("center", center), *terms]

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        if side == "user":
            return super()._similarities(side, codes)
        return item_similarities(self.feedback_, self.baseline_, codes, self.shrinkage)

    def _forget(self, users: Codes) -> None:
        if self.center_ is not None:
            self.center_ = self.center_._folded(self.feedback_, users)
        super()._forget(users)
        if self.center_ is None and not self.learn_biases:
            self.user_biases_[users] = self.baseline_.user_biases_[users]
