"""The term q_i · |N(u)|^-½ Σ y_j."""

from typing import ClassVar

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Floats, Integers
from cfnumba.data.feedback import Pairs
from cfnumba.jit.simd import aligned_zeros
from cfnumba.models.core.defaults import Auto, Automatic, ByDensity
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.parameters import Range, SearchSpace
from cfnumba.models.core.state import learned
from cfnumba.models.core.vectors import paired_dots
from cfnumba.models.koren.base import item_terms
from cfnumba.models.koren.factors import FactorModel
from cfnumba.models.koren.rules import Terms
from cfnumba.models.koren.sum_rules import add_normalized_sums
from cfnumba.models.koren.training import Training


class ImplicitFactorModel(FactorModel):
    """A factor model that also describes a user by the items that they gave any feedback on."""

    reg_implicit: Auto = "auto"

    implicit_factors_: Floats = learned("items", "factors")
    """y"""
    user_sums_: Floats = learned("users", "factors")
    """z, the normalised sums."""

    search_space: ClassVar[SearchSpace] = FactorModel.search_space | {
        "reg_implicit": Range(0.0003, 0.3)
    }
    _automatic: ClassVar[Automatic] = FactorModel._automatic | {
        "reg_implicit": ByDensity(0.02, 0.0035, 0.0007)
    }

    def _terms(self) -> Terms:
        return super()._terms()._replace(y=True)

    def _prepare(self, training: Training) -> None:
        super()._prepare(training)
        layout = training.layout
        y_weights = np.maximum(np.diff(self.feedback_.starts), 1) ** -0.5
        training.sums = training.sums._replace(
            y=aligned_zeros(layout.items.count, self.n_factors),
            y_weights=layout.users.place(y_weights.astype(np.float32)),
            n_ratings=layout.users.place(training.n_ratings),
            z=aligned_zeros(layout.wave_size, self.n_factors),
            gradients=aligned_zeros(layout.wave_size, self.n_factors),
            n_visited=np.zeros(layout.wave_size, dtype=np.uint32),
            block_z=aligned_zeros(layout.schedule.n_blocks * layout.wave_size, self.n_factors),
        )
        self._set_step(training, "implicit", "learning_rate", "reg_implicit")

    def _publish(self, training: Training) -> None:
        super()._publish(training)
        self.implicit_factors_ = self._published(training.sums.y, training.layout.items)
        self.user_sums_ = self._sums(np.arange(self.feedback_.n_users, dtype=np.int32))

    def _sums(self, users: Codes) -> Floats:
        sums = np.zeros((len(users), self.item_factors_.shape[1]), dtype=np.float32)
        add_normalized_sums(self.feedback_.by_user(), users, self.implicit_factors_, False, sums)
        return sums

    def _user_vectors(self, users: Codes) -> Floats:
        return super()._user_vectors(users) + self.user_sums_[users]

    def _score_pairs(self, pairs: Pairs) -> Floats:
        return super()._score_pairs(pairs) + paired_dots(self.user_sums_, self.item_factors_, pairs)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        sources = self.feedback_.item_codes[self.feedback_.span(user)]
        shares = self._shares("implicit factors", sources, self.implicit_factors_[sources], item)
        return super()._explain(user, item) + shares

    def _shares(
        self, name: str, sources: Integers, vectors: Floats, item: int
    ) -> list[Contribution]:
        """Each source item's part in a normalised sum."""
        if item == UNKNOWN:
            return []
        shares = vectors @ self.item_factors_[item] / max(len(sources), 1) ** 0.5
        return item_terms(name, sources, shares)

    def _forget(self, users: Codes) -> None:
        super()._forget(users)
        self.user_sums_[users] = self._sums(users)
