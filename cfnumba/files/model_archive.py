"""The container of a model file: an uncompressed zip of one JSON document and NumPy arrays."""

import json
import math
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from cfnumba.memory import require_memory
from cfnumba.progress import stage

_DOCUMENT = "model.json"
_PYTHON_BYTES_PER_JSON_BYTE = 30


def write_archive(file: BinaryIO, document: Any, arrays: Sequence[NDArray[Any]]) -> None:
    total = sum(array.nbytes for array in arrays)
    with zipfile.ZipFile(file, "w") as archive, stage("Saving", total) as advance:
        # A bare ZipInfo has a fixed date, so the same model gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document))
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, np.asarray(array, order="C"), (1, 0), allow_pickle=False)
            advance(array.nbytes)


def has_document(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()[:2] == [_DOCUMENT, "0.npy"]
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return False


class Archive:
    """An open model file. Nothing is allocated on the word of a size that the file can't back."""

    def __init__(self, file: BinaryIO) -> None:
        self._zip = zipfile.ZipFile(file)
        members = self._zip.infolist()
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise ValueError("it is compressed")
        n_bytes = sum(member.file_size for member in members)
        if n_bytes > os.fstat(file.fileno()).st_size:
            raise ValueError("it claims more bytes than it has")
        require_memory(
            n_bytes + self._zip.getinfo(_DOCUMENT).file_size * _PYTHON_BYTES_PER_JSON_BYTE,
            "Loading this model",
            "Use a machine with more memory.",
        )

    def read_document(self) -> Any:
        return json.loads(self._zip.read(_DOCUMENT))

    def read_array(self, number: int) -> NDArray[Any]:
        info = self._zip.getinfo(f"{number}.npy")
        with self._zip.open(info) as member:
            version = npy.read_magic(member)
            shape, by_columns, dtype = npy.read_array_header_1_0(member)
            if version != (1, 0) or by_columns or dtype.kind not in "biuf" or not dtype.isnative:
                raise ValueError(f"{info.filename} is not a plain array of numbers")
            if math.prod(shape) * dtype.itemsize != info.file_size - member.tell():
                raise ValueError(f"{info.filename} is not of the size that it claims")
            member.seek(0)
            return npy.read_array(member, allow_pickle=False)
