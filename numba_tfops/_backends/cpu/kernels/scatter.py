"""The scatter kernels.

Work is split into parts, each a range of destinations and a range of columns. One thread does a
part, in index order, so the result is a serial loop's however the parts are cut.
"""

from typing import NamedTuple

from numba_tfops._backends.strided import NO_FAULT
from numba_tfops._core.dtypes import itemsize_of

from ..language.checked import scratch
from ..language.intrinsics import WORD, call, choose, operand, prefetch, record, stay_rolled, within
from ..language.memory import (
    integer_loader,
    load_byte,
    load_word,
    mover,
    run_mover,
    store_byte,
    store_word,
)
from ..language.vectors import far_row_combiner, fixed_row_combiner
from ..runtime.compiler import Callee, Function, helper, kernel
from .entry import MAX_THREADS
from .locate import DROPPED, allocate_offsets, locate_block, offset_of

FIXED_LANES = (1, 2, 3, 4)  # row lengths with a combiner of their own
ANY_LANES = 0
MAX_SLAB = 4096


class Scatter(NamedTuple):
    """A row is `pieces` runs. The axes of the pieces in the target follow, then a locator."""

    applier: Callee
    block: int
    slab: int
    tuples: int
    target_low: int
    target_item: int  # bytes per column; they differ where halves go into float32
    update_item: int
    update_step: int  # from one row of updates to the next; 0 if they repeat
    columns: int
    piece_rank: int
    pieces: int
    ahead: int  # rows between a prefetch and its use


class Part(NamedTuple):
    low: int  # of the offsets that it owns
    high: int
    first_column: int
    columns: int
    owner: int  # its place among the distinct ranges of offsets


_read_scatter, _read_part = record(Scatter), record(Part)
_PIECES, _AXIS, _PART = WORD * len(Scatter._fields), 3 * WORD, WORD * len(Part._fields)


def _applier(apply_one: Function) -> Function:
    """A kernel that applies the update at each position to the run at each offset.

    `apply_one(target, source, columns, next_target, next_source)` prefetches the last two.
    """

    def run(
        job: int, target: int, updates: int, offsets: int, positions: int, count: int, columns: int
    ) -> int:
        plan = _read_scatter(job)
        for at in range(min(plan.ahead, count)):
            stay_rolled()
            prefetch(target + load_word(offsets + WORD * at))
        for at in range(count):
            now, soon = WORD * at, WORD * (at + plan.ahead)
            apply_one(
                target + load_word(offsets + now),
                updates + load_word(positions + now) * plan.update_step,
                columns,
                target + load_word(offsets + soon),
                updates + load_word(positions + soon) * plan.update_step,
            )
        return NO_FAULT

    return run


def _narrow_applier(apply_fixed: Function, width: int) -> Function:
    """For short rows, whose updates lie so close that the hardware prefetches them."""

    @helper
    def apply_one(target: int, source: int, columns: int, next_target: int, _: int) -> None:
        prefetch(next_target)
        if width > WORD:  # it may straddle two lines
            prefetch(next_target + width - 1)
        apply_fixed(target, source, columns)

    return _applier(apply_one)


@kernel
def scatter_moves(width: int) -> Function:
    """Overwrite runs of any dtype; a column is a byte."""
    return _narrow_applier(mover(width), width) if width else _applier(run_mover(False, True))


@kernel
def scatter_combines(op: str, into: str, element: str, lanes: int) -> Function:
    if lanes == ANY_LANES:
        return _applier(far_row_combiner(op, into, element))
    return _narrow_applier(fixed_row_combiner(op, into, element, lanes), lanes * itemsize_of(into))


@kernel
def find_zeros(element: str) -> Function:
    """In an applier's place: writes nothing, and returns the first position that holds a zero."""
    size = itemsize_of(element)
    load = integer_loader(size)

    def run(
        job: int, target: int, updates: int, offsets: int, positions: int, count: int, columns: int
    ) -> int:
        step = _read_scatter(job).update_step
        for at in range(count):
            position = load_word(positions + WORD * at)
            for column in range(columns):
                if load(updates + position * step + column * size) == 0:
                    return position
        return NO_FAULT

    return run


@helper
def _locator(job: int) -> int:
    return job + _PIECES + _AXIS * _read_scatter(job).piece_rank


@helper
def _apply(
    job: int, part: Part, target: int, updates: int, offsets: int, positions: int, count: int
) -> int:
    plan = _read_scatter(job)
    target += plan.target_low + part.first_column * plan.target_item
    for piece in range(plan.pieces):
        to = target + offset_of(job + _PIECES, plan.piece_rank, piece)
        source = updates + (piece * plan.columns + part.first_column) * plan.update_item
        fault = call(plan.applier, (job, to, source, offsets, positions, count, part.columns))
        if fault != NO_FAULT:
            return fault
    return NO_FAULT


@kernel
def scatter() -> Function:
    """A unit is a part, which scans all indices. Operands: target, updates, indices, parts."""

    def run(job: int, operands: int, start: int, stop: int) -> int:
        plan = _read_scatter(job)
        target, indices = operand(operands, 0), operand(operands, 2)
        offsets, kept, every = allocate_offsets(), allocate_offsets(), allocate_offsets()
        for at in range(min(plan.block, plan.tuples)):
            store_word(every + WORD * at, at)
        for number in range(start, stop):
            part = _read_part(operand(operands, 3) + _PART * number)
            first = 0
            while first < plan.tuples:
                count = owned = min(plan.block, plan.tuples - first)
                dropped, fault = locate_block(_locator(job), indices, first, count, offsets)
                if fault != NO_FAULT:
                    return fault
                positions = every
                if dropped or part.low > 0 or part.high < NO_FAULT:
                    owned, positions = 0, kept
                    for at in range(count):  # no branch: the next entry overwrites one not owned
                        offset = load_word(offsets + WORD * at)
                        store_word(offsets + WORD * owned, offset)
                        store_word(kept + WORD * owned, at)
                        owned += within(offset - part.low, part.high - part.low)
                updates = operand(operands, 1) + first * plan.update_step
                fault = _apply(job, part, target, updates, offsets, positions, owned)
                if fault != NO_FAULT:
                    return first + fault
                first += count
        return NO_FAULT

    return run


@kernel
def sample() -> Function:
    """Locate indices from all over. Operands: the offsets (after their number), indices."""

    def run(job: int, operands: int, start: int, stop: int) -> int:
        count, offsets = _read_scatter(job).tuples, operand(operands, 0)
        samples = load_word(offsets)
        for at in range(samples):
            # Jittered, so that no period in the indices lines up with the samples.
            jitter = (at * 0x9E3779B1 >> 8) % (count // samples + 1)
            position = min(count * at // samples + jitter, count - 1)
            locate_block(_locator(job), operand(operands, 1), position, 1, offsets + WORD * at)
        return NO_FAULT

    return run


@kernel
def partition() -> Function:
    """Sort each slab's updates by owner, stably. A unit is a slab.

    Operands: offsets, positions, where each owner's entries end in each slab, indices, and the
    number of owners followed by each one's lowest offset.
    """
    allocate_located, allocate_owners = scratch(WORD * MAX_SLAB), scratch(MAX_SLAB)
    allocate_cursors = scratch(WORD * MAX_THREADS)

    def run(job: int, operands: int, start: int, stop: int) -> int:
        plan, lows = _read_scatter(job), operand(operands, 4) + WORD
        offsets, positions = operand(operands, 0), operand(operands, 1)
        owners = load_word(lows - WORD)
        located, owner_of, cursors = allocate_located(), allocate_owners(), allocate_cursors()
        for slab in range(start, stop):
            first = slab * plan.slab
            count = min(plan.slab, plan.tuples - first)
            fault = locate_block(_locator(job), operand(operands, 3), first, count, located)[1]
            if fault != NO_FAULT:
                return fault
            for owner in range(owners):
                store_word(cursors + WORD * owner, 0)
            for at in range(count):
                offset, owner, span = load_word(located + WORD * at), 0, owners
                while span > 1:
                    middle = owner + (span >> 1)
                    owner = choose(load_word(lows + WORD * middle) <= offset, middle, owner)
                    span -= span >> 1
                store_byte(owner_of + at, owner)
                cursor = cursors + WORD * owner
                store_word(cursor, load_word(cursor) + (offset != DROPPED))
            end = first
            for owner in range(owners):
                size = load_word(cursors + WORD * owner)
                store_word(cursors + WORD * owner, end)
                end += size
                store_word(operand(operands, 2) + WORD * (slab * owners + owner), end)
            for at in range(count):
                offset = load_word(located + WORD * at)
                if offset != DROPPED:
                    cursor = cursors + WORD * load_byte(owner_of + at)
                    entry = load_word(cursor)
                    store_word(cursor, entry + 1)
                    store_word(offsets + WORD * entry, offset)
                    store_word(positions + WORD * entry, first + at)
        return NO_FAULT

    return run


@kernel
def scatter_partitioned() -> Function:
    """A unit is a part. Operands: target, updates, parts, and `partition`'s three and last."""

    def run(job: int, operands: int, start: int, stop: int) -> int:
        plan, owners = _read_scatter(job), load_word(operand(operands, 6))
        target, updates = operand(operands, 0), operand(operands, 1)
        offsets, positions = operand(operands, 3), operand(operands, 4)
        for number in range(start, stop):
            part = _read_part(operand(operands, 2) + _PART * number)
            for slab in range((plan.tuples + plan.slab - 1) // plan.slab):
                end = operand(operands, 5) + WORD * (slab * owners + part.owner)
                first = load_word(end - WORD) if part.owner else slab * plan.slab
                at, count = WORD * first, load_word(end) - first
                _apply(job, part, target, updates, offsets + at, positions + at, count)
        return NO_FAULT

    return run
