"""Folding users in: the mean of each one's vector, given each sample of the items."""

from typing import TYPE_CHECKING

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.jit.simd import aligned_zeros
from cfnumba.jit.sparse import Rows
from cfnumba.models.bayesian.chain import entry_matrix
from cfnumba.models.bayesian.gibbs_kernels import Prior, Step, Vectors, draw_vectors
from cfnumba.models.bayesian.side import share_out, sum_norms, width_for
from cfnumba.models.bayesian.spread import mean_squares
from cfnumba.progress import batches

if TYPE_CHECKING:
    from cfnumba.models.bayesian.bayesian_svdpp import BayesianSVDpp


def fold_in_users(model: "BayesianSVDpp", users: Codes) -> None:
    """Set these users' rows. Noise levels and time biases stay as they are."""
    rows, (n_items, n_samples, size) = _rows_of(model, users), model.implicit_vectors_.shape
    user_precisions, item_precisions = np.exp(-model.user_noise_[users]), 1 / _item_noise(model)
    own = Vectors(aligned_zeros(len(users), width_for(size)), np.sqrt(user_precisions))
    items = Vectors(aligned_zeros(n_items, width_for(size)), np.sqrt(item_precisions))
    items.values[:, 0] = model.item_biases_
    to_the_mean = Step(np.zeros((len(users), size), dtype=np.float32), 0.0)
    touched = entry_matrix(rows, n_items, np.ones_like(rows.values))
    model.user_biases_[users] = 0
    for part in batches("Folding in", n_samples, 1):
        sums = touched @ model.implicit_vectors_[:, part.start]
        prior = Prior(sums * sum_norms(rows.starts)[:, np.newaxis], model.user_precisions_)
        items.values[:, 1:size] = model.item_factors_[:, part.start]
        for parts in share_out(rows.starts, size):
            draw_vectors(rows, own, items, prior, to_the_mean, parts)
        model.user_biases_[users] += own.values[:, 0] / n_samples
        model.user_factors_[users, part.start] = own.values[:, 1:size]
    precisions = np.repeat(user_precisions, np.diff(rows.starts)) * item_precisions[rows.columns]
    model.user_variances_[users] = _variances(model, rows, precisions * ~np.isnan(rows.values))


def _item_noise(model: "BayesianSVDpp") -> Floats:
    """The noise variance of a rating of each item. The doubt about its vector counts as noise."""
    weights = np.concatenate([[1], 1 / model.user_precisions_[1:]], dtype=np.float32)
    doubt = np.einsum("ik,k->i", model.item_variances_, weights)
    return doubt + np.float32(model.noise_variance_) * np.exp(model.item_noise_)


def _rows_of(model: "BayesianSVDpp", users: Codes) -> Rows:
    """These users' standardised ratings, less their time biases."""
    feedback = model.feedback_
    owners, entries = feedback.entries_of(users)
    items = feedback.item_codes[entries]
    times = None if feedback.times is None else feedback.times[entries]
    targets = model._standardized(feedback.values[entries])
    for biases, _ in model._time_terms(Pairs(users[owners], items.view(np.int32), times)):
        targets -= biases
    return Rows(np.searchsorted(owners, np.arange(len(users) + 1)), items, targets)


def _variances(model: "BayesianSVDpp", rows: Rows, precisions: Floats) -> Floats:
    """Each component's variance given the others, from the noise `precisions` of the entries."""
    squares = np.insert(mean_squares(model.item_factors_), 0, 1, axis=1)
    return 1 / (model.user_precisions_ + entry_matrix(rows, len(squares), precisions) @ squares)
