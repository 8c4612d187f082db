"""Scatter by destination: sort the updates stably, then fold each row's in one go.

A row is read and written once, which is what rounding halves once, means and arg forms need.
"""

from typing import NamedTuple

from numba_tfops._backends.strided import NO_FAULT
from numba_tfops._core.combiners import COMBINERS
from numba_tfops._core.dtypes import (
    accumulator_of,
    itemsize_of,
)

from ..language.checked import scratch
from ..language.intrinsics import WORD, operand, record
from ..language.memory import load_word, move, prefetch_row, store_word
from ..language.vectors import far_row_combiner, row_combiner, row_contest, row_finisher
from ..runtime.compiler import Function, helper, kernel
from ..runtime.machine import LINE
from .locate import DROPPED, MAX_BLOCK, allocate_offsets, locate_block, offset_of

MAX_DIGIT_BITS = 11  # more buckets than this no longer fit in L1
_TOTALS_BYTES = 8 << 10


class Sort(NamedTuple):
    """Followed by a locator that gives row numbers."""

    tuples: int
    passes: int
    digit_bits: int


class Fold(NamedTuple):
    """The target's indexed axes follow, then the axes of the pieces of a row."""

    tuples: int
    fresh: int  # whether a row starts from the last operand, rather than from the target
    update_step: int
    columns: int
    row_rank: int
    piece_rank: int
    pieces: int
    ahead: int


class Settle(NamedTuple):
    columns: int
    stores: int  # whether totals go to the result; if not, they are already there
    fills: int


_read_sort, _read_fold, _read_settle = record(Sort), record(Fold), record(Settle)
_LOCATOR, _ROWS, _AXIS = WORD * len(Sort._fields), WORD * len(Fold._fields), 3 * WORD
ENTRY = 2 * WORD  # a row number and a position


@kernel
def sort() -> Function:
    """Radix-sort (row, position) entries, with dropped ones last as (DROPPED, 0).

    Operands: the entries, as much space again, and the indices. It is a single unit.
    """
    allocate_cursors = scratch(WORD << MAX_DIGIT_BITS)

    def run(job: int, operands: int, start: int, stop: int) -> int:
        plan, rows, cursors = _read_sort(job), allocate_offsets(), allocate_cursors()
        source, target = operand(operands, plan.passes & 1), operand(operands, ~plan.passes & 1)
        kept, mask = 0, (1 << plan.digit_bits) - 1
        for first in range(0, plan.tuples, MAX_BLOCK):
            count = min(MAX_BLOCK, plan.tuples - first)
            fault = locate_block(job + _LOCATOR, operand(operands, 2), first, count, rows)[1]
            if fault != NO_FAULT:
                return fault
            for at in range(count):
                row = load_word(rows + WORD * at)
                store_word(source + ENTRY * kept, row)
                store_word(source + ENTRY * kept + WORD, first + at)
                kept += row != DROPPED
        for number in range(plan.passes):
            shift = number * plan.digit_bits
            for digit in range(mask + 1):
                store_word(cursors + WORD * digit, 0)
            for at in range(kept):
                cursor = cursors + WORD * (load_word(source + ENTRY * at) >> shift & mask)
                store_word(cursor, load_word(cursor) + ENTRY)
            end = target
            for digit in range(mask + 1):
                size = load_word(cursors + WORD * digit)
                store_word(cursors + WORD * digit, end)
                end += size
            for at in range(kept):
                cursor = cursors + WORD * (load_word(source + ENTRY * at) >> shift & mask)
                to = load_word(cursor)
                store_word(cursor, to + ENTRY)
                move(to, source + ENTRY * at, ENTRY)
            source, target = target, source
        for at in range(kept, plan.tuples):
            store_word(source + ENTRY * at, DROPPED)
            store_word(source + ENTRY * at + WORD, 0)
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


@kernel
def fold(op: str, element: str) -> Function:
    """A unit is an entry; a row goes to the unit of its first one.

    Operands: target, updates, sorted entries, and a run of the op's identity.
    """
    begin, take, end = _row_folder(op, element)
    size = itemsize_of(element)
    target_size = WORD if COMBINERS[op].finish == "position" else size
    stretch = _TOTALS_BYTES // itemsize_of(accumulator_of(element))
    allocate_totals = scratch(_TOTALS_BYTES)

    def run(job: int, operands: int, start: int, stop: int) -> int:
        plan, totals = _read_fold(job), allocate_totals()
        target, updates, entries = operand(operands, 0), operand(operands, 1), operand(operands, 2)
        piece_axes, last = job + _ROWS + _AXIS * plan.row_rank, plan.tuples - 1
        reach = min(plan.columns * target_size, 4 * LINE)
        before = load_word(entries + ENTRY * (start - 1)) if start else DROPPED
        while start < stop and load_word(entries + ENTRY * start) == before:
            start += 1
        while start < stop and load_word(entries + ENTRY * start) != DROPPED:
            row, after = load_word(entries + ENTRY * start), start + 1
            while after <= last and load_word(entries + ENTRY * after) == row:
                after += 1
            destination = target + offset_of(job + _ROWS, plan.row_rank, row)
            if plan.row_rank == 1:
                soon = load_word(entries + ENTRY * min(after + plan.ahead, last))
                prefetch_row(target + offset_of(job + _ROWS, 1, soon), reach)
            for piece in range(plan.pieces):
                for column in range(0, plan.columns, stretch):
                    count = min(stretch, plan.columns - column)
                    to = destination + offset_of(piece_axes, plan.piece_rank, piece)
                    to += column * target_size
                    source = updates + (piece * plan.columns + column) * size
                    initial = operand(operands, 3) + column * size if plan.fresh else to
                    position = load_word(entries + ENTRY * start + WORD)
                    begin(
                        to, totals, initial, source + position * plan.update_step, position, count
                    )
                    for at in range(start, after):
                        soon = load_word(entries + ENTRY * min(at + plan.ahead, last) + WORD)
                        position = load_word(entries + ENTRY * at + WORD)
                        update = source + position * plan.update_step
                        take(to, totals, update, source + soon * plan.update_step, position, count)
                    end(to, totals, after - start, count)
            start = after
        return NO_FAULT

    return run


@kernel
def settle(element: str, mean: bool) -> Function:
    """Finish a dense reduction, by each row's number of updates. A unit is a row.

    Operands: the result, its totals, those numbers, and a row of the fill.
    """
    finish = row_finisher(element, mean)
    size, total_size = itemsize_of(element), itemsize_of(accumulator_of(element))

    def run(job: int, operands: int, start: int, stop: int) -> int:
        plan = _read_settle(job)
        result, totals = operand(operands, 0), operand(operands, 1)
        tally, fill = operand(operands, 2), operand(operands, 3)
        for row in range(start, stop):
            to, updates = result + row * plan.columns * size, load_word(tally + WORD * row)
            if updates and plan.stores:
                finish((to, totals + row * plan.columns * total_size, updates), plan.columns)
            elif not updates and plan.fills:
                move(to, fill, plan.columns * size)
        return NO_FAULT

    return run


@kernel
def widen(element: str) -> Function:
    """Halves to float32. A unit is an element. Operands: the result and the halves."""
    convert = row_combiner("update", "float32", element)

    def run(job: int, operands: int, start: int, stop: int) -> int:
        convert((operand(operands, 0) + 4 * start, operand(operands, 1) + 2 * start), stop - start)
        return NO_FAULT

    return run
