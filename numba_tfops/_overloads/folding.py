"""Combining one row into another.

These are the only loops that are emitted as IR. Python cannot ask LLVM to leave out the overlap
tests and the unrolling, which halve the speed of short rows.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from numba_tfops._reductions.arithmetic import Arithmetic, Value

from .arrays import Place
from .compiling import Function, defined
from .elements import WORD, kind_of, load, moved, store


def each_column(places: Sequence[Place], visit: Callable[[list[Value]], None]) -> None:
    """Emit `visit` of each place's address, for every column of the first place's row.

    The others broadcast, and none is written that another reads.
    """
    row, builder = places[0], places[0].builder

    def visit_at(where: list[Value], is_contiguous: bool) -> None:
        pointers = []
        for place in places:
            last = [WORD(place.dtype.itemsize)] if is_contiguous else place.strides[-1:]
            steps = [*place.strides[:-1], *last] if place.shape else []
            pointers.append(moved(builder, place.data, where, steps))
        visit(pointers)

    if not row.shape:
        return visit_at([], is_contiguous=False)
    rows = [place for place in places if place.shape]
    gaps = (builder.icmp_signed("!=", x.strides[-1], WORD(x.dtype.itemsize)) for x in rows)
    gapped = reduce(builder.or_, gaps)
    empty = reduce(builder.or_, (builder.icmp_signed("==", x, WORD(0)) for x in row.shape))
    with ExitStack() as stack:
        stack.enter_context(builder.if_then(builder.not_(empty)))  # its other axes can be huge
        outer = [stack.enter_context(_loop(builder, size)) for size in row.shape[:-1]]
        with builder.if_else(gapped) as (strided, contiguous):
            with strided, _loop(builder, row.shape[-1]) as column:
                visit_at([*outer, column], is_contiguous=False)
            with contiguous, _loop(builder, row.shape[-1], vectorise=True) as column:
                visit_at([*outer, column], is_contiguous=True)


@cache
def folder(operation: str) -> Function:
    """`f(target, cell, source, where)` does `target[cell] <operation>= source[where]`."""

    def typed(typing: Any, target: Any, cell: Any, source: Any, where: Any) -> Any:
        def emit(context: Any, builder: Any, values: Sequence[Value]) -> None:
            to, origin = (cgutils.unpack_tuple(builder, value) for value in values[1::2])
            row = Place(context, builder, target, values[0], to)
            update, dtype = Place(context, builder, source, values[2], origin), row.dtype
            repeated = None if update.shape else update.load(dtype)

            def combine(pointers: list[Value]) -> None:
                new = load(builder, pointers[1], update.dtype, dtype) if update.shape else repeated
                old = load(builder, pointers[0], dtype)
                store(
                    builder,
                    pointers[0],
                    dtype,
                    Arithmetic(builder).combine(operation, kind_of(dtype), old, new),
                )

            each_column([row, update], combine)

        return defined(types.none, [target, cell, source, where], emit)

    typed.__name__ = operation  # by which Numba tells apart the functions that are given one
    return intrinsic(typed)


assign = folder("update")


@contextmanager
def _loop(builder: Any, count: Any, vectorise: bool = False) -> Iterator[Any]:
    """Count from zero. `vectorise` promises that no step touches what another writes."""
    module, first = builder.module, len(builder.function.blocks)
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        latch = builder.block
    hints = [["llvm.loop.unroll.disable"], ["llvm.loop.interleave.count", cgutils.int32_t(1)]]
    hints += [] if vectorise else [["llvm.loop.vectorize.width", cgutils.int32_t(1)]]
    identity = ir.MDValue(module, [], name=str(len(module.metadata)))
    identity.operands = (identity, *map(module.add_metadata, hints))
    latch.terminator.set_metadata("llvm.loop", identity)
    for block in builder.function.blocks[first:] if vectorise else ():
        for instruction in block.instructions:
            if instruction.opname in ("load", "store"):
                instruction.set_metadata("llvm.mem.parallel_loop_access", identity)
