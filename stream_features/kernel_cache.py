"""Keeps compiled kernels from run to run, under a digest of all the product's sources.

Numba's own cache looks only at a kernel's file, so it would keep old machine code for a kernel that calls
changed code in another.
"""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys
from numba.np.ufunc.ufuncbuilder import UFuncDispatcher

_PACKAGES = ("detector", "stream_features")
_PREFIX = "kernels-"


@cache
def sources_digest() -> str:
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for package in _PACKAGES:
        for source in sorted((root / package).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


class _ByDigest:
    """A folder for each digest: an index from other sources may name types that no longer exist."""

    def get_cache_path(self) -> str:
        return str(Path(super().get_cache_path(), _PREFIX + sources_digest()))  # type: ignore[misc]

    def get_source_stamp(self) -> str:
        return sources_digest()


class _Named(_ByDigest, caching.UserProvidedCacheLocator):
    pass


class _BesideSources(_ByDigest, caching.InTreeCacheLocator):
    pass


class _InHome(_ByDigest, caching.UserWideCacheLocator):
    pass


class _ReadOnly:
    """Where nothing can be written, whatever the installer compiled still loads."""

    def ensure_cache_path(self) -> None:
        pass


class _NamedReadOnly(_ReadOnly, _Named):
    pass


class _BesideSourcesReadOnly(_ReadOnly, _BesideSources):
    pass


class _Storage(caching.CompileResultCacheImpl):
    _locator_classes = [_Named, _BesideSources, _InHome, _NamedReadOnly, _BesideSourcesReadOnly]


class _Cache(caching.FunctionCache):
    _impl_class = _Storage

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import all that it takes to compile, which is a third of a short run.
        rtsys.initialize(target_context)
        with suppress(OSError):  # another user's files may be closed to us
            return self._load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        folder = Path(self.cache_path)
        with suppress(OSError):  # a cache that cannot be written costs only time
            for stale in set(folder.parent.glob(_PREFIX + "*")) - {folder}:
                shutil.rmtree(stale, ignore_errors=True)
            super().save_overload(sig, data)


def _if_possible(enable_caching: Callable[[Any], None]) -> Callable[[Any], None]:
    def attempt(dispatcher: Any) -> None:
        with suppress(RuntimeError):
            enable_caching(dispatcher)

    return attempt


# pynndescent and UMAP ask for Numba's own cache, which raises on import where nothing can be written.
for _kind in (Dispatcher, UFuncDispatcher):
    _kind.enable_caching = _if_possible(_kind.enable_caching)  # type: ignore[method-assign]


def _ensure_in_home(locator: Any) -> None:
    if not Path(locator.get_cache_path()).is_absolute():
        raise FileNotFoundError("this user has no home folder")
    caching._CacheLocator.ensure_cache_path(locator)


# For a user with no name, Numba would write machine code to "./~", and run whatever it finds there.
caching.UserWideCacheLocator.ensure_cache_path = _ensure_in_home  # type: ignore[method-assign]


def is_first_run() -> bool:
    """Whether nothing has been compiled yet, and what is compiled now will be kept."""
    folder = Path(_Cache(is_first_run).cache_path)
    return os.access(folder, os.W_OK) and not any(folder.glob("*.nbi"))


def cached(compiler: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        dispatcher = compiler(function)
        dispatcher._cache = _Cache(function)
        return dispatcher

    return decorate
