"""Arithmetic on runs of elements, in explicit vectors.

A vector holds `lanes` elements in the form that they accumulate in: halves as float32, and
complex numbers as interleaved parts.
"""

from collections.abc import Callable, Sequence
from functools import cache

from llvmlite import ir
from numba import types

from numba_tfops._codegen.arithmetic import Arithmetic, like
from numba_tfops._codegen.casts import part_type
from numba_tfops._core.dtypes import ELEMENTS, HALVES, accumulator_of, itemsize_of

from ..runtime import machine
from ..runtime.compiler import Function, helper
from .checked import emit_permit
from .intrinsics import (
    I8,
    I32,
    Builder,
    Value,
    Vector,
    emit_load,
    emit_store,
    emits,
    prefetch,
    stay_rolled,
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
    builder: Builder, address: Value, element: str, lanes: int, repeats: bool = False
) -> list[Value]:
    """The parts of `lanes` elements, or of one element that `repeats` in all the lanes."""
    loaded = emit_elements(builder, address, element, 1 if repeats else lanes)
    parts = emit_parts(builder, element, loaded)
    return [emit_shuffle(builder, x, x, [0] * lanes) for x in parts] if repeats else parts


@cache
def loader(element: str, lanes: int, swapped: bool = False) -> Function:
    @emits(Vector(_vector_of(element, lanes)))
    def load(builder: Builder, address: Value) -> Value:
        return emit_elements(builder, address, element, lanes, swapped)

    return load


@cache
def storer(element: str, lanes: int, streaming: bool = False, swapped: bool = False) -> Function:
    @emits(types.void)
    def store(builder: Builder, address: Value, value: Value) -> None:
        emit_put(builder, address, element, value, streaming, swapped)

    return store


@cache
def combiner(op: str, element: str, lanes: int) -> Function:
    kind = ELEMENTS[element].kind

    @emits(Vector(_vector_of(element, lanes)))
    def combine(builder: Builder, old: Value, new: Value) -> Value:
        if kind != "c":
            return Arithmetic(builder).combine(op, kind, old, new)
        old, new = (emit_parts(builder, element, x) for x in (old, new))
        return emit_whole(builder, Arithmetic(builder).combine(op, kind, old, new))

    return combine


Step = Callable[[int], Function]


def sweep(step: Step, element: str, widths: Sequence[int] = (machine.LINE, 16)) -> Function:
    """`run(arguments, count)`, which covers `count` elements with `step(lanes)(arguments, at)`.

    Steps of each of these numbers of accumulator bytes do what they can, then single elements.
    """
    size = itemsize_of(accumulator_of(element))
    lanes, *fewer = sorted({1, *(max(width // size, 1) for width in widths)}, reverse=True)
    widest, rest = step(lanes), _rungs(step, fewer)

    @helper
    def run(arguments: tuple[int, ...], count: int) -> None:
        at = 0
        while at + lanes <= count:
            stay_rolled()
            widest(arguments, at)
            at += lanes
        if at < count:
            rest(arguments, at, count)

    return run


def _rungs(step: Step, widths: list[int]) -> Function:
    if not widths:
        return helper(lambda arguments, at, count: None)
    lanes, widest, rest = widths[0], step(widths[0]), _rungs(step, widths[1:])

    @helper
    def run(arguments: tuple[int, ...], at: int, count: int) -> None:
        while at + lanes <= count:
            stay_rolled()
            widest(arguments, at)
            at += lanes
        rest(arguments, at, count)

    return run


@cache
def combining_step(op: str, element: str, lanes: int, swapped: bool = False) -> Function:
    """`step((target, source), at)`: combine the source's elements into the target's.

    If `swapped`, the target has the other byte order.
    """
    load, load_target = loader(element, lanes), loader(element, lanes, swapped)
    store = storer(element, lanes, swapped=swapped)
    combine, size = combiner(op, element, lanes), itemsize_of(element)

    @helper
    def step(rows: tuple[int, int], at: int) -> None:
        target = rows[0] + at * size
        store(target, combine(load_target(target), load(rows[1] + at * size)))

    return step


@cache
def fixed_row_combiner(op: str, element: str, lanes: int) -> Function:
    """`run(target, source, count)` for rows of `lanes` elements; like a fixed `mover`."""
    # A row that recurs waits for its last store, and integers come back soonest one at a time.
    together = 1 if ELEMENTS[element].kind in "iu" and itemsize_of(element) > 2 else lanes
    step = combining_step(op, element, together)

    @helper
    def run(target: int, source: int, count: int) -> None:
        for at in range(lanes // together):
            step((target, source), at * together)

    return run


@cache
def far_row_combiner(op: str, element: str, swapped: bool = False) -> Function:
    """`run(target, source, count, next_target, next_source)`, which prefetches the last two."""
    size = itemsize_of(element)

    def step(lanes: int) -> Function:
        combine = combining_step(op, element, lanes, swapped)
        whole_line = lanes * size == machine.LINE

        @helper
        def combine_at(rows: tuple[int, int, int, int], at: int) -> None:
            if whole_line:
                prefetch(rows[2] + (at + lanes) * size - 1)
                prefetch(rows[3] + (at + lanes) * size - 1)
            combine((rows[0], rows[1]), at)

        return combine_at

    combine_row = sweep(step, element)

    @helper
    def run(target: int, source: int, count: int, next_target: int, next_source: int) -> None:
        prefetch(next_target)
        prefetch(next_source)
        if count * size % machine.LINE:
            prefetch(next_target + count * size - 1)
            prefetch(next_source + count * size - 1)
        combine_row((target, source, next_target, next_source), count)

    return run
