"""Defaults that follow the density or the size of the data. experiments/defaults.py scores them."""

from typing import Literal, NamedTuple

import numpy as np

from cfnumba.models.core.parameters import NonNegative

Auto = NonNegative | Literal["auto"]

_DENSITIES = (3, 30, 100)


class ByDensity(NamedTuple):
    """A setting at 3, 30 and 100 ratings for each user or item."""

    sparse: float
    medium: float
    dense: float

    def at(self, density: float) -> float:
        """Interpolated on logarithmic scales, and constant beyond both ends."""
        place = np.log(max(density, _DENSITIES[0]))
        return float(np.exp(np.interp(place, np.log(_DENSITIES), np.log(self))))


def caution(n_rows: int) -> float:
    """1 up to a million rows, and then falling: 0.32 at the size of the Netflix Prize.

    With more rows the factors grow large while the step still is, and the sums would oscillate.
    """
    return min(1e6 / n_rows, 1.0) ** 0.25
