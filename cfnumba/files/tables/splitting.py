"""Lines to cells, for text too untidy for PyArrow: stray quotes, padding, rows of any length."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cfnumba.files.tables.numbers import is_number
from cfnumba.files.tables.table import Row

# The csv module splits on one character, so this one stands in for a longer separator.
_STAND_IN = "\x1f"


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
    number = tried_until = first_line
    while pending:
        taken = [pending.popleft()]
        cells = None
        if '"' in taken[0] and number >= tried_until:
            cells = _split_quoted(_feed(taken, pending, later), shape.separator)
            if cells is None or _are_whole_rows(taken, shape):
                # Each line is given back only once, which keeps the time linear.
                cells, tried_until = None, number + len(taken) - 1
                pending.extendleft(reversed(taken[1:]))
                del taken[1:]
        cells = [cell.strip() for cell in cells or _split_line(taken[0], shape.separator)]
        if shape.open_ended and any(cells[shape.width :]):
            cells = [cell.strip() for cell in taken[0].split(shape.separator, shape.width - 1)]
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
    mark = separator if len(separator) == 1 else _STAND_IN
    marked = (line.replace(separator, mark) for line in lines)
    try:
        cells = next(csv.reader(marked, delimiter=mark, skipinitialspace=True, strict=True))
    except csv.Error:
        return None
    return [cell.replace(mark, separator) for cell in cells]


def _split_line(line: str, separator: str) -> list[str]:
    if '"' in line:
        unpadded = re.sub(rf'" ++(?={re.escape(separator)}|\s*+$)', '"', line)
        if cells := _split_quoted([unpadded], separator):
            return cells
    return _split_plain(line, separator)


def _split_plain(line: str, separator: str) -> list[str]:
    return re.split("[ \t]+", line.strip()) if separator == " " else line.split(separator)


def _are_whole_rows(lines: list[str], shape: RowShape) -> bool:
    """Two stray quotes can pair up by chance, and would swallow the rows between them."""
    if len(lines) == 1:
        return False
    rows = (_split_plain(line, shape.separator) for line in lines if line.strip())
    patterns = [[is_number(cell.strip()) for cell in cells] for cells in rows]
    is_whole = all(len(pattern) == shape.width for pattern in patterns)
    return is_whole and any(map(all, zip(*patterns, strict=True)))
