"""Keeping one score when a user's subclass overrides `_score_pairs` and little else.

What it inherits for lists, reasons and vectors would compute its parent's score.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import wraps
from typing import Any

from cfnumba.models.core.state import is_ours, place_of
from cfnumba.progress import holding

_as_parent: ContextVar[Any] = ContextVar("model_as_parent", default=None)


def is_outdated(kind: type, hook: str) -> bool:
    """Whether `kind` inherits `hook` from further up than a user's `_score_pairs`."""
    place = place_of(kind, "_score_pairs")
    return place_of(kind, hook) > place and not is_ours(kind.__mro__[place])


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
