"""The cells of a column of features, as tags and as numbers."""

import ast
import re
import unicodedata
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfnumba.arrays import Doubles, Integers
from cfnumba.data.columns.cells import DATE, THOUSANDS, is_missing, to_numbers
from cfnumba.data.ids import factorize, id_text

Kind = Literal["tags", "flag", "number", "year", "date", "title"]

DAY_FIRST, MONTH_FIRST = "day first", "month first"
TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), 1.0)
TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "0"), 0.0)

# Their squares must stay finite.
_LARGEST = 1e100
# The first of the hundred years that two digits stand for.
_PIVOT_YEAR = 1940
_NOTHING = re.compile(r"(?i)\(no genres listed\)|[-+]?inf(inity)?")
_YEAR_IN_TITLE = re.compile(r"(?!https?:).*\(((?:1[89]|20)\d\d)(?:[-–]\d*)?\)")
_DAY_AND_MONTH = re.compile(r"^(\d\d?)([-/.])(\d\d?)(?=\2)")
_AROUND_A_NUMBER = re.compile(r"[$€£¥₹%]|\b(USD|EUR|GBP)\b|(?<=\d)[\s'’](?=\d{3}\b)")
_GROUPED = re.compile(r"[-+−]?\d{1,3}([.,])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")
_STRING = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
_MEMBER = re.compile(rf"[\s,\[\]{{}}]*+(?:({_STRING}): ?)?({_STRING}|[^,\[\]{{}}]+)")
"""One of a list, or of a record with its key."""


class Reading(NamedTuple):
    """How a column is read."""

    column: str
    kind: Kind
    style: str = ""
    """The separator of its lists, the decimal mark of its numbers, or the order of its dates."""


@dataclass(frozen=True, eq=False)
class Cells:
    """A column as its distinct values, and each row's place among them, or -1 if it is empty."""

    distinct: NDArray[Any]
    codes: Integers
    _numbers: dict[Reading, Doubles] = field(default_factory=dict)

    @classmethod
    def of(cls, column: pd.Series) -> "Cells":
        if column.dtype.kind not in "iufb" and not isinstance(column.dtype, pd.CategoricalDtype):
            column = pd.Series(list(map(_hashable, column.tolist())), dtype=object)
        codes, distinct = factorize(column)
        return cls(np.asarray(distinct), codes.astype(np.int32))

    @cached_property
    def texts(self) -> list[str]:
        """Each distinct value's text, which is empty if it stands for no value."""
        return [_cleaned(_with_bars(id_text(each))) for each in self.distinct.tolist()]

    @cached_property
    def present(self) -> NDArray[np.bool_]:
        if self.distinct.dtype.kind in "iuf":
            return np.isfinite(self.distinct)
        return np.array(list(map(bool, self.texts)), dtype=bool)

    @property
    def are_whole(self) -> bool:
        return all(map(str.isdecimal, filter(None, self.texts)))

    @cached_property
    def _figures(self) -> list[tuple[str, int, int]]:
        """Each date that starts with its day and month, in either order, and those two."""
        return [(t, int(m[1]), int(m[3])) for t in self.texts if (m := _DAY_AND_MONTH.match(t))]

    def doubtful_date(self) -> str | None:
        """One whose day and month could be swapped, unless the others show their order."""
        either = (text for text, a, b in self._figures if a != b and max(a, b) <= 12)
        return None if self.style("date") else next(either, None)

    def style(self, kind: Kind) -> str:
        """What these cells show of how they are written, which may be nothing."""
        if self.distinct.dtype.kind in "iuf":
            return ""
        if kind == "tags":
            counts = {mark: sum(mark in text for text in self.texts) for mark in "|;,"}
            return next((mark for mark in counts if 2 * counts[mark] > max(counts.values())), "")
        if kind == "date":
            orders = {a > 12 for _, a, b in self._figures if max(a, b) > 12}
            return "" if len(orders) != 1 else DAY_FIRST if orders.pop() else MONTH_FIRST
        bare = (text for text in map(_bare, self.texts) if not THOUSANDS.fullmatch(text))
        return next(filter(None, map(_decimal_mark, bare)), "") if kind == "number" else ""

    def numbers(self, reading: Reading) -> Doubles:
        """Each distinct value's number, or NaN. A date or a title gives its year."""
        if reading not in self._numbers:
            self._numbers[reading] = self._read_numbers(reading)
        return self._numbers[reading]

    def _read_numbers(self, reading: Reading) -> Doubles:
        kind, style = reading.kind, self.style(reading.kind) or reading.style
        if kind == "tags":
            return np.full(len(self.distinct), np.nan)
        if kind == "flag":
            return np.array(
                [TRUTHS.get(re.sub(r"\.0$", "", t.lower()), np.nan) for t in self.texts]
            )
        if kind == "title":
            return to_numbers(m[1] if (m := _YEAR_IN_TITLE.match(t)) else "" for t in self.texts)
        if kind == "date":
            numbers = _years(self.texts, style)
        elif self.distinct.dtype.kind in "iuf":
            numbers = self.distinct.astype(np.float64)
        else:
            numbers = to_numbers(_ungrouped(_bare(text), style or ".") for text in self.texts)
        low, high = (-_LARGEST, _LARGEST) if kind == "number" else (1000, 2200)
        return np.where((numbers >= low) & (numbers <= high), numbers, np.nan)

    def tags(self, reading: Reading, known: Container[str] = ()) -> list[list[str]]:
        """Each distinct value's tags. One that is `known` in small letters is never split."""
        if reading.kind in ("title", "year"):
            return [[f"{y // 10:.0f}0s"] if y == y else [] for y in self.numbers(reading)]
        if reading.kind != "tags":
            return []
        is_usual = reading.style and any(reading.style in text for text in self.texts)
        mark = reading.style if is_usual else self.style("tags") if known else ""
        return [[t] if t.casefold() in known else _split(t, mark) for t in self.texts]


def _hashable(value: Any) -> Any:
    """A list is written out, as it would be in a file."""
    if isinstance(value, list | set | frozenset | np.ndarray):
        return str([each.item() if isinstance(each, np.generic) else each for each in value])
    return str(value) if isinstance(value, dict) else value


def _with_bars(text: str) -> str:
    """Tabs and line breaks separate tags, except within brackets."""
    return text if text.startswith(("[", "{", "(")) else re.sub(r"[\t\n]+", "|", text.strip())


def _years(texts: list[str], order: str) -> Doubles:
    """Each date as a year with its fraction."""
    if order == DAY_FIRST:  # pandas' own dayfirst would turn ISO dates round too.
        texts = [_DAY_AND_MONTH.sub(r"\3\2\1", text) for text in texts]
    dates = pd.Index([text if DATE.match(text) else None for text in texts], dtype=object)
    days = pd.to_datetime(dates, utc=True, format="mixed", errors="coerce")
    years = np.asarray(days.year + (days.day_of_year - 1) / 366, dtype=np.float64)
    is_whole = [re.match(r"[^:]*\d{4}", text) is not None for text in texts]
    return np.where(is_whole, years, _PIVOT_YEAR + (years - _PIVOT_YEAR) % 100)


def _cleaned(text: str) -> str:
    text = " ".join(text.split())
    return "" if is_missing(text) or _NOTHING.fullmatch(text) else text


def _split(text: str, separator: str) -> list[str]:
    """The tags in a cell: a list or record as Python or JSON writes it, or separated texts."""
    if text[:1] + text[-1:] in ("[]", "{}") or re.fullmatch(r"\((['\"].*|.*,.*|)\)", text):
        members = [tuple(map(_unquoted, each)) for each in _MEMBER.findall(text[1:-1])]
        parts = [value for key, value in members if key == "name"]
        parts = parts or [": ".join(filter(None, each)) for each in members]
    else:
        parts = text.split(separator) if separator else [text]
    return list(filter(None, (re.sub(r"^(\d+)\.0$", r"\1", _cleaned(part)) for part in parts)))


def _unquoted(string: str) -> str:
    if not re.fullmatch(_STRING, string):
        return string
    if "\\" in string:
        plain = re.sub(r"\\(.)", lambda m: m[0] if m[1] in "\\'\"ntrxuU" else m[1], string)
        with suppress(SyntaxError, ValueError):  # JSON writes an emoji as two halves.
            text = ast.literal_eval(plain)
            return id_text(text.encode("utf-16", "surrogatepass").decode("utf-16"))
    return string[1:-1]


def _bare(text: str) -> str:
    return _AROUND_A_NUMBER.sub("", unicodedata.normalize("NFKC", text)).strip()


def _decimal_mark(text: str) -> str:
    if grouped := _GROUPED.fullmatch(text):
        if grouped[2] or grouped[3]:
            return "." if grouped[1] == "," else ","
        return grouped[1]
    return mark[1] if (mark := re.fullmatch(r"[-+−]?\d*([.,])\d+", text)) else ""


def _ungrouped(text: str, decimal: str) -> str:
    """Without its marks for thousands. `decimal` settles a number such as 1,200."""
    if not (grouped := _GROUPED.fullmatch(text)):
        return text
    decimal = decimal if THOUSANDS.fullmatch(text) else _decimal_mark(text)
    return text if grouped[1] == decimal else text.replace(grouped[1], "")
