"""A `Similarity` as the kernels take it: which sums to keep, how they grow, and a pair's weight.

Walks and tiles both add a pair's sums in float32 by rising column, and so agree to the bit. Their
kernels are compiled for each formula, with only the sums that it reads.
"""

import inspect
from collections import namedtuple
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types, uint64
from numba.core import cgutils
from numba.extending import intrinsic

from cfnumba.arrays import Codes, Doubles
from cfnumba.errors import ParameterError
from cfnumba.jit.compiling import inlined, kernel
from cfnumba.jit.simd import pointer_to_run
from cfnumba.jit.sparse import Offsets, Rows, span
from cfnumba.jit.structs import Struct
from cfnumba.models.neighbors.measures import Similarity, Sums

NO_NEIGHBOR = np.float32(-np.inf)
# What an infinite weight counts as: it outweighs all others, and float32 can still add it up.
_GREATEST = np.float32(1e30)

# A tile weighs each pair both ways, so a sum is kept together with its mirror image.
_SHARED = ("n",), ("ab",), ("aa", "bb"), ("sum_a", "sum_b"), ("squared_distance",)
_SHARED_NAMES = [name for names in _SHARED for name in names]


@dataclass(frozen=True)
class Measure:
    """A similarity times n / (n + `shrinkage`), and which pairs it makes neighbours."""

    similarity: Similarity
    shrinkage: float = 0.0
    min_support: int = 1
    floor: float = 0.0
    """A neighbour's weight is above this."""
    keeps_zeros: bool = False
    absent: float = -np.inf
    """What a table holds for no neighbour."""
    with_differences: bool = False
    """Whether each weight comes with a second plane, the mean of a − b."""

    @property
    def n_planes(self) -> int:
        return 1 + self.with_differences

    @property
    def _kind(self) -> Any:
        return type(self.similarity)

    @cached_property
    def sums(self) -> tuple[str, ...]:
        """Those to keep. The first is not 0 for any pair that can be neighbours."""
        read = _names_read(self._kind)
        sums = [name for names in _SHARED if read.intersection(names) for name in names]
        needs_n = self.shrinkage or self.min_support > 1 or self.keeps_zeros
        if sums == ["ab"] and not needs_n and self._vanishes_with_ab():
            return ("ab",)
        return tuple(dict.fromkeys(["n", *["difference"] * self.with_differences, *sums]))

    def _vanishes_with_ab(self) -> bool:
        """If so, as for a cosine, nothing need count which pairs share a column."""
        trials = 10 ** np.random.default_rng(0).uniform(-2, 7, (16, len(Sums._fields)))
        with np.errstate(all="ignore"), suppress(Exception):  # Such as math.log(0).
            return all(self.similarity.weight(Sums(*s)._replace(ab=0 * s[0])) == 0 for s in trials)
        return False

    def compiled(self) -> "Rule":
        formula, names = _formula_class(self._kind)
        settings = {name: getattr(self.similarity, name) for name in names}
        return Rule(
            formula(**settings).compiled()._replace(**settings),  # They stay float64.
            _kept(self.sums),
            float(self.shrinkage),
            float(max(self.min_support, 1)),
            np.float32(self.floor),
            np.float32(np.nan if self.keeps_zeros else 0),
            np.float32(self.absent),
        )


class Rule(NamedTuple):
    """A `Measure` inside a kernel."""

    formula: Any
    kept: Any
    """Its type names the sums, for the intrinsics."""
    shrinkage: float
    min_support: float
    floor: np.float32
    excluded: np.float32
    """0, or NaN where zeros are kept."""
    absent: np.float32


@cache
def _kept(sums: tuple[str, ...]) -> Any:
    return namedtuple("_".join(["Kept", *sums]), sums)._make([False] * len(sums))  # type: ignore[attr-defined]


@cache
def _names_read(kind: Any) -> frozenset[str]:
    """Each attribute or global that `weight` names, itself or in a function that it calls.

    A sum that this misses is None in the kernel, which then does not compile.
    """
    if kind.weight is Similarity.weight:
        raise ParameterError(f"{kind.__name__} must define weight(self, s).")
    names: set[str] = set()
    seen, waiting = [], [kind.weight]
    while waiting:
        found = waiting.pop()
        function = getattr(found, "py_func", found)
        if inspect.isfunction(function) and function not in seen:
            seen.append(function)
            names.update(own := function.__code__.co_names)
            scope = inspect.getclosurevars(function)
            waiting += (values := [*scope.globals.values(), *scope.nonlocals.values()])
            owners = [kind, *filter(inspect.ismodule, values)]
            waiting += [inspect.getattr_static(each, n, None) for each in owners for n in own]
    return frozenset(names)


@cache
def _formula_class(kind: Any) -> tuple[Any, tuple[str, ...]]:
    """A struct with the methods and the settings that `weight` uses, and the settings' names."""
    read = sorted(_names_read(kind) | {"weight"})
    members = {name: getattr(kind, name, None) for name in read}
    methods = {name: each for name, each in members.items() if inspect.isfunction(each)}
    declared = {*dir(kind), *getattr(kind, "__dataclass_fields__", ())} - methods.keys()
    settings = tuple(name for name in read if name in declared and not name.startswith("_"))
    return _struct_of(tuple(methods.items()), settings), settings


@cache
def _struct_of(
    methods: tuple[tuple[str, Callable[..., Any]], ...], settings: tuple[str, ...]
) -> Any:
    """Classes that differ only in their `values` get one struct, and so one set of kernels."""
    body = dict(methods) | {
        "__module__": dict(methods)["weight"].__module__,
        "__qualname__": dict(methods)["weight"].__qualname__,
        "__annotations__": dict.fromkeys(settings, Any),
    }
    return type("Formula", (Struct,), body)


def factors(builder: Any, a: Any, b: Any, one: Any, shared: Callable[[Any], Any]) -> dict[str, Any]:
    """The two LLVM values whose product each sum adds.

    Where a has no value it is 0, and `shared` makes another value 0 too.
    """
    shared_b = shared(b)
    gap = builder.fsub(a, shared_b)
    return {
        "n": (shared(one), one),
        "ab": (a, b),
        "aa": (a, a),
        "bb": (shared_b, shared_b),
        "sum_a": (a, one),
        "sum_b": (shared_b, one),
        "squared_distance": (gap, gap),
        "difference": (gap, one),
    }


def multiply_add(builder: Any, left: Any, right: Any, total: Any) -> Any:
    """As one instruction, or the compiler might round once in a tile and twice in a walk."""
    kind = total.type
    name, signature = f"llvm.fmuladd.v{kind.count}f32", ir.FunctionType(kind, [kind] * 3)
    fused = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(fused, [left, right, total])


@intrinsic(prefer_literal=True)
def keeps(typing: Any, kept: Any, name: Any) -> Any:
    """Whether a sum is kept, as a constant."""
    answer = cgutils.true_bit if name.literal_value in kept.fields else cgutils.false_bit
    return types.boolean(kept, name), lambda *_: answer


@intrinsic
def read_sums(typing: Any, kept: Any, row: Any, first: Any, stride: Any) -> Any:
    """The first seven of `Sums`, from `row[first::stride]`. One that isn't kept is None, or n 1."""
    kinds = [types.float64 if name in ("n", *kept.fields) else types.none for name in _SHARED_NAMES]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = dict.fromkeys(_SHARED_NAMES, context.get_dummy_value()) | {"n": ir.DoubleType()(1)}
        for slot, name in enumerate(kept.fields):
            place = builder.add(args[2], builder.mul(args[3], args[3].type(slot)))
            value = builder.load(pointer_to_run(context, builder, row, args[1], place, 1))
            sums[name] = builder.fpext(value, ir.DoubleType())
        return context.make_tuple(builder, signature.return_type, [*map(sums.get, _SHARED_NAMES)])

    return types.Tuple(kinds)(kept, row, types.int64, types.int64), generate


@inlined
def mirrored(shared: Any) -> Any:
    """The same sums, with a and b swapped."""
    n, ab, aa, bb, sum_a, sum_b, squared_distance = shared
    return n, ab, bb, aa, sum_b, sum_a, squared_distance


class Sizes(NamedTuple):
    """The rest of `Sums`, for each vector."""

    counts: Doubles
    norms: Doubles
    means: Doubles
    n_columns: float


@inlined
def weigh(
    rule: Rule, shared: Any, own: Sizes, a: uint64, others: Sizes, b: uint64
) -> tuple[np.float32, bool | np.bool_]:
    """The weight of b for a, and whether b is a's neighbour."""
    n, ab, aa, bb, sum_a, sum_b, squared_distance = shared
    sums = Sums(
        n, ab, aa, bb, sum_a, sum_b, squared_distance, own.counts[a], others.counts[b],
        own.norms[a], others.norms[b], own.means[a], others.means[b], own.n_columns,
    )  # fmt: skip
    exact = np.float64(rule.formula.weight(sums))
    is_shrunk = keeps(rule.kept, "n") and rule.shrinkage > 0
    weight = np.float32(exact * (n / (n + rule.shrinkage)) if is_shrunk else exact)
    is_supported = n >= rule.min_support or not keeps(rule.kept, "n")
    counts = (weight > rule.floor) & (weight != rule.excluded) & is_supported
    return (weight if weight < _GREATEST else _GREATEST), counts


class Moments(NamedTuple):
    """For each vector, the number of its values, their sum and the sum of their squares."""

    counts: Doubles
    totals: Doubles
    squares: Doubles
    steps: Doubles
    """The entries in its columns, which a walk passes."""

    @classmethod
    def of_rows(cls, rows: Rows, column_sizes: Offsets) -> "Moments":
        sums = np.zeros((len(rows.starts) - 1, 4))
        _sum_vectors(rows, True, column_sizes, sums)
        return cls(*sums.T.copy())

    @classmethod
    def of_columns(cls, rows: Rows, n_columns: int) -> "Moments":
        sums = np.zeros((n_columns, 4))
        _sum_vectors(rows, False, np.diff(rows.starts), sums)
        return cls(*sums.T.copy())

    def sizes(self, n_columns: int, order: Codes | slice = slice(None)) -> Sizes:
        means = self.totals / np.maximum(self.counts, 1)
        return Sizes(self.counts[order], self.squares[order] ** 0.5, means[order], float(n_columns))


@kernel
def _sum_vectors(rows: Rows, are_rows: bool, crossing_sizes: Offsets, sums: Doubles) -> None:
    for row in range(len(rows.starts) - 1):
        for entry in span(rows, row):
            value, column = np.float64(rows.values[entry]), np.int64(rows.columns[entry])
            vector, crossing = (row, column) if are_rows else (column, row)
            if not np.isnan(value):
                sums[vector, 0] += 1
                sums[vector, 1] += value
                sums[vector, 2] += value * value
                sums[vector, 3] += crossing_sizes[crossing]
