"""The grouped engine's kernel for a `TiedSum`. As a plain loop:

for row, source in zip(ids, sources):
    result[row] += where(table[source] == own[row], values[source], 0)
"""

from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._reductions.arithmetic import Value, constant
from numba_tfops._reductions.casts import part_type

from ..indices.locate import MAX_BLOCK, new_offsets
from ..indices.segments import SHUFFLED, STARTS
from ..language.intrinsics import I64, Builder, emit_loop, emit_prefetch, emits, stay_rolled, within
from ..language.tables import Raw, Words, emit_word, job_kernel
from ..language.vectors import emit_elements, emit_put, emit_sweep
from ..runtime.compiler import Function
from ..runtime.machine import LINE
from .cells import Carried
from .grouped import Grouped, row_offset, segments_of

_AHEAD = 6  # sources


class Ties(NamedTuple):
    sources: int  # the rows of the table
    values_step: int  # from one of their rows to the next
    grouped: Grouped


@job_kernel
def tied_sum(element: str) -> Function:
    """A unit is an entry, and does the segments that start there. The result starts as zeros."""
    size = itemsize_of(element)

    @emits(types.void)
    def add(b: Builder, places: Value, sources: Value, numbers: Value) -> None:
        to, own, table, values = cgutils.unpack_tuple(b, places)
        begin, end, columns, table_step, values_step = cgutils.unpack_tuple(b, numbers)

        def some_columns(lanes: int, column: Value) -> None:
            def at(array: Value, entry: Value = None, step: Value = None) -> Value:
                row = I64(0) if entry is None else b.mul(emit_word(b, sources, entry), step)
                return b.add(b.add(array, row), b.mul(column, I64(size)))

            def read(place: Value) -> Value:
                return emit_elements(b, place, element, lanes)

            wanted, total = read(at(own)), Carried(b, [read(at(to))])
            zero = constant(ir.VectorType(part_type(element), lanes), 0.0)
            with emit_loop(b, begin, end) as entry:
                for array, step in ((table, table_step), (values, values_step)):
                    for byte in range(0, lanes * size, LINE):
                        emit_prefetch(
                            b, b.add(at(array, b.add(entry, I64(_AHEAD)), step), I64(byte))
                        )
                ties = b.fcmp_ordered("==", read(at(table, entry, table_step)), wanted)
                total.set(
                    [
                        b.fadd(
                            *total.get(), b.select(ties, read(at(values, entry, values_step)), zero)
                        )
                    ]
                )
            emit_put(b, at(to), element, *total.get())

        emit_sweep(b, columns, element, some_columns, (4 * LINE, LINE, 16))

    def run(
        plan: Ties,
        result: Raw,
        own: Raw,
        table: Raw,
        values: Raw,
        groups: Words,
        sources: Words,
        start: int,
        stop: int,
    ) -> int:
        grouped, listed, starts = plan.grouped, new_offsets(), groups[STARTS:]
        positions, columns = groups[grouped.layout.positions :], grouped.updates.columns
        segment, last = segments_of(grouped, groups, start, stop)
        for first in range(starts[segment], starts[last], MAX_BLOCK):
            end = min(first + MAX_BLOCK, starts[last])
            for entry in range(first, end):
                stay_rolled()
                position = positions[entry] if groups[SHUFFLED] else entry
                listed[entry - first] = source = sources[position]
                if not within(source, plan.sources):
                    return position
            while segment < last and starts[segment] < end:
                row = row_offset(grouped, groups, segment)
                span = max(starts[segment], first) - first, min(starts[segment + 1], end) - first
                add(
                    (result + row, own + row, table, values),
                    listed,
                    (*span, columns, columns * size, plan.values_step),
                )
                if starts[segment + 1] > end:
                    break
                segment += 1
        return NO_FAULT

    return run
