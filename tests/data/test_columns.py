import pandas as pd
import pytest

from cfnumba import Baseline, DataError, Ratings
from cfnumba.data.columns import frame_columns


def found(names, **options):
    frame = pd.DataFrame([["text"] * len(names)], columns=names)
    return [None if column is None else column.name for column in frame_columns(frame, **options)]


@pytest.mark.parametrize(
    "names",
    [
        ["userId", "movieId", "rating", "timestamp"],
        ["CUSTOMER_ID", "asin", "Stars", "Date"],
        ["User-ID", "ISBN", "Book-Rating", "created_at"],
        ["reviewerID", "product id", "overall", "unixReviewTime"],
        ["Person", "Film", "My rating", "Date rated"],
        ["user_id:token", "item_id:token", "Score (1-10)", "time"],
    ],
)
def test_the_usual_names_in_any_case_and_order(names):
    assert found(["note", *reversed(names)]) == names


def test_the_more_exact_name_wins():
    names = ["username", "title", "score", "date", "user_id", "movieId", "rating", "timestamp"]
    assert found(names) == names[4:]


def test_equally_good_names_need_a_choice():
    names = ["user", "item", "stars", "score"]
    with pytest.raises(DataError, match="'stars' and 'score'"):
        found(names)
    assert found(names, rating="Score")[2] == "score"
    assert found(names, pairs_only=True)[:2] == ["user", "item"]


def test_columns_by_position():
    assert found([0, 1, 2]) == [0, 1, 2, None]
    assert found([0, 1, 2], rated=False) == [0, 1, None, 2]
    assert found([0, 1, 2], rating=0) == [1, 2, 0, None]
    assert found(["b", "a"], user=1, item="0") == ["a", "b", None, None]


@pytest.mark.parametrize("options", [{"rating": "stras"}, {"time": 9}, {"user": 1, "item": 1}])
def test_a_wrong_choice_is_refused(options):
    with pytest.raises(DataError):
        found(["user", "item", "stars"], **options)


@pytest.mark.parametrize(
    "values",
    [
        *([4, 2], [4.5, None], ["4,5", "3"], [True, False]),
        *(["4/5", "1/5"], ["4 stars", "1 star"], ["★★", "★"], ["80%", "5%"], ["Like", "Dislike"]),
    ],
)
def test_ratings_under_an_unknown_name_never_become_clicks(values):
    frame = pd.DataFrame({"user": ["a", "b"], "item": "x", "verdict": values})
    with pytest.raises(DataError, match="'verdict' holds numbers"):
        Ratings.from_frame(frame)
    assert Ratings.from_frame(frame, rating="none").n_implicit == 2


def test_labels_and_text_are_not_taken_for_ratings():
    frame = pd.DataFrame({"Unnamed: 0": [0], "user": 1, "item": 2, "order_id": 3, "note": "hi"})
    assert Ratings.from_frame(frame).n_implicit == 1


def test_predict_ignores_extra_columns():
    model = Baseline().fit([("a", "x", 4), ("b", "y", 2)])
    frame = pd.DataFrame({"price": [9.5], "movieId": "x", "userId": "a"})
    assert model.predict(frame) == model.predict([("a", "x")])
