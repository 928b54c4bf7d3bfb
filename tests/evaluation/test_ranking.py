from collections import Counter, defaultdict
from math import log2
from statistics import mean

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


def test_metrics_match_trec_eval_at_every_cutoff():
    pytrec_eval = pytest.importorskip("pytrec_eval")
    train, test = stars()[400:], stars()[:400]
    model = cf.Baseline().fit(train)
    relevant, run = defaultdict(dict), defaultdict(dict)
    for user, item, _ in triples(test):
        relevant[user][str(item)] = 1
    for row in model.recommend(list(relevant), 10, min_ratings=0).itertuples():
        run[row.user][str(row.item)] = -float(row.rank)
    names = {"precision": "P", "recall": "recall", "ndcg": "ndcg_cut", "hit_rate": "success"}
    measures = {f"{name}.3,10" for name in [*names.values(), "map_cut"]}
    theirs = pytrec_eval.RelevanceEvaluator(relevant, measures).evaluate(run)

    for n, result in cf.evaluate_ranking(model, test, n=[3, 10]).items():
        assert result == cf.evaluate_ranking(model, test, n=n)
        for row in result.per_user.itertuples():
            for ours, name in names.items():
                assert getattr(row, ours) == pytest.approx(theirs[row.user][f"{name}_{n}"])
            divided_by_all = row.map * min(n, row.n_relevant) / row.n_relevant
            assert divided_by_all == pytest.approx(theirs[row.user][f"map_cut_{n}"])


def test_known_and_unknown_users_are_told_apart():
    model = cf.Popularity().fit(rows(("a", "x", 1), ("b", "x", 1), ("b", "y", 1), ("b", "z", 1)))
    result = cf.evaluate_ranking(model, rows(("a", "y", 1), ("c", "x", 1), ("d", "z", 1)), n=1)
    assert result.known[["n_users", "recall"]].tolist() == [1, 1]
    assert result.unknown[["n_users", "recall"]].tolist() == [2, 0.5]


def test_the_whole_catalogue_is_ranked_unless_a_floor_is_asked_for():
    train, test = cf.random_split(cf.make_ratings(5_000, n_users=400, n_items=300))
    model = cf.Baseline().fit(train)
    assert cf.evaluate_ranking(model, test).n_eligible == train.n_items
    assert cf.evaluate_ranking(model, test, min_ratings="auto").n_eligible < train.n_items


@given(small_ratings(), small_ratings(n_users=7, n_items=10), st.integers(1, 6), st.booleans())
def test_mrr_novelty_gini_and_the_bands_match_their_formulas(train, test, n, include_seen):
    seen = {(user, item) for user, item, _ in triples(train)}
    relevant = {(user, item) for user, item, _ in triples(test)} - (set() if include_seen else seen)
    assume(relevant)
    model, users = cf.Baseline().fit(train), sorted({user for user, _ in relevant})
    frame = model.recommend(users, n, min_ratings=0, include_seen=include_seen)
    lists = {user: frame["item"][frame["user"] == user].tolist() for user in users}
    had, rated = Counter(item for _, item in seen), Counter(user for user, _ in seen)
    listed = [Counter(frame["item"])[item] for item in had]

    allowed = {"allow_cold": True, "allow_seen": True}
    result = cf.evaluate_ranking(model, test, n, include_seen=include_seen, **allowed)

    hits = [[r for r, i in enumerate(lists[u], 1) if (u, i) in relevant] for u in users]
    assert result.mrr == pytest.approx(mean(1 / ranks[0] if ranks else 0 for ranks in hits))
    surprises = [[-log2(had[i] / len(rated)) for i in lists[u]] or [0] for u in users]
    assert result.novelty == pytest.approx(mean(map(mean, surprises)))
    differences = sum(abs(a - b) for a in listed for b in listed)
    assert result.gini == pytest.approx(differences / (2 * len(listed) * max(sum(listed), 1)))
    for low, high in (0, 1), (1, 5), (5, 10):
        found = [item in lists[user] for user, item in relevant if low <= had[item] < high]
        band = result.by_popularity.loc[low].fillna(0)
        assert (band["n_pairs"], band["recall"]) == pytest.approx((len(found), mean(found or [0])))
        any_hit = [bool(h) for u, h in zip(users, hits, strict=True) if low <= rated[u] < high]
        band = result.by_activity.loc[low].fillna(0)
        expected = len(any_hit), mean(any_hit or [0])
        assert (band["n_users"], band["hit_rate"]) == pytest.approx(expected)


def test_a_returned_item_is_not_counted_as_missed():
    log = cf.Ratings.from_arrays([*"aaabb"], [*"xxyxz"], weights=[1, -1, 1, 1, 1])
    result = cf.evaluate_ranking(cf.Popularity().fit(log), [("a", "x"), ("a", "z")])
    assert (result.recall, result.n_pairs, result.n_seen) == (1, 1, 1)
