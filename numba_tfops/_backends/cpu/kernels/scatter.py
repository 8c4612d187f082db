"""The scatter kernels."""

from collections.abc import Sequence
from typing import NamedTuple

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._core.views import Axis

from ..language.intrinsics import WORD, call, choose, prefetch, stay_rolled
from ..language.memory import integer_loader, mover, run_mover
from ..language.tables import Bytes, Raw, Table, Words, job_kernel, kernel, stack
from ..language.vectors import far_row_combiner, fixed_row_combiner
from ..runtime.compiler import Callee, Function, helper
from .entry import MAX_THREADS
from .locate import DROPPED, READ_AHEAD, Locator, locate_block, new_offsets, offset_of
from .parts import Part, keep_owned

FIXED_LANES = (1, 2, 3, 4)  # row lengths with a combiner of their own
ANY_LANES = 0
MAX_SLAB = 4096


class Scatter(NamedTuple):
    """A row is `pieces` runs."""

    applier: Callee
    block: int
    slab: int
    tuples: int
    target_low: int
    item: int  # bytes per column
    update_step: int  # from one row of updates to the next; 0 if they repeat
    columns: int
    pieces: int
    ahead: int  # rows between a prefetch and its use
    piece_axes: Sequence[Axis]  # in the target
    locator: Locator


def applier(apply_one: Function, width: int = 0) -> Function:
    """A kernel that applies the update at each position to the run at each offset.

    `apply_one(target, source, columns, next_target, next_source)` prefetches the last two. For
    short runs of a fixed `width` it takes only the first three, and the kernel prefetches.
    """

    def run(
        plan: Scatter,
        target: Raw,
        updates: Raw,
        offsets: Words,
        positions: Words,
        count: int,
        columns: int,
    ) -> int:
        step, ahead = plan.update_step, plan.ahead
        for at in range(min(ahead, count)):
            stay_rolled()
            prefetch(target + offsets[at])
        for at in range(count):
            to, update = target + offsets[at], updates + positions[at] * step
            soon = target + offsets[at + ahead]
            if width == 0:
                apply_one(to, update, columns, soon, updates + positions[at + ahead] * step)
            else:
                prefetch(update + READ_AHEAD)
                if ahead:
                    prefetch(soon)
                if ahead and width > WORD:  # it may straddle two lines
                    prefetch(soon + width - 1)
                apply_one(to, update, columns)
        return NO_FAULT

    return run


@kernel
def scatter_moves(width: int) -> Function:
    """Overwrite runs of any dtype; a column is a byte."""
    return applier(mover(width) if width else run_mover(False, True), width)


@kernel
def scatter_combines(op: str, element: str, lanes: int) -> Function:
    if lanes == ANY_LANES:
        return applier(far_row_combiner(op, element))
    return applier(fixed_row_combiner(op, element, lanes), lanes * itemsize_of(element))


@kernel
def scatter_swapped(op: str, element: str) -> Function:
    """For a target in the other byte order."""
    return applier(far_row_combiner(op, element, True))


@kernel
def find_zeros(element: str) -> Function:
    """In an applier's place: writes nothing, and returns the first position that holds a zero."""
    size = itemsize_of(element)
    load = integer_loader(size)

    def run(
        plan: Scatter,
        target: Raw,
        updates: Raw,
        offsets: Words,
        positions: Words,
        count: int,
        columns: int,
    ) -> int:
        for at in range(count):
            position = positions[at]
            for column in range(columns):
                if load(updates + position * plan.update_step + column * size) == 0:
                    return position
        return NO_FAULT

    return run


@helper
def _apply(
    plan: Scatter,
    part: Part,
    target: Raw,
    updates: Raw,
    offsets: Words,
    positions: Words,
    count: int,
) -> int:
    target += plan.target_low + part.first_column * plan.item
    for piece in range(plan.pieces):
        to = target + offset_of(plan.piece_axes, piece)
        source = updates + (piece * plan.columns + part.first_column) * plan.item
        fault = call(plan.applier, (plan, to, source, offsets, positions, count, part.columns))
        if fault != NO_FAULT:
            return fault
    return NO_FAULT


@job_kernel
def scatter() -> Function:
    """A unit is a part, which scans all indices."""

    def run(
        plan: Scatter,
        target: Raw,
        updates: Raw,
        indices: Raw,
        parts: Table[Part],
        start: int,
        stop: int,
    ) -> int:
        offsets, kept, every = new_offsets(), new_offsets(), new_offsets()
        for at in range(min(plan.block, plan.tuples)):
            every[at] = at
        for number in range(start, stop):
            part, first = parts[number], 0
            while first < plan.tuples and part.columns:
                count = owned = min(plan.block, plan.tuples - first)
                dropped, fault = locate_block(plan.locator, indices, first, count, offsets)
                if fault != NO_FAULT:
                    return fault
                positions = every
                if dropped or part.low > 0 or part.high < NO_FAULT:
                    owned, positions = keep_owned(part, offsets, kept, count), kept
                block = updates + first * plan.update_step
                fault = _apply(plan, part, target, block, offsets, positions, owned)
                if fault != NO_FAULT:
                    return first + fault
                first += count
        return NO_FAULT

    return run


@job_kernel
def partition() -> Function:
    """Sort each slab's updates by owner, stably. A unit is a slab.

    `ends` gets where each owner's entries end in each slab. `bounds` is the number of owners, and
    then each one's lowest offset.
    """
    new_located, new_owners = stack(Words, MAX_SLAB), stack(Bytes, MAX_SLAB)
    new_cursors = stack(Words, MAX_THREADS)

    def run(
        plan: Scatter,
        offsets: Words,
        positions: Words,
        ends: Words,
        indices: Raw,
        bounds: Words,
        start: int,
        stop: int,
    ) -> int:
        owners, lows = bounds[0], bounds[1:]
        located, owner_of, cursors = new_located(), new_owners(), new_cursors()
        for slab in range(start, stop):
            first = slab * plan.slab
            count = max(min(plan.slab, plan.tuples - first), 0)
            fault = locate_block(plan.locator, indices, first, count, located)[1]
            if fault != NO_FAULT:
                return fault
            for owner in range(owners):
                cursors[owner] = 0
            for at in range(count):
                offset, owner, span = located[at], 0, owners
                while span > 1:
                    middle = owner + (span >> 1)
                    owner = choose(lows[middle] <= offset, middle, owner)
                    span -= span >> 1
                owner_of[at] = owner
                cursors[owner] += offset != DROPPED
            end = first
            for owner in range(owners):
                cursors[owner], end = end, end + cursors[owner]
                ends[slab * owners + owner] = end
            for at in range(count):
                offset = located[at]
                if offset != DROPPED:
                    owner = owner_of[at]
                    entry = cursors[owner]
                    cursors[owner] = entry + 1
                    offsets[entry], positions[entry] = offset, first + at
        return NO_FAULT

    return run


@job_kernel
def scatter_partitioned() -> Function:
    """Apply what `partition` has sorted. A unit is a part."""

    def run(
        plan: Scatter,
        target: Raw,
        updates: Raw,
        parts: Table[Part],
        offsets: Words,
        positions: Words,
        ends: Words,
        bounds: Words,
        start: int,
        stop: int,
    ) -> int:
        owners, slabs = bounds[0], (plan.tuples + plan.slab - 1) // plan.slab
        for number in range(start, stop):
            part = parts[number]
            for slab in range(slabs if part.columns else 0):
                at = slab * owners + part.owner
                first = ends[at - 1] if part.owner else slab * plan.slab
                count = ends[at] - first
                _apply(plan, part, target, updates, offsets[first:], positions[first:], count)
        return NO_FAULT

    return run
