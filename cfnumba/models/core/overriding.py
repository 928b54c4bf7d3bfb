"""Keeping a user's subclass right, where what it inherits can't know what it has added.

If it overrides `_score_pairs`, the inherited lists, reasons and vectors have its parent's score.
If it learns more about users or items, the inherited `_fold_in` or `_add_items` would omit that.
"""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import wraps
from typing import Any

from cfnumba.errors import ParameterError
from cfnumba.models.core.state import declared_state, is_cache, is_ours
from cfnumba.progress import holding

_GROWTH = {"users": ("_fold_in", "fold in new ratings"), "items": ("_add_items", "add new items")}
_as_parent: ContextVar[Any] = ContextVar("model_as_parent", default=None)


class CannotGrowError(ParameterError):
    """A model lacks the hook by which it would learn new users or items."""


def _place_of(kind: type, name: str) -> int:
    """How far up its bases `kind` gets an attribute from."""
    return next(place for place, base in enumerate(kind.__mro__) if name in vars(base))


def ready_to_grow(model: Any, axis: str) -> None:
    """Refuse a subclass's state that nothing would relearn, and clear caches.

    `axis` is "users" or "items".
    """
    kind, state = type(model), declared_state(model)
    hook, deed = _GROWTH[axis]
    for later in kind.__mro__[: _place_of(kind, hook)]:
        for name in () if is_ours(later) else inspect.get_annotations(later):
            if name in state and {axis, "entries"} & set(state[name].axes):
                raise CannotGrowError(
                    f"{kind.__name__} can't {deed}, as nothing would learn their part of {name}. "
                    f"Give {later.__name__} a {hook}(self, {axis}), or fit again."
                )
    for name in [name for name in vars(model) if is_cache(model, name)]:
        delattr(model, name)


def is_outdated(kind: type, hook: str) -> bool:
    """Whether `kind` inherits `hook` from further up than a user's `_score_pairs`."""
    place = _place_of(kind, "_score_pairs")
    return _place_of(kind, hook) > place and not is_ours(kind.__mro__[place])


def as_parent(model: Any) -> AbstractContextManager[Any]:
    """A parent's method may itself call the hooks, and must then get the parent's own."""
    return holding(_as_parent, model)


def follow_own_score(kind: Any, **general: Callable[..., Any]) -> None:
    """Put the `general` hooks, which work from `_score_pairs`, in place of outdated ones."""
    outdated = [hook for hook in general if is_outdated(kind, hook)]
    for hook in outdated:
        setattr(kind, hook, _switched(general[hook], getattr(kind, hook)))
    if outdated:
        kind._score_pairs = _marked(kind._score_pairs)


def _marked(score_pairs: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(score_pairs)
    def marked(self: Any, pairs: Any) -> Any:
        with as_parent(self):
            return score_pairs(self, pairs)

    return marked


def _switched(general: Callable[..., Any], inherited: Callable[..., Any]) -> Callable[..., Any]:
    def hook(self: Any, *arguments: Any) -> Any:
        return (inherited if _as_parent.get() is self else general)(self, *arguments)

    return hook
