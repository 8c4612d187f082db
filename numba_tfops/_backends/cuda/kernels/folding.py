"""Kernels that take each run's updates in order. As a plain loop, for one column:

    for start, end, row in runs:
        state = begin()
        for position in positions[start:end]:
            state = step(state, updates[position])
        result[row] = finish(state)

A scan finishes after each step instead, and writes that where the position's weight would be.
"""

from typing import Annotated, Any, TypeAlias

from numba import cuda

from numba_tfops._reductions.record import Recipe

from ..plans.walks import state_bytes
from ..tuning import BATCH, BLOCK, STAGE, TEAMS
from .addressing import Divisor, divide, steps_type, walker
from .intrinsics import (
    INT,
    Kernel,
    block_count,
    first_item,
    ints,
    least,
    record,
    registers,
    shared,
    syncer,
    thread_index,
)
from .reducing import ENDING, fetcher, inputs_type, item_type, keeper, reducer
from .runs import Grouping, first_from, order_of, position_at

Ending: TypeAlias = Annotated[Any, ENDING]
# For a dense call: the states' address, the number of updates, and the bits of a block's number.
Cut: TypeAlias = Annotated[Any, ints(3)]


def _layout_type(rank: int) -> Any:
    """target, updates, weights, by_row, by_column, the weights' by_column, and the inputs."""
    return record(INT, INT, INT, *[steps_type(rank)] * 3, inputs_type(rank))


def fold(recipe: Recipe, lanes: int, rank: int, index: str, wraps: bool) -> Kernel:
    """A thread folds one column of a short run."""
    walk, fetch = walker(rank), fetcher(recipe, lanes, rank, index, wraps)
    new_data = registers(item_type(recipe, lanes), BATCH)
    (begin, step, finish), scans = reducer(recipe, lanes), recipe.scans

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        layout: Annotated[Any, _layout_type(rank)],
        columns: Divisor,
        grouping: Grouping,
        ending: Ending,
    ) -> None:
        target, updates, weights, by_row, by_column, by_weight, inputs = layout
        _, _, totals, runs = grouping
        number, column = divide(first_item(1), columns)
        if number >= totals[0]:
            return
        start, end, order = runs[3 * number], runs[3 * number + 1], order_of(grouping)
        (to, offset), weights = walk(column, by_column), weights + walk(column, by_weight)[0]
        place = target + to + walk(runs[3 * number + 2], by_row)[0]
        state, data = begin(place), new_data()
        for at in range(start, end, BATCH):
            for turn in range(BATCH):
                position = position_at(order, least(at + turn, end - 1))
                data[turn] = fetch(updates + offset, weights, inputs, position)
            for turn in range(BATCH):
                if at + turn < end and data[turn][-1]:
                    position = position_at(order, at + turn)
                    state = step(state, data[turn], position)
                    if scans:
                        finish(weights + walk(position, inputs[1])[0], state, ending)
        if not scans:
            finish(place, state, ending)

    return run


def fold_long(recipe: Recipe, team: int, rank: int, index: str, wraps: bool) -> Kernel:
    """A warp or a block folds `1 << bits` columns of a long run, or of one block of a dense call's.

    All its threads fetch updates into shared memory, so those that fold wait only on arithmetic.
    """
    walk, fetch, item = walker(rank), fetcher(recipe, 1, rank, index, wraps), item_type(recipe, 1)
    new_data, new_stage, sync = registers(item, BATCH), shared(item, STAGE), syncer(team)
    (begin, step, finish), gathers, listed = reducer(recipe, 1), bool(index), TEAMS.index(team)
    scans = recipe.scans
    in_blocks = recipe.in_blocks
    save = keeper(recipe).save
    size = state_bytes(recipe)

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        layout: Annotated[Any, _layout_type(rank)],
        bands: Divisor,
        band: Annotated[Any, ints(2)],
        grouping: Grouping,
        ending: Ending,
        cut: Cut,
    ) -> None:
        target, updates, weights, by_row, by_column, by_weight, inputs = layout
        (_, _, totals, runs), (bits, columns), (states, count, block_bits) = grouping, band, cut
        member, data, stage = thread_index() & team - 1, new_data(), new_stage()
        own, order = (thread_index() - member) * BATCH + member, order_of(grouping)
        job = first_item(1) // team
        while job < (totals[listed] << block_bits) * bands[0]:
            piece, first = divide(job, bands)
            number, block = piece >> block_bits, piece & (1 << block_bits) - 1
            at, end = runs[3 * number], runs[3 * number + 1]
            if in_blocks:
                at = first_from(order, at, end, count * block >> block_bits)
                end = first_from(order, at, end, count * (block + 1) >> block_bits)
            column = (first << bits) + (member & (1 << bits) - 1)
            folds, column = member >> bits == 0 and column < columns, least(column, columns - 1)
            (to, offset), factors = walk(column, by_column), weights + walk(column, by_weight)[0]
            place = target + to + walk(runs[3 * number + 2], by_row)[0]
            state = begin(place)
            while at < end:
                for turn in range(BATCH):
                    entry = least(at + (turn * team + member >> bits), end - 1)
                    data[turn] = fetch(updates + offset, factors, inputs, position_at(order, entry))
                sync()
                for turn in range(BATCH):
                    stage[turn * team + own] = data[turn]
                sync()
                staged = least(team * BATCH >> bits, end - at) if folds else 0
                batched = 0 if scans else staged & -BATCH
                for line in range(0, batched, BATCH):
                    for turn in range(BATCH):
                        new = stage[(line + turn << bits) + own]
                        if not gathers or new[-1]:
                            state = step(state, new, position_at(order, at + line + turn))
                for line in range(batched, staged):
                    new, position = stage[(line << bits) + own], position_at(order, at + line)
                    if not gathers or new[-1]:
                        state = step(state, new, position)
                    if scans:
                        finish(factors + walk(position, inputs[1])[0], state, ending)
                at += team * BATCH >> bits
            if folds and in_blocks:
                save(states + (piece * columns + column) * size, state)
            elif folds and not scans:
                finish(place, state, ending)
            job += block_count() * (BLOCK // team)

    return run


def merge_blocks(recipe: Recipe, rank: int) -> Kernel:
    """A thread merges, in order, the states that `fold_long` saved for one cell."""
    walk, finish, (_, restore, merge) = walker(rank), reducer(recipe, 1).finish, keeper(recipe)
    size = state_bytes(recipe)

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        target: int,
        by_row: Annotated[Any, steps_type(rank)],
        by_column: Annotated[Any, steps_type(rank)],
        columns: Divisor,
        grouping: Grouping,
        ending: Ending,
        cut: Cut,
    ) -> None:
        (_, _, totals, runs), (states, _, block_bits) = grouping, cut
        number, column = divide(first_item(1), columns)
        if number >= totals[1] + totals[2]:  # a dense call has all its runs in one of these lists
            return
        states += ((number << block_bits) * columns[0] + column) * size
        state = restore(states)
        for block in range(1, 1 << block_bits):
            state = merge(state, restore(states + block * columns[0] * size))
        place = target + walk(column, by_column)[0] + walk(runs[3 * number + 2], by_row)[0]
        finish(place, state, ending)

    return run
