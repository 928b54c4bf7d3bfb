"""From sums to weights: what is summed over the columns that two vectors share, and its use.

With a and b the two vectors' values, the sums are a `total`, the number n of such columns, Σa² and
Σb². Walks and tiles both add them in float32 by rising column, and so agree to the bit.
"""

from typing import NamedTuple

import numpy as np

from cfnumba.arrays import Doubles
from cfnumba.jit.compiling import inlined, kernel
from cfnumba.jit.sparse import Offsets, Rows, span

# The forms of a measure, grouped by their sums, so that a kernel can tell a group by its range.
# A bare cosine has no shrinkage or least support.
DOT_PRODUCT, BARE_COSINE = 0, 1  # Σab
COSINE, JACCARD, MEAN_PRODUCT = 2, 3, 4  # Σab and n
EUCLIDEAN, MSD = 5, 6  # Σ(a − b)² and n
MEAN_DIFFERENCE = 7  # Σ(a − b) and n. The weight is n, and the pair also has the mean.
CORRELATION = 8  # Σab, n, Σa² and Σb²
N_SUMS = (1, 1, 2, 2, 2, 2, 2, 2, 4)

NO_NEIGHBOR = np.float32(-np.inf)

# A cosine this near to 0, or a correlation this near to ±1, is exactly that but for rounding.
_ROUNDING = 5e-7


class Measure(NamedTuple):
    form: int
    shrinkage: float = 0.0
    min_support: int = 1
    """At least 1."""
    floor: float = 0.0
    """A weight counts if it is above this and is not 0."""
    prior: float = 0.0
    """What a `MEAN_PRODUCT` is shrunk towards. The others are shrunk towards 0."""


def n_planes(form: int) -> int:
    """A pair has a weight, and may have a mean difference too."""
    return 2 if form == MEAN_DIFFERENCE else 1


@inlined
def weigh(
    measure: Measure, form: int, total: float, n: float, size: float, other_size: float
) -> tuple[np.float32, bool | np.bool_]:
    """A pair's weight, top / bottom × n / (n + shrinkage), and whether they are neighbours.

    A size is a norm; for `JACCARD` a number of entries; for `CORRELATION` Σa² or Σb².
    """
    if form == DOT_PRODUCT:
        return np.float32(total), True
    if form == MEAN_PRODUCT:
        mean = (total + measure.shrinkage * measure.prior) / (n + measure.shrinkage)
        return np.float32(mean), n > 0
    if form == EUCLIDEAN:
        top, bottom = 1.0, 1 + np.sqrt(total)
    elif form == MSD:
        top, bottom = n, n + total
    elif form == JACCARD:
        top, bottom = n, size + other_size - n
    elif form == MEAN_DIFFERENCE:
        top, bottom = n, 1.0
    elif form == CORRELATION:
        bottom = np.sqrt(size * other_size)
        top = total if abs(total) < (1 - _ROUNDING) * bottom else np.copysign(bottom, total)
    else:
        top, bottom = total, size * other_size
    weight = np.float32(top * n / (bottom * (n + measure.shrinkage)))
    least = _ROUNDING * bottom if form <= COSINE or form == CORRELATION else 0.0
    is_enough = (abs(top) > least) & (weight > np.float32(measure.floor))
    return weight, is_enough & (n >= measure.min_support)


class Moments(NamedTuple):
    """For each vector, the number of its values, their sum and the sum of their squares."""

    counts: Doubles
    totals: Doubles
    squares: Doubles
    steps: Doubles
    """The entries in its columns, which a walk passes."""

    @classmethod
    def of_rows(cls, rows: Rows, column_sizes: Offsets) -> "Moments":
        sums = np.zeros((len(rows.starts) - 1, 4))
        _sum_vectors(rows, True, column_sizes, sums)
        return cls(*sums.T.copy())

    @classmethod
    def of_columns(cls, rows: Rows, n_columns: int) -> "Moments":
        sums = np.zeros((n_columns, 4))
        _sum_vectors(rows, False, np.diff(rows.starts), sums)
        return cls(*sums.T.copy())

    def sizes(self, form: int) -> Doubles:
        return self.counts if form == JACCARD else np.sqrt(self.squares)


@kernel
def _sum_vectors(rows: Rows, are_rows: bool, crossing_sizes: Offsets, sums: Doubles) -> None:
    for row in range(len(rows.starts) - 1):
        for entry in span(rows, row):
            value, column = np.float64(rows.values[entry]), np.int64(rows.columns[entry])
            vector, crossing = (row, column) if are_rows else (column, row)
            if not np.isnan(value):
                sums[vector, 0] += 1
                sums[vector, 1] += value
                sums[vector, 2] += value * value
                sums[vector, 3] += crossing_sizes[crossing]
