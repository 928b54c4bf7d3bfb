"""Saving a fitted model to one file, and loading it without running anything in it."""

import os
from pathlib import Path
from typing import BinaryIO

from cfnumba import __version__
from cfnumba.errors import LimitError, ModelFileError
from cfnumba.files.model_archive import Archive, has_document, write_archive
from cfnumba.files.writing import write_atomically
from cfnumba.models.core.encoding import Decoder, Encoder
from cfnumba.models.core.model import Model
from cfnumba.progress import stage

FORMAT = "cfnumba model"
FORMAT_VERSION = 2

_PICKLE_START = b"\x80"


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write `model` atomically. The file holds the training ratings too."""
    model._check_fitted()
    encoder = Encoder()
    try:
        encoder.encode(model)
    except ValueError as error:
        raise ModelFileError(
            f"This {type(model).__name__} can't be saved: {error}. Use pickle for it."
        ) from error
    document = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "objects": encoder.objects,
    }
    with write_atomically(path) as file:
        write_archive(file, document, encoder.arrays)


def load_model(path: str | os.PathLike[str]) -> Model:
    """The model that `save` wrote, or `ModelFileError` if the file is anything less."""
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
    decoder, last = Decoder(archive.read_array, document["version"]), None
    with stage("Loading", len(document["objects"])) as advance:
        for described in document["objects"]:
            last = decoder.add(described)
            advance(1)
    if not isinstance(last, Model) or not hasattr(last, "feedback_"):
        raise ValueError("it holds no fitted model")
    return last
