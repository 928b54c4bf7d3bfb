"""Koren's models with features, and with items that are added after training."""

import numpy as np
import pandas as pd
import pytest

import cfnumba as cf

FACTOR_MODELS = [cf.SVD, cf.AsymmetricSVD, cf.SVDpp, cf.TimeSVDpp, cf.Integrated]
N_USERS, N_ITEMS, N_NEW = 300, 120, 12


def catalogue():
    """Stars that follow the items' genres and the users' clubs."""
    rng = np.random.default_rng(0)
    genres, clubs = rng.integers(0, 4, N_ITEMS), rng.integers(0, 4, N_USERS)
    q = rng.normal(size=(4, 4))[genres] + rng.normal(0, 0.4, (N_ITEMS, 4))
    p = rng.normal(size=(4, 4))[clubs] + rng.normal(0, 0.4, (N_USERS, 4))
    u, i = np.nonzero(rng.random((N_USERS, N_ITEMS)) < 0.4)
    liking = p[u, 0] + q[i, 0] + (p[u] * q[i])[:, 1:].sum(axis=1) + rng.normal(size=len(u))
    liking = liking.clip(-9, 9)  # Both ends are met in every part, so all have one scale.
    days = pd.to_datetime(rng.integers(11_000, 11_300, len(u)), unit="D")
    return (
        pd.DataFrame({"user": u, "item": i, "rating": 3 + liking / 2, "time": days}),
        pd.DataFrame({"item": range(N_ITEMS), "genre": [f"g{each}" for each in genres]}),
        pd.DataFrame({"user": range(N_USERS), "club": [f"c{each}" for each in clubs]}),
    )


ROWS, GENRES, CLUBS = catalogue()
TRAIN, TEST = ROWS[ROWS.index % 5 > 0], ROWS[ROWS.index % 5 == 0]
OLD, FIRST = TRAIN[TRAIN.item >= N_NEW], TRAIN[TRAIN.item < N_NEW]
OLD_TEST, NEW_TEST = TEST[TEST.item >= N_NEW], TEST[TEST.item < N_NEW]


def rmse(model, rows):
    return np.sqrt(np.mean((model.predict(rows) - rows.rating) ** 2))


def assert_reasons_add_up(model, user, item):
    reasons = model.explain(user, item)
    score = model.predict([(user, item)], clip=False)[0]
    assert reasons.contribution.sum() == pytest.approx(score, abs=1e-4)
    return set(reasons.term)


class SecondBias(cf.Term):
    """A second bias for each item, which only its own rule can learn."""

    b = cf.weights("second_biases_", "items")

    def score(self, u, i, row):
        return self.b[i]

    def update(self, u, i, row, e):
        self.b[i] += self.γ * e


class WithOwnTerm(cf.SVDpp):
    def terms(self):
        return [*super().terms(), SecondBias(γ=0.002)]


@pytest.mark.parametrize("kind", [*FACTOR_MODELS, cf.GlobalNeighborhood, WithOwnTerm])
def test_added_items_are_nearly_as_good_as_trained_ones_and_change_nothing_else(kind):
    model = kind(n_jobs=1).fit(OLD)
    before, reasons = model.predict(OLD_TEST), model.explain(0, 50)
    grown = model.add_items(ratings=FIRST)
    assert rmse(grown, NEW_TEST) < 1.05 * rmse(kind(n_jobs=1).fit(TRAIN), NEW_TEST)
    np.testing.assert_allclose(grown.predict(OLD_TEST), before, atol=1e-5)
    assert np.array_equal(model.predict(OLD_TEST), before) and model.explain(0, 50).equals(reasons)
    for item in 0, 50:
        assert_reasons_add_up(grown, FIRST.user.iloc[0], item)
    if kind is WithOwnTerm:
        assert grown.second_biases_[-N_NEW:].all()


@pytest.mark.parametrize(
    "model",
    [cf.GlobalNeighborhood(k=None), cf.GlobalNeighborhood(center=cf.SVD()), cf.SVD(biased=False)],
    ids=["every neighbour", "a center", "no biases"],
)
def test_the_variants_add_items_and_save_them(model, tmp_path):
    grown = model.set_params(n_jobs=1).fit(OLD).add_items(ratings=FIRST)
    assert rmse(grown, NEW_TEST) < 0.9 * rmse(cf.Baseline().fit(TRAIN), NEW_TEST)
    grown.save(tmp_path / "grown.cfm")
    assert np.array_equal(cf.load_model(tmp_path / "grown.cfm").predict(TEST), grown.predict(TEST))


def test_a_model_with_no_biases_folds_in_users_at_the_level_of_their_ratings():
    model = cf.SVD(biased=False).fit(TRAIN[TRAIN.user >= 30]).fold_in(TRAIN[TRAIN.user < 30])
    theirs = TEST[TEST.user < 30]
    assert rmse(model, theirs) < rmse(cf.Baseline().fit(TRAIN), theirs)


@pytest.mark.parametrize("kind", FACTOR_MODELS)
def test_an_item_with_only_features_gets_personal_predictions_neighbors_and_reasons(kind):
    model = kind(n_jobs=1).fit(OLD, item_features=GENRES)
    assert rmse(model, NEW_TEST) < 0.9 * rmse(cf.Baseline().fit(TRAIN), NEW_TEST)
    assert rmse(model, OLD_TEST) < rmse(kind(n_jobs=1).fit(OLD), OLD_TEST) + 0.005
    assert set(GENRES.genre[model.similar_items(0, n=3).neighbor]) == {GENRES.genre[0]}
    assert f"feature genre: {GENRES.genre[0]}" in assert_reasons_add_up(model, 0, 0)


@pytest.mark.parametrize("model", [cf.SVDpp(), cf.SVD(biased=False)], ids=["biased", "unbiased"])
def test_features_that_come_later_give_what_they_would_have_given_in_the_fit(model, tmp_path):
    model = model.set_params(n_jobs=1).fit(OLD, item_features=GENRES, user_features=CLUBS)
    model = model.add_items(pd.DataFrame({"item": [999], "genre": [GENRES.genre[0]]}))
    model.save(tmp_path / "model.cfm")
    twins = cf.load_model(tmp_path / "model.cfm").predict([(7, 999), (7, 0)], clip=False)
    assert twins[0] == pytest.approx(twins[1]) != model.predict([(7, -1)])[0]
    assert_reasons_add_up(model, 7, 999)


@pytest.mark.parametrize("kind", [cf.SVD, cf.AsymmetricSVD, cf.SVDpp])
def test_a_user_with_only_features_gets_the_taste_of_their_kind(kind):
    known, strangers = TRAIN[TRAIN.user >= 30], TEST[TEST.user < 30]
    model = kind(n_jobs=1).fit(known, user_features=CLUBS)
    assert rmse(model, strangers) < 0.8 * rmse(kind(n_jobs=1).fit(known), strangers)
    assert f"feature club: {CLUBS.club[0]}" in assert_reasons_add_up(model, 0, 50)


def test_features_that_are_noise_change_nothing():
    shuffled = GENRES.assign(genre=np.random.default_rng(0).permutation(GENRES.genre))
    plain, noisy = cf.SVD().fit(TRAIN), cf.SVD().fit(TRAIN, item_features=shuffled)
    assert np.array_equal(noisy.predict(TEST), plain.predict(TEST))


def test_ids_with_no_ratings_leave_the_training_of_the_others_alone():
    spare = pd.DataFrame({"id": range(2000), "kind": ["a", "b"] * 1000})
    plain = cf.SVDpp(n_epochs=3).fit(TRAIN)
    padded = cf.SVDpp(n_epochs=3).fit(TRAIN, item_features=spare, user_features=spare)
    np.testing.assert_allclose(padded.history_.train_rmse, plain.history_.train_rmse, rtol=1e-7)


def test_the_neighborhood_model_refuses_features():
    with pytest.raises(cf.ParameterError, match="can't use features"):
        cf.GlobalNeighborhood().fit(TRAIN, item_features=GENRES)
