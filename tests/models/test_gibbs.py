"""The Gibbs kernels against their literal conditionals, given the same random numbers."""

import numpy as np
import pytest

from cfnumba.jit.simd import LANES, aligned_zeros
from cfnumba.jit.sparse import Rows
from cfnumba.models.bayesian import gibbs_kernels as gibbs
from cfnumba.models.bayesian.chain import width_for
from tests.reference import gibbs as reference

N_ROWS, N_COLUMNS = 7, 150
PARTS = np.array([0, 2, 2, N_ROWS])

sizes = pytest.mark.parametrize("size", [2, 7, 8, 9, 23, 31])
relaxations = pytest.mark.parametrize("relaxation", [0.0, -0.8])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def normal(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def positive(rng, size):
    return rng.uniform(0.5, 3, size).astype(np.float32)


def padded_vectors(rng, n_rows, size):
    vectors = aligned_zeros(n_rows, width_for(size))
    vectors[:, :size] = 0.5 * normal(rng, n_rows, size)
    return vectors


def sample(rng):
    """N(u) and ratings: an empty row and column, an unrated row, and rows of several gathers."""
    shares = np.array([0, 0.01, 0.1, 0.3, 0.5, 0.9, 1])
    touched = rng.random((N_ROWS, N_COLUMNS)) < shares[:, np.newaxis]
    touched[:, 5] = False
    rated = touched & (rng.random(touched.shape) < 0.9)
    rated[2] = False
    return touched, np.where(rated, normal(rng, *touched.shape), np.float32("nan"))


def sparse(touched, ratings):
    starts = np.concatenate([[0], np.cumsum(touched.sum(axis=1))])
    return Rows(starts, np.nonzero(touched)[1].astype(np.uint32), ratings[touched])


@sizes
@relaxations
def test_vectors(rng, size, relaxation):
    touched, ratings = sample(rng)
    own = gibbs.Draw(padded_vectors(rng, N_ROWS, size), positive(rng, N_ROWS))
    other = gibbs.Draw(padded_vectors(rng, N_COLUMNS, size), positive(rng, N_COLUMNS))
    prior = gibbs.Prior(padded_vectors(rng, N_ROWS, size), positive(rng, size))
    gaussians = gibbs.Gaussians(normal(rng, N_ROWS, size), relaxation)
    expected = np.zeros(own.values.shape)
    for row in range(N_ROWS):
        noise_precisions = (own.weights[row] * other.weights) ** 2
        equations = reference.row_equations(ratings[row], noise_precisions, other.values[:, :size])
        old, mean = own.values[row, :size], prior.means[row, :size]
        expected[row, :size] = reference.draw_vector(
            old, equations, mean, prior.precisions, gaussians.noise[row], relaxation
        )
    gibbs.draw_vectors(sparse(touched, ratings), own, other, prior, gaussians, PARTS)
    np.testing.assert_allclose(own.values, expected, atol=1e-4)
    assert not own.values[:, size:].any()


def test_a_system_that_rounding_makes_singular_has_a_finite_answer(rng):
    touched, ratings = sample(rng)
    own = gibbs.Draw(aligned_zeros(N_ROWS, LANES), np.ones(N_ROWS, dtype=np.float32))
    other = gibbs.Draw(aligned_zeros(N_COLUMNS, LANES), np.full(N_COLUMNS, np.float32(1e3)))
    other.values[:, 1:3] = 1
    prior = gibbs.Prior(aligned_zeros(N_ROWS, LANES), np.ones(3, dtype=np.float32))
    gaussians = gibbs.Gaussians(normal(rng, N_ROWS, 3), 0.0)
    gibbs.draw_vectors(sparse(touched, ratings), own, other, prior, gaussians, PARTS)
    assert np.isfinite(own.values).all()


@sizes
def test_errors(rng, size):
    touched, ratings = sample(rng)
    own, other = padded_vectors(rng, N_ROWS, size), padded_vectors(rng, N_COLUMNS, size)
    errors = np.empty(touched.sum(), dtype=np.float32)
    gibbs.find_errors(sparse(touched, ratings), own, other, errors, PARTS)
    expected = np.nan_to_num(reference.errors(ratings, own, other)[touched])
    np.testing.assert_allclose(errors, expected, atol=1e-5)


@sizes
@relaxations
def test_the_vectors_of_a_sum(rng, size, relaxation):
    touched, inputs = sample(rng)
    weights, vectors = np.nan_to_num(inputs), normal(rng, N_ROWS, size)
    term = gibbs.Sum(normal(rng, N_COLUMNS, size), positive(rng, size))
    precisions, gaussians = (
        positive(rng, size),
        gibbs.Gaussians(normal(rng, N_COLUMNS, size), relaxation),
    )
    expected = reference.draw_sum(
        term.vectors,
        vectors,
        weights,
        precisions,
        term.precisions,
        gaussians.noise,
        relaxation,
    )

    def residuals_by_lane(y):
        residuals = aligned_zeros(N_ROWS, width_for(size))
        residuals[:, :size] = vectors - weights @ y
        return residuals.reshape(N_ROWS, -1, LANES).swapaxes(0, 1).copy()

    columns, residuals = sparse(touched.T, weights.T), residuals_by_lane(term.vectors)
    for first, last in (0, 40), (40, N_COLUMNS):
        gibbs.draw_sum(columns, term, residuals, precisions, gaussians, first, last)
    np.testing.assert_allclose(term.vectors, expected, atol=1e-4)
    np.testing.assert_allclose(residuals, residuals_by_lane(expected), atol=1e-4)


@relaxations
def test_group_biases(rng, relaxation):
    groups = gibbs.Groups(rng.integers(5, size=40, dtype=np.uint32), normal(rng, 6))
    errors, targets, precisions = normal(rng, 40), normal(rng, 40), positive(rng, 40)
    gaussians = gibbs.Gaussians(normal(rng, 6, 1), relaxation)
    expected = reference.draw_group_biases(
        groups.biases, groups.of_entry, errors, precisions, 2.0, gaussians.noise[:, 0], relaxation
    )
    left = np.array([errors, targets]) - (expected - groups.biases)[groups.of_entry]
    gibbs.draw_group_biases(groups, 2.0, gaussians, precisions, errors, targets)
    np.testing.assert_allclose(groups.biases, expected, atol=1e-5)
    np.testing.assert_allclose([errors, targets], left, atol=1e-5)
