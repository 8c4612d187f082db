"""The gather kernels."""

from collections.abc import Sequence
from typing import NamedTuple

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.views import Axis

from ..language.intrinsics import WORD, call, choose, end_streaming, prefetch, stay_rolled
from ..language.memory import STREAMED_WIDTH, mover, run_mover
from ..language.tables import Raw, Words, job_kernel, kernel
from ..runtime.compiler import Callee, Function
from .locate import DROPPED, Locator, locate_block, new_offsets, offset_of, shifted


class Gather(NamedTuple):
    """The result is `outer positions x per_batch` rows. Each is `pieces` runs of `width` bytes."""

    mover: Callee
    block: int
    rows: int
    per_batch: int  # index tuples
    repeats: int  # outer positions that share a batch of indices
    tuples: int
    pieces: int
    width: int
    share: int  # bytes of each run that one unit moves
    source_low: int
    ahead: int  # rows between a prefetch and its use
    outer_axes: Sequence[Axis]  # of params
    piece_axes: Sequence[Axis]
    locator: Locator


@kernel
def gather_runs(width: int) -> Function:
    """Move a run from each offset to consecutive rows."""
    move_fixed, move_run = mover(max(width, 1)), run_mover(width == STREAMED_WIDTH, False)

    def run(
        plan: Gather, to: Raw, source: Raw, offsets: Words, count: int, size: int, fill: Raw
    ) -> int:
        step, ahead = plan.pieces * plan.width, offsets[plan.ahead :]
        for at in range(min(plan.ahead, count)):
            stay_rolled()
            prefetch(source + offsets[at])
        for at in range(count):
            offset, soon = offsets[at], source + ahead[at]
            row = choose(offset == DROPPED, fill, source + offset)
            if width > 0:
                prefetch(soon)
                if width > WORD:  # it may straddle two lines
                    prefetch(soon + width - 1)
                move_fixed(to, row, size)
            else:
                move_run(to, row, size, 0, soon)
            to += step
        if width == STREAMED_WIDTH:
            end_streaming()
        return 0

    return run


@job_kernel
def gather() -> Function:
    """A unit is one share of one row; all rows' first shares come first. `fill` is one run."""

    def run(
        plan: Gather, result: Raw, params: Raw, indices: Raw, fill: Raw, start: int, stop: int
    ) -> int:
        locator, params = plan.locator, params + plan.source_low
        offsets, located = new_offsets(), new_offsets()
        known = known_stop = 0  # the tuples whose offsets `located` holds

        while start < stop:
            column, row = start // plan.rows * plan.share, start % plan.rows
            count = min(plan.block, stop - start, plan.rows - row)
            if plan.per_batch == plan.rows:
                fault = locate_block(locator, indices, row, count, offsets)[1]
                if fault != NO_FAULT:
                    return fault
            else:
                outer, at = row // plan.per_batch, row % plan.per_batch
                batch, repeat = outer // plan.repeats, outer % plan.repeats
                filled = 0
                while filled < count:
                    first = batch * plan.per_batch + at
                    taken = min(plan.per_batch - at, count - filled)
                    if first < known or first + taken > known_stop:
                        known, known_stop = first, min(first + plan.block, plan.tuples)
                        _, fault = locate_block(
                            locator, indices, first, known_stop - first, located
                        )
                        if fault != NO_FAULT:
                            return fault
                    base = offset_of(plan.outer_axes, outer)
                    for number in range(taken):
                        offsets[filled + number] = shifted(located[first - known + number], base)
                    filled += taken
                    outer, repeat, at = outer + 1, repeat + 1, 0
                    if repeat == plan.repeats:
                        batch, repeat = batch + 1, 0

            size = min(plan.share, plan.width - column)
            for piece in range(plan.pieces):
                to = result + (row * plan.pieces + piece) * plan.width + column
                source = params + offset_of(plan.piece_axes, piece) + column
                call(plan.mover, (plan, to, source, offsets, count, size, fill + column))
            start += count
        return NO_FAULT

    return run
