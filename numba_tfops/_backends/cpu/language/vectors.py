"""Arithmetic on runs of elements, in explicit vectors.

A vector holds `lanes` elements in the form that they accumulate in: halves as float32, and
complex numbers as interleaved parts.
"""

from collections.abc import Callable
from functools import cache

from llvmlite import ir
from numba import types

from numba_tfops._codegen.arithmetic import Arithmetic, like
from numba_tfops._core.dtypes import ELEMENTS, HALVES, accumulator_of, itemsize_of

from ..runtime import machine
from ..runtime.compiler import Function, helper
from .checked import reading, writing
from .intrinsics import (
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
from .memory import emit_stream

_FLOATS = {"float32": ir.FloatType(), "float64": ir.DoubleType()}


def _vector_of(element: str, lanes: int) -> ir.VectorType:
    if ELEMENTS[element].kind == "c":
        return ir.VectorType(_FLOATS[ELEMENTS[element].part], 2 * lanes)
    scalar = _FLOATS.get(accumulator_of(element)) or ir.IntType(8 * itemsize_of(element))
    return ir.VectorType(scalar, lanes)


def emit_shuffle(builder: Builder, first: Value, second: Value, picks: list[int]) -> Value:
    order = ir.Constant(ir.VectorType(I32, len(picks)), picks)
    return builder.shuffle_vector(first, second, order)


def emit_splat(builder: Builder, scalar: Value, count: int) -> Value:
    single = builder.insert_element(
        ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, I32(0)
    )
    return emit_shuffle(builder, single, single, [0] * count)


@cache
def loader(element: str, lanes: int) -> Function:
    vector = _vector_of(element, lanes)

    @emits(Vector(vector))
    def load(builder: Builder, address: Value) -> Value:
        if element not in HALVES:
            return emit_load(builder, address, vector)
        if element == "float16" and machine.converts_float16():
            halves = emit_load(builder, address, ir.VectorType(ir.HalfType(), lanes))
            return builder.fpext(halves, vector)
        bits = emit_load(builder, address, ir.VectorType(ir.IntType(16), lanes))
        return Arithmetic(builder).widen(element, bits)

    return reading(load, lanes * itemsize_of(element))


@cache
def storer(element: str, lanes: int, streaming: bool = False) -> Function:
    @emits(types.void)
    def store(builder: Builder, address: Value, value: Value) -> None:
        if element == "float16" and machine.converts_float16():
            value = builder.fptrunc(value, like(value, ir.HalfType()))
        elif element in HALVES:
            value = Arithmetic(builder).narrow(element, value)
        (emit_stream if streaming else emit_store)(builder, address, value)

    return writing(store, lanes * itemsize_of(element))


@cache
def combiner(op: str, element: str, lanes: int) -> Function:
    @emits(Vector(_vector_of(element, lanes)))
    def combine(builder: Builder, old: Value, new: Value) -> Value:
        if ELEMENTS[element].kind != "c":
            return Arithmetic(builder).combine(op, ELEMENTS[element].kind, old, new)
        old, new = (
            [emit_shuffle(builder, x, x, list(range(part, 2 * lanes, 2))) for part in (0, 1)]
            for x in (old, new)
        )
        real, imaginary = Arithmetic(builder).combine(op, "c", old, new)
        picks = [lane + part * lanes for lane in range(lanes) for part in (0, 1)]
        return emit_shuffle(builder, real, imaginary, picks)

    return combine


Step = Callable[[int], Function]


def sweep(step: Step, element: str, widest: int = machine.LINE) -> Function:
    """`run(arguments, count)`, which covers `count` elements with `step(lanes)(arguments, at)`.

    Steps of `widest` accumulator bytes do the bulk, then steps of 16, then single elements.
    """
    size = itemsize_of(accumulator_of(element))
    many, few = widest // size, 16 // size
    wide, narrow, single = step(many), step(few), step(1)

    @helper
    def run(arguments: tuple[int, ...], count: int) -> None:
        at = 0
        while at + many <= count:
            stay_rolled()
            wide(arguments, at)
            at += many
        if at < count:
            while at + few <= count:
                stay_rolled()
                narrow(arguments, at)
                at += few
            while at < count:
                stay_rolled()
                single(arguments, at)
                at += 1

    return run


@cache
def combining_step(op: str, into: str, element: str, lanes: int) -> Function:
    """`step((target, source), at)`: combine elements of `element` into those of `into`."""
    load_old, load_new = loader(into, lanes), loader(element, lanes)
    combine, store = combiner(op, element, lanes), storer(into, lanes)
    old_size, new_size = itemsize_of(into), itemsize_of(element)

    @helper
    def step(rows: tuple[int, int], at: int) -> None:
        target = rows[0] + at * old_size
        store(target, combine(load_old(target), load_new(rows[1] + at * new_size)))

    return step


@cache
def fixed_row_combiner(op: str, into: str, element: str, lanes: int) -> Function:
    """`run(target, source, count)` for rows of `lanes` elements; like a fixed `mover`."""
    step = combining_step(op, into, element, lanes)
    return helper(lambda target, source, count: step((target, source), 0))


@cache
def row_combiner(op: str, into: str, element: str) -> Function:
    """`run((target, source), count)`. The op "update" converts between halves and float32."""
    return sweep(lambda lanes: combining_step(op, into, element, lanes), element)


@cache
def far_row_combiner(op: str, into: str, element: str) -> Function:
    """`run(target, source, count, next_target, next_source)`, which prefetches the last two."""
    old_size, new_size = itemsize_of(into), itemsize_of(element)

    def step(lanes: int) -> Function:
        combine = combining_step(op, into, element, lanes)
        whole_line = lanes * old_size == machine.LINE

        @helper
        def combine_at(rows: tuple[int, int, int, int], at: int) -> None:
            if whole_line:
                prefetch(rows[2] + (at + lanes) * old_size - 1)
                prefetch(rows[3] + (at + lanes) * new_size - 1)
            combine((rows[0], rows[1]), at)

        return combine_at

    combine_row = sweep(step, element)

    @helper
    def run(target: int, source: int, count: int, next_target: int, next_source: int) -> None:
        prefetch(next_target)
        prefetch(next_source)
        if count * old_size % machine.LINE:
            prefetch(next_target + count * old_size - 1)
            prefetch(next_source + count * new_size - 1)
        combine_row((target, source, next_target, next_source), count)

    return run


@cache
def row_finisher(element: str, mean: bool) -> Function:
    """`run((target, totals, updates), count)`: store accumulated values, or their mean."""
    accumulator = accumulator_of(element)
    size, total_size = itemsize_of(element), itemsize_of(accumulator)

    def step(lanes: int) -> Function:
        vector = _vector_of(element, lanes)
        load, store = loader(accumulator, lanes), storer(element, lanes)

        @emits(Vector(vector))
        def finish(builder: Builder, total: Value, updates: Value) -> Value:
            if not mean:
                return total
            divisor = emit_splat(builder, builder.sitofp(updates, vector.element), vector.count)
            return builder.fdiv(total, divisor)

        @helper
        def finish_at(rows: tuple[int, int, int], at: int) -> None:
            target, totals, updates = rows
            store(target + at * size, finish(load(totals + at * total_size), updates))

        return finish_at

    return sweep(step, element)


@cache
def row_contest(op: str, element: str) -> Function:
    """`run((winners, best, source, position), count)`: one round of argmin or argmax."""
    accumulator = accumulator_of(element)
    size, best_size = itemsize_of(element), itemsize_of(accumulator)

    def step(lanes: int) -> Function:
        load_new, load_best = loader(element, lanes), loader(accumulator, lanes)
        store_best = storer(accumulator, lanes)
        load_winners, store_winners = loader("int64", lanes), storer("int64", lanes)

        @emits(Vector(ir.VectorType(ir.IntType(1), lanes)))
        def wins(builder: Builder, new: Value, best: Value) -> Value:
            return Arithmetic(builder).beats(op, ELEMENTS[element].kind, new, best)

        @emits(Vector(_vector_of(element, lanes)))
        def pick(builder: Builder, won: Value, new: Value, best: Value) -> Value:
            return builder.select(won, new, best)

        @emits(Vector(ir.VectorType(I64, lanes)))
        def credit(builder: Builder, won: Value, position: Value, winners: Value) -> Value:
            return builder.select(won, emit_splat(builder, position, lanes), winners)

        @helper
        def contest_at(rows: tuple[int, int, int, int], at: int) -> None:
            winners, best, source, position = rows
            new, old = load_new(source + at * size), load_best(best + at * best_size)
            won = wins(new, old)
            store_best(best + at * best_size, pick(won, new, old))
            store_winners(winners + at * 8, credit(won, position, load_winners(winners + at * 8)))

        return contest_at

    return sweep(step, element, widest=32)
