"""Dense algebra whose bits depend on no thread count.

BLAS cuts up its work by the number of its threads, and so rounds by it. Here it gets one thread,
and ours share out blocks whose size is fixed.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
from scipy import linalg
from threadpoolctl import ThreadpoolController

from cfnumba.arrays import Doubles, Floats
from cfnumba.jit.shares import on_threads, slices
from cfnumba.jit.sparse import Rows
from cfnumba.models.lists.sparse import n_rows, owners
from cfnumba.models.neighbors.similarities import gram_matrix
from cfnumba.progress import batches

_SWEPT = 256
_BAND = 512
_TALL_BLOCK = 2048
_QUICK_PRODUCT = 4e9

_libraries = cache(ThreadpoolController)
_lock = threading.Lock()
_limit = ExitStack()
_n_holders = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so it stays until the last of its holders is done."""
    global _n_holders
    with _lock:
        if _n_holders == 0:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _n_holders += 1
    try:
        yield
    finally:
        with _lock:
            _n_holders -= 1
            if _n_holders == 0:
                _limit.close()


def inner_products(left: Floats, right: Floats) -> Doubles:
    """`left`ᵀ · `right`, for tall matrices."""
    total = np.zeros((left.shape[1], right.shape[1]))
    blocks = slices(len(left), _TALL_BLOCK)
    with one_blas_thread():
        for part in on_threads(lambda rows: left[rows].T @ right[rows], blocks):
            total += part
    return total


def gram(X: Rows, n_columns: int) -> Floats:
    """XᵀX. A small X is written out densely, which spares the compiling of a large kernel."""
    if n_rows(X) * n_columns * max(n_columns, _BAND) > _QUICK_PRODUCT:
        return gram_matrix(X, n_columns)
    dense = np.zeros((n_rows(X), n_columns), dtype=np.float32)
    dense[owners(X), X.columns] = X.values
    with one_blas_thread():
        return dense.T @ dense


def multiply_in_place(tall: Floats, square: Doubles) -> None:
    """Replace `tall` by `tall` · `square`."""
    factor = square.astype(np.float32)

    def multiply(rows: slice) -> None:
        tall[rows] = tall[rows] @ factor

    with one_blas_thread():
        list(on_threads(multiply, slices(len(tall), _TALL_BLOCK)))


def eigenpairs(symmetric: Doubles) -> tuple[Doubles, Doubles]:
    """The eigenvalues, highest first, and the eigenvectors as columns."""
    with one_blas_thread():
        values, vectors = np.linalg.eigh(symmetric)
    return values[::-1], vectors[:, ::-1]


def invert_in_place(matrix: Floats) -> None:
    """Invert a positive definite matrix in n³ operations, or raise `LinAlgError`.

    This is Gauss-Jordan elimination in its symmetric form, the sweep operator, a block at a time.
    Sweeping every block leaves minus the inverse in the lower triangle.
    """
    with one_blas_thread():
        for block in batches("Inverting", len(matrix), _SWEPT):
            _sweep(matrix, block)
    for rows in slices(len(matrix), _SWEPT):
        matrix[rows, : rows.stop] *= -1
        matrix[: rows.start, rows] = matrix[rows, : rows.start].T


def _sweep(matrix: Floats, block: slice) -> None:
    cholesky = linalg.cholesky(matrix[block, block].astype(np.float64), lower=True)
    root = linalg.lapack.dtrtri(cholesky, lower=True)[0].astype(np.float32)
    column = np.vstack([matrix[block, : block.start].T, matrix[block.start :, block]])
    multiply_in_place(column, root.T)

    def eliminate(rows: slice) -> None:
        for columns in slices(rows.stop, _BAND):
            matrix[rows, columns] -= column[rows] @ column[columns].T

    list(on_threads(eliminate, slices(len(matrix), _BAND)[::-1]))
    multiply_in_place(column, root)
    matrix[block, : block.start] = column[: block.start].T
    matrix[block.start :, block] = column[block.start :]
    matrix[block, block] = -root.T @ root
