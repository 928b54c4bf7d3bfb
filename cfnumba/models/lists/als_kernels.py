"""Conjugate gradients for each row of one side of ImplicitALS.

A row solves A p = Σ_j (1 + e_j) π_j q_j over its likings, with A = R + Σ_j e_j q_j q_jᵀ. Here
e = α x is the confidence above 1, and R, which is diagonal, is also the preconditioner.
"""

import numpy as np
from numba import uint64

from cfnumba.arrays import Floats
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.shares import share_rows
from cfnumba.jit.simd import WIDE_LANES, aligned_zeros, load_wide, padded, splat_wide, store, total
from cfnumba.jit.sparse import Rows

_FULL_LIKING = np.float32(0.25)
"""The x from which π is 1. Below it π falls, or a row would never fade with age."""

_SOLVED = 1e-11
"""The squared residual, as a share of pᵀRp, that counts as none."""

# The rows of a thread's scratch space.
_RESIDUAL, _DIRECTION, _PRODUCT = range(3)


def pulls(x: Floats, alpha: float) -> Floats:
    """(1 + e) π, the weight of each liking in the right-hand side."""
    return (1 + np.float32(alpha) * x) * (x / _FULL_LIKING).clip(max=1)


def padded_copy(factors: Floats) -> Floats:
    """With rows of whole lanes, as `solve_rows` needs them."""
    copy = aligned_zeros(len(factors), padded(factors.shape[1], WIDE_LANES))
    copy[:, : factors.shape[1]] = factors
    return copy


def solve_rows(
    own: Floats, X: Rows, alpha: float, other: Floats, ridge: Floats, n_steps: int
) -> None:
    """Improve each row of `own` by at most `n_steps`. `ridge` is the diagonal of R."""
    diagonal = np.ones((1, own.shape[1]), dtype=np.float32)
    diagonal[0, : len(ridge)] = ridge
    inverse = 1 / diagonal[0]

    def solve(part: slice) -> None:
        scratch = np.empty((3, own.shape[1]), dtype=np.float32)
        rows = X._replace(starts=X.starts[part.start : part.stop + 1])
        _solve_rows(own[part], rows, np.float32(alpha), other, diagonal, inverse, n_steps, scratch)

    own[np.diff(X.starts) == 0] = 0
    share_rows(solve, len(own))


@kernel
def _solve_rows(
    own: Floats,
    X: Rows,
    alpha: np.float32,
    other: Floats,
    ridge: Floats,
    inverse_ridge: Floats,
    n_steps: int,
    scratch: Floats,
) -> None:
    residual, direction, product = scratch[_RESIDUAL], scratch[_DIRECTION], scratch[_PRODUCT]
    for row in range(len(own)):
        p = own[row]
        for f in range(len(p)):
            direction[f] = p[f]
        _multiply(X, alpha, row, other, ridge, np.float32(1), scratch)
        size = np.float32(0)
        for f in range(len(p)):
            residual[f] = -product[f]
            direction[f] = residual[f] * inverse_ridge[f]
            size += residual[f] * direction[f]
        for _ in range(n_steps):
            _multiply(X, alpha, row, other, ridge, np.float32(0), scratch)
            curvature = new_size = length = np.float32(0)
            for f in range(len(p)):
                curvature += direction[f] * product[f]
            if not curvature > 1e-30:
                break
            step = size / curvature
            for f in range(len(p)):
                p[f] += step * direction[f]
                residual[f] -= step * product[f]
                new_size += residual[f] * residual[f] * inverse_ridge[f]
                length += p[f] * p[f] * ridge[0, f]
            if new_size <= _SOLVED * length:
                break
            kept, size = new_size / size, new_size
            for f in range(len(p)):
                direction[f] = residual[f] * inverse_ridge[f] + kept * direction[f]


@helper
def _multiply(
    X: Rows,
    alpha: np.float32,
    row: int,
    other: Floats,
    ridge: Floats,
    target: np.float32,
    scratch: Floats,
) -> None:
    """The product is A times the direction, less `target` times the right-hand side.

    Four likings go together, to share the loads and stores of the scratch rows.
    """
    width = other.shape[1]
    for f in range(0, width, WIDE_LANES):
        store(scratch, _PRODUCT, f, load_wide(ridge, 0, f) * load_wide(scratch, _DIRECTION, f))
    stop = uint64(X.starts[row + 1])
    for first in range(uint64(X.starts[row]), stop, uint64(4)):
        i, e_i, t_i = _liking(X, alpha, first, stop, target)
        j, e_j, t_j = _liking(X, alpha, first + uint64(1), stop, target)
        k, e_k, t_k = _liking(X, alpha, first + uint64(2), stop, target)
        m, e_m, t_m = _liking(X, alpha, first + uint64(3), stop, target)
        a = b = c = d = splat_wide(0)
        for f in range(0, width, WIDE_LANES):
            v = load_wide(scratch, _DIRECTION, f)
            a, b = a + v * load_wide(other, i, f), b + v * load_wide(other, j, f)
            c, d = c + v * load_wide(other, k, f), d + v * load_wide(other, m, f)
        a, b = splat_wide(e_i * total(a) - t_i), splat_wide(e_j * total(b) - t_j)
        c, d = splat_wide(e_k * total(c) - t_k), splat_wide(e_m * total(d) - t_m)
        for f in range(0, width, WIDE_LANES):
            sums = (
                load_wide(scratch, _PRODUCT, f)
                + a * load_wide(other, i, f)
                + b * load_wide(other, j, f)
            )
            store(
                scratch, _PRODUCT, f, sums + c * load_wide(other, k, f) + d * load_wide(other, m, f)
            )


@inlined
def _liking(
    X: Rows, alpha: np.float32, entry: int, stop: int, target: np.float32
) -> tuple[int, np.float32, np.float32]:
    """An entry's column, e, and `target` × (1 + e) π. Past the end of the row both are 0."""
    if entry < stop:
        x, one = X.values[entry], np.float32(1)
        return X.columns[entry], alpha * x, target * (one + alpha * x) * min(x / _FULL_LIKING, one)
    return X.columns[stop - uint64(1)], np.float32(0), np.float32(0)
