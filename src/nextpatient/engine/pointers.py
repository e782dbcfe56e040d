"""Teaches Numba to read the arrays of a `compiler.Pinned` through its address."""

import itertools
from collections.abc import Iterator
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
)
from numba.extending import unbox as unboxes
from numba.np.arrayobj import populate_array


class PinnedType(types.Type):  # type: ignore[misc]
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
    if isinstance(kind, types.Array):
        return int(1 + 2 * kind.ndim)
    return 1 if isinstance(kind, PinnedType) else sum(map(_length, kind))


def _read(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    if isinstance(kind, PinnedType):
        return builder.inttoptr(next(words), cgutils.voidptr_t)
    if not isinstance(kind, types.Array):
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
