"""Every kind of table in Python gives the same ratings."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import cfnumba as cf
from cfnumba.data.ratings import as_queries, as_ratings

COLUMNS = {
    "user": [2**53, 2**53 + 1, 2**53 + 1],
    "film": ["Up", "Heat", "Up"],
    "stars": [4.0, 2.0, 5.0],
    "date": [date(2020, 1, day) for day in (1, 2, 3)],
}
FRAME = pd.DataFrame(COLUMNS)
TABLES = {
    "polars": pl.DataFrame(COLUMNS),
    "polars categories": pl.DataFrame(COLUMNS).cast({"film": pl.Categorical}),
    "arrow": pa.table(COLUMNS),
    "arrow inside pandas": pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
    "dict of columns": COLUMNS,
    "dicts": FRAME.to_dict("records"),
    "ids in the index": FRAME.set_index(["user", "film"]),
    "time in the index": FRAME.set_index("date"),
}


@pytest.mark.parametrize("name", TABLES)
def test_the_same_as_a_pandas_frame(name):
    for convert in cf.Ratings.from_frame, as_ratings, as_queries:
        pd.testing.assert_frame_equal(convert(TABLES[name]).to_frame(), convert(FRAME).to_frame())


def test_polars_columns_and_rows_with_no_names():
    columns = pl.DataFrame(COLUMNS).get_columns()
    assert cf.Ratings.from_arrays(*columns).to_frame().equals(as_ratings(FRAME).to_frame())
    pairs = as_queries(pl.DataFrame([[1, 7], [2, 8], [3, 9]], orient="row")).to_frame()
    assert pairs[["user", "item"]].to_numpy().tolist() == [[1, 7], [2, 8], [3, 9]]
    with pytest.raises(cf.DataError, match="collect"):
        as_ratings(pl.LazyFrame(COLUMNS))


@pytest.mark.parametrize(("down", "across"), [("user", "film"), ("film", "user")])
def test_a_pivot_table(down, across):
    pivot = FRAME.pivot_table(index=down, columns=across, values="stars")
    expected = as_ratings(FRAME).to_sparse().toarray().tolist()
    assert as_ratings(pivot).to_sparse().toarray().tolist() == expected
    unnamed = pivot.rename_axis(index=None, columns=None)
    with pytest.raises(cf.DataError, match="Found no user or item"):
        as_ratings(unnamed)
    side = {"user" if down == "user" else "item": "none"}
    assert (
        cf.Ratings.from_frame(unnamed, grid=True, **side).to_sparse().toarray().tolist() == expected
    )


def test_ones_are_clicks_only_where_they_cannot_be_ratings():
    ones = pd.DataFrame({"user": range(20), "item": 1, "rating": 1})
    assert as_ratings(ones).n_ratings == 0
    assert as_ratings(scipy.sparse.eye_array(3)).n_ratings == 0
    assert as_ratings(ones[["user", "item"]], y=ones["rating"]).n_ratings == 20
    assert as_ratings(ones, rated=True).n_ratings == 20
    assert as_ratings(ones, duplicates="keep").n_ratings == 20
    assert as_ratings(ones[:4]).n_ratings == 4
    assert as_ratings(ones.assign(user="new", item=range(20))).n_ratings == 20
    part = as_ratings(ones.assign(rating=[1] * 19 + [5]))[:19]
    assert as_ratings(part).n_ratings == 19


def test_weights_go_through_a_matrix_and_counts_are_not_taken_for_ratings():
    plays = 2 ** np.arange(12)
    log = cf.Ratings.from_arrays(range(12), range(12), weights=plays)
    with pytest.raises(cf.DataError, match="weights=True"):
        as_ratings(log.to_sparse())
    assert cf.Ratings.from_sparse(log.to_sparse(), weights=True).weights.tolist() == plays.tolist()
    assert log[[3, 1]].weights.tolist() == [8, 2]


@pytest.mark.parametrize("weights", [[np.inf], [0], ["many"], [1, 2]])
def test_weights_are_finite_and_count_for_something(weights):
    with pytest.raises(cf.DataError, match="weight"):
        cf.Ratings.from_arrays(["a"], ["x"], weights=weights)


def test_a_notebook_shows_the_first_rows_with_ids_as_text():
    page = cf.Ratings.from_arrays(["<script>"] * 12, range(12))._repr_html_()
    assert page.count("&lt;script&gt;") == 10
    assert "<script>" not in page
    assert "2 more rows" in page
