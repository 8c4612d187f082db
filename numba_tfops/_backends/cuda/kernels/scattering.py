"""Kernels that apply updates to rows that `indexing.locate` has numbered.

Three walks of one rank give addresses: `by_row` in the target, `by_position` in the updates, and
`by_column` in both.
"""

from functools import cache
from typing import Annotated, Any, TypeAlias

from llvmlite import ir
from numba import cuda

from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._reductions.arithmetic import Value
from numba_tfops._reductions.record import Recipe

from ..tuning import BATCH, BLOCK, STAGE
from .addressing import Divisor, divide, steps_type, walker
from .elements import Numbers, split
from .indexing import lower
from .intrinsics import (
    FLAG,
    I1,
    I32,
    I64,
    INT,
    INT32,
    INTS,
    Builder,
    Function,
    Int32s,
    Ints,
    Kernel,
    add_atomically,
    atomic,
    block_count,
    block_index,
    emitted,
    first_item,
    ints,
    least,
    load,
    loader,
    pointer,
    record,
    registers,
    resized,
    shared,
    store,
    sync_block,
    thread_index,
    words,
)
from .reducing import (
    ENDING,
    fetcher,
    inputs_type,
    item_type,
    reducer,
)


def _layout_type(rank: int) -> Any:
    """target, updates, by_row, by_position, by_column."""
    return record(INT, INT, *[steps_type(rank)] * 3)


def _folded_type(rank: int) -> Any:
    """target, updates, weights, by_row, by_column, the weights' by_column, and the inputs."""
    return record(INT, INT, INT, *[steps_type(rank)] * 3, inputs_type(rank))


Grouping: TypeAlias = Annotated[Any, record(INTS, INT, INTS, INTS)]  # entries, shift, totals, runs
Ending: TypeAlias = Annotated[Any, ENDING]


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


def fold(recipe: Recipe, lanes: int, rank: int, index: str, wraps: bool) -> Kernel:
    """A thread folds one column of a short run, in order."""
    walk, fetch = walker(rank), fetcher(recipe, lanes, rank, index, wraps)
    new_data = registers(item_type(recipe, lanes), BATCH)
    begin, step, finish = reducer(recipe, lanes)

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        layout: Annotated[Any, _folded_type(rank)],
        columns: Divisor,
        grouping: Grouping,
        ending: Ending,
    ) -> None:
        target, updates, weights, by_row, by_column, by_weight, inputs = layout
        entries, shift, totals, runs = grouping
        number, column = divide(first_item(1), columns)
        if number >= totals[0]:
            return
        start, end, mask = runs[2 * number], runs[2 * number + 1], (1 << shift) - 1
        (to, offset), weights = walk(column, by_column), weights + walk(column, by_weight)[0]
        place = target + to + walk(entries[start] >> shift, by_row)[0]
        state, data = begin(place), new_data()
        for at in range(start, end, BATCH):
            for turn in range(BATCH):
                position = entries[least(at + turn, end - 1)] & mask
                data[turn] = fetch(updates + offset, weights, inputs, position)
            for turn in range(BATCH):
                if at + turn < end and data[turn][-1]:
                    state = step(state, data[turn], entries[at + turn] & mask)
        finish(place, state, ending)

    return run


def fold_long(recipe: Recipe, rank: int, index: str, wraps: bool) -> Kernel:
    """A block folds `1 << bits` columns of a long run.

    All its threads fetch updates into shared memory, so those that fold wait only on arithmetic.
    """
    walk, fetch, item = walker(rank), fetcher(recipe, 1, rank, index, wraps), item_type(recipe, 1)
    new_data, new_stage = registers(item, BATCH), shared(item, STAGE)
    (begin, step, finish), gathers = reducer(recipe, 1), bool(index)

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        layout: Annotated[Any, _folded_type(rank)],
        bands: Divisor,
        band: Annotated[Any, ints(2)],
        grouping: Grouping,
        ending: Ending,
    ) -> None:
        target, updates, weights, by_row, by_column, by_weight, inputs = layout
        (entries, shift, totals, runs), (bits, columns) = grouping, band
        thread, data, stage, mask = thread_index(), new_data(), new_stage(), (1 << shift) - 1
        job = block_index()
        while job < totals[1] * bands[0]:
            number, first = divide(job, bands)
            start, end = runs[2 * number], runs[2 * number + 1]
            column = (first << bits) + (thread & (1 << bits) - 1)
            folds, column = thread >> bits == 0 and column < columns, least(column, columns - 1)
            (to, offset), factors = walk(column, by_column), weights + walk(column, by_weight)[0]
            place = target + to + walk(entries[start] >> shift, by_row)[0]
            state, at = begin(place), start
            while at < end:
                for turn in range(BATCH):
                    position = entries[least(at + (turn * BLOCK + thread >> bits), end - 1)] & mask
                    data[turn] = fetch(updates + offset, factors, inputs, position)
                sync_block()
                for turn in range(BATCH):
                    stage[turn * BLOCK + thread] = data[turn]
                sync_block()
                staged = least(STAGE >> bits, end - at) if folds else 0
                for line in range(0, staged & -BATCH, BATCH):
                    for turn in range(BATCH):
                        new = stage[(line + turn << bits) + thread]
                        if not gathers or new[-1]:
                            state = step(state, new, entries[at + line + turn] & mask)
                for line in range(staged & -BATCH, staged):
                    new = stage[(line << bits) + thread]
                    if not gathers or new[-1]:
                        state = step(state, new, entries[at + line] & mask)
                at += STAGE >> bits
            if folds:
                finish(place, state, ending)
            job += block_count()

    return run


@cache
def applier(op: str, element: str, lanes: int) -> Function:
    """`(address, words)`, which combines them into memory, in no order. It tells if all is well.

    "update" is a plain store, and "div" only looks for a zero.
    """
    itemsize = itemsize_of(element)

    @emitted(FLAG, INT, words(itemsize * lanes))
    def apply(b: Builder, address: Value, data: list[Value]) -> Value:
        numbers = Numbers(b, element)
        if op == "update":
            store(b, address, itemsize * lanes, data)
        elif op == "div":
            (divisor,) = numbers.scalars(data, lanes)
            return b.icmp_unsigned("!=", divisor, divisor.type(0))
        elif op in ("add", "sub"):
            values = numbers.scalars(data, lanes)
            negate = numbers.builder.fneg if numbers.kind in "fc" else b.neg
            add_atomically(b, address, values if op == "add" else [negate(x) for x in values])
        else:
            # A stale value is a safe filter: a cell only ever moves one way.
            seen = split(b, load(b, address, itemsize * lanes), itemsize, lanes)
            for lane, new in enumerate(numbers.scalars(data, lanes)):
                with b.if_then(
                    b.icmp_unsigned("!=", _merged(numbers, op, seen[lane], new), seen[lane])
                ):
                    _swap_in(b, numbers, op, b.add(address, I64(lane * itemsize)), new)
        return I1(1)

    return apply


def _merged(numbers: Numbers, op: str, bits: Value, new: Value) -> Value:
    return numbers.to_bits(numbers.combine(op, numbers.kind, numbers.from_bits(bits), new))


def _swap_in(b: Builder, numbers: Numbers, op: str, address: Value, new: Value) -> None:
    """Compare and swap the bits of the word that holds a cell, until the cell needs no change."""
    word = I64 if numbers.part_width == 8 else I32
    within = b.and_(address, I64(3))
    cell, shift = pointer(b, b.sub(address, within), word), resized(b, b.mul(within, I64(8)), word)
    first, entry = b.load(cell), b.block
    look, swap, done = (b.append_basic_block(name) for name in ("look", "swap", "done"))
    b.branch(look)

    b.position_at_end(look)
    seen = b.phi(word)
    old = b.trunc(b.lshr(seen, shift), ir.IntType(8 * numbers.part_width))
    change = b.shl(b.zext(b.xor(old, _merged(numbers, op, old, new)), word), shift)
    b.cbranch(b.icmp_unsigned("==", change, word(0)), done, swap)

    b.position_at_end(swap)
    outcome = b.cmpxchg(cell, seen, b.xor(seen, change), "monotonic", "monotonic")
    found = b.extract_value(outcome, 0)
    b.cbranch(b.icmp_unsigned("==", found, seen), done, look)
    seen.add_incoming(first, entry)
    seen.add_incoming(found, swap)
    b.position_at_end(done)
