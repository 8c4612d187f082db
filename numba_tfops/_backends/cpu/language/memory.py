"""Loads, stores and moves of raw bytes, at any alignment."""

from functools import cache

from llvmlite import ir
from numba import types

from ..runtime.compiler import Function, helper
from ..runtime.machine import LINE
from .checked import reading, writing
from .intrinsics import (
    I8,
    I32,
    I64,
    Builder,
    Value,
    Vector,
    emit_load,
    emit_store,
    emits,
    prefetch,
    stay_rolled,
)

# Widths with a mover of their own: the usual item sizes, and triples of them, such as pixels.
FIXED_WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
ANY_WIDTH = 0
STREAMED_WIDTH = -1  # any width, with uncached stores for the whole cache lines


@cache
def integer_loader(size: int, signed: bool = False) -> Function:
    @emits(types.int64)
    def load(builder: Builder, address: Value) -> Value:
        value = emit_load(builder, address, ir.IntType(8 * size))
        return (builder.sext if signed else builder.zext)(value, I64)

    return reading(load, size)


@cache
def integer_storer(size: int) -> Function:
    @emits(types.void)
    def store(builder: Builder, address: Value, value: Value) -> None:
        emit_store(builder, address, builder.trunc(value, ir.IntType(8 * size)))

    return writing(store, size)


def emit_stream(builder: Builder, address: Value, value: Value) -> None:
    """An uncached store of whole cache lines, which saves reading them first."""
    store = emit_store(builder, address, value, align=LINE)
    store.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))


def bytes_loader(size: int) -> Function:
    return integer_loader(size) if size <= 8 else vector_loader(size)


@cache
def vector_loader(size: int) -> Function:
    @emits(Vector(ir.VectorType(I8, size)))
    def load(builder: Builder, address: Value) -> Value:
        return emit_load(builder, address, ir.VectorType(I8, size))

    return reading(load, size)


@cache
def bytes_storer(size: int, streaming: bool = False) -> Function:
    if size <= 8:
        return integer_storer(size)

    @emits(types.void)
    def store(builder: Builder, address: Value, value: Value) -> None:
        (emit_stream if streaming else emit_store)(builder, address, value)

    return writing(store, size)


@emits(Vector(ir.VectorType(I8, LINE)))
def zero_line(builder: Builder) -> Value:
    return ir.Constant(ir.VectorType(I8, LINE), None)


load_word, store_word = integer_loader(8), integer_storer(8)
load_byte, store_byte = integer_loader(1), integer_storer(1)
load_line, store_line = bytes_loader(LINE), bytes_storer(LINE)
stream_line = bytes_storer(LINE, streaming=True)
_load2, _load4, _load16, _load32 = map(bytes_loader, (2, 4, 16, 32))
_store2, _store4, _store16, _store32 = map(bytes_storer, (2, 4, 16, 32))


@helper
def move(target: int, source: int, size: int) -> None:
    """Copy `size` bytes. A last move that overlaps the one before replaces a byte loop."""
    if size >= 32:
        at = 0
        while at + LINE < size:
            stay_rolled()
            store_line(target + at, load_line(source + at))
            at += LINE
        if at + 32 < size:
            _store32(target + at, _load32(source + at))
        _store32(target + size - 32, _load32(source + size - 32))
    elif size >= 16:
        _store16(target, _load16(source))
        _store16(target + size - 16, _load16(source + size - 16))
    elif size >= 8:
        store_word(target, load_word(source))
        store_word(target + size - 8, load_word(source + size - 8))
    elif size >= 4:
        _store4(target, _load4(source))
        _store4(target + size - 4, _load4(source + size - 4))
    elif size > 0:
        store_byte(target, load_byte(source))
        if size > 1:
            _store2(target + size - 2, _load2(source + size - 2))


def streams_well(width: int) -> bool:
    """Whether runs of `width` bytes leave few cache lines part-written, which must be read."""
    return width % LINE == 0 or width >= 8 * LINE


def width_class(width: int) -> int:
    """The argument to `mover` for elements of `width` bytes."""
    return width if width in FIXED_WIDTHS else ANY_WIDTH


@cache
def mover(width: int) -> Function:
    """`move(target, source, size)` for a class of widths. A fixed one ignores `size`."""
    if width == ANY_WIDTH:
        return move
    first = 1 << width.bit_length() - 1
    load, store = bytes_loader(first), bytes_storer(first)
    load_rest, store_rest = bytes_loader(width - first or 1), bytes_storer(width - first or 1)

    @helper
    def move_fixed(target: int, source: int, size: int) -> None:
        store(target, load(source))
        if width > first:
            store_rest(target + first, load_rest(source + first))

    return move_fixed


@helper
def prefetch_row(address: int, size: int) -> None:
    at = 0
    while at < size:
        stay_rolled()
        prefetch(address + at)
        at += LINE
    prefetch(address + size - 1)


@cache
def run_mover(streaming: bool, far_target: bool) -> Function:
    """`move(target, source, size, next_target, next_source)`, for runs of any size.

    Line by line, it prefetches the run that comes later: the hardware starts afresh on each.
    """
    store = stream_line if streaming else store_line

    @helper
    def move_run(target: int, source: int, size: int, next_target: int, next_source: int) -> None:
        prefetch(next_source)
        prefetch(next_source + size - 1)
        if far_target:
            prefetch(next_target)
            prefetch(next_target + size - 1)
        if size < LINE:
            move(target, source, size)
            return
        at = -target & (LINE - 1)
        if at and streaming:
            move(target, source, at)
        elif at:
            store_line(target, load_line(source))
        while at + LINE <= size:
            stay_rolled()
            prefetch(next_source + at + LINE - 1)
            if far_target:
                prefetch(next_target + at + LINE - 1)
            store(target + at, load_line(source + at))
            at += LINE
        if at < size and streaming:
            move(target + at, source + at, size - at)
        elif at < size:
            store_line(target + size - LINE, load_line(source + size - LINE))

    return move_run
