"""Dense algebra whose bits depend on no thread count.

BLAS cuts up its work by the number of its threads, and so rounds by it. Here it gets one thread,
and ours share out blocks whose size is fixed.
"""

import numpy as np
from scipy import linalg

from cfnumba.arrays import Doubles, Floats
from cfnumba.jit.sparse import Rows
from cfnumba.jit.threads import on_threads, one_blas_thread, slices
from cfnumba.models.lists.sparse import n_rows, owners
from cfnumba.models.neighbors.similarities import gram_matrix
from cfnumba.progress import batches

# The sizes of blocks: large enough for BLAS to run at full speed, and small enough to share out.
_SWEPT = 256
_BAND = 512
_TALL_BLOCK = 2048
_QUICK_PRODUCT = 4e9
"""Operations, which take a fraction of a second."""


def inner_products(left: Floats, right: Floats) -> Doubles:
    """`left`ᵀ · `right`, for tall matrices."""
    total = np.zeros((left.shape[1], right.shape[1]))
    for part in on_threads(lambda rows: left[rows].T @ right[rows], slices(len(left), _TALL_BLOCK)):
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

    on_threads(multiply, slices(len(tall), _TALL_BLOCK))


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

    on_threads(eliminate, slices(len(matrix), _BAND)[::-1])
    multiply_in_place(column, root)
    matrix[block, : block.start] = column[: block.start].T
    matrix[block.start :, block] = column[block.start :]
    matrix[block, block] = -root.T @ root
