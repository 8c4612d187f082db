"""Turn index tuples into offsets, checking them in the same pass.

Each index is read once, and the checked value is the one used: whatever another thread writes to
the indices, an offset is inside the target or is DROPPED.
"""

from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir
from numba import types

from numba_tfops._codegen.arithmetic import constant, splat
from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.views import Axis

from ..language.intrinsics import (
    I8,
    I32,
    I64,
    WORD,
    Builder,
    Value,
    Vector,
    call,
    choose,
    emits,
    prefetch,
    stay_rolled,
    within,
)
from ..language.memory import bytes_storer, integer_loader, integer_storer, load_line, vector_loader
from ..language.tables import Raw, Words, address, emit_constant, job_kernel, kernel, stack
from ..language.vectors import emit_shuffle
from ..runtime.compiler import Callee, Function, helper
from ..runtime.machine import LINE

MAX_UNROLLED_DEPTH = 5
ANY_DEPTH = -1
DROPPED = -1
MAX_BLOCK = 1024
SHORT_BLOCK = 256  # where the work is so light that memory would idle between longer ones
MAX_AHEAD = 64  # offset lists have this many spare entries, so that prefetching needs no test


class Dim(NamedTuple):
    size: int
    stride: int


class Locator(NamedTuple):
    kernel: Callee
    origin: int  # added to every offset, so that negative strides leave none below zero
    modulo: int
    strict: int  # whether a bad index is a fault, rather than dropped
    compact: int  # whether every size and offset fits in 31 bits
    dims: Sequence[Dim]  # the indexed axes


new_offsets = stack(Words, MAX_BLOCK + MAX_AHEAD)


@emits(types.int64)
def _unsigned_remainder(builder: Builder, value: Value, size: Value) -> Value:
    return builder.urem(value, size)


_LANES = 8
READ_AHEAD = 4096  # bytes; the hardware prefetcher rests while a block's rows are moved
_OFFSETS = ir.VectorType(I64, _LANES)


@emits(types.boolean)
def _any_dropped(builder: Builder, offsets: Value) -> Value:
    negative = builder.icmp_signed("<", offsets, ir.Constant(_OFFSETS, None))
    mask = builder.bitcast(negative, ir.IntType(_LANES))
    return builder.icmp_unsigned("!=", mask, mask.type(0))


def _vector_locator(depth: int, size: int, signed: bool) -> Function:
    """`locate(tuples, dims, origin)`: `_LANES` offsets in 32-bit arithmetic, without wrapping."""
    integer, narrow = ir.IntType(8 * size), ir.VectorType(I32, _LANES)
    wide = ir.VectorType(ir.IntType(max(8 * size, 32)), _LANES)

    @emits(Vector(_OFFSETS))
    def offsets(builder: Builder, tuples: Value, dims: Value, origin: Value) -> Value:
        def spread(word: Value, lanes: ir.VectorType) -> Value:
            return splat(builder, builder.trunc(word, lanes.element), _LANES)

        tuples = builder.bitcast(tuples, ir.VectorType(integer, _LANES * depth))
        total, valid = spread(origin, narrow), ir.Constant(ir.VectorType(ir.IntType(1), _LANES), 1)
        for axis in range(depth):
            extent, stride = (emit_constant(builder, dims, WORD * (2 * axis + at)) for at in (0, 1))
            index = emit_shuffle(builder, tuples, tuples, [*range(axis, _LANES * depth, depth)])
            if size < 4:
                index = (builder.sext if signed else builder.zext)(index, wide)
            valid = builder.and_(valid, builder.icmp_unsigned("<", index, spread(extent, wide)))
            if size > 4:
                index = builder.trunc(index, narrow)
            total = builder.add(total, builder.mul(index, spread(stride, narrow)))
        return builder.sext(builder.select(valid, total, constant(narrow, DROPPED)), _OFFSETS)

    return offsets


@kernel
def locate(fixed_depth: int, size: int, signed: bool, wraps: bool) -> Function:
    """`locate(locator, indices, first, count, offsets)` is nonzero if it dropped any."""
    load = integer_loader(size, signed)
    vector_depth = max(fixed_depth, 1)
    load_tuples = vector_loader(_LANES * vector_depth * size)
    in_vectors = _vector_locator(vector_depth, size, signed)
    store_offsets = bytes_storer(WORD * _LANES)

    def run(plan: Locator, indices: Raw, first: int, count: int, offsets: Words) -> int:
        dims, origin, modulo = plan.dims, plan.origin, plan.modulo
        depth = len(dims) if fixed_depth == ANY_DEPTH else fixed_depth
        source = indices + first * depth * size
        done = dropped = 0
        # Vectors do the bulk, and leave the rest to the loop below once they meet a bad index.
        while fixed_depth > 0 and plan.compact and done + _LANES <= count:
            at = source + done * depth * size
            for line in range(0, _LANES * vector_depth * size, LINE):
                prefetch(at + line + READ_AHEAD)
            found = in_vectors(load_tuples(at), dims, origin)
            if _any_dropped(found):
                break
            store_offsets(address(offsets[done:]), found)
            done += _LANES
        for position in range(done, count):
            stay_rolled()
            offset, valid = origin, True
            for axis in range(depth):
                extent, stride = dims[axis].size, dims[axis].stride
                index = load(source + (position * depth + axis) * size)
                if wraps:
                    if signed:
                        index += extent & index >> 63
                    if modulo and not within(index, extent) and extent > 0:
                        index = index % extent if signed else _unsigned_remainder(index, extent)
                if not within(index, extent):
                    valid = False
                    break
                offset += index * stride
            if not valid:
                offset, dropped = DROPPED, 1
            offsets[position] = offset
        return dropped

    return run


@helper
def locate_block(
    locator: Locator, indices: Raw, first: int, count: int, offsets: Words
) -> tuple[int, int]:
    """Locate `count` tuples. Returns whether any was dropped, and any position at fault."""
    dropped = call(locator.kernel, (locator, indices, first, count, offsets))
    if dropped and locator.strict:
        for at in range(count):
            if offsets[at] == DROPPED:
                return dropped, first + at
    return dropped, NO_FAULT


@helper
def shifted(offset: int, by: int) -> int:
    return choose(offset == DROPPED, DROPPED, offset + by)


@helper
def offset_of(axes: Sequence[Axis], number: int) -> int:
    """The `source` offset of the `number`th position, in C order."""
    offset, rank = 0, len(axes)
    while rank > 1:
        rank -= 1
        offset += number % axes[rank].size * axes[rank].source
        number //= axes[rank].size
    return offset + number * axes[0].source if rank else 0


@job_kernel
def flatten() -> Function:
    """Keep each tuple's offset in 32 bits, for a `compact` locator. A unit is a tuple."""
    store = integer_storer(4)

    def run(plan: Locator, flat: Raw, indices: Raw, start: int, stop: int) -> int:
        offsets = new_offsets()
        for first in range(start, stop, SHORT_BLOCK):
            count = min(SHORT_BLOCK, stop - first)
            fault = locate_block(plan, indices, first, count, offsets)[1]
            if fault != NO_FAULT:
                return fault
            for at in range(count):
                store(flat + 4 * (first + at), offsets[at])
        return NO_FAULT

    return run


class Check(NamedTuple):
    locator: Locator
    highest: Sequence[int]  # the valid indices of as many lines as a tuple has components; or none


def _line_checker(size: int) -> Function:
    """`exceeds(first, step, lines, highest)`, for lines of indices that are read as unsigned."""
    lanes = ir.VectorType(ir.IntType(8 * size), LINE // size)
    bytes_ = ir.VectorType(I8, LINE)

    @emits(Vector(bytes_))
    def larger(builder: Builder, first: Value, second: Value) -> Value:
        pair = builder.bitcast(first, lanes), builder.bitcast(second, lanes)
        return builder.bitcast(builder.select(builder.icmp_unsigned(">", *pair), *pair), bytes_)

    @emits(types.boolean)
    def differ(builder: Builder, first: Value, second: Value) -> Value:
        flags = builder.bitcast(builder.icmp_unsigned("!=", first, second), I64)
        return builder.icmp_unsigned("!=", flags, I64(0))

    @helper
    def exceeds(first: Raw, step: int, lines: int, highest: Raw) -> bool:
        most = bound = load_line(highest)
        for line in range(lines):
            prefetch(first + line * step + READ_AHEAD)
            most = larger(most, load_line(first + line * step))
        return differ(most, bound)

    return exceeds


@job_kernel
def check(size: int) -> Function:
    """Find the first bad index. A unit is a tuple. Only what fails a quick look is located."""
    exceeds, together = _line_checker(size), LINE // size

    def run(plan: Check, indices: Raw, start: int, stop: int) -> int:
        offsets, depth = new_offsets(), len(plan.highest) * WORD // LINE
        for first in range(start, stop, MAX_BLOCK):
            count = min(MAX_BLOCK, stop - first)
            lines = count // together if depth else 0
            for line in range(0, depth * LINE, LINE):
                at, highest = indices + first * depth * size + line, address(plan.highest) + line
                lines *= not exceeds(at, depth * LINE, lines, highest)
            passed = lines * together
            fault = locate_block(plan.locator, indices, first + passed, count - passed, offsets)[1]
            if fault != NO_FAULT:
                return fault
        return NO_FAULT

    return run
