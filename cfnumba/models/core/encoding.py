"""A model as plain JSON and arrays, and back. docs/usage.md describes the format.

The document lists objects, each after those that it refers to, so what is shared is stored once
and nothing can refer to itself.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone

from cfnumba.data.feedback import Feedback
from cfnumba.data.ids import Vocabulary, id_text
from cfnumba.errors import ModelFileError, notify
from cfnumba.models.core.model import Model
from cfnumba.models.core.state import declared_state
from cfnumba.models.core.validation import check_feedback, check_fitted_model, check_vocabulary
from cfnumba.models.registry import MODELS

# Checking a model walks all that is inside it, so a small file could ask for endless work.
_MOST_VISITS = 100_000

_PLAIN = (type(None), bool, int, float, str)
_SPELT_OUT = {"uuid": UUID, "decimal": Decimal}


class Encoder:
    def __init__(self) -> None:
        self.objects: list[dict[str, Any]] = []
        self.arrays: list[NDArray[Any]] = []
        # Each object is held, so that no later one can take its id.
        self._stored: dict[int, tuple[int, Any]] = {}

    def encode(self, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, list):
            return [self.encode(each) for each in value]
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value))}
        if isinstance(value, dict):
            return {"dict": self.encode([[key, each] for key, each in value.items()])}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        for tag, kind in _SPELT_OUT.items():
            if isinstance(value, kind):
                return {tag: str(value)}
        if id(value) not in self._stored:
            self.objects.append(self._describe(value))
            self._stored[id(value)] = len(self.objects) - 1, value
        return {"object": self._stored[id(value)][0]}

    def _describe(self, value: Any) -> dict[str, Any]:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            self.arrays.append(value)
            return {"kind": "array"}
        if isinstance(value, Vocabulary):
            return {"kind": "ids", "labels": self._column(_storable(value.labels))}
        if isinstance(value, pd.DataFrame):
            columns = {name: self._column(column.to_numpy()) for name, column in value.items()}
            return {"kind": "frame", "columns": columns}
        if isinstance(value, Feedback):
            names = [each.name for each in fields(value)]
            return {"kind": "feedback", "fields": self._attributes(value, names)}
        if isinstance(value, Model):
            return self._describe_model(value)
        raise ValueError(f"it holds a {type(value).__name__}, which a model file can't")

    def _describe_model(self, model: Model) -> dict[str, Any]:
        # A model given as a parameter may have been fitted, on data that doesn't belong here.
        blank = clone(model)
        described = {
            "kind": "model",
            "class": _class_name(type(model)),
            "parameters": self._attributes(blank, blank.get_params(deep=False)),
        }
        if not hasattr(model, "feedback_"):
            return described
        check_fitted_model(model)  # A file that wouldn't load must not replace one that does.
        return described | {"learned": self._attributes(model, declared_state(model))}

    def _attributes(self, owner: Any, names: Any) -> dict[str, Any]:
        return {name: self.encode(getattr(owner, name)) for name in names}

    def _column(self, column: NDArray[Any]) -> Any:
        return self.encode(column.tolist() if column.dtype == object else column)


def _storable(labels: NDArray[Any]) -> NDArray[Any]:
    kept = (*_PLAIN, np.number, tuple, bytes, *_SPELT_OUT.values())
    if labels.dtype != object or all(isinstance(label, kept) for label in labels):
        return labels
    notify("These ids are of a type that a model file can't hold. They are saved as their text.")
    return np.array([id_text(label) for label in labels], dtype=object)


class Decoder:
    """Rebuilds and checks objects. `read_array` gives the arrays by their number."""

    def __init__(self, read_array: Callable[[int], NDArray[Any]], version: int) -> None:
        self._read_array, self._n_arrays, self._version = read_array, 0, version
        self._objects: list[Any] = []
        self._sizes: list[int] = []
        self._n_visits = 0

    def add(self, described: dict[str, Any]) -> Any:
        """Build the next object of the document."""
        self._sizes.append(0)
        self._visit(1)
        self._objects.append(self._build(described))
        return self._objects[-1]

    def _visit(self, n_objects: int) -> None:
        """Count objects as part of the one that is being built."""
        self._sizes[-1] += n_objects
        self._n_visits += n_objects
        if self._n_visits > _MOST_VISITS:
            raise ValueError(f"it has more than {_MOST_VISITS:,} parts")

    def _build(self, described: dict[str, Any]) -> Any:
        match described:
            case {"kind": "array"}:
                self._n_arrays += 1
                return self._read_array(self._n_arrays - 1)
            case {"kind": "ids", "labels": labels}:
                check_vocabulary(ids := Vocabulary(self._column(labels)))
                return ids
            case {"kind": "frame", "columns": dict(columns)}:
                return pd.DataFrame({name: self._column(each) for name, each in columns.items()})
            case {"kind": "feedback", "fields": dict(parts)}:
                check_feedback(feedback := Feedback(**self._attributes(parts)))
                return feedback
            case {"kind": "model", "class": str(name), "parameters": dict(parameters)}:
                model = _find_class(name)(**self._attributes(parameters))
                model._check_parameters()
                if "learned" in described:
                    state = self._attributes(described["learned"])
                    _restore(model, model._upgrade_state(state, self._version))
                return model
        raise ValueError(f"object {len(self._objects)} is of no known kind")

    def _decode(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return value
        match value:
            case list():
                return [self._decode(each) for each in value]
            case {"tuple": list(parts)}:
                return tuple(self._decode(parts))
            case {"dict": list(pairs)}:
                return dict(self._decode(pairs))
            case {"bytes": str(digits)}:
                return bytes.fromhex(digits)
            case {"object": int(number)} if 0 <= number < len(self._objects):
                self._visit(self._sizes[number])
                return self._objects[number]
        [(tag, text)] = value.items()
        return _SPELT_OUT[tag](text)

    def _attributes(self, encoded: dict[str, Any]) -> dict[str, Any]:
        return {name: self._decode(value) for name, value in encoded.items()}

    def _column(self, encoded: Any) -> NDArray[Any]:
        column = self._decode(encoded)
        return column if isinstance(column, np.ndarray) else np.fromiter(column, dtype=object)


def _restore(model: Model, state: dict[str, Any]) -> None:
    if differing := state.keys() ^ declared_state(model).keys():
        raise ValueError(f"its {type(model).__name__} differs in {sorted(differing)}")
    for name, value in state.items():
        setattr(model, name, value)
    model._bind_parameters()
    check_fitted_model(model)


def _class_name(kind: type[Model]) -> str:
    """Our own models go by name alone, so that their files outlive a move between modules."""
    ours = kind in MODELS.values()
    return kind.__name__ if ours else f"{kind.__module__}:{kind.__qualname__}"


def _find_class(name: str) -> type[Model]:
    """Among the classes that exist already: a file never causes an import."""
    classes = {_class_name(kind): kind for kind in _descendants(Model)}
    if name not in classes:
        raise ModelFileError(
            f"it holds the model {name!r}, which is not defined here. "
            "Import that class first, or upgrade cfnumba if it is one of ours"
        )
    return classes[name]


def _descendants(kind: type[Model]) -> Iterator[type[Model]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)
