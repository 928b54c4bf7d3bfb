"""The biases that move with time in timeSVD++ (Koren 2009)."""

from typing import NamedTuple

import numpy as np

from cfnumba.arrays import Floats
from cfnumba.jit.compiling import inlined
from cfnumba.jit.sparse import Indices
from cfnumba.models.koren.rules import Steps, Visit, descend


class Times(NamedTuple):
    deviations: Floats
    """dev_u(t) of each visit."""
    user_days: Indices
    """Each visit's place in `day_biases`."""
    item_bins: Indices
    """Each visit's place in `bin_biases`."""
    day_biases: Floats
    bin_biases: Floats
    bias_drifts: Floats
    """α_u, by slot."""


@inlined
def time_score(times: Times, visit: Visit) -> np.float32:
    return (
        times.day_biases[times.user_days[visit.place]]
        + times.bin_biases[times.item_bins[visit.place]]
        + times.bias_drifts[visit.user] * visit.deviation
    )


@inlined
def update_times(times: Times, visit: Visit, error: np.float32, steps: Steps) -> None:
    day, item_bin = times.user_days[visit.place], times.item_bins[visit.place]
    drift_gradient = error * visit.deviation
    times.day_biases[day] = descend(times.day_biases[day], error, steps.day)
    times.bin_biases[item_bin] = descend(times.bin_biases[item_bin], error, steps.bin)
    times.bias_drifts[visit.user] = descend(
        times.bias_drifts[visit.user], drift_gradient, steps.drift
    )
