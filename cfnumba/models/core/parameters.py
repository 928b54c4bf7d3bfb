"""A model's parameters: their types, the ranges worth tuning, their help, and their values."""

import ast
import inspect
import re
import textwrap
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import core_schema
from sklearn.base import BaseEstimator

from cfnumba.checks import Count, CountOrZero, Finite, Fraction, Jobs, NonNegative, Positive, Seed  # noqa: F401

_LATER_SECTIONS = re.compile(r"^(?=(Attributes|See Also|Notes|References|Examples)\n-)|\Z", re.M)
_PLAIN = {int, float, bool, str, type(None)}


class Range(NamedTuple):
    """Values for `cfnumba tune` to try: whole numbers if both ends are. Choices are a list.

    Parameters
    ----------
    low, high
        The least and the greatest value.
    log
        Whether each doubling is as likely as any other, rather than each equal step.

    Examples
    --------
    >>> search_space = {"reg": cf.Range(0.01, 1.0), "biased": [True, False]}
    """

    low: float
    high: float
    log: bool = True


SearchSpace = dict[str, Range | list[Any]]


class Part:
    """An object that is given as a parameter, and is saved by its class's name and its settings."""

    def __init_subclass__(cls, **options: Any) -> None:
        """Make the annotated attributes its keyword settings."""
        super().__init_subclass__(**options)
        dataclass(cls, kw_only=True, unsafe_hash=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        return core_schema.is_instance_schema(cls)

    def settings(self) -> dict[str, Any]:
        declared: Any = fields(self) if is_dataclass(self) else ()
        return {each.name: getattr(self, each.name) for each in declared if each.init}


def spelt_out(value: Any) -> Any:
    """A parameter as plain values, to tell later whether it has changed. Threads don't count."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, BaseEstimator | Part):
        given = value.settings() if isinstance(value, Part) else value.get_params(deep=False)
        return type(value).__name__, {k: spelt_out(v) for k, v in given.items() if k != "n_jobs"}
    if isinstance(value, list | tuple):
        return [spelt_out(each) for each in value]
    # Any other object's repr may hold its address, which pickling changes.
    return value.item() if isinstance(value, np.generic) else type(value).__name__


def declare_parameters(kind: Any) -> None:
    """Make a model's annotated attributes its keyword-only parameters, and their notes its help."""
    written, has_own_init = kind.__doc__, "__init__" in vars(kind)
    kind.__doc__ = written or kind.__name__
    dataclass(kind, kw_only=True, eq=False, repr=False, match_args=False)
    kind.__doc__ = _FullDocstring(written or "")
    if not has_own_init:
        kind.__init__.__signature__ = _plain_signature(kind)


class _FullDocstring:
    """A class's `__doc__` with its parameters and attributes written in, once someone reads it."""

    def __init__(self, written: str) -> None:
        self.written = inspect.cleandoc(written)

    def __get__(self, _: object, kind: type) -> str:
        notes = {k: v for each in reversed(kind.__mro__) for k, v in _notes(each).items()}
        defaults = inspect.signature(kind).parameters
        parameters = {
            f"{name} : default={each.default!r}": notes.get(name, "")
            for name, each in defaults.items()
        }
        learned = [each.name for each in fields(kind) if not each.init]
        attributes = {name: notes[name] for name in learned if name in notes}
        sections = self._section("Parameters", parameters) + self._section("Attributes", attributes)
        text = _LATER_SECTIONS.sub(lambda _: sections, self.written + "\n\n", count=1)
        return text.strip()

    def _section(self, heading: str, entries: dict[str, str]) -> str:
        if not entries or f"{heading}\n-" in self.written:
            return ""
        lines = [
            f"{name}\n{textwrap.indent(note, '    ')}".strip() for name, note in entries.items()
        ]
        return "\n".join([heading, "-" * len(heading), *lines]) + "\n\n"


@cache
def _notes(kind: type) -> dict[str, str]:
    """The string under each annotated attribute of a class."""
    try:
        body = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0].body  # type: ignore[attr-defined]
    except (OSError, TypeError, SyntaxError):  # A class from a notebook has no source.
        return {}
    notes = {}
    for statements in pairwise(body):
        match statements:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(note))):
                notes[name] = inspect.cleandoc(note)
    return notes


def _plain_signature(kind: type[BaseEstimator]) -> inspect.Signature:
    """Names and defaults alone, as the types are noise to a reader. The dullest come last."""
    given = inspect.signature(kind.__init__).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in given]
    plain.sort(key=lambda each: (each.name == "n_jobs", each.name == "random_state"))
    return inspect.Signature(plain)
