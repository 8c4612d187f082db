"""Kernels that copy, fill and apply a formula."""

from functools import cache, partial
from typing import Annotated, Any, TypeAlias

from numba import cuda

from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._reductions.arithmetic import Value
from numba_tfops._reductions.elementwise import Formula

from ..plans.copy import Tile
from ..tuning import BLOCK, TABLE_PIECE, VECTOR, WARP, formula_turns, unroll
from .addressing import Divisor, divide, emit_walk, steps_type, walker
from .elements import emit_formula, join, split
from .intrinsics import (
    FLAG,
    I1,
    I32,
    I64,
    INT,
    INTS,
    VOID,
    Builder,
    Function,
    Ints,
    Kernel,
    block_index,
    emit_shared,
    emit_sync,
    emitted,
    first_item,
    ints,
    least,
    load,
    loader,
    record,
    registers,
    shared,
    store,
    storer,
    sync_block,
    thread_index,
    words,
)
from .searching import first_at_least, word

PATTERN = ints(2)  # a value, repeated to 16 bytes
Pattern: TypeAlias = Annotated[Any, PATTERN]


@cache
def pattern_reader(width: int) -> Function:
    """`(pattern, offset)`: the `width` bytes at that offset, if the pattern repeats for ever."""

    @emitted(words(width), PATTERN, INT)
    def read(b: Builder, pattern: list[Value], offset: Value) -> Value:
        if width == VECTOR:
            return join(b, pattern)
        half = b.select(b.icmp_unsigned("==", b.and_(offset, I64(8)), I64(0)), *pattern)
        return join(b, [b.lshr(half, b.mul(b.and_(offset, I64(7)), I64(8)))])[: len(words(width))]

    return read


def _read_tile(b: Builder, tile: Tile, address: Value) -> list[Value]:
    """Its loads' bytes are rearranged in registers."""
    grain = min(tile.unit, 4)
    pieces: dict[int, Value] = {}
    for offset, width in tile.loads:
        data = split(b, load(b, b.add(address, I64(offset)), width), grain, width // grain)
        pieces.update(zip(range(offset, offset + width, grain), data, strict=True))
    return join(b, [pieces[at + x] for at in tile.picks for x in range(0, tile.unit, grain)])


def _store_by_warp(b: Builder, item: Value, exists: Value, place: Value, data: list[Value]) -> None:
    """A tile of several vectors. Through shared memory, neighbouring threads store neighbouring
    vectors, since a GPU writes half a sector slowly."""
    size, thread, lane = len(data) // 4, b.and_(item, I64(BLOCK - 1)), b.and_(item, I64(WARP - 1))
    places, vectors = emit_shared(b, INT, BLOCK), emit_shared(b, words(VECTOR), BLOCK * size)

    def word_of(vector: Value, at: int) -> Value:
        return b.gep(vectors, [vector, I32(at)])

    b.store(b.select(exists, place, I64(0)), b.gep(places, [thread]))
    for at, value in enumerate(data):
        b.store(value, word_of(b.add(b.mul(thread, I64(size)), I64(at // 4)), at % 4))
    emit_sync(b, WARP)
    for turn in range(size):
        vector = b.add(b.mul(b.sub(thread, lane), I64(size)), b.add(lane, I64(turn * WARP)))
        start = b.load(b.gep(places, [b.udiv(vector, I64(size))]))
        with b.if_then(b.icmp_unsigned("!=", start, I64(0))):
            address = b.add(start, b.mul(b.urem(vector, I64(size)), I64(VECTOR)))
            store(b, address, VECTOR, [b.load(word_of(vector, at)) for at in range(4)])


def _emit_copy(b: Builder, tile: Tile, first: Value, region: list[Value]) -> None:
    """A thread's tiles. A `region` is the target, the source, the tiles' number and the steps."""
    (target, source, count, *steps), loaded = region, []
    for turn in range(unroll(tile.width)):
        item = b.add(first, I64(turn * BLOCK))
        exists = b.icmp_signed("<", item, count)
        # Items past the end repeat the last, so that no load is in a branch.
        to, at = emit_walk(b, b.select(exists, item, b.sub(count, I64(1))), steps)
        loaded.append((exists, b.add(target, to), _read_tile(b, tile, b.add(source, at))))
    if tile.width > tile.store == VECTOR:
        return _store_by_warp(b, first, *loaded[0])
    for exists, place, data in loaded:
        with b.if_then(exists):
            for at in range(0, tile.width, tile.store):
                part = data[at // 4 :][: len(words(tile.store))]
                store(b, b.add(place, I64(at)), tile.store, part)


def copy(rank: int, tile: Tile) -> Kernel:
    region_type, turns = ints(3 + len(steps_type(rank))), unroll(tile.width)
    move = emitted(VOID, INT, region_type)(lambda b, *values: _emit_copy(b, tile, *values))

    @cuda.jit(launch_bounds=BLOCK)
    def run(region: Annotated[Any, region_type]) -> None:
        move(first_item(turns), region)

    return run


def copy_many(rank: int, tile: Tile) -> Kernel:
    """The `table` has the block at which each region ends, after a 0, and then the regions."""
    size, turns = 3 + len(steps_type(rank)), unroll(tile.width)

    @emitted(VOID, INT, INTS, INT)
    def move(b: Builder, first: Value, table: Value, start: Value) -> None:
        _emit_copy(b, tile, first, [word(b, table, b.add(start, I64(at))) for at in range(size)])

    @cuda.jit(launch_bounds=BLOCK)
    def run(table: Ints, regions: int) -> None:
        number = first_at_least(table, regions + 1, block_index() + 1) - 1
        if number < regions:
            first = first_item(turns) - table[number] * BLOCK * turns
            move(first, table, regions + 1 + number * size)

    return run


def transpose(rank: int, unit: int) -> Kernel:
    """A block moves one square through shared memory, so that both sides coalesce."""
    walk, read, write = walker(rank), loader(unit), storer(unit)
    pitch, turns = WARP + 1, WARP * WARP // BLOCK  # the padding avoids bank conflicts
    new_square, new_data = shared(words(unit), WARP * pitch), registers(words(unit), turns)

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        target: int,
        source: int,
        sizes: Annotated[Any, ints(3)],
        strides: Annotated[Any, ints(3)],
        across: Divisor,
        down: Divisor,
        steps: Annotated[Any, steps_type(rank)],
    ) -> None:
        (blocks, height, width), (target_row, source_row, source_column) = sizes, strides
        if block_index() >= blocks:
            return
        rest, left = divide(block_index(), across)
        batch, top = divide(rest, down)
        target_start, source_start = walk(batch, steps)
        lane, line = thread_index() & WARP - 1, thread_index() // WARP * turns
        square, data = new_square(), new_data()
        source += source_start + least(top * WARP + lane, height - 1) * source_row
        for turn in range(turns):
            data[turn] = read(source + least(left * WARP + line + turn, width - 1) * source_column)
        for turn in range(turns):
            square[(line + turn) * pitch + lane] = data[turn]
        sync_block()
        column = left * WARP + lane
        for turn in range(turns):
            row = top * WARP + line + turn
            if row < height and column < width:
                place = target + target_start + row * target_row + column * unit
                write(place, square[lane * pitch + line + turn])

    return run


def fill() -> Kernel:
    """A thread takes an aligned vector, or the bytes of one that lie in the range."""
    vector_of, byte_of = pattern_reader(VECTOR), pattern_reader(1)
    write_vector, write_byte = storer(VECTOR), storer(1)

    @cuda.jit(launch_bounds=BLOCK)
    def run(start: int, end: int, pattern: Pattern) -> None:
        address = (start & -VECTOR) + first_item(1) * VECTOR
        if start <= address and address + VECTOR <= end:
            write_vector(address, vector_of(pattern, 0))
        else:
            for at in range(address, least(address + VECTOR, end)):
                if at >= start:
                    write_byte(at, byte_of(pattern, at))

    return run


def store_words() -> Kernel:
    """A piece of a table, from the kernel's arguments."""

    @emitted(INT, ints(TABLE_PIECE), INT)
    def pick(b: Builder, given: list[Value], number: Value) -> Value:
        """Without a branch: a loop over arguments is a switch, which took 20 µs on an H100."""
        for bit in range(TABLE_PIECE.bit_length() - 1):
            is_odd = b.trunc(b.lshr(number, I64(bit)), I1)
            given = list(map(partial(b.select, is_odd), given[1::2], given[::2]))
        return given[0]

    @cuda.jit(launch_bounds=BLOCK)
    def run(table: Ints, given: Annotated[Any, ints(TABLE_PIECE)]) -> None:
        if thread_index() < TABLE_PIECE:
            table[thread_index()] = pick(given, thread_index())

    return run


def evaluate(formula: Formula, rank: int) -> Kernel:
    """`steps` lead through the target and the first operand, and `by_others` through the rest.

    `turns` has, for each element that a thread takes, its offset in each of the four arrays.
    """
    given, walk = itemsize_of(formula.operands[0]), walker(rank)
    turns_type = record(*[ints(4)] * formula_turns(given))

    @emitted(FLAG, ints(4), turns_type)
    def convert(b: Builder, arrays: list[Value], turns: list[list[Value]]) -> Value:
        """Tells whether they all fit."""
        places, all_fit = [list(map(b.add, arrays, turn)) for turn in turns], I1(1)
        loaded = [load(b, source, given) for _, source, *_ in places]
        for (target, _, *others), data in zip(places, loaded, strict=True):
            result, fits = emit_formula(b, formula, data, others)
            store(b, target, itemsize_of(formula.result), result)
            all_fit = b.and_(all_fit, fits)
        return all_fit

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        arrays: Annotated[Any, ints(4)],
        count: int,
        steps: Annotated[Any, steps_type(rank)],
        by_others: Annotated[Any, steps_type(rank)],
        turns: Annotated[Any, turns_type],
        checks: int,
        fault: Ints,
    ) -> None:
        (target, source, second, third), item = arrays, first_item(1)
        if item < count:
            (to, at), (in_second, in_third) = walk(item, steps), walk(item, by_others)
            places = target + to, source + at, second + in_second, third + in_third
            if not convert(places, turns) and checks:
                fault[0] = 0

    return run
