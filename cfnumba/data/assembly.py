"""From columns whose roles are known to rows of ratings or clicks: the same for every source."""

import re
from typing import Any

import numpy as np
import pandas as pd

from cfnumba.arrays import UNKNOWN, Codes, Flags, Floats
from cfnumba.data.columns.cells import is_missing
from cfnumba.data.columns.dates import read_times
from cfnumba.data.columns.names import listing
from cfnumba.data.columns.options import Options
from cfnumba.data.duplicates import R, merge_duplicates
from cfnumba.data.ids import Vocabulary, factorize_ids, id_text
from cfnumba.data.times import pack_times
from cfnumba.data.values import Place, check_ratings, quoted, resolve_scale, row_number, to_values
from cfnumba.errors import DataError, notify

ONE_USER = "me"

_UNDOING = re.compile("return|refund|cancel|remove|dislike|unlike|thumbs.?down")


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
    amounts = _amounts(columns, options, place) if scale is None or options.weighs else None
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
    rows = kind(users, items, user_codes, item_codes, values, scale, times, problem)
    if not kept.all():
        rows, amounts = rows[kept], None if amounts is None else amounts[kept]
    rows = merge_duplicates(
        rows, options.duplicates, amounts, lambda row: place(int(np.flatnonzero(kept)[row]))
    )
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


def _amounts(columns: dict[str, Any], options: Options, place: Place) -> Floats | None:
    """What each row adds to its pair's weight: its quantity, or 1, times its event's weight."""
    amounts = None
    if "weight" in columns:
        amounts = np.nan_to_num(to_values(columns.pop("weight"), "weight"), nan=1)
    if "event" not in columns:
        return amounts
    codes, distinct = pd.factorize(columns.pop("event"), use_na_sentinel=False)
    events = ["" if pd.isna(event) else id_text(event).casefold() for event in distinct]
    if options.event_weights:
        weights = {id_text(name).casefold(): n for name, n in options.event_weights.items()}
        if unknown := [event for event in events if event not in weights]:
            row = int(np.argmax(codes == events.index(unknown[0])))
            raise DataError(
                f"{place(row)} has the event {quoted(unknown[0])}, which has no weight. Add each "
                f"of ({listing(unknown)}) to event_weights= (--event-weights); 0 leaves it out."
            )
    else:
        weights = {event: -1 if _UNDOING.match(event) else 1 for event in events}
        if len(events) > 1:
            shown = quoted(",".join(f"{event}={weight}" for event, weight in weights.items()))
            notify(f"The events weigh {shown}. For others, set event_weights= (--event-weights).")
        if min(weights.values(), default=1) == 1:
            return amounts
    factors = np.array([weights[event] for event in events], dtype=np.float32)[codes]
    # A refund takes away, whether or not its quantity has a minus sign.
    return factors if amounts is None else factors * np.where(factors < 0, abs(amounts), amounts)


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
