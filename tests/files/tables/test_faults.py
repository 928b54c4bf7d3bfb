"""Input that breaks other recommenders gives the right result, or the cause, place and remedy."""

import csv
import io
import re
import tarfile

import numpy as np
import pytest

from cfnumba import Baseline, DataError, Notice
from cfnumba.files.spreadsheet import escape_cell
from cfnumba.files.tables.ratings import read_ratings
from tests.files.tables.helpers import gzipped, parquet, triples, workbook, zipped

HEADER = "user,item,rating\n"


@pytest.mark.parametrize("empty", ["", " ", "NaN", "n/a", "NULL", "#N/A", '""'])
@pytest.mark.parametrize("header", ["", HEADER])
def test_an_empty_rating_is_an_implicit_pair(read, header, empty):
    with pytest.warns(Notice, match="no rating in 1 "):
        ratings = read(f"{header}a,x,4\na,y,{empty}\nb,y,3\n")
    assert triples(ratings) == [("a", "x", 4), ("a", "y", None), ("b", "y", 3)]
    assert np.isfinite(Baseline().fit(ratings).predict([("a", "y"), ("b", "x")])).all()


@pytest.mark.parametrize("value", ["inf", "-Infinity", "#VALUE!", "about 4", "1e99", "4/5", "1_0"])
@pytest.mark.parametrize("at", [0, 1, 2])
def test_a_bad_rating_is_placed(read, value, at):
    lines = ["b,y,3", "c,y,2"]
    lines.insert(at, f"a,x,{value}")
    with pytest.raises(DataError, match=rf"r\.csv: Line {at + 1} .*'{re.escape(value)}'"):
        read("\n".join(lines))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("n_rows", [1, 9000])
def test_line_numbers_count_titles_blanks_and_cells_over_lines(read, end, n_rows):
    rows = "".join(f"u{n},x,1\n" for n in range(n_rows))
    content = f'Title\n\n{HEADER}a,"x\ny",4\n\n{rows}\n,,\nb,y,bad\n'.replace("\n", end)
    with pytest.raises(DataError, match=f"Line {n_rows + 9:,} has the rating 'bad'"):
        read(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,x,4\n,y,3\n", "Line 2 has no user for its rating of 3"),
        (",y,3\na,x,4\n", "Line 1 has no user"),
        ("a,,2\nb,y,3\n", "Line 1 has no item"),
        ("a,x,4\nb, ,3\n", "Line 2 has no item"),
        ('{"user": 1, "item": 2}\n{"item": 3, "stars": 1}', "Line 2 has no user"),
        (parquet(user=[1, None], item=[1, 2], rating=3), "Row 2 has no user"),
        (parquet(user=[1], item=[1], rating=[np.inf]), "Row 1 has the rating 'inf'"),
        (parquet(user=[[1]], item=[1]), "'user' holds list.*--user-column"),
        (HEADER + "a,Heat, The,4\n", "Line 2 has 4 cells.*quote"),
        (HEADER + "a,x,4\nb,y\n", "Line 3 has 2 cells"),
        (HEADER + "a,x,4\nTotal,,4\n", "Line 3 seems to hold totals"),
        (HEADER + "1,1,4\n2,1,4\nGrand Total,2,8\n", "Line 4 seems to hold totals"),
        ("a;x;1,200\nb;x;300\n", "Line 1 .*'1,200'.*thousands"),
        ("a;x;1.200\nb;x;2,5\n", "Line 1 .*'1.200'.*thousands"),
        ("user;item;plays\na;x;1.200\nb;x;9\n", "Line 2 .*'1.200'.*thousands"),
        ("a;x;1.200\nb;x;950\n", "Line 1 .*'1.200'.*thousands"),
        ("a\tx\t1.200\nb\tx\t950\n", "Line 1 .*'1.200'.*thousands"),
        *((f"{HEADER}1,1,4\n{no},1,3\n", "Line 3 has no user") for no in ("NULL", "NaN", "#N/A")),
        (workbook(a=[["user", "item", "rating"], [1, 2, "#DIV/0!"]]), "Row 2 .* '#DIV/0!'"),
        ('```json\n[{"user": 1, "item": 2}]\n```', "not JSON"),
        (workbook(a=[[1, 2, 3]], b=[[4, 5, 6]]), "2 sheets"),
        ('[{"user": 1, "item": 2}, 3]', "Record 2 is not a JSON object"),
        ('[{"user": 1, "item": 2},', "not JSON"),
        ('{"user": 1, "items": [2, 3]}', "'items' holds lists"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n3 1 4\n", "Matrix Market"),
        ("who,what,grade\na,x,4\n", "no user or item.*'who'.*--user-column"),
        ("user,item,grade\na,x,4\n", "'grade' holds numbers.*--rating-column"),
        ("user,item,stars,score\na,x,4,9\n", "'stars' and 'score'.*--rating-column"),
        ("a:x:4\nb:y:3\n", "Line 1 is one cell.*--separator"),
        (HEADER, "no data"),
        (workbook(a=[["user", "item", "rating"]]), "no data"),
        ("\n\n", "empty"),
        (bytes(range(256)), "--encoding"),
        ("a,x,4\n".encode("utf-16-le"), "Line 1 .*--encoding"),
        ('{"user": 1, "item": 2}\n{"user": 1,', "Line 2 is not a JSON object"),
        ("123:\n5,4,2005-01-01\n", "load_netflix"),
        (zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""}), "workbook.*CSV"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "workbook.*CSV"),
        (zipped({"train.csv": "", "test.csv": ""}), "'train.csv'.*name one"),
        (tarfile.TarInfo("r.csv").tobuf(), "tar archive"),
        (gzipped(b"a,x,4\n" * 99)[:-9], "damaged"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_the_cause_is_named(read, content, message):
    with pytest.raises(DataError, match=rf"r\.csv: .*{message}"):
        read(content)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(DataError, match=r"gone\.csv: No such file"):
        read_ratings(tmp_path / "gone.csv")
    with pytest.raises(DataError, match="folder"):
        read_ratings(tmp_path)


def test_a_rating_off_the_scale(read):
    with pytest.raises(DataError, match="Line 3 has the rating '812', outside the scale 1 to 5"):
        read("1,1,4\n2,1,3\n2,2,812\n", scale=(1, 5))
    assert read("a,x,4\n", scale=(1, 5)).scale == (1, 5)


def test_repeated_pairs(read):
    with pytest.warns(Notice, match="repeat"):
        assert triples(read("a,x,1\na,x,5\n")) == [("a", "x", 5)]
        assert triples(read("a,x,1,200\na,x,5,100\n")) == [("a", "x", 1)]
        assert triples(read("a,x,1\na,x,5\n", duplicates="mean")) == [("a", "x", 3)]
    assert len(read("a,x,1\na,x,5\n", duplicates="keep")) == 2
    with pytest.raises(DataError, match=r"Line 4 repeats the user 'a' and the item 'x' of line 2"):
        read(HEADER + "a,x,1\nb,x,1\na,x,5\n", duplicates="error")


def test_ambiguous_dates_may_not_pick_between_repeats_unannounced(read):
    with pytest.warns(Notice) as notices:
        read("a,x,1,03/04/2020\na,x,5,01/02/2020\n")
    assert any("--date-format" in str(notice.message) for notice in notices)


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7"],
        [2**53, 2**53 + 1],
        [2**64, -1],
        ["NA", "null", "nan"],
        ["1984", "Heat"],
        ["1", "1.0", "1e0", "+1"],
        ["-0", "0"],
    ],
)
def test_ids_are_distinct_and_as_typed(read, ids):
    rows = [(label, label, 3) for label in ids]
    assert triples(read("".join(f"{u},{i},{r}\n" for u, i, r in rows))) == rows


def test_ids_from_a_float_column_are_integers(read):
    assert triples(read(HEADER + "1.0,20.0,3\n")) == [(1, 20, 3)]


def test_both_unicode_forms_are_one_id(read):
    assert read("a,Am\u00e9lie,1\nb,Ame\u0301lie,2\n").n_items == 1


def test_ids_rounded_by_a_spreadsheet_are_reported(read):
    with pytest.warns(Notice, match="rounded"):
        read(HEADER + "a,9.78E+12,4\n")


@pytest.mark.parametrize("values", [[0, 2, 3], [1, 9000, 7000, 2], [-9.5, 0.125], [55, 80, 100]])
def test_any_scale_is_read(read, values):
    content = "".join(f"{n // 2 + 1},{n % 2 + 1},{value}\n" for n, value in enumerate(values))
    assert read(content).values.tolist() == values


def test_escaped_ids_come_back(read):
    ids = ["=1+1", "<script>alert(1)</script>", "[bold]x", "'=1", "'tis", "@a", "-5", " a", "\t="]
    file = io.StringIO()
    csv.writer(file).writerows([escape_cell(label), "x", 1] for label in ids)
    assert [user for user, _, _ in triples(read(file.getvalue()))] == ids


@pytest.mark.parametrize("content", ["a,x\nb,y\n", "user,item,note\na,x,hi\nb,y,\n"])
def test_a_click_log(read, content):
    with pytest.warns(Notice, match="click log"):
        assert triples(read(content)) == [("a", "x", None), ("b", "y", None)]


@pytest.mark.filterwarnings("error")
def test_pairs_to_predict_may_have_other_columns(read):
    assert triples(read("user,item,price\na,x,9\n", duplicates="keep")) == [("a", "x", None)]


@pytest.mark.parametrize("other", ["pretty woman", "Pretty\u00a0Woman", "Pretty  Woman"])
def test_ids_that_differ_only_in_capitals_or_spaces_are_reported(read, other):
    with pytest.warns(Notice, match="count as two items"):
        assert read(f"user,item,rating\na,Pretty Woman,4\nb,{other},3\n").n_items == 2
