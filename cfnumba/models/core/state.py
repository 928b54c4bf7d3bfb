"""Declaring what a model learns. Saving, checking a loaded file and fold-in all work from it."""

from collections.abc import Callable
from dataclasses import field, fields
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, TypeVar, get_type_hints

import numpy as np

T = TypeVar("T")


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
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, model: Any, _: type | None = None) -> T:
        if model is None:
            return self  # type: ignore[return-value]
        cache, name = model._item_cache, self.compute.__qualname__
        if name not in cache:
            cache[name] = self.compute(model)
        return cache[name]


def declared_state(model: Any) -> dict[str, Learned]:
    own = {each.name: each.metadata["learned"] for each in fields(model) if not each.init}
    return own | model._state_of_parts()


def is_cache(model: Any, name: str) -> bool:
    return isinstance(getattr(type(model), name, None), cached_property)


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("cfnumba.")


def declared_types(model_class: type) -> dict[str, Any]:
    """The type of each parameter and learned attribute, also where annotations are strings."""
    return get_type_hints(model_class, include_extras=True)
