"""A float32 sum in which a few rows take very many updates. As a plain loop:

    for row, update in zip(indices, updates):
        counts[row] += 1
        if counts[row] <= NARROW_SUM_UPDATES:
            result[row] += update
        else:
            wide.setdefault(row, result[row].astype(float64))[...] += update
    for row in wide:
        result[row] = wide[row]

Each block of updates is sorted into those two kinds without a branch, since skewed indices would
mispredict it. Threads own ranges of rows, as in `scatter`.
"""

from typing import Annotated, NamedTuple

from numba import types

from numba_tfops._codegen.arithmetic import like
from numba_tfops._codegen.casts import F32, F64
from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.combiners import NARROW_SUM_UPDATES

from ..language.intrinsics import WORD, Builder, Value, atomic, call, emits, prefetch
from ..language.memory import integer_loader, integer_storer, load_word, prefetch_row, store_word
from ..language.tables import Raw, Table, Words, job_kernel, kernel
from ..language.vectors import emit_elements, emit_put, sweep
from ..runtime.compiler import Callee, Function, helper
from ..runtime.machine import LINE
from .locate import MAX_AHEAD, MAX_BLOCK, Locator, locate_block, new_offsets
from .parts import Part, keep_owned
from .scatter import Scatter, applier

COUNT_BYTES = 4
# A long row's count is replaced by FIRST_SLOT plus the number of its slot among the float64 sums.
# A slot starts with a line that holds the row's offset, and the slot that its thread took before.
FIRST_SLOT, NO_SLOT = NARROW_SUM_UPDATES + 1, -1
_LIST = MAX_BLOCK + MAX_AHEAD
_AHEAD = 16
_load_count, _store_count = integer_loader(COUNT_BYTES), integer_storer(COUNT_BYTES)
_add = atomic("add")


class LongScatter(NamedTuple):
    wide_applier: Callee
    tuples: int
    row_bytes: int
    slots: int
    slot_bytes: int
    rows: Locator  # which gives row numbers
    scatter: Scatter  # for the appliers


def _widening_step(lanes: int) -> Function:
    @emits(types.void)
    def add(b: Builder, total: Value, update: Value) -> None:
        new = emit_elements(b, update, "float32", lanes)
        old = emit_elements(b, total, "float64", lanes)
        emit_put(b, total, "float64", b.fadd(old, b.fpext(new, like(new, F64))))

    return helper(lambda rows, at: add(rows[0] + 8 * at, rows[1] + 4 * at))


@emits(types.void)
def _narrow(b: Builder, to: Value, total: Value) -> None:
    wide = emit_elements(b, total, "float64", 1)
    emit_put(b, to, "float32", b.fptrunc(wide, like(wide, F32)))


@kernel
def scatter_widening(single: bool) -> Function:
    """Add runs of float32, of a `single` column or of any number, into runs of float64."""
    add_one, add_row = _widening_step(1), sweep(_widening_step, "float64")

    @helper
    def add_run(total: Raw, update: Raw, columns: int, next_total: Raw, next_update: Raw) -> None:
        prefetch_row(next_update, 4 * columns)
        add_row((total, update), columns)

    if single:
        return applier(helper(lambda total, update, columns: add_one((total, update), 0)), 4)
    return applier(add_run)


@job_kernel
def long_scatter() -> Function:
    """A unit is a part. `wide`, `counts` and the number of slots `taken` start as zeros."""
    add_one = _widening_step(1)

    def run(
        plan: LongScatter,
        target: Raw,
        wide: Raw,
        counts: Raw,
        taken: Raw,
        updates: Raw,
        indices: Raw,
        parts: Table[Part],
        start: int,
        stop: int,
        lists: Annotated[Words, 4 * WORD * _LIST],
    ) -> int:
        rows, positions, given = new_offsets(), new_offsets(), plan.scatter
        early, early_positions = lists, lists[_LIST:]
        late, late_positions = lists[2 * _LIST :], lists[3 * _LIST :]
        for number in range(start, stop):
            part, newest = parts[number], NO_SLOT
            for first in range(0, plan.tuples if part.columns else 0, given.block):
                size = min(given.block, plan.tuples - first)
                fault = locate_block(plan.rows, indices, first, size, rows)[1]
                if fault != NO_FAULT:
                    return fault
                size, ready = keep_owned(part, rows, positions, size), newest
                earlies = lates = 0
                for at in range(size):
                    prefetch(counts + rows[at + _AHEAD] * COUNT_BYTES)
                    offset, place = rows[at] * plan.row_bytes, counts + rows[at] * COUNT_BYTES
                    count = _load_count(place)
                    if count == NARROW_SUM_UPDATES:
                        count = FIRST_SLOT + _add(taken, 1)
                        if count >= FIRST_SLOT + plan.slots:
                            return first  # only if another thread is changing the indices
                        slot = (count - FIRST_SLOT) * plan.slot_bytes
                        store_word(wide + slot, offset)
                        store_word(wide + slot + WORD, newest)
                        newest = slot
                    is_early = count < NARROW_SUM_UPDATES
                    _store_count(place, count + is_early)
                    early[earlies], early_positions[earlies] = offset, positions[at]
                    late[lates] = (count - FIRST_SLOT) * plan.slot_bytes + LINE
                    late_positions[lates] = positions[at]
                    earlies += is_early
                    lates += 1 - is_early
                block, columns = updates + first * given.update_step, given.columns
                call(
                    given.applier, (given, target, block, early, early_positions, earlies, columns)
                )
                slot = newest
                while slot != ready:
                    row = target + load_word(wide + slot)
                    for column in range(columns):
                        add_one((wide + slot + LINE, row), column)
                    slot = load_word(wide + slot + WORD)
                call(plan.wide_applier, (given, wide, block, late, late_positions, lates, columns))
            while newest != NO_SLOT:
                row = target + load_word(wide + newest)
                for column in range(given.columns):
                    _narrow(row + 4 * column, wide + newest + LINE + 8 * column)
                newest = load_word(wide + newest + WORD)
        return NO_FAULT

    return run
