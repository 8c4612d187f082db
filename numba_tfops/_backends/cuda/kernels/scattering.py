"""Kernels that apply updates to rows that `indexing.locate` has numbered.

Three walks of one rank give addresses: `by_row` in the target, `by_position` in the updates, and
`by_column` in both.
"""

from typing import Annotated, Any, TypeAlias

from numba import cuda

from numba_tfops._core.dtypes import itemsize_of

from ..tuning import BATCH, BLOCK, STAGE
from .addressing import Divisor, divide, steps_type, walker
from .combiners import applier, long_reducer, reducer
from .indexing import lower
from .intrinsics import (
    INT,
    INT32,
    INTS,
    Int32s,
    Ints,
    Kernel,
    atomic,
    block_count,
    block_index,
    first_item,
    ints,
    least,
    loader,
    record,
    registers,
    shared,
    sync_block,
    thread_index,
    words,
)


def _layout_type(rank: int) -> Any:
    """target, updates, by_row, by_position, by_column."""
    return record(INT, INT, *[steps_type(rank)] * 3)


# entries, shift, totals, runs, and whether the target's old values are left out
Grouping: TypeAlias = Annotated[Any, record(INTS, INT, INTS, INTS, INT)]


def claim() -> Kernel:
    """Leave in the zeroed `claims` the last position that names each row."""
    raise_to = atomic("max", INT32)

    @cuda.jit(launch_bounds=BLOCK)
    def run(keys: Int32s, count: int, rows: int, claims: Int32s) -> None:
        position = count - 1 - first_item(1)  # last first, so that most see they have lost
        if position >= 0 and keys[position] < rows and claims[keys[position]] < position:
            raise_to(claims, keys[position], position)

    return run


def spread(op: str, element: str, lanes: int, rank: int) -> Kernel:
    """Apply the updates in no order. If `claimed`, only the one that holds its row's claim."""
    walk, apply = walker(rank), applier(op, element, lanes)
    read = loader(itemsize_of(element) * lanes)

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        layout: Annotated[Any, _layout_type(rank)],
        columns: Divisor,
        keys: Int32s,
        count: int,
        rows: int,
        claimed: int,
        claims: Int32s,
        fault: Ints,
    ) -> None:
        target, updates, by_row, by_position, by_column = layout
        position, column = divide(first_item(1), columns)
        if position >= count:
            return
        row = keys[position]
        if row < rows and not (claimed and claims[row] != position):
            to, offset = walk(column, by_column)
            value = read(updates + offset + walk(position, by_position)[0])
            if not apply(target + to + walk(row, by_row)[0], value):
                lower(fault, 0, position)

    return run


def fold(op: str, element: str, lanes: int, rank: int) -> Kernel:
    """A thread folds one column of a short run, in order."""
    width = itemsize_of(element) * lanes
    walk, read, new_data = walker(rank), loader(width), registers(words(width), BATCH)
    empty, begin, step, _, finish = reducer(op, element, lanes)

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        layout: Annotated[Any, _layout_type(rank)], columns: Divisor, grouping: Grouping
    ) -> None:
        target, updates, by_row, by_position, by_column = layout
        entries, shift, totals, runs, fresh = grouping
        number, column = divide(first_item(1), columns)
        if number >= totals[0]:
            return
        start, end, mask = runs[2 * number], runs[2 * number + 1], (1 << shift) - 1
        to, offset = walk(column, by_column)
        place = target + to + walk(entries[start] >> shift, by_row)[0]
        state, data = empty() if fresh else begin(read(place)), new_data()
        for at in range(start, end, BATCH):
            for turn in range(BATCH):
                position = entries[least(at + turn, end - 1)] & mask
                data[turn] = read(updates + offset + walk(position, by_position)[0])
            for turn in range(BATCH):
                if at + turn < end:
                    state = step(state, data[turn], at + turn)
        finish(place, state, end - start, entries, mask)

    return run


def fold_long(op: str, element: str, rank: int) -> Kernel:
    """A block folds `1 << bits` columns of a long run.

    All its threads fetch updates into shared memory, so those that fold wait only on arithmetic.
    """
    width = itemsize_of(element)
    walk, read = walker(rank), loader(width)
    new_data, new_stage = registers(words(width), BATCH), shared(words(width), STAGE)
    empty, begin, step, _, finish = long_reducer(op, element)

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        layout: Annotated[Any, _layout_type(rank)],
        bands: Divisor,
        band: Annotated[Any, ints(2)],
        grouping: Grouping,
    ) -> None:
        target, updates, by_row, by_position, by_column = layout
        (entries, shift, totals, runs, fresh), (bits, columns) = grouping, band
        thread, data, stage, mask = thread_index(), new_data(), new_stage(), (1 << shift) - 1
        job = block_index()
        while job < totals[1] * bands[0]:
            number, first = divide(job, bands)
            start, end = runs[2 * number], runs[2 * number + 1]
            column = (first << bits) + (thread & (1 << bits) - 1)
            folds = thread >> bits == 0 and column < columns
            to, offset = walk(least(column, columns - 1), by_column)
            place = target + to + walk(entries[start] >> shift, by_row)[0]
            state, at = empty() if fresh or not folds else begin(read(place)), start
            while at < end:
                for turn in range(BATCH):
                    position = entries[least(at + (turn * BLOCK + thread >> bits), end - 1)] & mask
                    data[turn] = read(updates + offset + walk(position, by_position)[0])
                sync_block()
                for turn in range(BATCH):
                    stage[turn * BLOCK + thread] = data[turn]
                sync_block()
                staged = least(STAGE >> bits, end - at) if folds else 0
                for line in range(0, staged & -BATCH, BATCH):
                    for turn in range(BATCH):
                        state = step(state, stage[(line + turn << bits) + thread], at + line + turn)
                for line in range(staged & -BATCH, staged):
                    state = step(state, stage[(line << bits) + thread], at + line)
                at += STAGE >> bits
            if folds:
                finish(place, state, end - start, entries, mask)
            job += block_count()

    return run
