"""Collaborative filtering on parallel Numba kernels."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

IMPORTED_IN = os.getpid()
"""By this, modules that are imported later can tell that the process has since forked."""

if TYPE_CHECKING:
    from cfnumba.api import *  # noqa: F403


# NumPy, pandas and Numba take seconds to import, which `cfnumba --help` must not pay.
def __getattr__(name: str) -> Any:
    from importlib.util import find_spec

    is_submodule = find_spec(f"cfnumba.{name}") is not None
    if not is_submodule and (name == "__all__" or not name.startswith("_")):
        api = import_module("cfnumba.api")
        if hasattr(api, name):
            return getattr(api, name)
    raise AttributeError(f"module 'cfnumba' has no attribute {name!r}")


def __dir__() -> list[str]:
    return import_module("cfnumba.api").__all__
