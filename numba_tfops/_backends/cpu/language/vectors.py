"""Arithmetic on runs of elements, in explicit vectors.

A vector holds `lanes` elements in the form that they accumulate in: halves as float32, and
complex numbers as interleaved parts.
"""

from collections.abc import Callable, Sequence
from functools import cache

from llvmlite import ir
from numba import types

from numba_tfops._core.dtypes import ELEMENTS, HALVES, accumulator_of, itemsize_of
from numba_tfops._reductions.arithmetic import Arithmetic, Lanes, like
from numba_tfops._reductions.casts import part_type

from ..runtime import machine
from ..runtime.compiler import Function
from .checked import emit_permit
from .intrinsics import (
    I8,
    I32,
    I64,
    Builder,
    Value,
    Vector,
    emit_load,
    emit_loop,
    emit_store,
    emits,
)
from .memory import emit_stream


def _vector_of(element: str, lanes: int) -> ir.VectorType:
    return ir.VectorType(part_type(element), lanes * (1 + (ELEMENTS[element].kind == "c")))


def emit_shuffle(builder: Builder, first: Value, second: Value, picks: list[int]) -> Value:
    order = ir.Constant(ir.VectorType(I32, len(picks)), picks)
    return builder.shuffle_vector(first, second, order)


def _byte_swapped(builder: Builder, element: str, value: Value) -> Value:
    """A vector of elements as they are stored, with the bytes of each part reversed."""
    size = itemsize_of(ELEMENTS[element].part)
    raw = builder.bitcast(value, ir.VectorType(I8, value.type.count * size))
    picks = [byte ^ size - 1 for byte in range(raw.type.count)]
    return builder.bitcast(emit_shuffle(builder, raw, raw, picks), value.type)


def emit_elements(
    builder: Builder, address: Value, element: str, lanes: int, swapped: bool = False
) -> Value:
    """Load `lanes` elements. If `swapped`, they are stored in the other byte order."""
    address = emit_permit(builder.context, builder, address, lanes * itemsize_of(element), False)
    by_hardware = element == "float16" and machine.converts_float16()
    halves = ir.VectorType(ir.HalfType() if by_hardware else ir.IntType(16), lanes)
    value = emit_load(builder, address, halves if element in HALVES else _vector_of(element, lanes))
    value = _byte_swapped(builder, element, value) if swapped else value
    if by_hardware:
        return builder.fpext(value, _vector_of(element, lanes))
    return Arithmetic(builder).widen(element, value) if element in HALVES else value


def emit_put(
    builder: Builder,
    address: Value,
    element: str,
    value: Value,
    streaming: bool = False,
    swapped: bool = False,
) -> None:
    size = value.type.count * itemsize_of(ELEMENTS[element].part)
    address = emit_permit(builder.context, builder, address, size, True)
    if element == "float16" and machine.converts_float16():
        value = builder.fptrunc(value, like(value, ir.HalfType()))
    elif element in HALVES:
        value = Arithmetic(builder).narrow(element, value)
    value = _byte_swapped(builder, element, value) if swapped else value
    (emit_stream if streaming else emit_store)(builder, address, value)


def emit_parts(builder: Builder, element: str, value: Value) -> list[Value]:
    """A vector for each part of the elements."""
    if ELEMENTS[element].kind != "c":
        return [value]
    return [emit_shuffle(builder, value, value, [*range(x, value.type.count, 2)]) for x in (0, 1)]


def emit_whole(builder: Builder, parts: Sequence[Value]) -> Value:
    """The inverse of `emit_parts`."""
    lanes = parts[0].type.count
    picks = [lane + part * lanes for lane in range(lanes) for part in (0, 1)]
    return emit_shuffle(builder, parts[0], parts[1], picks) if parts[1:] else parts[0]


def emit_number(
    builder: Builder,
    address: Value,
    element: str,
    lanes: int,
    repeats: bool = False,
    swapped: bool = False,
) -> list[Value]:
    """The parts of `lanes` elements, or of one element that `repeats` in all the lanes."""
    loaded = emit_elements(builder, address, element, 1 if repeats else lanes, swapped)
    parts = emit_parts(builder, element, loaded)
    return [emit_shuffle(builder, x, x, [0] * lanes) for x in parts] if repeats else parts


@cache
def loader(element: str, lanes: int) -> Function:
    @emits(Vector(_vector_of(element, lanes)))
    def load(builder: Builder, address: Value) -> Value:
        return emit_elements(builder, address, element, lanes)

    return load


@cache
def storer(element: str, lanes: int, streaming: bool = False) -> Function:
    @emits(types.void)
    def store(builder: Builder, address: Value, value: Value) -> None:
        emit_put(builder, address, element, value, streaming)

    return store


def emit_combined(builder: Builder, op: str, element: str, old: Value, new: Value) -> Value:
    """`old <op> new`, for vectors of elements."""
    parts = (emit_parts(builder, element, value) for value in (old, new))
    return emit_whole(
        builder, Lanes(Arithmetic(builder), ELEMENTS[element].kind).combined(op, *parts)
    )


@cache
def combiner(op: str, element: str, lanes: int) -> Function:
    @emits(Vector(_vector_of(element, lanes)))
    def combine(builder: Builder, old: Value, new: Value) -> Value:
        return emit_combined(builder, op, element, old, new)

    return combine


def emit_sweep(
    builder: Builder,
    count: Value,
    element: str,
    step: Callable[[int, Value], None],
    widths: Sequence[int] = (machine.LINE, 16),
) -> None:
    """Cover `count` elements with `step(lanes, at)`, which emits the work on `lanes` of them.

    Steps of each of these numbers of accumulator bytes do what they can, then single elements.
    """
    size = itemsize_of(accumulator_of(element))
    widest, *fewer = sorted({1, *(max(width // size, 1) for width in widths)}, reverse=True)

    def cover(lanes: int, start: Value) -> Value:
        end = builder.and_(count, I64(-lanes))  # each number of lanes is a power of two
        with emit_loop(builder, start, end, lanes) as at:
            step(lanes, at)
        return end

    done = cover(widest, I64(0))
    with builder.if_then(builder.icmp_signed("<", done, count)):
        for lanes in fewer:
            done = cover(lanes, done)
