"""Which held-out rows a ranking should have found."""

from typing import Any

import numpy as np

from cfnumba.arrays import Flags
from cfnumba.checks import Finite, check_value
from cfnumba.data.ratings import Ratings
from cfnumba.errors import DataError


def relevant_rows(test: Ratings, relevant_from: Any) -> Flags:
    """The rows rated at least `relevant_from`, or with None all of them."""
    check_value("Ranking", "relevant_from", relevant_from, Finite | None)
    if len(test) == 0:
        raise DataError("The test set has no rows. Hold some out with random_split.")
    if relevant_from is None:
        return np.ones(len(test), dtype=bool)
    relevant = test.values >= np.float32(relevant_from)
    if not relevant.any():
        raise DataError(
            f"No test row has a rating of {relevant_from:g} or more. "
            "Lower relevant_from, or leave it out."
        )
    return relevant
