"""What every file format offers the readers: columns of cells, and those as ids and numbers."""

import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cfnumba.arrays import Floats, Integers
from cfnumba.data.columns.cells import SAMPLE_ROWS, THOUSANDS, is_missing, to_numbers, typed_ids
from cfnumba.data.columns.names import option
from cfnumba.data.ids import factorize, id_text
from cfnumba.data.values import LARGEST_RATING, MOST_STARS, Place, quoted
from cfnumba.errors import DataError
from cfnumba.progress import stage

Row = tuple[int, list[str]]
"""A line number and its cells."""

BATCH_ROWS = 100_000
# What PyArrow's own pool frees, NumPy can't use.
POOL = pa.system_memory_pool()

_SAMPLE_CELLS = 200_000

_ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d")
_TRUTHS = {"true": "1", "false": "0"}


class Layout(NamedTuple):
    """Where the table is, in text or a sheet that may have titles above it."""

    names: list[str] | None
    width: int
    first_line: int
    open_ended: bool = False
    """Whether the last cell may hold the separator without being quoted."""


FindLayout = Callable[[list[Row]], Layout]
"""Given the first rows that are not blank."""


class Request(NamedTuple):
    """What to read of a table."""

    wanted: Sequence[int]
    """The positions of some columns."""
    repetitive: Container[int] = ()
    """Those that may come dictionary-encoded."""
    fewest: int = 1
    """How many cells a row must have."""


def as_text(value: Any) -> str:
    if isinstance(value, str):
        # JSON allows half a surrogate pair.
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if value is None or value != value:
        return ""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else id_text(value)


@dataclass
class Table:
    format: str
    header: list[str] | None
    width: int
    most_rows: int
    batches: Callable[[Request], Iterator[pa.Table]]
    """Runs of rows: the wanted columns, and last the rows' numbers."""
    unit: str = "Line"
    """What those numbers count."""
    text_of: Callable[[Any], str] = as_text
    """What a cell stands for, once the format's own escapes are undone."""
    separator: str | None = None
    encoding: str | None = None
    nested: set[str] = field(default_factory=set)
    """The names of columns that hold lists or records."""

    @property
    def names(self) -> list[str]:
        return list(map(str, range(self.width))) if self.header is None else self.header

    def rows(self, step: int = BATCH_ROWS) -> Iterator[Row]:
        """Every row that is not blank, as text."""
        for batch in self.batches(Request(range(self.width))):
            for start in range(0, len(batch), step):
                columns = (column[start : start + step].to_pylist() for column in batch.columns)
                for *values, line in zip(*columns, strict=True):
                    if any(cells := list(map(self.text_of, values))):
                        yield line, cells

    @cached_property
    def sample(self) -> pd.DataFrame:
        """The first rows, as text."""
        n_rows = min(SAMPLE_ROWS, _SAMPLE_CELLS // max(self.width, 1) + 1)
        rows = [cells for _, cells in islice(self.rows(n_rows), n_rows)]
        cells = np.array(rows, object).reshape(len(rows), self.width)
        return pd.DataFrame(cells, columns=pd.Index(self.names, dtype=object), dtype=object)


def held_whole(kind: str, header: list[str] | None, columns: Any, lines: Any, unit: str) -> Table:
    def batches(request: Request) -> Iterator[pa.Table]:
        yield to_batch((columns[at] for at in request.wanted), lines)

    return Table(kind, header, len(columns), len(lines), batches, unit)


def to_batch(columns: Iterable[Any], lines: Any) -> pa.Table:
    arrays = [*columns, np.asarray(lines, dtype=np.uint32)]
    return pa.table(arrays, names=list(map(str, range(len(arrays)))))


class _Coded:
    """A column that arrives in chunks, kept as each chunk's distinct cells and a code for a row."""

    def __init__(self) -> None:
        self._distinct: list[pa.Array] = []
        self._codes, self._n_distinct = bytearray(), 0

    def append(self, chunk: pa.Array) -> None:
        if pa.types.is_nested(chunk.type):
            chunk = pa.array(map(as_text, chunk.to_pylist()), pa.string())
        if pa.types.is_dictionary(chunk.type) and chunk.null_count:
            chunk = chunk.dictionary_decode()
        if not pa.types.is_dictionary(chunk.type):
            chunk = chunk.dictionary_encode("encode")
        self._codes += (chunk.indices.to_numpy().astype(np.int32) + self._n_distinct).data
        self._distinct.append(chunk.dictionary)
        self._n_distinct += len(chunk.dictionary)

    def categories(self, text_of: Callable[[Any], str]) -> pd.Categorical:
        cells = pc.dictionary_encode(
            pa.concat_arrays(self._distinct, POOL), "encode", memory_pool=POOL
        )
        texts = [text_of(cell) or None for cell in cells.dictionary.to_pylist()]
        return _categories(texts, cells.indices.to_numpy()[np.frombuffer(self._codes, np.int32)])


def read_cells(
    table: Table, wanted: Sequence[int], time: int | None, fewest: int, of: str = "ratings"
) -> tuple[list[Any], Integers]:
    """The `wanted` columns and the rows' numbers, less blank rows and any repeat of the header.

    All but times repeat, so they come as categories, each of which is converted only once.
    """
    # One growing buffer goes back to the system when freed. Many small arrays would not.
    numbers, coded = bytearray(), {at: _Coded() for at in wanted if at != time}
    times: list[pa.Array] = []
    with stage(f"Reading {of}", table.most_rows) as advance:
        for batch in table.batches(Request(wanted, coded.keys(), fewest)):
            numbers += batch.columns[-1].to_numpy().data
            for at, column in zip(wanted, batch.columns, strict=False):
                for chunk in column.chunks:
                    (times.append if at == time else coded[at].append)(chunk)
            advance(len(batch))
    lines = np.frombuffer(numbers, np.uint32)
    columns, blank, repeat = [], np.ones(len(lines), bool), np.full(len(lines), bool(table.header))
    for at in wanted if len(lines) else ():
        if at == time:
            columns.append(pd.arrays.ArrowExtensionArray(pa.chunked_array(times)))
        else:
            columns.append(column := coded.pop(at).categories(table.text_of))
            blank &= column.isna()
            repeat &= not table.names[at].isdecimal() and column == table.names[at]
    POOL.release_unused()
    if (kept := ~(blank | repeat)).all() and len(lines):
        return columns, lines
    if not kept.any():
        each = "user and item" if of == "ratings" else "id"
        raise DataError(f"There is a header and no data. Add a row for each {each}.")
    return [column[kept] for column in columns], lines[kept]


def to_ids(column: pd.Categorical) -> pd.Categorical:
    texts, codes = _in_use(column)
    return _categories(typed_ids(texts), codes)


def to_amounts(column: Any, role: str, separator: str | None, place: Place) -> Floats:
    """Ratings or weights, with NaN where there is none."""
    texts, codes = _in_use(column)
    numbers = to_numbers(_TRUTHS.get(text.lower(), text.strip()) for text in texts)

    def refuse(flags: Any, complaint: str) -> None:
        if np.any(flags):
            row = int(np.append(flags, False)[codes].argmax())
            raise DataError(f"{place(row)} has the {role} {quoted(texts[codes[row]])}, {complaint}")

    refuse(
        ~(np.abs(numbers) <= LARGEST_RATING) & ~np.array(list(map(is_missing, texts)), dtype=bool),
        f"which is not a number within ±{LARGEST_RATING:g}. Correct it, or leave it empty for no "
        f"{role}. If this is the wrong column, set {option(role)}.",
    )
    refuse(
        _may_group_thousands(texts, separator),
        "whose mark could stand for thousands or for decimals. Write the numbers with no mark for "
        "thousands, and with other than three decimals.",
    )
    return np.append(numbers, np.nan).astype(np.float32)[codes]


def id_notices(role: str, ids: list[str]) -> Iterator[str]:
    if rounded := next(filter(_ROUNDED.fullmatch, ids), None):
        yield (
            f"The id {quoted(rounded)} looks like a long number that a spreadsheet has rounded, "
            "which merges distinct ids. Export that column as text."
        )
    first_spellings: dict[str, str] = {}
    for text in ids:
        loosely = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
        first = first_spellings.setdefault(loosely, text)
        if first != text:
            yield (
                f"{quoted(first)} and {quoted(text)} count as two {role}s. If they are one, "
                f"write each {role} with the same capitals and spaces throughout."
            )
            return


def _categories(labels: list[Any], codes: Integers) -> pd.Categorical:
    """Row `n` holds `labels[codes[n]]`. Labels may repeat; None, or a code of -1, is no value."""
    places, distinct = pd.factorize(np.array([*labels, None], dtype=object))
    places = places.astype(np.min_scalar_type(-len(places)))
    return pd.Categorical.from_codes(
        places[codes], pd.Index(distinct, dtype=object), validate=False
    )


def _in_use(column: Any) -> tuple[list[str], Integers]:
    """The distinct texts that some row holds, and each row's place among them, or -1."""
    codes, distinct = factorize(column)
    return list(map(str, distinct.tolist())), codes


def _may_group_thousands(texts: list[str], separator: str | None) -> list[bool]:
    """Which cells, such as 1,234, have a mark that the other cells don't show to be decimal."""
    doubtful = [THOUSANDS.fullmatch(text) is not None for text in texts]
    others = [text for text, doubt in zip(texts, doubtful, strict=True) if not doubt]
    decimal = {mark for mark in ".," if any(mark in text for text in others)}
    # A point is decimal unless the file has the semicolons of a locale that groups by points, or
    # the number stands among counts.
    may_group = separator == ";" or (separator and any(to_numbers(others) > MOST_STARS))
    decimal = decimal or (set() if may_group else {"."})
    return [doubt and text[-4] not in decimal for text, doubt in zip(texts, doubtful, strict=True)]
