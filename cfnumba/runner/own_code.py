"""The code behind a run: loading a user's file, sending it to workers, and hashing it.

A user's file becomes a real module, named as `import` would name it, since the kernel cache and
model files know a class by its module.
"""

import ast
import hashlib
import importlib
import importlib.util
import json
import pickle
import secrets
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle

import cfnumba
from cfnumba.errors import ParameterError
from cfnumba.files.folders import user_cache
from cfnumba.files.writing import write_atomically

_SOURCE_IN_USE = "__cfnumba_source__"


def load_class(reference: str, folder: Path, what: str = "estimator") -> type:
    """The class that `file.py:Class` or `module:Class` names. Both are looked for in `folder`."""
    place, _, name = reference.rpartition(":")
    try:
        if place.endswith(".py"):
            file = (folder / Path(place).expanduser()).resolve()
            folder, place = file.parent, _module_name(file)
        with _first_in(sys.path, str(folder.resolve())):
            if reference.endswith(f".py:{name}"):
                _Finder({place: _File(file, file.read_bytes())}).import_all()
            return getattr(importlib.import_module(place), name)
    except Exception as error:
        raise ParameterError(
            f"Could not load the {what} {reference!r} ({type(error).__name__}: {error}). "
            "Write file.py:name, with the path from the experiment file, or module:name."
        ) from error


def _module_name(file: Path) -> str:
    """The file's stem, unless that is the name of another module."""
    stem = file.stem.replace(".", "_")
    if stem in sys.modules:
        other = getattr(sys.modules[stem], "__file__", None)
    else:
        other = spec.origin if (spec := importlib.util.find_spec(stem)) else file
    is_free = Path(other or "").resolve() == file
    return stem if is_free else f"{stem}_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"


class _File(NamedTuple):
    path: Path
    source: bytes


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        """Python's bytecode cache would miss an edit within the second."""
        exec(compile(source_in_use(module) or b"", self.path, "exec"), vars(module))


class _Finder(NamedTuple):
    files: dict[str, _File]

    def import_all(self) -> None:
        """Import these modules, and import them all again if one has been edited since."""
        loaded = {name: vars(sys.modules[name]) for name in self.files if name in sys.modules}
        if any(loaded[name].get(_SOURCE_IN_USE) != self.files[name].source for name in loaded):
            for name in loaded:
                del sys.modules[name]
        with _first_in(sys.meta_path, self):
            for name in self.files:
                importlib.import_module(name)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name in self.files:
            loader = _Loader(name, str(self.files[name].path))
            return importlib.util.spec_from_file_location(name, loader.path, loader=loader)
        if any(each.startswith(f"{name}.") for each in self.files):
            return PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)
        return None


@contextmanager
def _first_in(places: list[Any], place: Any) -> Iterator[None]:
    places.insert(0, place)
    try:
        yield
    finally:
        places.remove(place)


def pack(value: Any, classes: Iterable[Callable[..., Any]]) -> bytes:
    """A pickle of `value` that carries the user's files behind these classes or functions."""
    files = {
        module.__name__: _File(Path(module.__file__ or ""), source_in_use(module) or b"")
        for each in classes
        for module in own_modules(each)
        if is_local(module) and module.__name__ != "__main__"  # cloudpickle carries that.
    }
    return pickle.dumps((files, cloudpickle.dumps(value)))


def unpack(packed: bytes) -> Any:
    files, value = pickle.loads(packed)
    if not all(path.is_file() and path.read_bytes() == source for path, source in files.values()):
        home = user_cache() / "code" / hashlib.sha256(repr(files).encode()).hexdigest()[:16]
        for name, (path, source) in files.items():
            parts = name.split(".") + ["__init__"] * (path.stem == "__init__")
            files[name] = _File(home.joinpath(*parts).with_suffix(".py"), source)
            with write_atomically(files[name].path) as copy:
                copy.write(source)
    _Finder(files).import_all()
    return pickle.loads(value)


def own_modules(code: Callable[..., Any]) -> list[ModuleType]:
    """The module of a class that isn't cfnumba's, and the user's modules that it imports."""
    if code.__module__.startswith("cfnumba."):
        return []
    modules = [sys.modules[code.__module__]]
    for module in modules:  # The list grows as imports are found.
        for name in _imported_names(module):
            imported = sys.modules.get(name)
            if imported and imported not in modules and is_local(imported):
                modules.append(imported)
    return modules


def is_local(module: ModuleType) -> bool:
    """Whether a module is a file of the user's, as opposed to a part of an installed package."""
    installed = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    path, is_ours = _source_path(module), module.__name__.partition(".")[0] == "cfnumba"
    return not (path is None or is_ours or any(map(path.is_relative_to, installed)))


def source_in_use(module: ModuleType) -> bytes | None:
    """A module's text when it was first asked for, as Python goes on running what it imported.

    None for code that has no file, such as a notebook's.
    """
    if _SOURCE_IN_USE not in vars(module):
        path = _source_path(module)
        vars(module)[_SOURCE_IN_USE] = path and path.read_bytes()
    return vars(module)[_SOURCE_IN_USE]


def _source_path(module: ModuleType) -> Path | None:
    path = Path(getattr(module, "__file__", None) or "")
    return path if path.suffix == ".py" and path.is_file() else None


def _imported_names(module: ModuleType) -> Iterator[str]:
    yield module.__name__.rpartition(".")[0]
    for node in ast.walk(ast.parse(source_in_use(module) or "")):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                written = "." * node.level + (node.module or "")
                parent = importlib.util.resolve_name(written, module.__package__)
                yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


_LENGTH = 16
_ONLY_SHOWS_RESULTS = ("cli/", "runner/report/")


def digest(*parts: Any) -> str:
    """A hash of JSON values."""
    return _hash([json.dumps(parts, sort_keys=True).encode()])


@cache
def package_hash() -> str:
    """A hash of every file of cfnumba that can change a result."""
    root = Path(cfnumba.__file__).parent
    names = sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py"))
    deciding = (name for name in names if not name.startswith(_ONLY_SHOWS_RESULTS))
    return _hash((root / name).read_text(encoding="utf-8").encode() for name in deciding)


def code_hash(classes: Iterable[Callable[..., Any]]) -> str:
    """A hash of cfnumba and of the user's own code. Code with no file never hashes the same."""
    sources = [source_in_use(module) for each in classes for module in own_modules(each)]
    own = (secrets.token_bytes() if source is None else source for source in sources)
    return _hash([package_hash().encode(), *own]) if sources else package_hash()


def _hash(parts: Iterable[bytes]) -> str:
    joined = b"".join(hashlib.sha256(part).digest() for part in parts)
    return hashlib.sha256(joined).hexdigest()[:_LENGTH]
