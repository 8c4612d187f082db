"""Combining one row into another.

These are the only loops that are emitted as IR. Python cannot ask LLVM to leave out the overlap
tests and the unrolling, which halve the speed of short rows.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from numba_tfops._codegen.arithmetic import Arithmetic

from .arrays import Place
from .compiling import Function, defined
from .elements import WORD, kind_of, load, moved, store


class _Steps(Arithmetic):
    def divide(self, kind: str, total: Any, count: Any) -> Any:
        """What finishes a mean: each part is divided on its own."""
        if kind == "c":
            return tuple(self.div("f", part, count[0]) for part in total)
        return self.div(kind, total, count)


def on_rows(name: str, visit: Callable[[Place, Place], Any], result: Any = types.none) -> Function:
    """`f(target, cell, source, where)`, which emits `visit(target[cell], source[where])`."""

    def typed(typing: Any, target: Any, cell: Any, source: Any, where: Any) -> Any:
        def emit(context: Any, builder: Any, values: Sequence[Any]) -> Any:
            to, origin = (cgutils.unpack_tuple(builder, value) for value in values[1::2])
            row = Place(context, builder, target, values[0], to)
            return visit(row, Place(context, builder, source, values[2], origin))

        return defined(result, [target, cell, source, where], emit)

    typed.__name__ = name  # by which Numba tells apart the functions that are given one
    return intrinsic(typed)


@cache
def folder(step: str, *casts: np.dtype) -> Function:
    """`target[cell] <step>= source[where]`. The source broadcasts, and goes through `casts`."""

    def visit(row: Place, source: Place) -> None:
        builder, dtype = row.builder, row.dtype
        conversions = (*casts, dtype)
        repeated = None if source.shape else source.load(*conversions)

        def combine(where: list[Any], steps: list[Any], source_steps: list[Any]) -> None:
            to = moved(builder, row.data, where, steps)
            origin = moved(builder, source.data, where, source_steps)
            new = load(builder, origin, source.dtype, *conversions) if source.shape else repeated
            new = _Steps(builder).combine(step, kind_of(dtype), load(builder, to, dtype), new)
            store(builder, to, dtype, new)

        if not row.shape:
            return combine([], [], [])
        places = [place for place in (row, source) if place.shape]
        gaps = (builder.icmp_signed("!=", x.strides[-1], WORD(x.dtype.itemsize)) for x in places)
        gapped = reduce(builder.or_, gaps)
        empty = reduce(builder.or_, (builder.icmp_signed("==", x, WORD(0)) for x in row.shape))
        with ExitStack() as stack:
            stack.enter_context(builder.if_then(builder.not_(empty)))  # its other axes can be huge
            outer = [stack.enter_context(_loop(builder, size)) for size in row.shape[:-1]]
            with builder.if_else(gapped) as (strided, contiguous):
                with strided, _loop(builder, row.shape[-1]) as i:
                    combine([*outer, i], row.strides, source.strides)
                with contiguous, _loop(builder, row.shape[-1], vectorise=True) as i:
                    steps = ([*x.strides[:-1], WORD(x.dtype.itemsize)] for x in (row, source))
                    combine([*outer, i], *steps)

    return on_rows("_".join(map(str, (step, *casts))), visit)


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
