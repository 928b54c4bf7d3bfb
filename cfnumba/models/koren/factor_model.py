"""`FactorModel`: what the models with a vector for each item share."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Feedback
from cfnumba.models.core.defaults import ByDensity, caution
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Contribution, Side
from cfnumba.models.core.parameters import NonNegative, Positive, Range, SearchSpace
from cfnumba.models.core.state import learned
from cfnumba.models.core.vectors import all_dots, cosines
from cfnumba.models.koren.driver.interface import AnyTerm, ItemVector, Term
from cfnumba.models.koren.driver.scoring import offsets_of, vectors_of
from cfnumba.models.koren.own_weights import (
    NO_FEATURES,
    add_from_features,
    explain_with_features,
    fit_feature_weights,
)
from cfnumba.models.koren.sgd_model import Defaults, SGDModel
from cfnumba.models.koren.terms.factors import ItemFactors

MOST_FACTORS = 10_000


def cautious(step: float) -> Any:
    """A default step for a model with sums, which would oscillate on large data if it stayed."""
    return lambda model: step * caution(len(model.feedback_))


class FactorModel(SGDModel):
    """An `SGDModel` whose terms include vectors, such as q_i and p_u in Koren (2008).

    Examples
    --------
    >>> class Unbiased(cf.FactorModel):
    ...     def terms(self):
    ...         step = {"γ": "learning_rate", "λ": "reg"}
    ...         return [cf.terms.ItemFactors(**step), cf.terms.UserFactors(**step)]
    >>> Unbiased(n_factors=5).fit(cf.make_ratings(500)).item_factors_.shape[1]
    5
    """

    n_factors: Annotated[int, Field(ge=1, le=MOST_FACTORS)] = 64
    """The length of each vector."""
    learning_rate: Positive | Literal["auto"] = "auto"
    """γ for the vectors."""
    reg: NonNegative | Literal["auto"] = "auto"
    """λ for p and q."""
    init_std: Positive = 0.013
    """The standard deviation of the first p and q."""

    item_feature_weights_: Floats = learned("item features", "bias, factors", optional=True)
    """What each feature adds to b_i and then to q_i, after a first row for the intercept."""
    user_feature_weights_: Floats = learned("user features", "bias, factors", optional=True)
    """The same for b_u and p_u."""

    uses_features: ClassVar[bool] = True
    search_space: ClassVar[SearchSpace] = SGDModel.search_space | {
        "n_factors": Range(16, 200),
        "learning_rate": Range(0.005, 0.05),
        "reg": Range(0.01, 0.2),
        "init_std": Range(0.003, 0.1),
    }
    _defaults: ClassVar[Defaults] = SGDModel._defaults | {
        "learning_rate": cautious(0.02),
        "reg": ByDensity(0.06, 0.047, 0.042),
    }

    def _axis_sizes(self) -> dict[str, int]:
        return super()._axis_sizes() | {"factors": self.n_factors}

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        self.item_feature_weights_ = self.user_feature_weights_ = NO_FEATURES
        super()._fit(feedback, monitor)
        self.item_feature_weights_ = fit_feature_weights(self, "item")
        self.user_feature_weights_ = fit_feature_weights(self, "user")
        add_from_features(self, "item", np.arange(feedback.n_items, dtype=np.int32))
        add_from_features(self, "user", np.arange(feedback.n_users, dtype=np.int32))

    def _add_from_features(self, side: Side, codes: Codes) -> None:
        add_from_features(self, side, codes)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        return [Contribution("mean", self.global_mean_), *explain_with_features(self, user, item)]

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        if version == 1:
            state["item_feature_weights_"] = state["user_feature_weights_"] = NO_FEATURES
        return super()._upgrade_state(state, version)

    def _check_state(self) -> None:
        super()._check_state()
        for side in "item", "user":
            features = getattr(self.feedback_, f"{side}_features")
            shape = (0, 0) if features is None else (1 + len(features.names), 1 + self.n_factors)
            if getattr(self, f"{side}_feature_weights_").shape != shape:
                raise ValueError(f"there is a fault in the shape of {side}_feature_weights_")

    @property
    def _is_separable(self) -> bool:
        """Whether r̂ is a user's offset, plus an item's, plus the user's vector times q_i."""
        item_side = [type(term) for term in self.terms() if isinstance(term, ItemVector)]
        return item_side == [ItemFactors] and all(term.separable for term in self.terms())

    @property
    def _has_vectors(self) -> bool:
        """A vector that prepares no data can only depend on its own user or item."""
        return all(
            term.separable or (not isinstance(term, Term) and type(term).prepare is AnyTerm.prepare)
            for term in self.terms()
        )

    def _item_offsets(self) -> Floats:
        return offsets_of(self, "item", np.arange(self.feedback_.n_items, dtype=np.int32))

    def _score_users(self, users: Codes) -> Floats:
        if not self._is_separable:
            return super()._score_users(users)
        vectors, offsets = vectors_of(self, "user", users), offsets_of(self, "user", users)
        offsets += self._targets()[1]
        return all_dots(vectors, offsets, self.item_factors_, self._item_offsets())

    def _user_vectors(self, users: Codes) -> Floats:
        if not self._has_vectors:
            return super()._user_vectors(users)
        return np.column_stack([vectors_of(self, "user", users), np.ones(len(users), np.float32)])

    def _item_vectors(self) -> Floats:
        if not self._has_vectors:
            return super()._item_vectors()
        items = np.arange(self.feedback_.n_items, dtype=np.int32)
        return np.column_stack([vectors_of(self, "item", items), self._item_offsets()])

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        if all(isinstance(term, Term) for term in self.terms()):
            return super()._similarities(side, codes)
        everyone = np.arange(self._axis_sizes()[f"{side}s"], dtype=np.int32)
        return cosines(vectors_of(self, side, everyone), codes)
