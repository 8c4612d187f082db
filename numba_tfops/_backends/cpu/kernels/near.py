"""Gather and scatter of short rows in an array that is in cache.

There, a prefetch or a second pass over the indices costs as much as the work. So these loops
check as they go, and need no locator at all for signed positions along one axis.
"""

from typing import NamedTuple

from numba_tfops._backends.builder import NO_FAULT

from ..language.intrinsics import WORD, call, within
from ..language.memory import integer_loader, mover
from ..language.tables import Raw, address, job_kernel, kernel
from ..language.vectors import fixed_row_combiner
from ..runtime.compiler import Callee, Function
from .locate import MAX_BLOCK, Locator, locate_block, new_offsets


class Near(NamedTuple):
    """The `table` is the array that is indexed; `rows` is the other."""

    loop: Callee
    direct: int  # the bytes in an index if they serve as they are; if 0, a block is located first
    limit: int  # of a valid index or offset
    scale: int  # from either to bytes
    table_low: int
    row_step: int
    tuples: int
    repeat_step: int  # in the table, between the rounds of a gather along an inner axis
    locator: Locator


_load32, _load64 = integer_loader(4, signed=True), integer_loader(WORD)


def _loop(apply_one: Function, gathers: bool) -> Function:
    def run(plan: Near, table: Raw, rows: Raw, entries: Raw, count: int, rounds: int) -> int:
        narrow = plan.direct == 4  # LLVM makes a loop for each case
        for _ in range(rounds):
            for at in range(count):
                entry = _load32(entries + 4 * at) if narrow else _load64(entries + WORD * at)
                if not within(entry, plan.limit):
                    return at
                if gathers:
                    apply_one(rows, table + entry * plan.scale, 0)
                else:
                    apply_one(table + entry * plan.scale, rows, 0)
                rows += plan.row_step
            table += plan.repeat_step
        return NO_FAULT

    return run


@kernel
def near_moves(width: int, gathers: bool) -> Function:
    return _loop(mover(width), gathers)


@kernel
def near_combines(op: str, element: str) -> Function:
    """For rows of one element."""
    return _loop(fixed_row_combiner(op, element, 1), False)


@job_kernel
def near(gathers: bool) -> Function:
    """All the indices must be valid.

    A unit is a tuple; or, if the job has a `repeat_step`, a round over all of them.
    """

    def run(plan: Near, target: Raw, source: Raw, indices: Raw, start: int, stop: int) -> int:
        table, rows = (source, target) if gathers else (target, source)
        table, offsets, rounds = table + plan.table_low, new_offsets(), 1
        if plan.repeat_step:  # the plan has made sure that the tuples fit one block
            table += start * plan.repeat_step
            rows += start * plan.tuples * plan.row_step
            rounds, start, stop = stop - start, 0, plan.tuples
        while start < stop:
            count, entries = stop - start, indices + start * plan.direct
            if not plan.direct:
                count, entries = min(count, MAX_BLOCK), address(offsets)
                locate_block(plan.locator, indices, start, count, offsets)
            first = rows + start * plan.row_step
            fault = call(plan.loop, (plan, table, first, entries, count, rounds))
            if fault != NO_FAULT:
                return start + fault
            start += count
        return NO_FAULT

    return run
