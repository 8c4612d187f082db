"""The loop nest of a strided copy, and the stage through which it can write.

The stage builds tiles in L1 and sends them out by uncached stores, which never read the target.
Tiles must come in address order. The stage's first line stands for the target line that holds
`done`; bytes from `done` to `ready` are staged and not yet written.
"""

from collections.abc import Sequence
from typing import NamedTuple

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.arguments import MAX_RANK
from numba_tfops._core.strides import Axis

from ..language.intrinsics import call, end_streaming, stay_rolled
from ..language.memory import (
    load_line,
    move,
    store_line,
    stream_line,
    zero_line,
)
from ..language.tables import (
    Mutable,
    Nested,
    Raw,
    Words,
    address,
    job_kernel,
    kernel,
    stack,
)
from ..runtime.compiler import Callee, Function, helper
from ..runtime.machine import LINE

MAX_TILE_BYTES = 8 << 10
# From its second line on, a walk's state holds the stage, with room for a tile's misalignment and
# for spills.
STATE_BYTES = MAX_TILE_BYTES + 5 * LINE


class State(Mutable):
    """What a walk shares with its block kernels."""

    done: int
    ready: int
    next_target: int  # the distances to the next tile, for prefetching
    next_source: int


class Staging(NamedTuple):
    block: Callee
    row_step: int  # with the next two, gives the target bytes that a tile spans
    column_step: int
    width: int
    tile: Nested  # the block kernel's own record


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
        stay_rolled()
        stream_line(line, load_line(line + shift))
        line += LINE
    if end < ready:
        store_line(stage, load_line(end + shift))
    return end


@kernel
def staged(padded: bool) -> Function:
    """Stands in for a block kernel. A tile of no rows marks where the work ends.

    If `padded`, everything between the elements becomes zero; otherwise there are no gaps.
    """

    def block(
        plan: Staging, to: Raw, source: Raw, rows: int, columns: int, origin: Raw, state: State
    ) -> int:
        stage, done, ready = address(state) + LINE, state.done, state.ready
        if padded and ready < to:
            store_line(stage + ready - (done & -LINE), zero_line())
            done = _drain(stage, done, min(to, (ready + LINE) & -LINE))
            if done > ready:
                while done + LINE <= to:
                    stream_line(done, zero_line())
                    done += LINE
                store_line(stage, zero_line())
        shift = stage - (done & -LINE)
        if rows == 0:
            move(done, done + shift, (to if padded else ready) - done)
            end_streaming()
            return 0
        ready = to + (rows - 1) * plan.row_step + (columns - 1) * plan.column_step + plan.width
        if padded:
            store_line(to + shift, zero_line())
            for line in range((to + LINE) & -LINE, ready, LINE):
                store_line(line + shift, zero_line())
        call(plan.block, (plan.tile, to + shift, source, rows, columns, origin, state))
        state.done, state.ready = _drain(stage, done, ready), ready
        return 0

    return block


MAX_UNROLLED_RANK = 8
ANY_RANK = -1

# How the target is written.
DIRECT = 0
UNCACHED = 1  # the block kernel streams long runs by itself
STAGED = 2  # it is contiguous, and goes through a stage
PADDED = 3  # likewise, with zeros in the gaps between the elements


class Walk(NamedTuple):
    block: Callee
    mode: int
    target_start: int
    source_start: int
    rows: int
    last_rows: int
    columns: int
    last_columns: int
    units: int
    target_end: int
    prefetches: int  # 0 if the arrays are small enough to be in cache
    axes: Sequence[Axis]  # the last two count tiles
    tile: Nested  # the block kernel's own record


_new_counters, _new_state = stack(Words, MAX_RANK + 1), stack(State, STATE_BYTES)


@job_kernel
def walk(fixed_rank: int) -> Function:
    """Copy tile after tile. A unit is a tile."""

    def run(plan: Walk, base: Raw, origin: Raw, start: int, stop: int) -> int:
        axes, tile, steps_left, state = plan.axes, plan.tile, _new_counters(), _new_state()
        rank = len(axes) if fixed_rank == ANY_RANK else fixed_rank
        target, source = base + plan.target_start, origin + plan.source_start
        rest = start
        for number in range(rank - 1, -1, -1):
            axis = axes[number]
            rest, count = divmod(rest, axis.size)
            steps_left[number] = axis.size - 1 - count
            target += count * axis.target
            source += count * axis.source
        state.done = state.ready = base if plan.mode == PADDED and start == 0 else target

        for _ in range(start, stop):
            rows, columns = plan.last_rows, plan.last_columns
            if rank > 1 and steps_left[rank - 2]:
                rows = plan.rows
            if rank > 0 and steps_left[rank - 1]:
                columns = plan.columns
            to, at = target, source
            for number in range(rank - 1, -1, -1):
                axis, left = axes[number], steps_left[number]
                steps = 1 if left else 1 - axis.size
                steps_left[number] = left - steps
                target += steps * axis.target
                source += steps * axis.source
                if left:
                    break
            state.next_target = (target - to) * plan.prefetches if plan.mode == DIRECT else 0
            state.next_source = (source - at) * plan.prefetches
            call(plan.block, (tile, to, at, rows, columns, origin, state))

        if plan.mode == UNCACHED:
            end_streaming()
        elif plan.mode != DIRECT:  # padding reaches up to the next unit's first element
            end = base + plan.target_end if stop == plan.units else target
            call(plan.block, (tile, end, source, 0, 0, origin, state))
        return NO_FAULT

    return run
