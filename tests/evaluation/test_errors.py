from dataclasses import FrozenInstanceError

import pytest

import cfnumba as cf
from cfnumba.evaluation.errors import pair_errors
from tests.samples import clicks, rows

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
