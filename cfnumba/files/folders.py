"""The user's cache, and hidden folders for drafts, which a kill does not leave for ever."""

import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

DRAFTS = ".partial"
_SECONDS_TO_TAKE_A_LOCK = 60


def user_cache() -> Path:
    return platformdirs.user_cache_path("cfnumba")


@contextmanager
def drafts_in(parent: Path, name: str | None = None) -> Iterator[Path]:
    """Yield a folder that lasts as long as the block, and clear those whose writers were killed.

    Only one writer at a time gets the folder of a given `name`, and the others `FileExistsError`.
    """
    from filelock import FileLock  # Slow to import, and a fit needs none.

    parent.mkdir(parents=True, exist_ok=True)
    for other in parent.glob(f".cfnumba-*{DRAFTS}"):
        with suppress(OSError, NotImplementedError):  # As when its writer still holds the lock.
            is_new = time.time() - other.stat().st_mtime < _SECONDS_TO_TAKE_A_LOCK
            if (other / "drafts").exists() or not is_new:
                with FileLock(other / "lock", timeout=0):
                    pass
                shutil.rmtree(other, ignore_errors=True)  # Its writer may be clearing it too.
    (hidden := parent / f".cfnumba-{name or secrets.token_hex(8)}{DRAFTS}").mkdir()
    with ExitStack() as undo:
        undo.callback(shutil.rmtree, hidden, ignore_errors=True)
        # The system lifts the lock after a kill. On a disk with no locks, nothing is ever cleared.
        with suppress(OSError, NotImplementedError):
            undo.enter_context(FileLock(hidden / "lock"))
        (hidden / "drafts").mkdir()
        yield hidden / "drafts"


@contextmanager
def fill_atomically(folder: Path) -> Iterator[Path]:
    """Yield a draft that becomes `folder` once it is whole. Its parent is free for scratch files.

    A folder that already holds anything is never replaced: that is an `OSError`.
    """
    with drafts_in(folder.parent) as drafts:
        (draft := drafts / folder.name).mkdir()
        yield draft
        if folder.exists():
            folder.rmdir()
        draft.rename(folder)
