"""Model files, as plain JSON and arrays. docs/model-files.md describes the format.

The document lists objects, each after those that it refers to, so what is shared is stored once
and nothing can refer to itself. Loading runs nothing that a file holds.
"""

import os
from collections.abc import Iterator
from dataclasses import fields
from decimal import Decimal
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO
from uuid import UUID

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csc_array, csc_matrix, csr_array, csr_matrix
from sklearn.base import clone

import cfnumba
from cfnumba import __version__
from cfnumba.data.events import Events
from cfnumba.data.feature_rows import Coding, FeatureRows
from cfnumba.data.feedback import Feedback
from cfnumba.data.ids import Vocabulary, id_text
from cfnumba.errors import LimitError, ModelFileError, notify
from cfnumba.files.model_archive import Archive, has_document, write_archive
from cfnumba.files.writing import write_atomically
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import Part
from cfnumba.models.core.validation import (
    check_feedback,
    check_fitted_model,
    check_vocabulary,
    is_built_in,
)
from cfnumba.progress import stage

FORMAT = "cfnumba model"
FORMAT_VERSION = 3

PLAIN = (type(None), bool, int, float, str)
SPELT_OUT = {"uuid": UUID, "decimal": Decimal}
SPARSE = {each.__name__: each for each in (csr_array, csc_array, csr_matrix, csc_matrix)}
_PICKLE_START = b"\x80"
# Checking a model walks all that is inside it, so a small file could ask for endless work.
_MOST_VISITS = 100_000


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """The same as `model.save(path)`. The file holds the training ratings too.

    Examples
    --------
    >>> cf.save_model(model, "films.cfm")  # doctest: +SKIP
    """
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


def load_model(path: str | os.PathLike[str]) -> Model:
    """The model that `save` wrote to `path`, or `ModelFileError` if the file is anything less.

    Nothing that the file names is run or imported, so import a class of your own first.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cf.Baseline().fit([("ana", "Up", 5)]).save(f"{folder}/films.cfm")
    ...     cf.load_model(f"{folder}/films.cfm")
    Baseline()
    """
    try:
        with Path(path).expanduser().open("rb") as file:
            return _read_model(file)
    except OSError as error:
        raise ModelFileError(f"Can't load {path}: {error.strerror}. Check the path.") from error
    except ModelFileError as error:
        raise ModelFileError(f"Can't load {path}: {error}.") from error.__cause__


def is_model_file(path: str | os.PathLike[str]) -> bool:
    """Whether a file is laid out as a model, in any format version. It may still be damaged."""
    return Path(path).expanduser().is_file() and has_document(Path(path).expanduser())


def class_name(kind: type) -> str:
    """Our own models go by name alone, so that their files outlive a move between modules."""
    return kind.__name__ if is_built_in(kind) else f"{kind.__module__}:{kind.__qualname__}"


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
        if isinstance(value, Part):
            settings = self._attributes(value, value.settings())
            return {"kind": "part", "class": class_name(type(value)), "settings": settings}
        if isinstance(value, Model):
            return self._describe_model(value)
        raise ValueError(f"it holds a {type(value).__name__}, which a model file can't")

    def _describe_model(self, model: Model) -> dict[str, Any]:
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
        return described | {"learned": self._attributes(model, model._declared_state())}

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


def _read_model(file: BinaryIO) -> Model:
    if file.read(1) == _PICKLE_START:
        raise ModelFileError(
            "it is a pickle, which could run code. If you trust it, unpickle it and call save"
        )
    try:
        return _decode(Archive(file))
    except (ModelFileError, LimitError, MemoryError):
        raise
    except Exception as error:  # zipfile, json and NumPy have many ways to refuse bad bytes.
        raise ModelFileError(
            f"it is damaged, cut short or not a model file ({str(error).rstrip('.')}). "
            "Copy it again, or fit and save the model again"
        ) from error


def _decode(archive: Archive) -> Model:
    document = archive.read_document()
    if document["format"] != FORMAT or document["version"] < 1:
        raise ValueError("it names another format")
    if document["version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"it is in format {document['version']}, and cfnumba {__version__} reads up to "
            f"format {FORMAT_VERSION}. Upgrade cfnumba"
        )
    decoder, last = _Decoder(map(archive.read_array, count()), document["version"]), None
    with stage("Loading", len(document["objects"])) as advance:
        for described in document["objects"]:
            last = decoder.add(described)
            advance(1)
    if not isinstance(last, Model) or not hasattr(last, "feedback_"):
        raise ValueError("it holds no fitted model")
    return last


class _Decoder:
    """Rebuilds and checks objects, taking the next of `arrays` for each one that is an array."""

    def __init__(self, arrays: Iterator[NDArray[Any]], version: int) -> None:
        self._arrays, self._version = arrays, version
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
                return next(self._arrays)
            case {"kind": "sparse", "class": str(name), "parts": dict(parts)}:
                *arrays, shape = self._attributes(parts).values()
                (matrix := SPARSE[name](tuple(arrays), shape=shape)).check_format()
                return matrix
            case {"kind": "ids", "labels": labels}:
                check_vocabulary(ids := Vocabulary(self._column(labels)))
                return ids
            case {"kind": "frame", "columns": dict(columns)}:
                return pd.DataFrame({name: self._column(each) for name, each in columns.items()})
            case {"kind": "features", "fields": dict(parts)}:
                given = self._attributes(parts)
                given["codings"] = list(map(Coding._make, given["codings"]))
                return FeatureRows(**given)
            case {"kind": "feedback", "fields": dict(parts)}:
                given = self._attributes(parts)
                if given.get("merged_events") is not None:
                    given["merged_events"] = Events(*given["merged_events"])
                check_feedback(feedback := Feedback(**given))
                return feedback
            case {"kind": "part", "class": str(name), "settings": dict(settings)}:
                return _find_class(name, Part)(**self._attributes(settings))
            case {"kind": "model", "class": str(name), "parameters": dict(parameters)}:
                model = _find_class(name, Model)(**self._attributes(parameters))
                model._check_parameters()
                if "learned" in described:
                    state = self._attributes(described["learned"])
                    _restore(model, model._upgrade_state(state, self._version))
                return model
        raise ValueError(f"object {len(self._objects)} is of no known kind")

    def _decode(self, value: Any) -> Any:
        if isinstance(value, PLAIN):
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
        return SPELT_OUT[tag](text)

    def _attributes(self, encoded: dict[str, Any]) -> dict[str, Any]:
        return {name: self._decode(value) for name, value in encoded.items()}

    def _column(self, encoded: Any) -> NDArray[Any]:
        column = self._decode(encoded)
        return column if isinstance(column, np.ndarray) else np.fromiter(column, dtype=object)


def _restore(model: Model, state: dict[str, Any]) -> None:
    if differing := state.keys() ^ model._declared_state().keys():
        raise ValueError(f"its {type(model).__name__} differs in {sorted(differing)}")
    model.__dict__.update(state, _item_cache={}, _learned=set(state))
    model._bind_parameters()
    check_fitted_model(model)


def _find_class(name: str, base: type) -> Any:
    """Among our own and those that exist already: a file never has other code imported."""
    if name in cfnumba.__all__:
        getattr(cfnumba, name)
    elif ":" not in name:  # A part of one of our models, which a file holds before the model.
        import_module("cfnumba.api")
    classes = {class_name(kind): kind for kind in _descendants(base)}
    module, _, own_name = name.rpartition(":")
    # The module of a script's class is __main__ when it is run, and the file's name when imported.
    moved = [each for each in classes if module == "__main__" and each.endswith(f":{own_name}")]
    for each in name, f"__main__:{own_name}" if module else name, *moved[-1:]:
        if each in classes:
            return classes[each]
    if not module:
        raise ModelFileError(f"it holds the class {name!r}, which is not here. Upgrade cfnumba")
    raise ModelFileError(
        f"it holds the class {name!r}, and a model file never runs code. Import that class first "
        "or, on the command line, name its file with --code FILE.py"
    )


def _descendants(kind: Any) -> Iterator[type]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)
