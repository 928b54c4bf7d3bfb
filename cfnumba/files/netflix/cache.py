"""A binary copy of parsed Netflix data in the user's cache, one for each place it was read from."""

import hashlib
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfnumba.errors import LimitError, notify
from cfnumba.files.folders import user_cache
from cfnumba.files.netflix.assembly import Columns, NetflixData
from cfnumba.files.writing import write_atomically
from cfnumba.memory import require_memory
from cfnumba.progress import stage

# Raise it whenever the same files would be read or stored differently.
_FORMAT = 1


class Cache:
    """The copy of `files`, which were found at `source`. It serves only the very same bytes."""

    def __init__(self, source: Path, files: list[Path]) -> None:
        place = hashlib.sha256(os.fsencode(source.resolve())).hexdigest()[:16]
        self.path = user_cache() / "netflix" / f"{place}.npz"
        self.digest = _digest(files)

    def read(self) -> NetflixData | None:
        """The data, or None if the copy is missing, stale or damaged."""
        try:
            with stage("Reading the binary copy"), zipfile.ZipFile(self.path) as archive:
                if _array(archive, "digest") != self.digest:
                    return None
                require_memory(self.path.stat().st_size, "The Netflix data", "Free some memory.")
                synthetic = bool(_array(archive, "synthetic"))
                sets: dict[str, Any] = dict.fromkeys(NetflixData._fields)
                for name in _array(archive, "sets").tolist():
                    arrays = (_array(archive, f"{name}.{column}") for column in Columns._fields)
                    sets[name] = Columns(*arrays).to_ratings(synthetic=synthetic)
                return NetflixData(**sets)
        except LimitError:
            raise
        except Exception:  # Damage can surface as almost any error, and the remedy is the same.
            return None

    def write(self, data: NetflixData) -> None:
        sets = {name: ratings for name, ratings in data._asdict().items() if ratings is not None}
        arrays: dict[str, Any] = {
            f"{name}.{column}": getattr(ratings, column)
            for name, ratings in sets.items()
            for column in Columns._fields
        }
        arrays.update(digest=self.digest, synthetic=data.train.synthetic, sets=list(sets))
        try:
            with stage("Keeping a binary copy"), write_atomically(self.path) as file:
                np.savez(file, **arrays)
        except OSError as error:
            notify(f"Could not keep a binary copy ({error}), so the next load will be as slow.")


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


def _array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    with archive.open(f"{name}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        # zipfile tests the checksum at the end, which a damaged shape would stop us short of.
        if member.read(1):
            raise zipfile.BadZipFile(f"{name} is longer than its shape.")
    return array
