"""Build tiles in L1 and send them out by uncached stores, which never read the target.

Tiles must come in address order. The stage's first line stands for the target line that holds
`done`; bytes from `done` to `ready` are staged and not yet written.
"""

from typing import NamedTuple

from ..language.intrinsics import call, end_streaming, stay_rolled
from ..language.memory import load_line, move, store_line, stream_line, zero_line
from ..language.tables import Mutable, Nested, Raw, address, kernel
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


class Stage(NamedTuple):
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
        plan: Stage, to: Raw, source: Raw, rows: int, columns: int, origin: Raw, state: State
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
