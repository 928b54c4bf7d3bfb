"""Jointly derived interpolation weights: Bell & Koren (2007)."""

import numpy as np
from numba import prange, uint64

from cfnumba.arrays import Codes, Doubles, Floats
from cfnumba.jit.cholesky import factorize
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.simd import LANES
from cfnumba.jit.sparse import Indices
from cfnumba.models.neighbors.walk import Lists

MOST_SWEEPS = 300
_TOLERANCE = 1e-7
# A pivot below this share of its diagonal entry may be only float32's rounding.
_LEAST_PIVOT = 1e-5
_FIRST_RIDGE = 2.0**-6


@helper
def _is_definite(matrix: Doubles, size: int, ridge: float, system: Floats) -> bool:
    """Whether matrix + ridge·I is positive definite. `system` is scratch, with a spare row."""
    floors = system[-1, :size]
    for j in range(size):
        for i in range(uint64(system.shape[1])):
            system[j, i] = matrix[j, i] if i < size else 0
        system[j, j] += ridge
        floors[j] = _LEAST_PIVOT * matrix[j, j]
    return factorize(system[:-1], floors)


@helper
def _descend(matrix: Doubles, size: int, slack: Doubles, weights: Doubles) -> None:
    """Minimise θᵀAθ − 2bᵀθ over θ ≥ 0, a coordinate at a time. `slack` starts as b, θ as 0."""
    for _ in range(MOST_SWEEPS):
        largest_step = 0.0
        for j in range(uint64(size)):
            if weights[j] > 0 or slack[j] > 0:
                step = max(slack[j] / matrix[j, j], -weights[j])
                weights[j] += step
                for i in range(uint64(size)):
                    slack[i] -= step * matrix[j, i]
                largest_step = max(largest_step, abs(step))
        if largest_step < _TOLERANCE:
            return


@helper
def _solve(
    products: Floats, item: int, neighbors: Indices, room: Doubles, system: Floats, out: Floats
) -> None:
    size, matrix, slack, weights = len(neighbors), room[:-2], room[-2], room[-1]
    trace = 0.0
    for j, neighbor in enumerate(neighbors):
        for i in range(uint64(size)):
            matrix[j, i] = products[neighbor, neighbors[i]]
        slack[j], weights[j] = products[item, neighbor], 0.0
        trace += matrix[j, j]
    if trace > 0:
        ridge = 0.0
        while np.isfinite(ridge) and not _is_definite(matrix, size, ridge, system):
            ridge = max(2 * ridge, _FIRST_RIDGE * trace / size)
        for j in range(size):
            matrix[j, j] += ridge
        _descend(matrix, size, slack, weights)
    for j in range(size):
        out[j] = weights[j]


@kernel
def solve_weights(products: Floats, items: Codes, lists: Lists, room: Doubles) -> None:
    """Replace the weights of list j by θ for `items[j]`. `products` is Â.

    `room` is threads × (k + 2) × k, for lists of up to k.
    """
    width = -(-room.shape[2] // LANES) * LANES
    for thread in prange(len(room)):
        system = np.zeros((width + 1, width), dtype=np.float32)
        for pair in range(thread, len(items), len(room)):
            start, stop = lists.starts[pair], lists.starts[pair + 1]
            neighbors, weights = lists.codes[start:stop], lists.weights[start:stop]
            _solve(products, items[pair], neighbors, room[thread], system, weights)
