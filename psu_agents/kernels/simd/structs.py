"""Passes a NamedTuple of arrays and numbers to a kernel as one pointer.

Numba would pass every field of every array as an argument of each call, hundreds for a network.
That takes long to compile, and each call from Python would convert them all again.
"""

import hashlib
import struct
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

_WORD_SIZE = 8
_WORD = ir.IntType(8 * _WORD_SIZE)


class StructType(types.Type):
    """The address of 64-bit words, which hold the fields in order, with nested tuples in place.

    A number takes one word, an array its address, shape and strides, and any other value none.
    """

    def __init__(self, instance_class: type, fields: dict[str, types.Type]) -> None:
        self.instance_class = instance_class
        self.fields = fields
        digest = hashlib.sha256(f"{instance_class.__module__}{fields}".encode()).hexdigest()
        super().__init__(f"{instance_class.__name__}_{digest[:16]}")


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: StructType) -> None:
        super().__init__(manager, value_type, _WORD.as_pointer())

    def from_argument(self, builder: Any, value: Any) -> Any:
        """LLVM hoists a conditional load out of a loop only from a valid, unaliased address."""
        if isinstance(value, ir.Argument):
            value.attributes.dereferenceable = _WORD_SIZE * _count_words(self.fe_type)
            value.attributes.align = _WORD_SIZE
            value.add_attribute("noalias")
        return value


@unbox(StructType)
def _unbox_address(_: StructType, address: Any, context: Any) -> Any:
    pointer = context.pyapi.long_as_voidptr(address)
    return NativeValue(context.builder.bitcast(pointer, _WORD.as_pointer()))


def is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def get_type(value: Any) -> types.Type:
    """The same as ``numba.typeof``, except that a NamedTuple is a struct."""
    if is_named_tuple(value):
        return StructType(type(value), {key: get_type(x) for key, x in value._asdict().items()})
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([get_type(entry) for entry in value])
    return numba.typeof(value)


def pack_struct(value: Any) -> bytes:
    """Return the words of a struct. The caller must keep its arrays alive."""
    if isinstance(value, tuple):
        return b"".join(map(pack_struct, value))
    if isinstance(value, np.ndarray):
        return np.array([value.ctypes.data, *value.shape, *value.strides], np.int64).tobytes()
    if isinstance(value, float | np.floating):
        return struct.pack("=d", value)
    return struct.pack("=q", int(value)) if isinstance(value, int | np.generic) else b""


def _count_words(value_type: types.Type) -> int:
    if isinstance(value_type, StructType):
        return sum(map(_count_words, value_type.fields.values()))
    if isinstance(value_type, types.BaseTuple):
        return sum(map(_count_words, value_type))
    if isinstance(value_type, types.Array):
        return 1 + 2 * value_type.ndim
    return isinstance(value_type, types.Number | types.Boolean)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct_type: StructType, name: str) -> Any:
        return struct_type.fields.get(name)


@lower_getattr_generic(StructType)
def _load_field(context: Any, builder: Any, struct_type: StructType, words: Any, name: str) -> Any:
    field_types = list(struct_type.fields.values())
    index = list(struct_type.fields).index(name)
    offset = sum(map(_count_words, field_types[:index]))
    return _load_value(context, builder, field_types[index], words, offset)


def _load_value(context: Any, builder: Any, value_type: Any, words: Any, offset: int) -> Any:
    def load_word(index: int) -> Any:
        word = builder.load(builder.gep(words, [_WORD(offset + index)], inbounds=True))
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
        return word

    if isinstance(value_type, StructType):
        return builder.gep(words, [_WORD(offset)], inbounds=True)
    if isinstance(value_type, types.BaseTuple):
        offsets = offset + np.cumsum([0, *map(_count_words, value_type)])[:-1]
        pairs = zip(value_type, offsets.tolist(), strict=True)
        entries = [_load_value(context, builder, entry, words, start) for entry, start in pairs]
        return context.make_tuple(builder, value_type, entries)
    if isinstance(value_type, types.Array):
        return _build_array(
            context, builder, value_type, *map(load_word, range(_count_words(value_type)))
        )
    if isinstance(value_type, types.Float):
        number = builder.bitcast(load_word(0), ir.DoubleType())
        return context.cast(builder, number, types.float64, value_type)
    if isinstance(value_type, types.Number | types.Boolean):
        return context.cast(builder, load_word(0), types.int64, value_type)
    return context.get_dummy_value()


def _build_array(context: Any, builder: Any, array_type: Any, address: Any, *sizes: Any) -> Any:
    pointer = cgutils.alloca_once(builder, context.get_value_type(array_type), zfill=True)
    array = context.make_array(array_type)(context, builder, ref=pointer)
    data = builder.inttoptr(address, array.data.type)
    item_size = as_dtype(array_type.dtype).itemsize
    populate_array(array, data, sizes[: array_type.ndim], sizes[array_type.ndim :], item_size, None)
    return builder.load(pointer)
