"""The kernel that sums products of gathered rows."""

from typing import Annotated, Any

from numba import cuda
from numba.cuda import types

from numba_tfops._codegen.conventions import DOT_LANES
from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._reductions.arithmetic import Value
from numba_tfops._reductions.casts import part_type

from ..tuning import BLOCK
from .addressing import Divisor, divide
from .elements import Numbers
from .intrinsics import (
    INT,
    VOID,
    Builder,
    Ints,
    Kernel,
    emitted,
    first_item,
    ints,
    load,
    registers,
    store,
)


def dot(element: str) -> Kernel:
    """A thread does one piece of one position. Rows come as `indexing.locate` numbers them."""
    size, number = itemsize_of(element), getattr(types, element)
    new_sums, zero = registers(number, DOT_LANES), emitted(number)(lambda b: part_type(element)(0))

    @emitted(number, number, INT, INT)
    def add_product(b: Builder, total: Value, left: Value, right: Value) -> Value:
        numbers = Numbers(b, element)
        factors = [numbers.scalars(load(b, at, size), 1)[0] for at in (left, right)]
        return b.fadd(total, numbers.product(*factors))

    @emitted(VOID, INT, number)
    def write(b: Builder, address: Value, total: Value) -> None:
        store(b, address, size, Numbers(b, element).encode([total]))

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        arrays: Annotated[Any, ints(3)],
        entries: Ints,
        sources: Ints,
        sizes: Annotated[Any, ints(5)],
        pieces: Divisor,
    ) -> None:
        (result, left, right), (count, shift, rows, table, columns) = arrays, sizes
        position, piece = divide(first_item(1), pieces)
        if position >= count:
            return
        row, source = entries[position] >> shift, sources[position] >> shift if table else position
        if row == rows or (table and source == table):
            columns = 0
        left += (row * pieces[0] + piece) * columns * size
        right += (source * pieces[0] + piece) * columns * size
        sums, whole = new_sums(), columns & -DOT_LANES
        for lane in range(DOT_LANES):
            sums[lane] = zero()
        for first in range(0, whole, DOT_LANES):
            for lane in range(DOT_LANES):
                at = (first + lane) * size
                sums[lane] = add_product(sums[lane], left + at, right + at)
        total = sums[0] + sums[4] + (sums[2] + sums[6]) + (sums[1] + sums[5] + (sums[3] + sums[7]))
        for column in range(whole, columns):
            total = add_product(total, left + column * size, right + column * size)
        write(result + first_item(1) * size, total)

    return run
