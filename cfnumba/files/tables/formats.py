"""Opening a file as a `Table`. Its content tells the format; its name plays no part."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from python_calamine import CalamineError

from cfnumba.errors import DataError, LimitError, ParameterError
from cfnumba.files.tables import records
from cfnumba.files.tables.delimited import delimited_table
from cfnumba.files.tables.layout import SEPARATORS, find_separator
from cfnumba.files.tables.source import DAMAGE, Source
from cfnumba.files.tables.table import FindLayout, Table
from cfnumba.files.tables.text import Text

ChooseSeparator = Callable[[str, Sequence[str]], str]
"""Given the first lines and the candidates."""

_HEAD_CHARACTERS = 100_000
_FOR_FRAMES = "For a frame, use Ratings.from_frame."


@contextmanager
def open_table(
    path: str | os.PathLike[str],
    usual: str,
    find_layout: FindLayout,
    separators: Sequence[str] = tuple(SEPARATORS.values()),
    encoding: str | None = None,
    choose: ChooseSeparator = find_separator,
) -> Iterator[Table]:
    """Any complaint about the data that is raised inside the block gains the file's name.

    `usual` is a pattern for the name of the file to take from a zip, or the sheet from a workbook.
    """
    if not isinstance(path, str | os.PathLike):
        raise ParameterError(f"Expected a path, not a {type(path).__name__}. {_FOR_FRAMES}")
    path = os.fspath(path)
    try:
        with _open_file(Path(path).expanduser()) as file:
            source = Source(file, usual)
            start = source.rewound().read(5)
            if re.match(rb"PAR1[\0-\x1f]", start):
                yield records.parquet_table(source)
            elif start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                yield records.workbook_table(source, usual, find_layout)
            else:
                yield _text_table(Text(source, encoding), find_layout, separators, choose)
    except (DataError, LimitError) as error:
        raise type(error)(f"{path}: {error}") from None
    except CalamineError as error:
        raise DataError(f"{path}: Can't open this workbook ({error}). Save it as CSV.") from None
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
    text: Text, find_layout: FindLayout, separators: Sequence[str], choose: ChooseSeparator
) -> Table:
    start = text.start(_HEAD_CHARACTERS).lstrip()
    if re.match(r"""((```|//|#).*\s+)?\[?\s*\{\s*["']|\[\s*\[\s*["\d]""", start):
        return records.json_table(text, start)
    if start.startswith("%%MatrixMarket"):
        return records.matrix_market_table(text)
    if re.match(r"\d+:[ \t]*\n", start):
        raise DataError(
            "This is in the block format of the Netflix Prize. Use load_netflix or, in the shell, "
            "give its folder. Training files must be named mv_*.txt or combined_data_*.txt."
        )
    head = _head(text)
    if {" ", "\t"} & set(separators) and records.are_user_lists(head):
        return records.user_lists_table(text)
    return delimited_table(text, head, choose(head, separators), find_layout)


def _head(text: Text) -> str:
    """Enough of the first lines to judge the layout by."""
    lines, n_rows, size = [], 0, 0
    for line in (line for _, block in text.blocks() for line in block[:-1].split("\n")):
        lines.append(line + "\n")
        n_rows, size = n_rows + bool(line.strip(" \t,;|")), size + len(line) + 1
        if n_rows >= records.HEAD_ROWS or size >= _HEAD_CHARACTERS * (1 if n_rows > 2 else 10):
            break
    return "".join(lines)
