"""Small symmetric systems, solved in lanes, because BLAS may not be called from a `prange` loop.

A system is a square array, a whole number of lanes wide, of which only the upper triangle counts.
Its right-hand side is the column after the last unknown, so factorising also solves Uᵀy = b.
"""

import numpy as np

from cfnumba.arrays import Floats
from cfnumba.kernels.lanes import LANES, load, splat, store, total
from cfnumba.kernels.runtime import helper, inlined


@helper
def add_products(system: Floats, design: Floats, n_rows: int) -> None:
    """Add XᵀX, where X is the first rows of `design`."""
    for top in range(0, len(system), LANES):
        _add_band(system, top, design, n_rows, 1)


@helper
def _add_band(system: Floats, top: int, design: Floats, n_rows: int, sign: int) -> None:
    """Add `sign` × XᵀX to eight rows, a tile at a time, with the tile's sums in registers."""
    for left in range(top, len(system), LANES):
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0)
        for n in range(n_rows):
            lanes = load(design, n, left)
            s0 += _at(design, n, top) * lanes
            s1 += _at(design, n, top + 1) * lanes
            s2 += _at(design, n, top + 2) * lanes
            s3 += _at(design, n, top + 3) * lanes
            s4 += _at(design, n, top + 4) * lanes
            s5 += _at(design, n, top + 5) * lanes
            s6 += _at(design, n, top + 6) * lanes
            s7 += _at(design, n, top + 7) * lanes
        sums = (s0, s1, s2, s3, s4, s5, s6, s7)
        for k in range(LANES):
            store(system, top + k, left, load(system, top + k, left) + sign * sums[k])


@inlined
def _at(matrix: Floats, row: int, column: int) -> float:
    """Unsigned, so that Numba adds no test for negative indices."""
    return matrix[np.uint64(row), np.uint64(column)]


@helper
def factorize(system: Floats, floors: Floats) -> None:
    """Replace the system by U, where UᵀU is the system.

    There is an unknown for each of `floors`, which rounding may not take its pivot below.
    """
    for top in range(0, len(floors), LANES):
        _add_band(system, top, system, top, -1)
        for j in range(top, min(top + LANES, len(floors))):
            root = np.sqrt(max(_at(system, j, j), floors[j]))
            inverse = np.float32(1) / root
            for left in range(top, len(system), LANES):
                lanes = inverse * load(system, j, left)
                store(system, j, left, lanes)
                for below in range(j + 1, top + LANES):
                    rest = load(system, below, left) - _at(system, j, below) * lanes
                    store(system, below, left, rest)
            system[j, j] = root


@helper
def solve_upper(system: Floats, size: int, solution: Floats) -> None:
    """Solve Ux = the right-hand side, into the one row of `solution`, padded with zeros."""
    for left in range(0, len(system), LANES):
        store(solution, 0, left, 0)
    for j in range(size - 1, -1, -1):
        known = splat(0)
        for left in range(j - j % LANES, len(system), LANES):
            known += load(system, j, left) * load(solution, 0, left)
        solution[0, j] = (_at(system, j, size) - total(known)) / _at(system, j, j)
