"""The ratings that a model is scored against, and the refusals that keep a score meaningful."""

from typing import NamedTuple

import numpy as np

from cfnumba.arrays import UNKNOWN, Doubles, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.errors import DataError

MOST_UNKNOWN = 0.9


class HeldOut(NamedTuple):
    pairs: Pairs
    ratings: Floats

    @property
    def n_unknown(self) -> int:
        return count_unknown(self.pairs)

    def rmse(self, predictions: Doubles) -> float:
        return float(np.sqrt(np.mean((predictions - self.ratings) ** 2)))


def count_unknown(pairs: Pairs) -> int:
    """How many pairs have an unknown user or item."""
    return int(((pairs.users == UNKNOWN) | (pairs.items == UNKNOWN)).sum())


def refuse_if_cold(pairs: Pairs) -> None:
    if (n_unknown := count_unknown(pairs)) > MOST_UNKNOWN * len(pairs.users):
        raise DataError(
            f"{n_unknown:,} of the {len(pairs.users):,} pairs to score have a user or item that "
            "the model has not seen. Check for swapped or mismatched user and item columns. In "
            "scikit-learn, use cv=KFold(shuffle=True). To score them as they are, pass "
            "allow_cold=True."
        )
