"""Features as a model sees them: a sparse row for each code, and the rules that made the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from cfnumba.arrays import Integers
from cfnumba.data.columns.feature_cells import Kind, Reading
from cfnumba.data.features import Features
from cfnumba.data.ids import Vocabulary

MOST_DEVIATIONS = 3.0
_MOST_SKEW = 2.0


class Coding(NamedTuple):
    """How one column of a table becomes columns of the matrix: its tags, and then its number."""

    column: str
    kind: Kind
    style: str
    tags: list[str]
    mean: float = 0.0
    spread: float = 0.0
    """0 if there is no number."""
    knee: float = 0.0
    """If not 0, a number x stands for asinh(x / knee), which is logarithmic above the knee."""

    @property
    def reading(self) -> Reading:
        return Reading(self.column, self.kind, self.style)

    @property
    def names(self) -> list[str]:
        tagged, numbered = ("decade", "year") if self.kind == "title" else (self.column,) * 2
        return [f"{tagged}: {tag}" for tag in self.tags] + [numbered] * (self.spread > 0)


@dataclass(frozen=True, eq=False)
class FeatureRows:
    """A row of features for each code of a `Feedback`.

    In `matrix` a tag is 1, a number is standardised and clipped, and a missing value is absent.
    """

    matrix: csr_array
    codings: list[Coding]
    header: list[str]
    """Every column of the table that was fitted, for later tables that have no header."""
    id_column: str

    @classmethod
    def of(cls, features: Features, ids: Vocabulary) -> FeatureRows:
        """The rows of `ids`, which include all that have features."""
        codings = [_learn_coding(features, reading) for reading in features.readings]
        matrix = _encode(features, codings, ids)
        return cls(matrix, codings, list(features.cells), features.id_column)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """With its own copy of a matrix that joblib has mapped read-only."""
        vars(self).update(state, matrix=state["matrix"].copy())

    @cached_property
    def names(self) -> list[str]:
        """A name for each column of `matrix`, such as "genres: Comedy" or "year"."""
        return [name for coding in self.codings for name in coding.names]

    def normalized(self) -> csr_array:
        """A new matrix, with each row divided by the square root of its number of features."""
        matrix, sizes = self.matrix.copy(), np.diff(self.matrix.indptr)
        matrix.data /= np.sqrt(np.repeat(sizes, sizes), dtype=np.float32)
        return matrix

    def grown(self, n_rows: int) -> FeatureRows:
        """With empty rows at the end."""
        if n_rows == self.matrix.shape[0]:
            return self
        (matrix := self.matrix.copy()).resize(n_rows, matrix.shape[1])
        return replace(self, matrix=matrix)

    def updated(self, features: Features, ids: Vocabulary) -> FeatureRows:
        """With new rows for the ids of `features`, coded as the others were."""
        old = self.grown(len(ids)).matrix.copy()
        old.data[np.repeat(features.ids.find(ids) >= 0, np.diff(old.indptr))] = 0
        return replace(self, matrix=old + _encode(features, self.codings, ids))


def _learn_coding(features: Features, reading: Reading) -> Coding:
    lists = features.cells[reading.column].tags(reading)
    spellings = sorted({tag for tags in lists for tag in tags}, reverse=True)
    coding = Coding(*reading, sorted({tag.casefold(): tag for tag in spellings}.values()))
    if reading.kind == "flag":
        return coding._replace(spread=1.0)
    numbers = features.numbers(reading)
    numbers = np.sort(numbers[~np.isnan(numbers)])  # Sums must not follow the order of the ids.
    if len(numbers) == 0 or numbers[0] == numbers[-1] or numbers.std() == 0:
        return coding
    skew = np.mean(((numbers - numbers.mean()) / numbers.std()) ** 3)
    if reading.kind == "number" and abs(skew) > _MOST_SKEW:
        coding = coding._replace(knee=float(np.quantile(np.abs(numbers[numbers != 0]), 0.1)))
        numbers = np.arcsinh(numbers / coding.knee)
    return coding._replace(mean=float(numbers.mean()), spread=float(numbers.std()))


def _encode(features: Features, codings: list[Coding], ids: Vocabulary) -> csr_array:
    blocks = [csr_array((len(features.ids), 0))]
    for coding in codings:
        if coding.column not in features.cells:
            blocks.append(csr_array((len(features.ids), len(coding.names))))
            continue
        blocks.append(_tag_block(features, coding))
        if coding.spread:
            numbers = features.numbers(coding.reading)
            numbers = np.arcsinh(numbers / coding.knee) if coding.knee else numbers
            scores = np.nan_to_num((numbers - coding.mean) / coding.spread)
            blocks.append(csr_array(scores.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)[:, np.newaxis]))
    own = scipy.sparse.hstack(blocks, format="coo", dtype=np.float32)
    places = ids.find(features.ids)[own.row], own.col.astype(np.int32)
    return csr_array((own.data, places), shape=(len(ids), own.shape[1]))


def _tag_block(features: Features, coding: Coding) -> csr_array:
    """Ids × tags: which distinct cells each id has, times which tags each of those holds."""
    cells = features.cells[coding.column]
    places = {tag.casefold(): at for at, tag in enumerate(coding.tags)}
    lists = cells.tags(coding.reading, places) if places else []
    found = [(n, places.get(tag.casefold(), -1)) for n, tags in enumerate(lists) for tag in tags]
    holders, tags = np.array(found, dtype=np.int64).reshape(-1, 2).T

    def marks(rows: Integers, columns: Integers, *shape: int) -> csr_array:
        kept = columns >= 0
        return csr_array((kept[kept], (rows[kept], columns[kept])), shape=shape)

    has = marks(features.owners, cells.codes, len(features.ids), len(cells.distinct))
    return has @ marks(holders, tags, len(cells.distinct), len(places))
