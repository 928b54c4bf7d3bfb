"""The baseline b_ui = μ + b_u + b_i: equation 1 of Koren (2008)."""

import numpy as np
from numba import prange

from cfnumba.arrays import Doubles, Floats
from cfnumba.jit.compiling import kernel
from cfnumba.jit.sparse import Rows


@kernel
def solve_biases(
    rows: Rows, mean: float, column_biases: Floats, reg: float, row_biases: Floats
) -> None:
    """Each row's bias, Σ(r − μ − the column's bias) / (λ + n)."""
    for row in prange(len(row_biases)):
        excess, count = 0.0, 0
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            if not np.isnan(rows.values[entry]):
                excess += rows.values[entry] - mean - column_biases[rows.columns[entry]]
                count += 1
        row_biases[row] = excess / (reg + count) if count else 0.0


@kernel
def sum_column_excess(
    rows: Rows, mean: float, row_biases: Floats, excess: Doubles, counts: Doubles
) -> None:
    """Each column's Σ(r − μ − the row's bias) and n, in one part for each row of `excess`.

    The parts are fixed by the caller, so their sum does not depend on the threads.
    """
    n_parts, n_rows = len(excess), len(row_biases)
    for part in prange(n_parts):
        for row in range(part * n_rows // n_parts, (part + 1) * n_rows // n_parts):
            for entry in range(rows.starts[row], rows.starts[row + 1]):
                if not np.isnan(rows.values[entry]):
                    excess[part, rows.columns[entry]] += rows.values[entry] - mean - row_biases[row]
                    counts[part, rows.columns[entry]] += 1


@kernel
def subtract_biases(
    rows: Rows, mean: float, row_biases: Floats, column_biases: Floats, residuals: Floats
) -> None:
    for row in prange(len(row_biases)):
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            expected = mean + row_biases[row] + column_biases[rows.columns[entry]]
            residuals[entry] = rows.values[entry] - expected
