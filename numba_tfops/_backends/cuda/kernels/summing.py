"""Kernels that add dense arrays, `lanes` elements a thread, from byte `start` up to byte `end`."""

from typing import Annotated, Any

from numba import cuda

from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._reductions.record import Recipe

from ..tuning import BLOCK, SUM_GROUP, TABLE_PIECE
from .intrinsics import (
    Ints,
    Kernel,
    first_item,
    ints,
    least,
    registers,
    thread_index,
)
from .reducing import item_type, reader, reducer

_NO_ENDING = 0, 0, 0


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


def list_inputs() -> Kernel:
    """Store a piece of the table that `sum_many` reads."""

    @cuda.jit(launch_bounds=BLOCK)
    def run(table: Ints, addresses: Annotated[Any, ints(TABLE_PIECE)]) -> None:
        if thread_index() == 0:
            for at, address in enumerate(addresses):
                table[at] = address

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
