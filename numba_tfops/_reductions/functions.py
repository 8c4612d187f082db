"""Exponentials and logarithms, as LLVM IR. Unlike a C library's, they have the same bits on every
machine and in every lane. Each is within about two units in the last place."""

from math import factorial, log, sqrt

from llvmlite import ir

from .arithmetic import Arithmetic, Value, constant, like

_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469057e-4  # a whole number times the first is exact
_LN2_HIGH_64, _LN2_LOW_64 = 0.6931471803691238, 1.9082149292705877e-10


def _is_single(value: Value) -> bool:
    return isinstance(getattr(value.type, "element", value.type), ir.FloatType)


def _polynomial(numbers: Arithmetic, x: Value, coefficients: list[float]) -> Value:
    """From the lowest power up. Its even and odd powers are summed apart, which halves the wait."""
    b, square, sums = numbers.builder, numbers.product(x, x), []
    for first in (0, 1):
        *lower, total = (constant(x.type, each) for each in coefficients[first::2])
        for each in reversed(lower):
            total = b.fadd(numbers.product(total, square), each)
        sums.append(total)
    return b.fadd(sums[0], numbers.product(sums[1], x))


def exp(numbers: Arithmetic, x: Value) -> Value:
    """Of float32 or float64: a power of two, times the series of what is left."""
    b, times, is_single = numbers.builder, numbers.product, _is_single(x)
    fraction_bits, bias, terms = (23, 127, 8) if is_single else (52, 1023, 14)
    high, low = (_LN2_HIGH, _LN2_LOW) if is_single else (_LN2_HIGH_64, _LN2_LOW_64)
    limit = (bias + fraction_bits + 3) * log(2)  # beyond it, the result is 0 or infinite anyway
    for relation, bound in (("<", -limit), (">", limit)):
        x = b.select(
            b.fcmp_ordered(relation, x, constant(x.type, bound)), constant(x.type, bound), x
        )
    # Adding this leaves an integer in the low bits.
    rounder = constant(x.type, 1.5 * 2**fraction_bits)
    shifted = b.fadd(times(x, constant(x.type, 1 / log(2))), rounder)
    whole, power = b.fsub(shifted, rounder), b.sub(numbers.bits(shifted), numbers.bits(rounder))
    rest = b.fsub(
        b.fsub(x, times(whole, constant(x.type, high))), times(whole, constant(x.type, low))
    )
    tail = _polynomial(numbers, rest, [1 / factorial(at) for at in range(2, terms)])
    result = b.fadd(constant(x.type, 1.0), b.fadd(rest, times(times(rest, rest), tail)))
    half = b.ashr(power, constant(power.type, 1))
    for part in (half, b.sub(power, half)):  # in two steps, since the result may be subnormal
        bits = b.shl(b.add(part, constant(part.type, bias)), constant(part.type, fraction_bits))
        result = times(result, b.bitcast(bits, x.type))
    return result


def log1p(numbers: Arithmetic, x: Value) -> Value:
    """`log(1 + x)`, of a float64 that is NaN, or finite and not negative."""
    b, times = numbers.builder, numbers.product
    one, word = constant(x.type, 1.0), like(x, ir.IntType(64))
    total = b.fadd(one, x)
    # The total is a power of two, times a number between the roots of 1/2 and of 2.
    above = b.sub(numbers.bits(total), numbers.bits(constant(x.type, sqrt(0.5))))
    power = b.ashr(above, constant(word, 52))
    near = b.bitcast(b.sub(numbers.bits(total), b.shl(power, constant(word, 52))), x.type)
    ratio = b.fdiv(b.fsub(near, one), b.fadd(near, one))
    series = _polynomial(numbers, times(ratio, ratio), [2 / odd for odd in range(1, 24, 2)])
    lost = b.fdiv(b.fsub(x, b.fsub(total, one)), total)  # what rounding the total took away
    whole = times(b.sitofp(power, x.type), constant(x.type, log(2)))
    return b.fadd(whole, b.fadd(times(ratio, series), lost))
