"""The Netflix Prize's text format: blocks of comma-separated lines, each headed by `MovieID:`."""

import io
import re
from bisect import bisect_left
from collections.abc import Iterator
from enum import Enum
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from cfnumba.errors import DataError

LARGEST_ID = 9_999_999
LONGEST_LINE = 1_000
_CHUNK = 1 << 22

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


class Part(Enum):
    """The kinds of file, by the fields on a line."""

    TRAINING = (CUSTOMER, RATING, DAY)
    PROBE = (CUSTOMER,)
    QUALIFYING = (CUSTOMER, DAY)


class Block(NamedTuple):
    """Consecutive lines about one movie. A long block of a file comes as several of these."""

    movie: int
    file: str
    first_line: int
    lines: NDArray[Any]


def read_blocks(stream: IO[bytes], file: str, part: Part) -> Iterator[Block]:
    """The blocks of one file, in order. `file` is its name in messages."""
    movie, first_line, is_empty = None, 1, True
    for text in _chunks(stream):
        try:
            headings, lines = _parse(text, part)
        except ValueError:
            offset, expected = _first_fault(text, part), _describe(part)
            raise _unexpected(file, first_line, text, offset, expected) from None
        starts = [0, *headings]
        for start, stop in zip(starts, [*headings, len(lines)], strict=True):
            movie = headings.get(start, movie)
            filled = lines["customer"][start:stop] != BLANK
            if not filled.any():
                continue
            if movie is None:
                expected = "a heading such as '1:' first"
                raise _unexpected(file, first_line, text, int(filled.argmax()), expected)
            is_empty = False
            yield Block(movie, file, first_line + start, lines[start:stop])
        first_line += len(lines)
    if is_empty:
        raise DataError(f"{file} has no line of data. Restore it from the download.")


def _chunks(stream: IO[bytes]) -> Iterator[str]:
    """Whole lines, a few megabytes at a time. A line far past the limit is cut, and then fails."""
    reader = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")
    while text := reader.read(_CHUNK):
        yield (text + reader.readline(LONGEST_LINE + 1)).removesuffix("\n") + "\n"
    reader.detach()


def _parse(text: str, part: Part) -> tuple[dict[int, int], NDArray[Any]]:
    """The movie that each heading names, by line, and every line. `ValueError` at a bad line."""
    if len(text) - text.rfind("\n", 0, -1) > LONGEST_LINE + 2:
        raise ValueError("The last line may have been cut.")
    headings, rest = _take_headings(text)
    table = pyarrow.csv.read_csv(
        pa.BufferReader(rest.encode()),
        pyarrow.csv.ReadOptions(column_names=[f.name for f in part.value], use_threads=False),
        pyarrow.csv.ParseOptions(quote_char=False, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types={field.name: field.type for field in part.value}, null_values=[""]
        ),
    )
    lines = np.zeros(len(table), dtype=LINE)
    blank = table[CUSTOMER.name].is_null().to_numpy()
    for field in part.value:
        column = table[field.name]
        numbers = column.cast(pa.int32()).fill_null(BLANK).to_numpy()
        in_range = (field.low <= numbers) & (numbers <= field.high)
        if not np.where(blank, column.is_null().to_numpy(), in_range).all():
            raise ValueError(f"A {field.name} is missing or out of range.")
        lines[field.name] = numbers
    return headings, lines


_HEADING = re.compile(r"[ \t]*([0-9]{1,7}):[ \t]*")


def _take_headings(text: str) -> tuple[dict[int, int], str]:
    """Leave a blank line for each heading, so that rows and lines keep the same numbers."""
    headings, pieces = {}, []
    line = done = 0
    while (colon := text.find(":", done)) >= 0:
        start, stop = text.rfind("\n", 0, colon) + 1, text.index("\n", colon)
        if not (heading := _HEADING.fullmatch(text, start, stop)):
            raise ValueError("A colon outside a heading.")
        line += text.count("\n", done, start)
        headings[line] = int(heading[1])
        pieces.append(text[done:start])
        done = stop
    return headings, "".join([*pieces, text[done:]])


def _first_fault(text: str, part: Part) -> int:
    """The first bad line, from 0. Arrow's messages don't always say, so search by halves."""
    lines = text.split("\n")

    def fails_by(last: int) -> bool:
        try:
            _parse("\n".join(lines[: last + 1]) + "\n", part)
        except ValueError:
            return True
        return False

    return bisect_left(range(len(lines) - 1), True, key=fails_by)


def _describe(part: Part) -> str:
    return f"a heading such as '1:', or {', a comma, '.join(field.rule for field in part.value)}"


def _unexpected(file: str, first_line: int, text: str, offset: int, expected: str) -> DataError:
    found = text.split("\n")[offset][:60]
    return DataError(
        f"{file}, line {first_line + offset}: found {found!r}, but expected {expected}. "
        "Correct the line, or restore the file from the download."
    )
