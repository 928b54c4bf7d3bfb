"""Declaring what a model learns. Saving, checking a loaded file and fold-in all work from it."""

from collections.abc import Callable
from dataclasses import field, fields
from functools import cache, cached_property
from inspect import get_annotations, getattr_static
from typing import Any, Generic, Literal, NamedTuple, TypeVar, cast, get_type_hints

import numpy as np
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Codes

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Learned(NamedTuple):
    axes: tuple[str, ...]
    dtype: type[np.generic]
    indexes: str | None
    optional: bool
    gaps: bool


def learned(
    *axes: str,
    dtype: type[np.generic] = np.float32,
    indexes: str | None = None,
    optional: bool = False,
    gaps: bool = False,
    init: Literal[False] = False,
) -> Any:
    """Declare an attribute that `_fit` sets, so that it is saved, checked and grown by fold-in.

    With no axes it is what its annotation says: a number, an array, a sparse matrix, a frame, a
    fitted model with the same data as its owner, a list or dict of those, or None.

    Parameters
    ----------
    *axes
        A name for each axis of an array. "users", "items" and "entries" have the sizes of the
        model's feedback, and any other name must have one size throughout the model.
    dtype
        The type that its numbers must have. In a model of your own, the default allows any.
    indexes
        For an array of codes, the axis that they point into. It may hold `UNKNOWN`.
    optional
        Whether the array may have no rows, when it isn't used.
    gaps
        Whether it may hold NaN. Otherwise its numbers must be finite.
    init
        Only tells type checkers that this is no parameter.

    Examples
    --------
    >>> import numpy as np
    >>> class Mine(cf.Model):
    ...     item_factors_: np.ndarray = cf.learned("items", "factors")
    """
    return field(init=init, metadata={"learned": Learned(axes, dtype, indexes, optional, gaps)})


class item_cache(Generic[T]):
    """A `cached_property` for what is laid out from the items' state alone.

    A fold-in changes only users, so the new model shares it. `fit` and `add_items` clear it.
    It may also decorate a function of a model.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, model: Any, _: type | None = None) -> T:
        if model is None:
            return self  # type: ignore[return-value]
        try:
            return model._item_cache[self]
        except KeyError:
            pass
        return model._item_cache.setdefault(self, self.compute(model))

    __call__ = __get__


def per_class(function: F) -> F:
    """`functools.cache`, in which type checkers let a class pass as hashable."""
    return cast(F, cache(function))


def declared_fields(kind: type) -> dict[str, Learned]:
    return {each.name: each.metadata["learned"] for each in fields(kind) if not each.init}


@per_class
def cached_properties(kind: type) -> list[str]:
    return [name for name in dir(kind) if isinstance(getattr_static(kind, name), cached_property)]


@per_class
def declared_types(kind: type) -> dict[str, Any]:
    """The type of each parameter and learned attribute, also where annotations are strings."""
    return get_type_hints(kind, include_extras=True)


@per_class
def is_up_to_date(kind: type, name: str, *others: str) -> bool:
    """Whether `kind` gets `name` from the same class as all the `others`, or from a later one.

    This is the one rule of subclassing: what a parent says of its own score is not trusted for a
    child that has changed the score.
    """
    return all(_depth(kind, name) <= _depth(kind, other) for other in others)


@per_class
def left_out_by(kind: type, hook: str, axis: str) -> tuple[str, str] | None:
    """The class and name of an array along `axis` that `hook`, being older, won't learn."""
    state = declared_fields(kind)
    for later in kind.__mro__[: _depth(kind, hook)]:
        for name in get_annotations(later):
            if name in state and {axis, "entries"} & set(state[name].axes):
                return later.__name__, name
    return None


def _depth(kind: type, name: str) -> int:
    return next(depth for depth, base in enumerate(kind.__mro__) if name in vars(base))


def padded(array: NDArray[Any], declared: Learned, axis: str, size: int) -> NDArray[Any]:
    """A copy that has `size` places along `axis`, with zeros in the new ones."""
    sizes = zip(declared.axes, array.shape, strict=True)
    padding = [(0, size - old if each == axis else 0) for each, old in sizes]
    return np.ascontiguousarray(np.pad(array, padding))


def of_users(array: NDArray[Any], declared: Learned, users: Codes) -> NDArray[Any]:
    """A copy with only these users, and with zeros for one who is unknown."""
    for place, axis in enumerate(declared.axes):
        if axis == "users":
            array = array.take(users, place)
            array.swapaxes(0, place)[users == UNKNOWN] = 0
    return array


def parts_of(value: Any, kind: type[T]) -> list[T]:
    """The instances of `kind` in a value, which may be a list or dict of others."""
    if isinstance(value, list | tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
        return [each for part in parts for each in parts_of(part, kind)]
    return [value] if isinstance(value, kind) else []
