from collections import defaultdict

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import cfnumba as cf
from tests.reference.ranking import ranking_metrics
from tests.samples import rows, small_ratings, stars, triples


@given(
    small_ratings(),
    small_ratings(n_users=7, n_items=10),
    st.integers(1, 10),
    st.sampled_from([None, 3.5]),
    st.sampled_from(["auto", 2]),
)
def test_metrics_match_the_reference(train, test, n, relevant_from, min_ratings):
    seen = {(user, item) for user, item, _ in triples(train)}
    relevant = defaultdict(set)
    for user, item, rating in triples(test):
        if (user, item) not in seen and rating >= (relevant_from or 0):
            relevant[user].add(item)
    assume(relevant)
    model = cf.Baseline().fit(train)
    frame = model.recommend(list(relevant), n, min_ratings=min_ratings)
    lists = {user: group["item"].tolist() for user, group in frame.groupby("user")}

    result = cf.evaluate_ranking(
        model,
        test,
        n,
        relevant_from=relevant_from,
        min_ratings=min_ratings,
        allow_cold=True,
        allow_seen=True,
    )

    for name, expected in ranking_metrics(lists, relevant, n, model.item_ids_).items():
        assert getattr(result, name) == pytest.approx(expected), name
    assert (result.n_users, result.n_pairs) == (len(relevant), sum(map(len, relevant.values())))


def test_a_worked_example():
    train = rows(("a", "w", 1), ("b", "x", 1), ("c", "x", 1), ("b", "y", 1), ("b", "z", 1))
    test = rows(("a", "y", 1), ("a", "new", 1))
    result = cf.evaluate_ranking(cf.Popularity().fit(train), test, n=2)
    assert (result.precision, result.recall, result.map) == (0.5, 0.5, 0.25)
    assert result.ndcg == pytest.approx(0.6309 / 1.6309, abs=1e-4)
    assert (result.hit_rate, result.coverage, result.n_unknown) == (1, 0.5, 1)


def test_the_size_of_a_batch_changes_nothing(monkeypatch):
    ratings = stars()
    model = cf.Baseline().fit(ratings[200:])
    whole = cf.evaluate_ranking(model, ratings[:200])
    monkeypatch.setattr("cfnumba.evaluation.ranking.SCORES_PER_BATCH", 70)
    assert cf.evaluate_ranking(model, ratings[:200]) == whole


def test_held_out_pairs_given_as_implicit_can_still_be_found():
    ratings = stars()
    model = cf.Popularity().fit(ratings[200:], implicit=ratings[:200])
    result = cf.evaluate_ranking(model, ratings[:200], n=40)
    assert (result.n_pairs, result.recall) == (200, 1)


@pytest.mark.parametrize(
    ("test", "options", "message"),
    [
        (rows(("a", "x", 4)), {"allow_seen": True}, "seen in training"),
        (rows(("x", "a", 4)), {}, "swapped"),
        (rows(("a", "y", 4)), {"relevant_from": 5}, "Lower relevant_from"),
        (rows(("a", "y", 4)), {"n": 0}, "n=0"),
        ([], {}, "no rows"),
    ],
)
def test_a_meaningless_score_is_refused(test, options, message):
    model = cf.Popularity().fit(rows(("a", "x", 4), ("b", "y", 2)))
    with pytest.raises(cf.CfnumbaError, match=message):
        cf.evaluate_ranking(model, test, **options)
