"""Writing a model as plain JSON and arrays. docs/model-files.md describes the format.

The document lists objects, each after those that it refers to, so what is shared is stored once
and nothing can refer to itself.
"""

import os
from dataclasses import fields
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csc_array, csc_matrix, csr_array, csr_matrix
from sklearn.base import clone

from cfnumba import __version__
from cfnumba.data.feature_rows import FeatureRows
from cfnumba.data.feedback import Feedback
from cfnumba.data.ids import Vocabulary, id_text
from cfnumba.errors import ModelFileError, notify
from cfnumba.files.model_archive import write_archive
from cfnumba.files.writing import write_atomically
from cfnumba.models.core.coded import CodedModel
from cfnumba.models.core.state import declared_state, is_ours
from cfnumba.models.core.validation import check_fitted_model

FORMAT = "cfnumba model"
FORMAT_VERSION = 2

PLAIN = (type(None), bool, int, float, str)
SPELT_OUT = {"uuid": UUID, "decimal": Decimal}
SPARSE = {each.__name__: each for each in (csr_array, csc_array, csr_matrix, csc_matrix)}


def write_model(model: CodedModel, path: str | os.PathLike[str]) -> None:
    model._check_fitted()
    encoder = _Encoder()
    try:
        encoder.encode(model)
    except ValueError as error:
        raise ModelFileError(
            f"This {type(model).__name__} can't be saved: {error}. Mend that, or use pickle for it."
        ) from error
    header = {"format": FORMAT, "version": FORMAT_VERSION, "written_by": __version__}
    with write_atomically(path) as file:
        write_archive(file, header | {"objects": encoder.objects}, encoder.arrays)


def class_name(kind: type) -> str:
    """Our own models go by name alone, so that their files outlive a move between modules."""
    return kind.__name__ if is_ours(kind) else f"{kind.__module__}:{kind.__qualname__}"


class _Encoder:
    def __init__(self) -> None:
        self.objects: list[dict[str, Any]] = []
        self.arrays: list[NDArray[Any]] = []
        # Each object is held, so that no later one can take its id.
        self._stored: dict[int, tuple[int, Any]] = {}

    def encode(self, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, PLAIN):
            return value
        if isinstance(value, list):
            return [self.encode(each) for each in value]
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value))}
        if isinstance(value, dict):
            return {"dict": self.encode([[key, each] for key, each in value.items()])}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        for tag, kind in SPELT_OUT.items():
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
        if type(value) in SPARSE.values():
            parts = self._attributes(value, ["data", "indices", "indptr", "shape"])
            return {"kind": "sparse", "class": type(value).__name__, "parts": parts}
        if isinstance(value, Vocabulary):
            return {"kind": "ids", "labels": self._column(_storable(value.labels))}
        if isinstance(value, pd.DataFrame):
            is_named = value.columns.is_unique and all(isinstance(name, str) for name in value)
            if not (is_named and value.index.equals(pd.RangeIndex(len(value)))):
                raise ValueError("a frame needs text for its column names, and no index of its own")
            columns = {name: self._column(column.to_numpy()) for name, column in value.items()}
            return {"kind": "frame", "columns": columns}
        if isinstance(value, Feedback | FeatureRows):
            kind = "feedback" if isinstance(value, Feedback) else "features"
            names = [each.name for each in fields(value)]
            return {"kind": kind, "fields": self._attributes(value, names)}
        if isinstance(value, CodedModel):
            return self._describe_model(value)
        raise ValueError(f"it holds a {type(value).__name__}, which a model file can't")

    def _describe_model(self, model: CodedModel) -> dict[str, Any]:
        # A model given as a parameter may have been fitted, on data that doesn't belong here.
        parameters = {name: model._parameter(name) for name in model._parameter_types()}
        described = {
            "kind": "model",
            "class": class_name(type(model)),
            "parameters": {k: self.encode(clone(v, safe=False)) for k, v in parameters.items()},
        }
        if not hasattr(model, "feedback_"):
            return described
        if lost := getattr(model, "_undeclared", ()):
            raise ValueError(
                f"the file would lose {', '.join(lost)}, which {type(model).__name__} sets in _fit "
                f"but doesn't declare in its class, as in `{lost[0]}: object = cf.learned()`"
            )
        check_fitted_model(model)  # A file that wouldn't load must not replace one that does.
        return described | {"learned": self._attributes(model, declared_state(model))}

    def _attributes(self, owner: Any, names: Any) -> dict[str, Any]:
        return {name: self.encode(getattr(owner, name)) for name in names}

    def _column(self, column: NDArray[Any]) -> Any:
        return self.encode(column.tolist() if column.dtype == object else column)


def _storable(labels: NDArray[Any]) -> NDArray[Any]:
    kept = (*PLAIN, np.number, tuple, bytes, *SPELT_OUT.values())
    if labels.dtype != object or all(isinstance(label, kept) for label in labels):
        return labels
    notify("These ids are of a type that a model file can't hold. They are saved as their text.")
    return np.array([id_text(label) for label in labels], dtype=object)
