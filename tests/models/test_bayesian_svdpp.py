import numpy as np
import pandas as pd
import pytest

import cfnumba as cf
from cfnumba import memory
from cfnumba.data.feedback import Feedback
from cfnumba.models.bayesian.bayesian_svdpp import _factors_for
from tests.reference import gibbs as reference
from tests.samples import rows, stars

DAY = 86_400
TRAIN, TEST = stars()[150:], stars()[:150]


def fit(ratings, **parameters):
    return cf.BayesianSVDpp(**{"n_epochs": 60, "n_jobs": 1} | parameters).fit(ratings)


def coverage(model, test):
    """The share of ratings within their 90% intervals."""
    scores, stds = model.predict(test, return_std=True)
    return np.mean(np.abs(test.values - scores) <= 1.645 * stds)


def gaussian_ratings(noise, day_biases=(0.0,), start=10**9, seed=0):
    """Two factors, a level of `noise` for each user, and a bias for each user and day."""
    rng, n_users = np.random.default_rng(seed), len(noise)
    users, items = np.divmod(rng.choice(n_users * 100, n_users * 50, replace=False), 100)
    products = rng.normal(size=(n_users, 2)) @ rng.normal(0, 0.5, (2, 100))
    days = rng.integers(len(day_biases), size=len(users))
    moods = np.outer(rng.choice([-1, 1], n_users), day_biases)
    values = products[users, items] + moods[users, days] + rng.normal(0, noise[users])
    return cf.Ratings.from_arrays(users, items, values, start + DAY * days)


@pytest.fixture(scope="module")
def model():
    return fit(TRAIN)


def test_intervals_follow_each_users_noise():
    ratings = gaussian_ratings(noise=np.tile([0.5, 1.0], 100))
    model, test = fit(ratings[2000:]), ratings[:2000]
    assert 0.87 < coverage(model, test) < 0.93
    stds, noisy = model.predict(test, return_std=True)[1], test.to_frame().user % 2 == 1
    assert stds[noisy].mean() > 1.3 * stds[~noisy].mean()


def test_strangers_are_less_certain(model):
    pairs = TEST.to_frame()[["user", "item"]]
    assert np.array_equal(model.predict(pairs, return_std=True)[0], model.predict(pairs))
    known, *partly, unknown = (
        model.predict(pairs.assign(**new), return_std=True)[1].mean()
        for new in ({}, {"user": "nobody"}, {"item": 999}, {"user": "nobody", "item": 999})
    )
    assert 0 < known < min(partly) and known < unknown < 2 * TRAIN.values.std()
    assert [each.shape for each in model.predict([], return_std=True)] == [(0,), (0,)]


def test_a_stranger_is_right_on_average_where_people_choose_what_suits_them():
    rng = np.random.default_rng(0)
    products = rng.normal(size=(100, 2)) @ rng.normal(size=(2, 80))
    users, items = np.nonzero(products + rng.normal(size=products.shape) > 0.5)
    values = products[users, items] + rng.normal(0, 0.3, len(users))
    frame = pd.DataFrame({"user": users, "item": items, "rating": values})
    model = fit(frame)
    for new in {"user": -1}, {"item": -1}:
        assert model.predict(frame.assign(**new)).mean() == pytest.approx(values.mean(), abs=0.03)


def test_a_user_who_picks_good_items_is_expected_to_like_an_unknown_one():
    rng = np.random.default_rng(0)
    quality, picky = rng.normal(size=60), np.arange(40) < 20
    users, items = np.nonzero((rng.random((40, 60)) < 0.6) & ((quality > 0) | ~picky[:, None]))
    frame = pd.DataFrame({"user": users, "item": items})
    frame["rating"] = quality[items] + rng.normal(0, 0.3, len(items))
    scores = fit(frame).predict([(user, -1) for user in range(40)])
    assert np.abs(scores - frame.groupby("user").rating.mean()).max() < 0.2


def test_the_scale_of_the_ratings_makes_no_difference(model):
    frame = TRAIN.to_frame()
    scaled = fit(frame.assign(rating=1000 * frame.rating - 7000))
    scores, stds = model.predict(TEST, return_std=True)
    expected = 1000 * scores - 7000, 1000 * stds
    np.testing.assert_allclose(scaled.predict(TEST, return_std=True), expected, atol=10)


def test_constant_ratings_are_predicted_exactly():
    model = fit(rows(("a", "x", 4), ("a", "y", 4), ("b", "x", 4)))
    for each in model, model.fold_in(rows(("c", "x", 4))):
        scores, stds = each.predict([("b", "y"), ("c", "z")], clip=False, return_std=True)
        assert scores.tolist() == [4, 4] and stds.tolist() == [0, 0]


@pytest.mark.parametrize("start", [10**9, -(10**9)])
def test_time_biases_are_learned_where_there_is_time(start):
    frame = gaussian_ratings(np.full(60, 0.3), day_biases=(-1, 1), start=start).to_frame()
    train, test = frame[500:], frame[:500]
    timed, timeless = fit(train), fit(train.drop(columns="time"))
    assert cf.evaluate(timed, test).rmse < 0.6 < 1 < cf.evaluate(timeless, test).rmse
    assert "day bias" not in timeless.explain(0, 0).term.tolist()


def test_a_pair_with_no_time_gets_the_latest_and_a_far_one_no_day_bias():
    model = fit(gaussian_ratings(np.full(20, 0.3), day_biases=(-1, 1)))
    times = [10**9 + DAY, 10**9, 9 * 10**9]
    pairs = cf.Ratings.from_arrays([0] * 3, [0] * 3, None, times, duplicates="keep")
    (latest, first, far), stds = model.predict(pairs, clip=False, return_std=True)
    terms = model.explain(0, 0).set_index("term").contribution
    assert model.predict([(0, 0)], clip=False)[0] == latest
    assert abs(latest - first) > 1.5
    assert far == pytest.approx(latest - terms["day bias"] - terms["session bias"], abs=1e-5)
    assert stds[2] > stds[0]


def test_the_saved_size_does_not_grow_with_the_sweeps(tmp_path):
    for n_epochs in 10, 100:
        model = fit(TRAIN, n_epochs=n_epochs, n_samples=4)
        assert model.user_factors_.shape[1] == 4
        model.save(tmp_path / str(n_epochs))
    history_bytes = 90 * 3 * 8
    assert (tmp_path / "100").stat().st_size < (tmp_path / "10").stat().st_size + 2 * history_bytes


def test_watching_changes_nothing_and_the_callback_stops_it(model):
    watched = cf.BayesianSVDpp(n_epochs=60, n_jobs=1).fit(TRAIN, validation=TEST)
    assert np.array_equal(watched.predict(TEST), model.predict(TEST))
    assert watched.history_.validation_rmse.iloc[-1] == pytest.approx(-model.score(TEST))
    stopped = cf.BayesianSVDpp(n_jobs=1).fit(TRAIN, callback=lambda row: row["epoch"] == 3)
    assert len(stopped.history_) == 3
    assert np.isfinite(stopped.predict(TEST, return_std=True)).all()


def test_fold_in_gives_the_conditional_mean():
    model = fit(TRAIN.to_frame().drop(columns="time"), n_samples=1)
    grown = model.fold_in(rows(("new", 100, 5), ("new", 101, 1), ("new", 102, np.nan)))
    given = {100: 5, 101: 1}
    ratings = np.array([given.get(item, np.nan) for item in model.item_ids_])
    doubt = model.item_variances_ @ [1, *(1 / model.user_precisions_[1:])]
    equations = reference.row_equations(
        (ratings - model.global_mean_) / model.rating_unit_,
        1 / (doubt + np.exp(model.item_noise_) * model.noise_variance_),
        np.column_stack([model.item_biases_, model.item_factors_[:, 0]]),
    )
    prior = model.implicit_vectors_[np.isin(model.item_ids_, [100, 101, 102]), 0].sum(axis=0)
    prior /= 3**0.5
    zeros = np.zeros(len(prior))
    expected = reference.draw_vector(zeros, equations, prior, model.user_precisions_, zeros, 0)
    folded = [grown.user_biases_[-1], *grown.user_factors_[-1, 0]]
    np.testing.assert_allclose(folded, expected, atol=1e-5)


def test_users_folded_in_are_predicted_as_well_and_as_honestly():
    shares = []
    for seed in range(3):
        frame = gaussian_ratings(np.full(200, 0.5), seed=seed).to_frame()
        train, test = frame[3000:], cf.Ratings.from_frame(frame[:3000].query("user < 50"))
        early = cf.Ratings.from_frame(train.query("user >= 50"), scale=(-10, 10))
        folded = fit(early).fold_in(train.query("user < 50"))
        assert cf.evaluate(folded, test).rmse < cf.evaluate(fit(train), test).rmse + 0.02
        shares.append(coverage(folded, test))
    assert 0.86 < np.mean(shares) < 0.94


def awkward(kind, n_users, n_ratings):
    rng = np.random.default_rng(0)
    users, items = np.arange(n_ratings) % n_users, rng.integers(100, size=n_ratings)
    of_item, noise = rng.normal(0, 0.5, 100)[items], rng.normal(size=n_ratings)
    of_user = rng.normal(0, 0.4, n_users)[users]
    values = {
        "stars": np.round(3.5 + of_user + of_item + 0.8 * noise).clip(1, 5),
        "noise": noise,
        "precise": 2 * (of_user + of_item) + 0.2 * noise,
        "list prices": np.exp(2 * of_item + 0.2 * noise),
        "rare": 1.0 * (of_user + of_item + noise > 2.5),
        "prices": np.exp(0.5 * of_user + 2.5 * of_item + 0.4 * noise),
    }
    frame = pd.DataFrame({"user": users, "item": items, "rating": values[kind]})
    return cf.random_split(frame.drop_duplicates(["user", "item"]), test_size=0.3, random_state=0)


@pytest.mark.parametrize("kind", [cf.BayesianSVDpp, cf.Blend])
@pytest.mark.parametrize(
    "data",
    [("stars", 5000, 5000), ("stars", 20, 300), ("rare", 300, 8000)]
    + [(kind, 300, 6000) for kind in ("prices", "list prices", "noise", "precise")],
)
def test_the_defaults_keep_up_with_the_baseline_on_awkward_data(kind, data):
    train, test = awkward(*data)
    own, plain = (
        cf.evaluate(each(n_jobs=1).fit(train), test, allow_cold=True).rmse
        for each in (kind, cf.Baseline)
    )
    assert own < 1.005 * plain


def test_denser_data_gets_more_factors():
    def factors(n_ratings):
        return _factors_for(Feedback.from_ratings(stars(150, 150, n_ratings)))

    assert [factors(n) for n in (1000, 2000, 7000, 19_000)] == [6, 14, 30, 46]


def test_a_model_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**8)
    with pytest.raises(cf.LimitError, match=r"800 samples of 500 factors.*Lower n_factors"):
        fit(TRAIN, n_factors=500, n_samples=1000, n_epochs=1000)
