"""Declaring what a model learns. Saving, checking a loaded file and fold-in all work from it."""

from dataclasses import field, fields
from typing import Any, Literal, NamedTuple, get_type_hints

import numpy as np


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
    """Declare an attribute that `fit` sets.

    An array names its `axes`. "users", "items" and "entries" have the sizes of the model's
    feedback; any other name must have one size throughout the model. An array of codes says which
    axis it `indexes`, and may hold `UNKNOWN`. An `optional` array has no rows if it isn't used.
    Numbers must be finite, except that an array with `gaps` holds NaN where there is no rating.

    With no axes it is what its annotation says: a number, a `Feedback`, a frame, a fitted model
    with the same users, items and entries as its owner, a list of those, or None.
    """
    return field(init=init, metadata={"learned": Learned(axes, dtype, indexes, optional, gaps)})


def declared_state(model: Any) -> dict[str, Learned]:
    own = {each.name: each.metadata["learned"] for each in fields(model) if not each.init}
    return own | model._state_of_parts()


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
