"""Which column holds the users, the items, the ratings and the times, in files and in frames."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from cfnumba.errors import DataError

ROLES = ("user", "item", "rating", "time")

Column = str | int
"""A name, a position counting from 0, or "none" to say that there is no such column."""

Positions = dict[str, int]
"""Where each role is. A role with no column is left out."""

_USERS = "user customer cust reviewer rater member visitor viewer reader client account person"
_ITEMS = (
    "item movie film product book anime song track artist album game joke recipe business "
    "restaurant place hotel video show article course beer wine app"
)
_TIMES = (
    "timestamp unixtimestamp unixreviewtime unixtime epoch ts datetime date time ratedat ratedon "
    "createdat created ratingdate ratingtime daterated reviewdate reviewtime eventtime "
    "timestampms updatedat"
)


def _compounds(stems: str, endings: str) -> set[str]:
    return {stem + ending for stem in stems.split() for ending in endings.split()}


# Each role's names, best first: `movieId` beats `title`, and `rating` beats `score`.
_USUAL_NAMES: dict[str, list[set[str]]] = {
    "user": [
        {"userid"},
        {"user"},
        _compounds(_USERS, "id ids idx no number") | _compounds("id", _USERS) | {"uid"},
        {*_USERS.split(), "users"},
        _compounds(_USERS, "name"),
    ],
    "item": [
        {"itemid"},
        {"item"},
        _compounds(_ITEMS, "id ids idx no number code")
        | _compounds("id", _ITEMS)
        | {"iid", "asin", "isbn", "sku"},
        {*_ITEMS.split(), "items", "parentasin", "isbn13", "imdbid"},
        _compounds(_ITEMS, "name title") | {"title"},
    ],
    "rating": [
        {"rating"},
        _compounds(f"{_ITEMS} user my your review star overall", "rating score")
        | {"ratings", "ratingvalue", "stars", "star", "score", "overall", "rate"},
    ],
    "time": [{name} for name in _TIMES.split()],
}
_ROLE_OF = {name: role for role, tiers in _USUAL_NAMES.items() for tier in tiers for name in tier}
_LABELS = re.compile(r"index.*|row|level\d|.*id")
_MEASURE = (
    r"(?i)[-+]?\d*[.,]?\d+(e[-+]?\d+| ?(/ ?(5|10|100)|%|stars?))?"
    r"|[*★☆⭐½]+|true|false|(dis)?liked?|thumbs.?(up|down)"
)
_MOST_LISTED = 12


def plain_name(name: object) -> str:
    """A column's name without case, punctuation, or a note such as "(1-5)" or ":token"."""
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return re.sub(r"(?<=.)[(\[:].*|[\W_]", "", text)


def role_of(name: object) -> str | None:
    return _ROLE_OF.get(plain_name(name))


def option(role: str) -> str:
    """How to choose a role's column, in Python and in the shell."""
    return f"{role}= (--{role}-column)"


def listing(names: Sequence[Any]) -> str:
    shown = ", ".join(f"{at}: {str(name)[:40]!r}" for at, name in enumerate(names[:_MOST_LISTED]))
    return shown + (", ..." if len(names) > _MOST_LISTED else "")


def find_columns(
    sample: pd.DataFrame,
    chosen: Mapping[str, Column | None],
    *,
    named: bool,
    pairs_only: bool = False,
) -> Positions:
    """Place each role: where it was chosen, else by its usual name, else (no names) in order.

    `pairs_only` says that nothing will be learned from the ratings, so they need not be found.
    """
    names = list(sample.columns)
    given = {role: _locate(names, role, c) for role, c in chosen.items() if c is not None}
    found = {role: position for role, position in given.items() if position is not None}
    if len(set(found.values())) < len(found):
        raise DataError(f"One column was chosen for two roles ({found}). Give each its own.")
    for role in ROLES:
        if role not in given:
            free = [at for at in range(len(names)) if at not in found.values()]
            matches = usually_named(names, free, role) if named else free[:1]
            if len(matches) > 1 and not (pairs_only and role == "rating"):
                rivals = " and ".join(repr(names[at]) for at in matches[:2])
                raise DataError(f"Both {rivals} could be the {role}. Choose with {option(role)}.")
            if len(matches) == 1:
                found[role] = matches[0]
    if missing := [role for role in ("user", "item") if role not in found]:
        raise DataError(
            f"Found no {' or '.join(missing)} among the columns ({listing(names)}). "
            f"Choose by name or position with {' and '.join(map(option, missing))}, "
            "or add what is missing."
        )
    if not pairs_only and "rating" not in found | given:
        _refuse_unnamed_ratings(sample, found)
    return {role: found[role] for role in ROLES if role in found}


def frame_columns(
    frame: pd.DataFrame, *, rated: bool = True, pairs_only: bool = False, **chosen: Column | None
) -> tuple[Any, Any, Any, Any]:
    """The user, item, rating and time columns; the last two may be None.

    Numbered columns go by position. `rated=False` says that the ratings come from elsewhere.
    """
    named = list(frame.columns) != list(range(frame.shape[1]))
    choices = chosen if rated else chosen | {"rating": "none"}
    found = find_columns(frame, choices, named=named, pairs_only=pairs_only)
    user, item, rating, time = (frame.iloc[:, found[r]] if r in found else None for r in ROLES)
    return user, item, rating, time


def _locate(names: list[Any], role: str, column: Column) -> int | None:
    for matches in (
        [at for at, name in enumerate(names) if name == column],
        [at for at, name in enumerate(names) if plain_name(name) == plain_name(column) != ""]
        if isinstance(column, str) and not column.startswith("-")
        else [],
        [at for at in range(len(names)) if str(at) == str(column)],
    ):
        if len(matches) == 1:
            return matches[0]
    if str(column).lower() == "none":
        return None
    raise DataError(
        f"{column!r} does not pick out one of the columns ({listing(names)}). "
        f"Give {option(role)} one of these names or positions."
    )


def usually_named(names: list[Any], free: list[int], role: str) -> list[int]:
    """Those of the `free` positions that have the best of the role's usual names."""
    plain = {at: plain_name(names[at]) for at in free}
    tiers = ([at for at in free if plain[at] in tier] for tier in _USUAL_NAMES[role])
    return next(filter(None, tiers), [])


def _refuse_unnamed_ratings(sample: pd.DataFrame, found: Positions) -> None:
    """Ratings under an unusual name must not turn into a click log."""
    for at, name in enumerate(sample.columns):
        is_index = at == 0 and plain_name(name) in ("", "unnamed")
        if at in found.values() or is_index or role_of(name) or _LABELS.fullmatch(plain_name(name)):
            continue
        cells = sample.iloc[:, at].dropna().head(1000).astype(str)
        cells = cells[cells != ""]
        if cells.str.fullmatch(_MEASURE).mean() >= 0.5:
            raise DataError(
                f"No column has a usual name for ratings, but {name!r} holds numbers or marks. "
                f'Choose it with {option("rating")}, or give that option "none" for a log with no '
                "ratings."
            )
