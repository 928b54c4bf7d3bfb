"""Names for the array types that pass between the layers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Flags = NDArray[np.bool_]
Integers = NDArray[np.integer[Any]]

# Positions in a vocabulary of ids.
Codes = NDArray[np.int32]
UNKNOWN = -1


def unlocked(state: dict[str, Any]) -> dict[str, Any]:
    """With copies of read-only arrays, such as joblib maps: kernels would compile anew for them."""
    return state | {
        name: np.array(value)
        for name, value in state.items()
        if isinstance(value, np.ndarray) and not value.flags.writeable
    }
