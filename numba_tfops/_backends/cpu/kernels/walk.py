"""The loop nest of a strided copy."""

from collections.abc import Sequence
from typing import NamedTuple

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.arguments import MAX_RANK
from numba_tfops._core.views import Axis

from ..language.intrinsics import call, end_streaming
from ..language.tables import Nested, Raw, Words, job_kernel, stack
from ..runtime.compiler import Callee, Function
from .stage import STATE_BYTES, State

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
