"""The kernels that compute on contiguous rows: one formula of a few operands, or a sum of many."""

from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.arguments import MAX_RANK
from numba_tfops._core.dtypes import accumulator_of, itemsize_of
from numba_tfops._reductions.arithmetic import Arithmetic
from numba_tfops._reductions.elementwise import Formula

from ..language.intrinsics import (
    I64,
    Builder,
    Value,
    emit_loop,
    emits,
    end_streaming,
    stay_rolled,
)
from ..language.tables import Fields, Operands, Raw, Words, emit_word, job_kernel, stack
from ..language.vectors import (
    emit_combined,
    emit_elements,
    emit_number,
    emit_put,
    emit_sweep,
    emit_whole,
)
from ..runtime.compiler import Function
from ..runtime.machine import LINE


class Rows(NamedTuple):
    """Each operand's steps in bytes. A column step of 0 is for a row that is one vector of copies
    of one value."""

    rows: int
    columns: int
    streamed: int
    target_row: int
    first_row: int
    second_row: int
    third_row: int
    first_column: int
    second_column: int
    third_column: int


def lanes_for(result: str) -> int:
    """The elements that `evaluate` does at a time."""
    return min(max(LINE // itemsize_of(result), 8), LINE // 2)


def _evaluator(formula: Formula, lanes: int, streams: bool = False) -> Function:
    """`step(plan, rows, column)`, which gives 0 unless an integer does not fit.

    `rows` are the addresses of the target's row and of the operands'.
    """

    @emits(types.int64)
    def step(b: Builder, plan: Value, rows: Value, column: Value) -> Value:
        (to, *starts), fields = cgutils.unpack_tuple(b, rows), Fields(b, Rows, plan)
        steps = fields.first_column, fields.second_column, fields.third_column
        operands = [
            emit_number(b, b.add(start, b.mul(column, step)), element, lanes)
            for start, step, element in zip(starts, steps, formula.operands, strict=False)
        ]
        place = b.add(to, b.mul(column, I64(itemsize_of(formula.result))))
        result = emit_whole(b, formula.emit(Arithmetic(b), operands))
        emit_put(b, place, formula.result, result, streams)
        excess = formula.emit_excess(Arithmetic(b), operands[0])
        if excess is None:
            return I64(0)
        bits = b.bitcast(excess, ir.IntType(8 * lanes * itemsize_of(formula.operands[0])))
        return b.zext(b.icmp_unsigned("!=", bits, bits.type(0)), I64)

    return step


@job_kernel
def evaluate(operation: str, result: str, *elements: str) -> Function:
    """It is a single unit. Operands that the formula lacks are placeholders."""
    formula = Formula(operation, result, elements)
    size = itemsize_of(result)
    lanes = lanes_for(result)
    single, wide = _evaluator(formula, 1), _evaluator(formula, lanes)
    stream = _evaluator(formula, lanes, streams=lanes * size >= LINE)

    def run(plan: Rows, to: Raw, first: Raw, second: Raw, third: Raw, start: int, stop: int) -> int:
        columns, misfits, last = plan.columns, 0, plan.columns - lanes
        for _ in range(plan.rows):
            rows, column = (to, first, second, third), 0
            while last < 0 and column < columns:
                stay_rolled()
                misfits |= single(plan, rows, column)
                column += 1
            if columns >= 8 * lanes and not to % size:  # aligned stores pay
                column = -to % min(lanes * size, LINE) // size
                misfits |= wide(plan, rows, 0) if column else 0
                while plan.streamed and column <= last:
                    stay_rolled()
                    misfits |= stream(plan, rows, column)
                    column += lanes
            while column < columns:
                stay_rolled()
                column = min(column, last)  # the last vector overlaps the one before
                misfits |= wide(plan, rows, column)
                column += lanes
            to += plan.target_row
            first += plan.first_row
            second += plan.second_row
            third += plan.third_row
        if plan.streamed:
            end_streaming()
        return 0 if misfits else NO_FAULT

    return run


MAX_GROUP = 16
MAX_BLOCK = 4096
_WIDEST = 2 * LINE  # of the accumulator, which is a whole line even of halves

# Where a group's sum goes.
_PARTIAL, _RESULT, _STREAMED = range(3)


class Terms(NamedTuple):
    """The result is dense. Each input is contiguous within a row."""

    size: int  # of a row
    rows: int
    unit_rows: int
    inputs: int
    group: int
    block: int  # elements; a whole number of cache lines
    streamed: int
    outer: Sequence[int]  # the sizes of the axes that lead to a row, innermost first
    strides: Sequence[int]  # along those, for each input in turn


def _group_adder(element: str) -> Function:
    """Add `count` sources, after the `partial` sum if it `resumes`, and store at its `goal`."""
    accumulator = accumulator_of(element)

    @emits(types.void)
    def add_group(b: Builder, places: Value, work: Value, size: Value) -> None:
        result, partial, sources = cgutils.unpack_tuple(b, places)
        count, resumes, goal = cgutils.unpack_tuple(b, work)

        def add_lanes(lanes: int, at: Value) -> None:
            skipped = b.mul(at, I64(itemsize_of(element)))
            so_far = b.add(partial, b.mul(at, I64(itemsize_of(accumulator))))

            def term(number: Value) -> Value:
                return emit_elements(
                    b, b.add(emit_word(b, sources, number), skipped), element, lanes
                )

            total = cgutils.alloca_once_value(b, first := term(I64(0)))
            with b.if_then(b.icmp_signed("!=", resumes, I64(0))):
                earlier = emit_elements(b, so_far, accumulator, lanes)
                b.store(emit_combined(b, "add", element, earlier, first), total)
            with emit_loop(b, I64(1), count) as number:
                b.store(emit_combined(b, "add", element, b.load(total), term(number)), total)
            with b.if_then(b.icmp_signed("==", goal, I64(_PARTIAL))):
                emit_put(b, so_far, accumulator, b.load(total))
            for own in (_RESULT, _STREAMED):
                streams = own == _STREAMED and lanes * itemsize_of(element) >= LINE
                with b.if_then(b.icmp_signed("==", goal, I64(own))):
                    emit_put(b, b.add(result, skipped), element, b.load(total), streams)

        emit_sweep(b, size, element, add_lanes, (_WIDEST, 16))

    return add_group


@job_kernel
def add_n(element: str) -> Function:
    """A unit is a block of some rows. Each is summed over one group of inputs after another."""
    size, add_group = itemsize_of(element), _group_adder(element)
    new_partial = stack(Raw, MAX_BLOCK * itemsize_of(accumulator_of(element)))
    new_sources, new_place = stack(Words, MAX_GROUP), stack(Words, MAX_RANK)

    def run(plan: Terms, result: Raw, operands: Operands, start: int, stop: int) -> int:
        partial, sources, place, rank = new_partial(), new_sources(), new_place(), len(plan.outer)
        streamed, blocks = plan.streamed and result % LINE == 0, -(-plan.size // plan.block)
        for unit in range(start, stop):
            top, first = unit // blocks * plan.unit_rows, unit % blocks * plan.block
            for row in range(top, min(top + plan.unit_rows, plan.rows)):
                rest, done = row, 0
                for axis in range(rank):
                    stay_rolled()
                    rest, place[axis] = divmod(rest, plan.outer[axis])
                while done < plan.inputs:
                    count = min(plan.group, plan.inputs - done)
                    for number in range(done, done + count):
                        stay_rolled()
                        source = operands[number] + first * size
                        for axis in range(rank):
                            stay_rolled()
                            source += place[axis] * plan.strides[number * rank + axis]
                        sources[number - done] = source
                    last = done + count == plan.inputs
                    goal = (_STREAMED if streamed else _RESULT) if last else _PARTIAL
                    places = result + (row * plan.size + first) * size, partial, sources
                    add_group(places, (count, done, goal), min(plan.block, plan.size - first))
                    done += count
        if streamed:
            end_streaming()
        return NO_FAULT

    return run
