"""A segment's softmax and its gradient, as LLVM IR, for any device. As a plain loop:

    powers = exp(values - max(values))
    result = powers / sum(powers)

The segment is read three times. Its sums are in order, and in float64.
"""

from collections.abc import Callable
from typing import Protocol

from numba_tfops._core.dtypes import HALVES

from .arithmetic import Arithmetic, Value, constant, like
from .casts import F64
from .functions import exp, log1p


class Segment(Protocol):
    """Emits loops over some columns of a segment. A body gets three addresses for each slice: of
    its result, its value and its `dy`."""

    numbers: Arithmetic
    element: str

    def fold(
        self,
        terms: Callable[..., list[Value]],
        join: Callable[[Value, Value], Value],
        starts: list[Value],
    ) -> list[Value]:
        """For each start, join to it one of the terms of every slice, in order."""

    def each(self, visit: Callable[..., object]) -> None: ...

    def read(self, place: Value) -> Value: ...

    def write(self, place: Value, value: Value) -> None: ...


def emit_softmax(segment: Segment, lowest: Value, is_log: bool, is_gradient: bool) -> None:
    """`lowest` is -inf, in the type that `read` gives."""
    numbers, read, b = segment.numbers, segment.read, segment.numbers.builder
    zero = constant(like(lowest, F64), 0.0)
    keeps_powers = segment.element not in HALVES  # in the result, from the second pass to the third
    (peak,) = segment.fold(
        lambda _, value, __: [read(value)], lambda x, y: numbers.max("f", x, y), [lowest]
    )

    def addends(result: Value, value: Value, dy: Value) -> list[Value]:
        terms = [power := exp(numbers, b.fsub(read(value), peak))]
        if keeps_powers:
            segment.write(result, power)
        if is_gradient:
            terms.append(read(dy) if is_log else numbers.product(power, read(dy)))
        return [b.fpext(term, zero.type) for term in terms]

    sums = segment.fold(addends, b.fadd, [zero] * (1 + is_gradient))
    logarithm = b.fptrunc(log1p(numbers, b.fsub(sums[0], constant(zero.type, 1.0))), peak.type)
    upstream = b.fptrunc(sums[-1] if is_log else b.fdiv(sums[-1], sums[0]), peak.type)
    total = b.fptrunc(sums[0], peak.type)

    def outcome(result: Value, value: Value, dy: Value) -> Value:
        if is_log and not is_gradient:
            return b.fsub(b.fsub(read(value), peak), logarithm)
        power = read(result) if keeps_powers else exp(numbers, b.fsub(read(value), peak))
        share = b.fdiv(power, total)
        if not is_gradient:
            return share
        if is_log:
            return b.fsub(read(dy), numbers.product(share, upstream))
        return numbers.product(share, b.fsub(read(dy), upstream))

    segment.each(lambda *places: segment.write(places[0], outcome(*places)))
