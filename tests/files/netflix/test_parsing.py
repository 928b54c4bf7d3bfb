import io
import re
from contextlib import suppress
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cfnumba.errors import DataError
from cfnumba.files.netflix import parsing
from cfnumba.files.netflix.parsing import BLANK, FileKind, parse_blocks, read_blocks

ids = st.integers(0, parsing.LARGEST_ID)
records = st.tuples(ids, st.integers(1, 5), st.dates(date(1970, 1, 1), date(2037, 12, 31)))
files = st.lists(st.tuples(ids, st.lists(records | st.none(), max_size=5)), max_size=4).map(
    lambda blocks: [*blocks, (1, [(2, 3, date(2005, 4, 5))])]
)
parts = st.sampled_from(FileKind)
chunk_sizes = st.sampled_from([1, 7, 50, 1 << 22])
COLUMNS = {FileKind.TRAINING: [0, 1, 2], FileKind.PROBE: [0], FileKind.QUALIFYING: [0, 2]}


def spell(blocks, part):
    """The lines of a file, where None is a blank line, and what reading them should give."""
    lines, expected = [], []
    for movie, block in blocks:
        lines.append(f"{movie}:")
        for record in block:
            lines.append(
                ",".join(str(record[k]) for k in COLUMNS[part]) if record else " " * (movie % 2)
            )
            if record:
                numbers = (*record[:2], (record[2] - date(1970, 1, 1)).days)
                expected.append((len(lines), movie, *(numbers[k] for k in COLUMNS[part])))
    return lines, expected


def parse(content, part=FileKind.TRAINING, chunk_size=1 << 22):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parsing, "_CHUNK", chunk_size)
        batches = list(parse_blocks(read_blocks(io.BytesIO(content), "file.txt", part)))
    places = [place for batch in batches for place in batch.places]
    where = [(place.first_line + k, place.movie) for place in places for k in range(place.n_lines)]
    lines = [line for batch in batches for line in batch.lines.tolist()]
    return [
        (*place, *(line[k] for k in COLUMNS[part]))
        for place, line in zip(where, lines, strict=True)
        if line[0] != BLANK
    ]


@settings(max_examples=100)
@given(
    files, parts, chunk_sizes, st.sampled_from(["\n", "\r\n", "\r"]), st.booleans(), st.booleans()
)
def test_reads_back_what_was_written(blocks, part, chunk_size, newline, bom, last_newline):
    lines, expected = spell(blocks, part)
    text = "\ufeff" * bom + newline.join(lines) + newline * last_newline
    assert parse(text.encode(), part, chunk_size) == expected


BAD_LINES = [
    *("x", "1:2", "1::", ":", "a:", "-1:", "12345678:", "1,2,3,4", "1,2", "1;3;2005-01-01"),
    *("1,,", ",3,2005-01-01", "1,,2005-01-01", "1,3,", "-1,3,2005-01-01", "1.5,3,2005-01-01"),
    *("10000000,3,2005-01-01", "99999999999999999999,3,2005-01-01", "1,3,2005-01-01:"),
    *("1,0,2005-01-01", "1,6,2005-01-01", "1,259,2005-01-01", "1,3.5,2005-01-01"),
    *("1,3,2005-02-30", "1,3,01/02/2005", "1,3,2005-01-0", "1,3,1969-12-31", "1,3,2038-01-01"),
]


@pytest.mark.parametrize("bad", BAD_LINES)
@settings(max_examples=4)
@given(files, parts, chunk_sizes, st.integers(1, 30))
def test_a_bad_line_is_named_with_its_file_and_number(bad, blocks, part, chunk_size, place):
    lines, _ = spell(blocks, part)
    place = min(place, len(lines))
    lines.insert(place, bad)
    with pytest.raises(DataError, match=re.escape(f"file.txt, line {place + 1}: found {bad!r}")):
        parse("\n".join([*lines, "also bad"]).encode(), part, chunk_size)


@settings(max_examples=200)
@given(files, parts, st.integers(0, 200), st.integers(0, 3), st.binary(max_size=3))
def test_damage_gives_our_error_or_a_literal_reading(blocks, part, start, length, noise):
    content = bytearray("\n".join(spell(blocks, part)[0]).encode())
    start %= len(content)
    content[start : start + length] = noise
    lines = content.removeprefix("\ufeff".encode()).splitlines()
    with suppress(DataError):
        read = {number: customer for number, _, customer, *_ in parse(content, part)}
        assert read == {
            number: int(line.split(b",")[0])
            for number, line in enumerate(lines, 1)
            if line.strip(b", \t") and b":" not in line
        }


def test_lines_need_a_heading_above_them():
    with pytest.raises(DataError, match="line 2: found '1,3,2005-01-01', but expected a heading"):
        parse(b"\n1,3,2005-01-01\n2:\n")


@pytest.mark.parametrize("content", [b"", b"\n\n", b"1:\n"])
def test_a_file_with_no_data_is_an_error(content):
    with pytest.raises(DataError, match="has no line of data"):
        parse(content)


@pytest.mark.parametrize("chunk_size", [1, 2000, 1 << 22])
def test_an_endless_line_is_refused_and_never_read_as_two(chunk_size):
    with pytest.raises(DataError, match="line 2") as error:
        parse(b"1:\n5" + b" " * 4000 + b"6\n", FileKind.PROBE, chunk_size)
    assert len(str(error.value)) < 300
