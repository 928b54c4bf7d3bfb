"""The biases of b_ui = μ + b_u + b_i, and `RandomRating`'s draws.

Each entry has a weight w, which is 1 where `weights` is None.
"""

import numpy as np
from numba import prange, uint64

from cfnumba.arrays import Codes, Doubles, Floats
from cfnumba.jit.compiling import inlined, kernel
from cfnumba.jit.sparse import Rows, span


@kernel
def solve_biases(
    rows: Rows,
    mean: float,
    column_biases: Floats,
    reg: float,
    row_biases: Floats,
    weights: Floats | None,
) -> None:
    """Each row's bias, Σ w (r − μ − the column's bias) / (λ + Σ w)."""
    for row in prange(len(row_biases)):
        excess, count = 0.0, 0.0
        for entry in span(rows, row):
            if not np.isnan(rows.values[entry]):
                w = 1.0 if weights is None else weights[entry]
                excess += w * (rows.values[entry] - mean - column_biases[rows.columns[entry]])
                count += w
        row_biases[row] = excess / (reg + count) if count else 0.0


@kernel
def sum_column_excess(
    rows: Rows,
    mean: float,
    row_biases: Floats,
    excess: Doubles,
    counts: Doubles,
    weights: Floats | None = None,
) -> None:
    """Each column's Σ w (r − μ − the row's bias) and Σ w, in one part for each row of `excess`.

    The parts are fixed by the caller, so their sum does not depend on the threads.
    """
    n_parts, n_rows = len(excess), len(row_biases)
    for part in prange(n_parts):
        for row in range(part * n_rows // n_parts, (part + 1) * n_rows // n_parts):
            bias = row_biases[row]
            for entry in span(rows, row):
                if not np.isnan(rows.values[entry]):
                    column, w = rows.columns[entry], 1.0 if weights is None else weights[entry]
                    excess[part, column] += w * (rows.values[entry] - mean - bias)
                    counts[part, column] += w


@kernel
def subtract_biases(
    rows: Rows, mean: float, row_biases: Floats, column_biases: Floats, residuals: Floats
) -> None:
    for row in prange(len(row_biases)):
        for entry in span(rows, row):
            expected = mean + row_biases[row] + column_biases[rows.columns[entry]]
            residuals[entry] = rows.values[entry] - expected


@kernel
def keyed_normals(key: int, users: Codes, items: Codes, draws: Doubles) -> None:
    """A standard normal draw that depends only on the key and the pair, by Box and Muller."""
    for pair in prange(len(draws)):
        bits = _scramble(_scramble(uint64(key + users[pair])) + uint64(items[pair] + 1))
        radius = np.sqrt(-2 * np.log(((bits >> uint64(32)) + 0.5) / 2**32))
        draws[pair] = radius * np.cos(2 * np.pi * (bits & uint64(2**32 - 1)) / 2**32)


@inlined
def _scramble(bits: np.uint64) -> np.uint64:
    """A step of SplitMix64 (Steele, Lea & Flood 2014)."""
    bits += uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return bits ^ (bits >> uint64(31))
