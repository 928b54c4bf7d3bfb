"""What a column of features holds, as people write it: tags, lists, flags, numbers or years."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfnumba.arrays import Doubles, Integers
from cfnumba.data.columns.cells import DATE, is_missing, to_numbers
from cfnumba.data.columns.names import plain_name
from cfnumba.data.ids import id_text

Kind = Literal["tags", "flag", "number", "year", "date", "title"]

_YEAR_IN_TITLE = re.compile(r".*\(((?:1[89]|20)\d\d)(?:[-–]\d*)?\)")
_ENOUGH_ROWS = 20


class Reading(NamedTuple):
    """How a column is read."""

    column: str
    kind: Kind
    separator: str = ""


@dataclass(frozen=True, eq=False)
class Cells:
    """A column as its distinct values, and each row's place among them, or -1 if it is empty."""

    distinct: NDArray[Any]
    codes: Integers

    @classmethod
    def of(cls, column: pd.Series) -> "Cells":
        codes, distinct = pd.factorize(column)
        return cls(np.asarray(distinct), codes)

    @cached_property
    def texts(self) -> list[str]:
        texts = (id_text(each).strip() for each in self.distinct.tolist())
        return ["" if is_missing(t) or t == "(no genres listed)" else t for t in texts]

    def numbers(self, kind: Kind) -> Doubles:
        if kind == "title":
            return to_numbers(m[1] if (m := _YEAR_IN_TITLE.match(t)) else "" for t in self.texts)
        return to_numbers(self.texts)

    def tags(self, reading: Reading) -> list[list[str]]:
        if reading.kind == "tags":
            return [[t for t in text.split(reading.separator or "\0") if t] for text in self.texts]
        if reading.kind in ("title", "year"):
            return [[f"{y // 10:.0f}0s"] if y == y else [] for y in self.numbers(reading.kind)]
        return [[] for _ in self.distinct]


def guess_reading(name: str, cells: Cells) -> Reading | None:
    """None for a column that says nothing that two ids could share."""
    texts = list(filter(None, cells.texts))
    if not texts or DATE.match(texts[0]):
        return None
    if sum(_YEAR_IN_TITLE.match(text) is not None for text in texts) > len(texts) / 2:
        return Reading(name, "title")
    is_code = re.search("(code|occupation|ageband)$", plain_name(name))
    if not is_code and not np.isnan(to_numbers(texts)).any():
        return Reading(name, "number")
    if any("|" in text for text in texts):
        return Reading(name, "tags", "|")
    return None if len(texts) > max(len(cells.codes) / 2, _ENOUGH_ROWS) else Reading(name, "tags")
