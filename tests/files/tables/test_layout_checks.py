"""Columns in another order, and grids."""

import numpy as np
import pandas as pd
import pytest

from cfnumba import DataError, Notice, Ratings
from tests.files.tables.helpers import advice, text_of, triples

pytestmark = pytest.mark.filterwarnings("ignore::cfnumba.Notice")


def table(n_rows, first_id):
    rng = np.random.default_rng(0)
    pairs = rng.choice(30 * 80, n_rows, replace=False)
    return pd.DataFrame(
        {
            "user": pairs // 80 + first_id,
            "item": pairs % 80 + first_id,
            "rating": rng.integers(1, 6, n_rows),
            "time": rng.integers(10**9, 2 * 10**9, n_rows),
            "row": range(n_rows),
        }
    )


@pytest.mark.parametrize(
    "order",
    [
        "user rating item",
        "rating user item",
        "user item time rating",
        "time user item rating",
        "row user item rating",
        "user item time",
    ],
)
@pytest.mark.parametrize(("n_rows", "first_id"), [(300, 1), (8, 1000), (20, 1)])
def test_another_order_is_refused_and_an_option_settles_it(read, order, n_rows, first_id):
    rows, names = table(n_rows, first_id), order.split()
    content = rows[names].to_csv(header=False, index=False)
    with pytest.raises(DataError, match=r"no header.*--user-column"):
        read(content)
    options = {"rating": "none"} | {name: at for at, name in enumerate(names) if name != "row"}
    found = read(content, **options).to_frame()
    for role in {"user", "item", "rating"} & set(names):
        assert found[role].tolist() == rows[role].tolist()


@pytest.mark.parametrize("content", ["a,4,x\nb,3,y\n", "4.5,a,7\n3,b,8\n", "a,4,x\n"])
def test_small_files_in_another_order(read, content):
    with pytest.raises(DataError, match="--rating-column"):
        read(content)


@pytest.mark.parametrize("top", [5, 100])
@pytest.mark.parametrize(("n_users", "n_items"), [(3, 4), (8, 60), (60, 8), (40, 40)])
def test_the_usual_order_passes_on_any_scale(read, top, n_users, n_items):
    rng = np.random.default_rng(0)
    rows = [(u, i, rng.integers(1, top + 1)) for u in range(n_users) for i in range(n_items)]
    rows[0] = 0, 0, 1
    assert triples(read("".join(f"{u},{i},{r}\n" for u, i, r in rows))) == rows


@pytest.mark.parametrize("corner", ["", "user", "Name"])
@pytest.mark.parametrize("items", [["Heat", "Up", "Jaws"], [10, 20, 30], ["Heat", "Up"]])
def test_a_grid_is_recognised_and_an_option_reads_it(read, corner, items):
    rows = [[corner, *items], ["a", 4, "", 1], ["b", 0, 2.5, "n/a"]]
    content = "\n".join(",".join(map(str, row[: len(items) + 1])) for row in rows)
    with pytest.raises(DataError, match="--grid"):
        read(content)
    expected = [("a", 0, 4), ("a", 2, 1), ("b", 0, 0), ("b", 1, 2.5)]
    assert triples(read(content, grid=True)) == [
        (user, items[at], value) for user, at, value in expected if at < len(items)
    ]


def test_a_grid_with_items_down_the_side(read):
    assert triples(read("Film;a;b\nUp;;3\n", grid=True)) == [("b", "Up", 3)]


def test_a_grid_with_no_header_is_refused(read):
    with pytest.raises(DataError, match="--grid"):
        read("1,4,5,3,1,2\n2,3,1,4,2,5\n3,5,2,2,4,1\n")


@pytest.mark.parametrize("content", [",x,Total\na,4,4\n", ",x,y\na,4,1\nTotal,4,1\n"])
def test_totals_in_a_grid(read, content):
    with pytest.raises(DataError, match="totals"):
        read(content, grid=True)


def test_a_grid_with_no_rating_is_refused(read):
    with pytest.raises(DataError, match="No row has"):
        read("user,x,y\na,,\n", grid=True)


def test_a_grid_filled_out_with_zeros_is_reported(read):
    with pytest.warns(Notice, match="0 is read as a rating"):
        assert read(",x,y\na,4,0\nb,0,0\n", grid=True).n_ratings == 4


def test_numbered_names_from_pandas_are_a_header(read):
    assert triples(read("0,1,2\na,x,4\nb,y,3\n")) == [("a", "x", 4), ("b", "y", 3)]
    assert triples(read("0,1,2\n0,2,4\n")) == [(0, 1, 2), (0, 2, 4)]


TIMED = "7,70,4,881250949\n8,71,2,891717742\n"


def test_columns_taken_by_position_are_announced(read):
    with pytest.warns(
        Notice, match=r"column 0 \('B01'\) as the user, column 1 \('A9'\) as the item"
    ):
        read("B01,A9,5.0,1551437419\n")
    assert triples(read("B01,A9,5.0,1551437419\n", user=1, item=0)) == [("A9", "B01", 5)]


def test_naming_one_role_never_moves_another(read):
    log = read(TIMED, rating="none")
    assert (log.n_ratings, log.seconds().tolist()) == (0, [881250949, 891717742])
    assert read(TIMED, weight=2).weights.tolist() == [4, 2]
    assert triples(read(TIMED, time="none")) == [(7, 70, 4), (8, 71, 2)]
    with pytest.raises(DataError, match="Found no user"):
        read(TIMED, item=0)


@pytest.mark.parametrize(
    ("content", "options", "weights"),
    [
        ("1,50,9001,pv,1511631852\n1,50,9001,buy,1511631999\n", {"rating": "none", "time": 4}, [2]),
        ("1,50,9,pv,15\n1,50,9,buy,16\n", {"event_weights": {"pv": 1, "buy": 4}}, [5]),
        ('5,"Go",purchase,1.0,0\n5,"Go",play,34.5,0\n', {"weight": 3}, [35.5]),
    ],
)
def test_only_the_plain_shapes_are_read_by_position(read, content, options, weights):
    for partial in {}, {"user": 0, "item": 1}:
        with pytest.raises(DataError, match=r"no header.*5 of them.*--weight-column"):
            read(content, **partial)
    assert read(content, user=0, item=1, **options).weights.tolist() == weights


def test_a_fourth_column_that_holds_no_times_is_refused(read):
    content = "a,x,4,fine\nb,y,2,dull\n"
    with pytest.raises(DataError, match="column 3 holds no times"):
        read(content)
    assert read(content, time="none").n_ratings == 2


FORM = """Timestamp,First Name,Last Name,Heat,Up,Jaws,Comments
2/13/2025 18:32:10,Jo,Ash,5,,4,fun
2/14/2025 18:32:11,Jo,Elm,2,3,,
"""
BY_FILM = ",Ann,Bo,Cy,Bo\nHeat,5,,,1\nUp,,3,2,\n"


def test_the_advice_for_a_form_leads_to_its_ratings(read):
    message, (grid, by_user, *_) = advice(read, FORM)
    assert "looks like a user × item grid" in message
    expected = [
        ("Jo Ash", "Heat", 5),
        ("Jo Ash", "Jaws", 4),
        ("Jo Elm", "Heat", 2),
        ("Jo Elm", "Up", 3),
    ]
    assert triples(read(FORM, **grid, **by_user)) == triples(read(FORM, **grid)) == expected
    assert read(FORM, **grid).why_no_time() is None


def test_the_advice_for_items_in_rows_keeps_two_raters_of_one_name_apart(read):
    _, (grid, _, _, by_item, *_) = advice(read, BY_FILM)
    with pytest.warns(Notice, match="kept apart, as 'Bo #2'"):
        found = triples(read(BY_FILM, **grid, **by_item))
    assert found == [("Ann", "Heat", 5), ("Bo #2", "Heat", 1), ("Bo", "Up", 3), ("Cy", "Up", 2)]


def test_a_grid_with_an_empty_corner_says_which_way_it_was_read(read):
    with pytest.warns(Notice, match="rows for users.*--item-column 0"):
        read(BY_FILM, grid=True)
    assert triples(read(",Rater 1,Rater 2\nUp,,3\n", grid=True)) == [("Rater 2", "Up", 3)]


def test_the_advice_for_a_grid_with_no_header_and_a_marker(read):
    rng = np.random.default_rng(0)
    cells = np.where(rng.random((9, 8)) < 0.4, 99, rng.uniform(-10, 10, (9, 8)).round(2))
    content = text_of([np.sum(row != 99), *row] for row in cells)
    _, (grid, by_user, *_) = advice(read, content)
    _, (unrated, _) = advice(read, content, **grid, **by_user)
    ratings = read(content, **grid, **by_user, **unrated)
    assert (ratings.n_users, ratings.n_items) == (9, 8)
    np.testing.assert_allclose(ratings.values, cells[cells != 99], rtol=1e-6)


def test_a_wide_frame_with_no_names_is_refused():
    cells = np.random.default_rng(0).integers(1, 6, (30, 20))
    for wide in cells, pd.DataFrame(cells):
        with pytest.raises(DataError, match=r"grid=True.*user=.none.*20 of them"):
            Ratings.from_frame(wide)
    assert Ratings.from_frame(pd.DataFrame(cells), grid=True, user="none").n_ratings == 600


def test_numbered_names_above_whole_numbers_are_no_rating(read):
    rows = table(20, 1)[["user", "item", "rating"]].to_numpy().tolist()
    assert triples(read(text_of(rows, "0,1,2"))) == list(map(tuple, rows))


def test_a_few_ratings_out_of_a_hundred_with_small_ids(read):
    rows = [(1, 7, 80), (2, 3, 55), (2, 5, 100), (3, 1, 20), (4, 2, 65)]
    assert triples(read(text_of(rows))) == rows


def test_a_comment_as_wide_as_the_table_is_no_row(read):
    for header in None, False:
        log = read("# A graph\n# From\tTo\n1\t5\n2\t6\n", header=header)
        assert triples(log) == [(1, 5, None), (2, 6, None)]
