"""Kernels that add dense arrays, and the one that sums products of gathered rows.

The first take `lanes` elements a thread, from byte `start` up to byte `end`.
"""

from typing import Annotated, Any, TypeAlias

from numba import cuda
from numba.cuda import types

from numba_tfops._codegen.conventions import DOT_LANES
from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._reductions.arithmetic import Value
from numba_tfops._reductions.casts import part_type
from numba_tfops._reductions.record import Recipe

from ..tuning import BLOCK, SUM_GROUP
from .addressing import Divisor, divide
from .elements import Numbers
from .intrinsics import (
    INT,
    INTS,
    VOID,
    Builder,
    Ints,
    Kernel,
    emitted,
    first_item,
    ints,
    least,
    load,
    record,
    registers,
    store,
)
from .reducing import item_type, reader, reducer

_NO_ENDING = 0, 0, 0
_Rows: TypeAlias = Annotated[Any, record(INTS, INT, INT)]


def sum_few(count: int, element: str, lanes: int) -> Kernel:
    recipe, width = Recipe("add", element, element, onto=True), itemsize_of(element) * lanes
    read, (begin, step, finish) = reader(recipe, lanes), reducer(recipe, lanes)

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        result: int, start: int, end: int, first: int, others: Annotated[Any, ints(count - 1)]
    ) -> None:
        at = start + first_item(1) * width
        if at < end:
            state = begin(first + at)
            for other in others:
                state = step(state, read(other + at), 0)
            finish(result + at, state, _NO_ENDING)

    return run


def sum_many(element: str, lanes: int) -> Kernel:
    """The running sum stays in registers, so any number of inputs is still one pass."""
    recipe, width = Recipe("add", element, element, onto=True), itemsize_of(element) * lanes
    read, (begin, step, finish) = reader(recipe, lanes), reducer(recipe, lanes)
    new_data = registers(item_type(recipe, lanes), SUM_GROUP)

    @cuda.jit(launch_bounds=BLOCK)
    def run(result: int, start: int, end: int, inputs: Ints, count: int) -> None:
        at, data = start + first_item(1) * width, new_data()
        if at < end:
            state = begin(inputs[0] + at)
            for group in range(1, count, SUM_GROUP):
                for turn in range(SUM_GROUP):
                    data[turn] = read(inputs[least(group + turn, count - 1)] + at)
                for turn in range(SUM_GROUP):
                    if group + turn < count:
                        state = step(state, data[turn], 0)
            finish(result + at, state, _NO_ENDING)

    return run


def dot(element: str, lanes: int) -> Kernel:
    """A thread does one piece of one position, and loads `lanes` elements at a time.

    Each side has its entries from `indices.number_rows`, their shift, and its number of rows. That
    is 0 on the right if each position has its own.
    """
    size, number = itemsize_of(element), getattr(types, element)
    new_sums, zero = registers(number, DOT_LANES), emitted(number)(lambda b: part_type(element)(0))

    def products(b: Builder, count: int, *places: Value) -> list[Value]:
        numbers = Numbers(b, element)
        factors = [numbers.scalars(load(b, at, count * size), count) for at in places]
        return list(map(numbers.product, *factors))

    several = emitted(types.UniTuple(number, lanes), INT, INT)(
        lambda b, *places: products(b, lanes, *places)
    )
    one = emitted(number, INT, INT)(lambda b, *places: products(b, 1, *places)[0])

    @emitted(VOID, INT, number)
    def write(b: Builder, address: Value, total: Value) -> None:
        store(b, address, size, Numbers(b, element).encode([total]))

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        arrays: Annotated[Any, ints(3)],
        count: int,
        columns: int,
        pieces: Divisor,
        on_left: _Rows,
        on_right: _Rows,
    ) -> None:
        (result, left, right), (position, piece) = arrays, divide(first_item(1), pieces)
        if position >= count:
            return
        (entries, shift, rows), (sources, source_shift, table) = on_left, on_right
        row = entries[position] >> shift
        source = sources[position] >> source_shift if table else position
        if row == rows or (table and source == table):
            columns = 0
        left += (row * pieces[0] + piece) * columns * size
        right += (source * pieces[0] + piece) * columns * size
        sums, whole = new_sums(), columns & -DOT_LANES
        for lane in range(DOT_LANES):
            sums[lane] = zero()
        for first in range(0, whole, DOT_LANES):
            for lane in range(0, DOT_LANES, lanes):
                at = (first + lane) * size
                terms = several(left + at, right + at)
                for step in range(lanes):
                    sums[lane + step] += terms[step]
        total = sums[0] + sums[4] + (sums[2] + sums[6]) + (sums[1] + sums[5] + (sums[3] + sums[7]))
        for column in range(whole, columns):
            total += one(left + column * size, right + column * size)
        write(result + first_item(1) * size, total)

    return run
