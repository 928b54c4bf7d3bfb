"""An ordinary file gives the same ratings as a clean one, with no options."""

import bz2
import json
import lzma
import os
import threading
import unicodedata

import pandas as pd
import pytest

from cfnumba import DataError, Notice, ParameterError
from cfnumba.files.tables import source
from cfnumba.files.tables.ratings import inspect_ratings, read_ratings
from tests.files.tables.helpers import gzipped, parquet, triples, workbook, zipped

ROWS = [("Zoë", "Heat", 4.5), ("bo", "Up", 3), ("bo", "Heat", 1)]
NAMES = ["user", "item", "rating"]
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
BODY = "Zoë,Heat,4.5\nbo,Up,3\nbo,Heat,1\n"
CLEAN = "user,item,rating\n" + BODY

SAME = {
    "clean": CLEAN,
    "no header": BODY,
    **{f"separator {mark!r}": CLEAN.replace(",", mark) for mark in (";", "\t", "|", "::", " ")},
    "spaces and tabs": "Zoë\t Heat 4.5\nbo Up\t3\nbo Heat 1\n",
    "aligned": "  Zoë  Heat 4.5\n  bo   Up   3  \n  bo   Heat 1\n",
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n")},
    "no last line end": CLEAN.strip(),
    "blank rows": "\n,,\n" + CLEAN.replace("\n", "\n\n , ,\n,\n  \n"),
    "padded": CLEAN.replace(",", " , "),
    "padded quotes": ' "Zoë" , "Heat" , "4.5" \n "bo" , "Up" , "3"\n"bo","Heat",1\n',
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below": "user,item,rating\n" + BODY.replace("\n", ",\n"),
    "title": "User ratings, by movie\nExported,2020-01-01\n\n" + CLEAN,
    "padded title": "Ratings,,\n,,\n" + CLEAN,
    "excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "commented header": "# " + CLEAN,
    "joined files": CLEAN.replace("bo,Up", "\ufeffuser,item,rating\nbo,Up"),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "decimal comma and spaces": "Zoë Heat 4,5\nbo Up 3,0\nbo Heat 1,0\n",
    "other names and order": "Stars;ISBN;Customer-ID\n4,5;Heat;Zoë\n3;Up;bo\n1;Heat;bo\n",
    "index and extras": ",userId,title,movieId,age,Rating (1-5)\n"
    "0,Zoë,a,Heat,30,4.5\n1,bo,b,Up,9,3\n2,bo,a,Heat,9,1\n",
    "review over lines": 'user,item,rating,text\nZoë,Heat,4.5,"so,\n\n""so"""\nbo,Up,3\nbo,Heat,1,',
    "review with commas": 'user,item,rating,text\nZoë,Heat,4.5,"a\nb,c,d,e"\nbo,Up,3,\nbo,Heat,1,',
    "stray quotes": 'user,item,rating,text\nZoë,Heat,4.5,"so\nbo,Up,3,fine\nbo,Heat,1,a 7"\n',
    "gz": gzipped(CLEAN.encode()),
    "bz2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped({"d/": "", "d/mine.csv": CLEAN, "__MACOSX/._mine.csv": "", "README.txt": ""}),
    "zip of several": zipped({"movies.csv": "1,Up", "ratings.csv": CLEAN}),
    "parquet": pd.DataFrame(ROWS, columns=["user", "item", "rating"]).to_parquet(),
    "workbook": workbook(Notes=[["Made in March"]], Data=[["Films"], [], NAMES, *ROWS]),
    "workbook with a margin": workbook(Sheet1=[[None, *row] for row in [NAMES, *ROWS]]),
    "json rows": json.dumps(ROWS),
    "comment between spaces": "% 3 2\n" + BODY.replace(",", " "),
    "json array": json.dumps(RECORDS),
    "json array, indented and wrapped": json.dumps({"n": 3, "data": RECORDS}, indent=2),
    "json lines": pd.DataFrame(ROWS, columns=["reviewerID", "asin", "overall"]).to_json(
        orient="records", lines=True
    ),
}


@pytest.mark.filterwarnings("error", "ignore:.*(The columns have no names|as a title|Read as cp)")
@pytest.mark.parametrize("name", SAME)
def test_the_same_ratings(read, name):
    found = triples(read(SAME[name]))
    assert [(unicodedata.normalize("NFC", user), *rest) for user, *rest in found] == ROWS


@pytest.mark.parametrize("name", SAME)
def test_the_same_ratings_wherever_blocks_end(read, name, monkeypatch):
    whole = triples(read(SAME[name]))
    for size in 14, 23:
        monkeypatch.setattr(source, "_FIRST_BLOCK", size)
        monkeypatch.setattr(source, "_LAST_BLOCK", size)
        assert triples(read(SAME[name])) == whole


@pytest.mark.parametrize(
    ("content", "item"),
    [
        ('a,"The Good, the Bad and the Ugly 2",4', "The Good, the Bad and the Ugly 2"),
        ("a\tOne, Two, Three, Four\t4", "One, Two, Three, Four"),
        ("a::Alien: Covenant::4", "Alien: Covenant"),
        ('a::"x::y"::4', "x::y"),
        ('a|"Weird Al" Live|4', '"Weird Al" Live'),
        ('a,12" Single,4', '12" Single'),
        ('a "Big  Film" 4', "Big  Film"),
        ("a,Time,4", "Time"),
    ],
)
def test_marks_inside_a_cell_are_kept(read, content, item):
    assert triples(read(content)) == [("a", item, 4)]


def test_a_title_above_rows_with_no_header_is_reported(read):
    with pytest.warns(Notice, match="Line 1 was skipped as a title: 'My ratings'"):
        assert triples(read("My ratings\n" + BODY)) == ROWS


def test_rows_above_a_header_are_never_dropped(read):
    with pytest.raises(DataError, match="Line 4 has the rating 'rating'"):
        read(BODY + CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_the_first_accent_may_come_late(read, encoding):
    content = "".join(f"u{n},x,1\n" for n in range(120_000)) + "a,Amélie,2\n"
    assert list(read(content.encode(encoding)).item_ids) == ["Amélie", "x"]


def test_options_settle_the_dialect(read):
    content = "кто~~что~~как\nЯн~~x~~4\n".encode("koi8-r")
    options = {"encoding": "koi8-r", "separator": "~~", "user": "кто", "item": 1, "rating": "2"}
    assert triples(read(content, header=True, **options)) == [("Ян", "x", 4)]
    assert triples(read("user\titem\t4", separator="tab", header=False)) == [("user", "item", 4)]


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "klingon"},
        {"encoding": "hex"},
        {"separator": ""},
        {"date_format": "%Q"},
        {"scale": (5, 1)},
        {"duplicates": "sum"},
        {"grid": True, "user": 0, "item": 1},
        {"unrated": "none"},
        {"event_weights": {"view": float("inf")}},
    ],
)
def test_a_bad_option_is_refused(read, options):
    with pytest.raises(ParameterError):
        read(CLEAN, **options)


def test_typed_formats_keep_ids_exact_and_verbatim(read):
    big = 2**53 + 1
    lines = f'{{"user": {big}, "item": "\'=1"}}\n{{"user": 7.0, "item": 3, "rating": 2}}\n'
    table = parquet(user=[big, 7], item=pd.Categorical(["'=1", "3"]), rating=[None, 2])
    for content in lines, table:
        with pytest.warns(Notice, match="no rating in 1 "):
            assert triples(read(content)) == [(big, "'=1", None), (7, "3", 2)]


@pytest.mark.filterwarnings("ignore::cfnumba.Notice")
def test_a_json_key_may_first_appear_late(read):
    content = '{"user": 1, "item": 1}\n' * 2500 + '{"user": 2, "item": 1, "stars": 5}'
    assert triples(read(content))[-1] == (2, 1, 5)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[CLEAN.encode()], daemon=True).start()
    assert triples(read_ratings(pipe)) == ROWS


def test_inspection_says_what_was_found(write):
    found = inspect_ratings(write("note;asin;userId;stars\nCrème brûlée;x;1;4\n".encode("cp1252")))
    assert (found.format, found.separator, found.encoding) == ("delimited text", ";", "cp1252")
    assert found.header
    assert found.columns == {"user": "userId", "item": "asin", "rating": "stars"}
    assert found.ignored == ["note"]


def test_single_colons_stay_in_a_cell_between_double_ones(read):
    assert triples(read("user::item::rating\nana::Up::4\nbo::a:b::3\n"))[1] == ("bo", "a:b", 3)
    with pytest.raises(DataError, match="Line 3 has 2 cells"):
        read("user::item::rating\nana::Up::4\nbo::Up:x:3\n")


@pytest.mark.parametrize("item", ["Café", "Müller", "El niño", "Tea – green", "€5 voucher"])
def test_one_western_word_is_enough(read, item):
    assert read(f"user,rating,item\na,4,{item}".encode("cp1252")).item_ids.tolist() == [item]
