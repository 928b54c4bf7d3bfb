"""What people call their columns."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import pandas as pd

from cfnumba.errors import DataError

_USER = (
    "(user|customer|cust|reviewer|rater|member|visitor|viewer|reader|client|account|person|buyer"
    "|shopper|household|listener|player|respondent)"
)
_ITEM = (
    "(item|movie|film|product|book|anime|song|track|artist|album|game|joke|recipe|business"
    "|restaurant|place|venue|hotel|video|show|article|course|beer|wine|app)"
)
_DEED = "(rating|review|order|invoice|purchase|transaction|event|click|watch)"
_TITLE = f"{_ITEM}(name|title|description)|lineitemname|title"
# Starts a pattern for the last words of a name. The others are for the whole of its `plain_name`.
_ENDING = "(.* )?"

# Each role's names, best first: `movieId` beats `title`, and `rating` beats `score`.
_USUAL_NAMES = {
    "user": [
        "userid",
        f"user|{_USER}uniqueid",
        f"{_USER}(ids?|idx|no|number|key)|id{_USER}|uid",
        f"{_USER}|users",
        f"{_USER}name",
        f"{_ENDING}(user ?id|steam ?id|user ?name|profile ?name)",
    ],
    "item": [
        "itemid",
        "item",
        f"{_ITEM}(ids?|idx|no|number|code|key)|id{_ITEM}|iid|asin|isbn|sku|stockcode|contentid"
        "|(item|product|lineitem)sku",
        f"{_ITEM}|items|parentasin|isbn13|imdbid|gmapid",
        f"{_ITEM}{_ITEM}id",
        _TITLE,
    ],
    "rating": [
        "rating|(user|my|your)rating",
        "(user|my|your)score",
        f"({_ITEM}|reviews?|star|overall)(rating|score)|ratings|ratingval(ue)?|stars?|score|rate"
        "|(review)?overall",
        "feedback",
    ],
    "time": [
        *("timestamp", "unix(timestamp|reviewtime|time)", "epoch|ts", "datetime", "date", "time"),
        *("rated(at|on)|daterated", "created(at)?", f"{_DEED}date", f"{_DEED}+time(stamp)?"),
        *("timestampms", "updatedat"),
    ],
    "weight": [
        "(order(ed)?|product|(line)?item|purchase)?(quantity|qty)(ordered|sold)?|units",
        "(n|num|total)?(play|listen|view|click|purchase|visit|scrobble)(s|counts?|cnt)"
        "|count|cnt|freq|frequency|numrepeat",
        "weight",
        "playtime(forever)?|(play)?hours(played)?|(is)?click(ed)?|purchased",
    ],
    "event": ["(event|action|behaviou?r|interaction|activity)(type|name)?|transactiontype"],
    # What tells two items of one title apart.
    "edition": ["(release|movie|film|originalpublication)?year", "authors?|artist(name)?"],
}
# Names that are too common to tell what a table is, and count only once it is known to be a log.
_LAST_RESORTS = {
    "user": [f"{_USER}?e?mail(address)?"],
    "order": ["(order|invoice|transaction)(id|no|number)?"],
    "status": [
        "(order|(line|order)?item|financial|payment|transaction|purchase|booking|delivery|return)?"
        "status|orderstate"
    ],
    "cancelled": ["(is|was|order)?((cancell?ed|refunded)(at|on|date)?|returned)|cancell?ationdate"],
}
_TOTAL = re.compile(r"(?i)(grand |sub)?totals?( ?[(:].*)?|(sum|average|avg|mean|count):?")
_NOTE = r"(?<=.)[(\[:].*"
_MOST_LISTED = 12


@lru_cache(1024, typed=True)
def plain_name(name: object) -> str:
    """A column's name without case, punctuation, or a note such as "(1-5)" or ":token"."""
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return re.sub(rf"{_NOTE}|[\W_]", "", text)


def words(text: object) -> list[str]:
    """The words of a name in small letters: "orderID2" and "Order_ID 2" give order, id and 2."""
    gaps = r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[^\W\d])(?=\d)"
    spaced = re.sub(gaps, " ", unicodedata.normalize("NFKC", str(text)))
    return re.findall(r"[^\W_]+", spaced.casefold())


def has_word(name: object, pattern: str) -> bool:
    """Whether a whole word of the name matches: "air" is in `air_date` but not in `repair_date`.

    It may be run together with a usual ending, as in `orderid` and `releasedate`.
    """
    return any(re.fullmatch(f"({pattern})(s|id|no|date|year)?", word) for word in name_words(name))


def name_words(name: object) -> list[str]:
    """The words of a name without its note. There is always one."""
    return words(re.sub(_NOTE, "", str(name))) or [""]


def _fits(name: object, pattern: str) -> bool:
    text = " ".join(name_words(name)) if pattern.startswith(_ENDING) else plain_name(name)
    return re.fullmatch(pattern, text) is not None


@lru_cache(1024, typed=True)
def role_of(name: object) -> str | None:
    roles = (role for role, tiers in _USUAL_NAMES.items() if any(_fits(name, t) for t in tiers))
    return next(roles, None)


def is_date_name(name: object) -> bool:
    return has_word(name, f"({_DEED}+|rated?)?date(time|rated)?")


def is_title(name: object) -> bool:
    """Whether a column of this name may hold items' titles rather than their ids."""
    return re.fullmatch(f"{_TITLE}|{_ITEM}|name", plain_name(name)) is not None


def are_numbered(names: Iterable[Any]) -> bool:
    """Whether these are the names that pandas or polars gives to columns that have none."""
    texts = list(map(str, names))
    forms = ("", 0), ("column_", 0), ("column_", 1)
    return any(
        texts == [f"{word}{first + at}" for at in range(len(texts))] for word, first in forms
    )


def has_names(frame: pd.DataFrame) -> bool:
    return not are_numbered(frame.columns) or frame.columns.name is not None


def usually_named(names: Sequence[Any], role: str, taken: Iterable[int] = ()) -> list[int]:
    """The positions, other than those `taken`, that have the best of the role's usual names."""
    free = sorted(set(range(len(names))) - set(taken))
    tiers = _USUAL_NAMES.get(role, []) + _LAST_RESORTS.get(role, [])
    return next(filter(None, ([at for at in free if _fits(names[at], t)] for t in tiers)), [])


def locate(names: Sequence[Any], role: str, column: str | int) -> int | None:
    """The position of a column that the user chose, or None for "none"."""
    plain = plain_name(column) if isinstance(column, str) and not column.startswith("-") else ""
    for matches in (
        [at for at, name in enumerate(names) if name == column],
        [at for at, name in enumerate(names) if plain and plain_name(name) == plain],
        [at for at in range(len(names)) if str(at) == str(column)],
    ):
        if len(matches) == 1:
            return matches[0]
    if plain == "none":
        return None
    raise DataError(
        f"{column!r} does not pick out one of the columns ({listing(names)}). "
        f"Give {option(role)} one of these names or positions."
    )


def refuse_totals(label: object, place: str) -> None:
    """For the last row or column, whose totals would pass for one more user or item."""
    if _TOTAL.fullmatch(str(label)):
        raise DataError(
            f"{place} seems to hold totals, under {label!r}. Remove them; or, if that is a real "
            "id, move it so that it does not come last."
        )


def option(role: str, column: str | int | None = None) -> str:
    """How to choose a role's column, in Python and in the shell."""
    if column is None:
        return f"{role}= (--{role}-column)"
    return f"{role}={column!r} (--{role}-column {column})"


def listing(names: Sequence[Any]) -> str:
    shown = ", ".join(f"{at}: {str(name)[:40]!r}" for at, name in enumerate(names[:_MOST_LISTED]))
    return shown + (", ..." if len(names) > _MOST_LISTED else "")
