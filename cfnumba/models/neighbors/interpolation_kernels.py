"""Jointly derived interpolation weights: Bell & Koren (2007)."""

import numpy as np
from numba import prange, uint64

from cfnumba.arrays import Codes, Doubles, Floats
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.sparse import Indices
from cfnumba.models.neighbors.neighbor_kernels import Lists

MOST_SWEEPS = 300
_TOLERANCE = 1e-7
_FIRST_RIDGE = 2.0**-6


@helper
def _is_definite(matrix: Doubles, size: int, ridge: float, factor: Doubles) -> bool:
    """Whether matrix + ridge·I has a Cholesky factor."""
    for j in range(uint64(size)):
        inverse_root = 0.0
        for i in range(j, uint64(size)):
            rest = matrix[j, i]
            for earlier in range(j):
                rest -= factor[i, earlier] * factor[j, earlier]
            if i == j:
                rest += ridge
                if not rest > _TOLERANCE * matrix[j, j]:
                    return False
                inverse_root = 1 / np.sqrt(rest)
            factor[i, j] = rest * inverse_root
    return True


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
def _solve(products: Floats, item: int, neighbors: Indices, room: Doubles, out: Floats) -> None:
    size, width = len(neighbors), room.shape[1]
    matrix, factor, slack, weights = room[:width], room[width:-2], room[-2], room[-1]
    trace = 0.0
    for j, neighbor in enumerate(neighbors):
        for i in range(uint64(size)):
            matrix[j, i] = products[neighbor, neighbors[i]]
        slack[j], weights[j] = products[item, neighbor], 0.0
        trace += matrix[j, j]
    if trace > 0:
        ridge = 0.0
        while np.isfinite(ridge) and not _is_definite(matrix, size, ridge, factor):
            ridge = max(2 * ridge, _FIRST_RIDGE * trace / size)
        for j in range(size):
            matrix[j, j] += ridge
        _descend(matrix, size, slack, weights)
    for j in range(size):
        out[j] = weights[j]


@kernel
def solve_weights(products: Floats, items: Codes, lists: Lists, room: Doubles) -> None:
    """Replace the weights of list j by θ for `items[j]`. `products` is Â.

    `room` is threads × (2k + 2) × k, for lists of up to k.
    """
    for thread in prange(len(room)):
        for pair in range(thread, len(items), len(room)):
            start, stop = lists.starts[pair], lists.starts[pair + 1]
            neighbors, weights = lists.codes[start:stop], lists.weights[start:stop]
            _solve(products, items[pair], neighbors, room[thread], weights)
