"""Kernels that copy one tile: `block(tile, target, source, rows, columns, origin, state)`.

`origin` is the address of the source array's first element. As they copy, kernels prefetch the
same place in the next tile, whose distance is in `state`; only transposes gain nothing by it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..language.intrinsics import (
    I8,
    Builder,
    Value,
    Vector,
    emit_call,
    emits,
    prefetch,
    stay_rolled,
)
from ..language.memory import (
    bytes_loader,
    bytes_storer,
    load_byte,
    mover,
    prefetch_row,
    run_mover,
    store_byte,
    vector_loader,
)
from ..language.tables import Raw, address, kernel
from ..language.vectors import emit_shuffle
from ..runtime import machine
from ..runtime.compiler import Function, helper
from ..runtime.machine import LINE
from .walk import State

VECTOR = 16  # bytes that one shuffle picks from, and gives
SPLAT = 32  # bytes that one store repeats an element over
MAX_WINDOWS = 4
NO_PICK = 128
_BYTES = ir.VectorType(I8, VECTOR)
_load_vector, _store_vector = bytes_loader(VECTOR), bytes_storer(VECTOR)


class Tile(NamedTuple):
    """A tile's steps in bytes, and the bytes in one of its elements."""

    row_target: int
    row_source: int
    column_target: int
    column_source: int
    width: int


class Shuffle(NamedTuple):
    tile: Tile
    group: int  # columns per shuffle
    window_start: int  # from a group's first source byte
    source_low: int  # what may be read, from `origin`
    source_high: int
    slack: int  # bytes past the tile that may be scribbled on
    offsets: Sequence[int]  # in the source, of each result byte
    picks: Sequence[int]  # a vector for each window


@kernel
def copy_runs(streaming: bool) -> Function:
    """Rows that are contiguous on both sides; a column is a byte."""
    move_run = run_mover(streaming, False)

    def block(
        tile: Tile, target: Raw, source: Raw, rows: int, columns: int, origin: Raw, state: State
    ) -> int:
        ahead = state.next_source
        for row in range(rows):
            at = source + row * tile.row_source
            move_run(target + row * tile.row_target, at, columns, 0, at + ahead)
        return 0

    return block


def _element_loops(width: int) -> Function:
    move_one = mover(width)

    @helper
    def loops(tile: Tile, target: Raw, source: Raw, rows: int, columns: int, state: State) -> None:
        next_target, next_source = state.next_target, state.next_source
        outer_target, outer_source = tile.row_target, tile.row_source
        inner_target, inner_source = tile.column_target, tile.column_source
        if columns < min(rows, 8):  # keep the long loop inside
            rows, columns = columns, rows
            outer_target, inner_target = inner_target, outer_target
            outer_source, inner_source = inner_source, outer_source
        for row in range(rows):
            to, at = target + row * outer_target, source + row * outer_source
            for _ in range(columns >> 2):
                stay_rolled()
                if next_target | next_source:
                    prefetch(to + next_target)
                    prefetch(at + next_source)
                for step in range(4):
                    move_one(to + step * inner_target, at + step * inner_source, tile.width)
                to += 4 * inner_target
                at += 4 * inner_source
            for _ in range(columns & 3):
                stay_rolled()
                move_one(to, at, tile.width)
                to += inner_target
                at += inner_source

    return loops


@kernel
def copy_elements(width: int) -> Function:
    """One element at a time, for any strides."""
    loops = _element_loops(width)

    def block(
        tile: Tile, target: Raw, source: Raw, rows: int, columns: int, origin: Raw, state: State
    ) -> int:
        loops(tile, target, source, rows, columns, state)
        return 0

    return block


@kernel
def copy_repeated(width: int) -> Function:
    """Contiguous rows of at least SPLAT bytes, each of which repeats one element."""
    load, store = vector_loader(width), bytes_storer(SPLAT)

    @emits(Vector(ir.VectorType(I8, SPLAT)))
    def repeated(builder: Builder, element: Value) -> Value:
        return emit_shuffle(builder, element, element, [*range(width)] * (SPLAT // width))

    def block(
        tile: Tile, target: Raw, source: Raw, rows: int, columns: int, origin: Raw, state: State
    ) -> int:
        size = columns * width
        for row in range(rows):
            to, element = target + row * tile.row_target, source + row * tile.row_source
            if size < SPLAT:  # the end of a row that spans several tiles
                for at in range(size):
                    stay_rolled()
                    store_byte(to + at, load_byte(element + at % width))
                continue
            value, at = repeated(load(element)), 0
            while at + 2 * SPLAT < size:
                stay_rolled()
                store(to + at, value)
                store(to + at + SPLAT, value)
                at += 2 * SPLAT
            store(to + min(at, size - SPLAT), value)
            store(to + size - SPLAT, value)
        return 0

    return block


def _reverser(width: int, size: int) -> Function:
    """`reverse(target, last)`: `size` bytes of elements, from the one at `last` downwards."""
    load, store = vector_loader(size), bytes_storer(size)
    order = [at + byte for at in range(size - width, -1, -width) for byte in range(width)]

    @emits(Vector(ir.VectorType(I8, size)))
    def backwards(builder: Builder, elements: Value) -> Value:
        return emit_shuffle(builder, elements, elements, order)

    return helper(lambda target, last: store(target, backwards(load(last + width - size))))


@kernel
def copy_reversed(width: int) -> Function:
    """Rows that are contiguous on both sides, and run backwards in the source."""
    line, half, move_one = _reverser(width, LINE), _reverser(width, SPLAT), mover(width)

    def block(
        tile: Tile, target: Raw, source: Raw, rows: int, columns: int, origin: Raw, state: State
    ) -> int:
        size, ahead = columns * width, state.next_source
        for row in range(rows):
            to, last, at = target + row * tile.row_target, source + row * tile.row_source, 0
            while size < SPLAT and at < size:  # the end of a row that spans several tiles
                stay_rolled()
                move_one(to + at, last - at, width)
                at += width
            if size >= 4 * LINE and not to % width:  # aligned stores pay
                line(to, last)
                at = -to & (LINE - 1)
            while at + LINE <= size:
                stay_rolled()
                prefetch(last - at + ahead)
                line(to + at, last - at)
                at += LINE
            if at + SPLAT < size:
                half(to + at, last - at)
            if at < size:
                half(to + size - SPLAT, last - size + SPLAT)
        return 0

    return block


@emits(Vector(_BYTES))
def _pick(builder: Builder, window: Value, picks: Value) -> Value:
    return emit_call(builder, machine.byte_shuffle() or "", _BYTES, window, picks)


@emits(Vector(_BYTES))
def _join(builder: Builder, first: Value, second: Value) -> Value:
    return builder.or_(first, second)


@kernel
def copy_shuffled(windows: int) -> Function:
    """Contiguous rows from short elements that lie close together, in any order.

    The order is a table and not code, so one kernel serves every stride, reversal and repeat.
    """

    def block(
        plan: Shuffle, target: Raw, source: Raw, rows: int, columns: int, origin: Raw, state: State
    ) -> int:
        tile, picks = plan.tile, address(plan.picks)
        picks0, picks1 = _load_vector(picks), _load_vector(picks + VECTOR)
        picks2, picks3 = _load_vector(picks + 2 * VECTOR), _load_vector(picks + 3 * VECTOR)
        row_bytes, groups = columns * tile.width, (columns + plan.group - 1) // plan.group
        target_step, source_step = plan.group * tile.width, plan.group * tile.column_source
        ahead = state.next_source
        low, high = origin + plan.source_low, origin + plan.source_high - windows * VECTOR
        for row in range(rows):
            to, at = target + row * tile.row_target, source + row * tile.row_source
            window = at + plan.window_start
            # A vector may spill into what is written next, and read gaps inside the source.
            following = (rows - 1 - row) * row_bytes + plan.slack
            room = row_bytes - VECTOR + (following if tile.row_target == row_bytes else 0)
            first, last = 0, groups
            while last > 0 and not (
                (last - 1) * target_step <= room
                and low <= window + (last - 1) * source_step <= high
            ):
                last -= 1
            while first < last and not low <= window + first * source_step <= high:
                first += 1
            if first > 0:
                _by_bytes(plan, to, at, 0, first * target_step, target_step, source_step)
            for group in range(first, last):
                start = window + group * source_step
                prefetch(start + ahead)
                value = _pick(_load_vector(start), picks0)
                if windows > 1:
                    value = _join(value, _pick(_load_vector(start + VECTOR), picks1))
                if windows > 2:
                    value = _join(value, _pick(_load_vector(start + 2 * VECTOR), picks2))
                if windows > 3:
                    value = _join(value, _pick(_load_vector(start + 3 * VECTOR), picks3))
                _store_vector(to + group * target_step, value)
            if last < groups:
                _by_bytes(plan, to, at, last, row_bytes, target_step, source_step)
        return 0

    return block


@helper
def _by_bytes(
    plan: Shuffle,
    target: Raw,
    source: Raw,
    group: int,
    stop: int,
    target_step: int,
    source_step: int,
) -> None:
    """A shuffle's effect from `group` up to byte `stop` of the row, touching nothing else."""
    while group * target_step < stop:
        to, at = target + group * target_step, source + group * source_step
        for byte in range(min(target_step, stop - group * target_step)):
            stay_rolled()
            store_byte(to + byte, load_byte(at + plan.offsets[byte]))
        group += 1


def _square_transposer(width: int) -> Function:
    """`transpose(target, target_step, source, source_step)` for a square of vectors."""
    side = VECTOR // width
    square = types.UniTuple(Vector(_BYTES), side)

    @emits(square)
    def blank(builder: Builder) -> Value:
        return cgutils.pack_array(builder, [ir.Constant(_BYTES, None)] * side)

    def interleaved(builder: Builder, first: Value, second: Value, half: int) -> Value:
        starts = range(half * VECTOR // 2, (half + 1) * VECTOR // 2, width)
        picks = [
            at + which + byte for at in starts for which in (0, VECTOR) for byte in range(width)
        ]
        return emit_shuffle(builder, first, second, picks)

    @emits(square)
    def transposed(builder: Builder, vectors: Value) -> Value:
        rows = cgutils.unpack_tuple(builder, vectors)
        for _ in range(side.bit_length() - 1):
            pairs = zip(rows[: side // 2], rows[side // 2 :], strict=True)
            rows = [interleaved(builder, *pair, half) for pair in pairs for half in (0, 1)]
        return cgutils.pack_array(builder, rows)

    @emits(square)
    def pushed(builder: Builder, vectors: Value, vector: Value) -> Value:
        return cgutils.pack_array(builder, [*cgutils.unpack_tuple(builder, vectors)[1:], vector])

    @helper
    def transpose(target: int, target_step: int, source: int, source_step: int) -> None:
        vectors = blank()
        for line in range(side):  # constants, so the loops unroll into registers
            vectors = pushed(vectors, _load_vector(source + line * source_step))
        vectors = transposed(vectors)
        for line in range(side):
            _store_vector(target + line * target_step, vectors[0])
            vectors = pushed(vectors, vectors[0])

    return transpose


@kernel
def copy_transposed(width: int) -> Function:
    """Tiles whose rows are contiguous in the target, and whose columns are in the source."""
    side, transpose, loops = VECTOR // width, _square_transposer(width), _element_loops(width)

    def block(
        tile: Tile, target: Raw, source: Raw, rows: int, columns: int, origin: Raw, state: State
    ) -> int:
        if min(rows, columns) < side:
            loops(tile, target, source, rows, columns, state)
            return 0
        for row in range(0, rows, side):
            top = min(row, rows - side)  # the last square overlaps the one before
            # A store that misses holds up all later ones, so fetch the next stripe's lines now.
            stripe = (top + side) * tile.row_target
            if top + side == rows:
                stripe = state.next_target
            for line in range(side):
                stay_rolled()
                prefetch_row(target + stripe + line * tile.row_target, columns * width)
            for column in range(0, columns, side):
                left = min(column, columns - side)
                to = target + top * tile.row_target + left * width
                at = source + top * width + left * tile.column_source
                transpose(to, tile.row_target, at, tile.column_source)
        return 0

    return block
