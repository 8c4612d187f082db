"""The kernel that sums products of gathered rows."""

from typing import NamedTuple

from llvmlite import ir

from numba_tfops._backends.cpu.language.intrinsics import (
    Builder,
    Value,
    Vector,
    emits,
    prefetch,
    stay_rolled,
)
from numba_tfops._backends.cpu.language.tables import Raw, job_kernel
from numba_tfops._backends.cpu.language.vectors import combiner, emit_shuffle, loader, storer
from numba_tfops._backends.cpu.runtime.compiler import Function, helper
from numba_tfops._codegen.conventions import DOT_LANES, NO_FAULT
from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._reductions.casts import part_type

from ..language.tables import Operands
from .locate import DROPPED, MAX_BLOCK, Locator, locate_block, new_offsets


class Products(NamedTuple):
    pieces: int
    columns: int
    ahead: int
    gathers: int  # whether there are sources
    locator: Locator
    sources: Locator


def _run_product(element: str) -> Function:
    size, lanes = itemsize_of(element), ir.VectorType(part_type(element), DOT_LANES)
    load, add, times = (
        loader(element, DOT_LANES),
        *(combiner(x, element, DOT_LANES) for x in ("add", "mul")),
    )
    load_one, add_one, times_one = (
        loader(element, 1),
        *(combiner(x, element, 1) for x in ("add", "mul")),
    )
    zeros, store = emits(Vector(lanes))(lambda builder: lanes(None)), storer(element, 1)

    @emits(Vector(ir.VectorType(lanes.element, 1)))
    def joined(builder: Builder, sums: Value) -> Value:
        while (half := sums.type.count // 2) > 0:
            halves = (emit_shuffle(builder, sums, sums, [*range(x, x + half)]) for x in (0, half))
            sums = builder.fadd(*halves)
        return sums

    @helper
    def product(to: Raw, left: Raw, right: Raw, columns: int, soon: tuple[int, int]) -> None:
        sums, whole = zeros(), (columns & -DOT_LANES) * size
        for at in range(0, whole, DOT_LANES * size):
            stay_rolled()
            prefetch(left + soon[0] + at)
            prefetch(right + soon[1] + at)
            sums = add(sums, times(load(left + at), load(right + at)))
        total = joined(sums)
        for at in range(whole, columns * size, size):
            stay_rolled()
            total = add_one(total, times_one(load_one(left + at), load_one(right + at)))
        store(to, total)

    return product


@job_kernel
def dot(element: str) -> Function:
    """A unit is a position."""
    size, product = itemsize_of(element), _run_product(element)

    def run(
        plan: Products,
        result: Raw,
        left: Raw,
        right: Raw,
        sources: Operands,
        indices: Operands,
        start: int,
        stop: int,
    ) -> int:
        rows, others, pieces, width = new_offsets(), new_offsets(), plan.pieces, plan.columns * size
        for first in range(start, stop, MAX_BLOCK):
            count = min(MAX_BLOCK, stop - first)
            fault = locate_block(plan.locator, indices, first, count, rows)[1]
            if plan.gathers:
                fault = min(fault, locate_block(plan.sources, sources, first, count, others)[1])
            else:
                for at in range(count):
                    others[at] = (first + at) * pieces * width
            if fault != NO_FAULT:
                return fault
            for at in range(count):
                row, other, to = rows[at], others[at], result + (first + at) * pieces * size
                columns = 0 if row == DROPPED or other == DROPPED else plan.columns
                soon = rows[at + plan.ahead] - row, others[at + plan.ahead] - other
                prefetch(right + other + soon[1] + pieces * width - 1)
                for piece in range(pieces):
                    stay_rolled()
                    skipped = piece * width
                    product(
                        to + piece * size,
                        left + row + skipped,
                        right + other + skipped,
                        columns,
                        soon,
                    )
        return NO_FAULT

    return run
