"""The user's own ids, and the compact codes that stand for them inside.

Ids match by their text: 7, 7.0 and "7" are one id, and "007" is another.
"""

import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Codes, Flags
from cfnumba.errors import DataError

_ARRAYS = (np.ndarray, pd.Series, pd.DataFrame, pd.Index, pd.api.extensions.ExtensionArray)


def id_text(label: object) -> str:
    if type(label) is int:
        return str(label)
    if isinstance(label, (float, np.floating)) and float(label).is_integer():
        return str(int(label))
    return unicodedata.normalize("NFC", str(label))


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Distinct ids in the type given: an array of numbers, or of objects. A code is a position."""

    labels: NDArray[Any]

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def is_distinct(self) -> bool:
        return (self._by_number if self.labels.dtype == np.int64 else self._by_text).is_unique

    def find(self, other: "Vocabulary") -> Codes:
        """The code here of each id in `other`, or `UNKNOWN`."""
        if self.labels.dtype == other.labels.dtype == np.int64:
            return self._by_number.get_indexer(other.labels).astype(np.int32)
        return self._by_text.get_indexer(other._by_text).astype(np.int32)

    def code_of(self, label: int | str) -> int:
        """`find` for one id, in a fraction of the time."""
        code = self._by_label.get(label)
        if code is None and (isinstance(label, str) or self.labels.dtype != np.int64):
            with suppress(KeyError):
                code = self._by_text.get_loc(id_text(label))
        return UNKNOWN if code is None else code

    def check_codes(self, codes: Codes) -> None:
        if ((codes < UNKNOWN) | (codes >= len(self))).any():
            raise DataError("These codes belong to other ids. Use predict or recommend, with ids.")

    def extended(self, other: "Vocabulary") -> "Vocabulary":
        """These ids, followed by those of `other` that are new."""
        new = other.labels[self.find(other) < 0]
        if len(new) == 0:
            return self
        shared_type = new.dtype if new.dtype == self.labels.dtype else object
        return Vocabulary(np.concatenate([self.labels, new], dtype=shared_type))

    def compacted(self, *columns: Codes) -> tuple["Vocabulary", list[Codes]]:
        """Only the ids that `columns` use, in the same order, and the columns' new codes."""
        used: Flags = np.zeros(len(self), dtype=bool)
        for codes in columns:
            used[codes] = True
        if used.all():
            return self, list(map(np.ascontiguousarray, columns))
        renumbered = np.cumsum(used, dtype=np.int32) - 1
        return Vocabulary(self.labels[used]), [renumbered[codes] for codes in columns]

    def __getstate__(self) -> dict[str, Any]:
        return {"labels": self.labels}

    @cached_property
    def _by_label(self) -> dict[Any, int]:
        return {label: code for code, label in enumerate(self.labels.tolist())}

    @cached_property
    def _by_number(self) -> pd.Index:
        return _hashed(pd.Index(self.labels))

    @cached_property
    def _by_text(self) -> pd.Index:
        return _hashed(
            pd.Index([id_text(label) for label in self.labels.tolist()], dtype=np.dtype(object))
        )


def _hashed(index: pd.Index) -> pd.Index:
    """pandas fills its table on first use, which is not safe once threads share the index."""
    if index.is_unique:
        index.get_indexer(index[:1])
    return index


def encode_ids(column: Iterable[Any], role: str) -> tuple[Vocabulary, Codes]:
    """The distinct ids of a column, sorted, and each row's code. `role` is "user" or "item"."""
    vocabulary, codes = factorize_ids(column, role)
    if len(codes) and codes.min() == UNKNOWN:
        raise DataError(
            f"Row {codes.argmin()} (counting from 0) has no {role}. Fill it in or drop the row."
        )
    return vocabulary, codes


def factorize_ids(column: Iterable[Any], role: str) -> tuple[Vocabulary, Codes]:
    """As `encode_ids`, but a row with no id gets the code `UNKNOWN`."""
    if not isinstance(column, _ARRAYS):
        # As objects, so that one float among the ids can't round the large integers.
        column = np.fromiter(column, dtype=object)
    if column.ndim != 1:
        raise DataError(f"The {role} ids must be one column, not of shape {column.shape}.")
    try:
        codes, distinct = factorize(column)
    except TypeError as error:
        raise DataError(f"The {role} ids must be numbers or text ({error}).") from None
    _refuse_rounded(distinct := np.asarray(distinct), role)
    labels = _plain_labels(distinct)
    _, first, ranks = np.unique(_sort_keys(labels), return_index=True, return_inverse=True)
    return Vocabulary(labels[first]), np.append(ranks, UNKNOWN).astype(np.int32)[codes]


def factorize(column: Any) -> tuple[NDArray[Any], Any]:
    """The values in use and each row's place among them, or -1. Categories need no hashing."""
    if column.dtype == object:
        # Given only text, pandas 2 confuses some ids that are not valid Unicode.
        codes, distinct = pd.factorize(np.append(column, np.array([None])))
        return codes[:-1], distinct
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return pd.factorize(getattr(column, "array", column))
    column = pd.Categorical(column)
    used = np.zeros(len(column.categories) + 1, dtype=bool)
    used[column.codes] = True
    if not used[:-1].all():
        column = column.remove_categories(column.categories[~used[:-1]])
    return column.codes, column.categories


def _refuse_rounded(distinct: NDArray[Any], role: str) -> None:
    """Beyond some size floats skip whole numbers, so several ids may have become one."""
    if distinct.dtype == object:
        distinct = np.array([each for each in distinct if isinstance(each, float | np.floating)])
    if distinct.dtype.kind == "f" and len(distinct):
        largest = np.abs(distinct).max()
        if np.isfinite(largest) and np.spacing(largest) > 1:
            raise DataError(
                f"The {role} ids are floats as large as {largest:.0f}, which have lost their last "
                "digits. Read them as text or integers: use cf.read_ratings, or give "
                "pandas.read_csv dtype=str or dtype='Int64' for that column."
            )


def _plain_labels(distinct: NDArray[Any]) -> NDArray[Any]:
    kind = pd.api.types.infer_dtype(distinct)
    if kind == "integer" and int(distinct.min(initial=0)) >= -(2**63):
        return distinct.astype(np.int64 if int(distinct.max(initial=0)) < 2**63 else object)
    return distinct.astype(np.float64 if kind == "floating" else object)


def _sort_keys(labels: NDArray[Any]) -> NDArray[Any]:
    """Keys that are equal for equal text. Whole numbers sort by value, whatever their type."""
    if labels.dtype == np.int64:
        return labels
    texts = [id_text(label) for label in labels.tolist()]
    if all(_is_plain_integer(text) for text in texts):
        return np.array([int(text) for text in texts], dtype=object)
    return np.array(texts, dtype=object)


def _is_plain_integer(text: str) -> bool:
    return len(text) <= 20 and text.removeprefix("-").isdecimal() and str(int(text)) == text
