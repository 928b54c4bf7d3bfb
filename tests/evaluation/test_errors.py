from dataclasses import FrozenInstanceError

import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor

import cfnumba as cf
from cfnumba.evaluation.errors import pair_errors
from cfnumba.models.core.held_out import ColdTestError, SeenTestError, Unchecked
from tests.samples import clicks, rows, stars

TRAIN = rows(("a", "x", 4), ("b", "x", 2), ("b", "y", 5), ("c", "y", 5))
TEST = rows(("c", "x", 1), ("a", "y", 5), ("c", "z", None), ("a", "new", 5), duplicates="keep")


@pytest.fixture(scope="module")
def model():
    return cf.ItemMean().fit(TRAIN)


def test_errors_are_over_the_rated_rows(model):
    result = cf.evaluate(model, TEST)
    assert result.rmse == pytest.approx((5 / 3) ** 0.5)
    assert (result.mae, result.n_pairs, result.n_unknown) == (1, 3, 1)
    assert pair_errors(model, TEST).errors.tolist() == [-2, 0, 1]
    assert model.score(TEST) == -result.rmse
    with pytest.raises(FrozenInstanceError):
        result.rmse = 0


def test_a_frame_is_scored_row_by_row_even_where_a_pair_repeats(model):
    assert cf.evaluate(model, TEST.to_frame().iloc[[0, 0, 1]]).n_pairs == 3


def test_swapped_columns_are_refused_unless_allowed(model):
    swapped = rows(("x", "a", 4), ("y", "b", 2))
    with pytest.raises(cf.DataError, match="columns are swapped"):
        cf.evaluate(model, swapped)
    assert cf.evaluate(model, swapped, allow_cold=True).n_unknown == 2


def test_what_has_no_rating_values_is_sent_to_ranking(model):
    with pytest.raises(cf.DataError, match="evaluate_ranking"):
        cf.evaluate(model, clicks(TEST))
    with pytest.raises(cf.ParameterError, match="evaluate_ranking"):
        cf.evaluate(cf.Popularity().fit(TRAIN), TEST)


@pytest.mark.parametrize("measure", [cf.evaluate, cf.evaluate_ranking, cf.top_k_ranks])
@pytest.mark.parametrize("test", [stars()[170:350], stars()[200:300]], ids=["most", "all"])
def test_a_test_set_that_was_trained_on_is_refused(measure, test):
    with pytest.raises(SeenTestError, match="allow_seen=True") as refused:
        measure(cf.Baseline().fit(stars()[200:]), test)
    assert "allow_seen" not in refused.value.finding


def test_trained_on_pairs_are_scored_when_few_or_meant():
    ratings = stars()
    train = ratings[200:]
    model = cf.Baseline().fit(train)
    assert cf.evaluate(model, ratings[:205]).n_seen == 5
    assert cf.evaluate_ranking(model, ratings[:205]).n_seen == 5
    assert cf.evaluate(model, ratings[170:350], allow_seen=True).n_seen == 150
    assert cf.evaluate(model, train.to_frame()[::-1]).n_seen == len(train)
    assert model.score(train[:50]) < 0
    assert cf.evaluate(cf.Baseline().fit(train, implicit=ratings), ratings[:200]).n_seen == 0


def test_validation_must_be_held_out_too():
    ratings, model = stars(), cf.SVD(n_epochs=2)
    with pytest.raises(SeenTestError):
        model.fit(ratings, validation=ratings[:100])
    assert "validation_rmse" in model.fit(ratings, validation=Unchecked(ratings[:100])).history_


def test_sparse_data_is_not_blamed_on_swapped_columns():
    reviews = rows(*((f"u{at}", f"i{at % 7}", 1 + at % 5) for at in range(200)))
    with pytest.raises(ColdTestError, match="too sparse to test: most users") as refused:
        cf.cross_validate(cf.Baseline(), reviews)
    assert "swapped" not in str(refused.value)


def test_another_librarys_estimator_is_scored_as_in_a_study():
    ratings = cf.make_ratings(1000)
    train, test = next(cf.k_fold_split(ratings))
    rows = train.to_frame()
    fitted = DummyRegressor().fit(rows[["user", "item"]], rows["rating"])
    found = cf.evaluate(fitted, test)
    assert found.mae == pytest.approx(abs(test.values - train.values.mean()).mean())
    assert found.rmse == pytest.approx(cf.cross_validate(DummyRegressor(), ratings)["rmse"][0])
    with pytest.raises(cf.ParameterError, match="SklearnAdapter"):
        cf.evaluate_ranking(fitted, test)


def test_trained_on_pairs_are_left_out_of_a_score():
    train, test = cf.random_split(stars(), 0.2)
    model = cf.SVD().fit(train)
    leaky = pd.concat([test.to_frame(), train.to_frame()[:15]])
    found, clean = cf.evaluate(model, leaky), cf.evaluate(model, test)
    assert (found.rmse, found.n_pairs, found.n_seen) == (clean.rmse, len(test), 15)
    assert model.score(leaky) == -clean.rmse
    assert cf.evaluate(model, leaky, allow_seen=True).n_pairs == len(leaky)
