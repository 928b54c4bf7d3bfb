"""Estimators: they check their input, prepare arrays and call kernels."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any


class _Deferred(ModuleType):
    """Stands in for a module until something in it is asked for."""

    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


# scikit-learn imports scipy.stats, which takes a quarter of a short run and which its base classes
# never use. SciPy imports it by itself when `scipy.stats` is first read.
sys.modules.setdefault("scipy.stats", _stats := _Deferred("scipy.stats"))
try:
    import_module("sklearn.base")
finally:
    _stats.withdraw()
