"""Whatever is written, in any dialect, is read back; and no bytes crash the reader."""

import bz2
import csv
import io
import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cfnumba import CfnumbaError, Notice
from cfnumba.files.spreadsheet import escape_cell
from cfnumba.files.tables.titles import read_titles
from tests.files.tables.helpers import gzipped, parquet, triples, zipped
from tests.files.tables.test_dialects import SAME

pytestmark = pytest.mark.filterwarnings("ignore::cfnumba.Notice")
reusing_a_file = settings(max_examples=80, suppress_health_check=list(HealthCheck))

texts = st.text("abZ07é€ß ,;|:\t\n\"'=+-@#", min_size=1, max_size=6)
# Among whole numbers, a lone dash or white space is no id.
ids = texts.filter(lambda text: text.strip() not in ("", "-"))
# The gaps hold what could be a spreadsheet's day numbers, or dates such as 1011900 and 2024032517.
spans = (0, 20_000), (60_000, 10**6 - 1), (10**8, 19 * 10**8), (21 * 10**8, 2**32)
times = st.one_of(st.integers(*span) for span in spans)
rows = st.lists(
    st.tuples(ids, ids, st.none() | st.integers(-40, 400).map(lambda n: n / 4), times),
    min_size=1,
    max_size=8,
)
packings = st.sampled_from([bytes, gzipped, bz2.compress, lambda data: zipped({"a.csv": data})])
NAMES = ["userId", "Movie ID", "STARS", "timestamp"]


def assert_same(ratings, written):
    found = [(str(user), str(item), value) for user, item, value in triples(ratings)]
    assert found == [row[:3] for row in written]
    assert ratings.seconds().tolist() == [row[3] for row in written]


@st.composite
def delimited(draw, written):
    separator = draw(st.sampled_from(",;\t|"))
    point = draw(st.sampled_from(".,"))
    order = draw(st.permutations(range(4)))
    file = io.StringIO()
    writer = csv.writer(
        file,
        delimiter=separator,
        lineterminator=draw(st.sampled_from(["\n", "\r\n", "\r"])),
        quoting=csv.QUOTE_ALL if "\\n" in repr(written) else draw(st.sampled_from([0, 1])),
    )
    writer.writerows(draw(st.sampled_from([[], [["A title"], []]])))
    writer.writerow([NAMES[at] for at in order])
    for user, item, value, time in written:
        rating = "" if value is None else str(value).replace(".", point)
        cells = escape_cell(user), escape_cell(item), rating, time
        writer.writerow([cells[at] for at in order])
        writer.writerows(draw(st.sampled_from([[], [], [[]], [[""] * 4]])))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    # Random accents show no language, so nothing could tell their code page.
    return file.getvalue().encode(encoding), encoding if encoding == "cp1252" else None


@reusing_a_file
@given(rows, packings, st.data())
def test_delimited_text_comes_back(read, written, pack, data):
    content, encoding = data.draw(delimited(written))
    assert_same(read(pack(content), duplicates="keep", encoding=encoding), written)


def test_a_quoted_comma_and_an_empty_last_cell_are_no_spare_separator(read):
    assert triples(read('user,item,rating\nann,"Birds, The",\n')) == [("ann", "Birds, The", None)]


@settings(reusing_a_file, max_examples=60)
@given(
    st.lists(
        st.tuples(*[st.integers(1, 10**18)] * 2, st.integers(1, 5), times),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([",", ", ", ";", "\t", "|", "::", " ", "   "]),
)
def test_numbers_with_no_header_come_back(read, written, separator):
    content = "\n".join(separator.join(map(str, row)) for row in written)
    assert_same(read(content, duplicates="keep"), [(str(u), str(i), *r) for u, i, *r in written])


@settings(reusing_a_file, max_examples=30)
@given(rows, packings)
def test_typed_formats_come_back(read, written, pack):
    lines = "\n".join(json.dumps(dict(zip(NAMES, row, strict=True))) for row in written)
    table = parquet(**dict(zip(NAMES, zip(*written, strict=True), strict=True)))
    for content in lines.encode(), table:
        assert_same(read(pack(content), duplicates="keep"), written)


@pytest.mark.parametrize(
    ("header", "row", "line"),
    [("user,item\n", "0,{}\n", 3), ("", '{{"user": "0", "item": "{}"}}\n', 2)],
)
def test_a_dash_is_an_id_among_text_and_none_among_numbers(read, header, row, line):
    words, numbers = (header + row.format(first) + row.format("-") for first in "a0")
    assert triples(read(words, duplicates="keep")) == [(0, "a", None), (0, "-", None)]
    with pytest.warns(Notice, match=f"no item, such as line {line}"):
        assert triples(read(numbers)) == [(0, 0, None)]
    with pytest.raises(CfnumbaError, match=f"Line {line} has no item"):
        read(numbers, duplicates="keep")


@settings(reusing_a_file, max_examples=200)
@given(
    st.sampled_from(sorted(SAME)),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3)), max_size=3),
    st.booleans(),
)
def test_damaged_bytes_give_our_error_or_a_result(read, write, name, edits, grid):
    content = SAME[name] if isinstance(SAME[name], bytes) else SAME[name].encode()
    for share, n_removed, added in edits:
        at = int(share * len(content))
        content = content[:at] + added + content[at + n_removed :]
    with suppress(CfnumbaError):
        assert len(read(content, grid=grid)) > 0
    with suppress(CfnumbaError):
        assert read_titles(write(content))
