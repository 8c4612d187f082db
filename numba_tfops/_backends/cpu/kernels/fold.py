"""Reduce by destination: fold each row's updates in registers, and write the row once."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.combiners import NARROW_SUM_UPDATES
from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._core.recipes import Recipe
from numba_tfops._core.views import Axis

from ..language.cells import cells
from ..language.intrinsics import WORD, call, prefetch, stay_rolled, within
from ..language.memory import (
    integer_loader,
    integer_storer,
    load_byte,
    load_word,
    store_byte,
    store_word,
)
from ..language.tables import Mutable, Raw, Words, address, job_kernel, kernel, stack
from ..language.vectors import sweep
from ..runtime import machine
from ..runtime.compiler import Callee, Function, helper
from ..runtime.machine import LINE
from .group import RUNS, SHUFFLED, STARTS, Layout, first_from
from .locate import MAX_AHEAD, MAX_BLOCK, locate_block, new_offsets, offset_of
from .updates import Updates

STRETCH = 512  # the most columns that are folded at a time
_LIST_WORDS, _CARRY_WORDS = 2 * (MAX_BLOCK + MAX_AHEAD), 1 + 5 * STRETCH  # of scratch space
assert MAX_BLOCK <= NARROW_SUM_UPDATES  # so that only a run of several blocks has a long sum


class Fold(NamedTuple):
    folder: Callee
    long_folder: Callee  # for a run that spans several blocks
    tuples: int
    block: int
    ahead: int  # updates between a prefetch and its use; 0 if they are in cache
    direct: int  # whether the sources can serve as items
    result_item: int
    ddof: int
    layout: Layout
    row_axes: Sequence[Axis]  # the target's indexed axes
    updates: Updates


class Batch(Mutable):
    """Some whole runs, or else one block of a long one."""

    runs: int
    first: int  # the place among all entries of the first that is listed
    end: int
    columns: int
    limit: int  # of a valid item
    scale: int  # from an item to its update's offset
    skipped: int  # what the positions are counted from
    fault: int
    target: int
    updates: int
    weights: int
    fill: int
    carry: int  # the state of a long run, between its blocks


def _chunk_folder(recipe: Recipe, lanes: int) -> Function:
    start, load, store, step, *_, finish = cells(recipe, lanes)
    size, onto = itemsize_of(recipe.source), recipe.onto

    @helper
    def fold_chunk(run: tuple[Fold, Batch, Words, Words, Raw, int, int], column: int) -> None:
        plan, batch, items, positions, to, begin, end = run
        updates, weights, scale = batch.updates, batch.weights, batch.scale
        ahead, weight_step = plan.ahead, plan.updates.weight_step
        limit, skipped = batch.limit, batch.skipped
        state = load(batch.carry, STRETCH, column) if begin < 0 else start(to, column)
        for at in range(max(begin, 0), min(end, batch.end)):
            stay_rolled()
            if ahead:
                soon = updates + items[at + ahead] * scale + column * size
                for line in range(0, lanes * size, LINE):
                    prefetch(soon + line)
                prefetch(soon + lanes * size - 1)
            item, position = items[at], positions[at]
            if not within(item, limit):
                batch.fault = 0
                break
            values, weight = updates + item * scale, weights + position * weight_step
            state = step(state, at - begin, values, weight, column, skipped + position)
        if end > batch.end:
            store(batch.carry, STRETCH, column, state)
        elif end > begin or not onto:
            finish(to, column, state, end - begin, batch.fill, plan.ddof)

    return fold_chunk


@kernel
def fold_runs(*constants: int | str) -> Function:
    recipe = Recipe(*constants)  # type: ignore[arg-type]
    widths = [LINE, 16]
    if recipe.op in ("add", "mean") and not recipe.counts_cells:
        halvings = range(2, 4) if recipe.long else range(1, 5)  # float64 takes twice the registers
        widths += [machine.register_bytes() >> halving for halving in halvings]
    fold_row = sweep(lambda lanes: _chunk_folder(recipe, lanes), recipe.working, widths)

    def run(
        plan: Fold, batch: Batch, places: Words, starts: Words, items: Words, positions: Words
    ) -> int:
        for number in range(batch.runs):
            begin, end = starts[number] - batch.first, starts[number + 1] - batch.first
            to = batch.target + places[number]
            fold_row((plan, batch, items, positions, to, begin, end), batch.columns)
        return NO_FAULT

    return run


_load4, _store4 = integer_loader(4), integer_storer(4)


@helper
def _pick(to: Raw, indices: Raw, size: int, positions: Words, count: int) -> None:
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
    plan: Fold, batch: Batch, groups: Words, sources: Words, counted: Words, scratch: Words
) -> tuple[Words, Words]:
    """The items and the positions of a batch, and of as many more entries as it prefetches."""
    given, first, shuffled = plan.updates, batch.first, groups[SHUFFLED]
    size = min(batch.end + plan.ahead, groups[STARTS + groups[RUNS]] - first)
    positions = groups[plan.layout.positions + first :] if shuffled else counted
    batch.skipped, batch.limit, batch.scale = 0 if shuffled else first, NO_FAULT, given.step
    if not given.index_size:
        return positions, positions
    items, dim = scratch[MAX_BLOCK + MAX_AHEAD :], given.sources.dims[0]
    indices = address(sources) + first * given.index_size
    if shuffled:
        indices = address(scratch)
        _pick(indices, address(sources), given.index_size, positions, size)
    if plan.direct and (shuffled or size == batch.end + plan.ahead):
        batch.limit, batch.scale = dim.size, dim.stride
        return scratch if shuffled else sources[first:], positions
    batch.scale = 1
    locate_block(given.sources, indices, 0, size, items)
    return items, positions


@job_kernel
def fold() -> Function:
    """A unit is an entry of the grouping, and does the runs that start there."""
    new_batch = stack(Batch, 16 * WORD)

    def run(
        plan: Fold,
        target: Raw,
        updates: Raw,
        sources: Words,
        weights: Raw,
        groups: Words,
        fill: Raw,
        start: int,
        stop: int,
        scratch: Annotated[Words, WORD * (_LIST_WORDS + _CARRY_WORDS)],
    ) -> int:
        given, layout, batch = plan.updates, plan.layout, new_batch()
        places, counted = new_offsets(), new_offsets()
        starts, rows, runs = groups[STARTS:], groups[layout.rows :], groups[RUNS]
        number = first_from(starts, runs, start)
        last = first_from(starts, runs, stop) if stop < plan.tuples else runs
        batch.fill, batch.carry, batch.fault = fill, address(scratch[_LIST_WORDS:]), NO_FAULT
        for at in range(min(plan.block, plan.tuples) + plan.ahead):
            counted[at] = at
        positions = items = counted
        while number < last and batch.fault == NO_FAULT:
            begin, most = starts[number], min(last - number, MAX_BLOCK)
            batch.runs = max(first_from(starts[number + 1 :], most, begin + plan.block + 1), 1)
            end, batch.first = starts[number + batch.runs], -1
            folder = plan.long_folder if end - begin > plan.block else plan.folder
            for at in range(batch.runs):
                row = number + at if layout.complete else rows[number + at]
                places[at] = offset_of(plan.row_axes, row)
            for part in range(given.pieces * -(-given.columns // STRETCH)):
                stretch, piece = divmod(part, given.pieces)
                column = stretch * STRETCH
                batch.columns = min(given.columns - column, STRETCH)
                batch.target = (
                    target + offset_of(given.in_target, piece) + column * plan.result_item
                )
                values = (
                    updates + given.low + offset_of(given.in_updates, piece) + column * given.item
                )
                factors = weights + offset_of(given.in_weights, piece) + column * given.weight_item
                for first in range(begin, max(end, begin + 1), plan.block):
                    if first != batch.first:
                        batch.first, batch.end = first, min(end - first, plan.block)
                        items, positions = _list(plan, batch, groups, sources, counted, scratch)
                        for at in range(batch.end if groups[SHUFFLED] and given.weight_step else 0):
                            prefetch(factors + positions[at] * given.weight_step)
                    batch.updates = values + batch.skipped * given.step
                    batch.weights = factors + batch.skipped * given.weight_step
                    call(folder, (plan, batch, places, starts[number:], items, positions))
            number += batch.runs
        return batch.fault

    return run
