"""Lines to cells, for text too untidy for PyArrow: stray quotes, padding, rows of any length."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cfnumba.data.reading.table import Row

# Both parsers split on one character, so this one stands in for a longer separator.
STAND_IN = "\x1f"


@dataclass(frozen=True)
class RowShape:
    separator: str
    width: int = 0
    """The number of cells in a row, once that is known."""
    open_ended: bool = False
    """Whether the last cell may hold the separator without being quoted."""


def split_rows(
    lines: Iterable[str], shape: RowShape, first_line: int = 1, more: Iterable[str] = ()
) -> Iterator[Row]:
    """The rows that aren't blank, trimmed. A quoted cell may run on into the lines of `more`."""
    pending, later = deque(lines), iter(more)
    separator, width, number = shape.separator, shape.width, first_line
    while pending:
        taken = [pending.popleft()]
        cells = None
        if '"' in taken[0]:
            cells = _split_quoted(_feed(taken, pending, later), separator)
            if cells is None or _are_whole_rows(taken, separator, width):
                pending.extendleft(reversed(taken[1:]))
                del taken[1:]
                cells = _split_quoted([_without_padding(taken[0], separator)], separator)
        if cells is None:
            cells = _split_plain(taken[0], separator)
        if shape.open_ended and any(cell.strip() for cell in cells[width:]):
            cells = taken[0].split(separator, width - 1)
        cells = [cell.strip() for cell in cells]
        if any(cells):
            yield number, cells
        number += len(taken)


def _feed(taken: list[str], pending: deque[str], later: Iterator[str]) -> Iterator[str]:
    """Hand the parser as many lines as it asks for, and note them in `taken`."""
    yield taken[0]
    while line := pending.popleft() if pending else next(later, ""):
        taken.append(line)
        yield line


def _split_quoted(lines: Iterable[str], separator: str) -> list[str] | None:
    """The first row, or None if its quotes don't pair up, and so are part of the text."""
    mark = separator if len(separator) == 1 else STAND_IN
    marked = (line.replace(separator, mark) for line in lines)
    try:
        cells = next(csv.reader(marked, delimiter=mark, skipinitialspace=True, strict=True))
    except csv.Error:
        return None
    return [cell.replace(mark, separator) for cell in cells]


def _split_plain(line: str, separator: str) -> list[str]:
    if separator == " ":
        return [cell for cell in line.strip().split(" ") if cell]
    return line.split(separator)


def _are_whole_rows(lines: list[str], separator: str, width: int) -> bool:
    """Two stray quotes can pair up by chance, and would swallow the rows between them."""
    return len(lines) > 1 and all(len(_split_plain(line, separator)) == width for line in lines)


def _without_padding(line: str, separator: str) -> str:
    return re.sub(rf'"\s+(?={re.escape(separator)}|$)', '"', line)
