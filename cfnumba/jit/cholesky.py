"""Small symmetric systems, solved in lanes, because BLAS may not be called from a `prange` loop.

A system is a square array, a whole number of lanes wide, of which only the upper triangle counts.
Its right-hand side is the column after the last unknown, so factorising also solves Uᵀy = b.
"""

import numpy as np
from numba import uint64

from cfnumba.arrays import Floats
from cfnumba.jit.compiling import helper, inlined
from cfnumba.jit.simd import LANES, Lanes, load, splat, store, total


@helper
def add_products(system: Floats, design: Floats, n_rows: int) -> None:
    """Add XᵀX, where X is the first rows of `design`."""
    for top in range(0, len(system), LANES):
        _add_band(system, top, design, n_rows, np.float32(1))


@helper
def _add_band(system: Floats, top: int, design: Floats, n_rows: int, sign: np.float32) -> None:
    """Add `sign` × XᵀX to eight rows, in tiles of four rows by two lanes that fit in registers."""
    for left in range(top, len(system), 2 * LANES):
        # A last lane with no partner is paired with itself, and stored twice over.
        right = min(left + LANES, len(system) - LANES)
        for row in range(top, top + LANES, 4):
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(0)
            for n in range(n_rows):
                near, far = load(design, n, left), load(design, n, right)
                a, b = _at(design, n, row), _at(design, n, row + 1)
                c, d = _at(design, n, row + 2), _at(design, n, row + 3)
                a0, a1, b0, b1 = a0 + a * near, a1 + a * far, b0 + b * near, b1 + b * far
                c0, c1, d0, d1 = c0 + c * near, c1 + c * far, d0 + d * near, d1 + d * far
            _add_pair(system, row, left, right, sign * a0, sign * a1)
            _add_pair(system, row + 1, left, right, sign * b0, sign * b1)
            _add_pair(system, row + 2, left, right, sign * c0, sign * c1)
            _add_pair(system, row + 3, left, right, sign * d0, sign * d1)


@inlined
def _add_pair(system: Floats, row: int, left: int, right: int, near: Lanes, far: Lanes) -> None:
    near, far = near + load(system, row, left), far + load(system, row, right)
    store(system, row, left, near)
    store(system, row, right, far)


@inlined
def _at(matrix: Floats, row: int, column: int) -> float:
    """Unsigned, so that Numba adds no test for negative indices."""
    return matrix[uint64(row), uint64(column)]


@helper
def factorize(system: Floats, floors: Floats) -> bool:
    """Replace the system by U, where UᵀU is the system.

    There is an unknown for each of `floors`, and a pivot below its floor is raised to it. Returns
    whether all were above theirs, which with tiny floors says that the system is positive definite.
    """
    all_above = True
    for top in range(0, len(floors), LANES):
        _add_band(system, top, system, top, np.float32(-1))
        for j in range(top, min(top + LANES, len(floors))):
            all_above &= _at(system, j, j) > floors[j]
            root = np.sqrt(max(_at(system, j, j), floors[j]))
            inverse = np.float32(1) / root
            for left in range(top, len(system), LANES):
                lanes = inverse * load(system, j, left)
                store(system, j, left, lanes)
                for below in range(j + 1, top + LANES):
                    rest = load(system, below, left) - _at(system, j, below) * lanes
                    store(system, below, left, rest)
            system[j, j] = root
    return all_above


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
