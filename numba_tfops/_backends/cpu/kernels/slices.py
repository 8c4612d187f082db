"""Gather or overwrite long strided rows, each by a whole copy job."""

from typing import NamedTuple

from numba_tfops._codegen.conventions import NO_FAULT

from ..language.intrinsics import call
from ..language.tables import Nested, Raw, Words, job_kernel, stack
from ..runtime.compiler import Callee, Function
from .locate import DROPPED, Locator, locate_block


class Slices(NamedTuple):
    """The `table` is the array that is indexed; `rows` is the other."""

    copier: Callee
    pieces: int  # the units of one copy
    by_rows: int  # whether a unit is a piece of one row; if not, it is that piece of every row
    tuples: int
    row_step: int
    table_low: int
    copy: Nested  # the copier's own record
    locator: Locator


@job_kernel
def slices(gathers: bool) -> Function:
    new_words = stack(Words, 3)

    def run(plan: Slices, target: Raw, source: Raw, indices: Raw, start: int, stop: int) -> int:
        operands, pieces = new_words(), plan.pieces
        first, end = (start // pieces, -(-stop // pieces)) if plan.by_rows else (0, plan.tuples)
        for position in range(first, end):
            fault = locate_block(plan.locator, indices, position, 1, operands[2:])[1]
            if fault != NO_FAULT:
                return fault
            if operands[2] != DROPPED:
                cell, row = plan.table_low + operands[2], position * plan.row_step
                operands[0] = target + (row if gathers else cell)
                operands[1] = source + (cell if gathers else row)
                done = position * pieces * plan.by_rows
                share = max(start - done, 0), min(stop - done, pieces)
                call(plan.copier, (plan.copy, operands, *share))
        return NO_FAULT

    return run
