"""Compiled kernels on disk. Whatever goes wrong here costs a compilation and nothing more."""

import functools
import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numba
import platformdirs
from numba.core.caching import CompileResultCacheImpl, FunctionCache

from cfnumba import __version__


@functools.cache
def sources(module: str) -> frozenset[str]:
    """The text of a kernel module, and of every kernel module that it leans on."""
    text = Path(__file__).with_name(f"{module.rpartition('.')[2]}.py").read_text(encoding="utf-8")
    imported = re.findall(r"^from (cfnumba\.kernels\.\w+) import", text, flags=re.MULTILINE)
    return frozenset({text}).union(*map(sources, imported))


def cache_folder(texts: frozenset[str], parallel: bool) -> Path:
    """Numba's cache overlooks compile flags and code in other files, so these name the folder."""
    flags = (__version__, numba.__version__, parallel, numba.config.BOUNDSCHECK)
    digest = hashlib.sha256(repr((flags, sorted(texts))).encode()).hexdigest()
    return kernel_home() / "kernels" / digest[:16]


def kernel_home() -> Path:
    return Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("cfnumba"))


class _Locator(NamedTuple):
    """Answers Numba's questions about where a kernel is kept. Its own must be able to write."""

    folder: Path

    def from_function(self, *_: Any) -> "_Locator":
        return self

    def get_cache_path(self) -> str:
        return str(self.folder)

    def ensure_cache_path(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> str:
        return self.folder.name

    def get_disambiguator(self) -> str:
        return "kernel"


class KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any], folder: Path) -> None:
        located = {"_locator_classes": [_Locator(folder)]}
        self._impl_class = type("Located", (CompileResultCacheImpl,), located)
        super().__init__(function)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            compiled = super().load_overload(sig, target_context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self.flush()
            return None
        # Two processes that save different signatures at once can take the same file name.
        return compiled if compiled is not None and compiled.signature.args == tuple(sig) else None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # The folder is read-only, or the disk is full.
            super().save_overload(sig, data)
