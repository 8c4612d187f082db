"""The loop nest of a strided copy. Its operands are the target and the source."""

from typing import NamedTuple

from numba_tfops._backends.strided import NO_FAULT
from numba_tfops._core.arguments import MAX_RANK
from numba_tfops._core.views import Axis

from ..language.checked import scratch
from ..language.intrinsics import WORD, call, end_streaming, operand, record
from ..language.memory import load_word, store_word
from ..runtime.compiler import Callee, Function, kernel
from .stage import NEXT_SOURCE, NEXT_TARGET, STATE_BYTES

MAX_UNROLLED_RANK = 8
ANY_RANK = -1

# How the target is written.
DIRECT = 0
UNCACHED = 1  # the block kernel streams long runs by itself
STAGED = 2  # it is contiguous, and goes through a stage
PADDED = 3  # likewise, with zeros in the gaps between the elements


class Walk(NamedTuple):
    """`rank` axes follow, the last two counting tiles, and then the block kernel's own job."""

    block: Callee
    rank: int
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


_read_walk, _read_axis = record(Walk), record(Axis)
_AXES, _AXIS = WORD * len(Walk._fields), WORD * len(Axis._fields)
_allocate_counters, _allocate_state = scratch(WORD * (MAX_RANK + 1)), scratch(STATE_BYTES)


@kernel
def walk(fixed_rank: int) -> Function:
    """Copy tile after tile. A unit is a tile."""

    def run(job: int, operands: int, start: int, stop: int) -> int:
        plan, axes = _read_walk(job), job + _AXES
        rank = plan.rank if fixed_rank == ANY_RANK else fixed_rank
        counters, state, tile = _allocate_counters(), _allocate_state(), axes + _AXIS * rank
        base, origin = operand(operands, 0), operand(operands, 1)
        target, source = base + plan.target_start, origin + plan.source_start
        rest = start
        for number in range(rank - 1, -1, -1):
            axis = _read_axis(axes + _AXIS * number)
            rest, count = divmod(rest, axis.size)
            store_word(counters + WORD * number, axis.size - 1 - count)  # steps left
            target += count * axis.target
            source += count * axis.source
        first = base if plan.mode == PADDED and start == 0 else target
        store_word(state, first)
        store_word(state + WORD, first)

        for _ in range(start, stop):
            rows, columns = plan.last_rows, plan.last_columns
            if rank > 1 and load_word(counters + WORD * (rank - 2)):
                rows = plan.rows
            if rank > 0 and load_word(counters + WORD * (rank - 1)):
                columns = plan.columns
            to, at = target, source
            for number in range(rank - 1, -1, -1):
                axis = _read_axis(axes + _AXIS * number)
                left = load_word(counters + WORD * number)
                steps = 1 if left else 1 - axis.size
                store_word(counters + WORD * number, left - steps)
                target += steps * axis.target
                source += steps * axis.source
                if left:
                    break
            store_word(
                state + NEXT_TARGET, (target - to) * plan.prefetches if plan.mode == DIRECT else 0
            )
            store_word(state + NEXT_SOURCE, (source - at) * plan.prefetches)
            call(plan.block, (tile, to, at, rows, columns, origin, state))

        if plan.mode == UNCACHED:
            end_streaming()
        elif plan.mode != DIRECT:  # padding reaches up to the next unit's first element
            end = base + plan.target_end if stop == plan.units else target
            call(plan.block, (tile, end, source, 0, 0, origin, state))
        return NO_FAULT

    return run
