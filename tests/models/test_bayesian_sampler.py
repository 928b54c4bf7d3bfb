"""The chain against posteriors that are known in closed form, and what is kept of its draws."""

import numpy as np
import pytest
from scipy import stats
from scipy.sparse import csr_array

from cfnumba.data.feedback import Feedback
from cfnumba.jit.threads import use_threads
from cfnumba.models.bayesian.chain import OVERRELAXATION, Chain, Sampler, Shares
from cfnumba.models.bayesian.posterior import Averages
from tests.reference import gibbs as reference
from tests.samples import stars


@pytest.fixture(autouse=True)
def one_thread():
    with use_threads(1):
        yield


def features_of(n_rows):
    """Two tags and a number. The first row has none."""
    rng = np.random.default_rng(n_rows)
    features = np.column_stack([rng.random((n_rows, 2)) < 0.6, rng.normal(size=n_rows)])
    return features.astype(np.float32) * (np.arange(n_rows) > 0)[:, np.newaxis]


def start_chain(feedback):
    features = (csr_array(features_of(n)) for n in (feedback.n_users, feedback.n_items))
    return Chain(feedback.by_user(feedback.values - 3), feedback.n_items, 2, 0, Shares(), *features)


def dense(feedback, values, elsewhere):
    matrix = np.full((feedback.n_users, feedback.n_items), elsewhere)
    matrix[feedback.pairs()[:2]] = values
    return matrix


@pytest.mark.parametrize("relaxation", [0.0, OVERRELAXATION])
def test_the_users_follow_their_gaussian_posterior(relaxation):
    """With the items and the precisions held, everything about the users is jointly Gaussian."""
    ratings = stars(n_users=4, n_items=6, n_ratings=15)
    feedback = Feedback.from_ratings(ratings[:12], ratings[12:])
    chain, rng = start_chain(feedback), np.random.default_rng(1)
    users, items = chain.users, chain.items
    items.vectors[:, :3] = rng.normal(size=(len(items.vectors), 3))
    for each in users, items:
        each.reliabilities[:] = rng.uniform(0.5, 2, len(each.vectors))
    y, v = users.sums
    users.prior.precisions[:], y.precisions[:], v.precisions[:] = (1, 2, 3), (2, 1, 4), (3, 2, 1)
    implicit = reference.sum_weights(dense(feedback, True, False))
    mean, covariance = reference.user_posterior(
        dense(feedback, users.rows.values, np.nan),
        1.5 * np.outer(users.reliabilities, items.reliabilities),
        items.vectors[:, :3],
        users.prior.precisions,
        [(implicit, y.precisions), (features_of(4), v.precisions)],
    )

    chain.sampler.relaxation, draws = relaxation, []
    for _ in range(6000):
        users.draw_vectors(items, 1.5)
        users.draw_prior_means()
        draws.append(users.vectors[:, :3].flatten())
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (draws[100:] - mean).T)
    np.testing.assert_allclose(whitened.mean(axis=1), 0, atol=0.08)
    np.testing.assert_allclose(np.cov(whitened), np.eye(len(mean)), atol=0.12)


@pytest.mark.parametrize("strength", [1.0, 20.0])
def test_a_precision_follows_its_posterior(strength):
    values, grid = np.array([0.3, -1.2, 0.5, 0.1]), np.linspace(1e-4, 30, 30_000)
    prior = stats.gamma.pdf(grid, strength / 2, scale=2 / strength)
    density = prior * stats.norm.pdf(values[:, np.newaxis], scale=grid**-0.5).prod(axis=0)
    draws = Sampler(0).precision(len(values), np.full(20_000, values @ values), strength)
    fit = stats.kstest(draws, lambda x: np.interp(x, grid, density.cumsum() / density.sum()))
    assert fit.statistic < 0.015


def test_the_samplers_noise_is_normal():
    noise = Sampler(0).gaussians(50_000, 4).noise
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    np.testing.assert_allclose(np.cov(noise.T), np.eye(4), atol=0.02)


def test_a_sweep_keeps_its_running_values_true():
    ratings = stars()
    chain = start_chain(feedback := Feedback.from_ratings(ratings[:900], ratings[900:]))
    users, items, targets = chain.users, chain.items, chain.users.rows.values.copy()
    chain.add_time_biases([np.arange(len(targets)) % 7, np.arange(len(targets)) // 50], [1, 1])
    for _ in range(50):
        rmse = chain.sweep()

    targets -= sum(groups.biases[groups.of_entry] for groups in chain.time_groups)
    np.testing.assert_allclose(users.rows.values, targets, atol=1e-4)
    np.testing.assert_allclose(items.rows.values, feedback.by_item(targets).values, atol=1e-4)
    errors = reference.errors(dense(feedback, targets, np.nan), users.vectors, items.vectors)
    assert rmse == pytest.approx(np.nanmean(errors**2) ** 0.5, rel=1e-4)
    touched = dense(feedback, True, False)
    for each, sets in (users, touched), (items, touched.T):
        y, v = (term.vectors for term in each.sums)
        means = (
            reference.sum_weights(sets) @ y + features_of(len(sets)) @ v + [each.mean_bias, 0, 0]
        )
        np.testing.assert_allclose(each.prior.means[:, :3], means, atol=1e-4)


def test_cutting_a_sweep_into_short_calls_changes_nothing(monkeypatch):
    whole = start_chain(Feedback.from_ratings(stars()))
    monkeypatch.setattr("cfnumba.models.bayesian.chain._WORK_PER_CALL", 2000)
    cut = start_chain(Feedback.from_ratings(stars()))
    assert len(whole.users.calls) == 1 and len(cut.users.calls) > 10
    assert [whole.sweep() for _ in range(5)] == [cut.sweep() for _ in range(5)]


def record(n_sweeps, most, stop):
    """Each draw is its sweep's number."""
    averages = Averages(n_sweeps, most)
    for sweep in range(1, stop + 1):
        draw = np.full((1, 2), sweep, dtype=np.float32)
        averages.begin_sweep(sweep)
        averages.add_by_stretch(vectors=draw)
        averages.add_overall(squares=draw**2)
    biases, factors, variances = averages.posterior("vectors", "squares")
    return biases[0], factors.ravel().tolist(), variances[0].tolist()


def test_samples_are_the_means_of_stretches_after_the_burn_in():
    assert record(10, most=2, stop=10) == (6.5, [4.5, 8.5], [5.25, 1.25])
    assert record(5, most=100, stop=5) == (3.5, [2, 3, 4, 5], [1.25, 0])


def test_a_chain_that_stops_early_has_something_to_show():
    assert record(100, most=4, stop=3) == (3, [3], [0, 0])
    assert record(100, most=4, stop=41)[1] == [30.5, 41]
