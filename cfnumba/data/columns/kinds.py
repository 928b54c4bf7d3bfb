"""Telling what each column of a table of features holds, and which of them has the ids."""

import re

import numpy as np

from cfnumba.arrays import Codes
from cfnumba.data.columns.cells import DATE, THOUSANDS, is_missing, is_number
from cfnumba.data.columns.feature_cells import Cells, Kind, Reading
from cfnumba.data.columns.names import is_title, plain_name, role_of
from cfnumba.data.values import MOST_STARS, quoted
from cfnumba.errors import DataError

CONSTANT = "the same throughout"

# The last word of a name under which whole numbers are labels, and no amounts.
_CODE = re.compile(
    "(ids?|idx|codes?|zip|zipcode|postcode|categor(y|ies)|occupation|type|class|group|band|genres?"
    "|tags?|cluster|region|country|brand|department|aisle|segment|gender|sex|language|colou?r)"
)
_SELDOM_SHARED = re.compile(r"zip|post(al)?code|^column\d")
_PROSE = re.compile("(name|title|description|summary|overview|synopsis|plot|text|url|link)$")
_ROW_NUMBERS = re.compile(r"|unnamed|index|level0|indexlevel0")
# Whole numbers that can't be read as one number, as 1,2 or 1,200,300 can.
_LIST_OF_CODES = re.compile(r"(?!\d+(,\d+|(,\d{3})+)$)\d+([,;|] ?\d+)+")
_ENOUGH_IDS, _MOST_CODES, _MOST_WORDS = 20, 30, 6


def is_id_name(name: str) -> bool:
    """Whether it is a usual name for users or items. A title is too, in a table with no other."""
    return role_of(name) in ("user", "item") or is_title(name) or _words(name)[-1] == "id"


def is_prose(name: str) -> bool:
    return _PROSE.search(plain_name(name)) is not None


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
    most = 0.5 if are_words or _SELDOM_SHARED.search(plain_name(reading.column)) else 0.8
    is_judged = counts[cells.present].sum() >= _ENOUGH_IDS or (are_words and len(tags) == n_uses)
    return "seldom the same twice" if is_judged and len(tags) > most * n_uses else None


def _guess_kind(name: str, cells: Cells) -> Kind:
    counts = np.bincount(cells.codes + 1, minlength=len(cells.distinct) + 1)[1:] * cells.present

    def share(kind: Kind) -> float:
        return float(counts[~np.isnan(cells.numbers(Reading(name, kind)))].sum() / counts.sum())

    if np.count_nonzero(counts) <= _MOST_CODES and share("flag") == 1:
        return "flag"
    numbers, words = cells.numbers(Reading(name, "number")), _words(name)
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


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"(?<=.)[(\[:].*", "", name))
    return re.findall(r"[^\W_]+", spaced.lower()) or [""]
