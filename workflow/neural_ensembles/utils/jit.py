"""Numba decorators, and the on-disk cache of compiled kernels.

It extends Numba's cache classes, so pyproject.toml allows one minor version of Numba.
"""

import gc
import hashlib
import os
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import numba
from numba.core import caching
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler import Compiler
from numba.extending import register_jitable

type Jitted = Any  # a Numba decorator, dispatcher or intrinsic, which type checkers cannot follow

_config: Jitted = numba.config
_njit: Jitted = numba.njit
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Numba would inherit an unset `forceinline` or `fastmath` from the first caller.
_ROUTINE_OPTIONS = _OPTIONS | {"_nrt": False, "forceinline": False, "fastmath": False}
view = _njit(inline="always")  # for a function that returns an array view


def routine(function: Callable[..., object], **options: object) -> Jitted:
    """Register a function that only compiled code calls.

    It cannot allocate, because reference counting is off: counting every slice costs more than a
    small network's arithmetic.
    """
    return register_jitable(no_cpython_wrapper=True, **_ROUTINE_OPTIONS | options)(function)


inline = partial(routine, forceinline=True)
# A routine whose sums may be reassociated for SIMD. The order is fixed at compile time.
reduction = partial(routine, fastmath={"reassoc", "contract"})


def kernel(function: Callable[..., object], **options: object) -> Jitted:
    """Compile a function that Python calls, and cache the machine code on disk.

    Always call a kernel with the same argument types: Numba numbers the cached overloads, and two
    processes that save different overloads concurrently can assign the same number.
    """
    compiled = _njit(function, pipeline_class=_KernelCompiler, **_OPTIONS, **options)
    if _get_cache_directory() and not _config.DISABLE_JIT:
        compiled._cache = _FaultTolerantCache(function)
    return compiled


# A kernel that allocates nothing needs no reference counting, so it compiles and starts sooner.
in_place_kernel = partial(kernel, _nrt=False)


class _KernelCompiler(Compiler):
    def compile_extra(self, function: Callable[..., object]) -> object:
        """Pause garbage collection, which would rescan every imported module many times."""
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class _CacheLocator(caching.UserProvidedCacheLocator):
    """Ignores the installation's path, so that copies of the same sources share their kernels."""

    def get_cache_path(self) -> str | None:
        return _get_cache_directory()

    @classmethod
    def from_function(cls, function: Callable[..., object], path: str) -> Self:
        return cls(function, path)


class _CacheImplementation(caching.CompileResultCacheImpl):
    _locator_classes = [_CacheLocator]  # noqa: RUF012


class _FaultTolerantCache(caching.FunctionCache):
    """Treats a corrupt file or a full disk as a cache miss."""

    _impl_class = _CacheImplementation

    def load_overload(self, sig: object, target_context: object) -> object:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # Unpickling a corrupt file can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: object, data: object) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(sig, data)


def get_cpu_features() -> str:
    """Return the instruction sets that kernels are compiled for, such as `+avx2,-avx512f`."""
    return get_host_cpu_features() if _config.CPU_FEATURES is None else _config.CPU_FEATURES


@cache
def _get_cache_directory() -> str | None:
    """Return a directory keyed by the CPU and all kernel sources, or None if it is not writable.

    Numba's own key misses an edit to a function that a kernel calls from another file.
    """
    digest = hashlib.sha256(f"{os.getenv('NUMBA_CPU_NAME')} {get_cpu_features()}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source = path.read_bytes()
        if b"jit import" in source or b"from numba" in source:
            digest.update(source)
    root = os.getenv("NUMBA_CACHE_DIR") or os.getenv("XDG_CACHE_HOME") or "~/.cache"
    try:
        directory = Path(root).expanduser() / "neural-ensembles" / digest.hexdigest()[:16]
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError, RuntimeError:
        return None
    return str(directory)
