"""A user's own estimator: finding its class, and the source files that decide what it does."""

import ast
import hashlib
import importlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from cfnumba.errors import ParameterError


def load_class(reference: str, folder: Path) -> type:
    """The class that `file.py:Class` or `module:Class` names. Both are looked for in `folder`."""
    place, _, name = reference.rpartition(":")
    try:
        if place.endswith(".py"):
            module = _run_file((folder / Path(place).expanduser()).resolve())
        else:
            with _importing_from(folder):
                module = importlib.import_module(place)
        return getattr(module, name)
    except Exception as error:
        raise ParameterError(
            f"Could not load the estimator {reference!r} ({type(error).__name__}: {error}). "
            "Write file.py:Class, with the path from the experiment file, or module:Class."
        ) from error


def _run_file(path: Path) -> ModuleType:
    """Each version of the file is a module of its own, so that an edit counts within a session."""
    source = path.read_bytes()
    name = f"{path.stem}_{hashlib.sha256(bytes(path) + source).hexdigest()[:12]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            with _importing_from(path.parent):
                exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    sys.path.insert(0, entry := str(folder.resolve()))
    try:
        yield
    finally:
        sys.path.remove(entry)


def is_ours(module_name: str) -> bool:
    return module_name.partition(".")[0] == "cfnumba"


def own_modules(estimator_class: type) -> list[ModuleType]:
    """The module of a class that isn't cfnumba's, and the user's modules that it imports."""
    if is_ours(estimator_class.__module__):
        return []
    modules = [sys.modules[estimator_class.__module__]]
    for module in modules:  # The list grows as imports are found.
        for name in _imported_names(module):
            imported = sys.modules.get(name)
            if imported and imported not in modules and is_local(imported):
                modules.append(imported)
    return modules


def is_local(module: ModuleType) -> bool:
    """Whether a module is a file of the user's, as opposed to a part of an installed package."""
    installed = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    path = _source_path(module)
    return not (
        path is None or is_ours(module.__name__) or any(map(path.is_relative_to, installed))
    )


def source_in_use(module: ModuleType) -> bytes | None:
    """A module's text when it was first asked for, as Python goes on running what it imported.

    None for code that has no file, such as a notebook's.
    """
    if "__cfnumba_source__" not in vars(module):
        path = _source_path(module)
        vars(module)["__cfnumba_source__"] = path and path.read_bytes()
    return vars(module)["__cfnumba_source__"]


def _source_path(module: ModuleType) -> Path | None:
    path = Path(getattr(module, "__file__", None) or "")
    return path if path.suffix == ".py" and path.is_file() else None


def _imported_names(module: ModuleType) -> Iterator[str]:
    for node in ast.walk(ast.parse(source_in_use(module) or "")):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                written = "." * node.level + (node.module or "")
                parent = importlib.util.resolve_name(written, module.__package__)
                yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))
