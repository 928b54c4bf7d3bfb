"""Writing files so that a full disk or a kill never damages the earlier version."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_DRAFT = ".partial"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` only once it is whole and on disk."""
    target = Path(path).expanduser()
    try:
        # A device or a pipe, such as /dev/stdout, must be written to and never replaced.
        is_special = target.exists() and not target.is_file()
        with target.open("wb") if is_special else _replacing(target.resolve()) as file:
            yield file
    except OSError as error:
        # Name the file that the user asked for.
        if error.errno in _NO_ROOM or str(error.filename).endswith(_DRAFT):
            raise type(error)(error.errno, error.strerror, str(target)) from None
        raise


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(8)}{_DRAFT}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with write_atomically(path) as file:
        file.write(text.encode())
