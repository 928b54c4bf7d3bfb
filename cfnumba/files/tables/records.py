"""The formats other than delimited text. One library reads each."""

import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import scipy.io
import scipy.sparse
from python_calamine import CalamineWorkbook

from cfnumba.data.columns.cells import SAMPLE_ROWS
from cfnumba.data.columns.names import listing, role_of
from cfnumba.data.columns.roles import PLAIN_ORDER
from cfnumba.data.values import quoted
from cfnumba.errors import DataError
from cfnumba.files.tables.layout import named_header
from cfnumba.files.tables.source import Source
from cfnumba.files.tables.table import BATCH_ROWS, FindLayout, Request, Table, as_text, to_batch
from cfnumba.files.tables.text import Text
from cfnumba.memory import require_memory

HEAD_ROWS = 100

# Of memory for each byte of a file that is held whole as Python objects.
_BYTES_PER_BYTE = 12
_RECORD = 'as in {"user": 1, "item": 2, "rating": 5}'


def parquet_table(source: Source) -> Table:
    for _ in source.chunks():  # Seeking to the footer must not skip the limit on unpacking.
        pass
    file = pyarrow.parquet.ParquetFile(source.rewound(), pre_buffer=False)
    names = file.schema_arrow.names

    def batches(request: Request) -> Iterator[pa.Table]:
        done, chosen = 1, [names[at] for at in request.wanted]
        for batch in file.iter_batches(BATCH_ROWS, None, chosen, use_threads=False):
            yield to_batch((batch[name] for name in chosen), np.arange(done, done + len(batch)))
            done += len(batch)

    nested = {each.name for each in file.schema_arrow if pa.types.is_nested(each.type)}
    return Table(
        "Parquet", names, len(names), file.metadata.num_rows, batches, "Row", nested=nested
    )


def workbook_table(source: Source, usual: str, find_layout: FindLayout) -> Table:
    """The one sheet that is filled, or has a usual header, or a `usual` name."""
    require_memory(source.size * _BYTES_PER_BYTE, "This workbook", "Save the sheet as CSV.")
    workbook, sheets = CalamineWorkbook.from_filelike(source.rewound()), {}
    for name in workbook.sheet_names:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        texts = ([as_text(getattr(cell, "value", cell)).strip() for cell in row] for row in values)
        if rows := [(line, cells) for line, cells in enumerate(texts, 1) if any(cells)]:
            sheets[name] = rows
    headed = [n for n in sheets if named_header([c for _, c in sheets[n][:HEAD_ROWS]]) is not None]
    called = [name for name in sheets if re.fullmatch(usual, f"{name.lower()}.sheet")]
    if len(meant := called or headed or list(sheets)) != 1:
        raise DataError(
            f"This workbook has {len(meant)} sheets that could be meant ({listing(meant)}). Save "
            "one as a file of its own."
        )
    rows = sheets[meant[0]]
    margin = min(next(at for at, cell in enumerate(cells) if cell) for _, cells in rows)
    rows = [(line, cells[margin:]) for line, cells in rows]
    layout = find_layout(rows[:HEAD_ROWS])
    n_breaks = "".join(layout.names or ()).count("\n")  # In a sheet they take up no rows.
    rows = [row for row in rows if row[0] >= layout.first_line - n_breaks]
    columns = [[cells[at] for _, cells in rows] for at in range(layout.width)]
    return _held_whole("workbook", layout.names, columns, [line for line, _ in rows], "Row")


def _held_whole(kind: str, header: list[str] | None, columns: Any, lines: Any, unit: str) -> Table:
    def batches(request: Request) -> Iterator[pa.Table]:
        yield to_batch((columns[at] for at in request.wanted), lines)

    return Table(kind, header, len(columns), len(lines), batches, unit)


def json_table(text: Text, start: str) -> Table:
    """A record on each line, or one array of records. PyArrow's reader rounds large ids."""
    first, _, rest = start.partition("\n")
    if start.startswith("{") and rest.strip() and first.rstrip().endswith("}"):
        kind, unit, n_rows, whole = "JSON Lines", "Line", text.n_lines, None
    else:
        whole = _json_array(text)
        kind, unit, n_rows = "JSON", "Record", len(whole)

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, record in _json_lines(text) if whole is None else enumerate(whole, 1):
            if isinstance(record, list):
                record = {str(at): value for at, value in enumerate(record)}
            if not isinstance(record, dict):
                raise DataError(f"{unit} {number:,} is not a JSON object: {quoted(record)}.")
            yield number, record

    def batches(request: Request) -> Iterator[pa.Table]:
        keys, size = [names[at] for at in request.wanted], SAMPLE_ROWS
        rows = ((n, [as_text(record.get(key)) for key in keys]) for n, record in records())
        while batch := list(islice(rows, size)):
            lines, cells = zip(*batch, strict=True)
            yield to_batch(zip(*cells, strict=True), lines)
            size = 10 * SAMPLE_ROWS

    # A record may leave keys out, so look on until each role has one.
    examples: dict[str, Any] = {}
    for number, record in records():
        if not record.keys() <= examples.keys():
            examples |= record
        if number % SAMPLE_ROWS == 0 and set(PLAIN_ORDER) <= set(map(role_of, examples)):
            break
    names = list(examples)
    nested = {name for name, value in examples.items() if isinstance(value, list | dict)}
    return Table(
        kind, names, len(names), n_rows, batches, unit, encoding=text.encoding, nested=nested
    )


def _json_lines(text: Text) -> Iterator[tuple[int, Any]]:
    for first_line, block in text.blocks():
        for number, line in enumerate(block.split("\n"), first_line):
            try:
                if line.strip():
                    yield number, json.loads(line)
            except (ValueError, RecursionError):
                yield number, line


def _json_array(text: Text) -> list[Any]:
    require_memory(text.size * _BYTES_PER_BYTE, "This JSON", "Write one record to a line.")
    try:
        document = json.loads(text.start())
    except (ValueError, RecursionError) as error:
        raise DataError(f"This is not JSON ({error}). Write each record {_RECORD}.") from None
    if isinstance(document, list):
        return document
    arrays = [value for value in document.values() if isinstance(value, list)]
    is_wrapper = len(arrays) == 1 and "user" not in map(role_of, document)
    return arrays[0] if is_wrapper else [document]


def matrix_market_table(text: Text) -> Table:
    """Rows and columns keep the numbers that they have in the file, which count from 1."""
    require_memory(text.size * _BYTES_PER_BYTE, "This matrix", "Read part of the file.")
    data = text.start().strip().encode() + b"\n"
    try:
        _, _, n_entries, _, field, _ = scipy.io.mminfo(io.BytesIO(data))
        if n_entries > 2 * len(data) or field == "complex":
            raise ValueError(f"it can't hold {n_entries:,} {field} ratings")
        matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(data)))
    except (ValueError, OverflowError) as error:
        raise DataError(f"This Matrix Market file can't be read ({error}). Correct it.") from None
    columns = [matrix.row + 1, matrix.col + 1, matrix.data][: 2 if field == "pattern" else 3]
    return _held_whole("Matrix Market", None, columns, np.arange(matrix.nnz) + 1, "Entry")


def are_user_lists(head: str) -> bool:
    """Whether each line is another user, followed by any number of items, all whole numbers."""
    rows = [cells for line in head.split("\n") if (cells := line.split())]
    widths = [len(cells) for cells in rows]
    if not rows or re.search(r"[^0-9\s]", head) or len({cells[0] for cells in rows}) < len(rows):
        return False
    # Pairs read the same either way, but rows of three or four may be ratings.
    is_ragged = all(widths.count(width) <= 0.9 * len(rows) for width in set(widths) - {2})
    are_counts = all(cells[0] == str(len(cells) - 1) for cells in rows)
    return is_ragged and not are_counts and (max(widths) > 4 or len(set(widths)) > 2)


def user_lists_table(text: Text) -> Table:
    def batches(request: Request) -> Iterator[pa.Table]:
        for first_line, block in text.blocks():
            if odd := re.search(r"[^0-9\s]\S*", block):
                line = first_line + block.count("\n", 0, odd.start())
                raise DataError(f"Line {line:,} has {quoted(odd[0])} among numbers. Correct it.")
            lists = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(pa.array(block.split("\n"))))
            items = pc.list_slice(lists, 1)
            rows = pc.list_parent_indices(items).to_numpy()
            columns = pc.list_element(lists, 0).take(rows), items.flatten()
            yield to_batch((columns[at] for at in request.wanted), rows + first_line)

    most_rows = sum(block.count(" ") + block.count("\t") for _, block in text.blocks())
    return Table("a list for each user", ["user", "item"], 2, most_rows, batches)
