"""Half an epoch of `NMF` or of `CoClustering`: refit every row, given the columns.

Rows are users and columns are items, or the other way round, and every entry has a rating. Each
row is refitted alone, so the result does not depend on how `parts` shares them among the threads.
"""

import numpy as np
from numba import prange, uint64

from cfnumba.arrays import Codes, Doubles, Floats
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.simd import LANES, load, splat, store, total
from cfnumba.jit.sparse import Offsets, Rows

# A factor that reached 0 could never leave it, and on the way would make the arithmetic slow.
_LEAST_FACTOR = np.float32(1e-12)

# Factors are taken two lanes at a time, so that the sums over a row's ratings fill the registers.
BLOCK = 2 * LANES


@kernel
def update_factors(
    rows: Rows, p: Floats, q: Floats, mean_p: Floats, reg: float, shrinkage: float, parts: Offsets
) -> Doubles:
    """p_uf ← p_uf (Σ q_if r_ui + κ p̄_f) / (Σ q_if r̂_ui + (λ n_u + κ) p_uf), for each row u.

    `p` and `q` are padded with zeros to whole blocks. Returns each row's squared error as it was.
    """
    squared_errors, kappa = np.zeros(len(p)), np.float32(shrinkage)
    for part in prange(len(parts) - 1):
        estimates = np.empty(len(q), dtype=np.float32)
        sums = np.empty((2, p.shape[1]), dtype=np.float32)
        for u in range(parts[part], parts[part + 1]):
            squared_errors[u] = _estimate(rows, u, p, q, estimates)
            _sum_factors(rows, u, q, estimates, sums)
            n_ratings = rows.starts[u + 1] - rows.starts[u]
            p_u, penalty = p[u], np.float32(reg * n_ratings + shrinkage)
            for f in range(uint64(len(mean_p))):
                ratio = (sums[0, f] + kappa * mean_p[f]) / (sums[1, f] + penalty * p_u[f])
                p_u[f] = max(p_u[f] * ratio, _LEAST_FACTOR) if n_ratings else mean_p[f]
    return squared_errors


@helper
def _estimate(rows: Rows, u: int, p: Floats, q: Floats, estimates: Floats) -> np.float32:
    """Write r̂_ui for each of u's ratings, and return their squared error."""
    start, n_ratings = uint64(rows.starts[u]), uint64(rows.starts[u + 1] - rows.starts[u])
    for n in range(n_ratings):
        estimates[n] = 0
    for f in range(0, p.shape[1], BLOCK):
        p_near, p_far = load(p, u, f), load(p, u, f + LANES)
        for n in range(n_ratings):
            i = rows.columns[start + n]
            estimates[n] += total(p_near * load(q, i, f) + p_far * load(q, i, f + LANES))
    squared_error = np.float32(0)
    for n in range(n_ratings):
        squared_error += (rows.values[start + n] - estimates[n]) ** 2
    return squared_error


@helper
def _sum_factors(rows: Rows, u: int, q: Floats, estimates: Floats, sums: Floats) -> None:
    """Write Σ q_i r_ui in the first row of `sums`, and Σ q_i r̂_ui in the second."""
    start, n_ratings = uint64(rows.starts[u]), uint64(rows.starts[u + 1] - rows.starts[u])
    for f in range(0, q.shape[1], BLOCK):
        rated_near = rated_far = estimated_near = estimated_far = splat(0)
        for n in range(n_ratings):
            i, r = rows.columns[start + n], rows.values[start + n]
            q_near, q_far = load(q, i, f), load(q, i, f + LANES)
            rated_near += r * q_near
            rated_far += r * q_far
            estimated_near += estimates[n] * q_near
            estimated_far += estimates[n] * q_far
        store(sums, 0, f, rated_near)
        store(sums, 0, f + LANES, rated_far)
        store(sums, 1, f, estimated_near)
        store(sums, 1, f + LANES, estimated_far)


@kernel
def choose_clusters(
    residuals: Rows, column_clusters: Codes, effects: Doubles, clusters: Codes, parts: Offsets
) -> Doubles:
    """Put each row in the cluster g with the least Σ (residual − `effects[g, column's cluster]`)².

    Ties go to the first cluster. Returns each row's least sum.
    """
    squared_errors = np.zeros(len(clusters))
    for part in prange(len(parts) - 1):
        sums, counts = np.empty(effects.shape[1]), np.empty(effects.shape[1])
        for row in range(parts[part], parts[part + 1]):
            sums[:], counts[:], squares = 0.0, 0.0, 0.0
            for entry in range(residuals.starts[row], residuals.starts[row + 1]):
                h, residual = column_clusters[residuals.columns[entry]], residuals.values[entry]
                sums[h] += residual
                counts[h] += 1
                squares += np.float64(residual) ** 2
            best, least = 0, np.inf
            for g in range(len(effects)):
                error = squares
                for h in range(len(sums)):
                    error += effects[g, h] * (counts[h] * effects[g, h] - 2 * sums[h])
                if error < least:
                    best, least = g, error
            clusters[row], squared_errors[row] = best, max(least, 0.0)
    return squared_errors


@kernel
def sum_co_clusters(
    rows: Rows, clusters: Codes, column_clusters: Codes, sums: Doubles, counts: Doubles
) -> None:
    """Add up each co-cluster's ratings. `sums` and `counts` are parts × clusters × clusters."""
    n_parts, n_rows = len(sums), len(clusters)
    for part in prange(n_parts):
        for row in range(part * n_rows // n_parts, (part + 1) * n_rows // n_parts):
            for entry in range(rows.starts[row], rows.starts[row + 1]):
                g, h = clusters[row], column_clusters[rows.columns[entry]]
                sums[part, g, h] += rows.values[entry]
                counts[part, g, h] += 1
