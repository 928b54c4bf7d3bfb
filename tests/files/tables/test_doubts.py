"""Columns in another order, and grids."""

import numpy as np
import pandas as pd
import pytest

from cfnumba import DataError, Notice
from tests.files.tables.helpers import triples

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


@pytest.mark.parametrize("top", [5, 100, 5000])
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


def test_a_grid_filled_out_with_zeros_is_reported(read):
    with pytest.warns(Notice, match="0 is read as a rating"):
        assert read(",x,y\na,4,0\nb,0,0\n", grid=True).n_ratings == 4


def test_numbered_names_from_pandas_are_a_header(read):
    assert triples(read("0,1,2\na,x,4\nb,y,3\n")) == [("a", "x", 4), ("b", "y", 3)]
    assert triples(read("0,1,2\n0,2,4\n")) == [(0, 1, 2), (0, 2, 4)]
