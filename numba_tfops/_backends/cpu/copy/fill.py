"""The kernels that fill and shift contiguous memory."""

from typing import NamedTuple

from numba_tfops._codegen.conventions import NO_FAULT

from ..language.intrinsics import end_streaming, external
from ..language.memory import load_line, move, store_line, stream_line
from ..language.tables import Raw, job_kernel, stack
from ..runtime.compiler import Function
from ..runtime.machine import LINE

MAX_PERIOD = 1 << 10  # the longest pattern
FILL_UNIT = 4 << 10


class Fill(NamedTuple):
    size: int
    period: int
    streamed: int
    target_start: int
    source_start: int


@job_kernel
def fill() -> Function:
    """Repeat a short pattern over contiguous memory. A unit is FILL_UNIT bytes."""
    new_pattern = stack(Raw, 2 * MAX_PERIOD + 2 * LINE)

    def run(plan: Fill, target: Raw, source: Raw, start: int, stop: int) -> int:
        pattern, period = new_pattern(), plan.period
        move(pattern, source + plan.source_start, period)
        built = period
        while built < period + LINE:  # enough to read a whole line at any phase
            move(pattern + built, pattern, min(built, period + LINE - built))
            built *= 2

        base = target + plan.target_start
        at, end = base + start * FILL_UNIT, base + min(stop * FILL_UNIT, plan.size)
        head = min(-at & (LINE - 1), end - at)
        move(at, pattern + (at - base) % period, head)
        at += head
        phase, advance = (at - base) % period, LINE % period
        line = load_line(pattern + phase)
        while not (advance or plan.streamed) and at + 2 * LINE <= end:  # every line is the same
            store_line(at, line)
            store_line(at + LINE, line)
            at += 2 * LINE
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


class Shift(NamedTuple):
    size: int


@job_kernel
def shift() -> Function:
    """Copy between ranges that overlap. It is a single unit."""
    memmove = external("memmove")

    def run(plan: Shift, target: Raw, source: Raw, start: int, stop: int) -> int:
        memmove((target, source, plan.size))
        return NO_FAULT

    return run
