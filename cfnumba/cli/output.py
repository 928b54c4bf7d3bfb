"""Printing: results on standard output and messages on standard error. Text stays text."""

import csv
import io
import json
import math
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len

from cfnumba.cli.options import Format
from cfnumba.text import CONTROLS, printable

if TYPE_CHECKING:
    import pandas as pd

_ROWS_AT_ONCE = 50_000
_GAP = "  "
# A longer cell pushes the rest of its own row along, rather than widening every row.
_WIDEST = 100


def print_message(message: str) -> None:
    """Tell the user something that is not a result."""
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


def print_frame(
    frame: "pd.DataFrame", form: Format = Format.TABLE, formats: Mapping[str, str] | None = None
) -> None:
    """Print every row. In a table, `formats` such as {"seconds": ".2f"} replace 4 decimals."""
    if form == Format.TABLE:
        pieces = _table(frame, formats or {})
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # These are for other programs, so they don't follow the terminal's locale.
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
        pieces = _csv(frame) if form == Format.CSV else _json(frame)
    sys.stdout.writelines(pieces)
    sys.stdout.flush()


def _parts(frame: "pd.DataFrame") -> Iterator["pd.DataFrame"]:
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        yield frame.iloc[start : start + _ROWS_AT_ONCE]


def _cells(column: "pd.Series", convert: Callable[[Any], str], missing: str) -> list[str]:
    """The column as text. Ids repeat, so each distinct value is converted once."""
    codes, distinct = column.factorize()
    texts = [*map(convert, distinct.tolist()), missing]
    return [texts[code] for code in codes.tolist()]


def _table(frame: "pd.DataFrame", formats: Mapping[str, str]) -> Iterator[str]:
    columns = [_table_column(frame[name], formats.get(name)) for name in frame.columns]
    remarks = [""] * (len(frame) + 2)
    if _too_wide(columns) and frame.iloc[:, -1].dtype.kind == "O":
        heading, _, *cells = map(str.rstrip, columns.pop())
        remarks[2:] = (cell and f"{_GAP * 3}{heading}: {cell}\n" for cell in cells)
    for row, remark in zip(zip(*columns, strict=True), remarks, strict=True):
        yield _GAP.join(row).rstrip() + "\n" + remark


def _too_wide(columns: list[list[str]]) -> bool:
    """Whether the terminal would break the rows, so that a last column of text is better below."""
    width = len(_GAP.join(column[1] for column in columns))
    return len(columns) > 2 and sys.stdout.isatty() and width > shutil.get_terminal_size().columns


def _table_column(column: "pd.Series", spec: str | None) -> list[str]:
    """The heading, a rule and the cells, padded to one width. Nothing is ever cut short."""
    is_number = column.dtype.kind in "iuf"
    if spec is None:
        spec = ".4f" if column.dtype.kind == "f" else ""
    encoding = sys.stdout.encoding or "utf-8"

    def show(value: Any) -> str:
        return printable(format(value, spec)).encode(encoding, "backslashreplace").decode(encoding)

    cells = _cells(column, (lambda value: format(value, spec)) if is_number else show, "")
    heading = printable(str(column.name))
    if is_number:
        width = max(map(len, [heading, *cells]))
        return [cell.rjust(width) for cell in [heading, "-" * width, *cells]]
    widths = {text: cell_len(text) for text in {heading, *cells}}
    width = min(max(widths.values()), _WIDEST)
    padded = {text: text + " " * (width - own) for text, own in widths.items()}
    return [padded[heading], "-" * width, *(padded[cell] for cell in cells)]


def _csv(frame: "pd.DataFrame") -> Iterator[str]:
    from cfnumba.files.spreadsheet import escape_cell

    on_screen = sys.stdout.isatty()

    def cell(value: Any) -> str:
        if not isinstance(value, str):
            return str(value)
        quoted = io.StringIO()
        text = escape_cell(printable(value) if on_screen else value)
        csv.writer(quoted).writerow([text, ""])
        return quoted.getvalue().removesuffix(",\r\n")

    yield ",".join(map(cell, frame.columns)) + "\n"
    for part in _parts(frame):
        columns = [_cells(part[name], cell, "") for name in frame.columns]
        yield "".join(",".join(row) + "\n" for row in zip(*columns, strict=True))


def _json(frame: "pd.DataFrame") -> Iterator[str]:
    """A list with an object a line."""
    keys = [_json_value(str(name)).replace("%", "%%") for name in frame.columns]
    line = "\n{" + ", ".join(f"{key}: %s" for key in keys) + "}"
    yield "["
    for number, part in enumerate(_parts(frame)):
        columns = [_cells(part[name], _json_value, "null") for name in frame.columns]
        yield "," * (number > 0) + ",".join(line % row for row in zip(*columns, strict=True))
    yield "\n]\n"


def _json_value(value: Any) -> str:
    if isinstance(value, float):
        return str(value) if math.isfinite(value) else "null"
    text = json.dumps(value, ensure_ascii=False, default=str)
    return CONTROLS.sub(lambda found: json.dumps(found[0])[1:-1], text)
