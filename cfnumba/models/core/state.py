"""Declaring what a model learns. Saving, checking a loaded file and fold-in all work from it."""

from __future__ import annotations

import inspect
from dataclasses import field, fields
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_type_hints

import numpy as np

from cfnumba.errors import ParameterError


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


def declared_state(model: Any) -> dict[str, Learned]:
    own = {each.name: each.metadata["learned"] for each in fields(model) if not each.init}
    return own | model._state_of_parts()


def undeclared_state(model: Any, before: set[str]) -> list[str]:
    """The attributes that the model has gained, and that a file would lose."""
    gained = vars(model).keys() - before - declared_state(model).keys()
    return sorted(name for name in gained if not is_cache(model, name))


def is_cache(model: Any, name: str) -> bool:
    return isinstance(getattr(type(model), name, None), cached_property)


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("cfnumba.")


def place_of(kind: type, name: str) -> int:
    """How far up its bases `kind` gets an attribute from."""
    return next(place for place, base in enumerate(kind.__mro__) if name in vars(base))


def forget_subclass_caches(model: Any) -> None:
    """What a user's class has cached may be of the data before a fold-in. Ours allow for that."""
    kind = type(model)
    for name in list(vars(model)):
        if is_cache(model, name) and not is_ours(kind.__mro__[place_of(kind, name)]):
            delattr(model, name)


def refuse_if_not_relearned(model: Any) -> None:
    """An inherited `_fold_in` can't know of what a user's subclass has declared since."""
    kind, state = type(model), declared_state(model)
    for later in kind.__mro__[: place_of(kind, "_fold_in")]:
        for name in () if is_ours(later) else inspect.get_annotations(later):
            if name in state and {"users", "entries"} & set(state[name].axes):
                raise ParameterError(
                    f"{kind.__name__} can't fold in new ratings, as nothing would learn their "
                    f"part of {name}. Give {later.__name__} a _fold_in(self, users), or fit again."
                )


def declared_types(model_class: type) -> dict[str, Any]:
    """The type of each parameter and learned attribute, also where annotations are strings."""
    return get_type_hints(model_class, include_extras=True)


def grow_user_axes(model: Any, n_users: int) -> None:
    """Replace every array that has a row for each user by a copy, with zeros for new users."""
    for name, declared in declared_state(model).items():
        if declared.axes[:1] == ("users",) and len(old := getattr(model, name)):
            grown = np.zeros((n_users, *old.shape[1:]), dtype=old.dtype)
            grown[: len(old)] = old
            setattr(model, name, grown)
