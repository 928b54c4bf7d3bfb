"""Inputs that break other recommenders, on every model."""

import numpy as np
import pytest

import cfnumba as cf
from cfnumba.models.registry import MODELS
from tests.models.contract import STRANGERS, TRAIN, every_model, make, make_brief

PREDICTORS = [name for name, kind in MODELS.items() if kind().predicts_ratings]
every_predictor = pytest.mark.parametrize("name", PREDICTORS)


def having(parameter):
    names = [name for name, kind in MODELS.items() if parameter in kind().get_params()]
    return pytest.mark.parametrize("name", names)


def daily(*triples):
    users, items, values = zip(*triples, strict=True)
    return cf.Ratings.from_arrays(users, items, values, 86_400 * np.arange(len(users)))


def every_pair(model):
    return [(user, item) for user in model.user_ids_ for item in model.item_ids_] + STRANGERS


@every_predictor
def test_an_empty_rating_is_implicit_feedback(name):
    with pytest.warns(cf.Notice, match="no rating in 1 "):
        ratings = daily(("a", "x", 4), ("a", "y", np.nan), ("b", "y", 3))
    model = make_brief(name).fit(ratings)
    assert model.predict(every_pair(model), clip=False) == pytest.approx(3.5, abs=1.5)


@every_predictor
@pytest.mark.parametrize(
    "triples",
    [
        [(user, item, 4) for user in "abc" for item in "xyz" if user + item != "ax"],
        [("a", "x", 0), ("a", "y", 0)],
        [("a", "x", -2.5)],
    ],
    ids=["all the same", "one user", "one rating"],
)
def test_one_value_is_predicted_everywhere(name, triples):
    model = make_brief(name)
    if model.needs_time and len(triples) == 1:
        with pytest.raises(cf.DataError, match="time"):
            model.fit(daily(*triples))
        return
    pairs = every_pair(model.fit(daily(*triples)))
    assert (model.predict(pairs) == triples[0][2]).all()
    assert model.predict(pairs, clip=False) == pytest.approx(triples[0][2], abs=0.2)


@pytest.mark.parametrize("name", [name for name in PREDICTORS if name != "random-rating"])
def test_ratings_in_the_thousands_converge(name):
    ratings = daily(("a", "x", 1), ("a", "y", 9000), ("b", "y", 7000), ("b", "x", 2))
    errors = make(name).fit(ratings).predict(ratings, clip=False) - ratings.values
    assert np.sqrt(np.mean(errors**2)) < ratings.values.std()


@having("learning_rate")
def test_a_huge_step_names_the_epoch_and_the_step_and_loses_nothing(name):
    model = make_brief(name).fit(TRAIN)
    step, before = model.learning_rate, model.predict(TRAIN)
    with pytest.raises(cf.DivergenceError, match=r"(?s)epoch \d+.*learning_rate=10"):
        model.set_params(learning_rate=10).fit(TRAIN)
    assert np.array_equal(model.set_params(learning_rate=step).predict(TRAIN), before)


@every_model
def test_three_items_with_two_seen_give_one_recommendation(name):
    ratings = daily(("a", "x", 5), ("a", "y", 3), ("b", "x", 4), ("b", "z", 2))
    assert make_brief(name).fit(ratings).recommend("a", n=5)["item"].tolist() == ["z"]


@every_model
def test_a_rating_of_zero_is_a_rating(name):
    model = make_brief(name, similarity="cosine")
    model.fit(daily(("a", "x", 0), ("b", "x", 2), ("b", "y", 3)))
    assert np.isfinite(model.predict(every_pair(model), clip=False)).all()
    assert model.item_counts_.tolist() == [2, 1]


@having("similarity")
def test_what_shares_no_rater_has_no_neighbors(name):
    if name == "integrated":
        pytest.skip("its similar items go by its factors")
    shared = [(user, item, 1 + (user * item) % 5) for user in range(4) for item in range(4)]
    model = make(name, similarity="cosine").fit(daily(*shared, ("loner", "alone", 5)))
    found = model.similar_users("loner") if "user" in name else model.similar_items("alone")
    assert len(found) == 0


@every_model
def test_ids_come_back_as_they_were_typed(name):
    items = ["007", "7", "NA", "1984", "=1+1"]
    users = [2**53, 2**53 + 1]
    ratings = daily(
        *[(users[0], item, 1 + at) for at, item in enumerate(items)], (users[1], "7", 3)
    )
    lists = make_brief(name).fit(ratings).recommend()
    assert lists.user.tolist() == [users[1]] * 4
    assert set(lists["item"]) == set(items) - {"7"}
