"""Kernels that copy, fill and apply a formula."""

from functools import cache
from typing import Annotated, Any, TypeAlias

from numba import cuda

from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._reductions.arithmetic import Value
from numba_tfops._reductions.elementwise import Formula

from ..plans.copy import Tile
from ..tuning import BLOCK, VECTOR, WARP, unroll
from .addressing import Divisor, divide, steps_type, walker
from .elements import evaluator, join, split
from .intrinsics import (
    I64,
    INT,
    VOID,
    Builder,
    Function,
    Ints,
    Kernel,
    block_index,
    emitted,
    first_item,
    ints,
    least,
    load,
    loader,
    registers,
    shared,
    store,
    storer,
    sync_block,
    thread_index,
    words,
)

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


def _tile_access(tile: Tile) -> tuple[Function, Function]:
    """A tile's loads, whose bytes are rearranged in registers, and its stores."""
    grain = min(tile.unit, 4)

    @emitted(words(tile.width), INT)
    def read(b: Builder, address: Value) -> Value:
        pieces: dict[int, Value] = {}
        for offset, width in tile.loads:
            data = split(b, load(b, b.add(address, I64(offset)), width), grain, width // grain)
            pieces.update(zip(range(offset, offset + width, grain), data, strict=True))
        return join(b, [pieces[at + x] for at in tile.picks for x in range(0, tile.unit, grain)])

    @emitted(VOID, INT, words(tile.width))
    def write(b: Builder, address: Value, data: list[Value]) -> None:
        for at in range(0, tile.width, tile.store):
            part = data[at // 4 :][: len(words(tile.store))]
            store(b, b.add(address, I64(at)), tile.store, part)

    return read, write


def copy(rank: int, tile: Tile) -> Kernel:
    walk, (read, write), turns = walker(rank), _tile_access(tile), unroll(tile.width)
    new_data, new_places = registers(words(tile.width), turns), registers(INT, turns)

    @cuda.jit(launch_bounds=BLOCK)
    def run(target: int, source: int, count: int, steps: Annotated[Any, steps_type(rank)]) -> None:
        first, data, places = first_item(turns), new_data(), new_places()
        for turn in range(turns):  # items past the end repeat the last, so no load is in a branch
            places[turn], offset = walk(least(first + turn * BLOCK, count - 1), steps)
            data[turn] = read(source + offset)
        for turn in range(turns):
            if first + turn * BLOCK < count:
                write(target + places[turn], data[turn])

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


def evaluate(formula: Formula, rank: int) -> Kernel:
    """`steps` lead through the target and the first operand, and `by_others` through the rest."""
    given, walk = itemsize_of(formula.operands[0]), walker(rank)
    read, write, turns = loader(given), storer(itemsize_of(formula.result)), unroll(given)
    convert = evaluator(formula)
    new_data, new_places = registers(words(given), turns), registers(INT, turns)

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        arrays: Annotated[Any, ints(4)],
        count: int,
        steps: Annotated[Any, steps_type(rank)],
        by_others: Annotated[Any, steps_type(rank)],
        checks: int,
        fault: Ints,
    ) -> None:
        target, source, second, third = arrays
        first, data, places = first_item(turns), new_data(), new_places()
        for turn in range(turns):
            places[turn], at = walk(least(first + turn * BLOCK, count - 1), steps)
            data[turn] = read(source + at)
        for turn in range(turns):
            if first + turn * BLOCK < count:
                in_second, in_third = walk(first + turn * BLOCK, by_others)
                value, fits = convert(data[turn], second + in_second, third + in_third)
                write(target + places[turn], value)
                if checks and not fits:
                    fault[0] = 0

    return run
