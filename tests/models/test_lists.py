"""The list models against their formulas, and what they make of each kind of data."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from threadpoolctl import threadpool_info, threadpool_limits

import cfnumba as cf
from cfnumba import memory
from cfnumba.data.feedback import Feedback
from cfnumba.jit.sparse import Rows
from cfnumba.models.core import growth
from cfnumba.models.lists import choosing, holdout, sparse
from cfnumba.models.lists.base import best_unseen
from cfnumba.models.lists.dense import invert_in_place
from cfnumba.models.lists.preferences import Grading, aged_weights, preferences
from cfnumba.models.lists.sparse import owners
from tests.processes import run_python
from tests.reference import lists as reference
from tests.samples import clicks, rows, small_ratings, stars

KINDS = [cf.EASE, cf.SLIM, cf.RP3beta, cf.ImplicitALS, cf.GraphFilter, cf.Recommender]
every_kind = pytest.mark.parametrize("kind", KINDS)
DAY = 86_400


def weighted_log(n_users, n_items, share=0.2):
    """Weights that never tie, with no user or item left empty."""
    rng = np.random.default_rng(0)
    chosen = rng.random((n_users, n_items)) < share * rng.lognormal(0, 0.5, n_items)
    chosen[np.arange(n_users), np.arange(n_users) % n_items] = True
    chosen[np.arange(n_items) % n_users, np.arange(n_items)] = True
    users, items = np.nonzero(chosen)
    return cf.Ratings.from_arrays(users, items, weights=rng.lognormal(0, 1, len(users)))


def dense_preferences(model):
    X, dense = model._preferences(), np.zeros((model.feedback_.n_users, model.feedback_.n_items))
    dense[owners(X), X.columns] = X.values
    return dense


def all_scores(model):
    return model._score_users(np.arange(model.feedback_.n_users, dtype=np.int32))


def x_of(ratings, half_life=None):
    feedback = Feedback.from_ratings(ratings, with_times=True)
    grading, users = Grading.of(feedback, half_life), np.arange(feedback.n_users, dtype=np.int32)
    X = preferences(feedback, aged_weights(feedback, grading), grading, users, 0.0)
    return dict(zip(feedback.items.labels[X.columns].tolist(), X.values.tolist(), strict=True))


PLAIN_EASE = {"reg": 5.0, "reg_growth": 0, "user_damping": 0, "popularity_damping": 0}
DAMPED_EASE = {"reg": 5.0, "reg_growth": 0.3, "user_damping": 0.5, "popularity_damping": 0.2}
PRECOMPUTED = partial(cf.GraphFilter, precompute=True)
FILTER = {"flatness": 1.5, "order": 8, "n_factors": 2, "alpha": 0.3, "beta": 0.4}


@pytest.mark.parametrize("shape", [(90, 70), (40, 75), (50, 20)])
@pytest.mark.parametrize(
    ("kind", "formula", "parameters", "tolerance"),
    [
        (cf.EASE, reference.ease, PLAIN_EASE, 1e-5),
        (cf.EASE, reference.ease, DAMPED_EASE, 1e-5),
        (cf.SLIM, reference.slim, {"k": 100, "reg": 5, "reg_l1": 0, "user_damping": 0}, 3e-3),
        (cf.SLIM, reference.slim, {"k": 9, "reg": 2, "reg_l1": 1, "user_damping": 0.5}, 3e-3),
        (cf.RP3beta, reference.rp3beta, {"k": 100, "alpha": 1, "beta": 0}, 1e-5),
        (cf.RP3beta, reference.rp3beta, {"k": 7, "alpha": 0.6, "beta": 0.4}, 1e-5),
        (cf.GraphFilter, reference.graph_filter, FILTER | {"n_factors": 1}, 1e-4),
        (PRECOMPUTED, reference.graph_filter, FILTER | {"n_factors": 1}, 1e-4),
        (cf.GraphFilter, reference.graph_filter, FILTER | {"order": 3, "n_factors": 0}, 1e-4),
    ],
)
def test_scores_and_reasons_follow_the_formula(shape, kind, formula, parameters, tolerance):
    model = kind(**parameters).fit(weighted_log(*shape))
    X = dense_preferences(model)
    W = formula(X, **parameters)
    np.testing.assert_allclose(all_scores(model), X @ W, atol=tolerance * abs(X @ W).max())
    shares = np.zeros(len(W))
    for term in model._explain(3, 5):
        shares[term.item] = term.contribution
    np.testing.assert_allclose(shares, X[3] * W[:, 5], atol=tolerance * abs(X @ W).max())


def test_rp3beta_on_wide_sparse_data():
    model = cf.RP3beta(k=3, alpha=1, beta=0.5).fit(weighted_log(150, 400, share=0.01))
    X = dense_preferences(model)
    np.testing.assert_allclose(all_scores(model), X @ reference.rp3beta(X, 3, 1, 0.5), atol=1e-5)


@pytest.mark.parametrize("kind", [cf.RP3beta, cf.SLIM])
def test_a_user_who_has_every_item_changes_no_weight_by_being_cut_short(kind, monkeypatch):
    frame = weighted_log(150, 400, share=0.01).to_frame()
    everything = pd.DataFrame({"user": -1, "item": range(400), "weight": np.linspace(1, 2, 400)})
    log = cf.Ratings.from_frame(pd.concat([frame, everything]))
    expected = all_scores(kind(k=5).fit(log))
    monkeypatch.setattr(sparse, "LONG_ROW", 100)
    np.testing.assert_allclose(all_scores(kind(k=5).fit(log)), expected, atol=1e-4)


def test_a_long_row_begins_no_more_sums_than_are_kept():
    n = 80_000
    row = Rows(np.array([0, n]), np.arange(n, dtype=np.uint32), np.arange(n, dtype=np.float32))
    heads, tails = sparse._without_tails(row, n, 3)
    assert heads.columns.tolist() == [n - 3, n - 2, n - 1] and len(tails.values) == n - 3


def test_subspace_iteration_finds_the_leading_eigenvectors():
    model = cf.GraphFilter(n_factors=12).fit(weighted_log(250, 300, share=0.03))
    S, V = reference.graph(dense_preferences(model)), model.eigenvectors_
    np.testing.assert_allclose(V.T @ V, np.eye(12), atol=1e-3)
    np.testing.assert_allclose(V.T @ S @ V, np.diag(np.linalg.eigvalsh(S)[:-13:-1]), atol=1e-3)


@pytest.mark.parametrize("n_factors", [3, 16])
def test_implicit_als_ends_where_both_of_its_equations_hold(n_factors):
    model = cf.ImplicitALS(n_factors=n_factors, n_epochs=150, reg=4, alpha=3)
    X = dense_preferences(model.fit(weighted_log(50, 30)))
    P, Q = model.user_vectors().astype(float), model.item_vectors().astype(float)
    assert abs(P @ Q.T).max() > 0.5
    np.testing.assert_allclose(P, reference.als_side(X, Q, 4, 3), atol=1e-4)
    np.testing.assert_allclose(Q, reference.als_side(X.T, P, 4, 3), atol=2e-3)
    np.testing.assert_allclose(all_scores(model), P @ Q.T, atol=1e-5)


@every_kind
def test_a_newcomer_gets_the_scores_of_their_twin(kind):
    frame = stars().to_frame()
    model = kind().fit(frame[["user", "item"]])
    grown = model.fold_in(frame[frame.user == "u1"].assign(user="twin")[["user", "item"]])
    old, new = (grown.recommend(user, n=5) for user in ("u1", "twin"))
    assert new["item"].tolist() == old["item"].tolist()
    np.testing.assert_allclose(new.score, old.score, rtol=1e-3)
    np.testing.assert_array_equal(all_scores(grown)[:-1], all_scores(model))


@pytest.mark.parametrize("half_life", [None, 100])
@pytest.mark.parametrize("kind", [*KINDS, PRECOMPUTED, cf.Transitions, cf.Popularity])
def test_a_history_is_served_apart_from_other_users_as_a_fold_in_would(kind, half_life):
    frame = stars().to_frame().drop(columns="rating")
    model, later = kind(half_life=half_life).fit(frame), frame[:6].assign(user="u1")
    assert not growth._layout(model).reads_other_users
    for user in "u1", "new":
        served = model.recommend(user, history=later.assign(user=user))
        pd.testing.assert_frame_equal(
            served, model.fold_in(later.assign(user=user)).recommend(user)
        )


def test_inversion_across_blocks():
    factors = np.random.default_rng(0).normal(size=(1100, 300)).astype(np.float32)
    matrix = factors @ factors.T + 20 * np.eye(1100, dtype=np.float32)
    invert_in_place(inverse := matrix.copy())
    np.testing.assert_allclose(inverse @ matrix, np.eye(1100), atol=1e-3)


@pytest.mark.parametrize("kind", [cf.EASE, cf.ImplicitALS, cf.GraphFilter])
def test_no_thread_count_changes_a_bit(kind):
    log, results = weighted_log(9000, 700, share=0.01), set()
    for n_jobs, n_blas_threads in (1, 1), (2, 4):
        with threadpool_limits(n_blas_threads, "blas"):
            before = threadpool_info()
            model = kind(n_jobs=n_jobs).fit(log)
            results.add(model.recommend(range(40)).score.to_numpy().tobytes())
            assert [each for each in threadpool_info() if each in before] == before
    assert len(results) == 1


@pytest.mark.parametrize(
    ("ratings", "expected"),
    [
        ([1, 2, 3, 4, 5, np.nan], {2: 1 / 4, 3: 9 / 16, 4: 1, 5: 1 / 2}),
        ([-10, -5, 0, 10], {2: 1 / 4, 3: 1}),
        ([0, 0, 0, 1], {3: 1}),
        ([4, 5], {0: 9 / 16, 1: 1}),
        ([3, 3], {0: 1, 1: 1}),
    ],
)
def test_ratings_on_any_scale_become_grades(ratings, expected):
    assert x_of(rows(*(("u", *each) for each in enumerate(ratings)))) == pytest.approx(expected)


def test_weights_and_ratings_that_are_amounts_grow_slowly():
    amounts = [1.0] * 30 + [3.0, 1023.0]
    expected = pytest.approx(dict(enumerate([1] * 30 + [2, 10])))
    assert x_of(cf.Ratings.from_arrays([0] * 32, range(32), weights=amounts)) == expected
    assert x_of(cf.Ratings.from_arrays([0] * 32, range(32), amounts)) == expected


@every_kind
def test_ratings_taken_as_amounts_get_one_notice(kind):
    frame = stars().to_frame()
    frame.loc[::100, "rating"] = 900
    with pytest.warns(cf.Notice) as notices:
        kind().fit(cf.Ratings.from_frame(frame, scale=(1, 900)))
    assert sum("as amounts" in str(each.message) for each in notices) == 1


def test_recommender_shows_the_epochs_of_its_rating_model():
    model = cf.Recommender().fit(stars()[150:], validation=stars()[:150])
    rmse = cf.evaluate(model, stars()[:150]).rmse
    assert model.history_.validation_rmse.min() == pytest.approx(rmse)


def test_a_row_halves_with_each_half_life_but_an_absent_user_keeps_a_list():
    days = np.array([9000, 8990, 8980, 10, 0])
    log = cf.Ratings.from_arrays(list("aaabb"), range(5), None, 10**9 + DAY * days)
    assert x_of(log, 10) == pytest.approx(dict(enumerate([1, 1 / 2, 1 / 4, 1 / 64, 1 / 128])))


@pytest.mark.parametrize(
    ("purchases", "expected"),
    [
        ([(100, 1)] * 50 + [(0, 1)], 1 + (np.log2(52) - 1) / 1024),
        ([(10, 1), (10, 2)], 2 / 2),
        ([(20, 1), (10, 2), (0, -2)], 1 / 4),
        ([(20, -2), (10, 3)], 2 / 2 - 1 / 4),
    ],
)
def test_each_row_of_a_log_ages_by_its_own_time(purchases, expected):
    """Purchases are days ago and quantities. The three other items make the median weight 1."""
    days, weights = np.transpose([*purchases, (0, 1), (0, 1), (0, 1)])
    items, times = [0] * len(purchases) + [1, 2, 3], 10**9 - DAY * days
    log = cf.Ratings.from_arrays(["a"] * len(items), items, None, times, weights=weights)
    assert x_of(log, 10) == pytest.approx({0: expected, 1: 1, 2: 1, 3: 1})


@pytest.mark.parametrize("days_ahead", [[3650], [400, 3650, 3651, 30_000]])
def test_a_few_rows_dated_far_ahead_age_nobody_else(days_ahead):
    frame = two_tastes().assign(time=lambda frame: 10**9 + DAY * frame.index)
    times = frame.time.max() + DAY * np.array(days_ahead)
    strays = pd.DataFrame({"user": 99, "item": range(len(times)), "time": times})
    clean, spoilt = (
        cf.RP3beta(half_life=30).fit(each) for each in (frame, pd.concat([frame, strays]))
    )
    np.testing.assert_array_equal(dense_preferences(spoilt)[:-1], dense_preferences(clean))


def two_tastes():
    """Twenty users like the items 0 to 9, and thirty like 10 to 19."""
    rng = np.random.default_rng(0)
    cells = [(u, i + 10 * (u >= 20)) for u in range(50) for i in rng.permutation(10)[:6].tolist()]
    return pd.DataFrame(cells, columns=["user", "item"])


@every_kind
def test_a_dislike_is_no_reason_to_recommend(kind):
    frame = two_tastes().assign(rating=5.0)
    frame.loc[0, "rating"] = 1
    model = kind().fit(frame)
    model = model.fold_in(rows(*(("new", item, 2) for item in range(10, 15)), ("new", 0, 5)))
    assert (model.recommend("new", n=4)["item"] < 10).all()
    assert set(model.explain("new", 1)["item"].dropna()) == {0}


@every_kind
def test_half_life_follows_a_change_of_taste(kind):
    frame = two_tastes().assign(time=lambda frame: 10**9 + frame.user)
    new = pd.DataFrame({"user": 99, "item": [10, 11, 12, 13, 0, 1], "time": 10**9})
    new.loc[:3, "time"] -= 400 * DAY
    assert kind().fit(frame).fold_in(new).recommend(99, n=1)["item"][0] >= 10
    assert kind(half_life=30).fit(frame).fold_in(new).recommend(99, n=1)["item"][0] < 10
    with pytest.raises(cf.DataError, match="half_life"):
        kind(half_life=30).fit(two_tastes())


@every_kind
def test_someone_who_likes_nothing_gets_the_best_liked(kind):
    model = kind().fit(stars()).fold_in(rows(("new", 100, 1)))
    frame = stars().to_frame().query("item != 100 and rating > 2")
    liked = (((frame.rating - 1) / 4) ** 2).groupby(frame["item"]).sum()
    assert model.recommend("new", n=1)["item"][0] == liked.idxmax()


@every_kind
@pytest.mark.parametrize(
    "data",
    [
        rows(("a", 1, 3)),
        rows(("a", 1, 3), ("a", 2, 5)),
        rows(("a", 1, 3), ("b", 1, 5)),
        rows(("a", 1, 4), ("a", 2, 4), ("b", 1, 4)),
        rows(("a", 1, 1), ("b", 2, 1), scale=(1, 5)),
        cf.Ratings.from_arrays(np.repeat(range(600), 70), np.tile(range(70), 600)),
    ],
    ids=["one row", "one user", "one item", "one value", "no liking", "all alike"],
)
def test_degenerate_data_fits(kind, data, tmp_path):
    kind().fit(data).save(tmp_path / "model")
    model = cf.load_model(tmp_path / "model")
    lists = model.recommend(include_seen=True, n=1)
    assert len(lists) == data.n_users and np.isfinite(lists.score).all()
    assert np.isfinite(model.similar_items().score).all()


@every_kind
@settings(max_examples=15, deadline=None, derandomize=True)
@given(small_ratings(values=(1.0, 3.5, 5.0, np.nan)))
def test_reasons_are_the_users_own_items_and_add_up(kind, data):
    model, frame = kind().fit(data), data.to_frame()
    for row in model.recommend(n=1).itertuples():
        terms = model.explain(row.user, row.item)
        assert set(terms["item"].dropna()) <= set(frame["item"][frame.user == row.user])
        assert terms.contribution.sum() == pytest.approx(row.score, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize(
    ("model", "instead"),
    [
        (cf.EASE(), "SLIM"),
        (cf.SLIM(k=3000), "RP3beta"),
        (cf.RP3beta(k=3000), "ImplicitALS"),
        (cf.ImplicitALS(n_factors=2000), "RP3beta"),
        (cf.GraphFilter(n_factors=3000), "RP3beta"),
    ],
)
def test_what_cannot_fit_is_refused_with_another_model(model, instead, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10_000_000)
    with pytest.raises(cf.LimitError, match=instead):
        model.fit(cf.Ratings.from_arrays(range(10_000), range(10_000)))


def test_ease_says_when_its_penalty_is_lost_in_rounding():
    twins = cf.Ratings.from_arrays(np.repeat(range(64), 2), [0, 1] * 64)
    with pytest.raises(cf.ParameterError, match="too small"):
        cf.EASE(reg=1e-12).fit(twins)


def test_a_damaged_sparse_matrix_is_not_saved(tmp_path):
    model = cf.SLIM().fit(stars())
    model.columns_[0] = 40
    with pytest.raises(cf.ModelFileError, match="sparse"):
        model.save(tmp_path / "model")


def test_a_new_process_opens_a_recommender_before_it_has_imported_its_parts(tmp_path):
    cf.Recommender().fit([("ann", "tea"), ("bob", "jam")]).save(path := tmp_path / "model")
    code = f"import cfnumba; print(cfnumba.load_model({str(path)!r}))"
    assert run_python("-c", code).strip() == "Recommender()"


def test_recommender_finds_no_neighbors_where_one_user_has_rated_everything(monkeypatch):
    monkeypatch.setattr("cfnumba.models.lists.recommender.LONG_ROW", 50)
    crawler = pd.DataFrame({"user": "crawler", "item": range(400), "rating": 3.0})
    frame = stars().to_frame().drop(columns="time")
    assert "Ratings come from Integrated" in cf.Recommender().fit(frame).summary()
    assert "Ratings come from SVDpp" in cf.Recommender().fit(pd.concat([frame, crawler])).summary()


def test_recommender_predicts_the_stars_of_integrated_and_shows_them():
    model, pairs = cf.Recommender().fit(stars()), [("u1", 101), ("u2", 130), ("nobody", 101)]
    assert model.predict(pairs).tolist() == cf.Integrated().fit(stars()).predict(pairs).tolist()
    lists = model.recommend("u1")
    assert lists.rating.tolist() == model.predict(lists[["user", "item"]]).tolist()
    assert "rating" not in cf.Recommender().fit(clicks(stars())).recommend("u1")


def test_recommender_moves_any_offered_item_down_for_a_low_rating():
    """The items 300 and 301 have few users, so they are far down the list."""
    rng = np.random.default_rng(0)
    cells = [
        (u, i, 4 + (u + i) % 2) for u in range(200) for i in rng.permutation(300)[:60].tolist()
    ]
    cells += [(u, item, given) for u in range(15) for item, given in ((300, 5), (301, 1))]
    model = cf.Recommender().fit(rows(*cells, *((u, 301, 5) for u in range(15, 18))))
    whole = model.recommend(100, n=400).set_index("item")
    offered = model.recommend(100, candidates=[300, 301]).set_index("item")
    assert whole["rank"][301] > 100 and offered.score.equals(whole.score[offered.index])
    model.blend_.rater_ = None
    plain = model.recommend(100, n=400).set_index("item").score[whole.index]
    enjoyment = 0.25 + 0.75 / (1 + np.exp(-((whole.rating - 1) / 4 - 0.55) / 0.08))
    np.testing.assert_allclose(whole.score, plain * enjoyment ** np.sign(plain), rtol=0.01)


def test_recommender_says_what_it_blends_and_learns_from_every_row():
    model = cf.Recommender().fit(stars())
    assert model.blend_.weights_.sum() == pytest.approx(1)
    for weight, member in zip(model.blend_.weights_, model.blend_.members_, strict=True):
        assert f"{weight:.0%} {type(member).__name__}(" in model.summary()
        assert len(member.feedback_) == len(stars())


@pytest.mark.filterwarnings("ignore::cfnumba.Notice")
def test_validation_holds_out_a_pair_with_all_its_events_and_lists_no_return():
    rng = np.random.default_rng(0)
    users, items, weights = (
        rng.integers(0, 40, 900),
        rng.integers(0, 30, 900),
        rng.choice([1, 1, -1], 900),
    )
    feedback = Feedback.from_ratings(cf.Ratings.from_arrays(users, items, weights=weights))
    split, _ = holdout.hold_out(feedback, "random", Grading.of(feedback), 0)
    whole, rest = (list(zip(*each.events()[:2], strict=True)) for each in (feedback, split.rest))
    held = set(zip(split.users[split.wanted.users], split.wanted.items, strict=True))
    assert len(held) > 20 and set(rest) == set(whole) - held
    lists, _ = best_unseen(split.rest, split.users, np.ones((len(split.users), 30), "f4"), 30)
    assert set(rest).isdisjoint(zip(split.users.repeat(30), lists.ravel(), strict=True))


def test_recommender_drops_a_member_that_adds_nothing(monkeypatch):
    monkeypatch.setitem(holdout.MOST_USERS, "random", 50)
    feedback = cf.Popularity().fit(weighted_log(100, 60)).feedback_
    split, _ = holdout.hold_out(feedback, "random", Grading.of(feedback), 0)
    twins = [cf.EASE()._fitted_on(split.rest, 1)] * 2
    assert choosing.weigh(twins, split).weights.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("n_users", "n_items", "precomputed"),
    [(100, 200, [False]), (1000, 200, [True]), (30_000, 9000, [])],
)
def test_no_member_reads_many_more_rows_than_there_are_items(n_users, n_items, precomputed):
    users = np.arange(n_users).repeat(20)
    feedback = Feedback.from_ratings(cf.Ratings.from_arrays(users, np.arange(len(users)) % n_items))
    models = [each.model for each in choosing.candidates_for(feedback, "random", 0)]
    assert [each.precompute for each in models if isinstance(each, cf.GraphFilter)] == precomputed


def test_recommender_on_large_data_with_little_memory(monkeypatch, tmp_path):
    monkeypatch.setattr("cfnumba.models.lists.choosing._LARGE", 100)
    monkeypatch.setattr("cfnumba.models.lists.choosing.available_bytes", lambda: 100)
    monkeypatch.setattr("cfnumba.models.lists.recommender._NOT_WORTH_A_REFIT", 1)
    with pytest.warns(cf.Notice, match="leaves out EASE"):
        cf.Recommender().fit(clicks(stars()[150:])).save(tmp_path / "model")
    model = cf.load_model(tmp_path / "model")
    tried = [name.partition("(")[0] for name in model.trials_.model]
    assert tried == ["RP3beta", "ImplicitALS", "the blend"]
    assert cf.evaluate_ranking(model, clicks(stars()[:150])).recall > 0.4


def test_recommender_gives_a_newcomer_their_own_kind_of_film(real_data):
    folder = real_data / "ml-latest-small"
    model = cf.Recommender().fit(cf.read_ratings(folder / "ratings.csv"))
    genres = pd.read_csv(folder / "movies.csv", index_col="movieId").genres
    lists = model.fold_in([(-1, film, 5) for film in (1, 364, 588, 595, 1022)]).recommend(-1)
    assert genres[lists["item"]].str.contains("Children").sum() >= 4


def test_recommender_beats_its_rivals_on_real_ratings(real_data):
    ratings = cf.read_ratings(real_data / "ml-100k" / "u.data")
    train, test = cf.random_split(ratings, test_size=0.2, random_state=0)
    assert cf.evaluate_ranking(cf.Recommender().fit(train), test, relevant_from=4).ndcg > 0.385
