"""Which column holds the users, the items, the ratings and so on, in files and in frames."""

import re
from typing import Any

import numpy as np
import pandas as pd

from cfnumba.data.column_names import (
    is_title,
    listing,
    locate,
    option,
    plain_name,
    role_of,
    usually_named,
)
from cfnumba.data.date_formats import DATE
from cfnumba.data.grid import grid_advice
from cfnumba.data.ids import id_text
from cfnumba.data.layout_checks import sign_of_another_order, unnamed_ratings
from cfnumba.data.numbers import SAMPLE_ROWS, first_cells, is_number, to_numbers
from cfnumba.data.options import Options
from cfnumba.errors import DataError, notify

Positions = dict[str, int]
"""Where each role is. A role with no column is left out."""

PLAIN_ORDER = "user", "item", "rating", "time"

_TIME_NAME = re.compile(r"(?!.*(up|candi|vali)date$).*(date|timestamp).*")
_OTHER_DATE = re.compile("release|publi|premier|air|birth|dob|join|signup|regist|since|expir")


def find_columns(sample: pd.DataFrame, options: Options, *, named: bool) -> Positions:
    """Place each role: where it was chosen, else by its usual name or, with no names, in order."""
    names = list(sample.columns)
    given = {role: locate(names, role, column) for role, column in options.chosen.items()}
    found = {role: at for role, at in given.items() if at is not None}
    if len(set(found.values())) < len(found):
        raise DataError(f"One column was chosen for two roles ({found}). Give each its own.")
    if options.event_weights:
        found["event"] = _event_column(sample, options, found)
        if found["event"] == found.get("weight"):
            del found["weight"]
    try:
        (_add_by_name if named else _add_by_position)(sample, options, found)
    except DataError as error:
        raise DataError(f"{grid_advice(sample, named)}{error}") from None
    return found


def by_position(sample: pd.DataFrame, options: Options, columns: Positions) -> str | None:
    """For columns with no names: a notice of which was taken as what, once the order is likely."""
    guessed = {role: at for role, at in columns.items() if role in PLAIN_ORDER}
    guessed = {role: at for role, at in guessed.items() if role not in options.chosen}
    if not guessed:
        return None
    if sign := sign_of_another_order(sample, guessed):
        raise DataError(grid_advice(sample, named=False) + _not_plain(sample, sign))
    taken = (
        f"column {at} ({str(sample.iat[0, at])[:40]!r}) as the {r}" for r, at in guessed.items()
    )
    return (
        f"The columns have no names. Took {', '.join(taken)}. For another order, set "
        f"{option('user')}, {option('item')} and so on."
    )


def _add_by_position(sample: pd.DataFrame, options: Options, found: Positions) -> None:
    width, settled = sample.shape[1], found.keys() | options.chosen.keys()
    if width <= len(PLAIN_ORDER):
        for at, role in enumerate(PLAIN_ORDER[:width]):
            if role not in settled and at not in found.values():
                found[role] = at
    elif not ({"user", "item"} <= settled and ("rating" in settled or options.weighs)):
        raise DataError(_not_plain(sample, f"there are {width:,} of them"))
    _require_ids(sample, options, found)


def _not_plain(sample: pd.DataFrame, sign: str) -> str:
    first_row = listing(sample.iloc[0].tolist()) if len(sample) else "missing"
    choices = ", ".join(map(option, PLAIN_ORDER))
    return (
        f"There is no header, and the columns may not be user, item, rating and time: {sign}. The "
        f"first row is ({first_row}). Give their positions with {choices} and, for counts, "
        f"{option('weight')}; 'none' says that there is no such column."
    )


def _add_by_name(sample: pd.DataFrame, options: Options, found: Positions) -> None:
    names = list(sample.columns)

    def add(role: str, *, vital: bool = False) -> None:
        if role in found or role in options.chosen:
            return
        matches = usually_named(names, role, found.values())
        if role == "time":
            matches = matches or _date_columns(sample, found)
        if role == "rating" and len(matches) == 1 and "item" in found:
            matches += _rivals_of_an_average(sample, found["item"], matches[0])
        if len(matches) == 1:
            found[role] = matches[0]
        elif matches and role not in ("event", "edition"):
            rivals = " and ".join(repr(names[at]) for at in matches[:2])
            doubt = f"Both {rivals} could be the {role}. Choose with {option(role)}."
            if vital:
                raise DataError(doubt)
            if not options.pairs_only:
                notify(f"{doubt} Neither is used.")

    add("user", vital=True)
    if "user" not in found and options.user is None and usually_named(names, "item"):
        raise _not_found(names, ["user"])
    add("item", vital=True)
    _require_ids(sample, options, found)
    add("rating", vital=not options.pairs_only)
    add("time")
    if is_title(names[found["item"]]) and not all(
        map(is_number, first_cells(sample, found["item"]))
    ):
        add("edition")
    if options.pairs_only:
        return
    # A column of ratings that is empty, or all ones, may be a log's.
    if "rating" not in found or (to_numbers(first_cells(sample, found["rating"])) == 1).all():
        add("weight", vital=True)
        add("event")
    is_settled = "rating" in found | options.chosen or options.weighs
    if not is_settled and (at := unnamed_ratings(sample, found)) is not None:
        raise DataError(
            f"No column has a usual name for ratings, but {names[at]!r} holds numbers or marks. "
            f"For ratings, written as numbers, set {option('rating', at)}; for counts, "
            f"{option('weight', at)}; for a log with neither, {option('rating', 'none')}."
        )


def _require_ids(sample: pd.DataFrame, options: Options, found: Positions) -> None:
    """With user="none" the rows are all one person's."""
    needed = ["user", "item"] if options.user is None else ["item"]
    if missing := [role for role in needed if role not in found]:
        raise _not_found(list(sample.columns), missing)


def _not_found(names: list[Any], roles: list[str]) -> DataError:
    own = " One person's own ratings need user='none', or `cfnumba recommend --ratings`."
    return DataError(
        f"Found no {' or '.join(roles)} among the columns ({listing(names)}). Choose by name or "
        f"position with {' and '.join(map(option, roles))}.{own * (roles == ['user'])}"
    )


def _event_column(sample: pd.DataFrame, options: Options, found: Positions) -> int:
    """The column with a usual name for events, or else with most of those that were weighed."""
    taken = [at for role, at in found.items() if role != "weight"]
    events = {id_text(event).casefold() for event in options.event_weights or ()}
    counts = {
        at: sum(cell.casefold() in events for cell in first_cells(sample, at))
        for at in reversed(range(sample.shape[1]))
        if at not in taken
    }
    best = max(counts, key=lambda at: counts[at], default=None)
    if best is not None and best == found.get("weight") and counts[best]:
        return best
    if named := usually_named(list(sample.columns), "event", taken):
        return named[0]
    if best is None or not counts[best]:
        raise DataError(
            f"No column holds any of the events {sorted(events)}. Check their spelling in "
            "event_weights= (--event-weights)."
        )
    return best


def _date_columns(sample: pd.DataFrame, found: Positions) -> list[int]:
    """Columns of dates under any name, but for such as a release date or a birthday."""
    dated = []
    for at, name in enumerate(map(plain_name, sample.columns)):
        if at not in found.values() and not _OTHER_DATE.search(name):
            cells = first_cells(sample, at)
            hinted = _TIME_NAME.fullmatch(name)
            fits = [bool(DATE.match(cell) or (hinted and is_number(cell))) for cell in cells]
            dated += [at] * (sum(fits) > len(cells) / 2)
    return dated


def _rivals_of_an_average(sample: pd.DataFrame, item: int, rating: int) -> list[int]:
    """Other columns named like ratings, if this one never differs between rows of one item."""
    rivals = [at for at, name in enumerate(sample.columns) if role_of(name) == "rating"]
    rivals.remove(rating)
    if not rivals:
        return []
    repeats = sample.iloc[:SAMPLE_ROWS, [item, rating]].astype(str)
    same_item, same_both = repeats.iloc[:, 0].duplicated(), repeats.duplicated()
    return rivals if same_item.sum() >= 5 and np.array_equal(same_item, same_both) else []
