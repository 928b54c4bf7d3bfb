"""Where compiled kernels are kept, and what tells one version of a kernel from another.

A key describes the code and the values that a kernel reaches, as they are in memory when it is
first called. No file is read, so an edit elsewhere, or an upgrade under a running process, changes
nothing.
"""

import enum
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, NoneType
from typing import Any, NamedTuple

import numba
import numpy as np
import platformdirs
from llvmlite import ir
from numba.core.typing.templates import builtin_registry as registry

_LIBRARIES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy"}
_first_seen: dict[Any, str] = {}


class InDoubt(Exception):
    """What is compiled may depend on something that no key describes, so it is not kept."""


class Key(NamedTuple):
    digest: str
    is_all_ours: bool


def kernel_home() -> Path:
    return Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("cfnumba"))


def kernel_key(start: Any, methods: Iterable[Mapping[str, Any]] = ()) -> Key:
    """A hash of all that `start` reaches, among the globals and among its arguments' `methods`."""
    reach = _Reach(list(methods))
    reach.lines.append(reach.describe(start, is_ours=True))
    reach.follow()
    return Key(hashlib.sha256("\n".join(reach.lines).encode()).hexdigest()[:32], reach.is_all_ours)


class _Reach:
    """A line of text for each function that is reached, and for each attribute that it may read."""

    def __init__(self, namespaces: list[Mapping[str, Any]]) -> None:
        self.lines: list[str] = []
        self.is_all_ours = True
        self._namespaces = namespaces
        self._names = {"__getitem__", "__setitem__"}
        self._functions: list[FunctionType] = []
        self._callables: set[int] = set()

    def follow(self) -> None:
        """Until nothing new turns up. Any name that the code uses may be any namespace's."""
        n_done, read = 0, set()
        while True:
            n_lines = len(self.lines)
            for function in self._functions[n_done:]:
                self._add(function, self._describe_function(function))
                n_done += 1
            for place, namespace in enumerate(self._namespaces):
                for name in sorted(self._names.intersection(namespace)):
                    if (place, name) not in read:
                        read.add((place, name))
                        is_ours = _is_ours(namespace.get("__name__"))
                        text = self.describe(namespace[name], is_ours)
                        self._add((id(namespace), name), f"{place}.{name} = {text}")
            if len(self.lines) == n_lines:
                self._follow_overloads()
                if n_done == len(self._functions):
                    return

    def _add(self, source: Any, line: str) -> None:
        """Numba keeps the helpers that it compiled, with the values that they had at the time."""
        values = _without_places(line)
        if _first_seen.setdefault(source, values) != values:
            raise InDoubt("A global has changed since a kernel first reached it.")
        self.lines.append(line)

    def _describe_function(self, function: FunctionType) -> str:
        names = sorted(_names_in(function.__code__))
        self._names.update(names)
        self.is_all_ours &= _is_ours(function.__module__)
        parts = (
            function.__code__,
            function.__defaults__,
            function.__kwdefaults__,
            [cell.cell_contents for cell in function.__closure__ or ()],
            {name: function.__globals__[name] for name in names if name in function.__globals__},
        )
        return self.describe(parts, _is_ours(function.__module__))

    def describe(self, value: Any, is_ours: bool) -> str:
        """`is_ours` is whether our own code holds the value, and so is known to be repeatable."""

        def each(*values: Any) -> str:
            return f"{type(value).__name__}({', '.join(self.describe(v, is_ours) for v in values)})"

        if isinstance(value, enum.Enum):
            return each(value.name, value.value)
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return each(value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest())
        if isinstance(value, NoneType | int | float | complex | str | bytes | range | slice):
            return repr(value)
        if isinstance(value, np.dtype | np.ufunc | numba.types.Type | ir.Type):
            return str(value)
        if isinstance(value, tuple | list):
            return each(*getattr(value, "_fields", ()), *value)
        if isinstance(value, dict):
            return each(*value.items())
        if isinstance(value, set | frozenset):
            return each(*sorted(value, key=repr))
        if isinstance(value, CodeType):
            steps = value.co_code, value.co_exceptiontable, value.co_flags, value.co_consts
            return each(*steps, value.co_names, value.co_varnames, value.co_argcount)
        if isinstance(value, ModuleType):
            is_new = all(vars(value) is not known for known in self._namespaces)
            if is_new and value.__name__ != "cfnumba" and not _is_library(value.__name__):
                self._namespaces.append(vars(value))
            return each(value.__name__)
        self._callables.add(id(value))
        module = getattr(value, "__module__", None)
        if _is_library(module) and _is_found_by_name(value):
            return each(module, value.__name__)
        if isinstance(value, FunctionType):
            if value not in self._functions:
                self._functions.append(value)
            return each(module, value.__qualname__) + f"\0{self._functions.index(value)}\0"
        if numba.extending.is_jitted(value):
            fixed = () if value._can_compile else value.nopython_signatures
            options = sorted(value.targetoptions.items())
            return each(value.py_func, options, dict(value.locals), str(fixed))
        if isinstance(value, enum.EnumType):
            return each(dict(value.__members__))
        if isinstance(value, type) and issubclass(value, tuple | Exception):
            defaults = getattr(value, "_field_defaults", None)
            return each(module, value.__qualname__, getattr(value, "_fields", None), defaults)
        if not is_ours and not _is_ours(module):
            raise InDoubt(f"A {type(value).__name__} may compile to anything.")
        if isinstance(value, numba.core.extending._Intrinsic):
            return each(value._defn)
        if isinstance(value, type) and _extends_numba(value):
            return each(*value.__bases__, *filter(inspect.isfunction, vars(value).values()))
        return each()  # Only plain Python can use it.

    def _follow_overloads(self) -> None:
        """No name leads to them. Another's runs any Python as it compiles, so no key can serve."""
        modules = {function.__module__ for function in self._functions}
        for target, choose in _overloads(len(registry.attributes), len(registry.globals)):
            if _is_ours(choose.__module__):
                if choose.__module__ in modules and not hasattr(choose, "is_method"):
                    self.lines.append(f"{target.__name__} = {self.describe(choose, True)}")
            elif not self.is_all_ours and (
                id(target) in self._callables
                or getattr(target, "__name__", target) in self._names
                or getattr(target, "__module__", None) == "_operator"
            ):
                raise InDoubt(f"{choose.__qualname__} is an overload.")


@functools.lru_cache(maxsize=1)
def _overloads(n_attributes: int, n_functions: int) -> list[tuple[Any, Any]]:
    """Each function, or attribute's name, that code outside Numba overloads, and its overload."""
    templates = [(getattr(each, "_attr", ""), each) for each in registry.attributes[:n_attributes]]
    for target, numba_type in registry.globals[:n_functions]:
        templates += [(target, each) for each in getattr(numba_type, "templates", ())]
    found = [(target, getattr(each, "_overload_func", None)) for target, each in templates]
    # Some of Numba's own are made from text, and so have no module.
    return [(target, f) for target, f in found if f and not _is_library(f.__module__ or "numba")]


def _names_in(code: CodeType) -> set[str]:
    """With those of its comprehensions and inner functions."""
    return set(code.co_names).union(*map(_names_in, filter(inspect.iscode, code.co_consts)))


def _without_places(line: str) -> str:
    """A function's or a namespace's place depends on the kernel from which it was reached."""
    return "".join(line.lstrip("0123456789").split("\0")[::2])


def _is_ours(module: str | None) -> bool:
    return str(module).partition(".")[0] == "cfnumba"


def _is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _is_found_by_name(value: Any) -> bool:
    return getattr(sys.modules.get(value.__module__), getattr(value, "__name__", ""), None) is value


def _extends_numba(kind: type) -> bool:
    return any(base.__module__.startswith("numba.") for base in kind.__mro__)
