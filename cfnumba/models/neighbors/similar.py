"""The base of the models whose neighbours are the k most similar."""

from typing import Literal, NamedTuple

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Feedback
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.baselines.centers import fit_center
from cfnumba.models.baselines.item_mean import ItemMean
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Model, Side
from cfnumba.models.core.parameters import CountOrZero, NonNegative
from cfnumba.models.core.state import learned
from cfnumba.models.neighbors.base import NeighborModel
from cfnumba.models.neighbors.measures import FORMS, Similarity, compared_values
from cfnumba.models.neighbors.search import Criteria, Search

Center = Literal["baseline", "mean", "zscore", "none"] | Model | None

_KORENS_SHRINKAGE = 100.0
# A penalty that holds the items' biases at 0.
_PROHIBITIVE = 1e30


class Defaults(NamedTuple):
    """What "auto" stands for."""

    similarity: Similarity
    shrinkage: float
    k: int
    damping: float = 0.0


class SimilarityModel(NeighborModel):
    similarity: Similarity | Literal["auto"] = "auto"
    shrinkage: NonNegative | Literal["auto"] = "auto"
    center: Center = "baseline"
    min_support: CountOrZero = 1
    min_similarity: NonNegative = 0.0

    baseline_: Baseline = learned()
    compared_: Floats = learned("trained", gaps=True)
    """The values that the similarity compares, for each entry of `trained_`."""

    def _tuned(self) -> Defaults:
        raise NotImplementedError

    def _defaults(self) -> Defaults:
        """Shrinkage and damping that were tuned for one measure would be wrong for another."""
        if self.similarity == "auto":
            return self._tuned()
        shrinkage = _KORENS_SHRINKAGE if self.similarity == "pearson_baseline" else 0.0
        return Defaults(self.similarity, shrinkage, self._tuned().k)

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        self.trained_ = feedback
        given = self.center if isinstance(self.center, Baseline) else Baseline()
        self.baseline_ = (self.baseline or given)._fitted_on(feedback, self.n_jobs)
        center = self._center_model()
        self.center_ = (
            self.baseline_ if center is None else fit_center(center, feedback, self.n_jobs)
        )
        self.residuals_ = self._residuals()
        self.compared_ = self._compared_values()

    def _center_model(self) -> Model | None:
        """None where the baseline serves, as the centre or as the fallback."""
        if self.center in ("mean", "zscore") and self.side == "user":
            return Baseline(reg_user=0.0, reg_item=_PROHIBITIVE, n_epochs=1)
        if self.center in ("mean", "zscore"):
            return ItemMean()
        return self.center if isinstance(self.center, Model) else None

    def _compared_values(self) -> Floats:
        similarity = self._defaults().similarity
        if similarity == "pearson_baseline" and self.center == "baseline":
            return self.residuals_  # One array serves twice.
        return compared_values(similarity, self.side, self.feedback_, self.trained_, self.baseline_)

    def _fold_in(self, users: Codes) -> None:
        self.baseline_ = self.baseline_._folded(self.feedback_, users)
        super()._fold_in(users)

    def _new_search(self) -> Search:
        similarity, shrinkage, *_ = self._defaults()
        shrinkage = shrinkage if self.shrinkage == "auto" else self.shrinkage
        criteria = Criteria(FORMS[similarity], shrinkage, self.min_support, self.min_similarity)
        return Search.among(self.side, self.trained_, self.compared_, criteria)

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        if side != self.side:
            return super()._similarities(side, codes)
        width = self.feedback_.n_items if side == "item" else self.feedback_.n_users
        return self._search().dense_rows(codes, width)

    def _check_state(self) -> None:
        super()._check_state()
        if len(self.compared_) != len(self.trained_):
            raise ValueError("its compared values do not match its training data")
