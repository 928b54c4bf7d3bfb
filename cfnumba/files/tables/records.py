"""Parquet and JSON Lines: formats whose cells are named, typed, and taken as they are."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from cfnumba.data.columns import ROLES, Positions, option, role_of
from cfnumba.data.ids import id_text
from cfnumba.errors import DataError
from cfnumba.files.tables.source import Source
from cfnumba.files.tables.table import BATCH_ROWS, SAMPLE_ROWS, Row, Table, quoted
from cfnumba.files.tables.text import Text, lines_of


class JsonLinesTable(Table):
    """Read with `json`: PyArrow's reader refuses ids of mixed type, and rounds large ones."""

    format = "JSON Lines"

    def __init__(self, text: Text) -> None:
        self._text = text
        self.encoding, self.most_rows = text.encoding, text.n_lines
        self.names = self._find_names()

    def rows(self) -> Iterator[Row]:
        for line, record in self._records():
            yield line, [_as_text(record.get(name)) for name in self.names]

    def _find_names(self) -> list[str]:
        """A record may leave keys out, so look on until each role has one."""
        roles: dict[str, str | None] = {}
        for line, record in self._records():
            if not record.keys() <= roles.keys():
                roles |= {name: role_of(name) for name in record}
            if line % SAMPLE_ROWS == 0 and set(ROLES) <= set(roles.values()):
                break
        return list(roles)

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for first_line, block in self._text.from_start().blocks():
            for number, line in enumerate(lines_of(block), first_line):
                if line.strip():
                    yield number, _parse_record(number, line)


class ParquetTable(Table):
    format = "Parquet"
    unit = "Row"

    def __init__(self, source: Source) -> None:
        for _ in source.chunks():  # Seeking to the footer must not skip the limit on unpacking.
            pass
        self._file = pyarrow.parquet.ParquetFile(source.rewound(), pre_buffer=False)
        self.names = self._file.schema_arrow.names
        self.most_rows = self._file.metadata.num_rows

    def rows(self) -> Iterator[Row]:
        batches = self._file.iter_batches(SAMPLE_ROWS, use_threads=False)
        rows = (row for batch in batches for row in zip(*map(_cells, batch.columns), strict=True))
        return enumerate(map(list, rows), start=1)

    def batches(self, columns: Positions) -> Iterator[pa.Table]:
        names = {role: self.names[at] for role, at in columns.items()}
        for role, at in columns.items():
            if pa.types.is_nested(kind := self._file.schema_arrow.types[at]):
                raise DataError(
                    f"The column {names[role]!r} holds {kind}, not single values. Flatten it, or "
                    f"choose another with {option(role)}."
                )
        done = 0
        for batch in self._file.iter_batches(BATCH_ROWS, None, names.values(), use_threads=False):
            cells = {role: _to_column(batch[name], role) for role, name in names.items()}
            yield pa.table(cells | {"line": np.arange(len(batch), dtype=np.uint32) + done + 1})
            done += len(batch)


def _parse_record(number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise DataError(
            f"Line {number:,} is not a JSON object: {quoted(line.strip())}. Write one to a line, "
            'as in {"user": 1, "item": 2, "rating": 5}.'
        )
    return record


def _as_text(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()  # JSON allows half a surrogate pair
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else id_text(value)


def _cells(column: pa.Array) -> list[str]:
    return [_as_text(value) for value in column.to_pylist()]


def _to_column(column: pa.Array, role: str) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if role == "time":
        return column.cast(pa.string()).fill_null("")
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    distinct = encoded.dictionary
    if pa.types.is_integer(distinct.type):
        texts = distinct.cast(pa.string()).fill_null("")
    else:
        texts = pa.array(_cells(distinct), pa.string())
    return pa.DictionaryArray.from_arrays(encoded.indices, texts)
