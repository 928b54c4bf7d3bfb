"""Opening a file as a `Table`. Its content tells the format; its name plays no part."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from cfnumba.errors import DataError, LimitError, ParameterError
from cfnumba.files.tables.delimited import DelimitedTable
from cfnumba.files.tables.layout import find_layout
from cfnumba.files.tables.records import JsonLinesTable, ParquetTable
from cfnumba.files.tables.source import Source, open_source
from cfnumba.files.tables.table import Table
from cfnumba.files.tables.text import Text

_HEAD_ROWS = 100
_HEAD_CHARACTERS = 100_000
_MOST_BLANK_LINES = 100_000


@contextmanager
def open_table(
    path: str | os.PathLike[str],
    usual_member: str,
    *,
    separator: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
) -> Iterator[Table]:
    with open_file(path, usual_member) as source:
        yield _as_table(source, separator, encoding, header)


@contextmanager
def open_file(path: str | os.PathLike[str], usual_member: str) -> Iterator[Source]:
    """Any complaint about the data that is raised inside the block gains the file's name."""
    if not isinstance(path, str | os.PathLike):
        raise ParameterError(
            f"Expected the path of a file, not a {type(path).__name__}. "
            "For a frame, use Ratings.from_frame."
        )
    try:
        with _system_allocator(), open_source(Path(path).expanduser(), usual_member) as source:
            yield source
    except (DataError, LimitError) as error:
        raise type(error)(f"{os.fspath(path)}: {error}") from None


@contextmanager
def _system_allocator() -> Iterator[None]:
    """PyArrow's own reserves up to 1 GB ahead. Under `ulimit -v`, its next thread then aborts."""
    usual = pa.default_memory_pool()
    pa.set_memory_pool(pa.system_memory_pool())
    try:
        yield
    finally:
        pa.set_memory_pool(usual)


def _as_table(
    source: Source, separator: str | None, encoding: str | None, header: bool | None
) -> Table:
    if re.match(rb"PAR1[\0-\x1f]", source.rewound().read(5)):
        return ParquetTable(source)
    text = Text(source, encoding)
    head = _head(text)
    start = "".join(head).lstrip()
    if re.match(r'\[?\s*\{\s*"', start):
        return JsonLinesTable(text)
    if re.match(r"\d+:[ \t]*[\r\n]", start):
        raise DataError(
            "This is in the block format of the Netflix Prize. Use load_netflix or, in the shell, "
            "give its folder. Training files must be named mv_*.txt or combined_data_*.txt."
        )
    return DelimitedTable(text, find_layout(head, separator, header))


def _head(text: Text) -> list[str]:
    """Enough of the first lines to judge the layout by."""
    lines: list[str] = []
    n_rows = size = 0
    for line in text.from_start():
        lines.append(line)
        if line.strip(" \t\r\n,;|"):
            n_rows, size = n_rows + 1, size + len(line)
        is_enough = n_rows >= _HEAD_ROWS or (size >= _HEAD_CHARACTERS and n_rows > 2)
        if is_enough or len(lines) >= _MOST_BLANK_LINES:
            break
    return lines
