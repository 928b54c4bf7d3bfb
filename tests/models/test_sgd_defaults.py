"""With its defaults, no model loses to a simpler one, whatever the data is like."""

import functools

import numpy as np
import pytest

import cfnumba as cf

KOREN = [cf.SVD, cf.AsymmetricSVD, cf.SVDpp, cf.TimeSVDpp, cf.GlobalNeighborhood, cf.Integrated]


def stars(u, i, taste, noise):
    return np.round(3.5 + 0.4 * (u + i + taste) + 0.7 * noise).clip(1, 5)


# Users, items, draws of a pair, and the rating from four standard normal parts.
CASES = {
    "noise": (400, 200, 16_000, lambda u, i, taste, noise: noise),
    "biases only": (400, 200, 16_000, lambda u, i, taste, noise: u + i + noise),
    "rare ones": (400, 200, 16_000, lambda u, i, taste, noise: u + i + taste + 3 * noise > 5.7),
    "prices": (400, 200, 16_000, lambda u, i, taste, noise: np.exp(i + 0.1 * u + 0.2 * noise)),
    "plays": (400, 200, 16_000, lambda u, i, taste, noise: np.exp((u + i + taste) / 2 + noise)),
    "a rating or two each": (8000, 100, 8000, stars),
    "few users": (15, 2000, 12_000, stars),
    "tiny": (30, 20, 400, stars),
    "stars": (400, 200, 24_000, stars),
}


@functools.cache
def split(case):
    n_users, n_items, n_draws, rating = CASES[case]
    rng = np.random.default_rng(0)
    users, items = np.divmod(np.unique(rng.integers(0, n_users * n_items, n_draws)), n_items)
    p, q = rng.normal(size=(n_users, 5))[users], rng.normal(size=(n_items, 5))[items]
    taste, noise = (p * q)[:, 1:].sum(axis=1) / 2, rng.normal(size=len(users))
    values = rating(p[:, 0], q[:, 0], taste, noise).astype(float)
    times = 10**9 + 86_400 * rng.integers(0, 700, len(users))
    return cf.random_split(cf.Ratings.from_arrays(users, items, values, times), test_size=0.25)


def rmse(model, case):
    train, test = split(case)
    return -model.set_params(n_jobs=1).fit(train).score(test)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kind", KOREN)
def test_no_model_loses_to_the_baseline(kind, case):
    assert rmse(kind(), case) < 1.002 * rmse(cf.Baseline(), case)


@pytest.mark.parametrize("case", CASES)
def test_the_baseline_does_not_lose_to_the_mean(case):
    train, test = split(case)
    assert rmse(cf.Baseline(), case) < 1.004 * np.sqrt(
        np.mean((test.values - train.values.mean()) ** 2)
    )


def test_stars_get_the_full_steps_and_noise_gets_small_ones_unless_they_are_given():
    assert cf.SVD(n_epochs=1).fit(split("stars")[0]).setting("learning_rate") == 0.03
    assert cf.SVD(n_epochs=1).fit(split("noise")[0]).setting("learning_rate") < 0.003
    given = cf.SVD(n_epochs=1, learning_rate=0.03).fit(split("noise")[0])
    assert given.setting("learning_rate") == 0.03


def test_the_time_terms_learn_only_where_ratings_move_with_time():
    assert cf.TimeSVDpp(n_epochs=1).fit(cf.make_ratings(20_000)).time_signal_ == 1
    assert cf.TimeSVDpp(n_epochs=1).fit(split("stars")[0]).time_signal_ < 0.3
