"""Loading a model file without running anything in it. encoding.py writes one."""

import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfnumba import __version__
from cfnumba.data.feature_rows import Coding, FeatureRows
from cfnumba.data.feedback import Feedback
from cfnumba.data.ids import Vocabulary
from cfnumba.errors import LimitError, ModelFileError
from cfnumba.files.model_archive import Archive, has_document
from cfnumba.models.core.encoding import (
    FORMAT,
    FORMAT_VERSION,
    PLAIN,
    SPARSE,
    SPELT_OUT,
    class_name,
)
from cfnumba.models.core.model import Model
from cfnumba.models.core.state import declared_state
from cfnumba.models.core.validation import check_feedback, check_fitted_model, check_vocabulary
from cfnumba.progress import stage

_PICKLE_START = b"\x80"
# Checking a model walks all that is inside it, so a small file could ask for endless work.
_MOST_VISITS = 100_000


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """The same as `model.save(path)`. The file holds the training ratings too.

    Examples
    --------
    >>> cf.save_model(model, "films.cfm")  # doctest: +SKIP
    """
    model.save(path)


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
    if differing := state.keys() ^ declared_state(model).keys():
        raise ValueError(f"its {type(model).__name__} differs in {sorted(differing)}")
    model.__dict__.update(state, _item_cache={})
    model._bind_parameters()
    check_fitted_model(model)


def _find_class(name: str) -> type[Model]:
    """Among the classes that exist already: a file never causes an import."""
    classes = {class_name(kind): kind for kind in _descendants(Model)}
    module, _, own_name = name.rpartition(":")
    # The module of a script's class is __main__ when it is run, and the file's name when imported.
    moved = [each for each in classes if module == "__main__" and each.endswith(f":{own_name}")]
    for each in name, f"__main__:{own_name}" if module else name, *moved[-1:]:
        if each in classes:
            return classes[each]
    if not module:
        raise ModelFileError(f"it holds the model {name!r}, which is not here. Upgrade cfnumba")
    raise ModelFileError(
        f"it holds the model {name!r}, and a model file never runs code. Import that class first "
        "or, on the command line, name its file with --code FILE.py"
    )


def _descendants(kind: type[Model]) -> Iterator[type[Model]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)
