"""What the list models make of items that are added later, and `Recommender` of features."""

import numpy as np
import pandas as pd
import pytest

import cfnumba as cf
from cfnumba.models.core import growth
from tests.samples import clicks, rows, stars

KINDS = [cf.EASE, cf.SLIM, cf.RP3beta, cf.GraphFilter, cf.ImplicitALS, cf.BPR, cf.Recommender]
every_kind = pytest.mark.parametrize("kind", KINDS)


def camps():
    """Even users choose among the even items below 40, and odd users among the odd."""
    rng = np.random.default_rng(0)
    cells = [(u, 2 * i + u % 2) for u in range(80) for i in rng.permutation(20)[:10].tolist()]
    return pd.DataFrame(cells, columns=["user", "item"])


def films(ids):
    return pd.DataFrame({"item": ids, "genre": [("Comedy", "Horror")[i % 2] for i in ids]})


def people(ids):
    return pd.DataFrame({"user": ids, "age": [("young", "old")[u % 2] for u in ids]})


def scores(model, user):
    lists = model.recommend(user, n=1000, include_seen=True)
    return lists.set_index("item").score.sort_index()


def assert_reasons_add_up(model, user, items):
    for item, score in scores(model, user)[items].items():
        assert model.explain(user, item).contribution.sum() == pytest.approx(score, 1e-3, 1e-5)


@every_kind
def test_an_added_item_goes_to_its_own_camp(kind, tmp_path):
    model = kind().fit(camps())
    before = scores(model, 61)
    model.add_items(ratings=[(u, 100) for u in range(0, 60, 2)]).save(tmp_path / "model")
    grown = cf.load_model(tmp_path / "model")
    assert 100 in grown.recommend(60, n=11)["item"].tolist()
    assert 100 not in grown.recommend(61, n=10)["item"].tolist()
    assert 100 not in grown.recommend(0, n=100)["item"].tolist()
    assert (grown.similar_items(100, n=3).neighbor % 2 == 0).all()
    assert grown.explain(60, 100)["item"].notna().any()
    for user in 0, 60:
        assert_reasons_add_up(grown, user, [2, 100])
    assert (grown.fold_in([("new", 100)]).recommend("new", n=3)["item"] % 2 == 0).all()
    np.testing.assert_allclose(scores(grown, 61).drop(100), before, atol=0.05 * before.max())
    assert scores(model, 61).equals(before)


@every_kind
def test_a_known_item_rises_with_its_later_rows(kind):
    model = kind().fit(pd.concat([camps(), pd.DataFrame({"user": [0], "item": 100})]))
    grown = model.add_items(ratings=[(u, 100) for u in range(2, 60, 2)])
    assert 100 not in model.recommend(60, n=8)["item"].tolist()
    assert 100 in grown.recommend(60, n=8)["item"].tolist()


@pytest.mark.parametrize("kind", KINDS[:4])
def test_linear_models_take_items_one_by_one_as_if_together(kind):
    model = kind().fit(camps())
    first, second = ([(u, item) for u in range(0, item - 60, 2)] for item in (100, 102))
    together = model.add_items(ratings=first + second)
    in_turn = model.add_items(ratings=first).add_items(ratings=second)
    assert scores(in_turn, 40).equals(scores(together, 40))
    assert together.similar_items(100, n=1).neighbor.item() == 102


@pytest.mark.parametrize("kind", KINDS[:4])
def test_a_known_item_gains_nothing_from_the_newcomers_that_all_items_have(kind):
    model = kind().fit(camps()).fold_in(camps().assign(user=camps().user + 100))
    item = model.recommend(60, n=1)["item"].item()
    grown = model.add_items(ratings=[(1, item)])
    assert scores(grown, 60)[item] == pytest.approx(scores(model, 60)[item], rel=0.1)


@pytest.mark.parametrize("kind", KINDS[:5])
def test_added_films_fill_as_much_of_the_lists_as_trained_ones(kind, real_data):
    log = clicks(cf.read_ratings(real_data / "ml-latest-small" / "ratings.csv"))
    old, new = cf.item_split(log)
    added, trained = (
        model.recommend(n=20)["item"].isin(new.item_ids).mean()
        for model in (kind().fit(old).add_items(ratings=new), kind().fit(log))
    )
    assert added == pytest.approx(trained, rel=0.3)


@every_kind
@pytest.mark.parametrize("value", [1, 5])
@pytest.mark.parametrize("first", [1, 5])
def test_items_are_added_to_next_to_nothing(kind, first, value):
    model = kind().fit(rows(("a", 1, first), ("b", 1, first), scale=(1, 5)))
    grown = model.add_items(ratings=rows(("a", 2, value), ("c", 2, value), ("d", 3, value)))
    assert np.isfinite(scores(grown, "b")).sum() == 3


@pytest.fixture(scope="module", params=["clicks", "stars"])
def described(request):
    """The items 40 and 41 and the users 80 and 81 have only features."""
    log = camps()
    if request.param == "stars":
        log["rating"] = np.random.default_rng(0).integers(3, 6, len(log))
    features = {"item_features": films(range(42)), "user_features": people(range(82))}
    return cf.Recommender().fit(log, **features)


def test_an_item_with_only_features_goes_to_those_who_choose_its_kind(described):
    shelves = described.recommend(range(82), n=1, candidates=[40, 41])
    assert (shelves["item"] % 2 == shelves.user % 2).all()
    assert (described.similar_items(41, n=5).neighbor % 2 == 1).all()
    terms = described.explain(1, 41).set_index("term").contribution
    assert terms["feature genre: Horror"] > 0
    assert_reasons_add_up(described, 1, [3, 40, 41])


def test_a_user_with_only_features_gets_what_their_kind_choose(described):
    lists = described.recommend([80, 81], n=5)
    assert (lists["item"] % 2 == lists.user % 2).all() and not lists.fallback.any()
    assert (described.similar_users(81, n=5).neighbor % 2 == 1).all()
    assert described.explain(81, 3).set_index("term").contribution["feature age: old"] > 0
    assert_reasons_add_up(described, 81, [3, 40, 41])


def test_liking_an_item_with_only_features_tells_of_a_newcomer(described):
    rating = (5,) * described.predicts_ratings
    grown = described.fold_in([("a", 40, *rating), ("b", 41, *rating)])
    assert (grown.recommend(["a", "b"], n=3)["item"] % 2).tolist() == [0, 0, 0, 1, 1, 1]
    assert_reasons_add_up(grown, "b", [3, 40])


def test_features_serve_a_history_as_they_do_a_fold_in(described):
    rating = (5,) * described.predicts_ratings
    assert not growth._layout(described).reads_other_users
    for user in 81, 1, 999:
        served = described.recommend(user, history=[(user, 40, *rating), (user, 2, *rating)])
        grown = described.fold_in([(user, 40, *rating), (user, 2, *rating)])
        pd.testing.assert_frame_equal(served, grown.recommend(user), rtol=1e-4)


def test_an_item_added_by_features_is_like_one_that_was_there(described, tmp_path):
    described.add_items(films([50, 51])).save(tmp_path / "model")
    now = scores(cf.load_model(tmp_path / "model"), 1)
    np.testing.assert_allclose(now[[50, 51]], now[[40, 41]], rtol=1e-5)
    np.testing.assert_allclose(now.drop([50, 51]), scores(described, 1), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("larger", [0, 1])
def test_a_stranger_gets_the_new_item_that_more_people_would_choose(larger):
    log = camps().query(f"user % 2 == {larger} or user < 20")
    model = cf.Recommender().fit(log, item_features=films(range(42)))
    assert model.recommend("stranger", candidates=[40, 41])["item"][0] == 40 + larger


def test_ids_with_only_features_change_no_choice_of_the_blend():
    log = clicks(stars())
    plain = cf.Recommender().fit(log)
    model = cf.Recommender().fit(log, item_features=films(range(100, 5000)))
    assert model.trials_.equals(plain.trials_)


def test_features_go_with_a_half_life():
    features = {"item_features": films(range(42)), "user_features": people(range(82))}
    log = camps().assign(time=lambda log: 10**9 + 3600 * log.user)
    model = cf.Recommender(half_life=30).fit(log, **features)
    assert model.recommend(81, n=1, candidates=[40, 41])["item"].item() == 41


def test_new_films_make_a_personal_shelf_and_flood_no_list(real_data):
    folder = real_data / "ml-100k"
    train, test = cf.item_split(clicks(cf.read_ratings(folder / "u.data")))
    model = cf.Recommender().fit(train, item_features=folder / "u.item")
    assert cf.evaluate_ranking(model, test, candidates=test.item_ids).ndcg > 0.2
    assert model.recommend(n=1, candidates=test.item_ids)["item"].nunique() > 10
    assert model.recommend()["item"].isin(test.item_ids).mean() < 0.05  # They are a tenth.
