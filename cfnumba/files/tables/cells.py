"""The cells of the columns in use, and their conversion to ids and rating values."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from cfnumba.arrays import Codes, Flags, Floats
from cfnumba.data.columns import Positions
from cfnumba.data.ids import Vocabulary, encode_ids
from cfnumba.data.values import LARGEST_RATING, Scale
from cfnumba.errors import DataError
from cfnumba.files.tables.numbers import is_missing, may_group_thousands, to_numbers
from cfnumba.files.tables.table import Table, quoted

_PLAIN_INTEGER = r"(?:0|-?[1-9][0-9]{0,19})"


@dataclass
class Column:
    """Row `n` holds `texts[codes[n]]`. Each of the texts is in some row."""

    texts: list[str]
    codes: Codes

    def where(self, flags: Iterable[Any]) -> Flags:
        """Which rows hold a flagged text."""
        return np.fromiter(flags, dtype=bool, count=len(self.texts))[self.codes]

    def __getitem__(self, rows: Flags) -> "Column":
        used, codes = Vocabulary(np.array(self.texts, dtype=object)).compacted(self.codes[rows])
        return Column(used.labels.tolist(), codes)


class Cells:
    """The rows of a table, less the blank ones and any repeat of its header."""

    def __init__(self, table: Table, columns: Positions, batches: Iterable[pa.Table]) -> None:
        rows = pa.concat_tables(batches)
        self._unit = table.unit
        self._lines = rows["line"]
        self.times = rows["time"] if "time" in rows.column_names else None
        self.columns = {
            role: _to_column(rows[role], table)
            for role in rows.column_names
            if role not in ("line", "time")
        }
        self._drop_rows_of(dict.fromkeys(self.columns, ""))
        names = {role: table.names[at] for role, at in columns.items()}
        if table.separator and not all(map(str.isdecimal, names.values())):
            self._drop_rows_of(names)

    def __len__(self) -> int:
        return len(self._lines)

    def place(self, row: int) -> str:
        return f"{self._unit} {self._lines[row].as_py():,}"

    def text(self, role: str, row: int) -> str:
        return self.columns[role].texts[self.columns[role].codes[row]]

    def ids(self, role: str) -> tuple[Vocabulary, Codes]:
        column = self.columns[role]
        if "" in column.texts:
            row = int(column.where(text == "" for text in column.texts).argmax())
            cells = ", ".join(quoted(self.text(name, row)) for name in self.columns)
            raise DataError(
                f"{self.place(row)} has no {role}: {cells}. Fill it in, or remove the row if it "
                "is a total or a note."
            )
        vocabulary, codes = encode_ids(typed_ids(column.texts), role)
        return vocabulary, codes.take(column.codes)

    def values(self, scale: Scale | None) -> Floats:
        """The ratings, with NaN where there is none."""
        if "rating" not in self.columns:
            return np.full(len(self), np.nan, dtype=np.float32)
        texts = [text.strip() for text in self.columns["rating"].texts]
        numbers = to_numbers(texts)
        self._refuse_ratings(
            ~(np.abs(numbers) <= LARGEST_RATING) & ~np.array(list(map(is_missing, texts)), bool),
            f"which is not a number within ±{LARGEST_RATING:g}. Correct it, or leave it empty for "
            "no rating. If this is the wrong column, set rating= (--rating-column).",
        )
        self._refuse_ratings(
            may_group_thousands(texts),
            "whose mark could stand for thousands or for decimals. Write the ratings with a "
            "decimal point and no mark for thousands.",
        )
        values = numbers.astype(np.float32)
        if scale is not None:
            low, high = scale
            self._refuse_ratings(
                (values < low) | (values > high),
                f"outside the scale {low:g} to {high:g}. Correct the rating or the scale.",
            )
        return values.take(self.columns["rating"].codes)

    def _refuse_ratings(self, flags: Flags, complaint: str) -> None:
        if flags.any():
            row = int(self.columns["rating"].where(flags).argmax())
            value = quoted(self.text("rating", row))
            raise DataError(f"{self.place(row)} has the rating {value}, {complaint}")

    def _drop_rows_of(self, texts: dict[str, str]) -> None:
        """Drop the rows that hold just these texts, by role."""
        if any(texts[role] not in column.texts for role, column in self.columns.items()):
            return
        kept = np.zeros(len(self), dtype=bool)
        for role, column in self.columns.items():
            kept |= column.where(text != texts[role] for text in column.texts)
        self.columns = {role: column[kept] for role, column in self.columns.items()}
        self._lines = self._lines.filter(kept)
        self.times = None if self.times is None else self.times.filter(kept)


def typed_ids(texts: list[str]) -> list[int] | list[str]:
    """Integers if all are plain integers, or all come from a float column (7.0); else as typed."""
    for ending in "", ".0":
        if all(map(re.compile(_PLAIN_INTEGER + re.escape(ending)).fullmatch, texts)):
            return [int(text.removesuffix(ending)) for text in texts]
    return texts


def _to_column(chunks: pa.ChunkedArray, table: Table) -> Column:
    whole = chunks.combine_chunks()
    return Column(list(map(table.text_of, whole.dictionary.to_pylist())), whole.indices.to_numpy())
