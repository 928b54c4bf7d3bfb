"""`Features`: what is known of items or users besides their ratings."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from cfnumba.arrays import UNKNOWN, Codes, Doubles
from cfnumba.data.columns.cells import typed_ids
from cfnumba.data.columns.feature_cells import (
    CONSTANT,
    Cells,
    Kind,
    Reading,
    guess_id_column,
    guess_reading,
    is_id_name,
    is_prose,
    is_row_number,
    why_useless,
)
from cfnumba.data.columns.names import are_numbered, listing, locate
from cfnumba.data.columns.options import Column
from cfnumba.data.ids import Vocabulary, factorize_ids
from cfnumba.data.values import ENOUGH_TO_JUDGE, Place, quoted, row_number
from cfnumba.errors import DataError, ParameterError
from cfnumba.memory import require_memory

Columns = Column | Sequence[Column]

MATRIX_ROW = "row of the matrix"
"""The `id_column` of features that came with no ids."""
_BYTES_PER_CELL = 30


class Choices(NamedTuple):
    """What a person has said about the columns, as in `read_features`."""

    id: Column | None = None
    columns: Columns | None = None
    tags: Columns = ()
    numbers: Columns = ()


@dataclass(frozen=True, eq=False, repr=False)
class Features:
    """Tags and numbers that describe items or users, as `read_features` gives them.

    Parameters
    ----------
    ids : Vocabulary
        The distinct ids, in `.labels`.
    owners : int32 array
        Each row's position among those ids.
    id_column : str
        The name of the column that they came from.
    cells : dict
        Every column as it was written, so that a fitted model can read it in its own way.
    readings : list
        How a fit reads each column that it uses.
    has_header : bool
        Whether the columns came with their names.
    is_id_chosen : bool
        Whether a person named the column of ids.

    Examples
    --------
    >>> cf.read_features({"item": ["Up", "Heat"], "genres": ["Comedy|Family", "Crime"]})
    <Features of 2 ids: genres (tags)>
    """

    ids: Vocabulary
    owners: Codes
    id_column: str
    cells: dict[str, Cells]
    readings: list[Reading]
    has_header: bool
    is_id_chosen: bool

    def __repr__(self) -> str:
        columns = ", ".join(f"{each.column} ({each.kind})" for each in self.readings)
        return f"<Features of {len(self.ids):,} ids: {columns}>"

    @cached_property
    def digest(self) -> str:
        """Differs between features that a fit could tell apart."""
        hashed = hashlib.sha256(repr((self.ids.labels.tolist(), self.readings)).encode())
        hashed.update(self.owners.tobytes())
        for cells in (self.cells[each.column] for each in self.readings):
            hashed.update(repr(cells.distinct.tolist()).encode() + cells.codes.tobytes())
        return hashed.hexdigest()

    def numbers(self, reading: Reading) -> Doubles:
        """Each id's number, from the last of its rows that has one, or NaN."""
        cells, numbers = self.cells[reading.column], np.full(len(self.ids), np.nan)
        by_row = np.append(cells.numbers(reading), np.nan)[cells.codes]
        given = ~np.isnan(by_row)
        numbers[self.owners[given]] = by_row[given]
        return numbers

    def overridden(self, reading: Reading) -> Codes:
        """The owner of each row whose number gives way to a later one."""
        cells = self.cells[reading.column]
        by_row = np.append(cells.numbers(reading), np.nan)[cells.codes]
        return self.owners[np.abs(by_row - self.numbers(reading)[self.owners]) > 0]

    def misfits(self, reading: Reading) -> list[str]:
        """The texts that should be numbers, flags or dates, and are not."""
        cells = self.cells[reading.column]
        if reading.kind in ("tags", "title"):
            return []
        unread = np.flatnonzero(cells.present & np.isnan(cells.numbers(reading)))
        return [cells.texts[at] for at in unread]


def frame_cells(frame: pd.DataFrame) -> tuple[dict[str, Cells], bool]:
    """A frame's columns, after its index if that may hold the ids; and whether they have names."""
    index, names = frame.index, list(map(str, frame.columns))
    has_header = not are_numbered(names)
    cells = [Cells.of(frame.iloc[:, at]) for at in range(len(names))]
    names = names if has_header else unnamed(len(names))
    has_ids = any(is_id_name(name) and not is_prose(name) for name in names)
    has_ids |= not has_header and any(kind.kind != "f" for kind in frame.dtypes.iloc[:1])
    is_plain = index.equals(pd.RangeIndex(len(index)))
    # Filtering a frame leaves it with an index of whole numbers, which then are no ids.
    is_leftover = index.dtype.kind in "iu" and not any(index.names) and (has_ids or is_plain)
    if not is_leftover or (len(names) == 1 and not is_id_name(names[0])):
        for level, name in reversed(list(enumerate(index.names))):
            if name not in frame.columns or name is None:
                names.insert(0, "id" if name is None else str(name))
                cells.insert(0, Cells.of(pd.Series(index.get_level_values(level))))
    return by_name(names, cells), has_header


def matrix_features(matrix: Any) -> Features:
    """Of a NumPy or SciPy matrix, under the ids 0, 1, ... Zeros and ones alone are tags."""
    if matrix.ndim != 2 or 0 in matrix.shape or matrix.dtype.kind not in "iufb":
        raise DataError("A matrix of features needs a row of numbers for each item or user.")
    n_rows, width = matrix.shape
    entries = scipy.sparse.csr_array(matrix, dtype=np.float64).tocoo(copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    owners = np.arange(n_rows, dtype=np.int32)
    if (entries.data == 1).all():
        # A row with no tag for every id, and then one for each tag.
        tags = Cells(np.arange(width), np.append(np.full(n_rows, UNKNOWN), entries.col))
        cells, owners = {"column": tags}, np.append(owners, entries.row).astype(np.int32)
        readings = [Reading("column", "tags")]
    else:
        job = f"A matrix of {n_rows:,} × {width:,} numbers"
        require_memory(
            n_rows * width * _BYTES_PER_CELL, job, "Keep fewer columns, or only 0 and 1."
        )
        columns = (Cells.of(pd.Series(column)) for column in entries.toarray().T)
        cells = dict(zip(unnamed(width), columns, strict=True))
        readings = [Reading(name, "number") for name in cells]
    ids = Vocabulary(np.arange(n_rows, dtype=np.int64))
    return Features(ids, owners, MATRIX_ROW, cells, readings, True, True)


def unnamed(width: int) -> list[str]:
    return [f"column {at}" for at in range(width)]


def by_name(names: list[str], cells: list[Cells]) -> dict[str, Cells]:
    """A name that comes again is numbered, as in "tag #2"."""
    counts, table = Counter[str](), {}
    for name, column in zip(names, cells, strict=True):
        counts[name] += 1
        table[name if counts[name] == 1 else f"{name} #{counts[name]}"] = column
    return table


def ids_in(cells: Cells) -> tuple[Vocabulary, Codes]:
    """The distinct ids of a column, and each row's code, which is `UNKNOWN` if it has no id."""
    labels: list[Any] = cells.distinct.tolist()
    if all(isinstance(label, str) for label in labels):
        labels = typed_ids(labels)
    ids, codes = factorize_ids(labels, "features'")
    return ids, np.append(codes, np.int32(UNKNOWN))[cells.codes]


def identified(
    cells: dict[str, Cells], has_header: bool, id: Column | None, place: Place = row_number
) -> Features:
    """Features with their ids, and as yet no readings."""
    if len(cells) < 2 or len(next(iter(cells.values())).codes) == 0:
        raise DataError("Features need a column of ids, another of tags or numbers, and a row.")
    name = guess_id_column(cells) if id is None else _named(cells, "id", id)[0]
    ids, owners = ids_in(cells[name])
    remedy = "If the ids are in another column, name it with id= in read_features."
    if (owners == UNKNOWN).any():
        row = place(int(owners.argmin()))
        raise DataError(f"{row} has no id under {name!r}. Fill it in or drop the row. {remedy}")
    if id is None and not is_id_name(name) and ids.labels.dtype.kind == "f" and any(ids.labels % 1):
        raise DataError(f"The column {name!r} holds fractions, which are no ids. {remedy}")
    return Features(ids, owners, name, cells, [], has_header, id is not None)


def choose_readings(features: Features, choices: Choices, place: Place = row_number) -> list[str]:
    """Fill in `features.readings`, and return notices of what was decided on the way."""
    cells, n_ids = features.cells, len(features.ids)
    kinds: dict[str, Kind] = dict.fromkeys(_named(cells, "tags", choices.tags), "tags")
    numbers = _named(cells, "numbers", choices.numbers)
    if both := kinds.keys() & numbers:
        raise ParameterError(f"The column {min(both)!r} is under both tags= and numbers=.")
    kinds |= dict.fromkeys(numbers, "number")
    if choices.columns is None:
        chosen = [n for n, c in cells.items() if not (is_row_number(n) and c.are_whole)]
    else:
        chosen = _named(cells, "columns", choices.columns)
    notices, left_out = [], []
    for name, column in cells.items():
        is_wanted = name in kinds or (name in chosen and name != features.id_column)
        if not is_wanted or not column.present.any():
            continue
        reading = guess_reading(name, column, kinds.get(name))
        if name not in kinds and (why := why_useless(reading, column, features.owners, n_ids)):
            if n_ids >= ENOUGH_TO_JUDGE or why != CONSTANT:
                left_out.append(f"{quoted(name)} ({why})")
            continue
        if name in kinds and (misfits := features.misfits(reading)):
            row = int((column.codes == column.texts.index(misfits[0])).argmax())
            raise DataError(
                f"{place(row)} has {quoted(misfits[0])} under {name!r}, which is not a number. "
                "Correct it, or leave it empty."
            )
        is_guessed_number = name not in kinds and reading.kind == "number"
        if is_guessed_number and len(np.unique(features.overridden(reading))) > n_ids / 2:
            raise DataError(
                f"Most ids have several values of {name!r}. In read_features, name it with tags= "
                "if they are labels or numbers= to keep the last, or leave it out with columns=."
            )
        notices += doubts(features, reading)
        features.readings.append(reading)
    if features.readings:
        _refuse_amounts_as_ids(features)
    if left_out:
        notices.append(
            f"A fit leaves out {', '.join(left_out)}. To keep a column, name it with tags= in "
            "read_features."
        )
    return notices


def doubts(features: Features, reading: Reading) -> list[str]:
    """Notices of the cells that this reading loses. Dates that it could mistake are refused."""
    cells, name, notices = features.cells[reading.column], quoted(reading.column), []
    if misfits := features.misfits(reading):
        notices.append(
            f"Under {name}, values that are no {reading.kind}, such as {quoted(misfits[0])}, "
            "count as missing."
        )
    if reading.kind == "date" and not reading.style and (either := cells.doubtful_date()):
        raise DataError(
            f"Under {name}, dates such as {quoted(either)} could have the day or the month first. "
            "Write them as in 2024-03-25, or leave them out with columns= in read_features."
        )
    if len(overridden := features.overridden(reading)):
        repeated = quoted(features.ids.labels[overridden[0]])
        notices.append(f"Ids such as {repeated} have several values of {name}; kept the last.")
    return notices


def _refuse_amounts_as_ids(features: Features) -> None:
    """In a table with no ids, a first column of ages or years would match numbered ids."""
    name, repeats = features.id_column, len(features.ids) < len(features.owners)
    is_guessed = not (features.is_id_chosen or is_id_name(name) or is_row_number(name))
    if is_guessed and features.has_header and repeats and features.cells[name].are_whole:
        raise DataError(
            f"No column is named as ids, and the first, {name!r}, has numbers that repeat. Add a "
            "column 'id', or name the one that holds the ids with id= in read_features."
        )


def _named(cells: dict[str, Cells], option: str, chosen: Columns) -> list[str]:
    names, found = list(cells), []
    for column in [chosen] if isinstance(chosen, str) or not np.iterable(chosen) else chosen:
        try:
            at = locate(names, option, column)
        except DataError:
            at = None
        if at is None:
            raise DataError(
                f"{option}={column!r} does not pick out one of the columns ({listing(names)}). "
                "Give one of these names or positions."
            )
        found.append(names[at])
    return found
