"""Scatter by destination: sort the updates stably, then fold each row's in one go.

A row is read and written once, which is what rounding halves once, means and arg forms need.
"""

from collections.abc import Sequence
from typing import NamedTuple

from numba_tfops._backends.builder import NO_FAULT
from numba_tfops._core.combiners import COMBINERS, NARROW_MEAN_UPDATES
from numba_tfops._core.dtypes import accumulator_of, itemsize_of
from numba_tfops._core.views import Axis

from ..language.intrinsics import WORD, prefetch
from ..language.memory import move, prefetch_row, store_word
from ..language.tables import Mutable, Nested, Raw, Table, Words, address, job_kernel, stack
from ..language.vectors import far_row_combiner, row_combiner, row_contest, row_finisher
from ..runtime.compiler import Function, helper
from ..runtime.machine import LINE
from .locate import DROPPED, MAX_BLOCK, Locator, locate_block, new_offsets, offset_of
from .means import can_widen, sums_adder, sums_divider
from .scatter import ANY_LANES

MAX_DIGIT_BITS = 11  # more buckets than this no longer fit in L1
_TOTALS_BYTES = 8 << 10


class Entry(Mutable):
    row: int
    position: int


class Sort(NamedTuple):
    tuples: int
    passes: int
    digit_bits: int
    locator: Locator  # which gives row numbers


class Fold(NamedTuple):
    tuples: int
    fresh: int  # whether a row starts from the identity, rather than from the target
    update_step: int
    columns: int
    pieces: int
    ahead: int
    row_axes: Sequence[Axis]  # the target's indexed axes
    piece_axes: Sequence[Axis]


class Settle(NamedTuple):
    columns: int
    stores: int  # whether totals go to the result; if not, they are already there
    fills: int


@job_kernel
def sort() -> Function:
    """Radix-sort entries by row, with dropped ones last as (DROPPED, 0). It is a single unit."""
    new_cursors = stack(Words, 1 << MAX_DIGIT_BITS)

    def run(
        plan: Sort, entries: Table[Entry], spare: Table[Entry], indices: Raw, start: int, stop: int
    ) -> int:
        rows, cursors = new_offsets(), new_cursors()
        source, target = (spare, entries) if plan.passes & 1 else (entries, spare)
        kept, mask = 0, (1 << plan.digit_bits) - 1
        for first in range(0, plan.tuples, MAX_BLOCK):
            count = min(MAX_BLOCK, plan.tuples - first)
            fault = locate_block(plan.locator, indices, first, count, rows)[1]
            if fault != NO_FAULT:
                return fault
            for at in range(count):
                row, entry = rows[at], source[kept]
                entry.row, entry.position = row, first + at
                kept += row != DROPPED
        for number in range(plan.passes):
            shift = number * plan.digit_bits
            for digit in range(mask + 1):
                cursors[digit] = 0
            for at in range(kept):
                cursors[source[at].row >> shift & mask] += 1
            end = 0
            for digit in range(mask + 1):
                cursors[digit], end = end, end + cursors[digit]
            for at in range(kept):
                digit = source[at].row >> shift & mask
                to = cursors[digit]
                cursors[digit], target[to] = to + 1, source[at]
            source, target = target, source
        for at in range(kept, plan.tuples):
            source[at].row, source[at].position = DROPPED, 0
        return NO_FAULT

    return run


def _row_folder(op: str, element: str) -> tuple[Function, Function, Function]:
    """How a fold begins a run of columns, takes in one update, and ends."""
    accumulator, size = accumulator_of(element), itemsize_of(element)
    widen = row_combiner("update", accumulator, element)
    if COMBINERS[op].finish == "position":
        contest = row_contest(COMBINERS[op].step, element)

        @helper
        def begin(to: int, totals: int, initial: int, first: int, position: int, n: int) -> None:
            widen((totals, first), n)
            for column in range(n):
                store_word(to + WORD * column, position)

        @helper
        def take(to: int, totals: int, row: int, soon: int, position: int, n: int) -> None:
            prefetch_row(soon, n * size)
            contest((to, totals, row, position), n)

        return begin, take, helper(lambda to, totals, updates, n: None)

    combine = far_row_combiner(COMBINERS[op].step, accumulator, element)
    finish = row_finisher(element, COMBINERS[op].finish == "divide")
    return (
        helper(lambda to, totals, initial, first, position, n: widen((totals, initial), n)),
        helper(lambda to, totals, row, soon, position, n: combine(totals, row, n, totals, soon)),
        helper(lambda to, totals, updates, n: finish((to, totals, updates), n)),
    )


def _long_folder(op: str, element: str) -> Function:
    """How a mean with enough updates to go on in float64 folds a run of columns."""
    if not can_widen(op, element):
        return helper(lambda plan, to, source, entries, updates, n: None)
    add, divide = sums_adder(element, ANY_LANES), sums_divider(element)
    new_sums = stack(Words, 1 + _TOTALS_BYTES // itemsize_of("float32"))

    @helper
    def fold_long(
        plan: Fold, to: Raw, source: Raw, entries: Table[Entry], updates: int, n: int
    ) -> None:
        sums, step = new_sums(), plan.update_step
        for word in range(1 + n):
            sums[word] = 0
        for at in range(updates):
            soon = source + entries[min(at + plan.ahead, updates - 1)].position * step
            prefetch(soon)
            add(address(sums), source + entries[at].position * step, 1 + n, address(sums), soon)
        divide((to, address(sums)), n)

    return fold_long


@job_kernel
def fold(op: str, element: str) -> Function:
    """A unit is an entry; a row goes to the unit of its first one. `identity` is one run."""
    begin, take, end = _row_folder(op, element)
    size = itemsize_of(element)
    target_size = WORD if COMBINERS[op].finish == "position" else size
    stretch = _TOTALS_BYTES // itemsize_of(accumulator_of(element))
    new_totals = stack(Raw, _TOTALS_BYTES)
    widens, fold_long = can_widen(op, element), _long_folder(op, element)

    def run(
        plan: Fold,
        target: Raw,
        updates: Raw,
        entries: Table[Entry],
        identity: Raw,
        start: int,
        stop: int,
    ) -> int:
        totals, step, ahead, last = new_totals(), plan.update_step, plan.ahead, plan.tuples - 1
        columns, row_step = plan.columns, plan.row_axes[0].source if len(plan.row_axes) == 1 else 0
        reach = min(columns * target_size, 4 * LINE)
        before = entries[start - 1].row if start else DROPPED
        while start < stop and entries[start].row == before:
            start += 1
        while start < stop and entries[start].row != DROPPED:
            row, after = entries[start].row, start + 1
            while after <= last and entries[after].row == row:
                after += 1
            if row_step:
                destination = target + row * row_step
                prefetch_row(target + entries[min(after + ahead, last)].row * row_step, reach)
            else:
                destination = target + offset_of(plan.row_axes, row)
            for piece in range(plan.pieces):
                place = destination + (offset_of(plan.piece_axes, piece) if piece else 0)
                for column in range(0, columns, stretch):
                    to, count = place + column * target_size, min(stretch, columns - column)
                    source = updates + (piece * columns + column) * size
                    if widens and after - start > NARROW_MEAN_UPDATES:
                        fold_long(plan, to, source, entries[start:], after - start, count)
                        continue
                    initial = identity + column * size if plan.fresh else to
                    position = entries[start].position
                    begin(to, totals, initial, source + position * step, position, count)
                    for at in range(start, after):
                        soon = source + entries[min(at + ahead, last)].position * step
                        position = entries[at].position
                        take(to, totals, source + position * step, soon, position, count)
                    end(to, totals, after - start, count)
            start = after
        return NO_FAULT

    return run


@job_kernel
def settle(element: str, mean: bool) -> Function:
    """Finish a dense reduction, by the `tally` of each row's updates. A unit is a row."""
    finish = row_finisher(element, mean)
    size, total_size = itemsize_of(element), itemsize_of(accumulator_of(element))

    def run(
        plan: Settle, result: Raw, totals: Raw, tally: Words, fill: Raw, start: int, stop: int
    ) -> int:
        for row in range(start, stop):
            to, updates = result + row * plan.columns * size, tally[row]
            if updates and plan.stores:
                finish((to, totals + row * plan.columns * total_size, updates), plan.columns)
            elif not updates and plan.fills:
                move(to, fill, plan.columns * size)
        return NO_FAULT

    return run


@job_kernel
def widen(element: str) -> Function:
    """Halves to float32. A unit is an element."""
    convert = row_combiner("update", "float32", element)

    def run(plan: Nested, result: Raw, halves: Raw, start: int, stop: int) -> int:
        convert((result + 4 * start, halves + 2 * start), stop - start)
        return NO_FAULT

    return run
