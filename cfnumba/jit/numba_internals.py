"""Where we reach into Numba's compiler. If Numba changes its private API, that costs only time."""

import copy
import hashlib
import io
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import numba
import numpy as np
from llvmlite import binding

from cfnumba import __version__
from cfnumba.jit.cache import Key, kernel_home, kernel_key

_CHECKSUM_SIZE = hashlib.sha256().digest_size
# A `_Part` can't fail safely, so a release that it was not tested with compiles in the slow way.
_LAST_WITH_PARTS = 0, 68

WITHOUT_REFERENCE_COUNTS: dict[str, bool] = {}
with suppress(Exception):
    if hasattr(numba.core.cpu.CPUTargetOptions, "_nrt"):
        WITHOUT_REFERENCE_COUNTS["_nrt"] = False

AS_KERNEL: dict[str, Any] = {}
AS_HELPER: dict[str, Any] = {}
with suppress(Exception):

    class _Part(numba.core.codegen.JITCodeLibrary):
        """Code that only ever runs inside a kernel, which optimises and assembles it.

        Numba would do both for each helper, again for each caller, and four times for a `prange`.
        """

        _final_module: Any

        def _optimize_functions(self, module: Any) -> None:
            module.data_layout = self._codegen._data_layout

        def _optimize_final_module(self) -> None:
            self._shared_module = self._final_module
            for function in self._final_module.functions:
                if not function.is_declaration and function.linkage.name == "external":
                    function.linkage = "linkonce_odr"

        def _finalize_final_module(self) -> None:
            """Load only the variables in which Numba will put each function's environment."""
            code = self._shared_module
            variables = [str(each) for each in code.global_variables if "NumbaEnv" in each.name]
            self._final_module = binding.parse_assembly("\n".join(variables))
            super()._finalize_final_module()
            self._final_module = code

    class _HelperCompiler(numba.core.compiler.Compiler):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            if numba.version_info.short <= _LAST_WITH_PARTS:
                context = self.state.targetctx  # This is a copy, for one function.
                context._internal_codegen = copy.copy(context.codegen())
                context._internal_codegen._library_class = _Part

    class _KernelCompiler(_HelperCompiler):
        """Makes a kernel call its own copies of its helpers, which are what the cache keeps.

        A fresh kernel could otherwise call other copies, and round otherwise than a cached one.
        """

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            with suppress(Exception):
                library = numba.core.codegen.JITCodeLibrary(self.state.targetctx.codegen(), "whole")
                library.enable_object_caching()
                library._optimize_final_module = partial(
                    _finish_kernel, library._final_module, library._optimize_final_module
                )
                self.state.library = library

    AS_KERNEL["pipeline_class"], AS_HELPER["pipeline_class"] = _KernelCompiler, _HelperCompiler


# A `prange` with one thread or one iteration runs on the caller's thread, and wakes no other. So
# one compiled form also serves a forked process, in which Numba's pool must not be touched.
_LAUNCH = """
declare i64 @get_sched_size(i64, i64, i64*, i64*)
declare void @numba_parallel_for(i8*, i8*, i8*, i8*, i8*, i64, i64, i64)

define weak_odr i64 @our_get_sched_size(i64 %n_threads, i64 %n_axes, i64* %first, i64* %last) {
  %from = load i64, i64* %first
  %to = load i64, i64* %last
  %is_short = icmp sge i64 %from, %to
  %is_flat = icmp eq i64 %n_axes, 1
  %is_single = and i1 %is_short, %is_flat
  %n_useful = select i1 %is_single, i64 1, i64 %n_threads
  %n_shares = call i64 @get_sched_size(i64 %n_useful, i64 %n_axes, i64* %first, i64* %last)
  ret i64 %n_shares
}

define weak_odr void @our_numba_parallel_for(
    i8* %body, i8* %arrays, i8* %sizes, i8* %steps, i8* %data,
    i64 %n_axes, i64 %n_arrays, i64 %n_threads) {
  %first_size = bitcast i8* %sizes to i64*
  %n_shares = load i64, i64* %first_size
  %has_one_share = icmp eq i64 %n_shares, 1
  %has_one_thread = icmp eq i64 %n_threads, 1
  %is_serial = or i1 %has_one_share, %has_one_thread
  br i1 %is_serial, label %here, label %on_pool
here:
  %run = bitcast i8* %body to void (i8*, i8*, i8*, i8*)*
  call void %run(i8* %arrays, i8* %sizes, i8* %steps, i8* %data) noinline
  ret void
on_pool:
  call void @numba_parallel_for(
    i8* %body, i8* %arrays, i8* %sizes, i8* %steps, i8* %data,
    i64 %n_axes, i64 %n_arrays, i64 %n_threads)
  ret void
}
"""


def _finish_kernel(module: Any, optimize: Callable[[], None]) -> None:
    replaced = [f for f in module.functions if f.name in ("get_sched_size", "numba_parallel_for")]
    for function in replaced:
        function.name = f"our_{function.name}"
    if replaced:
        launch = binding.parse_assembly(_LAUNCH)
        launch.triple, launch.data_layout = module.triple, module.data_layout
        module.link_in(launch)
    for function in module.functions:
        if function.linkage.name.endswith("_odr") and not function.name.startswith("NRT_"):
            function.linkage = "internal"
    optimize()


class KernelCache:
    """Stands in for a dispatcher's own cache, which overlooks compile flags, code in other files
    and damage. Each signature of a kernel is one file, which starts with its checksum."""

    def __init__(self, kernel_and_options: Any) -> None:
        self._kernel_and_options = kernel_and_options

    def attach_to(self, dispatcher: Any) -> None:
        with suppress(Exception):
            dispatcher._cache.load_overload = self._load
            dispatcher._cache.save_overload = self._save

    def _load(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):
            key = self._key(signature, context.codegen())
            stored = _path(key).read_bytes()
            checksum, payload = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
            if hashlib.sha256(payload).digest() == checksum:
                parts = _Unpickler(io.BytesIO(payload), _named_tuples(signature)).load()
                numba.core.runtime.rtsys.initialize(context)
                if not key.is_all_ours:  # This imports all of Numba, which our kernels can spare.
                    context.refresh()
                return numba.core.compiler.CompileResult._rebuild(context, *parts)
        return None

    def _save(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # Such as a read-only folder, or a full disk.
            if not compiled.library.has_dynamic_globals and not compiled.lifted:
                path, payload = _path(self._key(signature, compiled.codegen)), io.BytesIO()
                _Pickler(payload, _named_tuples(signature)).dump(compiled._reduce())
                path.parent.mkdir(parents=True, exist_ok=True)
                # A file that is cut short, or that two processes wrote at once, fails its checksum.
                path.write_bytes(hashlib.sha256(payload.getvalue()).digest() + payload.getvalue())

    def _key(self, signature: Any, codegen: Any) -> Key:
        tuples = _named_tuples(signature)
        config, layout = numba.config, (str(signature), [each.fields for each in tuples])
        versions = __version__, numba.__version__, np.__version__, sys.version
        target = codegen.magic_tuple(), config.BOUNDSCHECK, str(config.OPT), config.LOOP_VECTORIZE
        methods = [each.methods for each in tuples if hasattr(each, "methods")]
        return kernel_key((self._kernel_and_options, versions, target, layout), methods)


def _path(key: Key) -> Path:
    return kernel_home() / f"kernels/{key.digest}.kernel"


def _named_tuples(numba_types: Any) -> list[Any]:
    found = [each for each in numba_types if isinstance(each, numba.types.BaseNamedTuple)]
    tuples = [each for each in numba_types if isinstance(each, numba.types.BaseTuple)]
    return found + [inner for each in tuples for inner in _named_tuples(each)]


class _Pickler(cloudpickle.Pickler):
    """A signature's types go by their place in it, since some are made at run time."""

    def __init__(self, file: io.BytesIO, numba_types: list[Any]) -> None:
        super().__init__(file)
        self._places = {id(each): place for place, each in enumerate(numba_types)}

    def persistent_id(self, value: Any) -> int | None:
        return self._places.get(id(value))


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, numba_types: list[Any]) -> None:
        super().__init__(file)
        self._types = numba_types

    def persistent_load(self, place: int) -> Any:
        return self._types[place]
