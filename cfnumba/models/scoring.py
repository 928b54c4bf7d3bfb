"""The ratings that a model is scored against, and the refusals that keep a score meaningful."""

from typing import NamedTuple

import numpy as np

from cfnumba.arrays import UNKNOWN, Doubles, Floats
from cfnumba.errors import DataError
from cfnumba.models.feedback import Pairs

MOST_UNKNOWN = 0.9


class HeldOut(NamedTuple):
    pairs: Pairs
    ratings: Floats

    @property
    def n_unknown(self) -> int:
        """Pairs with an unknown user or item."""
        return int(((self.pairs.users == UNKNOWN) | (self.pairs.items == UNKNOWN)).sum())

    def rmse(self, predictions: Doubles) -> float:
        return float(np.sqrt(np.mean((predictions - self.ratings) ** 2)))

    def refuse_if_cold(self) -> None:
        if self.n_unknown > MOST_UNKNOWN * len(self.ratings):
            raise DataError(
                f"{self.n_unknown:,} of the {len(self.ratings):,} pairs to score have a user or "
                "item that the model has not seen. Check for swapped or mismatched user and item "
                "columns. In scikit-learn, use cv=KFold(shuffle=True). To score them as they "
                "are, pass allow_cold=True."
            )
