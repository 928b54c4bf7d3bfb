"""What to expect of a user or item before any rating, from its features and from all the others.

The chain's prior is no guide here. Most of it is the sum over the raters, which a new item lacks,
and which has taken up much of what the features would tell. So the fitted vectors are regressed on
the features alone. A *regression* is (1 + features) × samples × components, intercept first.
"""

import numpy as np

from cfnumba.arrays import Codes, Doubles, Floats, Integers
from cfnumba.data.feature_rows import FeatureRows
from cfnumba.models.bayesian.posterior import Posterior, weighted_sums
from cfnumba.models.core.feature_ridge import fit_ridge

# The share of coming ratings that are taken to be of new arrivals.
_ARRIVALS = 0.01


def likeness(counts: Integers) -> Doubles:
    """How much each row, which has so many entries, stands for the unrated one of a coming rating.

    That is either a new arrival, as popular as any, or one so obscure that training missed it. The
    latter are like the rows that were met just once, and as frequent (Good, 1953).
    """
    weights = (counts == 1) + _ARRIVALS * counts
    return weights / weights.sum()


def regress(known: Posterior, features: FeatureRows | None, counts: Integers) -> Floats:
    """With no features it has no rows."""
    _, n_samples, n_factors = known.factors.shape
    if features is None:
        return np.empty((0, n_samples, 1 + n_factors), dtype=np.float32)
    regression = np.empty((1 + len(features.names), n_samples, 1 + n_factors), dtype=np.float32)
    biases, factors = (fit_ridge(features, each, likeness(counts)) for each in known[:2])
    regression[:, :, 0] = np.append(biases.intercept, biases.coefficients)[:, np.newaxis]
    regression[0, :, 1:], regression[1:, :, 1:] = factors.intercept, factors.coefficients
    return regression


def expected(regression: Floats, features: FeatureRows | None, codes: Codes) -> Floats:
    """Rows × samples × components. A row with no features gets zeros, as a stranger does."""
    if features is None:
        return np.zeros((len(codes), *regression.shape[1:]), dtype=np.float32)
    rows = features.matrix[codes]
    means = weighted_sums(rows, regression[1:])
    means[np.diff(rows.indptr) > 0] += regression[0]
    return means


def spread(
    known: Posterior, regression: Floats, features: FeatureRows | None, counts: Integers
) -> Floats:
    """Each component's variance around what is `expected`."""
    met = np.flatnonzero(counts).astype(np.int32)
    misses = expected(regression, features, met)
    misses[:, :, 0] -= known.biases[met, np.newaxis]
    misses[:, :, 1:] -= known.factors[met]
    squares = np.einsum("rsk,rsk->rk", misses, misses) / misses.shape[1] + known.variances[met]
    return np.einsum("rk,r->k", squares, likeness(counts[met])).astype(np.float32)


def fill_unrated(
    known: Posterior, regression: Floats, features: FeatureRows | None, counts: Integers
) -> None:
    """Give each row that has no entries what is expected of it."""
    if len(unrated := np.flatnonzero(counts == 0).astype(np.int32)):
        means = expected(regression, features, unrated)
        known.biases[unrated], known.factors[unrated] = means[:, 0, 0], means[:, :, 1:]
        known.variances[unrated] = spread(known, regression, features, counts)
