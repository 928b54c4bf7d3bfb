"""What a column of features holds, and its cells as tags and as numbers."""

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

from cfnumba.arrays import Codes, Doubles, Integers
from cfnumba.data.columns.cells import DATE, THOUSANDS, is_missing, is_number, to_numbers
from cfnumba.data.columns.names import has_word, is_title, name_words, plain_name, role_of
from cfnumba.data.ids import factorize, id_text
from cfnumba.data.values import MOST_STARS, quoted
from cfnumba.errors import DataError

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

CONSTANT = "the same throughout"

# The last word of a name under which whole numbers are labels, and no amounts.
_CODE = re.compile(
    "(ids?|idx|codes?|zip|zipcode|postcode|categor(y|ies)|occupation|type|class|group|band|genres?"
    "|tags?|cluster|region|country|brand|department|aisle|segment|gender|sex|language|colou?r)"
)
_SELDOM_SHARED = "zip(code)?|postal|post(al)?code|column"
_PROSE = re.compile(r"\w*(name|title|description|url)|summary|overview|synopsis|plot|text|link")
_ROW_NUMBERS = re.compile(r"|unnamed|index|level0|indexlevel0")
# Whole numbers that can't be read as one number, as 1,2 or 1,200,300 can.
_LIST_OF_CODES = re.compile(r"(?!\d+(,\d+|(,\d{3})+)$)\d+([,;|] ?\d+)+")
_ENOUGH_IDS, _MOST_CODES, _MOST_WORDS = 20, 30, 6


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


def is_id_name(name: str) -> bool:
    """Whether it is a usual name for users or items. A title is too, in a table with no other."""
    return role_of(name) in ("user", "item") or is_title(name) or name_words(name)[-1] == "id"


def is_prose(name: str) -> bool:
    return _PROSE.fullmatch(name_words(name)[-1]) is not None


def is_row_number(name: str) -> bool:
    return _ROW_NUMBERS.fullmatch(plain_name(name)) is not None


def guess_id_column(cells: dict[str, Cells]) -> str:
    """Of the columns with a usual name and about the most values, the one with the best name."""
    named = list(filter(is_id_name, cells))
    first = next(iter(cells))
    if not named or (is_row_number(first) and not cells[first].are_whole):
        return first
    if role_of(named[0]) and not is_title(named[0]):  # Films may be fewer than their actors.
        named = [name for name in named if role_of(name) or plain_name(name) == "id"]
    most = max(len(cells[name].distinct) for name in named)

    def demerit(name: str) -> tuple[bool, bool, bool]:
        return len(cells[name].distinct) < 0.8 * most, is_prose(name), is_title(name)

    return min(named, key=demerit)


def guess_reading(name: str, cells: Cells, kind: Kind | None = None) -> Reading:
    if name.endswith(":token_seq") and kind != "number":  # RecBole's name for a list.
        return Reading(name, "tags", " ")
    if kind is None:
        kind = _guess_kind(name, cells)
        if kind == "tags":
            _refuse_vectors(name, cells)
    reading = Reading(name, kind, cells.style(kind))
    if kind == "number" and not reading.style and cells.distinct.dtype == object:
        _refuse_doubtful_points(reading, cells)
    return reading


def why_useless(reading: Reading, cells: Cells, owners: Codes, n_ids: int) -> str | None:
    """Why ids could learn nothing from each other through this column."""
    pairs = np.unique(owners.astype(np.int64) * (len(cells.distinct) + 1) + cells.codes + 1)
    counts = np.bincount(pairs % (len(cells.distinct) + 1), minlength=len(cells.distinct) + 1)[1:]
    if n_ids > 1 and (counts[cells.present] == n_ids).all():
        return CONSTANT
    if reading.kind != "tags":
        return None
    lists = cells.tags(reading)
    tags = {tag.casefold() for each in lists for tag in each}
    n_uses = sum(int(count) * len(each) for count, each in zip(counts, lists, strict=True))
    if not tags:
        return CONSTANT
    are_words = is_prose(reading.column)
    n_words = sum(tag.count(" ") + 1 for tag in tags) / len(tags)
    if len(tags) > n_uses / 2 and n_words > _MOST_WORDS:
        return "free text"
    most = 0.5 if are_words or has_word(reading.column, _SELDOM_SHARED) else 0.8
    is_judged = counts[cells.present].sum() >= _ENOUGH_IDS or (are_words and len(tags) == n_uses)
    return "seldom the same twice" if is_judged and len(tags) > most * n_uses else None


def _guess_kind(name: str, cells: Cells) -> Kind:
    counts = np.bincount(cells.codes + 1, minlength=len(cells.distinct) + 1)[1:] * cells.present

    def share(kind: Kind) -> float:
        return float(counts[~np.isnan(cells.numbers(Reading(name, kind)))].sum() / counts.sum())

    if np.count_nonzero(counts) <= _MOST_CODES and share("flag") == 1:
        return "flag"
    numbers, words = cells.numbers(Reading(name, "number")), name_words(name)
    numbers, n_words = numbers[~np.isnan(numbers)], np.count_nonzero(np.isnan(numbers) * counts)
    is_text = cells.distinct.dtype.kind not in "iuf"
    if len(numbers) > 10 * n_words or share("number") >= (0.6 if n_words == 1 else 0.8):
        if "year" in words and share("year") > 0.5:
            return "year"
        is_label = _CODE.fullmatch(words[-1]) and words[0] not in ("n", "num", "number", "total")
        are_whole = (numbers % 1 == 0).all()
        has_lists = is_text and any(map(_LIST_OF_CODES.fullmatch, cells.texts))
        if words[-1].endswith("s") and (has_lists or (is_label and cells.style("number") == ",")):
            return "tags"
        is_unnamed = words[0] == "column" and len(numbers) <= min(_MOST_CODES, counts.sum() / 5)
        has_zeros = is_text and any(re.fullmatch(r"0\d+", text) for text in cells.texts)
        is_code = is_label or is_unnamed or has_zeros or role_of(name) in ("user", "item")
        return "tags" if are_whole and is_code else "number"
    if (
        is_text
        and counts[[DATE.match(t) is not None for t in cells.texts]].sum() > counts.sum() / 2
    ):
        return "date"
    return "title" if share("title") > 0.5 else "tags"


def _refuse_vectors(name: str, cells: Cells) -> None:
    """Lists of one length, with fractions or repeats, are amounts whose places matter."""
    texts = [text for text in cells.texts if text not in ("", "[]")][:_ENOUGH_IDS]
    lists = [re.findall(r"[^\s,;|\[\]()]+", text.replace("...", "")) for text in texts]
    are_numbers = all(is_number(part) or is_missing(part) for each in lists for part in each)
    are_amounts = any("." in "".join(each) or len(set(each)) < len(each) for each in lists)
    if are_numbers and are_amounts and min(map(len, lists)) == max(map(len, lists)) > 1:
        raise DataError(
            f"The column {name!r} holds lists of numbers, such as {quoted(texts[0])}. Give each "
            "place in them a column of its own, or choose other columns with columns= in "
            "read_features."
        )


def _refuse_doubtful_points(reading: Reading, cells: Cells) -> None:
    """Among whole numbers such as 950, the point in 1.200 may well stand for thousands."""
    doubtful = np.array(["." in t and THOUSANDS.fullmatch(t) is not None for t in cells.texts])
    if doubtful.any() and (cells.numbers(reading)[~doubtful] > 10 * MOST_STARS).any():
        raise DataError(
            f"The column {reading.column!r} has {quoted(cells.texts[doubtful.argmax()])}, whose "
            "point could stand for thousands or for decimals. Write the numbers with no mark for "
            "thousands, and with other than three decimals."
        )
