"""The only module that imports Numba: compiling a kernel, or loading it from the disk cache."""

import functools
import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import intrinsic, overload, register_jitable

from nextpatient.engine.compiler import prefetch

# Kernels never allocate, so they can do without reference counts, which cost more than a step.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def register(function: Callable[..., Any], inline: bool) -> None:
    """Let compiled code call a function."""
    register_jitable(forceinline=inline, **_OPTIONS)(function)


def build(function: Any, variant: tuple[bool, ...], arguments: tuple[Any, ...]) -> Any:
    """A dispatcher that is compiled for these arguments. `variant` starts with `nogil`."""
    # Numba names its cache files after the function, and watches only the function's own file.
    # A name that holds the digest of every kernel is never stale, and one name for each variant
    # keeps processes that start together from writing different code to one file.
    named = FunctionType(function.__code__, function.__globals__, function.__name__)
    flags = "".join(str(int(flag)) for flag in variant)
    named.__qualname__ = f"{function.__name__}_{_source_digest()}_{flags}"
    dispatcher = numba.njit(named, nogil=variant[0], **_OPTIONS)
    try:
        dispatcher._cache = _Cache(named)
    except RuntimeError:  # Neither the install nor the user's cache folder can be written.
        _announce()
    dispatcher.compile(tuple(numba.typeof(argument) for argument in arguments))
    return dispatcher


def _prefetch_instruction(_: Any, array: Any, index: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        place = context.cast(builder, arguments[1], index, numba.intp)
        element = cgutils.get_item_pointer(context, builder, array, view, [place])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        reading_data_to_keep = map(cgutils.int32_t, (0, 3, 1))
        builder.call(hint, [builder.bitcast(element, cgutils.voidptr_t), *reading_data_to_keep])

    return numba.void(array, index), generate


_instruction = intrinsic(_prefetch_instruction)
overload(prefetch, jit_options={"forceinline": True, **_OPTIONS}, strict=False)(
    lambda array, index: lambda array, index: _instruction(array, index)
)


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it can compile, SciPy included, which takes ten times
        # as long as loading does. Code that is already compiled needs only the runtime.
        rtsys.initialize(context)
        found = self._load_overload(signature, context)
        if found is None:
            _announce()
        return found

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # A full disk need not stop the job.
            super().save_overload(signature, result)


@functools.cache
def _source_digest() -> str:
    package = Path(__file__).parent.parent
    kernels = ("model/**/*.py", "engine/*.py", "ledger/rules.py", "analysis/tally.py")
    sources = [path for each in (*kernels, "settings/columns.py") for path in package.glob(each)]
    sources.sort()
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


@functools.cache
def _announce() -> None:
    log = logging.getLogger("nextpatient")
    log.info("Compiling for this machine. This takes some seconds, once for each kind of job.")
