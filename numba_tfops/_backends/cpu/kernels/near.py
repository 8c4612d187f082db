"""Gather and scatter of short rows in an array that is in cache.

There, a prefetch or a second pass over the indices costs as much as the work. So these loops
check as they go, and need no locator at all for signed positions among adjacent rows.
"""

from typing import NamedTuple

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.dtypes import itemsize_of

from ..language.intrinsics import WORD, call, within
from ..language.memory import integer_loader, mover
from ..language.tables import Raw, address, job_kernel, kernel
from ..language.vectors import fixed_row_combiner
from ..runtime.compiler import Callee, Function, helper
from .locate import SHORT_BLOCK, Locator, locate_block, new_offsets


class Near(NamedTuple):
    """The `table` is the array that is indexed; `rows` is the other."""

    loop: Callee
    direct: int  # the bytes in an index if they serve as they are; if 0, a block is located first
    limit: int  # of such an index
    table_low: int
    row_step: int
    tuples: int
    repeat_step: int  # in the table, between the rounds of a gather along an inner axis
    locator: Locator


_load32, _load64 = integer_loader(4, signed=True), integer_loader(WORD)


def _loop(apply_one: Function, width: int, gathers: bool) -> Function:
    @helper
    def loop(plan: Near, work: tuple[Raw, Raw, Raw, int, int], direct: int) -> int:
        table, rows, entries, count, rounds = work
        step, limit = width if gathers else plan.row_step, plan.limit
        for _ in range(rounds):
            for at in range(count):
                entry = _load32(entries + 4 * at) if direct == 4 else _load64(entries + WORD * at)
                if direct and not within(entry, limit):
                    return at
                row = table + (entry * width if direct else entry)
                if gathers:
                    apply_one(rows + at * step, row, 0)
                else:
                    apply_one(row, rows + at * step, 0)
            table, rows = table + plan.repeat_step, rows + count * step
        return NO_FAULT

    def run(plan: Near, table: Raw, rows: Raw, entries: Raw, count: int, rounds: int) -> int:
        work = table, rows, entries, count, rounds if gathers else 1
        if not plan.direct:  # each call becomes a loop of its own
            return loop(plan, work, 0)
        return loop(plan, work, 4) if plan.direct == 4 else loop(plan, work, WORD)

    return run


@kernel
def near_moves(width: int, gathers: bool) -> Function:
    return _loop(mover(width), width, gathers)


@kernel
def near_combines(op: str, element: str, lanes: int) -> Function:
    return _loop(fixed_row_combiner(op, element, lanes), lanes * itemsize_of(element), False)


@job_kernel
def near(gathers: bool) -> Function:
    """A unit is a tuple; or, if the job has a `repeat_step`, a round over all of them."""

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
                count = count if plan.repeat_step else min(count, SHORT_BLOCK)
                entries = address(offsets)
                fault = locate_block(plan.locator, indices, start, count, offsets)[1]
                if fault != NO_FAULT:
                    return fault
            first = rows + start * plan.row_step
            fault = call(plan.loop, (plan, table, first, entries, count, rounds))
            if fault != NO_FAULT:
                return start + fault
            start += count
        return NO_FAULT

    return run
