"""How much the data has to teach, which the automatic settings follow.

A model fits noise as readily as taste, and the defaults were chosen on star ratings. So
each measure here compares the data with stars, which get 1. They read the baseline's residuals d,
for the most active users only, since it is their weights that move furthest.
"""

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats, Integers
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.core.vectors import all_dots

_MOST_USERS, _MOST_ITEMS = 512, 256
_LEAST_SHARE = 0.01

# What star ratings show, with a margin so that they all get the full share.
_STARS_BIAS_TO_NOISE = 0.5
_STARS_SQUARED_CORRELATION, _STARS_DENSITY = 0.004, 30
_STARS_CORRELATION_IN_TIME = 0.015
_STARS_KURTOSIS = 8.0

_RUN_LENGTH = 6


class Signals:
    """The measures, for the data that `baseline` was fitted on."""

    def __init__(self, baseline: Baseline) -> None:
        self.baseline, self.feedback = baseline, baseline.feedback_
        owners, entries = self.feedback.entries_of(
            _largest(np.diff(self.feedback.starts), _MOST_USERS)
        )
        rated = ~np.isnan(self.feedback.values[entries])
        self.owners, self.entries = owners[rated], entries[rated]
        residuals = baseline.residuals(self.entries)
        self.noise = _mean_square(residuals)
        self.d = residuals / np.float32(self.noise**0.5 or 1)

    def biases(self) -> float:
        """The variance that the biases explain, over what they leave. Prices get far over 1."""
        explained = _mean_square(self.baseline.user_biases_, np.diff(self.feedback.starts))
        explained += _mean_square(self.baseline.item_biases_, self.baseline.item_counts_)
        ratio = explained / self.noise / _STARS_BIAS_TO_NOISE if self.noise else 1.0
        return max(ratio, _LEAST_SHARE)

    def taste(self) -> float:
        """Up to 1, by the mean squared correlation between the most rated items.

        That is the mean of d_ui d_uj d_vi d_vj over two users who both rated two items, which is
        0 for independent noise. The denser the data, the less of it is enough to learn from.
        """
        d = self._by_popular_item()
        rated = (d != 0).astype(np.float32)
        products, counts = _pair_sums(d) ** 2 - _pair_sums(d * d), _pair_sums(rated)
        n = np.sum(counts * (counts - 1))
        # Where too few users share items to tell, weak biases are the best sign of weak tastes.
        guess = min(self.biases(), 1.0) ** 2
        if n == 0:
            return self._share(guess)
        # What is left of a bias correlates all of its ratings alike, and is no taste.
        found = products.sum() / n - _common(d, rated) ** 2 - _common(d.T, rated.T) ** 2
        enough = _STARS_SQUARED_CORRELATION * min(_STARS_DENSITY / self.feedback.density, 1)
        variance = 2 * max(np.sum(products**2), 2 * n) / n**2
        trust = 1 / (1 + 2 * variance / _STARS_SQUARED_CORRELATION**2)
        return self._share(trust * found / enough + (1 - trust) * guess)

    def time(self) -> float:
        """Up to 1, by how much more a user's ratings agree when they are close in time."""
        assert self.feedback.times is not None
        d = self.d[np.lexsort((self.feedback.times[self.entries], self.owners))].astype(np.float64)
        places = np.arange(len(d)) - np.searchsorted(self.owners, self.owners)
        runs = np.cumsum(places % _RUN_LENGTH == 0)
        gain = _products_with_others(d, runs) - _products_with_others(d, self.owners)
        return self._share(gain.sum() / max(len(d), 1) / _STARS_CORRELATION_IN_TIME)

    def tails(self) -> float:
        """From 1 up, by the kurtosis of the residuals."""
        return max(_mean_square(self.d**2) / _STARS_KURTOSIS, 1)

    def _share(self, strength: float) -> float:
        """Under heavy tails a few ratings make up all of a signal, so it counts for less. It is
        squared because half the signal is much less than half as easy to learn."""
        return max(float(np.clip(strength / self.tails(), 0, 1)) ** 2, _LEAST_SHARE)

    def _by_popular_item(self) -> Floats:
        """d as items × users, with 0 for no rating."""
        items = _largest(self.baseline.item_counts_, _MOST_ITEMS)
        places = np.full(self.feedback.n_items, UNKNOWN)
        places[items] = np.arange(len(items))
        d = np.zeros((len(items) + 1, self.owners.max(initial=0) + 1), dtype=np.float32)
        d[places[self.feedback.item_codes[self.entries]], self.owners] = self.d
        return d[:-1]


def _largest(sizes: Integers, n: int) -> Codes:
    return np.argsort(-sizes, kind="stable")[:n].astype(np.int32)


def _mean_square(values: Floats, counts: Integers | None = None) -> float:
    squares = np.square(values, dtype=np.float64)
    return float(np.average(squares, weights=counts)) if len(values) else 0.0


def _pair_sums(rows: Floats) -> Doubles:
    """The product of each two different rows."""
    zeros = np.zeros(len(rows), dtype=np.float32)
    sums = all_dots(rows, zeros, rows, zeros).astype(np.float64)
    np.fill_diagonal(sums, 0)
    return sums


def _common(d: Floats, rated: Floats) -> float:
    """The mean product of two residuals in one row."""
    sums, sizes = d.sum(axis=1, dtype=np.float64), rated.sum(axis=1, dtype=np.float64)
    return float((np.sum(sums**2) - np.sum(d * d)) / np.sum(sizes * (sizes - 1)))


def _products_with_others(d: Doubles, groups: Integers) -> Doubles:
    """Each residual times the mean of the others in its group."""
    others = np.bincount(groups, d)[groups] - d
    return d * others / np.maximum(np.bincount(groups)[groups] - 1, 1)
