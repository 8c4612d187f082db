"""Group the positions of index tuples by the row that they name, keeping their order.

The result is one array of words: the number of runs, a flag, where each run starts and the last
ends, each run's row, and the positions. If it is *complete*, every row has a run, and none is
listed.
"""

from typing import NamedTuple

from numba_tfops._codegen.conventions import NO_FAULT

from ..language.intrinsics import choose, prefetch
from ..language.tables import Raw, Words, address, job_kernel
from ..runtime.compiler import Function, helper
from .locate import DROPPED, MAX_BLOCK, Locator, locate_block, new_offsets

RUNS, SHUFFLED, STARTS = range(3)  # unless SHUFFLED, positions are in order, and are not listed
_AHEAD = 16
_LONG_RUN = 32  # its end is found sooner by bisection


class Layout(NamedTuple):
    """Where the lists of a grouping start, in words."""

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
    layout: Layout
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


@job_kernel
def find_runs() -> Function:
    """Note where each row's run ends, or else that they are SHUFFLED. A unit is a tuple.

    The grouping is complete, and starts as zeros.
    """

    def run(plan: Group, groups: Words, indices: Raw, start: int, stop: int) -> int:
        rows, ends = new_offsets(), groups[STARTS + 1 :]
        for first in range(start, stop, MAX_BLOCK):
            count = min(MAX_BLOCK, stop - first)
            beyond = first + count < plan.tuples
            rows[count] = NO_FAULT
            falls = locate_block(plan.locator, indices, first, count + beyond, rows)[0]
            for at in range(count):
                falls |= rows[at] > rows[at + 1]
            if falls or groups[SHUFFLED]:
                groups[SHUFFLED] = 1
                break
            count = first_from(rows, count, rows[count])  # a later block ends the last run
            if count and (rows[count - 1] - rows[0]) * _LONG_RUN < count:
                for row in range(rows[0], rows[count - 1] + 1):
                    ends[row] = first + first_from(rows, count, row + 1)
            else:
                for at in range(count):
                    ends[rows[at]] = first + at + 1
        return NO_FAULT

    return run


@helper
def _locate_all(plan: Group, indices: Raw, sources: Raw, keys: Words, kept: Words) -> int:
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
def group() -> Function:
    """Finish what `find_runs` began, or sort. It is a single unit."""

    def run(
        plan: Group,
        groups: Words,
        keys: Words,
        spare: Words,
        cursors: Words,
        indices: Raw,
        sources: Raw,
        start: int,
        stop: int,
    ) -> int:
        layout, starts = plan.layout, groups[STARTS:]
        groups[RUNS] = layout.complete
        if layout.complete and not (groups[SHUFFLED] or plan.drops):
            for row in range(layout.complete):
                starts[row + 1] = max(starts[row], starts[row + 1])
            return NO_FAULT
        groups[SHUFFLED], starts[0], positions = 1, 0, groups[layout.positions :]
        source, target = (spare, positions) if plan.passes & 1 else (positions, spare)
        count = _locate_all(plan, indices, sources, keys, source)
        if count < 0:
            return ~count
        ends = starts[1:] if layout.complete else cursors
        for number in range(plan.passes):
            _deal(plan, keys, source, target, count, number * plan.digit_bits, ends)
            source, target = target, source
        if not layout.complete:
            rows, runs, before = groups[layout.rows :], 0, DROPPED
            for at in range(count):
                row = keys[positions[at]]
                runs += row != before
                rows[runs - 1], starts[runs], before = row, at + 1, row
            groups[RUNS] = runs
        return NO_FAULT

    return run
