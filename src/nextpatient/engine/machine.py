"""Compiles a kernel, and teaches Numba the few things that kernels need and it lacks."""

import functools
import hashlib
import inspect
import itertools
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_jitable,
    register_model,
    type_callable,
)
from numba.extending import unbox as unboxes
from numba.np.arrayobj import populate_array
from numba.types import CompileResultWAP

from nextpatient.engine import disk_cache
from nextpatient.model.marks import INLINED, call, copy, erase, prefetch

# Kernels never allocate, so they can do without reference counts, which cost more than a step.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

_OWN_CODE = inspect.getsource(sys.modules[__name__])
_ADDRESSES = numba.types.Array(numba.uintp, 1, "C")


def build(
    function: Any, parts: Any, nogil: bool, types: Any, layouts: Any, cancelled: threading.Event
) -> Callable[..., Any]:
    """Machine code for a function, given the types of its arguments as `compiler` lists them."""

    def signature_of(listed: Any) -> tuple[Any, ...]:
        return tuple(_numba_type(layouts, *each) for each in listed)

    with event.install_listener("numba:run_pass", _Progress(cancelled)):
        if parts is None:
            entry: Callable[..., Any] = _compile(
                function, signature_of(types), nogil=nogil
            ).entry_point
            return entry
        options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": False}
        compiled = (_compile(part, signature_of(parts[1]), **options) for part in parts[0])
        addresses = np.array([CompileResultWAP(each).address for each in compiled], np.uintp)
        entry = _compile(function, (_ADDRESSES, *signature_of(types)), nogil=nogil).entry_point
        return functools.partial(entry, addresses)


@functools.cache  # This also keeps alive the parts, of which a kernel holds only the addresses.
def _compile(function: Any, signature: tuple[Any, ...], **options: bool) -> Any:
    # Numba names its cache files after the function, and watches only the function's own file.
    # A name that holds a digest of all that the function uses is never stale.
    used = _OWN_CODE, signature, options, [*_content(function, set())]
    digest = hashlib.sha256(repr(used).encode())
    named = FunctionType(function.__code__, function.__globals__, function.__name__)
    named.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:20]}"
    if cached := disk_cache.load(named, signature, cpu_target.target_context):
        return cached
    try:
        dispatcher = numba.njit(named, cache=True, **_OPTIONS | options)
    except RuntimeError:
        dispatcher = numba.njit(named, **_OPTIONS | options)
        disk_cache.warn_once(
            "There is nowhere to keep machine code, so each start compiles it again. Run "
            "`nextpatient compile` as the image is built, or set NUMBA_CACHE_DIR."
        )
    try:
        dispatcher.compile(signature)
    except Exception:  # A damaged cache is written anew, and a full disk is no obstacle.
        if not dispatcher.signatures:
            with suppress(OSError):
                dispatcher.recompile()
                dispatcher.compile(signature)
    return dispatcher.overloads[signature]


def _content(value: Any, seen: set[Any]) -> Iterator[object]:
    """The code and constants that a function reaches. This registers the marked functions."""
    if not isinstance(value, FunctionType):
        fields = getattr(value, "_fields", None)  # Those of a named tuple.
        yield value.tobytes() if isinstance(value, np.ndarray) else (value, fields)
    elif value not in seen:
        seen.add(value)
        if value in INLINED:
            _register(value)
        code = value.__code__
        yield code.co_code, code.co_consts, code.co_names
        for name in code.co_names:
            if not isinstance(used := value.__globals__.get(name), ModuleType):
                yield from _content(used, seen)
            elif used.__name__.startswith("nextpatient"):
                for attribute in code.co_names:
                    yield from _content(vars(used).get(attribute), seen)


@functools.cache
def _register(function: Callable[..., Any]) -> None:
    register_jitable(forceinline=INLINED[function], pipeline_class=_ForLinking, **_OPTIONS)(
        function
    )


class _ForLinking(Compiler):  # type: ignore[misc]
    """Compiles a function that only other compiled code calls."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Unoptimised(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _Unoptimised(JITCodeLibrary):  # type: ignore[misc]
    """Code that is optimised, and made into machine code, only as a part of its kernel.

    Numba would do both for each function alone, and again for each function that calls it.
    """

    codegen = SimpleNamespace(set_env=lambda *_: None)  # Only a call from Python needs that.

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _numba_type(layouts: Any, kind: Any, details: Any) -> Any:
    if kind == "pinned":
        return PinnedType(_numba_type(layouts, *layouts[details]))
    if kind is np.ndarray:
        dtype, dimensions, contiguous = details
        return numba.types.Array(numba.from_dtype(dtype), dimensions, "C" if contiguous else "A")
    if kind is np.void:
        return numba.from_dtype(details)
    if issubclass(kind, tuple):
        return numba.types.BaseTuple.from_types(
            [_numba_type(layouts, *each) for each in details], kind
        )
    return numba.typeof(kind())


class _Progress(event.Listener):  # type: ignore[misc]
    """Says once that compiling has begun, and ends it when the process is exiting."""

    def __init__(self, cancelled: threading.Event) -> None:
        self._cancelled, self._thread = cancelled, threading.current_thread()

    def on_start(self, _: object) -> None:
        if threading.current_thread() is self._thread:
            _announce()
            if self._cancelled.is_set():
                raise SystemExit

    def on_end(self, _: object) -> None:
        pass


@functools.cache
def _announce() -> None:
    log = logging.getLogger("nextpatient")
    log.info("Compiling for this machine. This takes some seconds, once for each kind of job.")


def _call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address, *rest = arguments
    kind = ir.FunctionType(context.get_value_type(numba.void), [each.type for each in rest])
    return builder.call(builder.inttoptr(address, kind.as_pointer()), rest)


def _copy(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    source, target = arguments
    cgutils.raw_memmove(builder, target, source, cgutils.intp_t(signature.args[0].size), 1)
    return context.get_dummy_value()


def _erase(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    cgutils.memset(builder, arguments[0], cgutils.intp_t(signature.args[0].size), 0)
    return context.get_dummy_value()


def _prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array, index = signature.args
    view = context.make_array(array)(context, builder, arguments[0])
    place = context.cast(builder, arguments[1], index, numba.intp)
    element = cgutils.get_item_pointer(context, builder, array, view, [place])
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    reading_data_to_keep = [*map(cgutils.int32_t, (0, 3, 1))]
    size = min(context.get_abi_sizeof(element.type.pointee), 1024)
    for offset in range(0, size, 64):
        line = cgutils.pointer_add(builder, element, offset, cgutils.voidptr_t)
        builder.call(hint, [line, *reading_data_to_keep])
    return context.get_dummy_value()


class PinnedType(numba.types.Type):  # type: ignore[misc]
    """The address of a table with the address, shape and strides of each array in a named tuple."""

    def __init__(self, fields: Any) -> None:
        self.fields = fields
        super().__init__(f"Pinned({fields.fields}, {fields})")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        """Symbols are named after types, and this one's whole name is many kilobytes long."""
        return self.fields.instance_class.__name__, ()


class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = PinnedType

    def generic_resolve(self, pinned: PinnedType, name: str) -> Any:
        return dict(zip(pinned.fields.fields, pinned.fields, strict=True)).get(name)


def _unbox(kind: PinnedType, pinned: Any, context: Any) -> Any:
    number = context.pyapi.object_getattr_string(pinned, "address")
    builder, address = context.builder, cgutils.alloca_once(context.builder, cgutils.voidptr_t)
    with builder.if_then(cgutils.is_not_null(builder, number)):  # It may have been interrupted.
        builder.store(context.pyapi.long_as_voidptr(number), address)
        context.pyapi.decref(number)
    return NativeValue(builder.load(address), is_error=context.pyapi.c_api_error())


def _read_field(context: Any, builder: Any, kind: PinnedType, address: Any, name: str) -> Any:
    place = kind.fields.fields.index(name)
    table = builder.bitcast(address, cgutils.intp_t.as_pointer())

    def words() -> Iterator[Any]:
        for at in itertools.count(sum(map(_length, kind.fields.types[:place]))):
            word = builder.load(cgutils.gep(builder, table, at))
            word.set_metadata("invariant.load", builder.module.add_metadata([]))
            yield word

    return _read(context, builder, kind.fields[place], words())


def _length(kind: Any) -> int:
    if isinstance(kind, numba.types.Array):
        return int(1 + 2 * kind.ndim)
    return 1 if isinstance(kind, PinnedType) else sum(map(_length, kind))


def _read(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    if isinstance(kind, PinnedType):
        return builder.inttoptr(next(words), cgutils.voidptr_t)
    if not isinstance(kind, numba.types.Array):
        return context.make_tuple(builder, kind, [_read(context, builder, k, words) for k in kind])
    array = context.make_array(kind)(context, builder)
    data = builder.inttoptr(next(words), array.data.type)
    shape, strides = ([next(words) for _ in range(kind.ndim)] for _ in range(2))
    size = context.get_abi_sizeof(context.get_data_type(kind.dtype))
    populate_array(array, data, shape, strides, size, meminfo=None)
    return array._getvalue()


register_model(PinnedType)(models.OpaqueModel)
infer_getattr(_Attributes)
unboxes(PinnedType)(_unbox)
lower_getattr_generic(PinnedType)(_read_field)


type_callable(call)(lambda _: lambda address, first, second, third, fourth=None: numba.void)
lower_builtin(call, numba.uintp, numba.types.VarArg(numba.types.Any))(_call)
type_callable(copy)(lambda _: lambda source, target: numba.void if source == target else None)
lower_builtin(copy, numba.types.Record, numba.types.Record)(_copy)
type_callable(erase)(lambda _: lambda record: numba.void)
lower_builtin(erase, numba.types.Record)(_erase)
type_callable(prefetch)(lambda _: lambda array, index: numba.void)
lower_builtin(prefetch, numba.types.Any, numba.types.Integer)(_prefetch)
