"""Training by gradient descent: stopping, the defaults, and data that is hard for them."""

import numpy as np
import pandas as pd
import pytest

import cfnumba as cf
from cfnumba.models.core.defaults import ByDensity, caution
from cfnumba.models.core.growth import _layout
from cfnumba.models.koren.driver.schedule import wave_size_with_sums
from tests.samples import stars

DAY = 86_400
TRAIN, TEST = stars()[150:], stars()[:150]
KOREN = [cf.SVD, cf.AsymmetricSVD, cf.SVDpp, cf.GlobalNeighborhood, cf.Integrated]
OVERFITTING = {"n_epochs": 200, "learning_rate_decay": 1.0, "learning_rate": 0.05, "reg": 0.0}


def dense_ratings(n_users, n_items, share):
    """Strong tastes on a scale of −10 to 10, with most of the grid filled."""
    rng = np.random.default_rng(0)
    tastes = rng.normal(0, [2, 1.2, 0.8], (n_users, 3)) @ rng.normal(size=(3, n_items))
    grid = tastes + rng.normal(0, 2, (n_users, 1)) + rng.normal(0, 3, tastes.shape)
    users, items = np.nonzero(rng.random(grid.shape) < share)
    return cf.Ratings.from_arrays(users, items, grid[users, items].clip(-10, 10))


def test_the_history_has_a_row_an_epoch_and_the_callback_can_stop_it():
    seen = []
    model = cf.SVD().fit(TRAIN, callback=lambda row: seen.append(row) or row["epoch"] == 4)
    assert list(model.history_) == ["epoch", "seconds", "train_rmse"]
    pd.testing.assert_frame_equal(model.history_, pd.DataFrame(seen))
    assert np.array_equal(model.predict(TEST), cf.SVD(n_epochs=4).fit(TRAIN).predict(TEST))


def test_training_stops_at_the_first_gain_below_tol():
    gains = -np.diff(cf.SVD(**OVERFITTING, tol=1e-4).fit(TRAIN).history_.train_rmse)
    assert gains[-1] < 1e-4 <= gains[:-1].min()


@pytest.mark.parametrize("kind", [cf.SVD, cf.AsymmetricSVD, cf.Integrated, cf.TimeSVDpp])
def test_early_stopping_keeps_the_best_epoch(kind):
    model = kind(**OVERFITTING, patience=3).fit(TRAIN, validation=TEST)
    best = int(model.history_.validation_rmse.argmin()) + 1
    assert len(model.history_) == best + 3
    shorter = kind(**OVERFITTING | {"n_epochs": best}).fit(TRAIN)
    assert np.array_equal(model.predict(TEST), shorter.predict(TEST))


@pytest.mark.parametrize("kind", KOREN)
def test_the_scale_of_the_ratings_makes_no_difference(kind):
    frame = TRAIN.to_frame()
    wide = kind().fit(frame.assign(rating=25 * frame.rating - 70)).predict(TEST)
    np.testing.assert_allclose((wide + 70) / 25, kind().fit(TRAIN).predict(TEST), atol=2e-3)


def test_a_default_by_density_is_interpolated_and_stays_within_its_ends():
    rule = ByDensity(0.4, 0.1, 0.05)
    found = [rule.at(density) for density in (0, 3, 90**0.5, 30, 100, 10_000)]
    assert found == pytest.approx([0.4, 0.4, 0.2, 0.1, 0.05, 0.05])


def test_large_data_gets_smaller_steps_and_crowded_or_large_data_smaller_waves():
    assert [caution(n) for n in (10, 10**6, 16 * 10**6)] == [1, 1, 0.5]
    shapes = [(10_000, 100), (1_000, 500), (10**6, 100_000)]
    sizes = [wave_size_with_sums(np.full(1000, raters), n_users) for n_users, raters in shapes]
    assert sizes == [128, 8, 64]


def test_the_settings_that_auto_chose_give_the_same_model():
    model = cf.Integrated().fit(TRAIN)
    spelt_out = cf.Integrated(**{name: model.setting(name) for name in model.get_params()})
    assert "auto" not in spelt_out.get_params().values()
    assert np.array_equal(spelt_out.fit(TRAIN).predict(TEST), model.predict(TEST))


@pytest.mark.parametrize("shape", [(300, 500, 0.9), (3000, 20, 0.5)], ids=["full", "few items"])
@pytest.mark.parametrize("kind", KOREN)
def test_the_defaults_beat_the_baseline_when_users_share_most_items(kind, shape):
    train, test = cf.random_split(dense_ratings(*shape))
    assert kind().fit(train).score(test) > 0.95 * cf.Baseline().fit(train).score(test)


@pytest.mark.parametrize("k", [300, None])
def test_sums_with_no_norm_get_a_step_that_suits_their_length(k):
    train, test = cf.random_split(dense_ratings(200, 600, 0.9))
    model = cf.GlobalNeighborhood(k=k, normalize_sums=False).fit(train)
    assert model.score(test) > cf.Baseline().fit(train).score(test)


def test_a_pair_with_no_time_gets_the_latest_and_drift_stops_with_the_training_data():
    model, pairs = cf.TimeSVDpp().fit(TRAIN), TEST.to_frame()[["user", "item"]]
    last = TRAIN.seconds().max()
    latest, later, much_later = (
        model.predict(pairs.assign(time=last + days * DAY), clip=False) for days in (0, 1, 30_000)
    )
    assert np.array_equal(model.predict(pairs, clip=False), latest)
    assert np.array_equal(later, much_later) and not np.array_equal(later, latest)


def test_time_svdpp_refuses_data_with_no_usable_time():
    for frame in TRAIN.to_frame().drop(columns="time"), TRAIN.to_frame().assign(time=0):
        with pytest.raises(cf.DataError, match="needs the time"):
            cf.TimeSVDpp().fit(frame)


def heavy_tailed(frame):
    z = np.random.default_rng(0).normal(size=len(frame))
    return frame.assign(rating=np.ceil(np.exp(1 + 1.5 * z)))


def with_an_outlier(frame):
    return frame.assign(rating=frame.rating.mask(frame.index == 7, 999))


@pytest.mark.parametrize("spoil", [heavy_tailed, with_an_outlier])
@pytest.mark.parametrize("kind", [*KOREN, cf.TimeSVDpp])
def test_the_default_steps_are_stable_on_heavy_tails(kind, spoil):
    frame = spoil(stars(n_users=400, n_items=300, n_ratings=30_000).to_frame())
    train, test = cf.random_split(cf.Ratings.from_frame(frame, scale=(1, 1e5)))
    assert kind().fit(train).score(test) > 1.1 * cf.Baseline().fit(train).score(test)


@pytest.mark.parametrize("kind", KOREN)
def test_the_default_steps_are_stable_on_heavy_tailed_weights(kind):
    weights = np.random.default_rng(0).lognormal(0, 3, len(TRAIN))
    assert kind().fit(TRAIN, sample_weight=weights).score(TEST) > -1.1 * TEST.values.std()


def test_a_refit_without_c_leaves_none():
    model = cf.GlobalNeighborhood(n_epochs=1).fit(TRAIN)
    assert not hasattr(model.set_params(use_implicit=False).fit(TRAIN), "neighbor_offsets_")


def test_the_automatic_step_follows_the_root_of_k_as_far_as_there_are_items():
    wide = dense_ratings(60, 1200, 0.7)
    models = [cf.GlobalNeighborhood(k=k, n_epochs=1).fit(wide) for k in (75, 300, 5000, None)]
    steps = np.array([model.learning_rate_neighbors_ for model in models])
    longest = (wide.n_items / 300) ** 0.5
    assert steps / steps[1] == pytest.approx([0.5, 1, longest, longest])
    sparse = dense_ratings(600, 600, 0.02)
    few, usual = (cf.GlobalNeighborhood(k=k, n_epochs=1).fit(sparse) for k in (75, 300))
    assert few.learning_rate_neighbors_ == usual.learning_rate_neighbors_


@pytest.mark.parametrize("kind", [cf.GlobalNeighborhood, cf.Integrated])
def test_the_neighbors_come_from_the_similarity_that_is_given(kind):
    usual, other = (kind(k=3, n_epochs=1, similarity=s) for s in ("pearson_baseline", "jaccard"))
    assert not np.array_equal(usual.fit(TRAIN).neighbors_, other.fit(TRAIN).neighbors_)


@pytest.mark.parametrize("kind", [*KOREN, cf.TimeSVDpp])
def test_a_history_is_served_from_its_own_rows_with_the_scores_of_a_fold_in(kind):
    frame = TRAIN.to_frame()
    model, last = kind(n_epochs=3).fit(frame), frame.time.max()
    assert not _layout(model).reads_other_users
    for user in frame.user[frame.time.idxmax()], "a visitor":
        rows = pd.DataFrame({"user": user, "item": [101, 102], "rating": [5, 1], "time": last})
        assert model.recommend(user, history=rows).equals(model.fold_in(rows).recommend(user))
