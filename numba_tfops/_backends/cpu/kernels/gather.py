"""The gather kernels. Their operands are the result, params, indices and a run of the fill."""

from typing import NamedTuple

from numba_tfops._backends.strided import NO_FAULT

from ..language.intrinsics import (
    WORD,
    call,
    choose,
    end_streaming,
    operand,
    prefetch,
    record,
    stay_rolled,
)
from ..language.memory import STREAMED_WIDTH, load_word, mover, run_mover, store_word
from ..runtime.compiler import Callee, Function, kernel
from .locate import DROPPED, allocate_offsets, locate_block, offset_of, shifted


class Gather(NamedTuple):
    """The result is `outer positions x per_batch` rows. Each is `pieces` runs of `width` bytes.

    The outer axes of params follow, then the axes of the pieces, then a locator.
    """

    mover: Callee
    block: int
    rows: int
    per_batch: int  # index tuples
    repeats: int  # outer positions that share a batch of indices
    tuples: int
    outer_rank: int
    piece_rank: int
    pieces: int
    width: int
    share: int  # bytes of each run that one unit moves
    source_low: int
    ahead: int  # rows between a prefetch and its use


_read_gather = record(Gather)
_OUTER, _AXIS = WORD * len(Gather._fields), 3 * WORD


@kernel
def gather_runs(width: int) -> Function:
    """Move a run from each offset to consecutive rows."""
    move_fixed, move_run = mover(max(width, 1)), run_mover(width == STREAMED_WIDTH, False)

    def run(job: int, to: int, source: int, offsets: int, count: int, size: int, fill: int) -> int:
        plan = _read_gather(job)
        step, ahead = plan.pieces * plan.width, offsets + WORD * plan.ahead
        for at in range(min(plan.ahead, count)):
            stay_rolled()
            prefetch(source + load_word(offsets + WORD * at))
        for at in range(count):
            offset, soon = load_word(offsets + WORD * at), source + load_word(ahead + WORD * at)
            row = choose(offset == DROPPED, fill, source + offset)
            if width > 0:
                prefetch(soon)
                if width > WORD:  # it may straddle two lines
                    prefetch(soon + width - 1)
                move_fixed(to + at * step, row, size)
            else:
                move_run(to + at * step, row, size, 0, soon)
        if width == STREAMED_WIDTH:
            end_streaming()
        return 0

    return run


@kernel
def gather() -> Function:
    """A unit is one share of one row; all rows' first shares come first."""

    def run(job: int, operands: int, start: int, stop: int) -> int:
        plan, outer_axes = _read_gather(job), job + _OUTER
        piece_axes = outer_axes + _AXIS * plan.outer_rank
        locator = piece_axes + _AXIS * plan.piece_rank
        result, params = operand(operands, 0), operand(operands, 1) + plan.source_low
        indices, fill = operand(operands, 2), operand(operands, 3)
        offsets, located = allocate_offsets(), allocate_offsets()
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
                    first, taken = (
                        batch * plan.per_batch + at,
                        min(plan.per_batch - at, count - filled),
                    )
                    if first < known or first + taken > known_stop:
                        known, known_stop = first, min(first + plan.block, plan.tuples)
                        fault = locate_block(locator, indices, first, known_stop - first, located)[
                            1
                        ]
                        if fault != NO_FAULT:
                            return fault
                    base = offset_of(outer_axes, plan.outer_rank, outer)
                    for number in range(taken):
                        offset = load_word(located + WORD * (first - known + number))
                        store_word(offsets + WORD * (filled + number), shifted(offset, base))
                    filled += taken
                    outer, repeat, at = outer + 1, repeat + 1, 0
                    if repeat == plan.repeats:
                        batch, repeat = batch + 1, 0

            size = min(plan.share, plan.width - column)
            for piece in range(plan.pieces):
                to = result + (row * plan.pieces + piece) * plan.width + column
                source = params + offset_of(piece_axes, plan.piece_rank, piece) + column
                call(plan.mover, (job, to, source, offsets, count, size, fill + column))
            start += count
        return NO_FAULT

    return run
