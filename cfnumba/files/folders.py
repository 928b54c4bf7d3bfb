"""Folders that hold whole data sets."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def user_cache() -> Path:
    return platformdirs.user_cache_path("cfnumba")


@contextmanager
def fill_atomically(folder: Path) -> Iterator[Path]:
    """Yield a draft that becomes `folder` once it is whole. Its parent is free for scratch files.

    A folder that already holds anything is never replaced: that is an `OSError`.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=folder.parent) as scratch:
        draft = Path(scratch, folder.name)
        draft.mkdir()
        yield draft
        if folder.exists():
            folder.rmdir()
        draft.rename(folder)
