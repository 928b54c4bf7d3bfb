"""Opening a file as a `Table`. Its content tells the format, and one library reads each."""

import io
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfnumba.data.columns.cells import SAMPLE_ROWS
from cfnumba.data.columns.names import listing, role_of
from cfnumba.data.columns.roles import PLAIN_ORDER
from cfnumba.data.frames import plain_arrow
from cfnumba.data.values import quoted
from cfnumba.errors import DataError, LimitError, ParameterError, notify
from cfnumba.files.tables.delimited import RaggedText, delimited_table
from cfnumba.files.tables.layout import SEPARATORS, find_separator, named_header
from cfnumba.files.tables.source import DAMAGE, Text, Unpacked
from cfnumba.files.tables.table import (
    BATCH_ROWS,
    FindLayout,
    Request,
    Row,
    Table,
    as_text,
    held_whole,
    to_batch,
)
from cfnumba.memory import require_memory

ChooseSeparator = Callable[[str, Sequence[str]], str]
"""Given the first lines and the candidates."""

_HEAD_CHARACTERS = 100_000
_FOR_FRAMES = "For a frame, use Ratings.from_frame."

_HEAD_ROWS = 100

# Of memory for each byte of a file that is held whole as Python objects.
_BYTES_PER_BYTE = 12
_RECORD = 'as in {"user": 1, "item": 2, "rating": 5}'


@contextmanager
def open_table(
    path: str | os.PathLike[str],
    usual: str,
    find_layout: FindLayout,
    separators: Sequence[str] = tuple(SEPARATORS.values()),
    encoding: str | None = None,
    choose: ChooseSeparator = find_separator,
    baskets: bool = False,
) -> Iterator[Table]:
    """Any complaint about the data that is raised inside the block gains the file's name.

    `usual` is a pattern for the name of the file to take from a zip, or the sheet from a workbook.
    With `baskets`, text has rows of any length, which only `Table.rows` gives.
    """
    if not isinstance(path, str | os.PathLike):
        raise ParameterError(f"Expected a path, not a {type(path).__name__}. {_FOR_FRAMES}")
    path = os.fspath(path)
    try:
        with _open_file(Path(path).expanduser()) as file:
            source = Unpacked(file, usual)
            start = source.rewound().read(5)
            if re.match(rb"PAR1[\0-\x1f]", start):
                yield _parquet_table(source)
            elif start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                yield _workbook_table(source, usual, find_layout)
            else:
                text = Text(source, encoding)
                if text.notice:
                    notify(f"{path}: {text.notice}")
                yield _text_table(text, find_layout, separators, choose, baskets)
    except (DataError, LimitError) as error:
        raise type(error)(f"{path}: {error}") from None
    except (MemoryError, *DAMAGE) as error:
        # Under `ulimit -v`, a thread's stack may be the first thing not to fit.
        if isinstance(error, MemoryError) or "launch worker thread" in str(error):
            raise LimitError(f"{path}: Memory ran out. Read part of the file.") from None
        raise DataError(f"{path}: The file is damaged ({error!r}). Get a new copy.") from None


def _open_file(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        cause = "This is a folder" if path.is_dir() else error.strerror
        raise DataError(f"{cause}. Give the path of a file.") from None


def _text_table(
    text: Text,
    find_layout: FindLayout,
    separators: Sequence[str],
    choose: ChooseSeparator,
    baskets: bool,
) -> Table:
    start = text.start(_HEAD_CHARACTERS).lstrip()
    if re.match(r"""((```|//|#).*\s+)?\[?\s*\{\s*["']|\[\s*\[\s*["\d]""", start):
        return _json_table(text, start)
    if start.startswith("%%MatrixMarket"):
        return _matrix_market_table(text)
    if re.match(r"\d+:[ \t]*\n", start):
        raise DataError(
            "This is in the block format of the Netflix Prize. Use load_netflix or, in the shell, "
            "give its folder. Training files must be named mv_*.txt or combined_data_*.txt."
        )
    head = _head(text)
    if baskets:
        return RaggedText(text, choose(head, separators))
    if {" ", "\t"} & set(separators) and _are_user_lists(head):
        return _user_lists_table(text)
    return delimited_table(text, head, choose(head, separators), find_layout)


def _head(text: Text) -> str:
    """Enough of the first lines to judge the layout by."""
    lines, n_rows, size = [], 0, 0
    for line in (line for _, block in text.blocks() for line in block[:-1].split("\n")):
        lines.append(line + "\n")
        n_rows, size = n_rows + bool(line.strip(" \t,;|")), size + len(line) + 1
        if n_rows >= _HEAD_ROWS or size >= _HEAD_CHARACTERS * (1 if n_rows > 2 else 10):
            break
    return "".join(lines)


def _parquet_table(source: Unpacked) -> Table:
    import pyarrow.parquet

    for _ in source.chunks():  # Seeking to the footer must not skip the limit on unpacking.
        pass
    file = pyarrow.parquet.ParquetFile(source.rewound(), pre_buffer=False)
    names = file.schema_arrow.names

    def batches(request: Request) -> Iterator[pa.Table]:
        done, chosen = 1, [names[at] for at in request.wanted]
        for batch in file.iter_batches(BATCH_ROWS, None, chosen, use_threads=False):
            yield to_batch(
                (plain_arrow(batch[name]) for name in chosen), np.arange(done, done + len(batch))
            )
            done += len(batch)

    nested = {each.name for each in file.schema_arrow if pa.types.is_nested(each.type)}
    return Table(
        "Parquet", names, len(names), file.metadata.num_rows, batches, "Row", nested=nested
    )


def _workbook_table(source: Unpacked, usual: str, find_layout: FindLayout) -> Table:
    """The one sheet that is filled, or has a usual header, or a `usual` name."""
    sheets = _filled_sheets(source)
    headed = [n for n in sheets if named_header([c for _, c in sheets[n][:_HEAD_ROWS]]) is not None]
    called = [name for name in sheets if re.fullmatch(usual, f"{name.lower()}.sheet")]
    if len(meant := called or headed or list(sheets)) != 1:
        raise DataError(
            f"This workbook has {len(meant)} sheets that could be meant ({listing(meant)}). Save "
            "one as a file of its own."
        )
    rows = sheets[meant[0]]
    margin = min(next(at for at, cell in enumerate(cells) if cell) for _, cells in rows)
    rows = [(line, cells[margin:]) for line, cells in rows]
    layout = find_layout(rows[:_HEAD_ROWS])
    n_breaks = "".join(layout.names or ()).count("\n")  # In a sheet they take up no rows.
    rows = [row for row in rows if row[0] >= layout.first_line - n_breaks]
    columns = [[cells[at] for _, cells in rows] for at in range(layout.width)]
    return held_whole("workbook", layout.names, columns, [line for line, _ in rows], "Row")


def _filled_sheets(source: Unpacked) -> dict[str, list[Row]]:
    from python_calamine import CalamineError, CalamineWorkbook

    require_memory(source.size * _BYTES_PER_BYTE, "This workbook", "Save the sheet as CSV.")
    sheets = {}
    try:
        workbook = CalamineWorkbook.from_filelike(source.rewound())
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            texts = ([as_text(getattr(c, "value", c)).strip() for c in row] for row in values)
            sheets[name] = [(line, cells) for line, cells in enumerate(texts, 1) if any(cells)]
    except CalamineError as error:
        raise DataError(f"Can't open this workbook ({error}). Save it as CSV.") from None
    return {name: rows for name, rows in sheets.items() if rows}


def _json_table(text: Text, start: str) -> Table:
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


def _matrix_market_table(text: Text) -> Table:
    """Rows and columns keep the numbers that they have in the file, which count from 1."""
    import scipy.io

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
    return held_whole("Matrix Market", None, columns, np.arange(matrix.nnz) + 1, "Entry")


def _are_user_lists(head: str) -> bool:
    """Whether each line is another user, followed by any number of items, all whole numbers."""
    rows = [cells for line in head.split("\n") if (cells := line.split())]
    widths = [len(cells) for cells in rows]
    if not rows or re.search(r"[^0-9\s]", head) or len({cells[0] for cells in rows}) < len(rows):
        return False
    # Pairs read the same either way, but rows of three or four may be ratings.
    is_ragged = all(widths.count(width) <= 0.9 * len(rows) for width in set(widths) - {2})
    are_counts = all(cells[0] == str(len(cells) - 1) for cells in rows)
    return is_ragged and not are_counts and (max(widths) > 4 or len(set(widths)) > 2)


def _user_lists_table(text: Text) -> Table:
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
