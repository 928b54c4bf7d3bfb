"""List models whose scores are p_u · q_i."""

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.models.core.model import Side
from cfnumba.models.core.state import learned
from cfnumba.models.core.vectors import cosines, paired_dots
from cfnumba.models.lists.base import ListModel
from cfnumba.models.lists.dense import row_products


class FactorListModel(ListModel):
    """A subclass learns the factors, folds users in, and gives its reasons."""

    user_factors_: Floats = learned("users", "factors")
    item_factors_: Floats = learned("items", "factors")

    def _scores(self, users: Codes) -> Floats:
        return row_products(self.user_factors_[users], self.item_factors_)

    def _score_pairs(self, pairs: Pairs) -> Floats:
        return paired_dots(self.user_factors_, self.item_factors_, pairs)

    def _similarities(self, side: Side, codes: Codes) -> Floats:
        return cosines(self.item_factors_ if side == "item" else self.user_factors_, codes)

    def _user_vectors(self, users: Codes) -> Floats:
        return self.user_factors_[users]

    def _item_vectors(self) -> Floats:
        return self.item_factors_
