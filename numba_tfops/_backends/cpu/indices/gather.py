"""The kernels that gather. As a plain loop:

for position, index in enumerate(indices):
    result[position] = params[index]
"""

from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir

from numba_tfops._codegen.conventions import DOT_LANES, NO_FAULT
from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._core.strides import Axis
from numba_tfops._reductions.casts import part_type

from ..language.intrinsics import (
    WORD,
    Builder,
    Value,
    Vector,
    call,
    choose,
    emits,
    end_streaming,
    prefetch,
    rarely,
    stay_rolled,
    within,
)
from ..language.memory import (
    STREAMED_WIDTH,
    integer_loader,
    load_word,
    mover,
    prefetch_row,
    run_mover,
)
from ..language.tables import (
    Nested,
    Operands,
    Raw,
    Words,
    address,
    job_kernel,
    kernel,
    stack,
)
from ..language.vectors import combiner, emit_shuffle, loader, storer
from ..runtime.compiler import Callee, Function, helper
from .locate import (
    DROPPED,
    MAX_BLOCK,
    SHORT_BLOCK,
    Locator,
    locate_block,
    new_offsets,
    offset_of,
    shifted,
)

ROUND_AHEAD = 2048  # bytes; the least between a line of the params and the one that is prefetched


class Rows(NamedTuple):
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
        plan: Rows, to: Raw, source: Raw, offsets: Words, count: int, size: int, fill: Raw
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
        plan: Rows, result: Raw, params: Raw, fill: Raw, indices: Operands, start: int, stop: int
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


class Cached(NamedTuple):
    """Short rows from params that are in cache, where a prefetch costs as much as the move.

    Along an inner axis, it takes a *round* of the tuples from each line of the params.
    """

    mover: Callee
    index_size: int  # of positions that the mover checks and uses as they are; 0 to locate them
    limit: int  # of such a position
    wrap: int  # what is added to a negative one
    params_low: int
    width: int
    tuples: int  # in a round
    repeats: int  # the rounds that a fault's position counts as one; 0 if there are no rounds
    inner: Axis  # the last axis of the rounds, in the indices and in the params
    in_indices: Sequence[Axis]  # the others
    in_params: Sequence[Axis]
    locator: Locator


@kernel
def gather_cached_rows(width: int) -> Function:
    move, load32 = mover(width), integer_loader(4, signed=True)

    @helper
    def loop(plan: Cached, work: tuple[Raw, Raw, Raw, int, int], index_size: int) -> int:
        (to, params, entries, count, rounds), limit, inner = work, plan.limit, plan.inner
        for number in range(rounds):
            if plan.repeats and index_size and limit <= 8 * count:
                prefetch_row(params + max(inner.source, ROUND_AHEAD), limit * width)
            for at in range(count):
                entry = (
                    load32(entries + 4 * at) if index_size == 4 else load_word(entries + WORD * at)
                )
                if index_size and rarely(not within(entry, limit)):
                    entry += plan.wrap
                    if not within(entry, limit):
                        return number * count + at
                move(to + at * width, params + (entry * width if index_size else entry), 0)
            to, params, entries = to + count * width, params + inner.source, entries + inner.target
        return NO_FAULT

    def run(plan: Cached, to: Raw, params: Raw, entries: Raw, count: int, rounds: int) -> int:
        work = to, params, entries, count, rounds
        if not plan.index_size:  # each of these calls becomes a loop of its own
            return loop(plan, work, 0)
        return loop(plan, work, 4) if plan.index_size == 4 else loop(plan, work, WORD)

    return run


@job_kernel
def gather_cached() -> Function:
    """A unit is a tuple; or a round, if it has those. Located rounds all share one block."""

    def run(
        plan: Cached, result: Raw, params: Raw, fill: Raw, indices: Operands, start: int, stop: int
    ) -> int:
        offsets, inner, is_located = new_offsets(), plan.inner, False
        while start < stop:
            first, count, rounds, source, entries = start, stop - start, 1, params, indices[0]
            if plan.repeats:
                outer, at = divmod(start, inner.size)
                first, count, rounds = 0, plan.tuples, min(stop - start, inner.size - at)
                source += offset_of(plan.in_params, outer) + at * inner.source
                entries += offset_of(plan.in_indices, outer) + at * inner.target
            entries += first * plan.index_size
            if not plan.index_size:
                count = count if plan.repeats else min(count, SHORT_BLOCK)
                entries = address(offsets)
                if not is_located:
                    fault = locate_block(plan.locator, indices, first, count, offsets)[1]
                    if fault != NO_FAULT:
                        return fault
                is_located = plan.repeats > 0
            to = result + start * plan.width * (count if plan.repeats else 1)
            fault = call(plan.mover, (plan, to, source + plan.params_low, entries, count, rounds))
            if fault != NO_FAULT and plan.repeats:
                return (start + fault // count) // plan.repeats * count + fault % count
            if fault != NO_FAULT:
                return start + fault
            start += rounds if plan.repeats else count
        return NO_FAULT

    return run


class Slices(NamedTuple):
    """Long strided rows, each gathered or overwritten by a whole copy job.

    The `table` is the array that is indexed; `rows` is the other.
    """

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

    def run(
        plan: Slices, target: Raw, source: Raw, indices: Operands, start: int, stop: int
    ) -> int:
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


class Products(NamedTuple):
    pieces: int
    columns: int
    ahead: int
    gathers: int  # whether there are sources
    locator: Locator
    sources: Locator


def _run_product(element: str) -> Function:
    size, lanes = itemsize_of(element), ir.VectorType(part_type(element), DOT_LANES)
    load, add, times = (
        loader(element, DOT_LANES),
        *(combiner(x, element, DOT_LANES) for x in ("add", "mul")),
    )
    load_one, add_one, times_one = (
        loader(element, 1),
        *(combiner(x, element, 1) for x in ("add", "mul")),
    )
    zeros, store = emits(Vector(lanes))(lambda builder: lanes(None)), storer(element, 1)

    @emits(Vector(ir.VectorType(lanes.element, 1)))
    def joined(builder: Builder, sums: Value) -> Value:
        while (half := sums.type.count // 2) > 0:
            halves = (emit_shuffle(builder, sums, sums, [*range(x, x + half)]) for x in (0, half))
            sums = builder.fadd(*halves)
        return sums

    @helper
    def product(to: Raw, left: Raw, right: Raw, columns: int, soon: tuple[int, int]) -> None:
        sums, whole = zeros(), (columns & -DOT_LANES) * size
        for at in range(0, whole, DOT_LANES * size):
            stay_rolled()
            prefetch(left + soon[0] + at)
            prefetch(right + soon[1] + at)
            sums = add(sums, times(load(left + at), load(right + at)))
        total = joined(sums)
        for at in range(whole, columns * size, size):
            stay_rolled()
            total = add_one(total, times_one(load_one(left + at), load_one(right + at)))
        store(to, total)

    return product


@job_kernel
def dot(element: str) -> Function:
    """A unit is a position."""
    size, product = itemsize_of(element), _run_product(element)

    def run(
        plan: Products,
        result: Raw,
        left: Raw,
        right: Raw,
        sources: Operands,
        indices: Operands,
        start: int,
        stop: int,
    ) -> int:
        rows, others, pieces, width = new_offsets(), new_offsets(), plan.pieces, plan.columns * size
        for first in range(start, stop, MAX_BLOCK):
            count = min(MAX_BLOCK, stop - first)
            fault = locate_block(plan.locator, indices, first, count, rows)[1]
            if plan.gathers:
                fault = min(fault, locate_block(plan.sources, sources, first, count, others)[1])
            else:
                for at in range(count):
                    others[at] = (first + at) * pieces * width
            if fault != NO_FAULT:
                return fault
            for at in range(count):
                row, other, to = rows[at], others[at], result + (first + at) * pieces * size
                columns = 0 if row == DROPPED or other == DROPPED else plan.columns
                soon = rows[at + plan.ahead] - row, others[at + plan.ahead] - other
                prefetch(right + other + soon[1] + pieces * width - 1)
                for piece in range(pieces):
                    stay_rolled()
                    skipped = piece * width
                    product(
                        to + piece * size,
                        left + row + skipped,
                        right + other + skipped,
                        columns,
                        soon,
                    )
        return NO_FAULT

    return run
