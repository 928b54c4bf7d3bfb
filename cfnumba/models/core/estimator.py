"""A scikit-learn estimator whose parameters, and their help, are its annotated attributes."""

import ast
import inspect
import re
import textwrap
from dataclasses import dataclass, fields
from functools import cache
from itertools import pairwise
from typing import Any, Self, dataclass_transform

import numpy as np
from pydantic_core import core_schema
from sklearn.base import BaseEstimator

from cfnumba.arrays import unlocked
from cfnumba.checks import check_names, check_value
from cfnumba.errors import ParameterError
from cfnumba.models.core.state import Learned, declared_types, is_cache, learned

_GENERATORS = (np.random.RandomState, np.random.Generator)
_LATER_SECTIONS = re.compile(r"^(?=(Attributes|See Also|Notes|References|Examples)\n-)|\Z", re.M)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(learned,))
class Estimator(BaseEstimator):
    """Makes a subclass's annotated attributes its keyword-only parameters, and checks them."""

    _seed = None  # What was drawn from a `random_state` that is a generator.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        written, has_own_init = cls.__doc__, "__init__" in vars(cls)
        cls.__doc__ = written or cls.__name__
        dataclass(cls, kw_only=True, eq=False, repr=False, match_args=False)
        cls.__doc__ = _FullDocstring(written or "")  # type: ignore[assignment]
        for method in "fit", "score":  # scikit-learn's copy in each class would lead its help.
            is_inherited = method not in vars(cls) and len(cls.__bases__) == 1
            if is_inherited and f"set_{method}_request" in vars(cls):
                delattr(cls, f"set_{method}_request")
        if not has_own_init:
            cls.__init__.__signature__ = _plain_signature(cls)  # type: ignore[attr-defined]

    def __new__(cls, *_: Any, **parameters: Any) -> Self:
        check_names(cls.__name__, parameters, cls._parameter_types())
        return super().__new__(cls)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        """As another model's parameter it need only be an instance: it checks its own."""
        return core_schema.is_instance_schema(cls)

    @classmethod
    @cache
    def _parameter_types(cls: Any) -> dict[str, Any]:
        """A subclass that writes its own `__init__` may leave a parameter with no type."""
        types = declared_types(cls)
        return {name: types.get(name, Any) for name in cls._get_param_names()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(unlocked(state))

    def set_params(self, **parameters: Any) -> Self:
        """Change parameters. A fitted model must then be fitted again, unless it was `n_jobs`."""
        for name, _, inner in (key.partition("__") for key in parameters):
            check_names(type(self).__name__, [name], self._parameter_types())
            if inner and not isinstance(parameters.get(name, getattr(self, name)), BaseEstimator):
                raise ParameterError(
                    f"{type(self).__name__}: {name} is not a model, so it has no {inner!r}."
                )
        return super().set_params(**parameters)

    def _check_parameters(self) -> None:
        """Raise `ParameterError` for a bad value, here or in a model given as a parameter."""
        for name, allowed in self._parameter_types().items():
            value = getattr(self, name)
            if not (name == "random_state" and isinstance(value, _GENERATORS)):
                check_value(type(self).__name__, name, value, allowed)
        for inner in self._inner_models():
            inner._check_parameters()

    def _inner_models(self) -> list[Any]:
        """The models among this one's parameters."""
        values = [getattr(self, name) for name in self._parameter_types()]
        groups = [value if isinstance(value, list | tuple) else [value] for value in values]
        return [value for group in groups for value in group if isinstance(value, Estimator)]

    def _state_of_parts(self) -> dict[str, Learned]:
        """Learned arrays that the model's parts declare, and not its class."""
        return {}

    def _draw_seed(self) -> None:
        """Models only ever train with a `random_state` that is a whole number or None."""
        self._seed = None
        if isinstance(given := vars(self).get("random_state"), _GENERATORS):
            self._seed = self.__dict__["random_state"] = int.from_bytes(given.bytes(4)) >> 1

    def _parameter(self, name: str) -> Any:
        """A parameter as the model was trained with it."""
        value = getattr(self, name)
        return self._seed if name == "random_state" and isinstance(value, _GENERATORS) else value

    def _bind_parameters(self) -> None:
        """Note the parameters that the learned state belongs to."""
        self._bound = {name: repr(value) for name, value in _settings(self).items()}

    def _take_state(self, fitted: Self) -> None:
        """Take what a clone has learned. What scikit-learn has attached here must stay."""
        kept = {name: value for name, value in vars(self).items() if not is_cache(self, name)}
        self.__dict__ = kept | vars(fitted) | self.get_params(deep=False)

    def _check_still_bound(self, complaint: str) -> None:
        """Kernels trust that the learned arrays and the parameters agree."""
        for name, value in _settings(self).items():
            if repr(value) != self._bound[name]:
                raise ParameterError(f"{type(self).__name__}: {name} {complaint}")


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


def _plain_signature(kind: type[Estimator]) -> inspect.Signature:
    """Names and defaults alone, as the types are noise to a reader. The dullest come last."""
    given = inspect.signature(kind.__init__).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in given]
    plain.sort(key=lambda each: (each.name == "n_jobs", each.name == "random_state"))
    return inspect.Signature(plain)


def _settings(model: Estimator) -> dict[str, Any]:
    """The parameters that shape a result, with inner models spelt out in full."""
    names = [name for name in model._parameter_types() if name != "n_jobs"]
    return {name: _spelt_out(model._parameter(name)) for name in names}


def _spelt_out(value: Any) -> Any:
    if isinstance(value, Estimator):
        return type(value).__name__, _settings(value)
    if isinstance(value, BaseEstimator):
        return type(value).__name__, _spelt_out(list(value.get_params(deep=False).items()))
    if isinstance(value, list | tuple):
        return [_spelt_out(each) for each in value]
    if isinstance(value, np.generic):
        return value.item()
    # Any other object's repr may hold its address, which pickling changes.
    return value if isinstance(value, int | float | str | None) else type(value).__name__
