"""What both engines work on: where updates lie, and the states of neighbouring cells.

A row of the target is some *pieces*, each a *run* of contiguous columns. In memory, the states of a
run are its count if it has one, and then each field in turn for all the columns.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from numba_tfops._core.dtypes import TIME, itemsize_of
from numba_tfops._reductions.arithmetic import Arithmetic, Number, Value
from numba_tfops._reductions.record import ONE_WEIGHT, WEIGHT_EACH, Recipe, Reducer, State

from ..indices.locate import Locator
from ..language.checked import emit_permit
from ..language.intrinsics import I64, WORD, Builder, emit_load, emit_store
from ..language.vectors import emit_elements, emit_number, emit_put, emit_shuffle, emit_whole
from ..runtime.compiler import helper

STRIDED_COLUMNS = 8  # in a run, if its recipe is `strided`


class Piece(NamedTuple):
    """An axis that is not indexed, and its stride in each array."""

    size: int
    target: int  # or in the states, if those stand in its place
    updates: int
    weights: int
    tuples: int = 0  # if each place along it has indices of its own


class Updates(NamedTuple):
    """Where an engine finds each update and its weight. Distances are in bytes."""

    columns: int
    pieces: int
    item: int  # from one column to the next
    weight_item: int
    step: int  # from one position to the next
    weight_step: int
    low: int  # of the updates, where the offsets that `sources` gives start
    source_size: int  # of an index among the sources; 0 if each position takes its own slice
    are_many: int  # for each cell, so that few of them change a minimum or a maximum
    fill: Sequence[int]  # for a scan: the words of its empty value
    piece_axes: Sequence[Piece]
    sources: Locator


@helper
def piece_offsets(given: Updates, number: int) -> tuple[int, int, int, int]:
    """Where a piece starts in the target, the updates, the weights and the index tuples."""
    target = updates = weights = tuples = 0
    rank = len(given.piece_axes)
    while number:
        rank -= 1
        axis, place = given.piece_axes[rank], number
        number = number // axis.size if rank else 0
        place -= number * axis.size
        target += place * axis.target
        updates += place * axis.updates
        weights += place * axis.weights
        tuples += place * axis.tuples
    return target, updates, weights, tuples


def run_bytes(recipe: Recipe, columns: int) -> int:
    return WORD * recipe.counts_rows + columns * recipe.cell_bytes


def field_offset(recipe: Recipe, columns: int, field: int) -> int:
    before = sum(itemsize_of(earlier.element) for earlier in recipe.fields[:field])
    return WORD * recipe.counts_rows + columns * before


def run_fields(recipe: Recipe, columns: int) -> list[tuple[int, int, np.ndarray]]:
    """Each part of a run that has taken no update: its offset, its items, and one item's bytes."""
    parts = [(0, 1, np.zeros(WORD, np.uint8))] if recipe.counts_rows else []
    for number, field in enumerate(recipe.fields):
        item = np.full(1, field.start, "i8" if field.element == TIME else field.element)
        parts.append((field_offset(recipe, columns, number), columns, item.view(np.uint8)))
    return parts


def empty_run(recipe: Recipe, columns: int) -> np.ndarray:
    """The bytes of a run that has taken no update."""
    return np.concatenate([np.tile(item, count) for _, count, item in run_fields(recipe, columns)])


def emit_count(b: Builder, recipe: Recipe, run: Value) -> Value:
    """The updates that a run has taken, if it counts them."""
    if not recipe.counts_rows:
        return I64(0)
    return emit_load(b, emit_permit(b.context, b, run, WORD, False), I64)


def emit_set_count(b: Builder, recipe: Recipe, run: Value, count: Value) -> None:
    if recipe.counts_rows:
        emit_store(b, emit_permit(b.context, b, run, WORD, True), count)


class Columns(Reducer):
    """Emits the work on `lanes` cells from `column` on. Addresses are those of whole runs."""

    def __init__(
        self, b: Builder, recipe: Recipe, lanes: int, column: Value, gap: Value = None
    ) -> None:
        """`gap` is the bytes between `strided` columns, in the updates or else in the target."""
        super().__init__(Arithmetic(b), recipe, lanes)
        self.column, self._gap = column, gap

    def place(self, run: Value, element: str) -> Value:
        return self.b.add(run, self.b.mul(self.column, I64(itemsize_of(element))))

    def read_target(self, target: Value) -> Number:
        result, swapped = self.recipe.result, self.recipe.swapped
        return emit_number(self.b, self.place(target, result), result, self.lanes, swapped=swapped)

    def write_target(self, target: Value, number: Number) -> None:
        result, value = self.recipe.result, emit_whole(self.b, number)
        b, swapped = self.b, self.recipe.swapped
        if not self.recipe.strided:
            return emit_put(b, self.place(target, result), result, value, swapped=swapped)
        for lane, place in enumerate(self._apart(target)):
            emit_put(b, place, result, emit_shuffle(b, value, value, [lane]), swapped=swapped)

    def load(self, run: Value, columns: Value) -> State:
        if self.recipe.in_target:
            return self.read_target(run)
        fields = self._fields(run, columns)
        return [emit_elements(self.b, place, element, self.lanes) for place, element in fields]

    def store(self, run: Value, columns: Value, state: State) -> None:
        if self.recipe.in_target:
            return self.write_target(run, state)
        for (place, element), value in zip(self._fields(run, columns), state, strict=True):
            emit_put(self.b, place, element, value)

    def read_update(self, updates: Value, weights: Value) -> Number:
        """As a step takes it."""
        recipe = self.recipe
        weight: Number = []
        if recipe.strided:
            parts = [emit_elements(self.b, at, recipe.source, 1) for at in self._apart(updates)]
            while parts[1:]:
                both = [*range(2 * parts[0].type.count)]
                pairs = zip(parts[::2], parts[1::2], strict=True)
                parts = [emit_shuffle(self.b, first, second, both) for first, second in pairs]
            return self.prepared(parts, weight)
        update = emit_number(self.b, self.place(updates, recipe.source), recipe.source, self.lanes)
        if recipe.weighs:
            place = self.place(weights, recipe.element) if recipe.weighs == WEIGHT_EACH else weights
            repeats = recipe.weighs == ONE_WEIGHT
            weight = emit_number(self.b, place, recipe.element, self.lanes, repeats)
        return self.prepared(update, weight)

    def read_fill(self, fill: Value) -> Number:
        return emit_number(self.b, fill, self.recipe.result, self.lanes, repeats=True)

    def write_result(self, to: Value, state: State, count: Value, fill: Value, ddof: Value) -> None:
        """Onto a target, a cell with no update is left alone: another call may be writing it."""
        with self.b.if_then(self.compare("!=" if self.recipe.onto else ">=", count, 0)):
            self.write_target(to, self.finish(state, count, self.read_fill(fill), ddof))

    def write_so_far(self, to: Value, state: State, count: Value, fill: Value) -> None:
        """What a scan does after each step. `count` is as it was before."""
        result = self.finish(state, self.b.add(count, I64(1)), self.read_fill(fill), I64(0))
        self.write_target(to, result)

    def store_counted(self, run: Value, columns: Value, state: State, count: Value) -> None:
        self.store(run, columns, state)
        emit_set_count(self.b, self.recipe, run, count)

    def is_untouched(self, state: State) -> Value:
        """Whether every lane is still at its start."""
        b, untouched = self.b, cgutils.true_bit
        for now, first in zip(state, self.start(), strict=True):
            is_integer = isinstance(now.type.element, ir.IntType)
            compare = b.icmp_unsigned if is_integer else b.fcmp_ordered
            same = b.bitcast(compare("==", now, first), ir.IntType(self.lanes))
            untouched = b.and_(untouched, b.icmp_signed("==", same, same.type(-1)))
        return untouched

    def _apart(self, run: Value) -> list[Value]:
        columns = (self.b.add(self.column, I64(lane)) for lane in range(self.lanes))
        return [self.b.add(run, self.b.mul(column, self._gap)) for column in columns]

    def _fields(self, run: Value, columns: Value) -> Iterator[tuple[Value, str]]:
        run = self.b.add(run, I64(WORD * self.recipe.counts_rows))
        for field in self.recipe.fields:
            yield self.place(run, field.element), field.element
            run = self.b.add(run, self.b.mul(columns, I64(itemsize_of(field.element))))


class Carried:
    """Values that a loop changes, which LLVM then keeps in registers."""

    def __init__(self, b: Builder, values: list[Value]) -> None:
        self._b, self._slots = b, [cgutils.alloca_once_value(b, value) for value in values]

    def get(self) -> list[Value]:
        return [self._b.load(slot) for slot in self._slots]

    def set(self, values: list[Value]) -> None:
        for slot, value in zip(self._slots, values, strict=True):
            self._b.store(value, slot)
