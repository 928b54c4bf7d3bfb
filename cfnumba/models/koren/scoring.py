"""A fitted model's scores and explanations, from the very terms that trained it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numba import int64, prange, uint64

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.jit.atomics import Reference, dereference, reference_to
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.sparse import Indices
from cfnumba.jit.threads import thread_count
from cfnumba.models.core.model import Contribution, Side
from cfnumba.models.core.vectors import VectorTable, paired_dots
from cfnumba.models.koren.driver.batch import Inputs, PairBatch, Slots
from cfnumba.models.koren.driver.formula import Formula, JoinedTerms, bind
from cfnumba.models.koren.driver.interface import AnyTerm, ItemSum, ItemVector, Term, UserVector
from cfnumba.models.koren.driver.running_sums import summands
from cfnumba.models.koren.neighborhood import NeighborSums, all_pairs
from cfnumba.models.koren.terms import ImplicitNeighbors, RatedNeighbors
from cfnumba.progress import batches


class Scorer:
    """The sum of a formula's terms, in the ratings' units. It keeps nothing that is any user's.

    If the terms are separable, apart from Koren's two over neighbours, a score is the user's offset
    plus the item's, plus the product of their vectors, plus `NeighborSums`. The items' side of that
    is laid out here, once. Any other formula is compiled, and scores pair by pair.
    """

    def __init__(self, formula: Formula, inputs: Inputs) -> None:
        self.formula = formula
        self._kept: dict[tuple[str, bool], Floats] = {}
        others = [term for term in formula.terms if not term.separable]
        self._neighbor_sums = _neighbor_sums(others, inputs)
        is_covered = not others or self._neighbor_sums is not None
        self._is_separable = is_covered and not formula.reaches_others
        self._numbers = [term for term in formula.numbers if term.separable]
        # What a term prepares may differ between a user's rows, as their time does.
        self._is_same_in_each_row = self._is_separable and all(
            type(term).prepare is AnyTerm.prepare for term in formula.terms if term.separable
        )
        if self._is_separable:
            items = np.arange(inputs.sizes["items"] + 1, dtype=np.int32)
            items[-1] = UNKNOWN
            self._item_vectors = self.vectors(inputs, "item", items)
            self._item_offsets = self.offsets(inputs, "item", items)
            self._item_offsets -= self._item_offsets[UNKNOWN]  # The users' offsets have that part.

    def rows(self, inputs: Inputs, users: Codes, offset: float) -> Floats:
        """Users × items, plus `offset`."""
        if not self._is_separable:
            scores = self.pairs(inputs, all_pairs(users, inputs.sizes["items"]))
            return scores.reshape(len(users), inputs.sizes["items"]) + offset
        vectors, offsets = self._user_side(inputs, users)
        scores = self._table.dots(vectors, offsets + offset)
        if self._neighbor_sums and inputs.neighborhood:
            self._neighbor_sums.add_for_rows(inputs.neighborhood.residuals, users, scores)
        return scores

    @cached_property
    def _table(self) -> VectorTable:
        return VectorTable(self._item_vectors[:-1], self._item_offsets[:-1])

    def pairs(self, inputs: Inputs, pairs: Pairs) -> Floats:
        score = self._from_both_sides if self._is_same_in_each_row else self._compiled
        per_call = 2**21  # This bounds the copies of the weights, and lets Ctrl-C through.
        if len(pairs.users) <= per_call:
            return score(inputs, pairs)
        scores = np.empty(len(pairs.users), dtype=np.float32)
        for part in batches("Predicting", len(scores), per_call):
            scores[part] = score(inputs, pairs.select(part))
        return scores

    def _from_both_sides(self, inputs: Inputs, pairs: Pairs) -> Floats:
        users, u = Slots.distinct(pairs.users, inputs.sizes["users"])
        vectors, offsets = self._user_side(inputs, users)
        slots = Pairs(u.view(np.int32), pairs.items % len(self._item_vectors))
        scores = paired_dots(vectors, self._item_vectors, slots)
        scores += offsets.take(u) + self._item_offsets.take(pairs.items)
        if self._neighbor_sums and inputs.neighborhood:
            self._neighbor_sums.add_for_pairs(inputs.neighborhood.residuals, pairs, scores)
        return scores

    def _compiled(self, inputs: Inputs, pairs: Pairs) -> Floats:
        in_turn = any(term.users_in_turn for term in self.formula.terms)
        order = np.argsort(pairs.users, kind="stable") if in_turn else slice(None)
        batch = PairBatch.of(inputs, pairs.select(order), for_all=self.formula.reaches_others)
        terms = JoinedTerms.of(self._bound(self.formula.terms, batch), batch)
        found, scores = np.empty((2, len(batch.u)), dtype=np.float32)
        n_workers = thread_count() if len(found) > 1000 else 1  # Fewer are done before one wakes.
        _score_rows(terms.compiled(), batch.u, batch.i, n_workers, found)
        scores[order] = found / np.float32(inputs.stretch)
        return scores

    def vectors(self, inputs: Inputs, side: Side, codes: Codes) -> Floats:
        """Some users' or items' whole vectors, in units whose products are ratings."""
        return self._vectors(self._one_sided(inputs, side, codes), side)

    def offsets(self, inputs: Inputs, side: Side, codes: Codes) -> Floats:
        """What the separable terms add to all the scores of some users or items."""
        return self._offsets(self._one_sided(inputs, side, codes))

    def _user_side(self, inputs: Inputs, users: Codes) -> tuple[Floats, Floats]:
        batch = self._one_sided(inputs, "user", users)
        return self._vectors(batch, "user"), self._offsets(batch)

    def _one_sided(self, inputs: Inputs, side: Side, codes: Codes) -> PairBatch:
        """These users with an unknown item, or these items with an unknown user."""
        nobody = np.full(len(codes), UNKNOWN, dtype=np.int32)
        pairs = Pairs(codes, nobody) if side == "user" else Pairs(nobody, codes)
        if self.formula.reaches_others:
            batch = PairBatch.of(inputs, pairs, for_all=True)
        else:
            slots = Slots.by_row(codes), Slots(nobody[:1], np.zeros(len(codes), dtype=np.uint32))
            batch = PairBatch(inputs, pairs, *(slots if side == "user" else slots[::-1]))
        batch.for_kernels = False
        return batch

    def _vectors(self, batch: PairBatch, side: Side) -> Floats:
        terms = self.formula.user_side if side == "user" else self.formula.item_side
        owners, rows = batch.u if side == "user" else batch.i, np.arange(len(batch.u))
        vectors = np.zeros((len(rows), batch.inputs.sizes.get("factors", 0)), dtype=np.float32)
        for term in self._bound(terms, batch):
            if term.separable:
                vectors += term.vector(owners, rows[:, np.newaxis])
            else:
                for row in rows:
                    vectors[row] += term.vector(owners[row], row)
        vectors *= batch.inputs.stretch**-0.5
        return vectors

    def _offsets(self, batch: PairBatch) -> Floats:
        rows, offsets = np.arange(len(batch.u)), np.zeros(len(batch.u), dtype=np.float32)
        for term in self._bound(self._numbers, batch):
            offsets += term.score(batch.u, batch.i, rows)
        offsets /= batch.inputs.stretch
        return offsets

    def explain(
        self, inputs: Inputs, user: int, item: int, left_out: Mapping[str, Floats] | None = None
    ) -> list[Contribution]:
        """The named parts of a pair's score, worked out in plain Python.

        `left_out` is what to take off the user's or the item's row of some weights first.
        """
        batch = PairBatch.of(inputs, Pairs.one(user, item), for_all=self.formula.reaches_others)
        batch.for_kernels = False
        arrays = {name: self._in_slots(name, batch) for name in self.formula.weights}
        for name, part in (left_out or {}).items():
            if declared := self.formula.weights.get(name):
                slot = batch.u if declared.axes[0] == "users" else batch.i
                arrays[name][slot] -= part * inputs.stretch**declared.power
        terms = bind(self.formula.terms, batch, arrays)
        u, i, row = batch.indices(0)
        q_i = sum(term.vector(i, row) for term in terms if isinstance(term, ItemVector))
        parts: list[Contribution] = []
        for term in terms:
            if isinstance(term, Term):
                parts += term.explain(u, i, row)
            elif isinstance(term, ItemSum) and np.any(q_i):
                sources, vectors = summands(term, inputs, user)
                shares = vectors @ q_i
                parts += map(Contribution, [term.label] * len(shares), shares, sources.tolist())
            elif isinstance(term, UserVector) and np.any(q_i) and np.any(term.vector(u, row)):
                parts.append(Contribution(term.label, term.vector(u, row) @ q_i))
        return [part._replace(contribution=part.contribution / inputs.stretch) for part in parts]

    def _bound(self, terms: Sequence[AnyTerm], batch: PairBatch) -> list[Any]:
        names = {each.name for term in terms for each in term.declared_weights().values()}
        return bind(terms, batch, {name: self._in_slots(name, batch) for name in names})

    def _in_slots(self, name: str, batch: PairBatch) -> Floats:
        """What many batches have alike is kept: all the items' weights, and those of no one."""
        _, axes, power, *_ = self.formula.weights[name]
        array = getattr(batch.model, name)
        is_kept = axes[0] not in ("users", "items")
        if axes[0] == "items" and batch.for_kernels and len(batch.items) == len(array):
            is_kept = batch.items[0] != UNKNOWN
        if not is_kept:
            return batch.in_slots(array, axes, power)
        if (key := (name, batch.for_kernels)) not in self._kept:
            self._kept[key] = batch.in_slots(array, axes, power)
        return self._kept[key]


def _neighbor_sums(terms: Sequence[Any], inputs: Inputs) -> NeighborSums | None:
    """If these are just Koren's terms over neighbours, and not a subclass that may differ."""
    kinds = [type(term) for term in terms]
    if kinds not in ([RatedNeighbors], [RatedNeighbors, ImplicitNeighbors]):
        return None
    if inputs.neighborhood is None or terms[0].normalize != terms[-1].normalize:
        return None
    w, c = inputs.model.neighbor_weights_, inputs.model.neighbor_offsets_ if kinds[1:] else None
    return NeighborSums(inputs.neighborhood.neighbors, w, c, normalize=terms[0].normalize)


@helper
def _score_share(shared: Reference, first: int, end: int, worker: int) -> None:
    terms, users, items, scores = dereference(shared)
    for row in range(uint64(first), uint64(end)):
        u, i = users[row], items[row]
        numbers = terms.numbers_for(u, i, row, worker)
        scores[row] = numbers.score(u, i, row) + terms.product(u, i, row)


@kernel
def _score_rows(terms: JoinedTerms, u: Indices, i: Indices, n_workers: int, scores: Floats) -> None:
    shared, n_rows = reference_to((terms, u, i, scores)), len(scores)
    for worker in prange(n_workers):
        first, end = worker * n_rows // n_workers, (worker + 1) * n_rows // n_workers
        _score_share(shared, int64(first), int64(end), int64(worker))
