import numpy as np
import pytest
from hypothesis import assume, given

import cfnumba as cf
from cfnumba.evaluation.top_k import TopKRanks
from tests.reference.ranking import share_ahead
from tests.samples import clicks, rows, small_ratings, stars, triples


@pytest.fixture(scope="module")
def split():
    ratings = stars()
    return ratings[300:], ratings[:300]


@given(small_ratings(), small_ratings(n_users=7, n_items=10))
def test_with_every_item_drawn_the_ranks_match_the_reference(train, test):
    model = cf.ItemMean().fit(train)
    rated = {(user, item) for user, item, _ in triples(train) + triples(test)}
    expected = []
    for user, item, rating in triples(test):
        rivals = [(user, other) for other in model.item_ids_ if (user, other) not in rated]
        if rating == test.values.max() and rivals:
            own, *others = model.predict([(user, item), *rivals], clip=False)
            expected.append(share_ahead(own, others))
    assume(expected)
    assert cf.top_k_ranks(model, test, allow_cold=True, allow_seen=True).ranks == pytest.approx(
        expected
    )


def test_a_few_random_items_estimate_the_rank_among_all(split):
    train, test = split
    model = cf.Baseline().fit(train)
    exact = cf.top_k_ranks(model, test).ranks
    draws = [cf.top_k_ranks(model, test, n_random=5, random_state=s).ranks for s in range(30)]
    assert set(np.round(np.ravel(draws) * 10, 6)) <= set(range(11))
    assert np.mean(draws, axis=0) == pytest.approx(exact, abs=0.13)
    assert np.array_equal(draws[0], cf.top_k_ranks(model, test, n_random=5).ranks)


def test_a_sample_of_the_cases_is_stated(split):
    train, test = split
    result = cf.top_k_ranks(cf.Baseline().fit(train), test, max_cases=7)
    assert (result.n_cases, result.n_available) == (7, (test.values == 5).sum())


def test_every_click_is_a_case(split):
    train, test = map(clicks, split)
    assert cf.top_k_ranks(cf.Popularity().fit(train), test).n_available == len(test)


def test_the_curve_is_cumulative():
    result = TopKRanks(
        np.array([0, 3 / 1000, 0.5, 1]), n_available=4, n_random=1000, rows=np.arange(4)
    )
    assert result.curve([0, 0.0029, 0.009 / 3, 1]).share.tolist() == [0.25, 0.25, 0.5, 1]
    assert result.curve().iloc[500].tolist() == [0.5, 0.75]


def test_no_item_left_to_draw_is_an_error():
    model = cf.Baseline().fit(rows(("a", "x", 4), ("b", "y", 2)))
    with pytest.raises(cf.DataError, match="rated every item"):
        cf.top_k_ranks(model, rows(("a", "y", 5)))
