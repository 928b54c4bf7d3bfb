"""Signs that a file which could be read would be misread."""

import re

import numpy as np
import pandas as pd

from cfnumba.arrays import Doubles
from cfnumba.data.columns import ROLES, Positions, option
from cfnumba.errors import DataError
from cfnumba.files.tables.cells import Cells
from cfnumba.files.tables.numbers import is_missing, is_number, to_numbers
from cfnumba.files.tables.table import quoted

_TOTAL = re.compile(
    r"(grand |sub)?totals?( ?[(:].*)?|(sum|average|avg|mean|count):?", re.IGNORECASE
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{4}")

_MOST_STARS = 10
_LARGEST_USUAL_RATING = 100
_YEAR_1973 = 1e8


def seems_a_grid(sample: pd.DataFrame) -> bool:
    """Whether every column after the first holds nothing but ratings."""
    cells = [cell for cell in sample.to_numpy()[:, 1:].flat if not is_missing(cell)]
    return bool(cells) and bool((np.abs(to_numbers(cells)) <= _LARGEST_USUAL_RATING).all())


def check_order(sample: pd.DataFrame, columns: Positions) -> None:
    """Refuse a file with no header whose columns don't look like user, item, rating and time."""
    if len(sample) and (sign := _sign_of_another_order(sample, columns)):
        raise DataError(
            f"There is no header, and the columns may not be {', '.join(columns)}: {sign}. The "
            f"first row is {quoted(', '.join(sample.iloc[0]))}. Give their positions, counting "
            f'from 0, with {", ".join(map(option, ROLES))}; "none" says that there is no such '
            "column. For a user × item grid, set grid=True (--grid)."
        )


def check_last_row(cells: Cells) -> None:
    """Refuse a row of totals, which would pass for one more user or item."""
    last = len(cells) - 1
    for role in "user", "item":
        text, codes = cells.text(role, last), cells.columns[role].codes
        if last > 0 and is_total(text) and np.count_nonzero(codes == codes[last]) == 1:
            raise totals_error(cells.place(last), text)


def is_total(label: str) -> bool:
    return _TOTAL.fullmatch(label) is not None


def totals_error(place: str, label: str) -> DataError:
    return DataError(
        f"{place} seems to hold totals, under {quoted(label)}. Remove them; or, if that is a real "
        "id, move it so that it does not come last."
    )


def _sign_of_another_order(sample: pd.DataFrame, columns: Positions) -> str | None:
    numbers = [to_numbers(list(column)) for column in sample.to_numpy().T]
    stars = [at for at, column in enumerate(numbers) if _is_like_stars(column)]
    if len(numbers) > len(ROLES) and seems_a_grid(sample) and len(stars) > len(numbers) - 2:
        return "every column after the first looks like ratings"
    for at in columns["user"], columns["item"]:
        if at in stars and (numbers[at] % 1 > 0).any():
            return f"column {at} holds fractions"
        if all(map(_DATE.match, sample.iloc[:, at])):
            return f"column {at} holds dates"
    if "rating" not in columns:
        return None
    rating = columns["rating"]
    if stars and stars[-1] > rating and _counts_rows(numbers[0]):
        return "column 0 counts the rows"
    return None if rating in stars else _sign_against_ratings(sample, columns, stars)


def _sign_against_ratings(sample: pd.DataFrame, columns: Positions, stars: list[int]) -> str | None:
    user, item, rating = columns["user"], columns["item"], columns["rating"]
    cells = [cell for cell in sample.iloc[:, rating] if not is_missing(cell)]
    values = to_numbers([cell for cell in cells if is_number(cell)])
    if len(values) == 0:
        return f"column {rating} holds no numbers" if len(cells) > 1 else None
    if values.min() >= _YEAR_1973:
        return f"column {rating} looks like times or ids"
    if np.median(values) <= _MOST_STARS:
        return None
    for at in stars:
        if (
            at not in (user, item)
            or values.min() > _LARGEST_USUAL_RATING
            or _is_unlike_ids(sample, at, other=user + item - at, rating=rating)
        ):
            return f"column {at} looks more like ratings than column {rating} does"
    return None


def _is_unlike_ids(sample: pd.DataFrame, at: int, other: int, rating: int) -> bool:
    """Ratings taken for ids make pairs repeat. A handful of real ids are sorted, or much used."""
    n_pairs = _n_distinct(sample, at, other)
    if n_pairs < 0.9 * _n_distinct(sample, other, rating):
        return True
    is_sparse = n_pairs < 0.5 * _n_distinct(sample, at) * _n_distinct(sample, other)
    return is_sparse and bool((np.diff(to_numbers(list(sample.iloc[:, at]))) < 0).any())


def _is_like_stars(column: Doubles) -> bool:
    known = column[~np.isnan(column)]
    return len(known) > 0 and 0 <= known.min() < known.max() <= _MOST_STARS


def _counts_rows(column: Doubles) -> bool:
    return len(column) >= 5 and column[0] in (0, 1) and bool((np.diff(column) == 1).all())


def _n_distinct(sample: pd.DataFrame, *columns: int) -> int:
    return len(sample.iloc[:, list(columns)].drop_duplicates())
