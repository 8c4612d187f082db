"""The grouped engine, which finishes one segment at a time. As a plain loop:

    for row, positions in segments:
        state = start()
        for position in positions:
            state = step(state, updates[position])
        result[row] = finish(state)

`fold` keeps that state in registers, so each row is written once. In a dense call, each block has
segments of its own, whose states are written unfinished, for the stream engine to merge.
`ranking` has the kernel for a reduction that needs all the values of a cell at once.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from numba import types

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._core.strides import Axis
from numba_tfops._reductions.arithmetic import Value
from numba_tfops._reductions.casts import I64
from numba_tfops._reductions.record import NARROW_SUM_UPDATES, Recipe

from ..indices.locate import MAX_AHEAD, MAX_BLOCK, locate_block, new_offsets, offset_of
from ..indices.segments import SEGMENTS, SHUFFLED, STARTS, SegmentLayout, first_from
from ..language.intrinsics import (
    WORD,
    Builder,
    call,
    emit_loop,
    emit_prefetch,
    emits,
    prefetch,
)
from ..language.memory import (
    integer_loader,
    integer_storer,
    load_byte,
    load_word,
    store_byte,
    store_word,
)
from ..language.tables import (
    Fields,
    Mutable,
    Raw,
    Words,
    address,
    emit_word,
    job_kernel,
    kernel,
    stack,
)
from ..language.vectors import emit_sweep
from ..runtime import machine
from ..runtime.compiler import Callee, Function, helper
from ..runtime.machine import LINE
from .cells import Carried, Columns, Updates, piece_offsets

STRETCH = 512  # the most columns that are folded at a time
MAX_CELL_BYTES = 128
_LIST_WORDS = 2 * (MAX_BLOCK + MAX_AHEAD)
_SCRATCH_BYTES = WORD * (_LIST_WORDS + 1) + MAX_CELL_BYTES * STRETCH
assert MAX_BLOCK <= NARROW_SUM_UPDATES  # so that only a segment of several blocks has a long sum


class Grouped(NamedTuple):
    folder: Callee
    long_folder: Callee  # for a segment that spans several blocks
    tuples: int
    bands: int  # that `fold` cuts each segment's columns into
    block: int
    ahead: int  # updates between a prefetch and its use; 0 if they are in cache
    sources_as_given: int  # whether they need no locator
    result_item: int  # 0 if states are written, whose fields differ in size
    ddof: int
    layout: SegmentLayout
    row_axes: Sequence[Axis]  # the target's indexed axes
    updates: Updates


class Batch(Mutable):
    """Some whole segments, or else one block of a long one.

    An *entry* is a place in the segments' list of positions. Its *item* tells where its update is.
    """

    segments: int
    first: int  # the first entry that is listed
    listed: int  # how many are
    first_column: int
    columns: int
    limit: int  # of a valid item
    scale: int  # from an item to its update's offset
    skipped: int  # what the listed positions are counted from
    fault: int
    target: int
    updates: int
    weights: int
    fill: int
    carry: int  # the state of a long segment, between its blocks


def _segment_folder(recipe: Recipe) -> Function:
    """`fold(plan, batch, (items, positions), to, begin, end)` gives whether an item was invalid.

    The segment's entries are counted from the first that is listed, and may reach beyond the list.
    """
    widths, size = [LINE, 16], itemsize_of(recipe.source)
    if recipe.reduction.sums and not recipe.counts_cells:
        is_wide = recipe.long or recipe.wide  # float64 takes twice the registers
        halvings = range(2, 4) if is_wide else range(1, 5)
        widths += [machine.register_bytes() >> halving for halving in halvings]
    assert recipe.cell_bytes <= MAX_CELL_BYTES

    @emits(types.boolean)
    def fold_segment(
        b: Builder, job: Value, work: Value, lists: Value, to: Value, begin: Value, end: Value
    ) -> Value:
        plan, batch, failed = Fields(b, Grouped, job), Fields(b, Batch, work), Carried(b, [I64(0)])
        items, positions = b.extract_value(lists, 0), b.extract_value(lists, 1)

        def prefetch_update(cells: Columns, update: Value) -> None:
            start = cells.place(update, recipe.source)
            for byte in (*range(0, cells.lanes * size, LINE), cells.lanes * size - 1):
                emit_prefetch(b, b.add(start, I64(byte)))

        def fold_columns(lanes: int, column: Value) -> None:
            cells, listed, ahead = Columns(b, recipe, lanes, column), batch.listed, plan.ahead
            updates, scale, limit = batch.updates, batch.scale, batch.limit
            weights, weight_step = batch.weights, Fields(b, Updates, plan.updates).weight_step
            skipped, resumes = batch.skipped, cells.compare("<", begin, 0)
            goes_on = b.icmp_signed(">", end, listed)
            state = Carried(b, cells.start())
            with b.if_else(resumes) as (carried, fresh):
                with carried:
                    state.set(cells.load(batch.carry, I64(STRETCH)))
                with fresh:
                    state.set(cells.read_target(to) if recipe.onto else cells.start())
            after = b.append_basic_block()
            with emit_loop(
                b, b.select(resumes, I64(0), begin), b.select(goes_on, listed, end)
            ) as at:
                with b.if_then(cells.compare("!=", ahead, 0)):
                    later = emit_word(b, items, b.add(at, ahead))
                    prefetch_update(cells, b.add(updates, b.mul(later, scale)))
                item, position = emit_word(b, items, at), emit_word(b, positions, at)
                with b.if_then(b.icmp_unsigned(">=", item, limit), likely=False):
                    failed.set([I64(1)])
                    b.branch(after)
                weight = b.add(weights, b.mul(position, weight_step))
                value = cells.read_update(b.add(updates, b.mul(item, scale)), weight)
                state.set(
                    cells.step(state.get(), b.sub(at, begin), value, b.add(skipped, position))
                )
                if recipe.scans:
                    fill = Fields(b, Updates, plan.updates).fill
                    cells.write_so_far(weight, state.get(), b.sub(at, begin), fill)
            b.branch(after)
            b.position_at_end(after)
            count = b.sub(end, begin)
            with b.if_else(goes_on) as (carries, finishes):
                with carries:
                    cells.store(batch.carry, I64(STRETCH), state.get())
                with finishes:
                    if recipe.in_blocks:
                        whole = Columns(b, recipe, lanes, b.add(batch.first_column, column))
                        columns = Fields(b, Updates, plan.updates).columns
                        whole.store_counted(to, columns, state.get(), count)
                    elif not recipe.scans:
                        cells.write_result(to, state.get(), count, batch.fill, plan.ddof)

        emit_sweep(b, batch.columns, recipe.working, fold_columns, widths)
        return b.icmp_signed("!=", failed.get()[0], I64(0))

    return fold_segment


@kernel
def fold_batch(*constants: int | str) -> Function:
    fold_segment = _segment_folder(Recipe.of(constants))

    def run(
        plan: Grouped, batch: Batch, places: Words, starts: Words, items: Words, positions: Words
    ) -> int:
        for number in range(batch.segments):
            begin, end = starts[number] - batch.first, starts[number + 1] - batch.first
            to = batch.target + places[number]
            if fold_segment(plan, batch, (items, positions), to, begin, end):
                batch.fault = 0
        return NO_FAULT

    return run


_load4, _store4 = integer_loader(4), integer_storer(4)
_new_word = stack(Words, 1)


@helper
def _copy_indices(to: Raw, indices: Raw, size: int, positions: Words, count: int) -> None:
    """Copy the indices at `positions`."""
    if size == WORD:
        for at in range(count):
            store_word(to + WORD * at, load_word(indices + WORD * positions[at]))
    elif size == 4:
        for at in range(count):
            _store4(to + 4 * at, _load4(indices + 4 * positions[at]))
    else:
        for byte in range(count * size):
            store_byte(to + byte, load_byte(indices + size * positions[byte // size] + byte % size))


@helper
def _list(
    plan: Grouped, batch: Batch, groups: Words, sources: Words, counted: Words, scratch: Words
) -> tuple[Words, Words]:
    """The items and the positions of a batch, and of as many more entries as it prefetches."""
    given, first, shuffled = plan.updates, batch.first, groups[SHUFFLED]
    size = min(batch.listed + plan.ahead, groups[STARTS + groups[SEGMENTS]] - first)
    positions = groups[plan.layout.positions + first :] if shuffled else counted
    batch.skipped, batch.limit, batch.scale = 0 if shuffled else first, NO_FAULT, given.step
    if not given.source_size:
        return positions, positions
    items, dim, indices = scratch[MAX_BLOCK + MAX_AHEAD :], given.sources.dims[0], _new_word()
    indices[0] = address(scratch) if shuffled else address(sources) + first * given.source_size
    if shuffled:
        _copy_indices(indices[0], address(sources), given.source_size, positions, size)
    if plan.sources_as_given and (shuffled or size == batch.listed + plan.ahead):
        batch.limit, batch.scale = dim.size, dim.stride
        return scratch if shuffled else sources[first:], positions
    batch.scale = 1
    locate_block(given.sources, indices, 0, size, items)
    return items, positions


@helper
def segments_of(plan: Grouped, groups: Words, start: int, stop: int) -> tuple[int, int]:
    """The range of the segments that start among some entries. The last entry takes the rest."""
    starts, segments = groups[STARTS:], groups[SEGMENTS]
    last = first_from(starts, segments, stop) if stop < plan.tuples else segments
    return first_from(starts, segments, start), last


@helper
def row_offset(plan: Grouped, groups: Words, segment: int) -> int:
    row = segment if plan.layout.complete else groups[plan.layout.rows + segment]
    return offset_of(plan.row_axes, row)


@job_kernel
def fold() -> Function:
    """A unit is one band of an entry, and does that band of the segments that start there."""
    new_batch = stack(Batch, WORD * len(Batch.__annotations__))

    def run(
        plan: Grouped,
        target: Raw,
        updates: Raw,
        weights: Raw,
        groups: Words,
        fill: Raw,
        sources: Words,
        start: int,
        stop: int,
        scratch: Annotated[Words, _SCRATCH_BYTES],
    ) -> int:
        given, batch, places, counted = plan.updates, new_batch(), new_offsets(), new_offsets()
        starts, parts = groups[STARTS:], given.pieces * -(-given.columns // STRETCH)
        batch.fill, batch.carry, batch.fault = fill, address(scratch[_LIST_WORDS:]), NO_FAULT
        for at in range(min(plan.block, plan.tuples) + plan.ahead):
            counted[at] = at
        positions = items = counted
        number = last = band = 0
        while batch.fault == NO_FAULT and (number < last or start < stop):
            if number == last:
                band, entry = divmod(start, plan.tuples)
                number, last = segments_of(plan, groups, entry, entry + stop - start)
                start += plan.tuples - entry
                continue
            begin, most = starts[number], min(last - number, MAX_BLOCK)
            batch.segments = max(first_from(starts[number + 1 :], most, begin + plan.block + 1), 1)
            end, batch.first = starts[number + batch.segments], -1
            folder = plan.long_folder if end - begin > plan.block else plan.folder
            for at in range(batch.segments):
                places[at] = row_offset(plan, groups, number + at)
            for part in range(parts * band // plan.bands, parts * (band + 1) // plan.bands):
                stretch, piece = divmod(part, given.pieces)
                column, (to, values, factors, _) = stretch * STRETCH, piece_offsets(given, piece)
                batch.first_column, batch.columns = column, min(given.columns - column, STRETCH)
                batch.target = target + to + column * plan.result_item
                values += updates + given.low + column * given.item
                factors += weights + column * given.weight_item
                for first in range(begin, max(end, begin + 1), plan.block):
                    if first != batch.first:
                        batch.first, batch.listed = first, min(end - first, plan.block)
                        items, positions = _list(plan, batch, groups, sources, counted, scratch)
                        for at in range(
                            batch.listed if groups[SHUFFLED] and given.weight_step else 0
                        ):
                            prefetch(factors + positions[at] * given.weight_step)
                    batch.updates = values + batch.skipped * given.step
                    batch.weights = factors + batch.skipped * given.weight_step
                    call(folder, (plan, batch, places, starts[number:], items, positions))
            number += batch.segments
        return batch.fault

    return run
