"""CSV and its relatives. PyArrow parses each tidy block, and `split_rows` any other."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cfnumba.data.columns import Positions
from cfnumba.data.reading.layout import Layout
from cfnumba.data.reading.splitting import STAND_IN, split_rows
from cfnumba.data.reading.table import Row, Table, cell_type, quoted, to_batch
from cfnumba.data.reading.text import Cursor, Text, lines_of
from cfnumba.data.spreadsheet import unescape_cell
from cfnumba.errors import DataError


class DelimitedTable(Table):
    format = "delimited text"

    def __init__(self, text: Text, layout: Layout) -> None:
        self._text = text
        self.layout = layout
        self._shape = shape = layout.shape
        self.separator, self.encoding = shape.separator, text.encoding
        self.has_header = layout.header is not None
        self.names = layout.header[1] if layout.header else list(map(str, range(shape.width)))
        self.most_rows = text.n_lines

    def rows(self) -> Iterator[Row]:
        # Between spaces, nothing shows which cell a short row lacks.
        fewest = self._shape.width if self.separator == " " else 1
        return (self._fitted(row, fewest) for row in self.ragged_rows())

    def ragged_rows(self) -> Iterator[Row]:
        cursor = self._at_first_row()
        for first_line, block in cursor.blocks():
            yield from split_rows(lines_of(block), self._shape, first_line, cursor)

    def batches(self, columns: Positions) -> Iterator[pa.Table]:
        cursor = self._at_first_row()
        fewest = max(columns.values()) + 1
        for first_line, block in cursor.blocks():
            batch = self._parse_tidy(block, first_line, columns)
            if batch is None:
                rows = split_rows(lines_of(block), self._shape, first_line, cursor)
                batch = to_batch((self._fitted(row, fewest) for row in rows), columns)
            yield batch

    def text_of(self, cell: str) -> str:
        return unescape_cell(cell.strip())

    def reshaped(self, width: int, open_ended: bool) -> "DelimitedTable":
        shape = replace(self._shape, width=width, open_ended=open_ended)
        return DelimitedTable(self._text, replace(self.layout, shape=shape))

    def _fitted(self, row: Row, fewest: int) -> Row:
        """A cell for each column. A row may stop after `fewest`, or go on with empty cells."""
        (line, cells), width = row, self._shape.width
        if len(cells) == width:
            return row
        if len(cells) < fewest or any(cells[width:]):
            raise DataError(
                f"Line {line:,} has {len(cells)} cells where the table has {width}: "
                f"{quoted(self._shape.separator.join(cells))}. Correct or remove the line, quote "
                f"any cell that holds {self.separator!r}, or set separator= (--separator)."
            )
        return line, (cells + [""] * width)[:width]

    def _at_first_row(self) -> Cursor:
        cursor = self._text.from_start()
        for _ in islice(cursor, self.layout.first_line - 1):
            pass
        return cursor

    def _parse_tidy(self, block: str, first_line: int, columns: Positions) -> pa.Table | None:
        """The block, if every line is one row of the right width; otherwise None."""
        data, mark = block.encode(), self._shape.separator
        if len(mark.encode()) > 1:
            if '"' in block or STAND_IN in block:
                return None
            data, mark = data.replace(mark.encode(), STAND_IN.encode()), STAND_IN
        if (mark == " " and _has_spare_spaces(data)) or not _is_plainly_quoted(data, mark):
            return None
        types = {str(at): cell_type(role) for role, at in columns.items()}
        try:
            batch = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=list(map(str, range(self._shape.width)))),
                pyarrow.csv.ParseOptions(delimiter=mark, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(include_columns=list(types), column_types=types),
            )
        except pa.ArrowInvalid:
            return None
        lines = np.arange(first_line, first_line + len(batch), dtype=np.uint32)
        return batch.rename_columns(list(columns)).append_column("line", pa.array(lines))


def _has_spare_spaces(data: bytes) -> bool:
    return _matches(data, r"  |^ | $|[\r\n] | [\r\n]")


def _is_plainly_quoted(data: bytes, mark: str) -> bool:
    """Whether each cell has no quote, or is wrapped in them from end to end within its line."""
    if b'"' not in data:
        return True
    ends = rf"{re.escape(mark)}\r\n"
    cell = rf'("([^"\r\n]|"")*"|[^"{ends}]*)'
    return _matches(data, rf"^({cell}[{ends}])*{cell}$")


def _matches(data: bytes, pattern: str) -> bool:
    return bool(pc.match_substring_regex(pa.scalar(data), pattern).as_py())
