"""The Netflix Prize's text format: blocks of comma-separated lines, each headed by `MovieID:`."""

import io
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from enum import Enum
from itertools import groupby
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from cfnumba.errors import DataError

LARGEST_ID = 9_999_999
LONGEST_LINE = 1_000
_CHUNK = 1 << 22
_HEADING = re.compile(r"[ \t]*([0-9]{1,7}):[ \t]*\n")
_ONLY_SPACES = re.compile(r"^[ \t]+$", re.MULTILINE)

# One line of a file, at 7 bytes. A line with nothing on it has the customer `BLANK`.
LINE = np.dtype([("customer", np.int32), ("rating", np.int8), ("day", np.int16)])
BLANK = -1


class Field(NamedTuple):
    name: str
    type: pa.DataType
    low: int
    high: int
    rule: str


CUSTOMER = Field("customer", pa.int32(), 0, LARGEST_ID, "an id of up to 7 digits")
RATING = Field("rating", pa.int32(), 1, 5, "a whole rating from 1 to 5")
# Days since 1970, for as long as their seconds fit in four bytes.
DAY = Field("day", pa.date32(), 0, 24_836, "a date as YYYY-MM-DD from 1970 to 2037")


class FileKind(Enum):
    """The kinds of file, by the fields on a line."""

    TRAINING = (CUSTOMER, RATING, DAY)
    PROBE = (CUSTOMER,)
    QUALIFYING = (CUSTOMER, DAY)


class Location(NamedTuple):
    """Where some consecutive lines about one movie are."""

    movie: int
    file: str
    first_line: int
    n_lines: int


class Block(NamedTuple):
    """The text under a heading. A long one comes as several blocks."""

    part: FileKind
    place: Location
    text: str


class ParsedLines(NamedTuple):
    """The lines of some blocks, end to end."""

    part: FileKind
    places: list[Location]
    lines: NDArray[Any]


def read_blocks(stream: IO[bytes], file: str, part: FileKind) -> Iterator[Block]:
    """The blocks of one file, in order. `file` is its name in messages."""
    movie, line, is_empty = None, 1, True
    for piece in _pieces(stream):
        if isinstance(piece, int):
            movie, line = piece, line + 1
            continue
        n_lines = piece.count("\n")
        if piece[-1] != "\n":
            raise _unexpected(file, line, piece, n_lines, f"at most {LONGEST_LINE:,} characters")
        if not piece.isspace():
            if movie is None:
                n_blank = piece.removesuffix(piece.lstrip()).count("\n")
                raise _unexpected(file, line, piece, n_blank, "a heading such as '1:' first")
            is_empty = False
            yield Block(part, Location(movie, file, line, n_lines), piece)
        line += n_lines
    if is_empty:
        raise DataError(f"{file} has no line of data. Restore it from the download.")


def _pieces(stream: IO[bytes]) -> Iterator[int | str]:
    """The movie of each heading, and the lines between. Only an overlong line lacks its end."""
    reader = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")
    while text := reader.read(_CHUNK):
        text += (rest_of_line := reader.readline(LONGEST_LINE))
        if len(rest_of_line) < LONGEST_LINE and text[-1] != "\n":
            text += "\n"
        yield from filter(lambda piece: piece != "", _cut_at_headings(text))
    reader.detach()


def _cut_at_headings(text: str) -> Iterator[int | str]:
    # Looking for colons is many times faster than a regular expression over the whole text.
    done = 0
    while (colon := text.find(":", done)) >= 0:
        start = text.rfind("\n", 0, colon) + 1
        if not (heading := _HEADING.match(text, start)):
            break  # The line stays in the text, where it is reported.
        yield text[done:start]
        yield int(heading[1])
        done = heading.end()
    yield text[done:]


def parse_blocks(blocks: Iterable[Block]) -> Iterator[ParsedLines]:
    """Parse a few megabytes at a time: a call to Arrow for each small file would take longer."""
    for _, alike in groupby(blocks, key=lambda block: block.part):
        waiting, size = [], 0
        for block in alike:
            waiting.append(block)
            if (size := size + len(block.text)) >= _CHUNK:
                yield _parse_together(waiting)
                waiting, size = [], 0
        if waiting:
            yield _parse_together(waiting)


def _parse_together(blocks: list[Block]) -> ParsedLines:
    part = blocks[0].part
    if (lines := _parse([block.text for block in blocks], part)) is not None:
        return ParsedLines(part, [block.place for block in blocks], lines)
    _, place, text = blocks[_first_fault([block.text for block in blocks], part)]
    offset = _first_fault([f"{line}\n" for line in text.split("\n")], part)
    expected = ", a comma, ".join(field.rule for field in part.value)
    raise _unexpected(place.file, place.first_line, text, offset, f"a heading or {expected}")


def _parse(texts: list[str], part: FileKind) -> NDArray[Any] | None:
    """A `LINE` for every line of the texts, or None if any is bad."""
    text = "".join(texts)
    if " " in text or "\t" in text:
        text = _ONLY_SPACES.sub("", text)
    types = {field.name: field.type for field in part.value}
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            pyarrow.csv.ReadOptions(column_names=list(types), use_threads=False),
            pyarrow.csv.ParseOptions(quote_char=False, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=[""]),
        )
    except pa.ArrowInvalid:
        return None
    lines = np.zeros(len(table), dtype=LINE)
    blank = table[CUSTOMER.name].is_null().to_numpy()
    for field in part.value:
        column = table[field.name]
        numbers = column.cast(pa.int32()).fill_null(BLANK).to_numpy()
        in_range = (field.low <= numbers) & (numbers <= field.high)
        if not np.where(blank, column.is_null().to_numpy(), in_range).all():
            return None
        lines[field.name] = numbers
    return lines


def _first_fault(texts: list[str], part: FileKind) -> int:
    """Which text is the first bad one. Arrow's messages don't always say, so search by halves."""
    return bisect_left(range(len(texts)), True, key=lambda k: _parse(texts[: k + 1], part) is None)


def _unexpected(file: str, first_line: int, text: str, offset: int, expected: str) -> DataError:
    found = text.split("\n")[offset][:60]
    return DataError(
        f"{file}, line {first_line + offset}: found {found!r}, but expected {expected}. "
        "Correct the line, or restore the file from the download."
    )
