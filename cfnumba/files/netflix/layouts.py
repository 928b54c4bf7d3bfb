"""Finding the Netflix Prize's files in folders and archives. Nothing is unpacked to disk."""

import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Any, NamedTuple

from cfnumba.errors import DataError
from cfnumba.files.netflix.parsing import Part

PROBE_FILE, QUALIFYING_FILE, TRAINING_ARCHIVE = "probe.txt", "qualifying.txt", "training_set.tar"
# Beside generated data, so that it is never taken for the real thing.
SYNTHETIC_MARK = "SYNTHETIC.txt"

_PARTS = {
    "mv_*.txt": Part.TRAINING,
    "combined_data_*.txt": Part.TRAINING,
    PROBE_FILE: Part.PROBE,
    QUALIFYING_FILE: Part.QUALIFYING,
}
# An archive often lies beside its unpacked files, so only the first match in a list counts.
_TRAINING = (
    "training_set/mv_*.txt",
    "training_set/training_set/mv_*.txt",
    "mv_*.txt",
    "combined_data_*.txt",
    TRAINING_ARCHIVE,
)
_DOWNLOADS = ("nf_prize_dataset.tar.gz", "netflix-prize-data.zip", "archive.zip")

_TAR_ENDINGS = (".tar", ".tar.gz", ".tgz")
_BUFFER, _LONGEST_PADDING = 1 << 20, 1 << 24
_UNREADABLE = (
    OSError,
    EOFError,
    RuntimeError,  # zipfile, for a password or an unknown method
    UnicodeError,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


class Member(NamedTuple):
    name: str
    """The path, through any archives."""
    stream: IO[bytes]

    def is_called(self, pattern: str) -> bool:
        return fnmatchcase(self.name.rpartition("/")[2].lower(), pattern.lower())

    @property
    def part(self) -> Part | None:
        return next((part for pattern, part in _PARTS.items() if self.is_called(pattern)), None)


def is_netflix(path: str | os.PathLike[str]) -> bool:
    """Whether a folder, an archive or a file holds training data, going by the names of files."""
    try:
        for file in find_files(Path(path).expanduser()):
            with open_members(file) as members:
                if any(member.part is Part.TRAINING for member in members):
                    return True
    except (DataError, OSError):
        pass
    return False


def find_files(path: Path) -> list[Path]:
    """The files on disk that make up the data at `path`."""
    if not path.is_dir():
        return [path] if path.is_file() else []
    for folder in path, path / "download":
        if training := _first_found(folder, _TRAINING):
            others = (folder / name for name in (PROBE_FILE, QUALIFYING_FILE, SYNTHETIC_MARK))
            return [*training, *filter(Path.exists, others)]
    return _first_found(path, _DOWNLOADS)


def _first_found(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in patterns)), [])


class _WatchedFile(io.FileIO):
    def __init__(self, file: Path, advance: Callable[[float], None]) -> None:
        super().__init__(file)
        self._advance = advance

    def readinto(self, buffer: Any) -> int:
        n_bytes = super().readinto(buffer) or 0
        self._advance(n_bytes)
        return n_bytes


@contextmanager
def open_members(
    file: Path, advance: Callable[[float], None] = lambda n_bytes: None
) -> Iterator[Iterator[Member]]:
    """Yield what a file holds, in stored order: a plain file holds itself. Reads call `advance`."""
    try:
        with io.BufferedReader(_WatchedFile(file, advance), _BUFFER) as stream:
            whole = Member(file.as_posix(), stream)
            if file.name.endswith(_TAR_ENDINGS):
                yield _with_inner_archive(_tar_members(whole))
            elif file.suffix == ".zip":
                yield _with_inner_archive(_zip_members(whole))
            else:
                yield iter([whole])
    except _UNREADABLE as error:
        raise DataError(
            f"{file} can't be read ({error}). Check its permissions, or download it again."
        ) from error


def _with_inner_archive(members: Iterator[Member]) -> Iterator[Member]:
    for member in members:
        yield from _tar_members(member) if member.is_called(TRAINING_ARCHIVE) else [member]


def _zip_members(archive: Member) -> Iterator[Member]:
    with zipfile.ZipFile(archive.stream) as entries:
        for entry in entries.infolist():
            with entries.open(entry) as stream:
                yield Member(f"{archive.name}/{entry.filename}", stream)


def _tar_members(archive: Member) -> Iterator[Member]:
    with tarfile.open(fileobj=archive.stream) as entries:
        for entry in entries:
            if entry.isfile() and (stream := entries.extractfile(entry)):
                yield Member(f"{archive.name}/{entry.name}", stream)
        # tarfile takes a cut or a broken header for the end. The true end is a run of zeros, and
        # reading on through it makes gzip test its checksum.
        if set(entries.fileobj.read(_LONGEST_PADDING)) != {0}:
            raise tarfile.ReadError("the archive is cut short or damaged")
