"""The kernel that casts contiguous rows. Copies bring any other layout to it, a box at a time."""

from typing import NamedTuple

from llvmlite import ir
from numba import types

from numba_tfops._codegen.arithmetic import Arithmetic
from numba_tfops._codegen.casts import converted
from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.dtypes import accumulator_of, itemsize_of

from ..language.intrinsics import I64, Builder, Value, emits, end_streaming, stay_rolled
from ..language.tables import Raw, job_kernel
from ..language.vectors import emit_number, emit_put, emit_whole
from ..runtime.compiler import Function
from ..runtime.machine import LINE

MAX_LANES = LINE // 2


class Convert(NamedTuple):
    rows: int
    columns: int
    streamed: int
    target_row: int  # steps in bytes
    source_row: int
    scale_row: int
    offset_row: int
    scale_column: int  # 0 for a row that holds one value MAX_LANES times
    offset_column: int


def _step(source: str, target: str, scales: bool, lanes: int, streams: bool = False) -> Function:
    """`step(to, at, scale, offset)`, which gives 0 unless an integer does not fit."""

    @emits(types.int64)
    def step(b: Builder, to: Value, at: Value, scale: Value, offset: Value) -> Value:
        factors = [
            emit_number(b, x, accumulator_of(target), lanes) for x in (scale, offset) * scales
        ]
        number = emit_number(b, at, source, lanes)
        parts, excess = converted(Arithmetic(b), source, target, number, factors)
        emit_put(b, to, target, emit_whole(b, parts), streams)
        if excess is None:
            return I64(0)
        bits = b.bitcast(excess, ir.IntType(8 * lanes * itemsize_of(source)))
        return b.zext(b.icmp_unsigned("!=", bits, bits.type(0)), I64)

    return step


@job_kernel
def convert(source: str, target: str, scales: bool) -> Function:
    """It is a single unit."""
    given, size = itemsize_of(source), itemsize_of(target)
    lanes = min(max(LINE // size, 8), MAX_LANES)
    single, wide = (_step(source, target, scales, count) for count in (1, lanes))
    stream = _step(source, target, scales, lanes, lanes * size >= LINE)

    def run(plan: Convert, to: Raw, at: Raw, scale: Raw, offset: Raw, start: int, stop: int) -> int:
        columns, by_scale, by_offset = plan.columns, plan.scale_column, plan.offset_column
        misfits, last = 0, columns - lanes
        for _ in range(plan.rows):
            column = 0
            while last < 0 and column < columns:
                stay_rolled()
                factors = scale + column * by_scale, offset + column * by_offset
                misfits |= single(to + column * size, at + column * given, *factors)
                column += 1
            if columns >= 8 * lanes and not to % size:  # aligned stores pay
                column = -to % min(lanes * size, LINE) // size
                misfits |= wide(to, at, scale, offset) if column else 0
                while plan.streamed and column <= last:
                    stay_rolled()
                    factors = scale + column * by_scale, offset + column * by_offset
                    misfits |= stream(to + column * size, at + column * given, *factors)
                    column += lanes
            while column < columns:
                stay_rolled()
                column = min(column, last)  # the last vector overlaps the one before
                factors = scale + column * by_scale, offset + column * by_offset
                misfits |= wide(to + column * size, at + column * given, *factors)
                column += lanes
            to += plan.target_row
            at += plan.source_row
            scale += plan.scale_row
            offset += plan.offset_row
        if plan.streamed:
            end_streaming()
        return 0 if misfits else NO_FAULT

    return run
