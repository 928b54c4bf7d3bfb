import numpy as np
import pytest

import cfnumba as cf
from cfnumba.models.core.ranking import rated_enough
from tests.samples import rows, stars

RATINGS = rows(
    *[(user, "hit", 3) for user in "abc"],
    *[(user, "good", 4) for user in "ab"],
    ("a", "rare", 5),
    ("d", "dud", 1),
)


@pytest.fixture(scope="module")
def model():
    return cf.ItemMean().fit(RATINGS)


def test_lists_come_in_the_order_asked(model):
    frame = model.recommend(["d", "a", "d"], n=2)
    assert frame.columns.tolist() == ["user", "rank", "item", "score", "fallback"]
    assert frame.user.tolist() == ["d", "d", "a", "d", "d"]
    assert frame["item"].tolist() == ["rare", "good", "dud", "rare", "good"]
    assert frame["rank"].tolist() == [1, 2, 1, 1, 2]
    assert model.recommend().user.unique().tolist() == list("abcd")
    assert len(model.recommend([])) == 0


def test_the_floor_applies_to_candidates_too(model):
    assert model.recommend("d", min_ratings=2)["item"].tolist() == ["good", "hit"]
    assert len(model.recommend(["d", "new"], min_ratings=9)) == 0
    with pytest.warns(cf.Notice, match="Left out 1 "):
        frame = model.recommend("d", candidates=["hit", "rare", "dud", "typo"])
    assert frame["item"].tolist() == ["rare", "hit"]
    assert model.recommend("d", candidates=["hit", "rare"], min_ratings=2)["item"].item() == "hit"


def test_an_unknown_user_gets_the_most_rated_items_with_their_predictions(model):
    frame = model.recommend("new", n=2)
    assert frame["item"].tolist() == ["hit", "good"] and frame.fallback.all()
    assert frame.score.tolist() == pytest.approx([3, 4])


@pytest.mark.parametrize(
    ("counts", "floor"),
    [([0, 1, 900], 1), ([900] * 200 + [30, 29], 30), ([900] + [7] * 99 + [6] * 50, 7)],
    ids=["a tiny catalogue", "the root of the highest count", "lowered until 100 pass"],
)
def test_the_automatic_floor(counts, floor):
    assert rated_enough(np.array(counts), "auto").tolist() == [n >= floor for n in counts]


def test_scores_above_the_scale_still_rank():
    fans = [("fan", f"own{n}", 5) for n in range(3)] + [("critic", f"own{n}", 1) for n in range(3)]
    ratings = rows(*fans, ("critic", "good", 4), ("critic", "best", 5))
    model = cf.Baseline(reg_user=0, reg_item=0).fit(ratings)
    frame = model.recommend("fan")
    assert frame["item"].tolist() == ["best", "good"] and (frame.score > 5).all()
    assert model.predict(frame).tolist() == [5, 5]


def test_the_size_of_a_batch_changes_nothing(monkeypatch):
    model = cf.Baseline().fit(stars())
    whole = model.recommend()
    monkeypatch.setattr("cfnumba.models.core.ranking.SCORES_PER_BATCH", 1)
    assert model.recommend().equals(whole)


def test_lists_that_cannot_fit_are_refused():
    size = 300_000
    model = cf.Popularity().fit(cf.Ratings.from_arrays(np.arange(size), np.arange(size)))
    with pytest.raises(cf.LimitError, match="fewer at a time"):
        model.recommend(n=size)


@pytest.mark.parametrize("options", [{"n": 0}, {"n": 2.5}, {"min_ratings": "all"}])
def test_bad_options_are_named(model, options):
    with pytest.raises(cf.ParameterError, match=next(iter(options))):
        model.recommend(**options)


def test_a_frame_is_not_taken_for_its_column_names(model):
    with pytest.raises(cf.DataError, match="one column"):
        model.recommend(RATINGS.to_frame())


def test_what_cannot_be_compared_is_named(model):
    with pytest.raises(cf.ParameterError, match="no notion of similar items"):
        model.similar_items("hit")
    with pytest.raises(cf.DataError, match="not seen the user 'new'"):
        model.similar_users(["a", "new"])


def test_excluding_items_and_including_seen_ones(model):
    assert model.recommend("d", exclude=["rare", "typo"])["item"].tolist() == ["good", "hit"]
    assert model.recommend("a", n=2, include_seen=True)["item"].tolist() == ["rare", "good"]
    assert "hit" not in model.recommend("new", exclude="hit")["item"].tolist()
    knn = cf.ItemKNN().fit(stars())
    first, *others = knn.similar_items(100, n=4)["neighbor"]
    assert knn.similar_items(100, n=3, exclude=[first])["neighbor"].tolist() == others


def test_only_lists_ranked_by_rating_have_a_floor_by_default():
    ratings = cf.make_ratings(5_000, n_users=400, n_items=300)
    counts = ratings.to_frame()["item"].value_counts()
    for model, has_floor in (cf.Baseline(), True), (cf.Popularity(), False):
        offered = model.fit(ratings).recommend("new", n=300)["item"]
        assert (counts[offered].min() > counts.min()) == has_floor
