"""Where compiled kernels are kept, and what tells one version of a kernel from another."""

import ast
import functools
import hashlib
import inspect
import numbers
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

import joblib
import numba
import numpy as np
import platformdirs

from cfnumba import __version__

_PACKAGE = Path(__file__).parents[1]


def kernel_home() -> Path:
    return Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("cfnumba"))


def source_digest(module_name: str) -> str | None:
    """A hash of a module's text, and that of the modules beside it that it leans on.

    Take it on import: by the first call, an edit or an upgrade may have replaced the files.
    It is None for code that has no file, as in a notebook.
    """
    module = sys.modules.get(module_name)
    if module is None or (file := _file_of(module)) is None:
        return None
    home = _PACKAGE if file.is_relative_to(_PACKAGE) else file.parents[module_name.count(".")]
    texts, waiting = {}, [module]
    while waiting:
        module = waiting.pop()
        file = _file_of(module)
        if file is not None and file not in texts and _is_within(file, home):
            texts[file] = file.read_bytes()
            names = _imported_names(texts[file], module.__package__)
            waiting += [sys.modules[name] for name in names if name in sys.modules]
    return hashlib.sha256(repr((__version__, sorted(texts.values()))).encode()).hexdigest()


def frozen_values(function: Any, seen: tuple[Any, ...] = ()) -> list[Any]:
    """A user's function, and the globals that Numba compiles into it as constants.

    Their file may compute those anew in each process, as from its command line.
    """
    function = getattr(function, "py_func", function)
    if function.__module__.startswith("cfnumba.") or function in seen:
        return []
    code, scope = function.__code__, inspect.getclosurevars(function)
    found = {**scope.globals, **scope.nonlocals}
    for module in [value for value in found.values() if isinstance(value, ModuleType)]:
        found |= {f"{module.__name__}.{name}": vars(module).get(name) for name in code.co_names}
    values: list[Any] = [code.co_code, [c for c in code.co_consts if not inspect.iscode(c)]]
    for value in found.values():
        if isinstance(value, numbers.Number | str | tuple | np.ndarray | np.generic):
            values.append(joblib.hash(value))
        elif hasattr(value, "py_func"):
            values.append(frozen_values(value, (*seen, function)))
    return values


def _file_of(module: ModuleType) -> Path | None:
    file = Path(vars(module).get("__file__") or "")
    return file.absolute() if file.suffix == ".py" and file.is_file() else None


def _is_within(file: Path, home: Path) -> bool:
    """A project's folder may also hold its virtual environment."""
    return file.is_relative_to(home) and "site-packages" not in file.relative_to(home).parts


@functools.cache
def _imported_names(text: bytes, package: str | None) -> list[str]:
    return [name for node in ast.parse(text).body for name in _names_in(node, package)]


def _names_in(node: ast.stmt, package: str | None) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield (origin := resolve_name("." * node.level + (node.module or ""), package))
        yield from (f"{origin}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.If | ast.Try) and "TYPE_CHECKING" not in ast.unparse(node):
        for inner in ast.walk(node):
            if isinstance(inner, ast.Import | ast.ImportFrom):
                yield from _names_in(inner, package)
