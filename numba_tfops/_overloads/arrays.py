"""Arguments as arrays, and finding their elements whatever their rank."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype, from_dtype

from numba_tfops._core.arguments import MAX_BYTES
from numba_tfops._core.strides import dense_strides
from numba_tfops._core.types import Shape

from .compiling import Function, called, defined, jitable
from .deferred import Deferred
from .elements import WORD, load, moved, store


class Place:
    """`array[where]` in an intrinsic, unchecked, with broadcasting as in NumPy."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any, where: Any = ()) -> None:
        fields = cgutils.create_struct_proxy(kind)(context, builder, array)
        shape, strides = (cgutils.unpack_tuple(builder, x) for x in (fields.shape, fields.strides))
        ones = [builder.icmp_signed("==", size, WORD(1)) for size in shape]
        strides = [builder.select(one, WORD(0), x) for one, x in zip(ones, strides, strict=True)]
        self.builder, self.dtype, used = builder, as_dtype(kind.dtype), len(where)
        self.data = moved(builder, fields.data, where[max(used - kind.ndim, 0) :], strides)
        self.shape, self.strides = shape[used:], strides[used:]

    def load(self, *casts: np.dtype) -> Any:
        return load(self.builder, self.data, self.dtype, *casts)

    def extent(self) -> tuple[Any, Any]:
        builder = self.builder
        low = builder.ptrtoint(self.data, WORD)
        high = builder.add(low, WORD(self.dtype.itemsize))
        for size, stride in zip(self.shape, self.strides, strict=True):
            reach = builder.mul(builder.sub(size, WORD(1)), stride)
            back = builder.select(builder.icmp_signed("<", reach, WORD(0)), reach, WORD(0))
            low, high = builder.add(low, back), builder.add(high, builder.sub(reach, back))
        return low, high


def flattened(kind: Any) -> tuple[Shape, list[Any]]:
    """The shape of nested tuples, as far as they are regular, and the types within."""
    shape, leaves = [], [kind]
    while all(isinstance(x, types.BaseTuple) for x in leaves) and len({*map(len, leaves)}) == 1:
        shape.append(len(leaves[0]))
        leaves = [item for leaf in leaves for item in leaf]
    return tuple(shape), [types.unliteral(leaf) for leaf in leaves]


@intrinsic
def as_array(typing: Any, value: Any) -> Any:
    """An array that counts no references, and lasts until the calling function returns.

    A scalar or a tuple of numbers is copied to the stack. A dtype gives its zero.
    """
    if isinstance(value, types.Array):
        result = types.Array(value.dtype, value.ndim, value.layout)
    else:
        blank = isinstance(value, types.DType)
        shape, leaves = flattened(value.dtype if blank else value)
        dtype = np.result_type(*map(as_dtype, leaves)) if shape else as_dtype(leaves[0])
        result = types.Array(from_dtype(dtype), len(shape), "C")

    def emit(context: Any, builder: Any, values: Sequence[Any]) -> Any:
        if isinstance(value, types.Array):
            array = cgutils.create_struct_proxy(result)(context, builder, values[0])
            array.meminfo, array.parent = array.meminfo.type(None), array.parent.type(None)
            return array._getvalue()
        for _ in shape:
            values = [x for nest in values for x in cgutils.unpack_tuple(builder, nest)]
        data = cgutils.alloca_once(builder, context.get_data_type(result.dtype), len(leaves))
        for at, (leaf, scalar) in enumerate(zip(leaves, values, strict=True)):
            slot = cgutils.alloca_once(builder, context.get_data_type(leaf), zfill=True)
            if not blank:
                context.pack_value(builder, leaf, scalar, slot, align=1)
            scalar = load(builder, slot, as_dtype(leaf), dtype)
            store(builder, builder.gep(data, [WORD(at)]), dtype, scalar)
        array = cgutils.create_struct_proxy(result)(context, builder)
        sizes, strides = ([*map(WORD, x)] for x in (shape, dense_strides(shape, dtype.itemsize)))
        context.populate_array(
            array, data=data, shape=sizes, strides=strides, itemsize=dtype.itemsize, meminfo=None
        )
        return array._getvalue()

    return defined(result, [value], emit)


@intrinsic
def row_shape(typing: Any, array: Any, cell: Any) -> Any:
    """`array.shape[len(cell):]`."""

    def emit(context: Any, builder: Any, values: Sequence[Any]) -> Any:
        shape = Place(context, builder, array, values[0]).shape[len(cell) :]
        return cgutils.pack_array(builder, shape, WORD)

    return defined(types.UniTuple(types.intp, array.ndim - len(cell)), [array, cell], emit)


@intrinsic
def apart(typing: Any, array: Any, target: Any) -> Any:
    """What `as_array` gave, or a copy of it if writing to `target` could change it."""
    copied, copy = called(typing, typing.resolve_value_type(np.copy), [array])

    def emit(context: Any, builder: Any, values: Sequence[Any]) -> Any:
        low, high = Place(context, builder, array, values[0]).extent()
        start, end = Place(context, builder, target, values[1]).extent()
        meet = builder.and_(*(builder.icmp_unsigned("<", *x) for x in ((low, end), (start, high))))
        result = cgutils.alloca_once_value(builder, values[0])
        with builder.if_then(meet, likely=False):
            fresh = copy(context, builder, values[:1])
            builder.store(context.cast(builder, fresh, copied, array), result)
        return builder.load(result)

    return defined(array, [array, target], emit)


@cache
def allocator(dtype: np.dtype, zeros: bool = False) -> Function:
    itemsize, make = (
        dtype.itemsize,
        np.zeros if zeros or dtype.names else np.empty,
    )  # a record's padding
    most = np.uint64(MAX_BYTES // itemsize)

    @jitable
    def allocate(shape: Shape) -> np.ndarray:
        room = most
        for size in (*shape, 1):  # Numba cannot loop over ()
            if size > 1:
                room //= np.uint64(size)
        if not room:
            raise Deferred("check_allocatable", shape, itemsize)
        try:
            return make(shape, dtype)
        except Exception:
            pass
        raise MemoryError("there is not enough memory for the array")

    return allocate
