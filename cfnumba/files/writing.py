"""Writing files without losing any.

A full disk or a kill never damages the earlier version of a file. And every command keeps one rule:
it replaces no file that cfnumba didn't write, or that has been edited since. The proof is a
checksum, which a model file holds in itself, and a folder of results in a list.
"""

import errno
import hashlib
import itertools
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cfnumba.errors import ParameterError, notify
from cfnumba.files.folders import DRAFTS, drafts_in

Place = str | os.PathLike[str]

CHECKSUMS = "cfnumba-checksums.txt"
_LOCK = ".cfnumba-lock"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def write_atomically(path: Place) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` only once it is whole and on disk."""
    target = Path(path).expanduser()
    with _naming(target):
        # A device or a pipe, such as /dev/stdout, must be written to and never replaced.
        if target.exists() and not target.is_file():
            with target.open("wb") as file:
                yield file
        else:
            with _replacing(target) as draft, draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())


@contextmanager
def _naming(target: Path) -> Iterator[None]:
    """An error names the file that the user asked for, and not its draft."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM or DRAFTS in str(error.filename):
            raise type(error)(error.errno, error.strerror, str(target)) from None
        raise


@contextmanager
def _replacing(target: Path, alone: bool = False) -> Iterator[Path]:
    """With `alone`, a second such writer of the same file gets `FileExistsError`."""
    target = target.resolve()
    name = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16] if alone else None
    with drafts_in(target.parent, name) as drafts:
        drafts.chmod(drafts.stat().st_mode & ~0o077)  # The file that it replaces may be private.
        yield (draft := drafts / target.name)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


def write_text(path: Place, text: str) -> None:
    with write_atomically(path) as file:
        file.write(text.encode())


def _may_replace(path: Path, is_as_written: Callable[[Path], bool]) -> bool:
    """The rule. An empty file, such as `mktemp` makes, has nothing to lose."""
    if not path.exists():
        return True
    return path.is_file() and (path.stat().st_size == 0 or is_as_written(path))


def _check_replaceable(path: Path, is_as_written: Callable[[Path], bool], what: str) -> None:
    for parent in path.parents:
        if parent.is_file():
            raise ParameterError(f"{parent} is a file, where a folder is needed. Change --out.")
    if not _may_replace(path, is_as_written):
        raise ParameterError(
            f"{path} is not {what} as cfnumba wrote it, so it won't be replaced. "
            "Move it, or change --out."
        )


class ModelTarget:
    """Where a command will save its model. Make it before the work: it checks that it may."""

    def __init__(self, path: Place) -> None:
        self.path = Path(path).expanduser()
        self._found = _version(self.path)
        _check_replaceable(self.path, _is_untouched_model, "a model file")

    def replace(self, save: Callable[[Path], None]) -> bool:
        """Save a model, unless another file has come in the meantime or is being saved now."""
        with suppress(FileExistsError):
            with _naming(self.path), _replacing(self.path, alone=True) as draft:
                save(draft)
                if _version(self.path) != self._found:
                    raise FileExistsError
            return True
        return False

    def beside(self) -> "ModelTarget":
        return ModelTarget(next(each for each in _numbered(self.path) if not each.exists()))


def _version(path: Path) -> tuple[int, int, int] | None:
    if not path.exists():
        return None
    return (status := path.stat()).st_ino, status.st_mtime_ns, status.st_size


def _is_untouched_model(path: Path) -> bool:
    """cfnumba dates no member of the archive, whereas a tool that adds or edits one does."""
    undated = zipfile.ZipInfo().date_time
    try:
        with zipfile.ZipFile(path) as archive:
            return (
                archive.namelist()[:2] == ["model.json", "0.npy"]
                and all(member.date_time == undated for member in archive.infolist())
                and archive.testzip() is None
            )
    except (ValueError, RuntimeError, EOFError, zipfile.BadZipFile):
        return False


class OutputFolder:
    """A folder of results, which may hold the user's own files too."""

    def __init__(self, path: Place) -> None:
        self.path = Path(path).expanduser()
        listed = self.path / CHECKSUMS
        self._listed = set(listed.read_bytes().splitlines() if listed.is_file() else ())

    def check(self, *names: str) -> None:
        """Before any work: raise `ParameterError` unless these files may be written."""
        for name in names:
            _check_replaceable(self.path / name, self._is_as_written, "a file")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other commands out. The system lifts the lock if this one is killed."""
        import filelock

        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise ParameterError(
                f"Another study is running in {self.path}. Wait for it, or change --out."
            ) from None
        with held:
            yield

    def write(self, name: str, content: bytes) -> Path:
        """Write a file or, if the user's own has that name, the next name that is free."""
        wanted = self.path / name
        names = itertools.chain([wanted], _numbered(wanted))
        path = next(each for each in names if _may_replace(each, self._is_as_written))
        if path != wanted:
            notify(f"{wanted} holds your own work, so cfnumba wrote {path.name} beside it.")
        self.vouch_for(path, content)  # First, so that a kill leaves no file unlisted.
        with write_atomically(path) as file:
            file.write(content)
        return path

    def set_aside(self, name: str) -> None:
        """Free a name by which cfnumba finds a file again, if that file was damaged or edited."""
        if not _may_replace(path := self.path / name, self._is_as_written):
            aside = path.rename(next(each for each in _numbered(path) if not each.exists()))
            notify(f"{path} has changed since cfnumba wrote it, and is kept as {aside.name}.")

    def remove(self, path: Path) -> None:
        """Delete a file that is out of date, unless it is the user's."""
        if path.is_file() and self._is_as_written(path):
            path.unlink()

    def vouch_for(self, path: Path, content: bytes) -> None:
        """List this content as cfnumba's own."""
        if (line := self._line(path, content)) not in self._listed:
            self.path.mkdir(parents=True, exist_ok=True)
            with (self.path / CHECKSUMS).open("ab") as file:
                file.write(line + b"\n")
            self._listed.add(line)

    def _is_as_written(self, path: Path) -> bool:
        return bool(self._listed) and self._line(path, path.read_bytes()) in self._listed

    def _line(self, path: Path, content: bytes) -> bytes:
        # Git may change a file's line ends, which is no edit.
        checksum = hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]
        return os.fsencode(f"{checksum} {path.relative_to(self.path).as_posix()}")


def _numbered(path: Path) -> Iterator[Path]:
    return (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
