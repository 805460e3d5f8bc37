"""A vector type for Numba. LLVM lowers it to whatever registers the processor has.

Arithmetic and comparisons work lane by lane, and scalars are broadcast to all lanes. An index is a
flat position in a contiguous array, or a tuple whose last entry runs along the lanes.
"""

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from psu_agents.kernels.simd.caching import get_target

LANES = 16 if "+avx512f" in get_target()[-1] else 8
"""The floats in one of the processor's registers, or in two if they are of 128 bits."""

type Vector = Any
"""A value of the type below, inside a kernel."""

_LLVM_ELEMENTS = {
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
    types.boolean: ir.IntType(1),
}
_INT32 = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: Any, width: int = LANES) -> None:
        self.dtype = dtype
        self.width = width
        super().__init__(f"Lanes({dtype}, {width})")

    @property
    def llvm(self) -> Any:
        """LLVM splits only powers of two into whole registers. Lanes past ``width`` are unused."""
        return ir.VectorType(_LLVM_ELEMENTS[self.dtype], 1 << (self.width - 1).bit_length())


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: Lanes) -> None:
        super().__init__(manager, value_type, value_type.llvm)


def round_up(size: int, multiple: int = LANES) -> int:
    return -(-size // multiple) * multiple


def allocate_aligned(*shape: int, dtype: Any = np.float32) -> NDArray[Any]:
    """Zeros that start on a cache line."""
    size = prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _make_int_vector(values: Any) -> Any:
    return ir.Constant(ir.VectorType(_INT32, len(values)), list(values))


def _broadcast(builder: Any, value: Any, width: int) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, width)(None), value, _INT32(0))
    return builder.shuffle_vector(one, one, _make_int_vector([0] * width))


def _convert_value(
    context: Any, builder: Any, value: Any, value_type: Any, target_type: Lanes
) -> Any:
    if not isinstance(value_type, Lanes):
        return _broadcast(
            builder,
            context.cast(builder, value, value_type, target_type.dtype),
            target_type.llvm.count,
        )
    if value_type.dtype == target_type.dtype:
        return value
    return (builder.fpext if target_type.dtype == types.float64 else builder.fptrunc)(
        value, target_type.llvm
    )


def _get_common_type(*value_types: Any) -> Lanes:
    """The type in which an operation is done: that of its most precise vector."""
    vectors = [value_type for value_type in value_types if isinstance(value_type, Lanes)]
    return max(vectors, key=lambda value_type: value_type.dtype == types.float64)


def _call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    value_type = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, value_type, name), values)


def _get_type_suffix(value_type: Lanes) -> str:
    return f"v{value_type.llvm.count}f{value_type.dtype.bitwidth}"


# Memory


def _compute_address(context: Any, builder: Any, signature: Any, values: Any, width: int) -> Any:
    """The address of ``array[index]``, the first two arguments; checked as Numba checks its own."""
    (value_type, index_type) = signature.args[:2]
    (value, index) = values[:2]
    assert value_type.layout == "C"
    array = context.make_array(value_type)(context, builder, value)
    size = context.get_value_type(types.intp)
    if isinstance(index_type, types.BaseTuple):
        shape = cgutils.unpack_tuple(builder, array.shape)
        coordinates = zip(cgutils.unpack_tuple(builder, index), index_type, strict=True)
    else:
        shape = [array.nitems]
        coordinates = zip([index], [index_type], strict=True)
    flat = size(0)
    for axis, (length, (coordinate, coordinate_type)) in enumerate(
        zip(shape, coordinates, strict=True)
    ):
        coordinate = context.cast(builder, coordinate, coordinate_type, types.intp)
        flat = builder.add(builder.mul(flat, length), coordinate)
        if config.BOUNDSCHECK and width:
            last = builder.add(coordinate, size(width - 1 if axis == len(shape) - 1 else 0))
            for end in (coordinate, last):
                outside = builder.icmp_unsigned(">=", end, length)
                with cgutils.if_unlikely(builder, outside):
                    context.call_conv.return_user_exc(builder, IndexError, ("lanes out of bounds",))
    return builder.gep(array.data, [flat], inbounds=bool(width))


def _get_register_addresses(builder: Any, address: Any, value_type: Lanes) -> list[Any]:
    """The address of each register of a vector."""
    starts = range(0, value_type.width, LANES)
    pointer = Lanes(value_type.dtype).llvm.as_pointer()
    return [builder.bitcast(builder.gep(address, [_INT32(start)]), pointer) for start in starts]


def _split_registers(builder: Any, x: Any, value_type: Lanes) -> list[Any]:
    starts = range(0, value_type.width, LANES)
    return [builder.shuffle_vector(x, x, _make_int_vector(range(s, s + LANES))) for s in starts]


def _make_load_emitter(value_type: Lanes) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _compute_address(context, builder, signature, values, value_type.width)
        register = Lanes(value_type.dtype).llvm
        parts = [
            builder.load(at, align=4, typ=register)
            for at in _get_register_addresses(builder, address, value_type)
        ]
        parts += [register(ir.Undefined)] * (value_type.llvm.count // LANES - len(parts))
        while len(parts) > 1:
            emit_converted = _make_int_vector(range(2 * parts[0].type.count))
            parts = [
                builder.shuffle_vector(*parts[i : i + 2], emit_converted)
                for i in range(0, len(parts), 2)
            ]
        return parts[0]

    return emit


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    value_type = Lanes(array.dtype)
    return value_type(array, index), _make_load_emitter(value_type)


@intrinsic
def load_like(_: Any, array: Any, index: Any, like: Any) -> Any:
    """As many lanes as ``like`` has."""
    return like(array, index, like), _make_load_emitter(like)


@intrinsic(prefer_literal=True)
def load_rows(_: Any, table: Any, top: Any, column: Any, count: Any) -> Any:
    """A tuple of vectors from ``count`` rows, which must be a literal."""
    value_type = Lanes(table.dtype)
    index_type = types.UniTuple(types.intp, 2)
    rows = types.UniTuple(value_type, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def load_row(number: int) -> Any:
            index = [builder.add(values[1], values[1].type(number)), values[2]]
            arguments = [values[0], context.make_tuple(builder, index_type, index)]
            return _make_load_emitter(value_type)(
                context, builder, value_type(table, index_type), arguments
            )

        return context.make_tuple(builder, rows, [load_row(number) for number in range(rows.count)])

    return rows(table, types.intp, types.intp, count), emit


def _fence_register(builder: Any, register: Any, value_type: Lanes) -> Any:
    """Make LLVM store ``register`` as one vector.

    Otherwise it stores converted lanes in halves, which defeats store forwarding, and turns short
    loops into memset calls or unrolls them, which gains nothing and adds half to the compile time.
    """
    name = f"llvm.arithmetic.fence.{_get_type_suffix(Lanes(value_type.dtype))}"
    fenced = _call_llvm(builder, name, register.type, register)
    fenced.attributes.add("convergent")
    return fenced


@intrinsic
def store(_: Any, array: Any, index: Any, x: Any) -> Any:
    value_type = Lanes(array.dtype, getattr(x, "width", LANES))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _compute_address(context, builder, signature, values, value_type.width)
        parts = _split_registers(
            builder, _convert_value(context, builder, values[2], x, value_type), value_type
        )
        for part, at in zip(
            parts, _get_register_addresses(builder, address, value_type), strict=True
        ):
            builder.store(_fence_register(builder, part, value_type), at, align=4)

    return types.void(array, index, x), emit


def _get_masked_arguments(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Address, alignment and mask for the lanes that lie within the array's last axis."""
    array = signature.args[0]
    length = context.make_array(array)(context, builder, values[0]).shape
    index_type = signature.args[1]
    index = values[1]
    if isinstance(index_type, types.BaseTuple):
        index_type, index = index_type[-1], builder.extract_value(index, len(index_type) - 1)
    start = context.cast(builder, index, index_type, types.intp)
    remaining = builder.trunc(
        builder.sub(builder.extract_value(length, array.ndim - 1), start), _INT32
    )
    mask = builder.icmp_signed(
        "<", _make_int_vector(range(LANES)), _broadcast(builder, remaining, LANES)
    )
    address = _compute_address(context, builder, signature, values, 1)
    return [builder.bitcast(address, Lanes(array.dtype).llvm.as_pointer()), _INT32(4), mask]


@intrinsic
def load_masked(_: Any, array: Any, index: Any) -> Any:
    """From an array that is not padded: lanes past the end of the row are 0."""
    value_type = Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = _get_masked_arguments(context, builder, signature, values)
        return _call_llvm(
            builder,
            f"llvm.masked.load.{_get_type_suffix(value_type)}.p0",
            value_type.llvm,
            *arguments,
            value_type.llvm(None),
        )

    return value_type(array, index), emit


@intrinsic
def store_masked(_: Any, array: Any, index: Any, x: Any) -> Any:
    """To an array that is not padded: lanes past the end of the row are dropped."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arguments = _get_masked_arguments(context, builder, signature, values)
        _call_llvm(
            builder,
            f"llvm.masked.store.{_get_type_suffix(x)}.p0",
            ir.VoidType(),
            values[2],
            *arguments,
        )

    assert x.dtype == array.dtype
    return types.void(array, index, x), emit


# Construction


@intrinsic(prefer_literal=True)
def make_zeros(_: Any, registers: Any) -> Any:
    """A vector of ``registers`` registers, which must be a literal."""
    value_type = Lanes(types.float32, LANES * registers.literal_value)
    return value_type(registers), lambda *_: value_type.llvm(None)


@intrinsic
def mask_first_lanes(_: Any, count: Any) -> Any:
    """A mask that is true in the first ``count`` lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        limit = _broadcast(builder, builder.trunc(values[0], _INT32), LANES)
        return builder.icmp_signed("<", _make_int_vector(range(LANES)), limit)

    return Lanes(types.boolean)(types.intp), emit


@intrinsic
def insert_lane(_: Any, x: Any, lane: Any, value: Any) -> Any:
    return x(x, types.intp, x.dtype), lambda c, b, s, v: b.insert_element(v[0], v[2], v[1])


@intrinsic
def extract_lane(_: Any, x: Any, lane: Any) -> Any:
    return x.dtype(x, types.intp), lambda c, b, s, v: b.extract_element(v[0], v[1])


@intrinsic
def convert_to_double(_: Any, x: Any) -> Any:
    value_type = Lanes(types.float64, x.width)
    return value_type(x), lambda c, b, s, v: _convert_value(c, b, v[0], x, value_type)


# Elementwise operations


def _define_binary(
    functions: list[Any], emit: Callable[[Any, Any, Any], Any], compares: bool = False
) -> None:
    """Define ``functions`` for two vectors, and for a vector and a scalar."""

    def infer_type(x: Any, y: Any) -> Lanes | None:
        if not (isinstance(x, Lanes) or isinstance(y, Lanes)):
            return None
        value_type = _get_common_type(x, y)
        return Lanes(types.boolean, value_type.width) if compares else value_type

    def emit_converted(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value_type = _get_common_type(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_convert_value(context, builder, *p, value_type) for p in pairs))

    for function in functions:
        type_callable(function)(lambda _: infer_type)
        lower_builtin(function, Lanes, Lanes)(emit_converted)
        for scalar_type in (types.Number, types.Boolean):
            lower_builtin(function, Lanes, scalar_type)(emit_converted)
            lower_builtin(function, scalar_type, Lanes)(emit_converted)


_FUSE_FLAGS = ("contract",)  # a product and a sum may become one instruction; NaN keeps its meaning
_define_binary([operator.add, operator.iadd], lambda b, x, y: b.fadd(x, y, flags=_FUSE_FLAGS))
_define_binary([operator.sub, operator.isub], lambda b, x, y: b.fsub(x, y, flags=_FUSE_FLAGS))
_define_binary([operator.mul, operator.imul], lambda b, x, y: b.fmul(x, y, flags=_FUSE_FLAGS))
_define_binary([operator.truediv], lambda b, x, y: b.fdiv(x, y))
_define_binary([operator.lt], lambda b, x, y: b.fcmp_ordered("<", x, y), compares=True)
_define_binary([operator.gt], lambda b, x, y: b.fcmp_ordered(">", x, y), compares=True)
_define_binary([operator.and_], lambda b, x, y: b.and_(x, y))
_define_binary([operator.or_], lambda b, x, y: b.or_(x, y))


def minimum(x: Vector, y: Vector) -> Vector:
    """x where either is NaN. Only kernels can call it, and the next two."""


def maximum(x: Vector, y: Vector) -> Vector:
    """x where either is NaN."""


def is_unordered(x: Vector, y: Vector) -> Vector:
    """Whether either is NaN."""


_define_binary([minimum], lambda b, x, y: b.select(b.fcmp_ordered("<", y, x), y, x))
_define_binary([maximum], lambda b, x, y: b.select(b.fcmp_ordered(">", y, x), y, x))
_define_binary([is_unordered], lambda b, x, y: b.fcmp_unordered("uno", x, y), compares=True)


def _make_unary_intrinsic(name: str) -> Any:
    @intrinsic
    def apply(_: Any, x: Any) -> Any:
        return x(x), lambda c, b, s, v: _call_llvm(
            b, f"llvm.{name}.{_get_type_suffix(x)}", x.llvm, v[0]
        )

    return apply


sqrt = _make_unary_intrinsic("sqrt")
absolute = _make_unary_intrinsic("fabs")
round_to_integer = _make_unary_intrinsic("rint")

prevent_fusion = _make_unary_intrinsic("arithmetic.fence")
"""Prevents a fused multiply-add. Zen 3 is slow to store a fused result."""


@intrinsic
def where(_: Any, condition: Any, x: Any, y: Any) -> Any:
    value_type = _get_common_type(x, y)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values[1:], signature.args[1:], strict=True)
        return builder.select(
            values[0], *(_convert_value(context, builder, *p, value_type) for p in pairs)
        )

    return value_type(condition, x, y), emit


@intrinsic
def shift_to_exponent(_: Any, x: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.VectorType(_INT32, x.width))
        return builder.bitcast(builder.shl(bits, _make_int_vector([23] * x.width)), x.llvm)

    return x(x), emit


# Reductions


@intrinsic
def any_lane(_: Any, condition: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(condition.width))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(condition), emit


def _add_shuffled(builder: Any, x: Any, y: Any, left: list[int], right: list[int]) -> Any:
    shuffled = (builder.shuffle_vector(x, y, _make_int_vector(lanes)) for lanes in (left, right))
    return builder.fadd(*shuffled, flags=_FUSE_FLAGS)


def _reduce_butterfly(builder: Any, x: Any, min_distance: int) -> Any:
    """Each lane becomes the sum of those at a distance that is a multiple of ``min_distance``."""
    while min_distance < LANES:
        x = _add_shuffled(
            builder, x, x, list(range(LANES)), [i ^ min_distance for i in range(LANES)]
        )
        min_distance *= 2
    return x


@intrinsic
def reduce_sum(_: Any, x: Any) -> Any:
    """The sum of the lanes."""
    return x.dtype(x), lambda c, b, s, v: b.extract_element(
        _reduce_butterfly(b, v[0], 1), _INT32(0)
    )


@intrinsic
def reduce_sums(_: Any, vectors: Any) -> Any:
    """The sum of the lanes of each of 2ⁿ vectors, repeated as a b c d a b c d …"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = cgutils.unpack_tuple(builder, values[0])
        distance = 1
        while len(sums) > 1:
            own_lanes = [i + LANES * bool(i & distance) for i in range(LANES)]
            others = [i ^ distance for i in own_lanes]
            pairs = zip(sums[::2], sums[1::2], strict=True)
            sums = [_add_shuffled(builder, *p, own_lanes, others) for p in pairs]
            distance = 2 * distance
        return _reduce_butterfly(builder, sums[0], distance)

    return vectors.dtype(vectors), emit
