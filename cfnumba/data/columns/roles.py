"""Which column holds the users, the items, the ratings and so on, and signs of a misreading."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from cfnumba.arrays import Doubles
from cfnumba.data.columns.cells import DATE, SAMPLE_ROWS, first_cells, is_number, to_numbers
from cfnumba.data.columns.events import is_undoing
from cfnumba.data.columns.grid import grid_advice
from cfnumba.data.columns.names import (
    has_names,
    has_word,
    is_date_name,
    is_title,
    listing,
    locate,
    name_words,
    option,
    plain_name,
    role_of,
    usually_named,
)
from cfnumba.data.columns.options import Options
from cfnumba.data.ids import id_text
from cfnumba.data.values import ENOUGH_TO_JUDGE, MOST_POINTS, MOST_STARS
from cfnumba.errors import DataError, notify

Positions = dict[str, int]
"""Where each role is. A role with no column is left out."""

PLAIN_ORDER = "user", "item", "rating", "time"
IF_COUNTS = f"For weights, set {option('weight', 2)}; for ratings, {option('rating', 2)}."

_YEAR_1973 = 1e8
_ENOUGH_REPEATS = 50
_MOST_KINDS = 12
_MARK = re.compile(
    r"(?i)[\d.,]+ ?(/ ?(5|10|100)|%|stars?)|[*★☆⭐½]+|(dis)?liked?|thumbs.?(up|down)"
)
_TRUTH = re.compile("(?i)true|false")

# Words in the names of columns.
_OTHER_DATE = (
    "released?|publish(ed)?|publication|premiered?|air(ed)?|birth(day)?|dob|join(ed)?|signup"
    "|regist(er|ered|ration)|since|expir(y|es|ed|ation)|cancel(l?ed|l?ation)|refunded"
)
_OPINION = (
    "(user|avg|star)?(rating|score)|star|grade|(dis)?liked?|recommend(ed|ation)?|(up|down)?voted?"
    "|label"
)
_OF_A_LOG = "order(ed)?|invoice|(unit)?price|transaction|cart|basket|purchased?|sale|session"
_NO_OPINION = (
    f"{_OF_A_LOG}|amount|cost|revenue|discount|categor(y|ies)|(lat|long|alt)itude|(time)?zone"
)
# The whole of a plain name.
_ID_OR_CALENDAR = re.compile(
    ".*(id|code)|index.*|row|level.|age|(date)?(hour|minute|day|week(no|day)?|month|year)"
)
_OF_A_ROW = f"{_OF_A_LOG}|review|rating|event|row|record|user|customer"


def is_about_order(role: str) -> bool:
    """Whether a role is one of those from which `read_events` learns an order's status."""
    return role.startswith(("order", "status", "cancelled"))


def with_fitted_events(sample: pd.DataFrame, options: Options) -> Options:
    """With a model's weights for events, if none were given and a column holds events."""
    fitted = options.fitted_event_weights
    if not fitted or options.event_weights or options.grid or options.pairs_only:
        return options
    # Events that are numbered could be any column's ids or counts.
    events = {id_text(each).casefold() for each in fitted if not is_number(id_text(each))}
    columns = (first_cells(sample, at) for at in range(sample.shape[1]))
    are_held = (2 * sum(cell.casefold() in events for cell in c) > len(c) for c in columns)
    has_events = usually_named(list(sample.columns), "event") or any(are_held)
    return replace(options, event_weights=fitted) if has_events else options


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
    if sign := sign or (None if in_order else _sign_of_another_order(sample, guessed)):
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
        if role == "item":
            matches = _without_gaps(sample, matches)
        if role == "time":
            matches = matches or _date_columns(sample, found)
        if role in ("rating", "weight") and len(matches) == 1 and not options.pairs_only:
            _refuse_fact_about_items(sample, found["item"], role, matches[0])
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
    if "item" not in options.chosen:
        _doubt_title(sample, found)
    add("rating", vital=not options.pairs_only)
    add("time")
    item = found["item"]
    if is_title(names[item]) and not all(map(is_number, first_cells(sample, item))):
        add("edition")
    if options.pairs_only:
        return
    # A column of ratings that is empty, or all ones, may be a log's.
    is_log = "rating" not in found or (to_numbers(first_cells(sample, found["rating"])) == 1).all()
    if is_log:
        add("weight", vital=True)
        add("event")
        _add_statuses(sample, found)
    if not ("rating" in found | options.chosen or options.weighs):
        _refuse_unnamed_ratings(sample, found)
    if is_log and not ("event" in found or any(map(is_about_order, found))):
        _refuse_unnamed_events(sample, found)


def _without_gaps(sample: pd.DataFrame, matches: list[int]) -> list[int]:
    """Shopify lets a product have no SKU, and then only its name tells what was bought."""
    plain = list(map(plain_name, sample.columns))
    if [plain[at] for at in matches] == ["lineitemsku"] and "lineitemname" in plain:
        name = plain.index("lineitemname")
        if len(first_cells(sample, matches[0])) < len(first_cells(sample, name)):
            return [name]
    return matches


def _doubt_title(sample: pd.DataFrame, found: Positions) -> None:
    """A bare "title" may be a review's headline, beside an item's id under a name we don't know."""
    names, title = list(sample.columns), found["item"]
    if plain_name(names[title]) != "title" or "user" not in found:
        return
    n_titles, n_rows = _n_distinct(sample, title), min(len(sample), SAMPLE_ROWS)
    is_shared = _n_distinct(sample, title, found["user"]) > n_titles
    for at, name in enumerate(names):
        is_id = re.fullmatch("(uu)?id|code|key|no|number|slug", name_words(name)[-1])
        if not is_id or at in found.values() or has_word(name, _OF_A_ROW):
            continue
        numbers_rows = plain_name(name) == "id" and _n_distinct(sample, at) == n_rows
        goes_with_title = is_shared and _n_distinct(sample, title, at) == n_titles
        if not (numbers_rows or goes_with_title):
            raise DataError(
                f"Both {name!r} and {names[title]!r} could be the item. Choose with "
                f"{option('item', str(name))} or {option('item', str(names[title]))}."
            )


def _add_statuses(sample: pd.DataFrame, found: Positions) -> None:
    """Every column that may mark an order as void, and the one that says which lines share it."""
    names, n_found = list(sample.columns), len(found)
    for role in "status", "cancelled":
        for n, at in enumerate(usually_named(names, role, found.values())):
            found[f"{role} {n + 1}" if n else role] = at
    orders, plain = usually_named(names, "order", found.values()), list(map(plain_name, names))
    if {"name", "lineitemquantity"} <= set(plain):  # Shopify
        orders = [plain.index("name")]
    if len(found) > n_found and orders and orders[0] not in found.values():
        found["order"] = orders[0]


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
    for at, name in enumerate(sample.columns):
        if at not in found.values() and not has_word(name, _OTHER_DATE):
            cells, hinted = (
                first_cells(sample, at),
                is_date_name(name) or has_word(name, "timestamp"),
            )
            fits = [bool(DATE.match(cell) or (hinted and is_number(cell))) for cell in cells]
            dated += [at] * (sum(fits) > len(cells) / 2)
    return dated


def _refuse_fact_about_items(sample: pd.DataFrame, item: int, role: str, at: int) -> None:
    """An item's average rating, or its weight in grams, is no user's opinion of it."""
    names = list(sample.columns)
    rivals = [name for n, name in enumerate(names) if n != at and role_of(name) == role == "rating"]
    if not _describes_items(sample, item, at, suspected=bool(rivals)):
        return
    raise DataError(
        f"{names[at]!r} is the same throughout each item, so it seems to describe the item. "
        + (f"{rivals[0]!r} could be the rating. " if rivals else "")
        + f"Choose with {option(role)}: {option(role, 'none')} if there is no {role}, or "
        f"{option(role, at)} if this is it."
    )


def _refuse_unnamed_ratings(sample: pd.DataFrame, found: dict[str, int]) -> None:
    """A column that may hold ratings under an unusual name must not pass for clicks."""
    names = list(sample.columns)
    is_log = bool({"weight", "event"} & found.keys()) or any(has_word(n, _OF_A_LOG) for n in names)
    for at, name in sorted(enumerate(names), key=lambda column: not has_word(column[1], _OPINION)):
        plain = plain_name(name)
        is_opinion = has_word(name, _OPINION) and not plain.endswith("id")
        is_index = at == 0 and plain in ("", "unnamed")
        is_other = has_word(name, _NO_OPINION) or _ID_OR_CALENDAR.fullmatch(plain)
        is_known = is_index or role_of(name) or is_other
        if at in found.values() or (is_known and not is_opinion):
            continue
        cells = first_cells(sample, at)
        n_suspects = sum(map(bool, map(_MARK.fullmatch, cells)))
        # A log has all kinds of numbers, so there they must look like ratings.
        if is_opinion or not is_log or (_is_like_stars(to_numbers(cells)) and len(set(cells)) > 2):
            n_suspects += sum(is_number(cell) or bool(_TRUTH.fullmatch(cell)) for cell in cells)
        if cells and n_suspects >= len(cells) / 2:
            raise DataError(
                f"No column has a usual name for ratings, but {sample.columns[at]!r} holds numbers "
                f"or marks. For ratings, written as numbers, set {option('rating', at)}; for "
                f"counts, {option('weight', at)}; for a log with neither, "
                f"{option('rating', 'none')}."
            )


def _refuse_unnamed_events(sample: pd.DataFrame, found: Positions) -> None:
    """Refunds that are marked in a column of an unusual name must not pass for purchases."""
    for at, name in enumerate(sample.columns):
        cells = set() if at in found.values() else set(first_cells(sample, at))
        if len(cells) > _MOST_KINDS:
            continue
        if undoing := sorted(c for c in cells if is_undoing(c) and not _MARK.fullmatch(c)):
            weights = {cell: -1 if is_undoing(cell) else 1 for cell in sorted(cells)}
            raise DataError(
                f"The column {name!r} holds {undoing[0]!r}, so it may say what each row counts "
                f"for. Name it 'event' or 'status', or set event_weights={weights} "
                "(--event-weights). To ignore it, give each a weight of 1."
            )


def _sign_of_another_order(sample: pd.DataFrame, guessed: dict[str, int]) -> str | None:
    """Why the columns that were `guessed` from their positions may be something else."""
    cells = {at: first_cells(sample, at) for at in guessed.values()}
    numbers = {at: to_numbers(column) for at, column in cells.items()}
    stars = [at for at in numbers if _is_like_stars(numbers[at])]
    for role, at in guessed.items():
        n_cells, known = len(cells[at]), numbers[at][~np.isnan(numbers[at])]
        if role in ("user", "item") and at in stars and (known % 1 > 0).any():
            return f"column {at} holds fractions"
        if role != "time" and n_cells and all(map(DATE.match, cells[at])):
            return f"column {at} holds dates"
        if role == "rating" and n_cells > 1 and len(known) == 0:
            return f"column {at} holds no numbers"
        if role == "rating" and len(known) and known.min() >= _YEAR_1973:
            return f"column {at} looks like times or ids"
        if role == "time" and n_cells:
            is_text = len(known) == 0 and not any(map(DATE.match, cells[at]))
            if is_text or (at in stars and n_cells >= ENOUGH_TO_JUDGE):
                return f"column {at} holds no times"
    if {"user", "item", "rating"} <= guessed.keys() and len(ratings := numbers[2]):
        if 3 in stars and len(numbers[0]) >= 5 and (np.diff(numbers[0]) == 1).all():
            return "column 0 counts the rows"
        for at in stars if np.median(ratings) > MOST_STARS else ():
            if at == 3 or ratings.min() > MOST_POINTS or _is_unlike_ids(sample, at, numbers[at]):
                return f"column {at} looks more like ratings than column 2 does"
        if _describes_items(sample, 1, 2):
            return "column 2 is the same throughout each item"
    return None


def _describes_items(sample: pd.DataFrame, item: int, at: int, suspected: bool = False) -> bool:
    """Whether a column never differs between rows of one item, with enough rows to show it."""
    n_items = _n_distinct(sample, item)
    n_repeats = min(len(sample), SAMPLE_ROWS) - n_items
    is_varied = n_repeats >= _ENOUGH_REPEATS and _n_distinct(sample, at) > MOST_STARS
    is_shown = is_varied or (suspected and n_repeats >= 5)
    return is_shown and _n_distinct(sample, item, at) == n_items


def _is_unlike_ids(sample: pd.DataFrame, at: int, numbers: Doubles) -> bool:
    """Ratings taken for ids make pairs repeat. A handful of real ids are sorted, or much used."""
    n_pairs = _n_distinct(sample, 0, 1)
    is_sparse = n_pairs < 0.5 * _n_distinct(sample, 0) * _n_distinct(sample, 1)
    repeats = n_pairs < 0.9 * _n_distinct(sample, 1 - at, 2)
    is_small_table = _is_like_stars(to_numbers(first_cells(sample, 1 - at)))
    return repeats or (is_sparse and not is_small_table and bool((np.diff(numbers) < 0).any()))


def _n_distinct(sample: pd.DataFrame, *columns: int) -> int:
    cells = (map(str, sample.iloc[:SAMPLE_ROWS, at]) for at in columns)
    return len(set(zip(*cells, strict=True)))


def _is_like_stars(numbers: Doubles) -> bool:
    known = numbers[~np.isnan(numbers)]
    return len(known) > 0 and 0 <= known.min() < known.max() <= MOST_STARS
