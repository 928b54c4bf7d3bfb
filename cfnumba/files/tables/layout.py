"""Finding the separator, the header and the first row from the top of a file."""

import re
from collections import Counter
from collections.abc import Iterable

from cfnumba.data.columns.cells import is_missing, is_number
from cfnumba.data.columns.names import plain_name, role_of
from cfnumba.data.values import ENOUGH_TO_JUDGE, quoted
from cfnumba.errors import DataError, ParameterError, notify
from cfnumba.files.tables.table import Layout, Row

SEPARATORS = {"colons": "::", "tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}

IF_BASKETS = "If each line is a basket of items, with no user, set baskets=True (--baskets)."

_SPOILT_NUMBER = re.compile(r"[-+#]|\d|inf(inity)?$|.* \d++$", re.IGNORECASE)
_OTHER_SEPARATOR = re.compile(r"::|[\t;|,]|^\d++ [\d.]+$")
_CELLS_JUDGED = 500


def separators_to_try(separator: str | None, header: bool | None) -> list[str]:
    """Once the options for a text's layout are checked."""
    if header not in (None, True, False):
        raise ParameterError(f"header={header!r} must be True, False or None.")
    if separator is None:
        return list(SEPARATORS.values())
    if not isinstance(separator, str) or not separator or re.search('["\r\n]', separator):
        raise ParameterError(
            f"{separator!r} can't be a separator. Give its text, or one of {list(SEPARATORS)}."
        )
    return [SEPARATORS.get(separator, separator).replace("\\t", "\t")]


def bare_lines(head: str) -> list[str]:
    """The lines that are not blank, with nothing left in a quoted cell that could separate."""
    bare = re.sub(r'(?<![^\s,;|:])"(?:[^"]++|"")*+"', lambda cell: re.sub(r"\W", "", cell[0]), head)
    return [line.strip(" ") for line in bare.split("\n") if line.strip(" \t,;|")]


def find_separator(head: str, candidates: Iterable[str]) -> str:
    """The one that reveals a header, and cuts rows evenly into cells free of other separators."""
    lines = bare_lines(head)

    def merit(separator: str) -> tuple[bool, float, bool, int]:
        rows = [line.split(separator.strip(" ") or None, _CELLS_JUDGED) for line in lines]
        if (width := usual_width(rows)) < 2:
            return False, 0, False, 0
        even = [cells[:_CELLS_JUDGED] for cells in rows if len(cells) == width]
        shares = [sum(map(_is_clean, cells)) / len(cells) for cells in even]
        if separator == " ":  # Any long title holds many clean words.
            shares = [1 if share == 1 else 0.1 for share in shares]
        top = named_header(rows)
        has_header = top is not None and len(rows[top]) == width
        return has_header, sum(share + 0.1 for share in shares), separator == "\t", width

    return max(candidates, key=merit)


def find_layout(rows: list[Row], header: bool | None, grid: bool = False) -> Layout:
    """The layout of a table that starts with these rows, none of them blank."""
    if not rows:
        raise DataError("The file is empty. It needs a row for each user and item.")
    lines, table = [line for line, _ in rows], [cells for _, cells in rows]
    if (width := usual_width(table)) < 2:
        raise DataError(
            f"Line {lines[0]} is one cell, {quoted(table[0][0])}, and a row needs at least "
            "two. If the line has a separator, name it with separator= (--separator)."
        )
    top = None if header is False else named_header(table)
    if top is None:
        top = next((at for at, cells in enumerate(table) if not is_caption(cells, width)), 0)
        if header is None and not (header := _seems_a_header(table[top:], grid)):
            # Right above data, one word and empty cells is more likely a faulty row than a title.
            faulty = (c[1:] == [""] * (width - 1) and " " not in c[0] for c in table[:top])
            top = next((at for at, is_faulty in enumerate(faulty) if is_faulty), top)
    if header is False:
        for line, cells in rows[:top]:
            notify(f"Line {line} was skipped as a title: {quoted(' '.join(cells).strip())}.")
        table = table[top:]
        is_padded = not any(cell for cells in table for cell in cells[width - 1 :])
        return Layout(None, max(usual_width(table) - (is_padded and width > 3), 2), lines[top])
    return below_header(rows[top])


def below_header(header: Row) -> Layout:
    line, names = header
    return Layout(names, len(names), line + 1 + "".join(names).count("\n"))


def usual_width(rows: list[list[str]]) -> int:
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return widths.most_common(1)[0][0] if widths else 1


def named_header(rows: list[list[str]]) -> int | None:
    """Which row above the data has the most of the usual column names, if it has two."""
    best, most, width = None, 1, usual_width(rows)
    for at, cells in enumerate(rows):
        n_roles = len(set(map(role_of, cells[:_CELLS_JUDGED])) - {None, "event", "edition"})
        has_number = any(is_number(cell.strip()) for cell in cells[:_CELLS_JUDGED])
        if n_roles - has_number > most:
            best, most = at, n_roles - has_number
        elif len(cells) == width and (best is not None or (has_number and all(cells[:3]))):
            break
    return best


def _is_clean(cell: str) -> bool:
    return not _OTHER_SEPARATOR.search(cell) or is_number(cell.strip())


def is_caption(cells: list[str], width: int) -> bool:
    """Whether a row is a title or a comment above the table."""
    is_marked = cells[0].startswith(("#", "%", "sep="))
    is_comment = is_marked and (len(cells) != width or not cells[0][1:2].strip())
    return is_comment or (not any(cells[1:]) and not is_number(cells[0]))


def _seems_a_header(rows: list[list[str]], grid: bool) -> bool:
    """Whether the first row is unlike the rest, though it has few of the usual names or none."""
    first, *rest = rows
    columns = list(zip(*rest, strict=False))
    is_corner = role_of(first[0]) is not None or plain_name(first[0]) in ("id", "name")
    if is_corner and all(cells[0] != first[0] for cells in rest):
        return True
    if first == list(map(str, range(len(first)))):  # pandas' names, or user 0's first row
        is_lone = len(first) > 2 and len(rest) >= ENOUGH_TO_JUDGE and rest[0][0] != "0"
        are_text = (all(cs) and all(len(c) > 8 or not is_number(c) for c in cs) for cs in columns)
        return is_lone or any(are_text)
    if (grid and not is_number(first[0])) or (not first[0] and len(first) > 3):
        labels = [cell for cell in first[1:] if cell]
        if len(set(labels)) == len(first) - 1:
            return True
    if any(map(is_number, first)) or any(map(_SPOILT_NUMBER.match, first[2:3] * (len(first) < 5))):
        return False
    above_numbers = (
        not is_missing(name) and all(is_number(c) or is_missing(c) for c in column) and any(column)
        for name, column in zip(first, columns, strict=False)
    )
    return any(map(role_of, first[:1] + first[2:3])) or any(above_numbers)
