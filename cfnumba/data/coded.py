"""The arrays behind `Ratings`, and the taking of rows from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from cfnumba.arrays import Codes, Floats, Integers
from cfnumba.data.ids import Vocabulary
from cfnumba.data.values import LARGEST_RATING, Scale
from cfnumba.errors import DataError


@dataclass(frozen=True, eq=False, repr=False)
class CodedRows:
    """Rows with a code for each id, in the fields that `Ratings` explains. Every id has a row."""

    users: Vocabulary
    items: Vocabulary
    user_codes: Codes
    item_codes: Codes
    values: Floats
    scale: Scale | None
    times: Integers | None = None
    time_problem: str | None = None
    synthetic: bool = False
    weights: Floats | None = None

    def __post_init__(self) -> None:
        # Kernels index with these codes unchecked, so they are checked once and then locked.
        for codes, ids in (self.user_codes, self.users), (self.item_codes, self.items):
            in_range = len(codes) == 0 or 0 <= codes.min() <= codes.max() < len(ids)
            if not in_range or len(codes) != len(self):
                raise DataError("The codes don't match the ids. Use Ratings.from_arrays.")
        if any(each is not None and len(each) != len(self) for each in (self.times, self.weights)):
            raise DataError("The times or weights don't match the rows. Use Ratings.from_arrays.")
        if (self.values > LARGEST_RATING).any() or (self.values < -LARGEST_RATING).any():
            raise DataError("A rating is out of range. Use Ratings.from_arrays, which names it.")
        if self.weights is not None and not ((self.weights > 0) & (self.weights < np.inf)).all():
            raise DataError("A weight is not positive and finite. Use Ratings.from_arrays.")
        self.__setstate__({})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for column in self.user_codes, self.item_codes, self.values, self.weights:
            if column is not None:
                column.flags.writeable = False

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Self:
        """The rows at some positions, or under a slice or mask. They inherit the scale."""
        if isinstance(rows, tuple) and rows[1:] in ((...,), (slice(None),)):
            rows = rows[0]  # scikit-learn writes ratings[rows, ...]
        if isinstance(rows, tuple | str):
            raise DataError("Ratings are indexed by row alone. For a column, use to_frame().")
        if not isinstance(rows, slice):
            rows = np.atleast_1d(rows) if np.size(rows) else slice(0)
        users, user_codes = self.users.compacted(np.ascontiguousarray(self.user_codes[rows]))
        items, item_codes = self.items.compacted(np.ascontiguousarray(self.item_codes[rows]))
        return replace(
            self,
            users=users,
            items=items,
            user_codes=user_codes,
            item_codes=item_codes,
            values=np.ascontiguousarray(self.values[rows]),
            times=None if self.times is None else self.times[rows],
            weights=None if self.weights is None else np.ascontiguousarray(self.weights[rows]),
        )

    @property
    def n_users(self) -> int:
        """The number of distinct users."""
        return len(self.users)

    @property
    def n_items(self) -> int:
        """The number of distinct items."""
        return len(self.items)

    @cached_property
    def n_implicit(self) -> int:
        """The number of rows with no rating."""
        return int(np.count_nonzero(np.isnan(self.values)))

    @property
    def n_ratings(self) -> int:
        """The number of rows with a rating: 0 in a click log."""
        return len(self) - self.n_implicit
