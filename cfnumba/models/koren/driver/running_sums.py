"""Training an `ItemSum` in O(ratings × factors), where its literal rule costs |N(u)| a rating.

While one user's n ratings are visited, every v_j of theirs gets the same affine map. So the rule
is applied only to the sum z, whose own weight is a = Σ weight_j². With κ = 1 − γλ, a vector of
weight 1 would meanwhile have gained G = (z − κⁿ z₀) / a. After the wave,

    v_j = κⁿ v_j + weight_j G.

This is an identity. The one departure from the sequential rule is that all the users of a wave
read v as it was before the wave.
"""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from numba import prange, uint32

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.jit.compiling import inlined, kernel
from cfnumba.jit.simd import aligned_zeros
from cfnumba.jit.sparse import Indices, Rows
from cfnumba.jit.structs import Constants, Vectors, moved_to
from cfnumba.models.koren.driver.batch import Inputs, TrainingBatch
from cfnumba.models.koren.driver.formula import Formula
from cfnumba.models.koren.driver.interface import ItemSum, UserVector, Vector, prepared
from cfnumba.models.koren.driver.schedule import (
    Schedule,
    all_rows,
    first_slot,
    group_met,
    rated_rows,
    users_of,
)
from cfnumba.models.koren.driver.stopwatch import CLOSE, GATHER, OPEN

_NO_VALUES = np.empty(0, dtype=np.float32)
_NEGLIGIBLE = 1e-20
"""As good as 0, and well above the denormal numbers, which are slow."""


@inlined
def _mix(keep: float, target: Vectors, row: int, weight: float, source: Vectors, j: int) -> None:
    column = 0
    while column < target.matrix.shape[1]:
        lanes = moved_to(target, column)
        lanes[row] = keep * lanes[row] + weight * moved_to(source, column)[j]
        column = target.after(column)


@inlined
def _clear(target: Vectors, row: int) -> None:
    column = 0
    while column < target.matrix.shape[1]:
        moved_to(target, column)[row] = target.zero()
        column = target.after(column)


class RunningSum(UserVector):
    """What stands for an `ItemSum` in training."""

    _: KW_ONLY
    term: Any
    v: Any
    z: Any
    G: Any
    """It holds z₀ until the user's last cell is done."""
    norms: Floats
    """|S|^-½, by user."""
    values: Floats
    """a_uj by row, or empty if all are 1."""
    gains: Constants
    """a, by user."""
    n_ratings: Constants
    κ: float = prepared()
    powers: Constants = prepared()
    """κ⁰, κ¹, κ², ..."""

    @np.errstate(over="ignore")
    def take_step(self, γ: float) -> None:
        self.term.γ = γ
        self.κ = float(np.float32(self.term.rule(1.0, 0, 0, 0)))
        powers = self.κ ** np.arange(self.n_ratings.values.max() + 1)
        powers[np.abs(powers) < _NEGLIGIBLE] = 0
        self.powers = Constants(powers.astype(np.float32))

    def class_name(self) -> str:
        return self.term.class_name()

    def vector(self, u: int, row: int) -> Vector:
        return self.z[u]

    def update(self, u: int, row: int, e: float, q_i: Vector) -> None:
        self.z[u] = self.κ * self.z[u] + self.gains[u] * self._step(e) * q_i

    def _step(self, e: float) -> float:
        """The multiple of q_i that the rule adds to a vector of weight 1."""
        return self.term.rule(np.float32(0), np.float32(1), e, np.float32(1))

    def _run_phase(self, schedule: Schedule, group: int, block: int, phase: int) -> None:
        if phase == GATHER:
            self._gather(schedule, group, block)
        elif phase == OPEN:
            for u in users_of(schedule, group):
                self._open(u)
        elif phase == CLOSE:
            for u in users_of(schedule, group):
                self._close(u)
                _clear(self.z, u)  # For the next epoch to gather into.
        else:
            self._scatter(schedule, group, block)

    def _gather(self, schedule: Schedule, group: int, block: int) -> None:
        """Add a block's part to a group's z."""
        first = first_slot(schedule, group)
        for row in all_rows(schedule, group, block):
            u, j = uint32(first + schedule.local_users[row]), schedule.items[row]
            weight = self._weight(u, row)
            if not np.isnan(weight):
                _mix(1, self.z, u, weight, self.v, j)

    def _open(self, u: int) -> None:
        _mix(0, self.G, u, 1, self.z, u)

    def _close(self, u: int) -> None:
        share: Any = np.float32(1) / max(self.gains[u], np.float32(_NEGLIGIBLE))
        _mix(-share * self.powers[self.n_ratings[u]], self.G, u, share, self.z, u)

    def _scatter(self, schedule: Schedule, group: int, block: int) -> None:
        """Pass a group's G on to a block's v."""
        first = first_slot(schedule, group)
        for row in all_rows(schedule, group, block):
            u, j = uint32(first + schedule.local_users[row]), schedule.items[row]
            weight = self._weight(u, row)
            if not np.isnan(weight):
                _mix(self.powers[self.n_ratings[u]], self.v, j, weight, self.G, u)
                self._settle(j, first)

    def _weight(self, u: int, row: int) -> float:
        return self.norms[u] * self.values[row] if len(self.values) else self.norms[u]

    def _settle(self, j: int, wave: int) -> None:
        """Finish v_j, once a user's G has reached it."""


class RunningSumWithoutOwn(RunningSum):
    """With `leave_own_out`. At the user's turn t, their own item's v_i has become κᵗ v_i + own G.

    That is taken out of z, and the step that this rating must not give v_i is noted in `owed`.
    """

    _: KW_ONLY
    items: Constants
    turns: Constants
    """How many of the user's ratings come before each row."""
    own: Constants
    """Each row's weight in its user's sum, or 0."""
    owed: Any
    settled_in: Codes = prepared()
    """The wave in which each item's debt was last paid."""

    def take_step(self, γ: float) -> None:
        super().take_step(γ)
        self.settled_in = np.full(len(self.v.matrix), UNKNOWN, dtype=np.int32)

    def vector(self, u: int, row: int) -> Vector:
        own, decay = self.own[row], self.powers[self.turns[row]]
        return self.z[u] - own * (decay * self.v[self.items[row]] + own * self.G[u])

    def update(self, u: int, row: int, e: float, q_i: Vector) -> None:
        own, i, z, G = self.own[row], self.items[row], self.z[u], self.G[u]
        decay = self.powers[uint32(self.n_ratings[u] - self.turns[row] - uint32(1))]
        gain, step = self.gains[u] - own * own, self._step(e) * q_i
        self.owed[i] += own * decay * step
        self.z[u] = self.κ * z + gain * step
        self.G[u] = self.κ * G + step

    def _open(self, u: int) -> None:
        """Each rating needs G as it stands, so `update` builds it from zero."""
        _clear(self.G, u)

    def _close(self, u: int) -> None:
        pass

    def _settle(self, j: int, wave: int) -> None:
        if self.settled_in[j] != wave:
            self.settled_in[j] = wave
            _mix(1, self.v, j, -1, self.owed, j)
            _clear(self.owed, j)


def running_sum(term: ItemSum, batch: TrainingBatch) -> RunningSum:
    schedule, v = batch.schedule, getattr(term, term.summed())
    values, user_sizes = term.values(batch.model, slice(None)), np.diff(batch.inputs.rows.starts)
    if values is None and term.leave_own_out:
        values = np.ones(len(schedule.items), dtype=np.float32)
    values = _NO_VALUES if values is None else batch.by_row(values.astype(np.float32, copy=False))
    # z = Σ a v holds in any units, so those of z and v tell what a's are.
    declared = term.declared_weights()
    power = declared["z"].power - declared[term.summed()].power
    values *= np.float32(batch.inputs.stretch**power)
    sizes, squares = np.zeros((2, len(batch.users)))
    n_ratings = np.zeros(len(batch.users), dtype=np.uint32)
    turns = np.zeros(len(values) * term.leave_own_out, dtype=np.uint32)
    _count_rows(schedule, values, sizes, squares, n_ratings, turns)
    sizes = np.maximum(sizes, 1)
    norms = (sizes**term.exponent).astype(np.float32)
    term.z[:] = 0
    shared: dict[str, Any] = {
        "γ": term.γ,
        "term": term.but(**dict.fromkeys(declared)),  # Each array costs time to compile.
        "v": Vectors.of(v),
        "z": Vectors.of(term.z),
        "G": Vectors.of(aligned_zeros(*term.z.shape)),
        "norms": norms,
        "values": values,
        "gains": Constants((squares * sizes ** (2 * term.exponent)).astype(np.float32)),
        "n_ratings": Constants(n_ratings),
    }
    if not term.leave_own_out:
        return RunningSum(**shared)
    own = batch.by_row(np.repeat(batch.from_slots(norms, ("users",), user_sizes.shape), user_sizes))
    own *= values
    return RunningSumWithoutOwn(
        **shared,
        items=Constants(schedule.items),
        turns=Constants(turns),
        own=Constants(np.nan_to_num(own, copy=False)),
        owed=Vectors.of(aligned_zeros(*v.shape)),
    )


@kernel
def _count_rows(
    schedule: Schedule,
    values: Floats,
    sizes: Any,
    squares: Any,
    n_ratings: Indices,
    turns: Indices,
) -> None:
    """Each user's |S|, Σ a_uj² and number of ratings, and each rating's turn among them."""
    for group in range(len(sizes) // schedule.group_size):
        for turn in range(schedule.n_blocks):
            block, first = group_met(group, turn, schedule.n_blocks), first_slot(schedule, group)
            for row in all_rows(schedule, group, block):
                value = values[row] if len(values) else 1.0
                if not np.isnan(value):
                    sizes[first + schedule.local_users[row]] += 1
                    squares[first + schedule.local_users[row]] += value * value
            for row in rated_rows(schedule, group, block):
                if len(turns):
                    turns[row] = n_ratings[first + schedule.local_users[row]]
                n_ratings[first + schedule.local_users[row]] += 1


def renew_sums(formula: Formula, inputs: Inputs, users: Codes) -> None:
    """Work out these users' z afresh, in the model's own arrays."""
    for term in formula.sums:
        declared, values = term.declared_weights(), term.values(inputs.model, slice(None))
        values = _NO_VALUES if values is None else values.astype(np.float32)
        v, z = (getattr(inputs.model, declared[name].name) for name in (term.summed(), "z"))
        _sum_vectors(inputs.rows._replace(values=values), users, term.exponent, v, z)


@kernel
def _sum_vectors(rows: Rows, users: Codes, exponent: float, v: Floats, z: Floats) -> None:
    for n in prange(len(users)):
        user = users[n]
        summed, size = z[user], 0
        for f in range(len(summed)):
            summed[f] = 0
        for entry in range(rows.starts[user], rows.starts[user + 1]):
            value = rows.values[entry] if len(rows.values) else np.float32(1)
            if not np.isnan(value):
                v_j, size = v[rows.columns[entry]], size + 1
                for f in range(len(summed)):
                    summed[f] += value * v_j[f]
        norm = np.float32(max(size, 1) ** exponent)
        for f in range(len(summed)):
            summed[f] *= norm


def summands(term: ItemSum, inputs: Inputs, user: int) -> tuple[Indices, Floats]:
    """A user's S, and each |S|^-½ a_uj v_j in the units of training."""
    starts, declared = inputs.rows.starts, term.declared_weights()
    entries = np.arange(starts[user], starts[user + 1]) if user != UNKNOWN else np.arange(0)
    given = term.values(inputs.model, entries) if len(entries) else None
    values = np.ones(len(entries)) if given is None else given
    inside = ~np.isnan(values)
    items = inputs.rows.columns[entries[inside]]
    scale = inputs.stretch ** declared["z"].power * max(len(items), 1) ** term.exponent
    v = getattr(inputs.model, declared[term.summed()].name)
    return items, scale * values[inside, np.newaxis] * v[items]
