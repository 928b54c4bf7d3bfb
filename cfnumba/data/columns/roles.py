"""Which column holds the users, the items, the ratings and so on, in files and in frames."""

import re

import pandas as pd

from cfnumba.data.columns import checks
from cfnumba.data.columns.cells import DATE, first_cells, is_number, to_numbers
from cfnumba.data.columns.grid import grid_advice
from cfnumba.data.columns.names import (
    has_names,
    is_title,
    listing,
    locate,
    option,
    plain_name,
    usually_named,
)
from cfnumba.data.columns.options import Options
from cfnumba.data.ids import id_text
from cfnumba.errors import DataError, notify

Positions = dict[str, int]
"""Where each role is. A role with no column is left out."""

PLAIN_ORDER = "user", "item", "rating", "time"
IF_COUNTS = f"For weights, set {option('weight', 2)}; for ratings, {option('rating', 2)}."

_TIME_NAME = re.compile(r"(?!.*(up|candi|vali)date$).*(date|timestamp).*")
_OTHER_DATE = re.compile("release|publi|premier|air|birth|dob|join|signup|regist|since|expir")


def find_columns(
    sample: pd.DataFrame, options: Options, *, in_order: bool = False
) -> tuple[Positions, list[str]]:
    """Place each role: where it was chosen, else by its usual name or, with no names, in order.

    Also gives notices of what was guessed. `in_order` vouches for the order of unnamed columns.
    """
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
        if not has_names(sample):
            return found, _add_by_position(sample, options, found, in_order)
        _add_by_name(sample, options, found)
    except DataError as error:
        raise DataError(f"{grid_advice(sample)}{error}") from None
    return found, []


def _add_by_position(
    sample: pd.DataFrame, options: Options, found: Positions, in_order: bool
) -> list[str]:
    width, settled = sample.shape[1], found.keys() | options.chosen.keys()
    guessed, sign = {}, None
    if width <= len(PLAIN_ORDER):
        places = enumerate(PLAIN_ORDER[:width])
        guessed = {role: at for at, role in places if not (role in settled or at in found.values())}
        found |= guessed
    elif not ({"user", "item"} <= settled and ("rating" in settled or options.weighs)):
        sign = f"there are {width:,} of them"
    if sign := sign or (None if in_order else checks.sign_of_another_order(sample, guessed)):
        first_row = listing(sample.iloc[0].tolist()) if len(sample) else "missing"
        raise DataError(
            f"There is no header, and the columns may not be user, item, rating and time: {sign}. "
            f"The first row is ({first_row}). Give their positions with "
            f"{', '.join(map(option, PLAIN_ORDER))} and, for counts, {option('weight')}; 'none' "
            "says that there is no such column."
        )
    _require_ids(sample, options, found)
    if in_order or sample.empty or not guessed:
        return []
    taken = (
        f"column {at} ({str(sample.iat[0, at])[:40]!r}) as the {r}" for r, at in guessed.items()
    )
    return [
        f"The columns have no names. Took {', '.join(taken)}. For another order, set "
        f"{option('user')}, {option('item')} and so on."
    ]


def _add_by_name(sample: pd.DataFrame, options: Options, found: Positions) -> None:
    names = list(sample.columns)

    def add(role: str, *, vital: bool = False) -> None:
        if role in found or role in options.chosen:
            return
        matches = usually_named(names, role, found.values())
        if role == "time":
            matches = matches or _date_columns(sample, found)
        if role in ("rating", "weight") and len(matches) == 1 and not options.pairs_only:
            checks.refuse_fact_about_items(sample, found["item"], role, matches[0])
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
    add("item", vital="user" in found | options.chosen)
    _require_ids(sample, options, found)
    add("rating", vital=not options.pairs_only)
    add("time")
    item = found["item"]
    if is_title(names[item]) and not all(map(is_number, first_cells(sample, item))):
        add("edition")
    if options.pairs_only:
        return
    # A column of ratings that is empty, or all ones, may be a log's.
    if "rating" not in found or (to_numbers(first_cells(sample, found["rating"])) == 1).all():
        add("weight", vital=True)
        add("event")
    if not ("rating" in found | options.chosen or options.weighs):
        checks.refuse_unnamed_ratings(sample, found)


def _require_ids(sample: pd.DataFrame, options: Options, found: Positions) -> None:
    """With user="none" the rows are all one person's."""
    needed = ["user", "item"] if options.user is None else ["item"]
    if missing := [role for role in needed if role not in found]:
        own = " One person's own ratings need user='none', or `cfnumba recommend --ratings`."
        raise DataError(
            f"Found no {' or '.join(missing)} among the columns ({listing(list(sample.columns))}). "
            f"Choose by name or position with {' and '.join(map(option, missing))}."
            + own
            * (missing == ["user"])
        )


def _event_column(sample: pd.DataFrame, options: Options, found: Positions) -> int:
    """The column chosen as weights, or named for events, or with the most of those weighed."""
    taken = [at for role, at in found.items() if role != "weight"]
    events = {id_text(event).casefold() for event in options.event_weights or ()}
    counts = {
        at: count
        for at in reversed(range(sample.shape[1]))
        if at not in taken
        if (count := sum(cell.casefold() in events for cell in first_cells(sample, at)))
    }
    best = sorted(counts, key=lambda at: -counts[at])[:1]
    named = [] if found.get("weight") in best else usually_named(list(sample), "event", taken)
    if not named + best:
        raise DataError(
            f"No column holds any of the events {sorted(events)}. Check their spelling in "
            "event_weights= (--event-weights)."
        )
    return (named + best)[0]


def _date_columns(sample: pd.DataFrame, found: Positions) -> list[int]:
    """Columns of dates under any name, but for such as a release date or a birthday."""
    dated = []
    for at, name in enumerate(map(plain_name, sample.columns)):
        if at not in found.values() and not _OTHER_DATE.search(name):
            cells, hinted = first_cells(sample, at), _TIME_NAME.fullmatch(name)
            fits = [bool(DATE.match(cell) or (hinted and is_number(cell))) for cell in cells]
            dated += [at] * (sum(fits) > len(cells) / 2)
    return dated
