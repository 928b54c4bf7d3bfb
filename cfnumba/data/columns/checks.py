"""Signs that a table which could be read would be misread."""

import re

import numpy as np
import pandas as pd

from cfnumba.arrays import Doubles
from cfnumba.data.columns.cells import DATE, SAMPLE_ROWS, first_cells, is_number, to_numbers
from cfnumba.data.columns.names import option, plain_name, role_of
from cfnumba.data.values import ENOUGH_TO_JUDGE, MOST_POINTS, MOST_STARS
from cfnumba.errors import DataError

_YEAR_1973 = 1e8
_ENOUGH_REPEATS = 50
_TOTAL = re.compile(r"(?i)(grand |sub)?totals?( ?[(:].*)?|(sum|average|avg|mean|count):?")
_MARK = re.compile(
    r"(?i)[\d.,]+ ?(/ ?(5|10|100)|%|stars?)|[*★☆⭐½]+|(dis)?liked?|thumbs.?(up|down)"
)
_TRUTH = re.compile("(?i)true|false")

# Words in the names of columns.
_OPINION = re.compile("rating|score|stars|grade|like|recommend|vote|label")
_OF_A_LOG = re.compile("order|invoice|price|transaction|cart|basket|purchase|sales|session")
_NO_OPINION = re.compile(
    f"{_OF_A_LOG.pattern}|amount|cost|revenue|discount|categor|itude|zone|id$|code$"
    "|^(index.*|row|level.|age|(date)?(hour|minute|day|week(no|day)?|month|year))$"
)


def refuse_totals(label: object, place: str) -> None:
    """For the last row or column, whose totals would pass for one more user or item."""
    if _TOTAL.fullmatch(str(label)):
        raise DataError(
            f"{place} seems to hold totals, under {label!r}. Remove them; or, if that is a real "
            "id, move it so that it does not come last."
        )


def refuse_fact_about_items(sample: pd.DataFrame, item: int, role: str, at: int) -> None:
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


def refuse_unnamed_ratings(sample: pd.DataFrame, found: dict[str, int]) -> None:
    """A column that may hold ratings under an unusual name must not pass for clicks."""
    names = list(map(plain_name, sample.columns))
    is_log = bool({"weight", "event"} & found.keys()) or any(map(_OF_A_LOG.search, names))
    for at, name in sorted(enumerate(names), key=lambda column: not _OPINION.search(column[1])):
        is_opinion = _OPINION.search(name) and not name.endswith("id")
        is_index = at == 0 and name in ("", "unnamed")
        is_known = is_index or role_of(name) or _NO_OPINION.search(name)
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


def sign_of_another_order(sample: pd.DataFrame, guessed: dict[str, int]) -> str | None:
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
