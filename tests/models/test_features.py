"""What the core does with features and new items, for any model."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.sparse import csr_array
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

import cfnumba as cf
from cfnumba.data.feature_rows import FeatureRows
from cfnumba.models.core.cold_start import guesses, regress
from tests.models.contract import TEST, TRAIN, every_model, fitted, make

MEANS = TRAIN.to_frame().groupby("item").rating.mean()
FILMS = pd.DataFrame(
    {
        "film_id": [*MEANS.index, 900, 901],
        "verdict": [*np.where(MEANS.median() < MEANS, "good|long", "bad"), "bad", "good"],
        "price": np.arange(len(MEANS) + 2.0),
    }
)


class Described(cf.Baseline):
    """An item with no ratings has the bias that its features suggest."""

    uses_features = True

    def _fit(self, feedback, monitor):
        super()._fit(feedback, monitor)
        self._add_items(np.flatnonzero(self.item_counts_ == 0))

    def _add_items(self, items):
        super()._add_items(items)
        if rows := self.feedback_.item_features:
            unrated = items[self.item_counts_[items] == 0]
            regression = regress(rows, self.item_biases_, self.item_counts_)
            self.item_biases_[unrated] = guesses(regression, rows, unrated)


@pytest.fixture(scope="module")
def model():
    return Described(n_jobs=1).fit(TRAIN, item_features=FILMS)


def row(model, item):
    rows, code = model.feedback_.item_features, model.item_ids_.tolist().index(item)
    return {n: v for n, v in zip(rows.names, rows.matrix[[code]].toarray()[0], strict=True) if v}


def test_a_model_of_ones_own_keeps_the_contract():
    cf.check_model(Described(n_jobs=1))


def test_a_model_that_only_claims_to_use_features_fails_the_contract():
    class Deaf(cf.Baseline):
        uses_features = True

    with pytest.raises(AssertionError, match="Opposite features"):
        cf.check_model(Deaf(n_jobs=1))


def test_unrated_items_are_ranked_only_as_candidates(model):
    assert not {900, 901} & set(model.recommend(n=50)["item"])
    shelf = model.recommend(["u1", "nobody"], candidates=[900, 901])
    assert shelf["item"].tolist() == [901, 900, 901, 900]


def test_lists_are_scored_among_candidates(model):
    test = [("u1", 901, 5), ("u2", 900, 5)]
    assert cf.evaluate_ranking(
        model, test, n=1, candidates=[900, 901]
    ).per_user.recall.tolist() == [1, 0]
    assert cf.evaluate_ranking(model, test, candidates=np.array([], dtype=int)).recall == 0


def test_a_user_with_only_features_is_no_fallback():
    people = {"user": ["u1", "u2", "new"], "sex": ["F", "M", "F"]}
    model = Described().fit(TRAIN, user_features=people).fold_in([("later", 100, 5)])
    assert not model.recommend("new").fallback.any()
    assert model.feedback_.user_features.matrix[-2:].toarray().tolist() == [[1, 0], [0, 0]]


def test_features_change_the_digest_but_not_the_density(model):
    plain, other = fitted("baseline"), Described().fit(TRAIN, item_features=FILMS.assign(price=1))
    assert len({each.feedback_.digest for each in (model, plain, other)}) == 3
    assert model.feedback_.density == plain.feedback_.density


def test_new_items_are_scored_if_they_have_features():
    train, test = cf.item_split(TRAIN, 0.25)
    held = np.random.default_rng(0).choice(TRAIN.item_ids, TRAIN.n_items // 4, replace=False)
    assert set(test.item_ids) == set(held) == set(TRAIN.item_ids) - set(train.item_ids)
    result, plain = cf.evaluate(Described().fit(train, item_features=FILMS), test), cf.Baseline()
    assert result.rmse < cf.evaluate(plain.fit(train), test, allow_cold=True).rmse
    with pytest.raises(cf.DataError, match="item_features"):
        cf.evaluate(plain, test)


@pytest.mark.parametrize(
    "estimator", [cf.ItemMean(), cf.SklearnAdapter(estimator=DummyRegressor())]
)
def test_a_model_that_cannot_use_features_says_so(estimator):
    for call in (
        lambda: estimator.fit(TRAIN, user_features=FILMS),
        lambda: estimator.fit(TRAIN).add_items(FILMS),
        lambda: cf.cross_validate(estimator, TRAIN, item_features=FILMS),
    ):
        with pytest.raises(cf.ParameterError, match=r"can't use features.*BayesianSVDpp"):
            call()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"user_features": FILMS}, "as item_features="),
        ({"item_features": FILMS.assign(id=FILMS.film_id + 5000).iloc[:, ::-1]}, "'film_id'"),
        ({"item_features": FILMS.assign(film_id="0" + FILMS.film_id.astype(str))}, "'0100'.*'100'"),
        ({"item_features": FILMS.assign(verdict="a", price=1)}, "no column"),
        ({"item_features": csr_array(np.eye(3))}, "a column of ids"),
    ],
)
def test_features_of_something_else_are_refused(given, message):
    with pytest.raises(cf.DataError, match=message):
        Described().fit(TRAIN, **given)


def test_numbered_users_do_not_pass_for_items():
    ratings = [(user, item, 3) for user in range(9) for item in range(5)]
    with pytest.raises(cf.DataError, match="as user_features="):
        Described().fit(ratings, item_features={"user_id": range(9), "age": range(9)})


@pytest.mark.parametrize("n_described", [120, 125])
def test_numbered_items_under_a_neutral_name_do_not_pass_for_users(n_described):
    ratings = [(user, user % 120, user % 5) for user in range(200)]
    films = {"id": range(n_described), "minutes": range(n_described)}
    with pytest.raises(cf.DataError, match=r"as item_features=.*id='id'"):
        Described().fit(ratings, user_features=films)
    model = Described().fit(ratings, user_features=cf.read_features(films, id="id"))
    assert model.feedback_.user_features.names == ["minutes"]


def test_new_ids_take_the_type_of_the_rated_ones():
    films = {"id": [1, 2, 3], "tag": ["a", "b", "a"]}
    model = Described().fit([("ana", "1", 4), ("bo", "2", 2)], item_features=films)
    assert model.item_ids_.tolist() == ["1", "2", "3"]


@pytest.mark.parametrize("read", [str, cf.read_features])
@pytest.mark.parametrize(
    "text", ["950,good|long,1\n", "Price;Verdict;Film ID\n1;GOOD, long;950\n", "950\tgood|long\t1"]
)
def test_one_later_row_is_coded_as_the_fitted_ones(model, tmp_path, text, read):
    (path := tmp_path / "new.csv").write_text(text)
    added = row(model.add_items(read(path)), 950)
    assert added == {"verdict: good": 1, "verdict: long": 1, "price": row(model, 101)["price"]}


def test_later_features_replace_earlier_ones_and_tell_what_is_lost(model):
    with pytest.warns(cf.Notice) as notices:
        grown = model.add_items({"id": [900], "verdict": ["good|odd"]})
    assert row(grown, 900) == {"verdict: good": 1} and "verdict: bad" in row(model, 900)
    assert "'price'" in str(notices[0].message) and "'verdict: odd'" in str(notices[1].message)


def test_what_add_items_refuses(model):
    for call, message in [
        (model.add_items, "features, their ratings, or both"),
        (lambda: model.add_items({"id": [950], "colour": ["red"]}), "none of the columns"),
        (lambda: model.add_items([(950, "good")]), "none of the columns"),
        (lambda: model.add_items(ratings=[(950, "u1", 4), (950, "u2", 3)]), "swapped"),
        (lambda: model.add_items(ratings=[(950, "u1", 4)]), "swapped"),
        (
            lambda: model.add_items(ratings=[(950, user, 4) for user in ("u1", "u2", "z")]),
            "swapped",
        ),
        (lambda: model.add_items([("u1", 950, 4), ("u2", 950, 3)]), "look like ratings"),
        (lambda: model.add_items(FILMS[["verdict", "price"]]), "lack the items' ids"),
        (lambda: model.add_items(FILMS[["verdict"]]), "lack the items' ids"),
        (lambda: model.add_items({"user": ["u1"], "verdict": ["bad"]}), "lack the items' ids"),
        (lambda: Described().fit(TRAIN).add_items(FILMS), "fitted without item features"),
    ]:
        with pytest.raises(cf.CfnumbaError, match=message):
            call()


def test_add_items_where_users_and_items_are_both_numbered():
    rows = [(user, item, 1 + user * item % 5) for user in range(1, 9) for item in (1, 2, 3)]
    model = Described().fit(rows, item_features={"id": [1, 2, 3], "tag": ["a", "b", "a"]})
    assert model.add_items(ratings=[(9, 4, 5), (9, 5, 1)]).item_counts_.tolist() == [8, 8, 8, 1, 1]
    assert row(model.add_items([(4, "b")]), 4) == {"tag: b": 1}
    with pytest.raises(cf.DataError, match="swapped"):
        model.add_items([(4, "b")], [(4, 1, 5), (4, 2, 3)])
    with pytest.raises(cf.DataError, match="look like ratings"):
        model.add_items([(1, 4), (2, 4)])


def test_added_ids_are_typed_and_checked_against_the_known_ones():
    rows = [("ana", "Up", 4), ("bo", "Heat", 2)]
    model = Described().fit(rows, item_features={"id": ["Up", "Heat"], "tag": ["a", "b"]})
    assert model.add_items(ratings=[("bo", 1984, 4)]).item_ids_.tolist() == ["Heat", "Up", "1984"]
    for given in {"ratings": [("ana", "heat", 4)]}, {"features": [("heat", "a")]}:
        with pytest.warns(cf.Notice, match="'heat', where the ratings have 'Heat'"):
            model.add_items(**given)


@pytest.mark.parametrize("name", ["svdpp", "bayesian-svdpp"])
def test_sending_the_catalogue_again_changes_only_what_is_new(name):
    model = make(name).fit(TRAIN, item_features=FILMS)
    same = model.add_items(FILMS)
    assert same is not model and np.array_equal(same.item_vectors(), model.item_vectors())
    films = FILMS.copy()
    films.loc[len(films) - 1, "verdict"] = "bad"
    films.loc[len(films)] = 950, "good", 3.0
    rated = int(FILMS.film_id[0])
    grown = same.fold_in([("zoe", rated, 5)]).add_items(films)
    changed = (grown.item_vectors()[:-1] != model.item_vectors()).any(axis=1)
    assert model.item_ids_[changed].tolist() == [rated, 901] and grown.item_ids_[-1] == 950


def test_a_strangers_shelf_is_in_order_of_predicted_rating():
    model = make("recommender").fit(TRAIN, item_features=FILMS)
    shelf = model.recommend("stranger", candidates=[900, 901])
    assert shelf.item.tolist() == [901, 900] and shelf.rating[0] > shelf.rating[1]


def test_an_added_bias_follows_the_formula():
    model = fitted("baseline")
    grown = model.add_items(ratings=[("u1", 950, 5), ("u2", 950, 4)])
    usual = model.predict([("u1", 950), ("u2", 950)], clip=False)
    assert grown.item_biases_[-1] == pytest.approx((9 - usual.sum()) / (model.reg_item_ + 2), 1e-5)
    assert grown.item_counts_[-1] == 2 and np.array_equal(grown.predict(TEST), model.predict(TEST))


@every_model
def test_every_model_learns_added_items(name):
    train, new = cf.item_split(TRAIN, 0.2)
    model = make(name).fit(train)
    grown = model.add_items(ratings=new)
    assert grown.item_ids_.tolist() == [*train.item_ids, *new.item_ids]
    if model.predicts_ratings and name != "random-rating":
        assert grown.score(new) > model.score(new, allow_cold=True)


def test_state_that_nothing_would_learn_is_refused():
    class Extra(cf.Baseline):
        extra_: np.ndarray = cf.learned("items")

        def _fit(self, feedback, monitor):
            super()._fit(feedback, monitor)
            self.extra_ = np.ones(feedback.n_items)

    with pytest.raises(cf.ParameterError, match=r"extra_.*_add_items"):
        Extra().fit(TRAIN).add_items(ratings=[("u1", 950, 5)])


@pytest.mark.parametrize("routing", [False, True])
def test_searches_pass_features_whole(routing):
    films = cf.read_features(FILMS)
    ratings, folds = TRAIN[: len(FILMS)], KFold(2, shuffle=True, random_state=0)
    with sklearn.config_context(enable_metadata_routing=routing):
        model = Described().set_fit_request(item_features=True) if routing else Described()

        def n_items(model, *_):
            return model.feedback_.n_items

        scores = cross_val_score(
            model, ratings, cv=folds, scoring=n_items, params={"item_features": films}
        )
        search = GridSearchCV(model, {"reg_item": [1, 5]}, cv=folds).fit(TRAIN, item_features=films)
    assert scores.tolist() == [len(FILMS)] * 2 and 900 in search.best_estimator_.item_ids_
    assert pickle.loads(pickle.dumps(films)).digest == films.digest


@pytest.mark.parametrize(
    "spoil",
    [
        lambda rows: replace(rows, matrix=rows.matrix[1:]),
        lambda rows: replace(rows, matrix=rows.matrix * np.float32("nan")),
        lambda rows: replace(rows, codings=rows.codings[1:]),
        lambda rows: replace(rows, codings=[c._replace(kind="other") for c in rows.codings]),
        lambda rows: replace(rows, codings=[c._replace(mean=np.inf) for c in rows.codings]),
    ],
)
def test_damaged_features_do_not_load(model, tmp_path, spoil):
    model, feedback = pickle.loads(pickle.dumps(model)), model.feedback_
    model.feedback_ = replace(feedback, item_features=spoil(feedback.item_features))
    with pytest.raises(cf.ModelFileError):
        model.save(tmp_path / "model.cfm")
        cf.load_model(tmp_path / "model.cfm")


def test_the_ridge_solves_its_equations_and_finds_nothing_in_noise():
    rng = np.random.default_rng(0)
    design, weights = (rng.random((400, 12)) < 0.3).astype(np.float32), rng.integers(0, 9, 400)
    rows, noise = FeatureRows(csr_array(design), [], [], ""), rng.normal(size=(400, 10))
    targets = 2 + design @ rng.normal(size=(12, 10)) + noise
    found, design = regress(rows, targets, weights), np.column_stack([np.ones(400), design])
    weighted = design.T * weights / weights[weights > 0].mean()
    penalties = [np.diag([0] + [strength] * 12) for strength in 4.0 ** np.arange(-2, 3)]
    exact = [np.linalg.solve(weighted @ design + each, weighted @ targets) for each in penalties]
    assert any(found == pytest.approx(each, abs=1e-3) for each in exact)
    described = design[:, 1:].any(axis=1, keepdims=True)
    every = np.arange(400, dtype=np.int32)
    assert guesses(found, rows, every) == pytest.approx(described * design @ found, abs=1e-4)
    assert not regress(rows, noise, weights)[1:].any()
