"""Printing: results on standard output and messages on standard error. Text stays text."""

import csv
import io
import json
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from rich.cells import cell_len

from cfnumba.cli.options import Format
from cfnumba.errors import ParameterError
from cfnumba.text import CONTROLS, printable

if TYPE_CHECKING:
    import pandas as pd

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
    if form != Format.TABLE and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(newline="")  # Windows would change the line breaks inside a cell.
    if form == Format.CSV:
        _write_csv(frame, sys.stdout)
    else:
        sys.stdout.writelines(_json(frame) if form == Format.JSON else _table(frame, formats or {}))
    sys.stdout.flush()


def check_output(path: Path, inputs: list[Path | None]) -> None:
    """Refuse, before any work, a file that `write_frame` can't or must not write."""
    if path.suffix.lower() not in (".csv", ".json", ".parquet"):
        raise ParameterError(f"--out {path} must end in .csv, .json or .parquet.")
    if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
        raise ParameterError(f"--out {path} is one of this command's inputs. Name another file.")


def write_frame(frame: "pd.DataFrame", path: Path) -> None:
    """Write every row to a file, in the format that its name ends in."""
    from cfnumba.files.writing import write_atomically

    with write_atomically(path) as file:
        if path.suffix.lower() == ".parquet":
            # A column has one type, and a newcomer's id may be text among numbers.
            mixed = [name for name in frame if frame[name].dtype == object]
            frame.astype(dict.fromkeys(mixed, "string")).to_parquet(file, index=False)
            return
        text = io.TextIOWrapper(file, "utf-8", newline="")
        if path.suffix.lower() == ".csv":
            _write_csv(frame, text)
        else:
            text.writelines(_json(frame))
        text.detach()


def _converted(column: "pd.Series", convert: Callable[[Any], Any]) -> list[Any]:
    """Ids repeat, so each distinct value is converted once. A missing one becomes ""."""
    codes, distinct = column.factorize()
    cells = [*map(convert, distinct.tolist()), ""]
    return [cells[code] for code in codes.tolist()]


def _table(frame: "pd.DataFrame", formats: Mapping[str, str]) -> Iterator[str]:
    """Rich only measures the cells: its own tables are too slow for a list for every user."""
    columns = [_table_column(frame[name], formats.get(name)) for name in frame.columns]
    remarks = [""] * (len(frame) + 2)
    too_wide = len(_GAP.join(each[1] for each in columns)) > shutil.get_terminal_size().columns
    if too_wide and sys.stdout.isatty() and columns[2:] and frame.iloc[:, -1].dtype.kind == "O":
        heading, _, *cells = map(str.rstrip, columns.pop())
        remarks[2:] = (cell and f"{_GAP * 3}{heading}: {cell}\n" for cell in cells)
    for row, remark in zip(zip(*columns, strict=True), remarks, strict=True):
        yield _GAP.join(row).rstrip() + "\n" + remark


def _table_column(column: "pd.Series", spec: str | None) -> list[str]:
    """The heading, a rule and the cells, padded to one width. Nothing is ever cut short."""
    spec, encoding = spec or ".4f" * (column.dtype.kind == "f"), sys.stdout.encoding or "utf-8"

    def show(value: Any) -> str:
        return printable(format(value, spec)).encode(encoding, "backslashreplace").decode(encoding)

    heading, cells = printable(str(column.name)), _converted(column, show)
    widths = {text: cell_len(text) for text in {heading, *cells}}
    width, pad = min(max(widths.values()), _WIDEST), str.ljust
    if column.dtype.kind in "iuf":
        pad = str.rjust
    padded = {text: pad(text, len(text) + width - own) for text, own in widths.items()}
    return [padded[heading], "-" * width, *(padded[cell] for cell in cells)]


def _write_csv(frame: "pd.DataFrame", file: TextIO) -> None:
    from cfnumba.files.spreadsheet import escape_cell

    shown = printable if file.isatty() else str

    def safe(value: Any) -> Any:
        return escape_cell(shown(value)) if isinstance(value, str) else value

    texts = {name: _converted(frame[name], safe) for name in frame if frame[name].dtype.kind == "O"}
    # Python 3.11 leaves a carriage return unquoted, unless all text is quoted.
    has_return = any("\r" in str(cell) for cells in texts.values() for cell in set(cells))
    quoting = csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL
    table = frame.assign(**texts).rename(columns=safe)
    table.to_csv(file, index=False, lineterminator="\n", quoting=quoting)


def _json(frame: "pd.DataFrame") -> Iterator[str]:
    """A list with an object a line. pandas' own JSON would round the numbers."""
    encode, names = json.JSONEncoder(ensure_ascii=False, default=str).encode, list(frame.columns)
    missing = frame.isna() | frame.isin([float("inf"), float("-inf")])
    yield "["
    for number, row in enumerate(frame.astype(object).mask(missing, None).itertuples(False, None)):
        line = encode(dict(zip(names, row, strict=True)))
        yield "," * (number > 0) + "\n" + CONTROLS.sub(lambda c: json.dumps(c[0])[1:-1], line)
    yield "\n]\n"
