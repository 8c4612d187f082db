"""The `indices` argument in each of its forms, and the policies on it."""

from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from numba_tfops._core.dtypes import INT64
from numba_tfops._core.indexing import policy_of
from numba_tfops._core.types import Shape

from .arrays import Place, flattened
from .compiling import Function, called, defined, jitable, mapped, nothing
from .deferred import Deferred
from .elements import WORD
from .reading import Argument, range_check

_EXPECT = ir.FunctionType(cgutils.bool_t, [cgutils.bool_t] * 2)


class Form(NamedTuple):
    """What the types show of the indices and their policy."""

    dtypes: tuple[np.dtype, ...]
    per_axis: bool
    positions: bool
    rank: int  # of `Indices.outer`
    depth: int | None
    mode: str


class Indices(NamedTuple):
    """Index tuples, as if stacked into an array of shape `outer + (depth,)`.

    A loop takes `length` steps along each of `lines`, which is faster than one `np.ndindex`.
    """

    arrays: tuple[np.ndarray, ...]  # one for each axis, or that one array
    outer: Shape
    depth: int
    wrap_negative: bool | None  # None, in this and the next, leaves out the code for it
    wraps: bool | None
    lines: Shape
    length: int


def form_of(call: SimpleNamespace, scatter: bool) -> Form:
    indices, mode = call.indices, policy_of(call.bad_indices_policy.literal(), False).mode
    call.wrap_negative.check_flag()
    items = indices.type if isinstance(indices.type, types.BaseTuple) else ()
    per_axis = any(isinstance(item, types.Array) for item in items)
    entries = [Argument(f"indices[{axis}]", item) for axis, item in enumerate(items)]
    dtypes, ranks = zip(*map(integers, entries if per_axis else [indices]), strict=True)
    if per_axis:
        return Form(
            dtypes, per_axis=True, positions=False, rank=max(ranks), depth=len(items), mode=mode
        )
    if not ranks[0]:
        raise indices.refused("of rank 1 or more")
    if scatter and ranks[0] == 1:
        return Form(dtypes, per_axis=False, positions=True, rank=1, depth=1, mode=mode)
    depth = flattened(indices.type)[0][-1] if items else None
    return Form(dtypes, per_axis=False, positions=False, rank=ranks[0] - 1, depth=depth, mode=mode)


def integers(argument: Argument) -> tuple[np.dtype, int]:
    dtype, rank = argument.read()
    if dtype.kind not in "iu":
        raise TypeError(f"{argument.name} must be integers, got dtype {dtype}")
    return dtype, rank


@cache
def reader(form: Form) -> Function:
    """The function that makes `Indices` of their arrays."""
    dtypes, per_axis, positions, rank, _, mode = form
    axes, wraps = tuple(range(-rank, 0)), mode == "wrap" or None
    check_signed = _signed_check(dtypes) if np.result_type(*dtypes).kind == "f" else nothing

    @jitable
    def read(arrays: tuple[np.ndarray, ...], wrap_negative: bool | None) -> Indices:
        outer = mapped(_common_size, axes, (arrays,)) if per_axis else arrays[0].shape[:rank]
        check_signed(arrays)
        depth = len(arrays) if per_axis else 1 if positions else arrays[0].shape[-1]
        length = outer[-1] if rank else 1
        lines = (*outer[:-1], int(length > 0))  # the other axes of an empty array can be huge
        return Indices(arrays, outer, depth, wrap_negative, wraps, lines, length)

    return read


@jitable
def tuple_count(indices: Indices) -> int:
    count = indices.length
    for size in indices.lines:
        count *= size
    return count


@jitable
def _common_size(axis: int, arrays: tuple[np.ndarray, ...]) -> int:
    common, shapes = 1, mapped(np.shape, arrays, ())
    for size in mapped(_size_along, shapes, (axis,)):
        if size != 1 and common != 1 and size != common:
            raise Deferred("not_broadcastable", shapes)
        common = common if size == 1 else size
    return common


@jitable
def _size_along(shape: Shape, axis: int) -> int:
    return (1, *shape)[axis] if -axis <= len(shape) else 1


def _signed_check(dtypes: Sequence[np.dtype], axis: int = 0) -> Function:
    """Beside a signed dtype, a uint64 must fit in an int64."""
    if axis == len(dtypes):
        return nothing
    wide, check_others = dtypes[axis] == np.uint64, _signed_check(dtypes, axis + 1)
    check = range_check(dtypes[axis], INT64, f"indices[{axis}]", "index_misfit")

    @jitable
    def check_all(arrays: tuple[np.ndarray, ...]) -> None:
        check(arrays[axis])
        check_others(arrays)

    return check_all if wide else check_others


@intrinsic
def locate(typing: Any, indices: Any, line: Any, step: Any, dims: Any) -> Any:
    """A tuple's position, the cell that it names, whether that is within `dims`, and the tuple.

    Even after the check it may not be, since another thread can change the indices.
    """
    kinds, outer, _, from_end, wraps, *_ = indices
    where, words = (types.UniTuple(types.intp, len(shape)) for shape in (outer, dims))
    result = types.Tuple([where, words, types.boolean, words])

    def emit(context: Any, b: Any, values: Sequence[Any]) -> Any:
        fields, start, sizes = (cgutils.unpack_tuple(b, values[at]) for at in (0, 1, 3))
        arrays = cgutils.unpack_tuple(b, fields[0])
        position = [*start[:-1], values[2]][: len(outer)]
        cell, found, given = [], cgutils.true_bit, []
        for axis, size in enumerate(sizes):
            at, more = (0, [WORD(axis)]) if kinds[0].ndim > len(where) else (axis, [])
            index = Place(context, b, kinds[at], arrays[at], position + more).load(INT64)
            given.append(index)
            signed = kinds[at].dtype.signed
            if wraps != types.none:
                index = _wrapped(b, index, size, signed)
            elif from_end != types.none and signed:
                negative = b.and_(fields[3], b.icmp_signed("<", index, WORD(0)))
                index = b.select(negative, b.add(index, size), index)
            cell.append(index)
            found = b.and_(found, b.icmp_unsigned("<", index, size))
        expect = b.module.declare_intrinsic("llvm.expect", [found.type], _EXPECT)
        found = b.call(expect, [found, cgutils.true_bit])  # or LLVM lays the loop out for misses
        packed = [cgutils.pack_array(b, x, WORD) for x in (position, cell, given)]
        return context.make_tuple(b, result, [*packed[:2], found, packed[2]])

    return defined(result, [indices, line, types.intp, dims], emit)


def _wrapped(b: Any, index: Any, size: Any, signed: bool) -> Any:
    slot = cgutils.alloca_once_value(b, index)
    outside = b.and_(b.icmp_unsigned(">=", index, size), b.icmp_signed(">", size, WORD(0)))
    with b.if_then(outside, likely=False):
        rest = (b.srem if signed else b.urem)(index, size)
        b.store(b.select(b.icmp_signed("<", rest, WORD(0)), b.add(rest, size), rest), slot)
    return b.load(slot)


@cache
def index_check(form: Form, rank: int, name: str = "indices") -> Function:
    """What raises at the first tuple that does not index `dims`, which are among `shape`."""
    dtypes, positions, checked = form.dtypes, form.positions, form.mode != "ignore"
    unsigned = tuple(dtype.kind == "u" for dtype in (dtypes if form.per_axis else dtypes * rank))

    @jitable
    def check_indices(dims: Shape, indices: Indices, shape: Shape) -> None:
        if checked:
            for line in np.ndindex(indices.lines):
                for step in range(indices.length):
                    where, _, found, index = locate(indices, line, step, dims)
                    if not found:
                        raise Deferred("bad_index", where, index, shape, unsigned, positions, name)

    return check_indices


@cache
def dispatcher(depths: tuple[int, ...]) -> Function:
    """`function(shape[:indices.depth], indices, *others)`, compiled for each of `depths`."""

    @intrinsic
    def at_depth(typing: Any, function: Any, shape: Any, arguments: Any) -> Any:
        prefixes = [types.UniTuple(types.intp, depth) for depth in depths]
        calls = [called(typing, function, [prefix, *arguments])[1] for prefix in prefixes]

        def emit(context: Any, builder: Any, values: Sequence[Any]) -> None:
            sizes, rest = (cgutils.unpack_tuple(builder, value) for value in values[1:])
            actual = builder.extract_value(rest[0], Indices._fields.index("depth"))
            for depth, call in zip(depths, calls, strict=True):
                with builder.if_then(builder.icmp_signed("==", actual, WORD(depth))):
                    dims = cgutils.pack_array(builder, sizes[:depth], WORD)
                    call(context, builder, [dims, *rest])

        return defined(types.none, [function, shape, arguments], emit)

    return at_depth
