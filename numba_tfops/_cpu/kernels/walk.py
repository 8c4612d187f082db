"""Job kernels of the copy family. Their operands are the target and the source."""

from typing import NamedTuple

from ..._plan.arguments import MAX_RANK
from ..._plan.views import Axis
from ..._strided import NO_FAULT
from ..checked import scratch
from ..compiler import Function, helper, kernel
from ..intrinsics import WORD, call, end_streaming, operand, record
from ..machine import LINE
from ..memory import load_line, load_word, move, store_line, store_word, stream_line, zero_line
from .tiles import VECTOR

MAX_UNROLLED_RANK = 8
ANY_RANK = -1
STAGE_BYTES = 8 << 10  # the most that a staged tile may span
MAX_PERIOD = 1 << 10  # the longest pattern that `fill` repeats
FILL_UNIT = 4 << 10

# How the target is written.
DIRECT = 0
STREAMED = 1  # it is contiguous: tiles are built in L1, and leave by uncached stores
PADDED = 2  # likewise, with zeros in the gaps between the elements


class Walk(NamedTuple):
    """`rank` axes follow, the last two counting tiles, and then the block kernel's own job."""

    block: int
    rank: int
    mode: int
    target_start: int
    source_start: int
    rows: int
    last_rows: int
    columns: int
    last_columns: int
    row_step: int  # with the next two, gives the target bytes that a tile spans
    column_step: int
    width: int
    units: int
    target_end: int


class Fill(NamedTuple):
    size: int
    period: int
    streamed: int
    target_start: int
    source_start: int


_read_walk, _read_axis, _read_fill = record(Walk), record(Axis), record(Fill)
_AXES, _AXIS = WORD * len(Walk._fields), WORD * len(Axis._fields)


@helper
def _staged(stage: int, done: int, address: int) -> int:
    """The place in `stage` for a target address. Its first line is the one that holds `done`."""
    return stage + address - (done & -LINE)


@helper
def _drain(stage: int, done: int, ready: int) -> int:
    """Write out the staged lines that end by `ready`, and return the new `done`."""
    line, end = done & -LINE, ready & -LINE
    if end <= done:
        return done
    shift = stage - line
    if line < done:  # the line's start is another thread's
        move(done, done + shift, line + LINE - done)
        line += LINE
    while line < end:
        stream_line(line, load_line(line + shift))
        line += LINE
    if end < ready:
        store_line(stage, load_line(end + shift))
    return end


@helper
def _clear(address: int, size: int) -> None:
    """Zero at least `size` bytes of the stage."""
    store_line(address, zero_line())
    line = (address + LINE) & -LINE
    while line < address + size:
        store_line(line, zero_line())
        line += LINE


@helper
def _pad(stage: int, done: int, ready: int, stop: int) -> int:
    """Write zeros from `ready` to `stop`, and return the new `done`."""
    if ready < stop:
        _clear(_staged(stage, done, ready), 1)
        done = _drain(stage, done, min(stop, (ready + LINE) & -LINE))
        if done + LINE <= stop or done > ready:
            while done + LINE <= stop:
                stream_line(done, zero_line())
                done += LINE
            store_line(stage, zero_line())
    return done


@kernel
def walk(fixed_rank: int) -> Function:
    """Copy tile after tile. A unit is a tile."""
    allocate_counters = scratch(WORD * (MAX_RANK + 1))
    allocate_stage = scratch(STAGE_BYTES + 3 * LINE + VECTOR)

    def run(job: int, operands: int, start: int, stop: int) -> int:
        plan, axes = _read_walk(job), job + _AXES
        rank = plan.rank if fixed_rank == ANY_RANK else fixed_rank
        counters, stage = allocate_counters(), allocate_stage()
        base, origin = operand(operands, 0), operand(operands, 1)
        target, source = base + plan.target_start, origin + plan.source_start
        rest = start
        for number in range(rank - 1, -1, -1):
            axis = _read_axis(axes + _AXIS * number)
            count = rest % axis.size if rest else 0
            rest = rest // axis.size if rest else 0
            store_word(counters + WORD * number, axis.size - 1 - count)  # steps left
            target += count * axis.target
            source += count * axis.source

        done = ready = base if plan.mode == PADDED and start == 0 else target
        for _ in range(start, stop):
            rows, columns = plan.last_rows, plan.last_columns
            if rank > 1 and load_word(counters + WORD * (rank - 2)):
                rows = plan.rows
            if rank > 0 and load_word(counters + WORD * (rank - 1)):
                columns = plan.columns
            to = target
            if plan.mode != DIRECT:
                span = (rows - 1) * plan.row_step + (columns - 1) * plan.column_step + plan.width
                if plan.mode == PADDED:
                    done = _pad(stage, done, ready, target)
                    _clear(_staged(stage, done, target), span)
                to, ready = _staged(stage, done, target), target + span
            call(plan.block, (axes + _AXIS * rank, to, source, rows, columns, origin))
            if plan.mode != DIRECT:
                done = _drain(stage, done, ready)

            for number in range(rank - 1, -1, -1):
                axis = _read_axis(axes + _AXIS * number)
                left = load_word(counters + WORD * number)
                if left:
                    store_word(counters + WORD * number, left - 1)
                    target += axis.target
                    source += axis.source
                    break
                store_word(counters + WORD * number, axis.size - 1)
                target -= (axis.size - 1) * axis.target
                source -= (axis.size - 1) * axis.source

        if plan.mode == PADDED:  # up to the next unit's first element
            end = base + plan.target_end if stop == plan.units else target
            done, ready = _pad(stage, done, ready, end), end
        if plan.mode != DIRECT:
            move(done, _staged(stage, done, done), ready - done)
            end_streaming()
        return NO_FAULT

    return run


@kernel
def fill() -> Function:
    """Repeat a short pattern over contiguous memory. A unit is FILL_UNIT bytes."""
    allocate = scratch(2 * MAX_PERIOD + 2 * LINE)

    def run(job: int, operands: int, start: int, stop: int) -> int:
        plan, pattern = _read_fill(job), allocate()
        period = plan.period
        move(pattern, operand(operands, 1) + plan.source_start, period)
        built = period
        while built < period + LINE:  # enough to read a whole line at any phase
            move(pattern + built, pattern, min(built, period + LINE - built))
            built *= 2

        base = operand(operands, 0) + plan.target_start
        at, end = base + start * FILL_UNIT, base + min(stop * FILL_UNIT, plan.size)
        head = min(-at & (LINE - 1), end - at)
        move(at, pattern + (at - base) % period, head)
        at += head
        phase, advance = (at - base) % period, LINE % period
        while at + LINE <= end:
            if plan.streamed:
                stream_line(at, load_line(pattern + phase))
            else:
                store_line(at, load_line(pattern + phase))
            at += LINE
            phase += advance if phase + advance < period else advance - period
        move(at, pattern + phase, end - at)
        if plan.streamed:
            end_streaming()
        return NO_FAULT

    return run
