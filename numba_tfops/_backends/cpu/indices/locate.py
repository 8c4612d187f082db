"""Turn index tuples into offsets, checking them in the same pass.

Each index is read once, and the checked value is the one used: whatever another thread writes to
the indices, an offset is inside the target or is DROPPED.
"""

from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir
from numba import types

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.arguments import MAX_RANK
from numba_tfops._core.strides import Axis
from numba_tfops._reductions.arithmetic import constant, splat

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
    emit_prefetch,
    emits,
    prefetch,
    stay_rolled,
    within,
)
from ..language.memory import (
    bytes_storer,
    integer_loader,
    integer_storer,
    load_line,
)
from ..language.tables import (
    Operands,
    Raw,
    Words,
    address,
    emit_constant,
    job_kernel,
    kernel,
    stack,
)
from ..language.vectors import emit_elements, emit_put, emit_shuffle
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


class Walk(NamedTuple):
    """How to go through one component in the order of the positions."""

    operand: int  # among the indices' arrays
    start: int
    first_axis: int  # its loops among the locator's, outermost first. There are at least two.
    last_axis: int


class Locator(NamedTuple):
    kernel: Callee
    origin: int  # added to every offset, so that negative strides leave none below zero
    modulo: int
    strict: int  # whether a bad index is a fault, rather than dropped
    compact: int  # whether every size and offset fits in 31 bits
    dims: Sequence[Dim]  # the axes that the stored components index
    # For `locate_walks`:
    staged_kernel: Callee = 0
    walks: Sequence[Walk] = ()  # one for each of those; then one for all the implied components
    walk_axes: Sequence[Axis] = ()


new_offsets = stack(Words, MAX_BLOCK + MAX_AHEAD)


@emits(types.int64)
def _unsigned_remainder(builder: Builder, value: Value, size: Value) -> Value:
    return builder.urem(value, size)


LANES = 8
READ_AHEAD = 4096  # bytes; the hardware prefetcher rests while a block's rows are moved
_OFFSETS = ir.VectorType(I64, LANES)


@emits(types.boolean)
def _any_dropped(builder: Builder, offsets: Value) -> Value:
    negative = builder.icmp_signed("<", offsets, ir.Constant(_OFFSETS, None))
    mask = builder.bitcast(negative, ir.IntType(LANES))
    return builder.icmp_unsigned("!=", mask, mask.type(0))


def _vector_locator(depth: int, size: int, signed: bool, separate: bool) -> Function:
    """`locate(indices, position, dims, origin)`: `LANES` offsets, in 32 bits and with no wraps."""
    element, narrow = f"int{8 * size}", ir.VectorType(I32, LANES)
    wide = ir.VectorType(ir.IntType(max(8 * size, 32)), LANES)

    def read(b: Builder, indices: Value, array: int, position: Value, components: int) -> Value:
        start = emit_constant(b, indices, WORD * array)
        at = b.add(start, b.mul(position, I64(components * size)))
        for line in range(0, LANES * components * size, LINE):
            emit_prefetch(b, b.add(at, I64(line + READ_AHEAD)))
        return emit_elements(b, at, element, LANES * components)

    @emits(Vector(_OFFSETS))
    def offsets(b: Builder, indices: Value, position: Value, dims: Value, origin: Value) -> Value:
        def spread(word: Value, lanes: ir.VectorType) -> Value:
            return splat(b, b.trunc(word, lanes.element), LANES)

        tuples = None if separate else read(b, indices, 0, position, depth)
        total, valid = spread(origin, narrow), ir.Constant(ir.VectorType(ir.IntType(1), LANES), 1)
        for axis in range(depth):
            extent, stride = (emit_constant(b, dims, WORD * (2 * axis + at)) for at in (0, 1))
            if separate:
                index = read(b, indices, axis, position, 1)
            else:
                index = emit_shuffle(b, tuples, tuples, [*range(axis, LANES * depth, depth)])
            if size < 4:
                index = (b.sext if signed else b.zext)(index, wide)
            valid = b.and_(valid, b.icmp_unsigned("<", index, spread(extent, wide)))
            if size > 4:
                index = b.trunc(index, narrow)
            total = b.add(total, b.mul(index, spread(stride, narrow)))
        return b.sext(b.select(valid, total, constant(narrow, DROPPED)), _OFFSETS)

    return offsets


@kernel
def locate(fixed_depth: int, size: int, signed: bool, wraps: bool, separate: bool) -> Function:
    """`locate(locator, indices, first, count, offsets)` is nonzero if it dropped any.

    The indices are contiguous: one array of tuples, or else a `separate` array for each axis.
    """
    load, store_offsets = integer_loader(size, signed), bytes_storer(WORD * LANES)
    in_vectors = _vector_locator(max(fixed_depth, 1), size, signed, separate)

    def run(plan: Locator, indices: Operands, first: int, count: int, offsets: Words) -> int:
        dims, origin, modulo, tuples = plan.dims, plan.origin, plan.modulo, indices[0]
        depth = len(dims) if fixed_depth == ANY_DEPTH else fixed_depth
        done = dropped = 0
        # Vectors do the bulk, and leave the rest to the loop below once they meet a bad index.
        while fixed_depth > 0 and plan.compact and done + LANES <= count:
            found = in_vectors(indices, first + done, dims, origin)
            if _any_dropped(found):
                break
            store_offsets(address(offsets[done:]), found)
            done += LANES
        for position in range(done, count):
            stay_rolled()
            offset, valid = origin, True
            for axis in range(depth):
                extent, stride = dims[axis].size, dims[axis].stride
                if separate:
                    index = load(indices[axis] + (first + position) * size)
                else:
                    index = load(tuples + ((first + position) * depth + axis) * size)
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


_STAGED_WORDS = 2048


@emits(types.void)
def _shift_lanes(b: Builder, offsets: Value, first: Value, step: Value) -> None:
    """Add `first`, `first + step` and so on to `LANES` offsets, unless they are DROPPED."""
    found = emit_elements(b, offsets, "int64", LANES)
    steps = b.mul(splat(b, step, LANES), ir.Constant(_OFFSETS, [*range(LANES)]))
    moved = b.add(found, b.add(splat(b, first, LANES), steps))
    is_dropped = b.icmp_signed("==", found, constant(_OFFSETS, DROPPED))
    emit_put(b, offsets, "int64", b.select(is_dropped, found, moved))


@kernel
def locate_walks(size: int, signed: bool) -> Function:
    """`locate`, for components that are strided, broadcast or implied.

    It lists each stored one's values for a few positions as words, and locates those. Then it adds
    what the implied ones contribute, which needs no check.
    """
    load = integer_loader(size, signed)
    new_stage, new_lists = stack(Words, _STAGED_WORDS), stack(Words, MAX_RANK)

    @emits(types.void)
    def widen_lanes(b: Builder, to: Value, values: Value) -> None:
        emit_prefetch(b, b.add(values, I64(READ_AHEAD)))
        found = emit_elements(b, values, f"int{8 * size}", LANES)
        emit_put(b, to, "int64", (b.sext if signed else b.zext)(found, _OFFSETS))

    @helper
    def follow(plan: Locator, walk: Walk, array: Raw, span: tuple[int, int], to: Words) -> None:
        inner, outer = plan.walk_axes[walk.last_axis], plan.walk_axes[walk.last_axis - 1]
        (line, column), count = divmod(span[0], inner.size), span[1]
        length, step, line_step, is_implied = inner.size, inner.source, outer.source, not array
        done = lines_left = start = 0
        while done < count:
            if not lines_left:  # only then does a line's start take divisions to find
                start, rest, lines_left = array + walk.start, line, outer.size - line % outer.size
                for number in range(walk.last_axis - 1, walk.first_axis - 1, -1):
                    rest, place = divmod(rest, plan.walk_axes[number].size)
                    start += place * plan.walk_axes[number].source
            taken, at, own = min(length - column, count - done), start + column * step, to[done:]
            whole = taken - taken % LANES if is_implied or step == size else 0
            for place in range(0, whole, LANES):
                stay_rolled()
                if is_implied:
                    _shift_lanes(address(own[place:]), at + place * step, step)
                else:
                    widen_lanes(address(own[place:]), at + place * size)
            for place in range(whole, taken):
                stay_rolled()
                there = at + place * step
                own[place] = shifted(own[place], there) if is_implied else load(there)
            line, column, lines_left, start = line + 1, 0, lines_left - 1, start + line_step
            done += taken

    def run(plan: Locator, indices: Operands, first: int, count: int, offsets: Words) -> int:
        stage, lists, depth = new_stage(), new_lists(), len(plan.dims)
        most, done, dropped = min(_STAGED_WORDS // depth, MAX_BLOCK // 2), 0, 0
        while done < count:
            some = min(most, count - done)
            for number in range(len(plan.walks)):
                walk, to, array = plan.walks[number], offsets[done:], 0
                if number < depth:
                    to, array = stage[number * most :], indices[walk.operand]
                    lists[number] = address(to)
                follow(plan, walk, array, (first + done, some), to)
                if number == depth - 1:
                    dropped |= call(plan.staged_kernel, (plan, lists, 0, some, offsets[done:]))
            done += some
        return dropped

    return run


@helper
def locate_block(
    locator: Locator, indices: Operands, first: int, count: int, offsets: Words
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

    def run(plan: Locator, flat: Raw, indices: Operands, start: int, stop: int) -> int:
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


class Lines(NamedTuple):
    """Every cache line of some contiguous indices that has the same components in each lane."""

    operand: int
    start: int
    tuple_step: int


class Check(NamedTuple):
    locator: Locator
    lines: Sequence[Lines]  # which together hold every index; or none, if those are not contiguous
    highest: Sequence[int]  # for each of them, a line of the highest valid indices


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

    def run(plan: Check, indices: Operands, start: int, stop: int) -> int:
        offsets = new_offsets()
        for first in range(start, stop, MAX_BLOCK):
            count = min(MAX_BLOCK, stop - first)
            lines = count // together if len(plan.lines) else 0
            for number in range(len(plan.lines)):
                some, highest = plan.lines[number], address(plan.highest) + number * LINE
                at = indices[some.operand] + some.start + first * some.tuple_step
                lines *= not exceeds(at, together * some.tuple_step, lines, highest)
            passed = lines * together
            fault = locate_block(plan.locator, indices, first + passed, count - passed, offsets)[1]
            if fault != NO_FAULT:
                return fault
        return NO_FAULT

    return run
