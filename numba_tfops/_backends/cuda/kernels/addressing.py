"""From an item's number to its addresses, without dividing. `walks` prepares the arguments."""

from functools import cache
from typing import Annotated, Any, TypeAlias

from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._reductions.arithmetic import Value

from .elements import split
from .intrinsics import (
    FLAG,
    I1,
    I64,
    INT,
    Builder,
    Function,
    emitted,
    high_product,
    ints,
    load,
    record,
)

DIVISOR = ints(3)
Divisor: TypeAlias = Annotated[Any, DIVISOR]


def _quotient(b: Builder, number: Value, multiplier: Value, shift: Value) -> Value:
    return b.lshr(high_product(b, b.add(number, number), multiplier), b.and_(shift, I64(63)))


def emit_divide(b: Builder, number: Value, divisor: list[Value]) -> list[Value]:
    size, *reciprocal = divisor
    quotient = _quotient(b, number, *reciprocal)
    return [quotient, b.sub(number, b.mul(quotient, size))]


divide = emitted(ints(2), INT, DIVISOR)(emit_divide)


def steps_type(rank: int) -> Any:
    return ints(4 * rank - 2)


def emit_walk(b: Builder, item: Value, steps: list[Value]) -> list[Value]:
    offsets = [b.mul(item, stride) for stride in steps[:2]]
    for at in range(2, len(steps), 4):
        item = _quotient(b, item, *steps[at : at + 2])
        carries = zip(offsets, steps[at + 2 : at + 4], strict=True)
        offsets = [b.add(offset, b.mul(item, carry)) for offset, carry in carries]
    return offsets


@cache
def walker(rank: int) -> Function:
    """`(item, steps)`, which gives the item's byte offsets in two arrays."""
    return emitted(ints(2), INT, steps_type(rank))(emit_walk)


def bounds_type(depth: int) -> Any:
    return ints(2 + 4 * depth)


def emit_resolve(
    element: str, wraps: bool, b: Builder, address: Value, bounds: list[Value]
) -> list[Value]:
    (spacing, wrap_negative), width = bounds[:2], itemsize_of(element)
    offset, valid = I64(0), I1(1)
    for at in range(2, len(bounds), 4):
        divisor, stride = bounds[at : at + 3], bounds[at + 3]
        index = b.sext(split(b, load(b, address, width), width, 1)[0], I64)
        if wraps:
            index = (_modulo_unsigned if element == "uint64" else _modulo)(b, index, divisor)
        else:
            mask = b.and_(b.ashr(index, I64(63)), wrap_negative)
            index = b.add(index, b.and_(divisor[0], mask))
            valid = b.and_(valid, b.icmp_unsigned("<", index, divisor[0]))
        offset = b.add(offset, b.mul(index, stride))
        address = b.add(address, spacing)
    return [b.select(valid, offset, I64(0)), valid]


@cache
def resolver(depth: int, element: str, wraps: bool) -> Function:
    """`(address, bounds)`: the offset that an index tuple names, or 0, and whether it is valid.

    Each component is loaded once, so the offset is in range even if the indices are changing.
    """

    @emitted(record(INT, FLAG), INT, bounds_type(depth))
    def resolve(b: Builder, address: Value, bounds: list[Value]) -> Value:
        return emit_resolve(element, wraps, b, address, bounds)

    return resolve


def _modulo(b: Builder, index: Value, divisor: list[Value]) -> Value:
    """For a negative index, that is `size + ~(~index % size)`."""
    sign = b.ashr(index, I64(63))
    remainder = emit_divide(b, b.xor(index, sign), divisor)[1]
    return b.add(b.xor(remainder, sign), b.and_(divisor[0], sign))


def _modulo_unsigned(b: Builder, index: Value, divisor: list[Value]) -> Value:
    """The reciprocal serves 63 bits, so the lowest one is handled apart."""
    half = emit_divide(b, b.lshr(index, I64(1)), divisor)[1]
    twice = b.add(b.add(half, half), b.and_(index, I64(1)))
    return b.select(b.icmp_unsigned("<", twice, divisor[0]), twice, b.sub(twice, divisor[0]))
