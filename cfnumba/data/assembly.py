"""From columns whose roles are known to rows of ratings or clicks: the same for every source."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cfnumba.arrays import UNKNOWN, Codes, Flags, Floats
from cfnumba.data.coded import CodedRows, R
from cfnumba.data.columns.cells import is_missing
from cfnumba.data.columns.dates import read_times
from cfnumba.data.columns.events import read_events
from cfnumba.data.columns.options import Options
from cfnumba.data.events import Events, repeated_rows
from cfnumba.data.ids import Vocabulary, factorize_ids, id_text
from cfnumba.data.times import pack_times
from cfnumba.data.values import Place, check_ratings, resolve_scale, row_number, to_values
from cfnumba.errors import DataError, notify

ONE_USER = "me"


def assemble(
    kind: type[R],
    columns: dict[str, Any],
    options: Options,
    place: Place = row_number,
    if_counts: str = "",
) -> R:
    """Rows from `columns` by role, which is emptied on the way so as to free their memory.

    `if_counts` is as in `check_ratings`.
    """
    alone = "user" not in columns
    items, item_codes = factorize_ids(columns.pop("item"), "item")
    n_rows = len(item_codes)
    users, user_codes = factorize_ids(columns.pop("user", [ONE_USER] * alone * n_rows), "user")
    values = np.full(n_rows, np.nan, np.float32)
    values = to_values(columns.pop("rating")) if "rating" in columns else values
    lengths = {"user": len(user_codes), "item": n_rows, "rating": len(values)}
    lengths |= {role: len(column) for role, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"The columns must be equally long, but their lengths are {lengths}.")
    if "edition" in columns:
        items, item_codes = _with_editions(items, item_codes, columns.pop("edition"), always=alone)
    if options.unrated is not None:
        values[values == np.float32(options.unrated)] = np.nan
    kept = ~np.isnan(values) if options.grid else np.ones(n_rows, dtype=bool)
    scale = resolve_scale(values, options.scale, place)
    if scale and options.scale is None and not options.pairs_only:
        are_ones = scale == (1, 1) and np.count_nonzero(values == 1) >= options.fewest_ones
        if are_ones and len(users) > 1:
            notify("Every rating is 1, so this is a click log. If they are ratings, give scale=.")
            values[:], scale = np.nan, None
        check_ratings(values, place, if_counts)
    for role, codes in ("user", user_codes), ("item", item_codes):
        kept &= ~_without_id(role, kept & (codes == UNKNOWN), values, options, place)
        np.maximum(codes, 0, out=codes)
    events = Events(user_codes, item_codes, values)
    if scale is None or options.weighs:
        events = _weighed(events, columns, options, place)
    times = problem = None
    try:
        if "time" in columns:
            times = pack_times(read_times(columns.pop("time"), options.date_format, place))
    except DataError as error:
        if options.date_format is not None:
            raise
        problem = str(error)
    if not kept.any() and (n_rows or options.grid):
        raise DataError("No row has a user, an item and, in a grid, a rating.")
    if events.weights is not None:
        kept &= events.weights != 0
        if not (kept.any() or options.may_be_empty):
            raise DataError("Every row counts for nothing. Check the weights.")
    events = events._replace(times=times)
    rows = kind(users, items, user_codes, item_codes, values, scale, times, problem)
    if not kept.all():
        events = events.select(kept)
    if options.duplicates == "error":
        _refuse_repeats(events, rows, lambda row: place(int(np.flatnonzero(kept)[row])))
    rows = replace(rows, event_weights=options.event_weights, duplicates=options.duplicates)
    rows = rows.with_events(events)
    _tell_of_merging(rows, n_events=len(events.users))
    if rows.n_ratings and rows.n_implicit and not options.pairs_only:
        notify(f"Found no rating in {rows.n_implicit:,} of the rows: they are implicit feedback.")
    if options.grid and len(rows) == len(users) * len(items) and (rows.values == 0).any():
        notify("No cell is empty, and 0 is read as a rating. If it is none, set unrated=0.")
    return rows


def _without_id(role: str, absent: Flags, values: Floats, options: Options, place: Place) -> Flags:
    """A log's rows with no id, such as a guest's, are left out. No rating may be lost that way."""
    if absent.any():
        vital = absent & (options.pairs_only or absent.all() or ~np.isnan(values))
        if vital[row := int(vital.argmax())]:
            rating = "" if np.isnan(values[row]) else f" for its rating of {values[row]:g}"
            raise DataError(f"{place(row)} has no {role}{rating}. Fill it in, or remove the row.")
        first = place(int(absent.argmax())).lower()
        notify(f"Left out {absent.sum():,} rows with no {role}, such as {first}.")
    return absent


def _weighed(events: Events, columns: dict[str, Any], options: Options, place: Place) -> Events:
    """Where the events' weights are guessed, a model may know better, so their names are kept."""
    quantities = columns.get("weight")
    weights, kinds = read_events(columns, options, place)
    if kinds is None or options.event_weights or options.fitted_event_weights:
        return events._replace(weights=weights)
    if quantities is not None:
        quantities = np.nan_to_num(to_values(quantities, "weight"), nan=1)
    return events._replace(weights=weights, kinds=kinds, quantities=quantities)


def _refuse_repeats(events: Events, rows: CodedRows, place: Place) -> None:
    if len(repeats := repeated_rows(events)):
        users, items = events.users[repeats], events.items[repeats]
        first, second = repeats[(users == users[0]) & (items == items[0])][:2].tolist()
        raise DataError(
            f"{place(second)} repeats the user {rows.users.labels.item(users[0])!r} and the item "
            f"{rows.items.labels.item(items[0])!r} of {place(first).lower()}. Remove one, or set "
            'duplicates= (--duplicates) to "last" or "mean".'
        )


def _tell_of_merging(rows: CodedRows, n_events: int) -> None:
    n_merged = n_events - len(rows)
    n_unliked = 0
    if n_merged and rows.events is not None:
        unliked = rows.events.select(rows.events.entries == UNKNOWN)
        n_unliked = len(np.unique(unliked.users.astype(np.int64) * rows.n_items + unliked.items))
    if rows.scale is None:
        fate = "they add up to the pair's weight."
    elif rows.duplicates == "mean":
        fate = "kept their mean."
    elif rows.time_problem:
        fate = f"kept the last row of each, as the times can't be used. {rows.time_problem}"
    else:
        fate = "kept the latest of each."
    if n_merged > n_unliked:
        notify(f"{n_merged - n_unliked:,} rows repeat a user and item; {fate}")
    if n_unliked:
        notify(
            f"{n_unliked:,} pairs have a weight of 0 or less, as on a return. They count as seen, "
            "and not as liked."
        )


def _with_editions(
    titles: Vocabulary, codes: Codes, editions: Any, always: bool
) -> tuple[Vocabulary, Codes]:
    """Put the year or the author after each title that has several: "Dune (1984)"."""
    marks, distinct = pd.factorize(editions)
    texts = [id_text(each).removesuffix(".0") for each in distinct]
    endings = ["" if is_missing(text) else f" ({text})" for text in texts] + [""]
    rows, works = pd.factorize(codes.astype(np.int64) * len(endings) + marks % len(endings))
    title_of, ending_of = np.divmod(works, len(endings))
    is_marked = np.array(endings, dtype=object)[ending_of].astype(bool) & (title_of != UNKNOWN)
    shared = np.bincount(title_of[is_marked], minlength=len(titles)) > 1
    repeated = np.bincount(codes[codes != UNKNOWN], minlength=len(titles)) > 1
    # If most titles have several, it is the year of the rating or the author of the review.
    if not is_marked.any() or not (always or 0 < shared.sum() <= max(repeated.sum() / 2, 2)):
        return titles, codes
    names = np.array([*titles.labels.tolist(), None], dtype=object)[title_of]
    for work in (renamed := np.flatnonzero(is_marked & (always | shared[title_of]))):
        ending = endings[ending_of[work]]
        names[work] = str(names[work]).removesuffix(ending) + ending
    if not always:
        notify(f"{shared.sum():,} titles are shared, and told apart as in {names[renamed[0]]!r}.")
    items, codes = factorize_ids(names, "item")
    return items, codes[rows]
