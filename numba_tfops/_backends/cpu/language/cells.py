"""The state of a reduction for some neighbouring cells, in registers and in memory.

In memory, a run of `columns` cells is the run's count if it has one, and then each field in turn
for all the columns.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from numba_tfops._codegen import reducers
from numba_tfops._codegen.arithmetic import Arithmetic
from numba_tfops._codegen.casts import part_type
from numba_tfops._core.dtypes import TIME, itemsize_of
from numba_tfops._core.recipes import ONE_WEIGHT, WEIGHT_EACH, Recipe

from ..runtime.compiler import Function
from .intrinsics import I64, WORD, Builder, Value, Vector, emits
from .vectors import emit_elements, emit_number, emit_parts, emit_put, emit_whole


class Cells(NamedTuple):
    """Each takes the addresses of whole runs, and the `column` to start at."""

    start: Function  # (target, column), which reads the target only if the recipe is `onto`
    load: Function  # (run, columns, column)
    store: Function  # (run, columns, column, state)
    step: Function  # (state, count, updates, weights, column, position)
    is_settled: Function  # (state, count, updates), for one lane
    merge: Function  # (state, count, later, later_count)
    is_empty: Function  # (state): whether every lane is as if it had taken no update
    finish: Function  # (target, column, state, count, fill, ddof)


def run_bytes(recipe: Recipe, columns: int) -> int:
    return WORD * recipe.counts_rows + columns * recipe.cell_bytes


def run_fields(recipe: Recipe, columns: int) -> list[tuple[int, int, np.ndarray]]:
    """Each part of a run that has taken no update: its offset, its items, and one item's bytes."""
    parts = [(0, 1, np.zeros(WORD, np.uint8))] if recipe.counts_rows else []
    for number, (element, start) in enumerate(recipe.fields):
        item = np.full(1, start, "i8" if element == TIME else element).view(np.uint8)
        parts.append((field_offset(recipe, columns, number), columns, item))
    return parts


def empty_run(recipe: Recipe, columns: int) -> np.ndarray:
    """The bytes of a run that has taken no update."""
    return np.concatenate([np.tile(item, count) for _, count, item in run_fields(recipe, columns)])


def field_offset(recipe: Recipe, columns: int, field: int) -> int:
    before = sum(itemsize_of(element) for element, _ in recipe.fields[:field])
    return WORD * recipe.counts_rows + columns * before


@cache
def cells(recipe: Recipe, lanes: int) -> Cells:
    fields = [field.element for field in recipe.fields]
    state_type = Vector(ir.LiteralStructType([ir.VectorType(part_type(x), lanes) for x in fields]))

    def reducer(b: Builder) -> reducers.Value:
        return reducers.reducer(Arithmetic(b), recipe, lanes)

    def packed(b: Builder, state: list[Value]) -> Value:
        return cgutils.make_anonymous_struct(b, state, state_type.llvm_type)

    def unpacked(b: Builder, state: Value) -> list[Value]:
        return cgutils.unpack_tuple(b, state, len(fields))

    def at(b: Builder, run: Value, column: Value, element: str) -> Value:
        return b.add(run, b.mul(column, I64(itemsize_of(element))))

    def places(b: Builder, run: Value, columns: Value, column: Value) -> Iterator[Value]:
        run = b.add(run, I64(WORD * recipe.counts_rows))
        for element in fields:
            yield at(b, run, column, element), element
            run = at(b, run, columns, element)

    @emits(state_type)
    def start(b: Builder, target: Value, column: Value) -> Value:
        if not recipe.onto:
            return packed(b, reducer(b).start())
        place = at(b, target, column, recipe.result)
        value = emit_elements(b, place, recipe.result, lanes, recipe.swapped)
        return packed(b, emit_parts(b, recipe.result, value))

    @emits(state_type)
    def load(b: Builder, run: Value, columns: Value, column: Value) -> Value:
        fields = places(b, run, columns, column)
        return packed(b, [emit_elements(b, place, element, lanes) for place, element in fields])

    @emits(types.void)
    def store(b: Builder, run: Value, columns: Value, column: Value, state: Value) -> None:
        fields = places(b, run, columns, column)
        for (place, element), value in zip(fields, unpacked(b, state), strict=True):
            emit_put(b, place, element, value)

    @emits(state_type)
    def step(
        b: Builder,
        state: Value,
        count: Value,
        updates: Value,
        weights: Value,
        column: Value,
        position: Value,
    ) -> Value:
        update, weight = (
            emit_number(b, at(b, updates, column, recipe.source), recipe.source, lanes),
            [],
        )
        if recipe.weighs:
            place = (
                at(b, weights, column, recipe.element) if recipe.weighs == WEIGHT_EACH else weights
            )
            weight = emit_number(b, place, recipe.element, lanes, recipe.weighs == ONE_WEIGHT)
        new = reducer(b).prepared(update, weight)
        return packed(b, reducer(b).step(unpacked(b, state), count, new, position))

    @emits(types.boolean)
    def is_settled(b: Builder, state: Value, count: Value, updates: Value) -> Value:
        update = emit_number(b, updates, recipe.source, 1)
        holds = reducer(b).is_settled(unpacked(b, state), count, update)
        return cgutils.false_bit if holds is None else b.extract_element(holds, I64(0))

    @emits(state_type)
    def merge(b: Builder, state: Value, count: Value, later: Value, later_count: Value) -> Value:
        if not recipe.merges:
            return state
        return packed(
            b, reducer(b).merge(unpacked(b, state), count, unpacked(b, later), later_count)
        )

    @emits(types.boolean)
    def is_empty(b: Builder, state: Value) -> Value:
        empty = cgutils.true_bit
        for now, first in zip(unpacked(b, state), reducer(b).start(), strict=True):
            is_integer = isinstance(now.type.element, ir.IntType)
            compare = b.icmp_unsigned if is_integer else b.fcmp_ordered
            same = b.bitcast(compare("==", now, first), ir.IntType(lanes))
            empty = b.and_(empty, b.icmp_signed("==", same, same.type(-1)))
        return empty

    @emits(types.void)
    def finish(
        b: Builder,
        target: Value,
        column: Value,
        state: Value,
        count: Value,
        fill: Value,
        ddof: Value,
    ) -> None:
        filler = emit_number(b, fill, recipe.result, lanes, repeats=True)
        result = emit_whole(b, reducer(b).finish(unpacked(b, state), count, filler, ddof))
        place = at(b, target, column, recipe.result)
        emit_put(b, place, recipe.result, result, swapped=recipe.swapped)

    return Cells(start, load, store, step, is_settled, merge, is_empty, finish)
