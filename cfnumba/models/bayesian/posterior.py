"""What is kept of the chain's draws, and what follows from it: error bars, new vectors, reasons.

A *sample* is the mean of the draws in one stretch of the chain. Within a stretch the factors barely
rotate, so they can be averaged before they are multiplied. A few such samples predict as well as
all the draws would, and far better than a few draws.
"""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats
from cfnumba.jit.compiling import kernel
from cfnumba.jit.simd import aligned_zeros
from cfnumba.jit.sparse import Indices, Rows, span
from cfnumba.models.bayesian import gibbs_kernels as gibbs
from cfnumba.models.bayesian.chain import share_out, width_for
from cfnumba.models.core.model import FEATURE_TERM, Contribution
from cfnumba.progress import batches

# One sweep in so many is discarded, from the start.
_BURN_IN_SHARE = 5
# Bounds the temporary arrays.
_FACTORS_PER_BATCH = 1 << 21


class Posterior(NamedTuple):
    """What is known of each user's vector, or of each item's."""

    biases: Floats
    factors: Floats
    """Rows × samples × factors."""
    variances: Floats
    """What the means leave out, for the bias and then each factor."""


class Averages:
    """Running means of named values. During the burn-in they hold only the latest draw."""

    def __init__(self, n_sweeps: int, most_samples: int) -> None:
        self._burn_in = n_sweeps // _BURN_IN_SHARE
        self._n_kept = n_sweeps - self._burn_in
        self.n_samples = min(most_samples, self._n_kept)

    def begin_sweep(self, sweep: int) -> None:
        """Sweeps are counted from 1."""
        position = sweep - 1 - self._burn_in
        if position <= 0:
            self._lengths: list[int] = []
            self._totals: dict[str, Any] = defaultdict(float)
            self._stretches: list[dict[str, Any]] = []
        if max(position, 0) * self.n_samples // self._n_kept == len(self._lengths):
            self._lengths.append(0)
            self._stretches.append(defaultdict(float))
        self._lengths[-1] += 1

    def add_overall(self, **values: Any) -> None:
        for name, value in values.items():
            self._totals[name] += value

    def add_by_stretch(self, **values: Floats) -> None:
        for name, value in values.items():
            self._stretches[-1][name] += value

    def mean(self, name: str) -> Any:
        return self._totals[name] / sum(self._lengths)

    def samples(self, name: str) -> Floats:
        """Rows × samples × components."""
        means = np.stack([sums[name] for sums in self._stretches], axis=1)
        means /= np.array(self._lengths, dtype=np.float32)[:, np.newaxis]
        return means

    def posterior(self, vectors: str, squares: str) -> Posterior:
        samples = self.samples(vectors)
        shares = np.array(self._lengths, dtype=np.float32) / sum(self._lengths)
        biases = np.einsum("rs,s->r", samples[:, :, 0], shares)
        kept_squares = np.einsum("rsk,rsk,s->rk", samples, samples, shares)
        kept_squares[:, 0] = biases**2
        variances = (self.mean(squares) - kept_squares).clip(min=0)
        return Posterior(biases, samples[:, :, 1:].copy(), variances)


def score_variances(
    users: Posterior, user_codes: Codes, items: Posterior, item_codes: Codes
) -> Doubles:
    """The variance of b_u + b_i + p_u · q_i for each pair.

    It is that between the samples, plus that within one, whose components count as independent.
    """
    unknown_user = _stranger_variances(users, user_codes)
    unknown_item = _stranger_variances(items, item_codes)
    variances = np.empty(len(user_codes))
    for part in batches("Spread", len(variances), _FACTORS_PER_BATCH // users.factors[0].size):
        p, of_user = _look_up(users, user_codes[part], unknown_user)
        q, of_item = _look_up(items, item_codes[part], unknown_item)
        between = np.einsum("nsk,nsk->ns", p, q).var(axis=1)
        of_p, of_q = of_user[:, 1:], of_item[:, 1:]
        within = of_p * _mean_squares(q) + of_q * _mean_squares(p) + of_p * of_q
        variances[part] = of_user[:, 0] + of_item[:, 0] + between + within.sum(axis=1)
    return variances


def _stranger_variances(known: Posterior, asked: Codes) -> Doubles | float:
    """A stranger might be any of those that are known."""
    if UNKNOWN not in asked:
        return 0.0
    squares = np.column_stack([known.biases**2, _mean_squares(known.factors)])
    return (squares + known.variances).mean(axis=0, dtype=np.float64)


def _look_up(known: Posterior, codes: Codes, stranger: Doubles | float) -> tuple[Floats, Floats]:
    factors, variances = known.factors[codes], known.variances[codes]
    factors[codes == UNKNOWN], variances[codes == UNKNOWN] = 0, stranger
    return factors, variances


def _mean_squares(factors: Floats) -> Floats:
    return np.einsum("nsk,nsk->nk", factors, factors) / factors.shape[1]


def given_columns(
    targets: Rows,
    columns: Posterior,
    prior: gibbs.Prior,
    row_reliabilities: Floats,
    column_noise_variances: Floats,
) -> Posterior:
    """For each row of `targets`, the mean of its vector given each sample of the columns.

    Rows are users and columns items, or the other way round. The prior has a mean for each sample.
    """
    # Only the columns that are met, so that the cost follows the targets.
    met, places = np.unique(targets.columns, return_inverse=True)
    targets = targets._replace(columns=places.astype(np.uint32))
    columns = Posterior(*(each.take(met, 0) for each in columns))
    (n_rows, n_samples, size), n_columns = prior.means.shape, len(met)
    # The doubt about a column's vector counts as more noise in its ratings.
    row_squares = np.concatenate([[1], 1 / prior.precisions[1:]], dtype=np.float32)
    doubt = np.einsum("ik,k->i", columns.variances, row_squares)
    column_reliabilities = 1 / (doubt + column_noise_variances[met])

    own = gibbs.Draw(aligned_zeros(n_rows, width_for(size)), np.sqrt(row_reliabilities))
    given = gibbs.Draw(aligned_zeros(n_columns, width_for(size)), np.sqrt(column_reliabilities))
    given.values[:, 0] = columns.biases
    no_noise = gibbs.Gaussians(np.zeros((n_rows, size), dtype=np.float32), 0.0)
    biases = np.zeros(n_rows, dtype=np.float32)
    factors = np.empty((n_rows, n_samples, size - 1), dtype=np.float32)
    calls = share_out(targets.starts, size)
    for sample in range(n_samples):
        of_sample = prior._replace(means=prior.means[:, sample].copy())
        given.values[:, 1:size] = columns.factors[:, sample]
        for parts in calls:
            gibbs.draw_vectors(targets, own, given, of_sample, no_noise, parts)
        biases += own.values[:, 0] / n_samples
        factors[:, sample] = own.values[:, 1:size]

    # Each component's variance, given the others.
    precisions = np.repeat(row_reliabilities, np.diff(targets.starts))
    precisions *= column_reliabilities[targets.columns] * ~np.isnan(targets.values)
    column_squares = np.ones((n_columns, size), dtype=np.float32)
    column_squares[:, 1:] = _mean_squares(columns.factors)
    evidence = weighted_sums(targets._replace(values=precisions), column_squares)
    return Posterior(biases, factors, 1 / (prior.precisions + evidence))


def end_to_end(factors: Floats) -> Floats:
    """Each row's samples as one vector, whose products are sums over the samples."""
    return factors.reshape(len(factors), -1)


def weighted_sums(rows: Rows, vectors: Floats) -> Floats:
    """For each row, Σ value × the column's vector, which may have any shape."""
    sums = np.zeros((len(rows.starts) - 1, *vectors.shape[1:]), dtype=np.float32)
    width = math.prod(vectors.shape[1:])
    _add_vectors(rows, vectors.reshape(len(vectors), width), sums.reshape(len(sums), width))
    return sums


@kernel
def _add_vectors(rows: Rows, vectors: Floats, sums: Floats) -> None:
    for row in range(len(sums)):
        for entry in span(rows, row):
            total, vector = sums[row], vectors[rows.columns[entry]]
            for f in range(len(total)):
                total[f] += rows.values[entry] * vector[f]


class Split(NamedTuple):
    """A vector of samples × components, as the part a_f v_f of each feature, and the rest."""

    parts: dict[str, Floats]
    rest: Doubles

    @classmethod
    def of(cls, known: Posterior, regression: Floats, code: int) -> "Split":
        """With no parts yet."""
        vector = np.insert(known.factors[code], 0, known.biases[code], axis=1)
        return cls({}, (regression[0] if code == UNKNOWN else vector).astype(np.float64))

    def by_features(self, row: csr_array, names: list[str], vectors: Floats) -> "Split":
        found = zip(row.indices, row.data, strict=True)
        parts = {FEATURE_TERM + names[f]: value * vectors[f] for f, value in found}
        return Split(parts, self.rest - sum(parts.values()))


def reasons(user: Split, item: Split, sources: Indices, implicit: Floats) -> list[Contribution]:
    """The terms of b_u + b_i + p_u · q_i.

    `implicit` has the part |N(u)|^-½ y_j of the user's vector for each of their `sources` j.
    The item's features meet the whole user, and the user's parts meet only the rest of the item.
    """
    p, q = user.rest + sum(user.parts.values()), item.rest

    def product(left: Floats | Doubles, right: Doubles) -> Doubles:
        return np.einsum("...sk,sk->...", left[..., 1:], right[:, 1:]) / len(right)

    terms = [
        Contribution(name, own[:, 0].mean() + product(own, other))
        for parts, other in ((item.parts, p), (user.parts, q))
        for name, own in parts.items()
    ]
    terms += [Contribution("user bias", user.rest[:, 0].mean())]
    terms += [Contribution("item bias", q[:, 0].mean())]
    shares = product(implicit, q)
    terms += [Contribution("factors", float(product(user.rest, q) - shares.sum()))]
    by_item = zip(shares.tolist(), sources.tolist(), strict=True)
    return terms + [Contribution("implicit factors", *each) for each in by_item if each[0]]
