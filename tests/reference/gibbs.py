"""The conditional distributions of the Gibbs sweep, literally and in float64.

`ratings` is a dense matrix with NaN for no rating, and a vector is a bias and then the factors.
"""

import numpy as np


def relaxed(old, mean, scatter, relaxation):
    return mean + relaxation * (old - mean) + scatter


def row_equations(ratings, noise_precisions, others):
    """XᵀTX and XᵀT(r − b) for one row, where X holds a one and each column's factors."""
    matrix, right = np.zeros((others.shape[1],) * 2), np.zeros(others.shape[1])
    for rating, precision, other in zip(ratings, noise_precisions, others, strict=True):
        if not np.isnan(rating):
            features = np.array([1.0, *other[1:]])
            matrix += precision * np.outer(features, features)
            right += precision * (rating - other[0]) * features
    return matrix, right


def draw_vector(old, equations, prior_mean, prior_precisions, noise, relaxation):
    matrix = equations[0] + np.diag(prior_precisions)
    mean = np.linalg.solve(matrix, equations[1] + prior_precisions * prior_mean)
    return relaxed(old, mean, np.linalg.solve(np.linalg.cholesky(matrix).T, noise), relaxation)


def sum_weights(touched):
    """|N(u)|^-½ where j is in N(u), and 0 elsewhere or where it is alone there."""
    counts = touched.sum(axis=1, keepdims=True)
    return touched * (counts > 1) / np.sqrt(np.maximum(counts, 1))


def draw_sum(y, vectors, weights, precisions, y_precisions, noise, relaxation):
    y = y.astype(float)
    for j, k in np.ndindex(y.shape):
        without_j = vectors[:, k] - weights @ y[:, k] + weights[:, j] * y[j, k]
        precision = y_precisions[k] + precisions[k] * np.sum(weights[:, j] ** 2)
        mean = precisions[k] * (weights[:, j] @ without_j) / precision
        y[j, k] = relaxed(y[j, k], mean, noise[j, k] / np.sqrt(precision), relaxation)
    return y


def draw_group_biases(biases, groups, errors, noise_precisions, prior_precision, noise, relaxation):
    drawn = np.empty(len(biases))
    for group, old in enumerate(biases):
        own = groups == group
        precision = prior_precision + noise_precisions[own].sum()
        mean = noise_precisions[own] @ (errors[own] + old) / precision
        drawn[group] = relaxed(old, mean, noise[group] / np.sqrt(precision), relaxation)
    return drawn


def errors(ratings, rows, columns):
    return ratings - rows[:, :1] - columns[:, 0] - rows[:, 1:] @ columns[:, 1:].T


def user_posterior(ratings, noise_precisions, items, precisions, sums):
    """The mean and covariance of all the users' vectors, with y, v and the mean bias summed out.

    `sums` has the users' inputs and the precisions of y, and then the same for features and v.
    """
    n_users, size = len(ratings), len(precisions)
    prior = (
        np.kron(np.eye(n_users), np.diag(1 / precisions))
        + sum(np.kron(inputs @ inputs.T, np.diag(1 / own)) for inputs, own in sums)
        + np.kron(np.ones((n_users, n_users)), np.diag(np.arange(size) == 0))
    )
    matrix, right = np.linalg.inv(prior), np.zeros(n_users * size)
    for user in range(n_users):
        own = slice(user * size, (user + 1) * size)
        block, right[own] = row_equations(ratings[user], noise_precisions[user], items)
        matrix[own, own] += block
    return np.linalg.solve(matrix, right), np.linalg.inv(matrix)
