"""Vectors for numba kernels, with the usual integer operators.

Left to itself, LLVM vectorises neither a transpose nor a loop of a few hundred pixels well. These
are its portable vectors, so it still picks the instructions for whatever CPU it finds.

Offsets never wrap around, and `NUMBA_BOUNDSCHECK=1` checks them as it does an index.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from batchwell.store.native.jit import helper

Vector: TypeAlias = Any
Definition: TypeAlias = tuple[Any, Callable[..., Any]]

_builtin: Callable[[Callable[..., Definition]], Any] = intrinsic(prefer_literal=True)
_INT32 = ir.IntType(32)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.IntType(kind.dtype.bitwidth), kind.lanes))


def _pointer(context: Any, builder: Any, kind: Any, place: Any, to: Any, items: int) -> Any:
    """A pointer of type `to` that is to cover `items` items. `place` starts (array, offset)."""
    array, at = context.make_array(kind)(context, builder, place[0]), place[1]
    if context.enable_boundscheck:
        for index in (at, builder.add(at, at.type(items - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [at], inbounds=True), to.as_pointer())


def _shuffle(builder: Any, a: Any, b: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_INT32, len(lanes))(list(map(int, lanes))))


def _join(builder: Any, parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    low, high = _join(builder, parts[: len(parts) // 2]), _join(builder, parts[len(parts) // 2 :])
    return _shuffle(builder, low, high, range(2 * low.type.count))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, wanted: VectorType) -> Any:
    if isinstance(kind, VectorType):
        return value
    empty = context.get_value_type(wanted)(ir.Undefined)
    first = builder.insert_element(
        empty, context.cast(builder, value, kind, wanted.dtype), _INT32(0)
    )
    return _shuffle(builder, first, empty, [0] * wanted.lanes)


def _define(symbol: Any, emit: Callable[[Any, Any, Any, bool], Any]) -> None:
    """Makes `symbol` take a vector with another of its type, or with an integer."""

    @type_callable(symbol)  # type: ignore[untyped-decorator]
    def _(context: Any) -> Any:
        def result(a: Any, b: Any) -> Any:
            vector, other = (a, b) if isinstance(a, VectorType) else (b, a)
            fits = isinstance(vector, VectorType) and (a == b or isinstance(other, types.Integer))
            return vector if fits else None

        return result

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, pairs = signature.return_type, zip(values, signature.args, strict=True)
        a, b = (_as_vector(context, builder, *pair, kind) for pair in pairs)
        return emit(builder, a, b, kind.dtype.signed)

    for kinds in [
        (VectorType, VectorType),
        (VectorType, types.Integer),
        (types.Integer, VectorType),
    ]:
        lower_builtin(symbol, *kinds)(lower)


_define(operator.add, lambda builder, a, b, _: builder.add(a, b))
_define(operator.sub, lambda builder, a, b, _: builder.sub(a, b))
_define(operator.mul, lambda builder, a, b, _: builder.mul(a, b))
_define(operator.and_, lambda builder, a, b, _: builder.and_(a, b))
_define(operator.or_, lambda builder, a, b, _: builder.or_(a, b))
_define(operator.lshift, lambda builder, a, b, _: builder.shl(a, b))
_define(
    operator.rshift, lambda builder, a, b, signed: (builder.ashr if signed else builder.lshr)(a, b)
)


@helper
def whole_vectors(size: int) -> int:
    """`size`, rounded up to the widest vector."""
    return (size + 63) & ~63


@_builtin
def rarely(_: Any, condition: Any) -> Definition:
    """`condition`, with the hint that it is false, which moves its branch out of the hot loop."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bit = ir.IntType(1)
        expect = builder.module.declare_intrinsic(
            "llvm.expect", [bit], ir.FunctionType(bit, [bit, bit])
        )
        return builder.call(expect, [values[0], bit(0)])

    return types.boolean(types.boolean), lower


@_builtin
def count_ones(_: Any, word: Any) -> Definition:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@_builtin
def lowest_one(_: Any, word: Any) -> Definition:
    """The place of the lowest bit that is set."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(
        values[0], cgutils.false_bit
    )


@_builtin
def prefetch(_: Any, array: Any, at: Any) -> Definition:
    """Asks for `array[at]` to be cached. It is only a hint, so `at` may lie outside the array."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.gep(
            context.make_array(array)(context, builder, values[0]).data, [values[1]]
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, _INT32(0), _INT32(3), _INT32(1)])  # To read, to keep, as data.

    return types.none(array, types.intp), lower


@_builtin
def get(_: Any, array: Any, at: Any) -> Definition:
    """`array[at]`, without the cost of allowing for a negative index."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        item = context.get_value_type(array.dtype)
        return builder.load(_pointer(context, builder, array, values, item, 1), align=1)

    return array.dtype(array, types.intp), lower


@_builtin
def get_bits(_: Any, array: Any, at: Any) -> Definition:
    """Eight bytes from `array[at]`, with the first one highest."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _pointer(context, builder, array, values, ir.IntType(64), 8)
        return builder.bswap(builder.load(pointer, align=1))

    return types.uint64(array, types.intp), lower


@_builtin
def load(_: Any, array: Any, at: Any, lanes: Any) -> Definition:
    """The vector `array[at : at + lanes]`. `lanes` is a constant."""
    kind = VectorType(array.dtype, lanes.literal_value)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(kind)
        pointer = _pointer(context, builder, array, values, vector, kind.lanes)
        return builder.load(pointer, align=1)

    return kind(array, types.intp, lanes), lower


@_builtin
def store(_: Any, array: Any, at: Any, value: Any) -> Definition:
    """Writes a vector of the array's dtype, or a single number, from `array[at]` on."""
    kind = value if isinstance(value, VectorType) and value.dtype == array.dtype else array.dtype

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        items = getattr(kind, "lanes", 1)
        pointer = _pointer(context, builder, array, values, values[2].type, items)
        builder.store(values[2], pointer, align=1)

    return types.none(array, types.intp, kind), lower


@_builtin
def store_rows(_: Any, array: Any, at: Any, pitch: Any, rows: Any) -> Definition:
    """Writes a tuple of vectors `pitch` items apart. A loop over it would go through memory."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = values[1]
        for row in cgutils.unpack_tuple(builder, values[3]):
            place = values[0], start
            pointer = _pointer(context, builder, array, place, row.type, row.type.count)
            builder.store(row, pointer, align=1)
            start = builder.add(start, values[2])

    return types.none(array, types.intp, types.intp, rows), lower


@_builtin
def splat(_: Any, value: Any, lanes: Any) -> Definition:
    """`lanes` copies of a number."""
    kind = VectorType(value, lanes.literal_value)
    return kind(value, lanes), lambda context, builder, _, values: _as_vector(
        context, builder, values[0], value, kind
    )


@_builtin
def convert(_: Any, vector: Any, dtype: Any) -> Definition:
    """The lanes in a wider or narrower dtype. Narrowing drops their high bits."""
    kind = VectorType(dtype.instance_type, vector.lanes)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        widen = builder.sext if vector.dtype.signed else builder.zext
        change = widen if kind.dtype.bitwidth > vector.dtype.bitwidth else builder.trunc
        return change(values[0], context.get_value_type(kind))

    return kind(vector, dtype), lower


@_builtin
def reinterpret(_: Any, vector: Any, dtype: Any) -> Definition:
    """The same bytes as lanes of another dtype."""
    bits = vector.lanes * vector.dtype.bitwidth
    kind = VectorType(dtype.instance_type, bits // dtype.instance_type.bitwidth)
    return kind(vector, dtype), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(kind)
    )


@_builtin
def to_bytes(_: Any, vector: Any) -> Definition:
    """Signed lanes, clamped to 0..255, as uint8."""
    kind = VectorType(types.uint8, vector.lanes)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = values[0]
        for beyond, bound in (("<", 0), (">", 255)):
            limit = value.type([bound] * vector.lanes)
            value = builder.select(builder.icmp_signed(beyond, value, limit), limit, value)
        return builder.trunc(value, context.get_value_type(kind))

    return kind(vector), lower


@_builtin
def count_before(_: Any, vector: Any, value: Any) -> Definition:
    """How many lanes come before the first that is at least `value`, taken as unsigned."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bound = _as_vector(context, builder, values[1], value, vector)
        mask = builder.bitcast(
            builder.icmp_unsigned(">=", values[0], bound), ir.IntType(vector.lanes)
        )
        return builder.zext(builder.cttz(mask, cgutils.false_bit), cgutils.intp_t)

    return types.intp(vector, value), lower


@_builtin
def join(_: Any, parts: Any) -> Definition:
    """One vector from a tuple of 2, 4, 8, ... vectors."""
    kind = VectorType(parts.dtype.dtype, parts.dtype.lanes * parts.count)
    return kind(parts), lambda _, builder, __, values: _join(
        builder, cgutils.unpack_tuple(builder, values[0])
    )


@_builtin
def split(_: Any, vector: Any, count: Any) -> Definition:
    """A tuple of `count` equal parts of a vector. `count` is a constant."""
    lanes = vector.lanes // count.literal_value
    kind = types.UniTuple(VectorType(vector.dtype, lanes), count.literal_value)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        starts, whole = range(0, vector.lanes, lanes), values[0]
        parts = [_shuffle(builder, whole, whole, range(at, at + lanes)) for at in starts]
        return context.make_tuple(builder, kind, parts)

    return kind(vector, count), lower


def shuffler(lanes: Any) -> Callable[[Vector], Vector]:
    """Makes the function that gives `vector[lanes]`."""

    def shuffle(_: Any, vector: Any) -> Definition:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _shuffle(builder, values[0], values[0], lanes)

        return VectorType(vector.dtype, len(lanes))(vector), lower

    return _builtin(shuffle)  # type: ignore[no-any-return]


@_builtin
def load_columns(_: Any, data: Any, at: Any, pitch: Any) -> Definition:
    """The 16 columns of the tile of 64 rows, `pitch` apart, that starts at `data[at]`."""
    kind = types.UniTuple(VectorType(types.uint8, 64), 16)
    # Every CPU has one instruction that interleaves the low, or the high, halves of each 16 bytes.
    low = [at + i + other for at in range(0, 64, 16) for i in range(8) for other in (0, 64)]
    halves = (low, [lane + 8 for lane in low])

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def row(r: int) -> Any:
            at = builder.add(values[1], builder.mul(values[2], cgutils.intp_t(r)))
            piece = ir.VectorType(ir.IntType(8), 16)
            pointer = _pointer(context, builder, data, (values[0], at), piece, 16)
            return builder.load(pointer, align=1)

        tile = [_join(builder, [row(r) for r in range(top, 64, 16)]) for top in range(16)]
        for _ in range(4):
            tile = [_shuffle(builder, tile[i], tile[i + 8], h) for i in range(8) for h in halves]
        return context.make_tuple(builder, kind, tile)

    return kind(data, types.intp, types.intp), lower
