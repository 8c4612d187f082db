"""The grouped engine's kernel for a softmax, or for its gradient. As a plain loop:

    for positions in segments:
        powers = exp(data[positions] - max(data[positions]))
        result[positions] = powers / sum(powers)

A segment is read three times, while it is in cache. Its sums are in float64.
"""

from collections.abc import Callable
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.dtypes import HALVES, itemsize_of
from numba_tfops._reductions.arithmetic import Arithmetic, Value, constant, like
from numba_tfops._reductions.casts import F64, part_type
from numba_tfops._reductions.functions import exp, log1p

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
    """Emits the work on `lanes` columns of one segment."""

    def __init__(
        self, b: Builder, element: str, lanes: int, column: Value, words: list[Value]
    ) -> None:
        self.b, self.numbers, self._element, self._lanes = b, Arithmetic(b), element, lanes
        *self._arrays, self._positions, self._begin, self._end = words
        self._skipped = b.mul(column, I64(itemsize_of(element)))

    def each(self, visit: Callable[..., list[Value]], *starts: Value) -> list[Value]:
        """Carry values through `visit(result, value, dy, *values)`, which gets three addresses."""
        b, carried = self.b, Carried(self.b, list(starts))
        with emit_loop(b, self._begin, self._end) as entry:
            position = Carried(b, [entry])
            with b.if_then(b.icmp_signed("!=", self._positions, I64(0))):
                position.set([emit_word(b, self._positions, entry)])
            pairs = zip(self._arrays[::2], self._arrays[1::2], strict=True)
            places = [
                b.add(b.add(at, self._skipped), b.mul(*position.get(), step)) for at, step in pairs
            ]
            carried.set(visit(*places, *carried.get()))
        return carried.get()

    def read(self, place: Value) -> Value:
        return emit_elements(self.b, place, self._element, self._lanes)

    def write(self, place: Value, value: Value) -> list[Value]:
        emit_put(self.b, place, self._element, value)
        return []


def _emit_softmax(
    segment: _Segment, lowest: Value, is_log: bool, is_gradient: bool, keeps: bool
) -> None:
    """If it `keeps` the powers, the result holds them between the second pass and the third."""
    b, numbers, read, zero = (
        segment.b,
        segment.numbers,
        segment.read,
        constant(like(lowest, F64), 0.0),
    )
    (peak,) = segment.each(
        lambda _, value, __, so_far: [numbers.max("f", so_far, read(value))], lowest
    )

    def add_up(
        result: Value, value: Value, dy: Value, total: Value, upstream: Value
    ) -> list[Value]:
        power = exp(numbers, b.fsub(read(value), peak))
        if keeps:
            segment.write(result, power)
        if is_gradient:
            term = read(dy) if is_log else numbers.product(power, read(dy))
            upstream = b.fadd(upstream, b.fpext(term, zero.type))
        return [b.fadd(total, b.fpext(power, zero.type)), upstream]

    total, upstream = segment.each(add_up, zero, zero)
    logarithm = b.fptrunc(log1p(numbers, b.fsub(total, constant(zero.type, 1.0))), peak.type)
    upstream = b.fptrunc(upstream if is_log else b.fdiv(upstream, total), peak.type)
    total = b.fptrunc(total, peak.type)

    def finish(result: Value, value: Value, dy: Value) -> list[Value]:
        if is_log and not is_gradient:
            return segment.write(result, b.fsub(b.fsub(read(value), peak), logarithm))
        share = b.fdiv(read(result) if keeps else exp(numbers, b.fsub(read(value), peak)), total)
        if not is_gradient:
            return segment.write(result, share)
        if is_log:
            return segment.write(result, b.fsub(read(dy), numbers.product(share, upstream)))
        return segment.write(result, numbers.product(share, b.fsub(read(dy), upstream)))

    segment.each(finish)


@job_kernel
def softmax(element: str, is_log: bool, is_gradient: bool) -> Function:
    """A unit is an entry, and does the segments that start there."""

    @emits(types.void)
    def normalise(b: Builder, columns: Value, words: Value) -> None:
        def some_columns(lanes: int, column: Value) -> None:
            segment = _Segment(b, element, lanes, column, cgutils.unpack_tuple(b, words))
            lowest = constant(ir.VectorType(part_type(element), lanes), float("-inf"))
            _emit_softmax(segment, lowest, is_log, is_gradient, keeps=element not in HALVES)

        emit_sweep(b, columns, element, some_columns)

    def run(
        plan: Normalising, result: Raw, data: Raw, dy: Raw, groups: Words, start: int, stop: int
    ) -> int:
        given, listed, starts = (
            plan.grouped.updates,
            groups[plan.grouped.layout.positions :],
            groups[STARTS:],
        )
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
