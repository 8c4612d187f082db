"""Kernels that pass over each column of a run, in dense arrays: the softmax, and the tied sum.

A *team* of one thread, a warp or a block takes a column. Its members work out the slices' terms
side by side, and its first joins them in order, so the bits are those of the CPU.
"""

from collections.abc import Callable
from typing import Annotated, Any

from numba import cuda
from numba.cuda import cgutils

from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._reductions.arithmetic import Arithmetic, Value
from numba_tfops._reductions.casts import part_type
from numba_tfops._reductions.softmax import emit_softmax

from ..tuning import BLOCK, TEAMS
from .addressing import Divisor, divide
from .elements import Numbers
from .intrinsics import (
    I64,
    INT,
    INTS,
    VOID,
    Builder,
    Kernel,
    block_count,
    emit_sync,
    emitted,
    first_item,
    ints,
    load,
    pointer,
    shared,
    store,
    thread_index,
)
from .runs import ORDER, Grouping, emit_position, order_of

_MOST_TERMS = 2


class _Team:
    """A `softmax.Segment`. `places` gives what a loop's body takes, from a slice's position."""

    places: Callable[[Value], list[Value]]

    def __init__(
        self, b: Builder, element: str, size: int, run: list[Value], order: Value, stage: Value
    ) -> None:
        self._b, self._size, self._order, self._stage = b, size, order, stage
        self._start, self._end, self.row, self._column, self._columns, self._thread = run
        self.element, self._codec = element, Numbers(b, element)
        self.numbers: Arithmetic = self._codec
        self._member = b.and_(self._thread, I64(size - 1))
        self.is_first = b.icmp_signed("==", self._member, I64(0))

    def place(self, array: Value, line: Value) -> Value:
        b = self._b
        item = b.add(b.mul(line, self._columns), self._column)
        return b.add(array, b.mul(item, I64(itemsize_of(self.element))))

    def read(self, place: Value) -> Value:
        return self._codec.scalars(load(self._b, place, itemsize_of(self.element)), 1)[0]

    def write(self, place: Value, value: Value) -> None:
        store(self._b, place, itemsize_of(self.element), self._codec.encode([value]))

    def each(self, visit: Callable[..., object]) -> None:
        first = self._b.add(self._start, self._member)
        with cgutils.for_range_slice(self._b, first, self._end, I64(self._size)) as (at, _):
            visit(*self._places_at(at))

    def fold(
        self,
        terms: Callable[..., list[Value]],
        join: Callable[[Value, Value], Value],
        starts: list[Value],
    ) -> list[Value]:
        b, size, thread = self._b, self._size, self._thread
        carried = [cgutils.alloca_once_value(b, start) for start in starts]

        def take(values: list[Value]) -> None:
            for cell, value in zip(carried, values, strict=True):
                b.store(join(b.load(cell), value), cell)

        def slots(owner: Value) -> list[Value]:
            places = (
                b.gep(self._stage, [b.add(owner, I64(at * BLOCK))]) for at in range(_MOST_TERMS)
            )
            return [
                b.bitcast(place, cell.type) for place, cell in zip(places, carried, strict=False)
            ]

        def publish(values: list[Value]) -> None:
            for value, slot in zip(values, slots(thread), strict=True):
                b.store(value, slot)

        if size == 1:
            self.each(lambda *places: take(terms(*places)))
            return list(map(b.load, carried))
        with cgutils.for_range_slice(b, self._start, self._end, I64(size)) as (first, _):
            left = b.sub(self._end, first)
            with b.if_then(b.icmp_signed("<", self._member, left)):
                publish(terms(*self._places_at(b.add(first, self._member))))
            emit_sync(b, size)
            count = b.select(b.icmp_signed("<", left, I64(size)), left, I64(size))
            with b.if_then(self.is_first), cgutils.for_range(b, count) as loop:
                take(list(map(b.load, slots(b.add(thread, loop.index)))))
            emit_sync(b, size)
        publish(list(map(b.load, carried)))
        emit_sync(b, size)
        results = list(map(b.load, slots(b.sub(thread, self._member))))
        emit_sync(b, size)
        return results

    def _places_at(self, entry: Value) -> list[Value]:
        return self.places(emit_position(self._b, self._order, entry))


def _by_teams(element: str, size: int, count: int, emit: Callable[..., None]) -> Kernel:
    """A kernel that does `emit(builder, team, *its first count arguments)` for each column."""
    new_stage, listed = shared(INT, _MOST_TERMS * BLOCK), TEAMS.index(size)

    @emitted(VOID, ints(count), ints(6), ORDER, INTS)
    def do_column(b: Builder, arguments: list[Value], *state: Value) -> None:
        emit(b, _Team(b, element, size, *state), *arguments)

    @cuda.jit(launch_bounds=BLOCK)
    def run(arguments: Annotated[Any, ints(count)], columns: Divisor, grouping: Grouping) -> None:
        (_, _, totals, runs), order, stage = grouping, order_of(grouping), new_stage()
        job = first_item(1) // size
        while job < totals[listed] * columns[0]:
            number, column = divide(job, columns)
            start, end, row = runs[3 * number], runs[3 * number + 1], runs[3 * number + 2]
            do_column(
                arguments, (start, end, row, column, columns[0], thread_index()), order, stage
            )
            job += block_count() * (BLOCK // size)

    return run


def softmax(element: str, is_log: bool, is_gradient: bool, size: int) -> Kernel:
    """It takes the result, the data and `dy`."""

    def emit(b: Builder, team: _Team, *arrays: Value) -> None:
        team.places = lambda position: [team.place(array, position) for array in arrays]
        emit_softmax(team, part_type(element)(float("-inf")), is_log, is_gradient)

    return _by_teams(element, size, 3, emit)


def tied_sum(element: str, size: int) -> Kernel:
    """`sources` are as `indexing.locate` numbers them. Without `has_rows`, one row of values
    serves them all."""

    def emit(b: Builder, team: _Team, *arguments: Value) -> None:
        result, own, table, values, has_rows, sources, shift = arguments
        wanted, zero = team.read(team.place(own, team.row)), part_type(element)(0.0)

        def places(position: Value) -> list[Value]:
            source = b.lshr(b.load(b.gep(pointer(b, sources, I64), [position])), shift)
            return [team.place(table, source), team.place(values, b.mul(source, has_rows))]

        def term(entry: Value, value: Value) -> list[Value]:
            ties = b.fcmp_ordered("==", team.read(entry), wanted)
            return [b.select(ties, team.read(value), zero)]

        team.places = places
        (total,) = team.fold(term, b.fadd, [zero])
        with b.if_then(team.is_first):
            team.write(team.place(result, team.row), total)

    return _by_teams(element, size, 7, emit)
