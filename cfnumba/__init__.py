"""Collaborative filtering on parallel Numba kernels."""

import ast
import functools
import os
import pkgutil
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

IMPORTED_IN = os.getpid()
"""By this, modules that are imported later can tell that the process has since forked."""

if TYPE_CHECKING:
    from cfnumba.api import *  # noqa: F403


@functools.cache
def _homes() -> dict[str, str]:
    """The module of each public name. api.py is read and not run, since it imports everything."""
    statements = ast.parse(pkgutil.get_data(__name__, "api.py") or b"").body
    imports = [each for each in statements if isinstance(each, ast.ImportFrom)]
    return {alias.name: str(each.module) for each in imports for alias in each.names}


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name not in _homes():
        raise AttributeError(f"module 'cfnumba' has no attribute {name!r}")
    globals()[name] = getattr(__import__(_homes()[name], fromlist=[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(_homes())
