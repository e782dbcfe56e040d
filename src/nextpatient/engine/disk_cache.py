"""Reads machine code from Numba's cache, which has no public interface.

Numba passes over a folder that it cannot write to, such as that of an image. Here `NUMBA_CACHE_DIR`
is read if it is set, and otherwise each folder in which Numba might have cached a function.
"""

import functools
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import config
from numba.core import caching
from numba.core.runtime import rtsys

_LOCATORS = (
    caching.UserProvidedCacheLocator,
    caching.InTreeCacheLocator,
    caching.UserWideCacheLocator,
)


def load(function: Callable[..., Any], signature: tuple[Any, ...], context: Any) -> Any:
    """A function's cached machine code, or None. If there is some of no use, it says why."""
    # Before it reads its cache, Numba would import all that it can compile, and SciPy. That is two
    # fifths of the time of a command on 5,000 rows, and machine code needs none of it.
    rtsys.initialize(context)
    reasons = []
    for locator in _LOCATORS[:1] if config.CACHE_DIR else _LOCATORS[1:]:
        with suppress(Exception):  # A damaged file is written anew.
            cache = _reader(locator)(function)
            try:
                if found := cache._load_overload(signature, context):
                    return found
                if cache._cache_file._load_index():
                    reasons.append(
                        "The cached machine code is for another kind of processor, so it is not "
                        "used. To share it, set NUMBA_CPU_NAME=generic wherever it is made or run."
                    )
            except PermissionError:
                reasons.append("The cached machine code is not used: this user may not read it.")
    for reason in reasons:
        warn_once(reason)
    return None


@functools.cache
def warn_once(message: str) -> None:
    """Log a warning about the cache, which each kernel would otherwise repeat."""
    logging.getLogger("nextpatient").warning(message)


@functools.cache
def _reader(locator: type) -> type:
    """Numba's class of cache, for one place, without its test of whether it can write there."""
    anywhere = type(locator.__name__, (locator,), {"ensure_cache_path": lambda _: None})
    details = type("Details", (caching.CompileResultCacheImpl,), {"_locator_classes": [anywhere]})
    return type("Reader", (caching.FunctionCache,), {"_impl_class": details})
