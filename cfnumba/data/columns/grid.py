"""A grid with users down the side and items along the top, or the other way round."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from cfnumba.arrays import Integers
from cfnumba.data.columns.cells import DATE, first_cells, to_numbers
from cfnumba.data.columns.names import has_names, locate, option, plain_name, refuse_totals, role_of
from cfnumba.data.columns.options import Options
from cfnumba.data.values import MOST_POINTS
from cfnumba.errors import DataError, notify

_MOST_JUDGED = 50


def grid_advice(sample: pd.DataFrame) -> str:
    """How to start an error about the columns, if they look like a grid's."""
    judged = range(1, min(sample.shape[1], _MOST_JUDGED))
    n_rated = sum(_holds_numbers(sample, at, MOST_POINTS) for at in judged)
    roles = list(map(role_of, sample.columns[:_MOST_JUDGED]))
    has_items = "item" in (roles if "user" in roles else roles[1:])
    if has_items or sample.empty or n_rated < max(2 if has_names(sample) else 3, len(judged) / 2):
        return ""
    user, item = (_choice(role, _side(sample)) for role in ("user", "item"))
    return (
        f"This looks like a user × item grid. If each row is a user, set grid=True (--grid) and "
        f"{user}. If each row is an item, set grid=True (--grid) and {item}. If it is no grid: "
    )


def unstack(grid: pd.DataFrame, options: Options) -> tuple[dict[str, Any], Integers]:
    """The filled cells as columns by role, and the row of the grid that each comes from."""
    names, side = list(grid.columns), _side(grid)
    if down := next((role for role in options.chosen if role in ("user", "item")), ""):
        at = locate(names, down, options.chosen[down])
        side = side if side[:1] == [at] else [] if at is None else [at]
    else:
        down = _role_down_the_side(grid, side)
    time = next(iter(_dated(grid)), None)
    if options.time is not None:
        time = locate(names, "time", options.time)
    others = {*side, time, 0 if side else None}
    rated = [at for at in range(len(names)) if at not in others and _holds_numbers(grid, at)]
    if not rated or len(grid) == 0:
        raise DataError("No column of the grid holds ratings. Leave out grid=True (--grid).")
    labels = (grid.iloc[:, side[0]] if side else grid.index).tolist()
    if len(side) > 1:
        labels = [
            " ".join(map(str, filter(pd.notna, row))) for row in grid.iloc[:, side].to_numpy()
        ]
    refuse_totals(names[rated[-1]], "The last column")
    refuse_totals(labels[-1], "The last row")
    filled = [np.flatnonzero(grid.iloc[:, at].notna()) for at in rated]
    cells = [np.asarray(grid.iloc[:, at])[rows] for at, rows in zip(rated, filled, strict=True)]
    order = np.argsort(rows := np.concatenate(filled), kind="stable")
    rows, tops = rows[order], np.repeat(np.arange(len(rated)), list(map(len, filled)))[order]
    columns = {
        down: _told_apart(labels).take(rows),
        "item" if down == "user" else "user": _told_apart([names[at] for at in rated]).take(tops),
        "rating": np.concatenate(cells)[order],
    }
    return columns | ({} if time is None else {"time": grid.iloc[rows, time]}), rows


def _side(grid: pd.DataFrame) -> list[int]:
    """The columns that name the rows: the first, or those after a form's timestamp.

    There are none if a frame's index names them.
    """
    corner = grid.iloc[:, :1]
    is_labels = any(map(role_of, corner)) or corner.select_dtypes("number").empty
    if grid.index.name is not None or grid.index.dtype.kind != "i" or not is_labels:
        return []
    if 0 not in _dated(grid):
        first = 0
    elif grid.shape[1] > 1 and not _holds_numbers(grid, 1, MOST_POINTS):
        first = 1
    else:
        return []
    following = [plain_name(name) for name in grid.columns[first + 1 : first + 2]]
    return [first, first + 1] if following in (["lastname"], ["surname"]) else [first]


def _choice(role: str, side: list[int]) -> str:
    return option(role, side[0] if side else "none")


def _dated(grid: pd.DataFrame) -> list[int]:
    cells = {at: first_cells(grid, at) for at in range(min(grid.shape[1], 3))}
    return [at for at, column in cells.items() if column and all(map(DATE.match, column))]


def _role_down_the_side(grid: pd.DataFrame, side: list[int]) -> str:
    names = grid.columns
    corner = role_of(names[side[0]] if side else grid.index.name)
    if corner in ("user", "item"):
        return corner
    top = role_of(re.sub(r"[\W\d_].*", "", str(names[-1])))  # as in "Rater 7"
    down, across = ("item", "user") if top == "user" else ("user", "item")
    notify(
        f"Took the grid's rows for {down}s, and its columns, such as {names[-1]!r}, for {across}s. "
        f"If it is the other way round, set {_choice(across, side)}."
    )
    return down


def _holds_numbers(grid: pd.DataFrame, at: int, largest: float = np.inf) -> bool:
    sizes = np.abs(to_numbers(first_cells(grid, at)))
    return bool(np.count_nonzero(sizes <= largest) >= len(sizes) / 2)


def _told_apart(labels: list[Any]) -> pd.Categorical:
    """Two rows or columns of one name are two people, or two items."""
    seen: Counter[Any] = Counter()
    distinct = []
    for label in labels:
        seen[label] += 1
        is_repeat = seen[label] > 1 and not pd.isna(label) and label != ""
        distinct.append(f"{label} #{seen[label]}" if is_repeat else label)
    if renamed := [new for old, new in zip(labels, distinct, strict=True) if new is not old]:
        notify(f"The grid repeats {len(renamed):,} names. They are kept apart, as {renamed[0]!r}.")
    codes, names = pd.factorize(np.array(distinct, dtype=object))
    return pd.Categorical.from_codes(codes, pd.Index(names, dtype=object))
