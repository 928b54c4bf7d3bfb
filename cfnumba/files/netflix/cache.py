"""A binary copy of parsed Netflix data in the user's cache, one for each place it was read from."""

import hashlib
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfnumba.errors import LimitError, notify
from cfnumba.files.folders import user_cache
from cfnumba.files.writing import write_atomically
from cfnumba.memory import require_memory
from cfnumba.progress import stage

Arrays = list[NDArray[Any]]

# Raise it whenever the same files would be read or stored differently.
_FORMAT = 2


def cached(source: Path, files: list[Path], parse: Callable[[], Arrays]) -> Arrays:
    """What `parse` makes of the `files` at `source`. A copy serves only for the very same bytes."""
    place = hashlib.sha256(os.fsencode(source.resolve())).hexdigest()[:16]
    path, digest = user_cache() / "netflix" / f"{place}.npz", _digest(files)
    try:
        with stage("Reading the binary copy"), zipfile.ZipFile(path) as archive:
            last = len(archive.namelist()) - 1
            if _array(archive, last).item() == digest:
                require_memory(path.stat().st_size, "The Netflix data", "Free some memory.")
                return [_array(archive, number) for number in range(last)]
    except LimitError:
        raise
    except Exception:  # Damage can surface as almost any error, and the remedy is the same.
        pass
    arrays = parse()
    try:
        with stage("Keeping a binary copy"), write_atomically(path) as file:
            np.savez(file, *arrays, digest)
    except OSError as error:
        notify(f"Could not keep a binary copy ({error}), so the next load will be as slow.")
    return arrays


def _digest(files: list[Path]) -> str:
    """Of the contents, since sizes and dates can survive an edit."""
    digest = hashlib.sha256(f"format {_FORMAT}".encode())
    with stage("Checking the files", len(files)) as advance:
        for file in files:
            with file.open("rb") as stream:
                digest.update(os.fsencode(file.name))
                digest.update(hashlib.file_digest(stream, "sha256").digest())
            advance(1)
    return digest.hexdigest()


def _array(archive: zipfile.ZipFile, number: int) -> NDArray[Any]:
    with archive.open(f"arr_{number}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        # zipfile tests the checksum at the end, which a damaged shape would stop us short of.
        if member.read(1):
            raise zipfile.BadZipFile("An array is longer than its shape.")
    return array
