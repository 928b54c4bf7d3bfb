"""What the driver is given, and the rows in hand, numbered as the kernels see them."""

from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats, Integers
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.errors import ParameterError
from cfnumba.jit.simd import aligned_zeros
from cfnumba.jit.sorting import gather
from cfnumba.jit.sparse import Indices, Rows
from cfnumba.jit.structs import Vectors
from cfnumba.jit.threads import thread_count
from cfnumba.models.koren.driver.match_finder import (
    MatchFinder,
    find_matches,
    store_matches,
    take_in_hand,
)
from cfnumba.models.koren.driver.matches import Matches, Neighborhood, StoredMatches
from cfnumba.models.koren.driver.schedule import Schedule

Axes = tuple[str | int, ...]


class TermModel(Protocol):
    """A model as its terms see it: its parameters, and what it has learned so far."""

    feedback_: Feedback
    item_counts_: Integers

    def setting(self, name: str) -> Any: ...
    def get_params(self, deep: bool = True) -> dict[str, Any]: ...
    def __getattr__(self, name: str) -> Any: ...


class Inputs(NamedTuple):
    """The data that terms are trained on and score from."""

    model: TermModel
    """It holds the fitted weights, and is handed to the terms' hooks."""
    rows: Rows
    """By user. An entry whose value is NaN is in N(u), and is not trained on."""
    sizes: dict[str, int]
    """Of each axis that weights may have."""
    stretch: float = 1.0
    """Training's units are this many times the ratings'."""
    times: Doubles | None = None
    neighborhood: Neighborhood | None = None

    def shape(self, name: str, axes: Axes) -> tuple[int, ...]:
        for axis in axes:
            if isinstance(axis, str) and axis not in self.sizes:
                known = ", ".join(self.sizes)
                raise ParameterError(f"{name} has the axis {axis!r}. Use a size, or: {known}.")
        return tuple(int(self.sizes[axis] if isinstance(axis, str) else axis) for axis in axes)

    def pairs(self, entries: Integers) -> Pairs:
        users = np.searchsorted(self.rows.starts, entries, side="right").astype(np.int32) - 1
        times = None if self.times is None else self.times[entries]
        return Pairs(users, self.rows.columns[entries].view(np.int32), times)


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

    inputs: Inputs
    pairs: Pairs
    users: Codes
    items: Codes
    items_in_turn = False
    """Whether each item's rows come together."""
    for_kernels = True
    """Whether rows of factors are padded to whole registers."""
    found_matches: StoredMatches | MatchFinder | None = None

    @property
    def model(self) -> TermModel:
        return self.inputs.model

    def matches(self) -> Matches:
        """For each row, the user's items that are among the item's neighbours."""
        found = self.found_matches = self.found_matches or self._find_matches()
        return found.lists if isinstance(found, MatchFinder) else found

    def _find_matches(self) -> StoredMatches | MatchFinder:
        return self._finder(thread_count())

    def _finder(self, n_workers: int) -> MatchFinder:
        if (neighborhood := self.inputs.neighborhood) is None:
            raise ParameterError(
                f"{type(self.model).__name__} finds no neighbours for its terms to read. "
                "Derive it from GlobalNeighborhood or Integrated."
            )
        slots, stretch = (self.users, self.items), self.inputs.stretch
        return find_matches(
            neighborhood, stretch, *slots, n_workers, items_in_turn=self.items_in_turn
        )

    def in_slots(self, array: NDArray[Any], axes: Axes, power: float = 0) -> Floats:
        """A copy of some weights in the units of training, in which an unknown id finds zeros."""
        codes = self._codes_along(axes[0], len(array))
        placed = array.take(codes, axis=0)
        placed[codes == UNKNOWN] = 0
        placed *= self.inputs.stretch**power
        if axes[-1] != "factors" or not self.for_kernels:
            return placed
        padded = aligned_zeros(len(codes), Vectors.width_for(array.shape[1]))
        padded[:, : array.shape[1]] = placed
        return padded

    def from_slots(self, placed: Floats, axes: Axes, shape: tuple[int, ...]) -> Floats:
        """A copy of some weights in the order of the codes, which must all have a slot."""
        codes = self._codes_along(axes[0], shape[0])
        slots = np.argsort(codes)[len(codes) - shape[0] :]
        return placed[slots, ..., : shape[-1]] if axes[-1] == "factors" else placed[slots]

    def _codes_along(self, axis: str | int, size: int) -> Codes:
        if axis in ("users", "items"):
            return self.users if axis == "users" else self.items
        return np.append(np.arange(size, dtype=np.int32), np.int32(UNKNOWN))


class Slots(NamedTuple):
    """Where a batch keeps the weights of its users, or of its items."""

    codes: Codes
    of_row: Indices

    @classmethod
    def by_row(cls, codes: Codes) -> "Slots":
        return cls(codes, np.arange(len(codes), dtype=np.uint32))

    @classmethod
    def for_all(cls, codes: Codes, n_codes: int) -> "Slots":
        return cls(np.arange(UNKNOWN, n_codes, dtype=np.int32), (codes + 1).astype(np.uint32))

    @classmethod
    def distinct(cls, codes: Codes, n_codes: int) -> "Slots":
        if len(codes) < n_codes // 16:  # A sort is then quicker than a pass over all the codes.
            distinct = np.unique(codes)
            return cls(distinct, distinct.searchsorted(codes).astype(np.uint32))
        present = np.zeros(n_codes + 1, dtype=bool)
        present[codes + 1] = True
        slots = np.cumsum(present, dtype=np.uint32) - np.uint32(1)
        return cls(np.flatnonzero(present).astype(np.int32) - 1, slots[codes + 1])


class PairBatch(Batch):
    """Any pairs."""

    def __init__(self, inputs: Inputs, pairs: Pairs, users: Slots, items: Slots) -> None:
        self.inputs, self.pairs = inputs, pairs
        (self.users, self.u), (self.items, self.i) = users, items

    @classmethod
    def of(cls, inputs: Inputs, pairs: Pairs, *, for_all: bool) -> "PairBatch":
        """Unless it is `for_all`, only their own users and items get slots."""
        slots, sizes = Slots.for_all if for_all else Slots.distinct, inputs.sizes
        users, items = slots(pairs.users, sizes["users"]), slots(pairs.items, sizes["items"])
        return cls(inputs, pairs, users, items)

    def indices(self, row: int) -> tuple[int, int, int]:
        """A term's arguments for a row, whose matches are then in hand, to call it from Python."""
        indices = int(self.u[row]), int(self.i[row]), row
        if self.found_matches is not None:
            take_in_hand(self.found_matches.compiled(), *indices[:2])
        return indices


class TrainingBatch(Batch):
    """All the entries, in the order of a schedule."""

    def __init__(self, inputs: Inputs, schedule: Schedule, entries: Indices) -> None:
        self.inputs, self.schedule, self.entries = inputs, schedule, entries
        self.users, self.items = schedule.slot_users, schedule.slot_items

    def by_row(self, values: NDArray[Any]) -> NDArray[Any]:
        """A value for each entry, as a value for each row."""
        return gather(values, self.entries)

    @cached_property
    def pairs(self) -> Pairs:  # type: ignore[override]
        starts, items, _ = self.inputs.rows
        users = np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))
        return Pairs(users, items.view(np.int32), self.inputs.times).select(self.entries)

    def release_rows(self) -> None:
        """Free what only preparing needs: at 100 million rows it is hundreds of megabytes."""
        del self.entries
        vars(self).pop("pairs", None)

    def _find_matches(self) -> StoredMatches | MatchFinder:
        return store_matches(self._finder(self.schedule.n_blocks), self.schedule)
