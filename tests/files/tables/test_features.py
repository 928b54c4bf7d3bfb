import gzip
import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import cfnumba as cf
from cfnumba.data.feature_rows import FeatureRows
from tests.files.tables.helpers import parquet, workbook

GENRES = {1: {"genres: Comedy", "genres: Drama"}, 2: {"genres: Comedy"}, 3: set()}


def coded(source, **options):
    """Ids × features, as a fit would see them."""
    features = cf.read_features(source, **options)
    rows = FeatureRows.of(features, features.ids)
    return pd.DataFrame(rows.matrix.toarray(), features.ids.labels, rows.names)


def tags(source, **options):
    return {id: set(row.index[row == 1]) for id, row in coded(source, **options).iterrows()}


def standardised(numbers):
    return pytest.approx(np.nan_to_num((numbers - np.nanmean(numbers)) / np.nanstd(numbers)), 1e-5)


@pytest.mark.parametrize(
    "content",
    [
        "id,genres\n1,Comedy|Drama\n2,Comedy\n3,\n",
        "genres,movieId\nComedy|Drama,1\nComedy,2\n(no genres listed),3\n",
        "id,genres\n1,Comedy; Drama\n2,comedy\n3,NaN\n",
        'id,genres\n1,"Comedy, Drama"\n2,Comedy\n3,n/a\n',
        "id,genres\n1,Comedy,Drama\n2,Comedy\n3\n",
        "id;genres\r\n1;Comedy,Drama\r\n2;Comedy\r\n3;\r\n",
        "id\tgenres\n1\tComedy\tDrama\n2\tComedy\n3\n",
        'id,genres\n1,"Comedy\nDrama"\n2,Comedy\n3,\n',
        "Nr,genres\n1,Comedy|Drama\n2,Comedy\n3,\n",
        "id|genres\n1|Comedy,Drama\n2|Comedy\n3|\n",
        "Our films\n\nitem\tgenres\n1\t['Comedy', 'Drama']\n2\t['Comedy']\n3\t[]\n",
        "id\tgenres\n1\t['Comedy' 'Drama']\n2\t{Comedy}\n3\t{}\n",
        "id\tgenres\n1\t[{'id': 3, 'name': 'Comedy'}, {'name': 'Drama'}]\n2\tComedy\n3\t[]\n",
        'id\tgenres\n1\t[["Comedy"], ["Dr\\u0061ma"]]\n2\t["Comedy", null]\n3\t[[]]\n',
        "id,genres\n1,Comedy\n2,Comedy\n1,Drama\n1,Drama\n3,\n",
        "Film,\nid,genres\n1,Comedy|Drama\n2,Comedy\n3,\n",
        "```csv\nid,genres\n1,Comedy|Drama\n2,Comedy\n3,\n```\n",
        ",id,genres,\n0,1.0,Comedy|Drama,\n1,2.0,Comedy,\n2,3.0,,\n",
        json.dumps(
            [{"id": 1, "genres": ["Comedy", "Drama"]}, {"id": 2, "genres": ["Comedy"]}, {"id": 3}]
        ),
        parquet(id=[1, 2, 3], genres=[["Comedy", "Drama"], ["Comedy"], None]),
        workbook(films=[["id", "genres"], [1, "Comedy|Drama"], [2, "Comedy"], [3]]),
        gzip.compress("id,genres\n1,Comedy|Drama\n2,Comedy\n3,\n".encode("utf-16"), mtime=0),
    ],
    ids=lambda content: ascii(content[:24]) if isinstance(content, str) else "packed",
)
def test_tags_in_files(write, content):
    with warnings.catch_warnings(action="error"):
        assert tags(write(content)) == GENRES


LISTS = [["Comedy", "Drama"], ["Comedy"], None]


@pytest.mark.parametrize(
    "frame",
    [
        {"film_id": [1, 2, 3], "genres": LISTS},
        pl.DataFrame({"id": [1, 2, 3], "genres": LISTS}),
        {"id": ["1", "2", "3"], "genres": [("Comedy", "Drama"), {"Comedy"}, np.array([])]},
        pd.DataFrame({"genres": LISTS}, index=[1, 2, 3]),
        pd.Series(LISTS, pd.Index([1, 2, 3], name="anything"), name="genres"),
        pd.DataFrame({"genres": LISTS, "item": [1.0, 2.0, 3.0]}, index=[7, 4, 9]),
        pd.DataFrame(
            {"id": [1, 2, 3], "genres": ["Comedy|Drama", "Comedy", None]}
        ).convert_dtypes(),
        [{"id": 1, "genres": "Comedy|Drama"}, {"id": 2, "genres": "Comedy"}, {"id": 3}],
    ],
)
def test_tags_in_frames(frame):
    assert tags(frame) == GENRES


@pytest.mark.parametrize("content", ["a1,x|y\n", "a1,x|y\na2,y|z\n", "a1,x\na1,y\n"])
def test_a_first_row_of_data_is_kept(write, content):
    assert {name[-1] for name in tags(write(content))["a1"]} == {"x", "y"}


@pytest.mark.parametrize("content", ["A7,Book\n", "Up,Book,9.5\n"])
def test_a_value_that_could_be_a_name_makes_no_header(write, content):
    assert list(tags(write(content)).values()) == [{"column 1: Book"}]


@pytest.mark.parametrize(
    "content",
    [
        "Up,Comedy\nHeat,Crime\n",
        "Up,Book\nHeat,Film\n",
        "code,2019,2020\n1,4,5\n2,6,7\n",
        "0,1,2\n7,.4,.5\n8,.6,.7\n",
    ],
)
def test_a_first_row_that_could_be_either_is_refused(write, content):
    with pytest.raises(cf.DataError, match=r"Line 1, .* header="):
        cf.read_features(path := write(content))
    n_ids = [len(cf.read_features(path, header=header).ids) for header in (False, True)]
    assert n_ids == [content.count("\n"), content.count("\n") - 1]


@pytest.mark.parametrize("header", ["Nr,Art", "code,Art", ",Art", "Titel,genre"])
def test_a_header_needs_no_usual_name_for_its_ids(write, header):
    ids = ["Heat", "Up"] if "genre" in header else ["A1", "A2"]
    assert list(tags(write(f"{header}\n{ids[0]},x\n{ids[1]},y\n"))) == ids


@pytest.mark.parametrize(
    "content",
    [
        "1 5 7 9\n2 7\n3 9 5\n",
        "1,five,seven,nine\n2,seven\n3,nine,five\n",
        "item_id:token\tclass:token_seq\n1\t5 7 9\n2\t7\n3\t9 5\n",
        "id,cast,\n1,,5|7|9\n2,,7\n3,,9|5\n",
    ],
)
def test_a_tag_is_the_same_in_any_place_of_a_list(write, content):
    found = tags(write(content))
    assert [len(found[id]) for id in (1, 2, 3)] == [3, 1, 2] and found[2] | found[3] == found[1]


def test_a_few_lists_of_codes_make_a_column_of_tags():
    assert tags({"id": range(6), "actors": [*"56785", "5|6"]})[5] == {"actors: 5", "actors: 6"}


def test_ids_may_be_fewer_than_their_tags():
    found = tags({"movie_id": [1, 1, 2, 2], "actor_id": [5, 6, 7, 8]})
    assert found == {1: {"actor_id: 5", "actor_id: 6"}, 2: {"actor_id: 7", "actor_id: 8"}}


@pytest.mark.parametrize(
    "dates",
    [
        ["25/03/1955", "2020-01-02", "01/02/2020", "31/12/9999"],
        ["25-Mar-55", "02-Jan-20", "01-Feb-20", None],
        ["3/25/55", "1/2/20", "2/1/20", None],
    ],
)
def test_dates_in_any_spelling(dates):
    years = np.array([1955 + 83 / 366, 2020 + 1 / 366, 2020 + 31 / 366, np.nan])
    with warnings.catch_warnings(action="ignore", category=cf.Notice):
        assert coded({"id": range(4), "born": dates})["born"].to_numpy() == standardised(years)


@pytest.mark.parametrize(
    "cells",
    [
        ["1200", "950.5", "", "30"],
        ["$1,200", "$950.50", "inf", "$30"],
        ["1.200,00 €", "950,5 €", "-", "30 €"],
        ["1 200", "950,5", "NaN", "3e1"],
        ["1200", "９５０．５", "#DIV/0!", "30"],
    ],
)
def test_numbers_are_standardised(write, cells):
    path = write("id\tprice\n" + "".join(f"{n}\t{cell}\n" for n, cell in enumerate(cells)))
    assert coded(path)["price"].to_numpy() == standardised(np.array([1200, 950.5, np.nan, 30]))


def test_a_point_that_may_stand_for_thousands_is_refused(write):
    with pytest.raises(cf.DataError, match=r"'1\.200'.*thousands"):
        cf.read_features(write("id;price\n1;1.200\n2;950\n"))


def test_a_heavy_tail_is_read_on_a_logarithmic_scale():
    prices = np.random.default_rng(0).lognormal(3, 2, 500)
    column = coded({"id": range(501), "price": [*prices, np.inf]})["price"]
    assert np.corrcoef(column[:500], np.log(prices))[0, 1] > 0.98
    assert column[500] == 0 and column.abs().max() <= 3


def test_flags_codes_years_and_dates():
    frame = {
        "sku": ["007", "7", "x"],
        "new": [True, False, True],
        "sale": ["no", "YES", None],
        "category_id": [4, 9, 4],
        "year": [1999, 0, 2003],
        "added": ["25/03/2024", "01/04/2024", "01/02/2024"],
        "shop": ["A", "A", "A"],
    }
    assert tags({k: v for k, v in frame.items() if k != "year"}, columns=[1, 2, 3, "shop"])[
        "7"
    ] == {
        "sale",
        "category_id: 9",
    }
    table = coded(frame)
    assert table["new"].tolist() == [1, 0, 1] and table["year"].tolist() == [-1, 0, 1]
    assert table["year: 1990s"].tolist() == [1, 0, 0] and "shop: A" not in table
    assert table["added"].to_numpy() == standardised(np.array([85.0, 92, 32]))


def test_what_ids_cannot_share_is_left_out_with_a_notice():
    frame = pd.DataFrame({"id": range(40), "kind": ["a", "b"] * 20, "shop": "A"})
    frame["barcode_id"], frame["name"] = frame.id + 9000, [f"Thing {n}" for n in frame.id]
    frame["blurb"] = [
        f"It is a very fine thing indeed, and number {n} of the whole lot" for n in frame.id
    ]
    with pytest.warns(cf.Notice, match="'shop'.*'barcode_id'.*'name'.*'blurb'"):
        assert list(coded(frame)) == ["kind: a", "kind: b"]
    assert coded(frame, columns=[], tags="name").shape == (40, 40)
    assert list(coded(frame, columns=[], numbers=["barcode_id"])) == ["barcode_id"]


def test_stray_words_and_repeated_numbers_are_announced():
    with pytest.warns(cf.Notice, match="'ask', count as missing"):
        assert coded({"id": range(6), "price": [1, 2, 3, 4, 5, "ask"]})["price"][5] == 0
    with pytest.warns(cf.Notice, match="kept the last"):
        assert coded({"id": [1, 2, 1], "price": [1, 2, 3]})["price"].tolist() == [1, -1]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("id,genres\n", {}, "no data"),
        ("1\n2\n", {}, "one cell"),
        ("id,genres\n1,a\n,b\n", {}, "Line 3 has no id"),
        ("id,a,b\n1,x,y\n2,x,y,z\n", {}, "Line 3 has 4 cells"),
        ("id,price\n1,2\n2,3\nTotal,5\n", {}, "totals"),
        ("id,price\n1,2\n2,ask\n", {"numbers": "price"}, "Line 3 has 'ask'"),
        ("id,added\n1,03/04/2020\n2,05/05/2021\n", {}, "'03/04/2020' could have the day or"),
        ("id,added\n1,25/04/2020\n2,04/25/2020\n3,1/2/2020\n", {}, "'1/2/2020' could have"),
        ('id,vector\n1,"[0.1, 0.5]"\n2,"[0.3, -2e-05]"\n', {}, "'vector' holds lists of numbers"),
        ("id,vector\n1,[0.1 0.5]\n2,[0.3 0. ]\n", {}, "'vector' holds lists of numbers"),
        ("id,vector\n1,1|0|0\n2,0|1|0\n", {}, "'vector' holds lists of numbers"),
        ("item,actor\n1,5\n1,6\n2,5\n2,8\n", {}, "several values of 'actor'.*tags="),
        ("age,sex\n20,F\n20,M\n30,F\n", {}, "'age', has numbers that repeat.*id="),
        ("id,price\n1,2\n", {"id": "sku"}, "id='sku' does not pick out"),
    ],
)
def test_faults_name_their_place(write, content, options, message):
    with pytest.raises(cf.DataError, match=rf"r\.csv: .*{message}"):
        cf.read_features(write(content), **options)


@pytest.mark.parametrize(
    ("file", "n_ids", "n_features", "first", "its_tags"),
    [
        ("ml-1m/movies.dat", 3883, 29, 1, {"decade: 1990s", "genres: Children's"}),
        ("ml-1m/users.dat", 6040, 30, 1, {"sex: F", "age band: 1", "occupation: 10"}),
        ("ml-latest-small/movies.csv", 9742, 32, 1, {"decade: 1990s", "genres: Fantasy"}),
        ("movietweetings/movies.dat", 10506, None, "0002844", {"decade: 1910s", "genres: Crime"}),
        ("ml-100k/u.user", 943, 23, 1, {"sex: M", "occupation: technician"}),
        ("ml-100k/u.item", 1682, 29, 1, {"decade: 1990s", "Animation", "Comedy"}),
    ],
)
def test_movielens_files_as_they_come(real_data, file, n_ids, n_features, first, its_tags):
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", ".*Read as cp1252")
        table = coded(real_data / file)
    assert len(table) == n_ids and len(table.columns) == (n_features or min(len(table.columns), 50))
    assert table.index[0] == first and (table.loc[first, list(its_tags)] == 1).all()
