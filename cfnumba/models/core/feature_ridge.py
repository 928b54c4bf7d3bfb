"""`cold_start.regress` in the form that its older callers take."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cfnumba.arrays import Floats
from cfnumba.data.feature_rows import FeatureRows
from cfnumba.models.core.cold_start import regress


class Ridge(NamedTuple):
    coefficients: Floats
    intercept: Floats
    strength: float

    def predict(self, matrix: csr_array) -> Floats:
        return self.intercept + matrix @ self.coefficients


def fit_ridge(features: FeatureRows, targets: NDArray[Any], weights: NDArray[Any]) -> Ridge:
    rows = regress(features, targets, weights)
    return Ridge(rows[1:], rows[0], 1.0 if rows[1:].any() else np.inf)
