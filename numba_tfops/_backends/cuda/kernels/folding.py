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
from numba.cuda.types import int32, uint32

from numba_tfops._reductions.record import Recipe

from ..plans.walks import state_bytes
from ..tuning import BATCH, BLOCK, STAGE, TEAMS
from .addressing import Divisor, divide, steps_type, walker
from .intrinsics import (
    FLAG,
    INT,
    Kernel,
    any_lane,
    block_count,
    emitted,
    first_item,
    from_lane,
    ints,
    least,
    record,
    registers,
    shared,
    syncer,
    thread_index,
)
from .reducing import ENDING, fetcher, finder, inputs_type, item_type, keeper, reducer
from .runs import Grouping, first_from, order_of, position_at

Ending: TypeAlias = Annotated[Any, ENDING]
# For a dense call: the states' address, the number of updates, and the bits of a block's number.
Cut: TypeAlias = Annotated[Any, ints(3)]


def _layout_type(rank: int) -> Any:
    """target, updates, weights, by_row, by_column, the weights' by_column, and the inputs."""
    return record(INT, INT, INT, *[steps_type(rank)] * 3, inputs_type(rank))


def fold(
    recipe: Recipe, lanes: int, group: int, resident: int, rank: int, index: str, wraps: bool
) -> Kernel:
    """A thread folds one column of a short run.

    A `group` of neighbouring threads has the same run. Each finds where a few of the next updates
    lie, and tells the others, since that takes more instructions than the arithmetic does. Spare
    threads repeat the last run or column, and write nothing.
    """
    walk, find = walker(rank), finder(rank, index, wraps)
    fetch, (begin, step, finish) = fetcher(recipe, lanes, bool(index)), reducer(recipe, lanes)
    each, scans, weighs, onto = BATCH // group, recipe.scans, bool(recipe.weighs), recipe.onto
    new_data, new_offsets = registers(item_type(recipe, lanes), BATCH), registers(INT, each)
    # The lanes of a warp stay together while they have anything to exchange.
    anyone = any_lane if group > 1 else emitted(FLAG, FLAG)(lambda b, flag: flag)

    @cuda.jit(launch_bounds=(BLOCK, resident))
    def run(
        layout: Annotated[Any, _layout_type(rank)],
        threads: Divisor,
        columns: int,
        grouping: Grouping,
        ending: Ending,
    ) -> None:
        target, updates, weights, by_row, by_column, by_weight, inputs = layout
        (_, _, totals, runs), order = grouping, order_of(grouping)
        (number, column), listed = divide(first_item(1), threads), totals[0]
        if not anyone(number < listed):
            return
        writes = (number < listed) & (column < columns)
        number, column = least(number, listed - 1), least(column, columns - 1)
        at, end, row = runs[3 * number], runs[3 * number + 1], runs[3 * number + 2]
        if onto:
            writes &= at < end
            if not anyone(writes):
                return
        (to, offset), weights = walk(column, by_column), weights + walk(column, by_weight)[0]
        place = target + to + walk(row, by_row)[0]
        state, data = begin(place), new_data()
        offsets, weight_offsets = new_offsets(), new_offsets()
        member, last = thread_index() & group - 1, end - (end > 0)
        while anyone(at < end):
            for turn in range(each):
                position = position_at(order, least(at + turn * group + member, last))
                offsets[turn], weight_offsets[turn] = find(inputs, position)
            for turn in range(BATCH):
                update, weight = offsets[turn // group], weight_offsets[turn // group]
                if group > 1:
                    finder_lane = thread_index() - member + turn % group
                    update = from_lane(update, finder_lane)
                    weight = from_lane(weight, finder_lane) if weighs else 0
                data[turn] = fetch(updates + offset, weights, (update, weight))
            left = int32(end - at)
            for turn in range(BATCH):
                if int32(turn) < left and data[turn][-1]:
                    position = position_at(order, at + turn)
                    state = step(state, data[turn], position)
                    if scans and writes:
                        finish(weights + walk(position, inputs[1])[0], state, ending)
            at += BATCH
        if writes and not scans:
            finish(place, state, ending)

    return run


def fold_long(recipe: Recipe, team: int, rank: int, index: str, wraps: bool) -> Kernel:
    """A warp or a block folds `1 << bits` columns of a long run, or of one block of a dense call's.

    All its threads fetch updates into shared memory, so those that fold wait only on arithmetic.
    """
    walk, find = walker(rank), finder(rank, index, wraps)
    fetch, item = fetcher(recipe, 1, bool(index)), item_type(recipe, 1)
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
        run_count = totals[listed]
        job = first_item(1) // team
        while job < (run_count << block_bits) * bands[0]:
            number, first = divide(job, bands)
            block = 0
            if in_blocks:  # one block's runs go side by side, since they read the same memory
                block = uint32(number) // uint32(run_count)
                number -= block * run_count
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
                    offsets = find(inputs, position_at(order, entry))
                    data[turn] = fetch(updates + offset, factors, offsets)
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
                save(states + (((number << block_bits) + block) * columns + column) * size, state)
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
