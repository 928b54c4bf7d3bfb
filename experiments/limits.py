"""How far one thread's epoch on ML-1M is from what this machine's core and caches allow.

python -m experiments.limits
"""

import timeit
from typing import NamedTuple

import numba
import numpy as np
import pandas as pd

import cfnumba as cf
from cfnumba.jit.simd import LANES, aligned_zeros, load, padded, splat, store, total
from experiments.pages import write_page

FACTORS, K = 50, 300


class Work(NamedTuple):
    """What the rules ask for each rating, counted in the source of the kernels."""

    factor_operations: int
    """Vector operations for every eight factors."""
    factor_rows: int
    """Rows of factors that are read and written back."""
    has_neighbors: bool


NEIGHBOR_OPERATIONS = 20
"""For every eight neighbours: 10 to match them, and 10 to update w and c."""
NEIGHBOR_ROWS = 3

MODELS = {
    cf.SVD(n_factors=FACTORS): Work(5, 2, False),
    cf.SVDpp(n_factors=FACTORS): Work(13, 6, False),
    cf.AsymmetricSVD(n_factors=FACTORS): Work(21, 10, False),
    cf.GlobalNeighborhood(k=K): Work(0, 0, True),
    cf.Integrated(n_factors=FACTORS, k=K): Work(13, 6, True),
}


@numba.njit
def multiply_add(n_rounds: int, factor: np.float32) -> np.float32:
    """Ten independent chains of one fused operation a round."""
    a, b, c, d, e = splat(1), splat(2), splat(3), splat(4), splat(5)
    f, g, h, i, j = splat(6), splat(7), splat(8), splat(9), splat(10)
    for _ in range(n_rounds):
        a, b, c, d, e = (
            a * factor + 1,
            b * factor + 1,
            c * factor + 1,
            d * factor + 1,
            e * factor + 1,
        )
        f, g, h, i, j = (
            f * factor + 1,
            g * factor + 1,
            h * factor + 1,
            i * factor + 1,
            j * factor + 1,
        )
    return total(a + b + c + d + e + f + g + h + i + j)


@numba.njit
def touch_rows(matrix: np.ndarray, rows: np.ndarray) -> None:
    for row in rows:
        for column in range(0, matrix.shape[1], LANES):
            store(matrix, row, column, load(matrix, row, column) + 1)


def nanoseconds(job: object, n_steps: int) -> float:
    return 1e9 * min(timeit.repeat(job, number=1, repeat=9)) / n_steps


def row_time(n_rows: int, width: int) -> float:
    matrix, rows = (
        aligned_zeros(n_rows, width),
        np.random.default_rng(0).integers(n_rows, size=10**6),
    )
    return nanoseconds(lambda: touch_rows(matrix, rows), len(rows))


if __name__ == "__main__":
    train, _ = cf.random_split(cf.load_dataset("ml-1m"), test_size=0.1, random_state=0)
    operation = nanoseconds(lambda: multiply_add(10**7, np.float32(0.5)), 10**8)
    factor_row, neighbor_row = row_time(train.n_items, FACTORS), row_time(3 * train.n_items, K)
    rows = []
    for model, work in MODELS.items():
        epoch = model.set_params(n_epochs=15, n_jobs=1).fit(train).history_["seconds"].median()
        measured = 1e9 * epoch / len(train)
        n_operations = work.factor_operations * padded(FACTORS) // LANES
        n_operations += work.has_neighbors * NEIGHBOR_OPERATIONS * padded(K) // LANES
        memory = work.factor_rows * factor_row + work.has_neighbors * NEIGHBOR_ROWS * neighbor_row
        limits = n_operations * operation, memory
        shown = (f"{limit:.1f} ns ({limit / measured:.0%})" for limit in limits)
        rows.append((type(model).__name__, f"{measured:.1f} ns", *shown))
    write_page(
        "limits",
        "The epoch kernels against the machine's limits",
        "python -m experiments.limits",
        f"Time for one rating on one thread, on ML-1M with {FACTORS} factors and k = {K}. The "
        f"arithmetic limit is the rules' vector operations at this core's best, {operation:.2f} ns "
        "each. The memory limit is a loop that only reads and writes back as many rows, chosen at "
        f"random from a matrix of the items' size: {factor_row:.1f} ns for a row of factors, and "
        f"{neighbor_row:.0f} ns for a row of neighbours.",
        pd.DataFrame(rows, columns=["Model", "Measured", "Arithmetic alone", "Memory alone"]),
    )
