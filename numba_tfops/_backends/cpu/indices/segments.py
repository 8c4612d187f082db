"""The segments of some indices: their positions, grouped by the row that they name, in order.

They are one array of words: the number of segments, a flag, where each segment starts and the last
one ends, each segment's row, and the positions. If they are *complete*, every row has a segment,
and no row is listed.
"""

from typing import NamedTuple

from llvmlite import ir
from numba import types

from numba_tfops._codegen.conventions import NO_FAULT

from ..language.intrinsics import I64, WORD, Builder, Value, choose, emits, prefetch, stay_rolled
from ..language.memory import integer_loader
from ..language.tables import Operands, Raw, Words, address, job_kernel
from ..language.vectors import emit_elements
from ..runtime.compiler import Function, helper
from .locate import DROPPED, LANES, MAX_BLOCK, Locator, locate_block, new_offsets

SEGMENTS, SHUFFLED, STARTS = range(3)  # unless SHUFFLED, positions are in order, and are not listed
_AHEAD = 16
_LONG_SEGMENT = 32  # the end of a longer one is found sooner by bisection


class SegmentLayout(NamedTuple):
    """Where the lists of the segments start, in words."""

    complete: int  # the number of rows; or 0
    rows: int
    positions: int
    size: int


class Group(NamedTuple):
    tuples: int
    passes: int
    digit_bits: int
    buckets: int
    drops: int  # whether a tuple is dropped when its source is
    layout: SegmentLayout
    locator: Locator  # which gives row numbers
    sources: Locator


@helper
def first_from(rising: Words, count: int, least: int) -> int:
    """The place of the first word that is `least` or more."""
    low = 0
    while count > 0:
        half = count >> 1
        low, count = choose(rising[low + half] < least, low + count - half, low), half
    return low


@emits(types.boolean)
def _any_falls(b: Builder, rows: Value) -> Value:
    """Whether any of `LANES` words is above the next."""
    these, later = (emit_elements(b, b.add(rows, I64(at)), "int64", LANES) for at in (0, WORD))
    mask = b.bitcast(b.icmp_signed(">", these, later), ir.IntType(LANES))
    return b.icmp_unsigned("!=", mask, mask.type(0))


@job_kernel
def find_ends() -> Function:
    """Note where each row's segment ends, or else that they are SHUFFLED. A unit is a tuple.

    They are complete, and start as zeros.
    """

    def run(plan: Group, groups: Words, indices: Operands, start: int, stop: int) -> int:
        rows, ends = new_offsets(), groups[STARTS + 1 :]
        for first in range(start, stop, MAX_BLOCK):
            if groups[SHUFFLED]:
                break
            count = min(MAX_BLOCK, stop - first)
            beyond = first + count < plan.tuples
            for at in range(count, count + LANES + 1):
                rows[at] = NO_FAULT
            falls = locate_block(plan.locator, indices, first, count + beyond, rows)[0]
            for at in range(0, count, LANES):
                falls |= _any_falls(address(rows[at:]))
            if falls:
                groups[SHUFFLED] = 1
                break
            count = first_from(rows, count, rows[count])  # a later block ends the last segment
            if count and (rows[count - 1] - rows[0]) * _LONG_SEGMENT < count:
                for row in range(rows[0], rows[count - 1] + 1):
                    ends[row] = first + first_from(rows, count, row + 1)
            else:
                for at in range(count):
                    stay_rolled()  # LLVM would use scatter instructions, which are slower
                    ends[rows[at]] = first + at + 1
        return NO_FAULT

    return run


@helper
def _locate_all(plan: Group, indices: Operands, sources: Operands, keys: Words, kept: Words) -> int:
    """Note each tuple's row, and list those that stay. Gives their number, or `~position`."""
    taken, count = new_offsets(), 0
    for first in range(0, plan.tuples, MAX_BLOCK):
        size, rows = min(MAX_BLOCK, plan.tuples - first), keys[first:]
        fault = locate_block(plan.locator, indices, first, size, rows)[1]
        if plan.drops:
            locate_block(plan.sources, sources, first, size, taken)
        if fault != NO_FAULT:
            return ~fault
        for at in range(size):
            kept[count] = first + at
            count += rows[at] != DROPPED and not (plan.drops and taken[at] == DROPPED)
    return count


@helper
def _deal(
    plan: Group, keys: Words, source: Words, target: Words, count: int, shift: int, ends: Words
) -> None:
    """One pass of a stable radix sort, which leaves where each digit's positions end."""
    mask, end = (1 << plan.digit_bits) - 1, 0
    for digit in range(plan.buckets):
        ends[digit] = 0
    for at in range(count):
        ends[keys[source[at]] >> shift & mask] += 1
    for digit in range(plan.buckets):
        ends[digit], end = end, end + ends[digit]
    for at in range(count):
        soon = keys[source[min(at + _AHEAD, count - 1)]] >> shift & mask
        prefetch(address(target[ends[soon] :]))
        digit = keys[source[at]] >> shift & mask
        to = ends[digit]
        ends[digit], target[to] = to + 1, source[at]


@job_kernel
def close_gaps() -> Function:
    """Finish what `find_ends` began, which left 0 for an empty segment. It is a single unit."""

    def run(plan: Group, groups: Words, start: int, stop: int) -> int:
        groups[SEGMENTS], starts, end = plan.layout.complete, groups[STARTS:], 0
        for row in range(1, plan.layout.complete + 1):
            starts[row] = end = max(end, starts[row])
        return NO_FAULT

    return run


@job_kernel
def sort() -> Function:
    """A radix sort, for segments that are not complete. It is a single unit."""

    def run(
        plan: Group,
        groups: Words,
        keys: Words,
        spare: Words,
        cursors: Words,
        sources: Operands,
        indices: Operands,
        start: int,
        stop: int,
    ) -> int:
        layout, starts = plan.layout, groups[STARTS:]
        groups[SHUFFLED], starts[0], positions = 1, 0, groups[layout.positions :]
        source, target = (spare, positions) if plan.passes & 1 else (positions, spare)
        count = _locate_all(plan, indices, sources, keys, source)
        if count < 0:
            return ~count
        for number in range(plan.passes):
            _deal(plan, keys, source, target, count, number * plan.digit_bits, cursors)
            source, target = target, source
        rows, segments, before = groups[layout.rows :], 0, DROPPED
        for at in range(count):
            row = keys[positions[at]]
            segments += row != before
            rows[segments - 1], starts[segments], before = row, at + 1, row
        groups[SEGMENTS] = segments
        return NO_FAULT

    return run


class Offsets(NamedTuple):
    tuples: int
    segments: int
    step: int  # the bytes from one offset to the next
    checks_sources: int  # whether to check the sources that lie outside every segment
    sources: Locator


@job_kernel
def read_offsets(size: int, signed: bool) -> Function:
    """Check some offsets, and copy them as the starts of complete segments. It is a single unit."""
    load = integer_loader(size, signed)

    def run(
        plan: Offsets, groups: Words, offsets: Raw, sources: Operands, start: int, stop: int
    ) -> int:
        starts, end = groups[STARTS:], 0
        groups[SEGMENTS], groups[SHUFFLED] = plan.segments, 0
        for at in range(plan.segments + 1):
            offset = load(offsets + at * plan.step)
            if offset < end or offset > plan.tuples:
                return at
            starts[at] = end = offset
        located = new_offsets()
        for low, high in ((0, starts[0]), (end, plan.tuples)):
            for first in range(low, high if plan.checks_sources else low, MAX_BLOCK):
                count = min(MAX_BLOCK, high - first)
                if locate_block(plan.sources, sources, first, count, located)[1] != NO_FAULT:
                    return first
        return NO_FAULT

    return run


class Cut(NamedTuple):
    tuples: int
    blocks: int


@job_kernel
def cut_into_blocks() -> Function:
    """From complete segments in order, make those of each block in turn. It is a single unit."""

    def run(plan: Cut, cut: Words, groups: Words, start: int, stop: int) -> int:
        rows, starts = groups[SEGMENTS], groups[STARTS:]
        cut[SEGMENTS], cut[SHUFFLED] = plan.blocks * rows, 0
        for block in range(plan.blocks):
            low = min(plan.tuples * block // plan.blocks, starts[rows])
            high = max(plan.tuples * (block + 1) // plan.blocks, starts[0])
            for row in range(rows + 1):
                stay_rolled()
                cut[STARTS + block * rows + row] = min(max(starts[row], low), high)
        return NO_FAULT

    return run


@job_kernel
def label() -> Function:
    """Give each position the number of its segment, or DROPPED. A unit is a position."""

    def run(plan: Offsets, labels: Words, groups: Words, start: int, stop: int) -> int:
        starts = groups[STARTS:]
        segment = first_from(starts, plan.segments + 1, start + 1) - 1
        while start < stop:
            is_past_the_last = segment == plan.segments
            end = stop if is_past_the_last else min(starts[segment + 1], stop)
            for position in range(start, end):
                labels[position] = DROPPED if is_past_the_last else segment
            start, segment = end, segment + 1
        return NO_FAULT

    return run
