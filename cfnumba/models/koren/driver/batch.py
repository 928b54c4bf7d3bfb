"""The rows that terms are about to train on or to score, numbered as the kernels see them."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.jit.simd import aligned_zeros
from cfnumba.jit.sorting import gather
from cfnumba.jit.sparse import Indices
from cfnumba.jit.structs import Vectors
from cfnumba.jit.threads import thread_count
from cfnumba.models.koren.driver.matches import (
    Matches,
    MatchFinder,
    find_matches,
    store_matches,
    take_in_hand,
)
from cfnumba.models.koren.driver.schedule import Order
from cfnumba.models.koren.driver.schedule_kernels import Schedule


class Batch:
    """What `Term.prepare` is given: the rows in hand, and the model that they belong to.

    Attributes
    ----------
    model
        The model, with its training data in `model.feedback_`.
    pairs
        The user's code, the item's code and the time of each `row`.
    users, items
        The code that each `u` and each `i` stands for, or `UNKNOWN`.

    Examples
    --------
    >>> import numpy as np
    >>> def prepare(self, batch: cf.Batch):
    ...     self.n_raters = np.append(batch.model.item_counts_, 0)[batch.items]  # by i
    """

    model: Any
    pairs: Pairs
    users: Codes
    items: Codes
    _matches: Matches | MatchFinder | None = None

    def matches(self) -> Matches:
        """For each row, the user's items that are among the item's neighbours."""
        if self._matches is None:
            self._matches = self._find_matches()
        return self._matches.lists if isinstance(self._matches, MatchFinder) else self._matches

    def _find_matches(self) -> Matches | MatchFinder:
        return find_matches(self.model, self.users, self.items, thread_count())

    def _in_slots(self, array: NDArray[Any], axes: tuple[Any, ...], factor: float = 1) -> Floats:
        """A copy of some weights, times `factor`, in which an unknown id finds zeros."""
        codes = self._codes_along(axes[0], len(array))
        if axes[-1] == "factors":
            placed = aligned_zeros(len(codes), Vectors.width_for(array.shape[1]))
            placed[:, : array.shape[1]] = array[codes]
        else:
            placed = array[codes]
        placed[codes == UNKNOWN] = 0
        placed *= np.float32(factor)
        return placed

    def _from_slots(self, placed: Floats, axes: tuple[Any, ...], shape: tuple[int, ...]) -> Floats:
        """A copy of some weights in the order of the codes."""
        codes = self._codes_along(axes[0], shape[0])
        slots = np.argsort(codes)[len(codes) - shape[0] :]
        return placed[slots, ..., : shape[-1]] if axes[-1] == "factors" else placed[slots]

    def _codes_along(self, axis: Any, size: int) -> Codes:
        if axis in ("users", "items"):
            return getattr(self, axis)
        return np.append(np.arange(size, dtype=np.int32), np.int32(UNKNOWN))


class ScoringBatch(Batch):
    """Any pairs. Only their own users and items get slots, so a small batch is cheap."""

    def __init__(self, model: Any, pairs: Pairs) -> None:
        self.model, self.pairs = model, pairs
        self.users, self.u = _distinct(pairs.users, model.feedback_.n_users)
        self.items, self.i = _distinct(pairs.items, model.feedback_.n_items)

    def _in_slots(self, array: NDArray[Any], axes: tuple[Any, ...], factor: float = 1) -> Floats:
        """A list scores every item, and copying their w would take longer than one user's list."""
        codes = self._codes_along(axes[0], len(array))
        if axes[-1] == "factors" or not np.array_equal(codes, np.arange(len(array))):
            return super()._in_slots(array, axes, factor)
        return np.ascontiguousarray(array if factor == 1 else array * np.float32(factor))

    def indices(self, row: int) -> tuple[int, int, int]:
        """A term's arguments for a row, whose matches are then in hand, to call it from Python."""
        indices = int(self.u[row]), int(self.i[row]), row
        if self._matches is not None:
            take_in_hand(self._matches.compiled(), *indices)
        return indices


def _distinct(codes: Codes, n_codes: int) -> tuple[Codes, Indices]:
    present = np.zeros(n_codes + 1, dtype=bool)
    present[codes + 1] = True
    slots = np.cumsum(present, dtype=np.uint32) - np.uint32(1)
    return np.flatnonzero(present).astype(np.int32) - 1, slots[codes + 1]


class TrainingBatch(Batch):
    """The model's own feedback, in the order of a schedule."""

    def __init__(self, model: Any, schedule: Schedule, entries: Indices, order: Order) -> None:
        self.model, self.schedule, self.entries, self.order = model, schedule, entries, order
        self.users, self.items = schedule.slot_users, schedule.slot_items

    def by_row(self, values: NDArray[Any]) -> NDArray[Any]:
        """A value for each entry of the feedback, as a value for each row."""
        return gather(values, self.entries)

    @cached_property
    def pairs(self) -> Pairs:  # type: ignore[override]
        return self.model.feedback_.pairs().select(self.entries)

    def release_rows(self) -> None:
        """Free what only preparing needs: at 100 million rows it is hundreds of megabytes."""
        del self.entries
        vars(self).pop("pairs", None)

    def _find_matches(self) -> Matches | MatchFinder:
        n_workers, by_item = self.schedule.n_blocks, self.order == "items in turn"
        found = find_matches(self.model, self.users, self.items, n_workers, items_in_turn=by_item)
        return store_matches(found, self.schedule)
