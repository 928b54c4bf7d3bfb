"""The graph between items, S = X̃ᵀX̃, which is never formed: its polynomials and eigenvectors."""

from typing import NamedTuple

import numpy as np
from numba import prange

from cfnumba.arrays import Doubles, Floats
from cfnumba.jit.compiling import kernel
from cfnumba.jit.simd import LANES, aligned_copy, aligned_zeros, load, store
from cfnumba.jit.sparse import Rows
from cfnumba.models.lists.dense import (
    eigenpairs,
    gram,
    inner_products,
    multiply_in_place,
    one_blas_thread,
)
from cfnumba.models.lists.sparse import PANEL, as_panel, n_rows, owners, panels, times_dense
from cfnumba.progress import batches

_ROUNDS = 4
_HIGHEST_ORDER = 8
_MOST_GAIN = 1000.0
"""How far a round may stretch one direction over another before float32 loses the other."""
_NO_EIGENVALUE = 1e-5


class Graph(NamedTuple):
    """X̃, by items and by users. The eigenvalues of S lie between 0 and 1."""

    by_item: Rows
    by_user: Rows

    def times(self, panel: Floats) -> Floats:
        """S · `panel`."""
        return times_dense(self.by_item, times_dense(self.by_user, panel))

    def filtered(self, x: Rows, coefficients: Doubles) -> Floats:
        """x Σ_k c_k T_k(I − 2S), as a panel, where T_k are Chebyshev's polynomials.

        Clenshaw's recurrence adds each term to the few cells where x isn't 0.
        """
        c, cells = coefficients.astype(np.float32), (x.columns, owners(x))
        current = as_panel(x._replace(values=c[-1] * x.values), n_rows(self.by_item))
        previous = aligned_zeros(*current.shape)
        for k in range(len(c) - 2, -1, -1):
            _next_term(previous, current, self.times(current), 2.0 if k else 1.0, 2.0)
            previous, current = current, previous
            current[cells] += c[k] * x.values
        return current

    def leading_eigenvectors(self, count: int) -> Floats:
        """As columns, with zeros in place of any whose eigenvalue is 0.

        In a large graph they are approximate: a few rounds of subspace iteration, in which a
        polynomial damps all that lies below the lowest eigenvalue found so far.
        """
        n_items = n_rows(self.by_item)
        width = subspace_width(count)
        if count == 0:
            return np.zeros((n_items, 0), dtype=np.float32)
        if n_items <= 2 * width:
            values, exact = eigenpairs(gram(self.by_user, n_items).astype(np.float64))
            vectors = exact.astype(np.float32)
        else:
            vectors = np.random.default_rng(0).standard_normal((n_items, width), np.float32)
            values = self._rotate_to_eigenvectors(vectors)
            for _ in batches("Finding eigenvectors", _ROUNDS, 1):
                self._damp_below(max(float(values[-1]), 0.01), vectors)
                values = self._rotate_to_eigenvectors(vectors)
        return np.ascontiguousarray(vectors[:, :count] * (values[:count] > _NO_EIGENVALUE))

    def _damp_below(self, top: float, vectors: Floats) -> None:
        """Multiply by T(I − 2S / `top`), which is within ±1 up to `top` and soars beyond it."""
        gain_per_order = np.arccosh(2 / min(top, 0.9) - 1)
        order = int(np.clip(np.arccosh(_MOST_GAIN) / gain_per_order, 2, _HIGHEST_ORDER))
        for part in panels(vectors.shape[1]):
            current, previous = aligned_copy(vectors[:, part]), aligned_zeros(len(vectors), PANEL)
            for k in range(order):
                _next_term(previous, current, self.times(current), 2.0 if k else 1.0, 2 / top)
                previous, current = current, previous
            vectors[:, part] = current

    def _rotate_to_eigenvectors(self, vectors: Floats) -> Doubles:
        """Rayleigh-Ritz: the best orthonormal eigenvectors within the span, and their values."""
        products = np.empty_like(vectors)
        for part in panels(vectors.shape[1]):
            products[:, part] = self.times(aligned_copy(vectors[:, part]))
        overlaps = inner_products(vectors, vectors)
        lengths = np.sqrt(overlaps.diagonal()).clip(1e-30)[:, np.newaxis]
        spreads, axes = eigenpairs(overlaps / lengths / lengths.T)
        whitening = axes / lengths * (spreads > 1e-6) / np.sqrt(spreads.clip(1e-6))
        with one_blas_thread():
            values, rotation = eigenpairs(
                whitening.T @ inner_products(vectors, products) @ whitening
            )
            multiply_in_place(vectors, whitening @ rotation)
        return values


def subspace_width(count: int) -> int:
    """A few more than are wanted, since the last ones converge slowly, in whole panels."""
    return (count + count // 16) // PANEL * PANEL + PANEL


@kernel
def _next_term(
    previous: Floats, current: Floats, product: Floats, factor: float, stretch: float
) -> None:
    """Replace `previous` by `factor` (`current` − `stretch` × `product`) − `previous`."""
    for row in prange(len(current)):
        for first in range(0, current.shape[1], LANES):
            z = load(current, row, first) - stretch * load(product, row, first)
            store(previous, row, first, factor * z - load(previous, row, first))
