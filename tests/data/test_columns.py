import pandas as pd
import pytest

from cfnumba import Baseline, DataError, Ratings
from cfnumba.data.columns.options import Options
from cfnumba.data.columns.roles import PLAIN_ORDER, find_columns


def found(names, **options):
    frame = pd.DataFrame([["text"] * len(names)], columns=names)
    columns, _ = find_columns(frame, Options(**options), in_order=True)
    return [names[columns[role]] if role in columns else None for role in PLAIN_ORDER]


@pytest.mark.parametrize(
    "names",
    [
        ["userId", "movieId", "rating", "timestamp"],
        ["CUSTOMER_ID", "asin", "Stars", "Date"],
        ["User-ID", "ISBN", "Book-Rating", "created_at"],
        ["reviewerID", "product id", "overall", "unixReviewTime"],
        ["Person", "Film", "My rating", "Date rated"],
        ["user_id:token", "item_id:token", "Score (1-10)", "time"],
        ["User_ID", "Anime_ID", "Feedback", "ts"],
        ["review_profilename", "beer_beerid", "review_overall", "review_time"],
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
    assert found(names, duplicates="keep")[:2] == ["user", "item"]


def test_columns_by_position():
    assert found([0, 1, 2]) == [0, 1, 2, None]
    assert found([0, 1, 2], time=2) == [0, 1, None, 2]
    assert found([0, 1, 2, 3], rating="none") == [0, 1, None, 3]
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


@pytest.mark.parametrize(("own", "average"), [("user_rating", "rating"), ("score", "rating")])
def test_an_items_average_never_beats_the_users_rating(own, average):
    frame = pd.DataFrame({"user": range(12), "item": [1, 2] * 6, own: [1, 2, 3] * 4})
    frame[average] = frame["item"] + 0.5
    with pytest.raises(DataError, match=r"could be the rating\. Choose with rating="):
        Ratings.from_frame(frame)
    assert Ratings.from_frame(frame, rating=own).scale == (1, 3)


def test_two_films_of_one_title_are_two_items():
    frame = pd.DataFrame(
        {"user": "a", "title": ["Dune", "Dune", "Up"], "year": [1984, 2021, None], "rating": 3}
    )
    assert Ratings.from_frame(frame).item_ids.tolist() == ["Dune (1984)", "Dune (2021)", "Up"]


def test_the_year_of_a_rating_splits_no_item():
    frame = pd.DataFrame({"user": range(12), "title": list("abcd") * 3, "rating": 3})
    assert Ratings.from_frame(frame.assign(year=[2019, 2020, 2021] * 4)).n_items == 4


@pytest.mark.parametrize("name", ["rating", "weight", "views"])
def test_a_fact_about_the_item_is_neither_a_rating_nor_a_weight(name):
    frame = pd.DataFrame({"customer": range(120), "product": [*range(20)] * 6})
    frame[name], role = 2 + frame["product"] / 8, "rating" if name == "rating" else "weight"
    with pytest.raises(DataError, match=rf"same throughout each item.*{role}='none'.*{role}=2"):
        Ratings.from_frame(frame)
    log = Ratings.from_frame(frame, **{role: "none"})
    assert (log.n_implicit, log.weights) == (120, None)
    assert Ratings.from_frame(frame, **{role: 2}).to_frame()[role].tolist() == frame[name].tolist()
    with pytest.raises(DataError, match="column 2 is the same throughout each item"):
        Ratings.from_frame(frame.set_axis(range(3), axis=1))


def test_a_table_that_names_its_items_is_not_called_a_grid():
    frame = pd.DataFrame({"order_id": [1, 1], "product_id": [5, 6], "turn": [1, 2], "again": 0})
    with pytest.raises(DataError, match=r"^Found no user"):
        Ratings.from_frame(frame)


def test_a_refusal_in_fit_says_where_its_options_go():
    rows = [(user, "x", rating) for user, rating in enumerate([-1, 3, 4, 5] * 3)]
    with pytest.raises(DataError, match=r"unrated=-1.*Ratings\.from_frame"):
        Baseline().fit(rows)
