"""A list of terms as one formula: r̂ = Σ numbers + (Σ user vectors) · (Σ item vectors)."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import fields
from functools import reduce
from typing import Any

import numpy as np

from cfnumba.arrays import Floats
from cfnumba.checks import check_names
from cfnumba.errors import ParameterError
from cfnumba.jit.simd import total
from cfnumba.jit.structs import Struct, Vectors, moved_to
from cfnumba.models.koren.driver.batch import Batch
from cfnumba.models.koren.driver.interface import (
    AnyTerm,
    ItemVector,
    Term,
    UserVector,
    Vector,
    Weights,
)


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


def shape_of(declared: Weights, model: Any) -> tuple[int, ...]:
    sizes = model._axis_sizes()
    if unknown := [axis for axis in declared.axes if isinstance(axis, str) and axis not in sizes]:
        raise ParameterError(
            f"{declared.name} has the axis {unknown[0]!r}. Use a size, or: {', '.join(sizes)}."
        )
    return tuple(int(sizes.get(axis, axis)) for axis in declared.axes)


def with_settings(part: Any, model: Any) -> Any:
    """A copy of a term or a loss, with the value of each parameter that it names."""
    part = copy.copy(part)
    for each in fields(part):
        if isinstance(value := getattr(part, each.name), str):
            check_names(type(model).__name__, [value], model.get_params(deep=False))
            value = model.setting(value)
        setattr(part, each.name, float(value) if each.name in ("γ", "λ") else value)
    return part


def with_weights(term: AnyTerm, model: Any, arrays: dict[str, Floats]) -> Any:
    """A copy of a term that holds these arrays, and its settings."""
    term = with_settings(term, model)
    for name, declared in term.declared_weights().items():
        setattr(term, name, arrays[declared.name])
    return term


def bind(terms: Iterable[AnyTerm], batch: Batch, arrays: dict[str, Floats]) -> list[Any]:
    """Copies of the terms that are ready for a batch, whose slots the arrays are in."""
    bound = [with_weights(term, batch.model, arrays) for term in terms]
    for term in bound:
        term.prepare(batch)
    return bound


class Both(Struct):
    """Two terms of one kind as one term. Nested, it unrolls a model's list at compile time."""

    first: Any
    second: Any


class _BothNumbers(Both):
    def score(self, u: int, i: int, row: int) -> float:
        return self.first.score(u, i, row) + self.second.score(u, i, row)

    def update(self, u: int, i: int, row: int, e: float) -> None:
        self.first.update(u, i, row, e)
        self.second.update(u, i, row, e)


class _BothVectors(Both):
    def vector(self, owner: int, row: int) -> Vector:
        return self.first.vector(owner, row) + self.second.vector(owner, row)

    def update(self, owner: int, row: int, e: float, other_side: Vector) -> None:
        self.first.update(owner, row, e, other_side)
        self.second.update(owner, row, e, other_side)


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

    def weighted(self, e: float, row: int) -> float:
        return e

    def fetch(self, items: Any, row: int) -> None:
        pass

    def run_phase(self, schedule: Any, group: int, block: int, phase: int) -> None:
        pass


def joined(both: type[Both], parts: Sequence[Any]) -> Any:
    return reduce(both, parts) if parts else Nothing()


class Formula(Struct):
    numbers: Any
    user_side: Any
    item_side: Any
    matches: Any
    lanes: Vectors
    """No rows, and the width of the vectors: it gives the steps of a loop over them."""

    @classmethod
    def of(cls, terms: Sequence[Any], batch: Batch) -> "Formula":
        numbers, user_side, item_side = (
            [term for term in terms if isinstance(term, kind)]
            for kind in (Term, UserVector, ItemVector)
        )
        n_factors = batch.model.n_factors if user_side and item_side else 0
        return cls(
            joined(_BothNumbers, numbers),
            joined(_BothVectors, user_side),
            joined(_BothVectors, item_side),
            batch._matches or Nothing(),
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
