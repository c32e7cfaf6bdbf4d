"""Numba compilation, with a disk cache that concurrent processes share.

This module uses Numba's internals, so pyproject.toml allows only the tested releases.
"""

import functools
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import numba
import numpy as np
import platformdirs
from filelock import FileLock
from numba.core import event
from numba.core.caching import UserProvidedCacheLocator
from numba.extending import is_jitted

# Kernels never allocate, so reference counting, on which threads would contend, is disabled.
_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz", "nnan"},
    "no_cfunc_wrapper": True,
}


def compile_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only other compiled functions call."""
    compiled = numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)
    get_template = compiled.get_call_template
    # By default, Numba recompiles the function for every literal argument that it is called with.
    compiled.get_call_template = lambda types, keywords: get_template(
        tuple(map(numba.types.unliteral, types)), keywords
    )
    return cast(Function, compiled)


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    directory = _create_cache_directory(function.__module__)
    is_cached = directory is not None and _is_writable(directory)
    config = numba.config
    configured = config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES
    config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = directory, f"{__name__}._CacheLocator"
    compiled = numba.njit(cache=directory is not None, nogil=True, **_OPTIONS)(function)
    config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = configured

    @functools.wraps(function)
    def call_kernel(*arguments: Any) -> Any:
        if compiled.overloads:
            return compiled(*arguments)
        signature = tuple(map(numba.typeof, arguments))
        with event.install_listener("numba:compile", _CompilationNotifier(is_cached)):
            if is_cached:
                # On a full disk, compilation succeeds and only writing the cache fails.
                lock_path = Path(compiled.stats.cache_path) / f"{function.__name__}.lock"
                with suppress(OSError), FileLock(lock_path):
                    _load_or_compile(compiled, signature)
            if not compiled.overloads:
                with suppress(OSError):
                    compiled.compile(signature)
        return compiled(*arguments)

    return cast(Function, call_kernel)


def _load_or_compile(compiled: Any, signature: tuple[Any, ...]) -> None:
    if compiled.overloads:  # another thread has loaded it
        return
    # Numba's public cache lookup first initialises the whole compiler, which takes 0.3 s.
    if cached := compiled._cache._load_overload(signature, compiled.targetctx):
        compiled.add_overload(cached)
    else:
        compiled.compile(signature)


def _create_cache_directory(module_name: str) -> str | None:
    """Return the directory, or None if impossible. It holds code, so /tmp is no safe fallback."""
    # Numba checks only the kernel's source file, so the directory's name covers its dependencies.
    inputs = [Path(__file__).read_bytes(), *_iter_dependencies(module_name, set())]
    try:
        # These calls raise for an account without a home directory.
        root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("orion")
        directory = Path(root).expanduser() / hashlib.sha256(b"".join(inputs)).hexdigest()[:16]
        directory.mkdir(parents=True, exist_ok=True)
    except OSError, RuntimeError:
        return None
    return str(directory)


def _is_writable(directory: str) -> bool:
    try:
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return False
    return True


class _CacheLocator(UserProvidedCacheLocator):  # type: ignore[misc]
    """Accepts a read-only cache, wherever the package is installed."""

    @classmethod
    def get_suitable_cache_subpath(cls, _source_file: str) -> str:
        return ""

    def ensure_cache_path(self) -> None:
        pass


def _iter_dependencies(module_name: str, visited: set[str]) -> Iterator[bytes]:
    """Yield the source and constants of a module, and of the modules that its kernels use."""
    if module_name in visited:
        return
    visited.add(module_name)
    namespace = vars(sys.modules[module_name])
    yield Path(namespace["__file__"]).read_bytes()
    for name, value in sorted(namespace.items()):
        if is_jitted(value) or (isinstance(value, type) and hasattr(value, "_fields")):
            yield from _iter_dependencies(value.__module__, visited)
        elif isinstance(value, ModuleType) and any(map(is_jitted, vars(value).values())):
            yield from _iter_dependencies(value.__name__, visited)
        elif isinstance(value, np.ndarray):
            yield name.encode() + value.tobytes()
        elif _is_constant(value):
            yield f"{name}={value!r}".encode()


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, int | float | np.number | np.dtype)


class _CompilationNotifier(event.Listener):  # type: ignore[misc]
    """Prints a notice to stderr at the first compilation in this process."""

    has_notified = False

    def __init__(self, is_cached: bool) -> None:
        self._detail = (
            "This happens once."
            if is_cached
            else "This happens at every start, because the cache directory is not writable. Set "
            "NUMBA_CACHE_DIR to a directory that only this account can write to."
        )

    def on_start(self, _: object) -> None:
        if not _CompilationNotifier.has_notified:
            _CompilationNotifier.has_notified = True
            print(f"Compiling the fitting code. {self._detail}", file=sys.stderr, flush=True)

    def on_end(self, _: object) -> None:
        pass
