"""What to expect of a user or item before any rating, from its features and from all the others.

The chain's prior is no guide here. Most of it is the sum over the raters, which a new item lacks,
and which has taken up much of what the features would tell. So the fitted vectors are regressed on
the features alone. A *regression* is rows × samples × components. Its first row is a stranger's
vector, of whom nothing is known. Given features, the intercept and a row for each of them follow.
"""

import numpy as np

from cfnumba.arrays import Codes, Doubles, Floats, Integers
from cfnumba.data.feature_rows import FeatureRows
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.models.bayesian.posterior import Posterior, end_to_end
from cfnumba.models.core.cold_start import guesses, has_features, regress
from cfnumba.models.core.vectors import paired_dots

# The share of coming ratings that are taken to be of new arrivals.
_ARRIVALS = 0.01
# A user's choice bias is shrunk as by this many further entries.
_CHOICE_SHRINKAGE = 5


def _likeness(counts: Integers) -> Doubles:
    """How much each row, which has so many entries, stands for the unrated one of a coming rating.

    That is either a new arrival, as popular as any, or one so obscure that training missed it. The
    latter are like the rows that were met just once, and as frequent (Good, 1953).
    """
    weights = (counts == 1) + _ARRIVALS * counts
    return weights / weights.sum()


def regression_of(known: Posterior, features: FeatureRows | None, counts: Integers) -> Floats:
    weights, parts = _likeness(counts), []
    for targets in known.biases, known.factors:
        rows = [np.einsum("r...,r->...", targets, weights)[np.newaxis]]
        if features is not None:
            rows.append(regress(features, targets, weights))
        parts.append(np.concatenate(rows, dtype=np.float32))
    biases, factors = parts
    return np.insert(factors, 0, biases[:, np.newaxis], axis=2)


def expected(regression: Floats, features: FeatureRows | None, codes: Codes) -> Floats:
    """Rows × samples × components. A row with no features gets the stranger's vector."""
    if features is None:
        return regression[np.zeros_like(codes)]
    is_stranger = ~has_features(features, codes)[:, np.newaxis, np.newaxis]
    return guesses(regression[1:], features, codes) + is_stranger * regression[0]


def allow_for_choice(
    regression: Floats,
    features: FeatureRows | None,
    known: Posterior,
    others: Posterior,
    counts: Integers,
    met: tuple[Codes, Codes],
) -> None:
    """Raise the expected biases by the mean product that the expected factors miss.

    People choose what suits them, in ways that features don't show. `met` is a sample of the
    entries, as their codes among the `known` and among the `others`.
    """
    rows, places = np.unique(met[0], return_inverse=True)
    weights = _likeness(counts)[met[0]] / counts[met[0]]
    pairs, n_samples = Pairs(places.astype(np.int32), met[1].copy()), regression.shape[1]
    for intercept, given in enumerate([None, features] if features else [None]):
        misses = known.factors[rows] - expected(regression, given, rows)[:, :, 1:]
        products = paired_dots(end_to_end(misses), end_to_end(others.factors), pairs)
        regression[intercept, :, 0] += np.average(products, weights=weights) / n_samples


def choice_biases(
    feedback: Feedback, users: Posterior, items: Posterior, regression: Floats
) -> Floats:
    """How much better than others each user picks items that beat what is expected of them."""
    pairs, every = feedback.pairs(), np.arange(feedback.n_items, dtype=np.int32)
    means = expected(regression, feedback.item_features, every)
    misses = end_to_end(items.factors - means[:, :, 1:])
    gains = paired_dots(end_to_end(users.factors), misses, pairs) / means.shape[1]
    gains += (items.biases - means[:, 0, 0])[pairs.items]
    sums = np.bincount(pairs.users, gains - gains.mean(dtype=np.float64), feedback.n_users)
    return (sums / (np.diff(feedback.starts) + _CHOICE_SHRINKAGE)).astype(np.float32)


def spread(
    known: Posterior, regression: Floats, features: FeatureRows | None, counts: Integers
) -> Floats:
    """Each component's variance around what is `expected`."""
    met = np.flatnonzero(counts).astype(np.int32)
    misses = expected(regression, features, met)
    misses[:, :, 0] -= known.biases[met, np.newaxis]
    misses[:, :, 1:] -= known.factors[met]
    squares = np.einsum("rsk,rsk->rk", misses, misses) / misses.shape[1] + known.variances[met]
    return np.einsum("rk,r->k", squares, _likeness(counts[met])).astype(np.float32)


def fill_unrated(
    known: Posterior, regression: Floats, features: FeatureRows | None, counts: Integers
) -> None:
    """Give each row that has no entries what is expected of it."""
    if len(unrated := np.flatnonzero(counts == 0).astype(np.int32)):
        means = expected(regression, features, unrated)
        known.biases[unrated], known.factors[unrated] = means[:, 0, 0], means[:, :, 1:]
        known.variances[unrated] = spread(known, regression, features, counts)
