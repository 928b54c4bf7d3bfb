"""Objects whose fields and methods work inside kernels, and in plain Python as well.

A `Struct` enters a kernel as a named tuple with a Numba type of its own. A kernel is compiled for
the classes that it is given, with their methods inlined, so a method call costs nothing.
"""

import hashlib
import inspect
import itertools
import operator
import threading
from collections import defaultdict, namedtuple
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, ClassVar, dataclass_transform

import numpy as np
from numba import typeof, types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    models,
    overload,
    overload_method,
    register_model,
    typeof_impl,
)

from cfnumba.arrays import Floats
from cfnumba.jit.compiling import INLINED_OPTIONS
from cfnumba.jit.simd import (
    LANES,
    WIDE_LANES,
    Lanes,
    load,
    load_wide,
    next_column,
    padded,
    splat,
    splat_wide,
    store,
)

_OPERATORS = {"__getitem__": operator.getitem, "__setitem__": operator.setitem}
_REGISTERING = threading.Lock()
_COUNTERS: dict[str, Iterator[int]] = defaultdict(itertools.count)


@dataclass_transform(eq_default=False, field_specifiers=(field,))
class Struct:
    """A dataclass of arrays, numbers and other structs, whose methods kernels can call."""

    python_only: ClassVar[tuple[str, ...]] = ()
    """Methods that no kernel calls, and which therefore may use anything and change freely."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, eq=False, repr=False)

    def compiled(self) -> Any:
        """The form that a kernel takes. It shares its arrays with this one."""
        with _REGISTERING:
            tuple_class = _tuple_class(type(self))  # type: ignore[arg-type]
        return tuple_class(*map(self._compiled_field, tuple_class._fields))

    def _compiled_field(self, name: str) -> Any:
        value = getattr(self, name)
        if isinstance(value, Struct):
            return value.compiled()
        # One Python float would turn a whole rule's arithmetic into float64.
        return np.float32(value) if isinstance(value, float) else value


@cache
def _tuple_class(struct: Any) -> Any:
    # Numba tells named tuples apart by name, and two classes may share theirs, as in a notebook.
    n_alike = next(_COUNTERS[identity := f"{struct.__module__}.{struct.__qualname__}"])
    name = f"{struct.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:8]}_{n_alike}"
    methods = {
        key: method
        for key, method in inspect.getmembers(struct, inspect.isfunction)
        if key in _OPERATORS or not (key.startswith("__") or key in struct.python_only)
    }
    tuple_class = namedtuple(name, [each.name for each in fields(struct)])  # type: ignore[misc]
    traits = {"methods": methods, "struct": struct}
    # Numba would take a struct with no fields for false, and call its methods with no `self`.
    numba_type = type(name, (types.NamedTuple,), traits | {"__bool__": lambda _: True})
    register_model(numba_type)(models.TupleModel)
    typeof_impl.register(tuple_class)(
        lambda value, _: numba_type(tuple(map(typeof, value)), tuple_class)
    )
    for method_name, method in methods.items():
        _expose(numba_type, method_name, method)
    return tuple_class


def _expose(numba_type: type, name: str, method: Callable[..., Any]) -> None:
    def choose(self: Any, *_: Any) -> Any:
        return method if isinstance(self, numba_type) else None

    choose.__signature__ = inspect.signature(method)  # type: ignore[attr-defined]
    choose.is_method = True  # type: ignore[attr-defined]  # A kernel's key finds it by its type.
    if name in _OPERATORS:
        overload(_OPERATORS[name], jit_options=INLINED_OPTIONS, strict=False)(choose)
    else:
        overload_method(numba_type, name, jit_options=INLINED_OPTIONS, strict=False)(choose)


class Cursor(Struct):
    """A struct that shows one part of its data at a time, which `moved_to` chooses."""

    position: int


class PerWorker(Struct):
    """A struct with a part for each worker, which `for_worker` chooses."""

    worker: int


def _paths_to(kind: type, numba_type: Any) -> list[list[int]]:
    """The place of each struct of this kind within a nest of them."""
    if issubclass(struct := getattr(numba_type, "struct", object), kind):
        return [[]]
    inner = enumerate(numba_type) if issubclass(struct, Struct) else ()
    return [[n, *path] for n, each in inner for path in _paths_to(kind, each)]


def _setter(kind: type) -> Any:
    @intrinsic
    def with_first_field(typing: Any, struct: Any, number: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = args[0]
            if context.enable_nrt:
                context.nrt.incref(builder, struct, value)
            for path in _paths_to(kind, struct):
                value = builder.insert_value(value, args[1], [*path, 0])
            return value

        return struct(struct, types.int64), generate

    return with_first_field


moved_to = _setter(Cursor)
"""The same struct, with every `Cursor` in it at a position."""
for_worker = _setter(PerWorker)


class Vectors(Cursor):
    """A matrix in which `vectors[row]` is the lanes of that row from the column `position`.

    So a rule that is written for whole vectors runs on one SIMD register at a time.
    """

    matrix: Floats

    @staticmethod
    def width_for(n_columns: int) -> int:
        """What a row is padded to. Wide lanes lose where they would add much to a short one."""
        narrow, wide = padded(n_columns), padded(n_columns, WIDE_LANES)
        return wide if wide <= 1.15 * narrow else narrow

    @staticmethod
    def of(matrix: Floats) -> "Vectors":
        return (Vectors if matrix.shape[1] % WIDE_LANES else _WideVectors)(0, matrix)

    def __getitem__(self, row: int) -> Lanes:
        return load(self.matrix, row, self.position)

    def __setitem__(self, row: int, lanes: Lanes) -> None:
        store(self.matrix, row, self.position, lanes)

    def zero(self) -> Lanes:
        return splat(0)

    def after(self, column: int) -> int:
        return next_column(self.matrix, column, LANES)


class _WideVectors(Vectors):
    def __getitem__(self, row: int) -> Lanes:
        return load_wide(self.matrix, row, self.position)

    def zero(self) -> Lanes:
        return splat_wide(0)

    def after(self, column: int) -> int:
        return next_column(self.matrix, column, WIDE_LANES)


class Constants(Struct):
    """A row of numbers that no kernel writes, so that a loop over lanes may read each just once."""

    values: Any

    def __getitem__(self, index: int) -> Any:
        return _load_invariant(self.values, index)


@intrinsic
def _load_invariant(typing: Any, values: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(values)(context, builder, args[0])
        at = context.cast(builder, args[1], index, types.intp)
        address = cgutils.get_item_pointer(
            context, builder, values, array, [at], index.signed, context.enable_boundscheck
        )
        loaded = builder.load(address)
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
        return context.get_data_as_value(builder, values.dtype, loaded)

    return values.dtype(values, index), generate
