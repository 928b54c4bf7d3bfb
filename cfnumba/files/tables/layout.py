"""Finding the separator, the header and the first row from the top of a text file."""

import re
from collections import Counter
from dataclasses import dataclass

from cfnumba.data.columns import plain_name, role_of
from cfnumba.errors import DataError, ParameterError
from cfnumba.files.tables.numbers import is_missing, is_number
from cfnumba.files.tables.splitting import RowShape, split_rows
from cfnumba.files.tables.table import Row, quoted

SEPARATORS = {"colons": "::", "tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}

_SPOILT_NUMBER = re.compile(r"[-+#]|\d|inf(inity)?$|.* \d++$", re.IGNORECASE)
_FOREIGN = re.compile(r'::|[\t;|,"]|^\d++ [\d.]+$')
_CELLS_JUDGED = 500


@dataclass(frozen=True)
class Layout:
    shape: RowShape
    header: Row | None
    first_line: int
    """Where the data starts."""
    skipped: list[Row]
    """Titles and comments above the table."""


def find_layout(head: list[str], separator: str | None, header: bool | None) -> Layout:
    """The layout of a file that starts with the lines `head`. None means "find it out"."""
    separator = _find_separator(head) if separator is None else _spelled_out(separator)
    rows = list(split_rows(head, RowShape(separator)))
    if not rows:
        raise DataError("The file is empty. It needs a row for each user and item.")
    width = _usual_width(rows)
    if width < 2:
        raise DataError(
            f"Line {rows[0][0]} is one cell, {quoted(rows[0][1][0])}, and a row needs at least "
            "two. If the line has a separator, name it with separator= (--separator)."
        )
    top = None if header is False else _named_header(rows, width)
    if top is None:
        top = next((at for at, (_, cells) in enumerate(rows) if not _is_title(cells, width)), 0)
        top += header is None and _is_numbering(rows[top:])
        if header is None and not (header := _seems_a_header(rows[top:])):
            top = next((at for at in range(top) if _lacks_an_item(rows[at][1], width)), top)
    if header is False:
        shape = RowShape(separator, max(_usual_width(rows[top:]), 2))
        return Layout(shape, None, rows[top][0], rows[:top])
    line, names = rows[top]
    n_lines = 1 + sum(len(re.findall("\r\n?|\n", name)) for name in names)
    return Layout(RowShape(separator, len(names)), rows[top], line + n_lines, rows[:top])


def _spelled_out(separator: str) -> str:
    if not isinstance(separator, str) or not separator or re.search('["\r\n]', separator):
        raise ParameterError(
            f"{separator!r} can't be a separator. Give its text, or one of {list(SEPARATORS)}."
        )
    return SEPARATORS.get(separator, separator).replace("\\t", "\t")


def _find_separator(head: list[str]) -> str:
    return max(SEPARATORS.values(), key=lambda mark: _merit(head, mark))


def _merit(head: list[str], separator: str) -> tuple[bool, float, bool, int]:
    """A good separator reveals a header, and cuts rows evenly into cells free of other ones."""
    rows = list(split_rows(head, RowShape(separator)))
    width = _usual_width(rows)
    if width < 2:
        return False, 0, False, 0
    even = [cells[:_CELLS_JUDGED] for _, cells in rows if len(cells) == width]
    shares = [sum(map(_is_clean, cells)) / len(cells) for cells in even]
    if separator == " ":  # Any long title holds many clean words.
        shares = [1 if share == 1 else 0.1 for share in shares]
    top = _named_header(rows, width)
    has_header = top is not None and len(rows[top][1]) == width
    return has_header, sum(share + 0.1 for share in shares) / len(rows), separator == "\t", width


def _is_clean(cell: str) -> bool:
    return not _FOREIGN.search(cell) or is_number(cell)


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return widths.most_common(1)[0][0] if widths else 1


def _named_header(rows: list[Row], width: int) -> int | None:
    """Which row above the data has the most of the usual column names, if it has two."""
    best, most = None, 1
    for at, (_, cells) in enumerate(rows):
        n_roles = len(set(map(role_of, cells[:_CELLS_JUDGED])) - {None})
        has_number = any(map(is_number, cells[:_CELLS_JUDGED]))
        if n_roles - has_number > most:
            best, most = at, n_roles - has_number
        elif len(cells) == width and (best is not None or (has_number and all(cells[:3]))):
            break
    return best


def _is_title(cells: list[str], width: int) -> bool:
    is_comment = cells[0].startswith(("#", "sep=")) and len(cells) != width
    return is_comment or (not any(cells[1:]) and not is_number(cells[0]))


def _lacks_an_item(cells: list[str], width: int) -> bool:
    """Right above data, one word and empty cells is more likely a faulty row than a title."""
    return len(cells) == width and not any(cells[1:]) and " " not in cells[0]


def _is_corner(cell: str) -> bool:
    return role_of(cell) is not None or plain_name(cell) in ("id", "name")


def _is_numbering(rows: list[Row]) -> bool:
    """Whether the first row is the 0, 1, 2 that pandas writes above columns with no names."""
    first, *rest = (cells for _, cells in rows)
    if first != list(map(str, range(len(first)))):
        return False
    # Text, or a time, below a small number.
    columns = zip(*rest, strict=False)
    return any(all(len(c) > 8 or not is_number(c) for c in cs) and all(cs) for cs in columns)


def _seems_a_header(rows: list[Row]) -> bool:
    """Whether the first row is unlike the rest, though it has few of the usual names or none."""
    first, rest = rows[0][1], [cells for _, cells in rows[1:]]
    if _is_corner(first[0]) and all(cells[0] != first[0] for cells in rest):
        return True
    if not first[0] and len(first) > 3 and all(first[1:]):  # a grid's empty corner
        return len(set(first)) == len(first)
    if any(map(is_number, first)) or any(map(_SPOILT_NUMBER.match, first[2:3])):
        return False
    above_numbers = (
        not is_missing(name) and all(is_number(c) or is_missing(c) for c in column) and any(column)
        for name, column in zip(first, zip(*rest, strict=False), strict=False)
    )
    return any(map(role_of, first[:1] + first[2:])) or any(above_numbers)
