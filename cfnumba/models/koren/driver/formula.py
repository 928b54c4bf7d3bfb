"""A list of terms as one formula: r̂ = Σ numbers + (Σ user vectors) · (Σ item vectors)."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from cfnumba.arrays import Floats
from cfnumba.errors import ParameterError
from cfnumba.jit.simd import total
from cfnumba.jit.structs import Struct, Vectors, moved_to
from cfnumba.models.koren.driver.access import keeps_to_its_own
from cfnumba.models.koren.driver.batch import Batch, TermModel
from cfnumba.models.koren.driver.interface import (
    AnyTerm,
    ItemSum,
    ItemVector,
    Term,
    UserVector,
    Vector,
    Weights,
)


class Formula:
    """A model's terms, with their settings as numbers. It holds no weights, and not the model."""

    def __init__(self, terms: Sequence[AnyTerm], model: TermModel) -> None:
        self.weights = declared_weights(terms)
        self.as_given = list(terms)
        self.terms = [term.with_settings(model) for term in terms]
        self.numbers, self.user_side, self.item_side = _by_kind(self.terms)
        self.sums = [term for term in self.terms if isinstance(term, ItemSum)]
        # As TrustSVD reads the weights of a user's friends.
        kinds: list[type] = [type(term) for term in terms]
        self.reaches_others = False in list(map(keeps_to_its_own, kinds))
        self.reads_other_users = self.reaches_others or any(t.reads_other_users for t in terms)
        are_owned = all(each.owner in ("users", "items") for each in self.weights.values())
        self.is_parallel = are_owned and not self.reaches_others


def declared_weights(terms: Iterable[AnyTerm]) -> dict[str, Weights]:
    """By the model's attribute. Terms that share an array take its first declaration."""
    found: dict[str, Weights] = {}
    for term in terms:
        if not isinstance(term, Term | UserVector | ItemVector):
            raise ParameterError(f"terms() must list instances, such as Mine(γ=0.01), not {term}.")
        for each in term.declared_weights().values():
            if found.setdefault(each.name, each).axes != each.axes:
                raise ParameterError(f"Two terms declare {each.name}, with different axes.")
    return found


def _by_kind(terms: Sequence[AnyTerm]) -> list[list[Any]]:
    kinds = Term, UserVector, ItemVector
    return [[term for term in terms if isinstance(term, kind)] for kind in kinds]


def holding(term: AnyTerm, arrays: Mapping[str, Floats]) -> Any:
    """A copy of a term that holds its weights among these arrays."""
    return term.but(**{name: arrays[each.name] for name, each in term.declared_weights().items()})


def bind(terms: Iterable[AnyTerm], batch: Batch, arrays: Mapping[str, Floats]) -> list[Any]:
    """Copies of the terms that are ready for a batch, whose slots the arrays are in."""
    bound = [holding(term, arrays) for term in terms]
    for term in bound:
        term.prepare(batch)
    return bound


class _Both(Struct):
    """Two terms of one kind as one term. Nested, it unrolls a model's list at compile time."""

    first: Any
    second: Any


class _BothNumbers(_Both):
    def score(self, u: int, i: int, row: int) -> float:
        return self.first.score(u, i, row) + self.second.score(u, i, row)

    def update(self, u: int, i: int, row: int, e: float) -> None:
        self.first.update(u, i, row, e)
        self.second.update(u, i, row, e)


class _BothVectors(_Both):
    def vector(self, owner: int, row: int) -> Vector:
        return self.first.vector(owner, row) + self.second.vector(owner, row)

    def update(self, owner: int, row: int, e: float, other_side: Vector) -> None:
        self.first.update(owner, row, e, other_side)
        self.second.update(owner, row, e, other_side)

    def _run_phase(self, schedule: Any, group: int, block: int, phase: int) -> None:
        self.first._run_phase(schedule, group, block, phase)
        self.second._run_phase(schedule, group, block, phase)


class Nothing(Struct):
    """Stands in for whatever a model doesn't have, and compiles to nothing."""

    def score(self, u: int, i: int, row: int) -> float:
        return np.float32(0)  # type: ignore[return-value]

    def vector(self, owner: int, row: int) -> Vector:
        return np.float32(0)

    def update(self, first: Any, second: Any, third: Any, fourth: Any) -> None:
        pass

    def find(self, u: int, i: int, row: int, worker: int) -> int:
        return 0

    def find_early(self, u: int, i: int, row: int, worker: int) -> None:
        pass

    def fetch(self, u: int, i: int) -> None:
        pass

    def fetch_group(self, first: int, end: int) -> None:
        pass

    def _run_phase(self, schedule: Any, group: int, block: int, phase: int) -> None:
        pass


def _joined(both: type[_Both], parts: Sequence[Any]) -> Any:
    return reduce(both, parts) if parts else Nothing()


Wrap = Callable[[Any, str], Any]
"""What stands for a part of a cell, given that and its name."""


def unwrapped(part: Any, name: str) -> Any:
    return part


class JoinedTerms(Struct):
    """Bound terms as one value, for which the kernels are compiled."""

    numbers: Any
    user_side: Any
    item_side: Any
    matches: Any
    lanes: Vectors
    """No rows, and the width of the vectors: it gives the steps of a loop over them."""

    @classmethod
    def of(cls, terms: Sequence[Any], batch: Batch, wrap: Wrap = unwrapped) -> "JoinedTerms":
        numbers, user_side, item_side = (
            [wrap(term, term.class_name()) for term in kind] for kind in _by_kind(terms)
        )
        n_factors = batch.inputs.sizes["factors"] if user_side and item_side else 0
        return cls(
            _joined(_BothNumbers, numbers),
            _joined(_BothVectors, user_side),
            _joined(_BothVectors, item_side),
            wrap(batch.found_matches, "finding matches") if batch.found_matches else Nothing(),
            Vectors.of(np.empty((0, Vectors.width_for(int(n_factors))), dtype=np.float32)),
        )

    def numbers_for(self, u: int, i: int, row: int, worker: int) -> Any:
        """The terms that add a number, with this row's list of matches in hand."""
        return moved_to(self.numbers, self.matches.find(u, i, row, worker))

    def product(self, u: int, i: int, row: int) -> float:
        products, column = self.lanes.zero(), 0
        while column < self.lanes.matrix.shape[1]:
            users, items = moved_to(self.user_side, column), moved_to(self.item_side, column)
            products += users.vector(u, row) * items.vector(i, row)
            column = self.lanes.after(column)
        return total(products)
