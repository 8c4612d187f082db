"""The grouped engine's kernel for a softmax, or for its gradient, one segment at a time."""

from collections.abc import Callable
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._reductions.arithmetic import Arithmetic, Value, constant
from numba_tfops._reductions.casts import part_type
from numba_tfops._reductions.softmax import emit_softmax

from ..indices.segments import SHUFFLED, STARTS
from ..language.intrinsics import I64, Builder, emit_loop, emits, prefetch, stay_rolled
from ..language.tables import Raw, Words, address, emit_word, job_kernel
from ..language.vectors import emit_elements, emit_put, emit_sweep
from ..runtime.compiler import Function
from .cells import Carried, piece_offsets
from .grouped import Grouped, segments_of

_AHEAD = 24  # positions


class Normalising(NamedTuple):
    result_step: int  # from one position to the next. The weights are `dy`, if there is one.
    grouped: Grouped


class _Segment:
    """A `softmax.Segment` of `lanes` columns."""

    def __init__(
        self, b: Builder, element: str, lanes: int, column: Value, words: list[Value]
    ) -> None:
        self._b, self.numbers, self.element, self._lanes = b, Arithmetic(b), element, lanes
        *self._arrays, self._positions, self._begin, self._end = words
        self._skipped = b.mul(column, I64(itemsize_of(element)))

    def each(self, visit: Callable[..., object]) -> None:
        b = self._b
        with emit_loop(b, self._begin, self._end) as entry:
            position = Carried(b, [entry])
            with b.if_then(b.icmp_signed("!=", self._positions, I64(0))):
                position.set([emit_word(b, self._positions, entry)])
            pairs = zip(self._arrays[::2], self._arrays[1::2], strict=True)
            visit(
                *(
                    b.add(b.add(at, self._skipped), b.mul(*position.get(), step))
                    for at, step in pairs
                )
            )

    def fold(
        self,
        terms: Callable[..., list[Value]],
        join: Callable[[Value, Value], Value],
        starts: list[Value],
    ) -> list[Value]:
        carried = Carried(self._b, starts)
        self.each(lambda *places: carried.set(list(map(join, carried.get(), terms(*places)))))
        return carried.get()

    def read(self, place: Value) -> Value:
        return emit_elements(self._b, place, self.element, self._lanes)

    def write(self, place: Value, value: Value) -> None:
        emit_put(self._b, place, self.element, value)


@job_kernel
def softmax(element: str, is_log: bool, is_gradient: bool) -> Function:
    """A unit is an entry, and does the segments that start there."""

    @emits(types.void)
    def normalise(b: Builder, columns: Value, words: Value) -> None:
        def some_columns(lanes: int, column: Value) -> None:
            segment = _Segment(b, element, lanes, column, cgutils.unpack_tuple(b, words))
            lowest = constant(ir.VectorType(part_type(element), lanes), float("-inf"))
            emit_softmax(segment, lowest, is_log, is_gradient)

        emit_sweep(b, columns, element, some_columns)

    def run(
        plan: Normalising, result: Raw, data: Raw, dy: Raw, groups: Words, start: int, stop: int
    ) -> int:
        given = plan.grouped.updates
        listed = groups[plan.grouped.layout.positions :]
        starts = groups[STARTS:]
        positions = address(listed) if groups[SHUFFLED] else 0
        first, last = segments_of(plan.grouped, groups, start, stop)
        for segment in range(first, last):
            begin, end = starts[segment], starts[segment + 1]
            for entry in range(
                begin + _AHEAD, min(end, begin + _AHEAD) + _AHEAD if positions else 0
            ):
                stay_rolled()
                prefetch(data + listed[entry] * given.step)
                prefetch(result + listed[entry] * plan.result_step)
                prefetch(dy + listed[entry] * given.weight_step)
            for piece in range(given.pieces if begin < end else 0):
                to, values, upstream, _ = piece_offsets(given, piece)
                arrays = (
                    result + to,
                    plan.result_step,
                    data + values,
                    given.step,
                    dy + upstream,
                    given.weight_step,
                )
                normalise(given.columns, (*arrays, positions, begin, end))
        return NO_FAULT

    return run
