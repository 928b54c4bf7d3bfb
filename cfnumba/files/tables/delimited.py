"""CSV and its relatives. Odd separators and quotes are put in standard form for PyArrow."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cfnumba.arrays import Integers
from cfnumba.data.columns.cells import is_number
from cfnumba.data.values import quoted
from cfnumba.errors import DataError, LimitError
from cfnumba.files.spreadsheet import unescape_cell
from cfnumba.files.tables.layout import IF_BASKETS
from cfnumba.files.tables.source import Text
from cfnumba.files.tables.table import POOL, FindLayout, Layout, Request, Row, Table, to_batch

MOST_COLUMNS = 100_000

# These stand for a separator that is not one ASCII character, and for a line end inside a cell.
_MARK, _BREAK = "\x1f", "\uffff"
_IF_LISTS = " If each line lists items, start it with its user, and put only spaces between them."
_CODED = pa.dictionary(pa.int32(), pa.string())


def delimited_table(text: Text, head: str, separator: str, find_layout: FindLayout) -> Table:
    layout = find_layout(_ragged_rows(_standard_form(head, "", separator)[0], 1, separator))
    batches = partial(_batches, text, separator, layout)
    return Table(
        *("delimited text", layout.names, layout.width, text.n_lines, batches),
        text_of=_text_of,
        separator=separator,
        encoding=text.encoding,
    )


class RaggedText(Table):
    """Text whose rows have any number of cells, and so no columns."""

    def __init__(self, text: Text, separator: str) -> None:
        super().__init__("delimited text", None, 0, text.n_lines, lambda request: iter(()))
        self._text, self.separator, self.encoding = text, separator, text.encoding

    def rows(self, step: int = 0) -> Iterator[Row]:
        separator = str(self.separator)
        for first_line, block in self._text.blocks():
            yield from _ragged_rows(_standard_form(block, "", separator)[0], first_line, separator)


def _ragged_rows(standard: str, first_line: int, separator: str) -> list[Row]:
    """Those that are not blank, each with as many cells as it has."""
    (single,), lines, misfits = _split(standard or "\n", first_line, separator, 1, Request([0]))
    fits = zip(lines.tolist(), single.to_pylist(), strict=True)
    rows = sorted([*misfits, *((line, [cell]) for line, cell in fits)])
    rows = [(line, list(map(_text_of, cells))) for line, cells in rows]
    return [(line, cells) for line, cells in rows if any(cells)]


def _text_of(cell: str) -> str:
    return unescape_cell(cell.replace(_BREAK, "\n").strip())


def _batches(text: Text, separator: str, layout: Layout, request: Request) -> Iterator[pa.Table]:
    # A row may stop after the cells in use; but between spaces, nothing shows which one it lacks.
    fewest, wanted = layout.width if separator == " " else request.fewest, request.wanted
    first_line, block = layout.first_line, ""
    for next_line, following in chain(text.blocks(layout.first_line), [(0, "")]):
        if separator == "::" and (plain := _split_at_colons(block, first_line, layout, request)):
            yield plain
            first_line, block = next_line, following
            continue
        standard, n_borrowed = _standard_form(block, following, separator)
        if standard.endswith(spare := _mark(separator) + "\n"):
            n_rows, unquoted = standard.count("\n"), re.sub('"[^"\n]*"', "", standard)
            if standard.count(spare) == n_rows == unquoted.count(spare[0]) / layout.width:
                standard = standard.replace(spare, "\n")  # Every row ends in a separator too many.
        if standard:
            cells, lines, misfits = _split(standard, first_line, separator, layout.width, request)
            batch = to_batch(cells, lines)
            if misfits := [row for row in sorted(misfits) if any(map(str.strip, row[1]))]:
                typed = (block + following[:n_borrowed]).split("\n")
                fit = partial(_fitted, separator=separator, layout=layout, fewest=fewest)
                rows = [fit(row, typed[row[0] - first_line]) for row in misfits]
                late = to_batch(([row[at] for row in rows] for at in wanted), [*dict(misfits)])
                batch = pa.concat_tables([batch.cast(late.schema), late]).sort_by(str(len(wanted)))
            yield batch
        first_line, block = next_line + following.count("\n", 0, n_borrowed), following[n_borrowed:]


def _split_at_colons(
    block: str, first_line: int, layout: Layout, request: Request
) -> pa.Table | None:
    """A tidy block, with no time spent on replacing "::": each has an empty cell inside it."""
    width, gaps = 2 * layout.width - 1, range(1, 2 * layout.width - 1, 2)
    if not gaps or '"' in block or block[: block.find("\n")].count(":") != width - 1:
        return None
    doubled = Request(
        [*(2 * at for at in request.wanted), *gaps],
        {2 * at for at in request.wanted if at in request.repetitive},
    )
    cells, lines, misfits = _split(block, first_line, ":", width, doubled)
    if misfits or any(
        pc.max(pc.binary_length(gap)).as_py() for gap in cells[len(request.wanted) :]
    ):
        return None
    return to_batch(cells[: len(request.wanted)], lines)


def _fitted(row: Row, typed: str, separator: str, layout: Layout, fewest: int) -> list[str]:
    """A cell for each column, from a row with too few or too many."""
    line, cells = row
    is_long = any(map(str.strip, cells[layout.width :]))
    if is_long and layout.open_ended:
        return typed.split(None if separator == " " else separator, layout.width - 1)
    if is_long or len(cells) < fewest:
        may_be_lists = layout.names is None and "".join(cells).isdecimal()
        raise DataError(
            f"Line {line:,} has {len(cells)} cells where the table has {layout.width}: "
            f"{quoted(typed)}. Correct or remove the line, quote any cell that holds "
            f"{separator!r}, or set separator= (--separator).{_IF_LISTS * may_be_lists}"
            + f" {IF_BASKETS}"
            * (layout.names is None)
        )
    return cells + [""] * (layout.width - len(cells))


def _split(
    standard: str, first_line: int, separator: str, width: int, request: Request
) -> tuple[list[pa.ChunkedArray], Integers, list[Row]]:
    """The wanted columns and the lines of the rows that have `width` cells; and the others."""
    others: dict[int, dict[int, str]] = defaultdict(dict)

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        others[row.actual_columns][row.number - 1] = row.text
        return "skip"

    def read(text: str, width: int, request: Request) -> list[pa.ChunkedArray]:
        if width > MOST_COLUMNS:
            raise LimitError(f"A line has {width:,} cells, over the limit of {MOST_COLUMNS:,}.")
        data = text.encode()
        types = {
            str(at): _CODED if at in request.repetitive else pa.string() for at in request.wanted
        }
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(data) + 1,
                column_names=list(map(str, range(width))),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=_mark(separator), ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types)),
            POOL,
        ).columns

    columns = read(standard, width, request)
    lines = np.arange(len(columns[0]) + sum(map(len, others.values()))) + first_line
    if _BREAK in standard:
        n_breaks = [row.count(_BREAK) for row in standard.split("\n")]
        lines[1:] += np.cumsum(n_breaks[: len(lines) - 1], dtype=np.int64)
    misfits: list[Row] = []
    for n_cells, rows in list(others.items()):
        cells = read("\n".join(rows.values()) + "\n", n_cells, Request(range(n_cells)))
        split = map(list, zip(*(column.to_pylist() for column in cells), strict=True))
        misfits += zip(lines[list(rows)].tolist(), split, strict=True)
    return columns, np.delete(lines, list(chain(*others.values()))), misfits


def _mark(separator: str) -> str:
    return separator if len(separator) == 1 and separator.isascii() else _MARK


def _standard_form(block: str, following: str, separator: str) -> tuple[str, int]:
    """The block with a row on each line, and how much of `following` its last row runs into.

    Padding around quotes is dropped, and a quote that doesn't pair up becomes text.
    """
    if '"' not in block or _is_standard(block, separator):
        return _with_marks(block, separator).lstrip(" "), 0
    gap, pad = ("[ \t]", "") if separator == " " else (re.escape(separator), " *+")
    opening = re.compile(rf'(?:^|(?<={gap})){pad}(?=")', re.MULTILINE)
    paired = re.compile(rf'("(?:[^"]++|"")*+"){pad}(?={gap}|\n)')
    stray = re.compile(rf"(?:(?!{gap}).)*")
    text, parts, done, end = block + following, [], 0, len(block)
    while start := opening.search(text, done, end):
        parts.append(_with_marks(text[done : start.start()], separator))
        cell = paired.match(text, start.end())
        if cell and not ("\n" in cell[1] and _swallows_rows(text, cell, separator)):
            parts.append(cell[1].replace("\n", _BREAK))
        elif cell := stray.match(text, start.end()):
            parts.append('"' + cell[0].replace('"', '""') + '"')
        done = cell.end() if cell else end
        end = end if done < end else text.index("\n", done) + 1
    parts.append(_with_marks(text[done:end], separator))
    return "".join(parts).lstrip(" "), end - len(block)


def _is_standard(block: str, separator: str) -> bool:
    """Whether each cell is free of quotes, or wrapped in them on one line."""
    if separator != _mark(separator) or separator == " ":
        return False
    ends = rf"\x{ord(separator):02x}\n"
    pattern = rf'^(("([^"\n]|"")*"|[^"{ends}]*)[{ends}])*$'
    text = pa.scalar(block, memory_pool=POOL)
    return bool(pc.match_substring_regex(text, pattern, memory_pool=POOL).as_py())


def _with_marks(text: str, separator: str) -> str:
    if separator != " ":
        return text.replace(separator, _mark(separator))
    if "  " in text or "\t" in text:
        text = re.sub("[ \t]+", " ", text)
    return text.replace("\n ", "\n").replace(" \n", "\n")


def _swallows_rows(text: str, cell: re.Match[str], separator: str) -> bool:
    """Two stray quotes can pair up by chance, with whole rows between them."""
    lines = text[text.rfind("\n", 0, cell.start()) + 1 : text.index("\n", cell.end())].split("\n")
    rows = [[is_number(c.strip()) for c in line.split(separator)] for line in lines if line.strip()]
    return len(set(map(len, rows))) == 1 and any(map(all, zip(*rows, strict=True)))
