"""Loading the Netflix Prize data straight from the download. Nothing is unpacked to disk."""

import hashlib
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

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfnumba.errors import DataError, LimitError, notify
from cfnumba.files.folders import user_cache
from cfnumba.files.netflix.assembly import Lines, NetflixData, assemble, to_data
from cfnumba.files.netflix.parsing import Block, FileKind, parse_blocks, read_blocks
from cfnumba.files.writing import write_atomically
from cfnumba.memory import require_memory
from cfnumba.progress import stage

PROBE_FILE, QUALIFYING_FILE, TRAINING_ARCHIVE = "probe.txt", "qualifying.txt", "training_set.tar"
# Beside generated data, so that it is never taken for the real thing.
SYNTHETIC_MARK = "SYNTHETIC.txt"

_PARTS = {
    "mv_*.txt": FileKind.TRAINING,
    "combined_data_*.txt": FileKind.TRAINING,
    PROBE_FILE: FileKind.PROBE,
    QUALIFYING_FILE: FileKind.QUALIFYING,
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

Arrays = list[NDArray[Any]]

# Raise it whenever the same files would be read or stored differently.
_CACHE_FORMAT = 2


def load_netflix(path: str | os.PathLike[str]) -> NetflixData:
    """The training set without Probe, Probe, and the qualifying pairs.

    A binary copy in the user's cache makes the next load quick.

    Parameters
    ----------
    path : str or path
        `nf_prize_dataset.tar.gz`, Kaggle's zip, a folder with either of them packed or unpacked,
        or one training file.

    Examples
    --------
    >>> train, probe, qualifying = cf.load_netflix("nf_prize_dataset.tar.gz")  # doctest: +SKIP
    """
    source = Path(path).expanduser()
    try:
        files = _find_files(source)
        *columns, synthetic = _cached(source, files, lambda: _parse(source, files))
    except OSError as error:
        raise DataError(f"{source} can't be read ({error}). Check the path and access.") from error
    return to_data(columns, bool(synthetic))


def _parse(source: Path, files: list[Path]) -> Arrays:
    """The columns of the three sets, and then whether the files are marked as generated."""
    lines, synthetic = {part: Lines() for part in FileKind}, False

    def blocks(advance: Callable[[float], None]) -> Iterator[Block]:
        nonlocal synthetic
        for file in files:
            with _open_members(file, advance) as members:
                for member in members:
                    synthetic |= member.is_called(SYNTHETIC_MARK)
                    if part := member.part:
                        yield from read_blocks(member.stream, member.name, part)

    with stage("Reading Netflix files", sum(file.stat().st_size for file in files)) as advance:
        for batch in parse_blocks(blocks(advance)):
            lines[batch.part].add(batch)
    pa.default_memory_pool().release_unused()
    if len(lines[FileKind.TRAINING]) == 0:
        problem = "holds no Netflix training files" if source.exists() else "does not exist"
        raise DataError(
            f"{source} {problem}. Give nf_prize_dataset.tar.gz, Kaggle's zip, or the folder with "
            "training_set.tar, training_set/mv_*.txt or combined_data_*.txt."
        )
    return [*assemble(*lines.values()), np.array(synthetic)]


class Member(NamedTuple):
    name: str
    """The path, through any archives."""
    stream: IO[bytes]

    def is_called(self, pattern: str) -> bool:
        return fnmatchcase(self.name.rpartition("/")[2].lower(), pattern.lower())

    @property
    def part(self) -> FileKind | None:
        return next((part for pattern, part in _PARTS.items() if self.is_called(pattern)), None)


def is_netflix(path: str | os.PathLike[str]) -> bool:
    """Whether a folder, an archive or a file holds training data, going by the names of files."""
    try:
        for file in _find_files(Path(path).expanduser()):
            with _open_members(file) as members:
                if any(member.part is FileKind.TRAINING for member in members):
                    return True
    except (DataError, OSError):
        pass
    return False


def _find_files(path: Path) -> list[Path]:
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
def _open_members(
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


def _cached(source: Path, files: list[Path], parse: Callable[[], Arrays]) -> Arrays:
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
    digest = hashlib.sha256(f"format {_CACHE_FORMAT}".encode())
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
