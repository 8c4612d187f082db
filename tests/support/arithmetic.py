"""The contract's arithmetic on single values, for the reference.

Integers are Python's. Floats are NumPy scalars, whose operations each round once, in their own
precision. A complex value is a pair of those, so that NumPy's complex formulas play no part.
"""

import functools
import math
import operator

import numpy as np

from tests.support.dtypes import COMPLEX, FLOATS, HALVES, supports


def accumulator_of(dtype):
    return np.dtype("f4") if dtype in HALVES else dtype


def unpack(array):
    """The elements in C order, as the values that `combiner` works on."""
    flat = array.astype(accumulator_of(array.dtype)).reshape(-1)
    if array.dtype in COMPLEX:
        return list(zip(flat.real, flat.imag, strict=True))
    return flat.tolist() if array.dtype.kind in "biu" else list(flat.copy())


def pack(values, dtype, shape):
    """The inverse of `unpack`, and the only place where a half is rounded."""
    if dtype in COMPLEX:
        return np.array(values, f"f{dtype.itemsize // 2}").reshape(-1).view(dtype).reshape(shape)
    return np.array(values, accumulator_of(dtype)).astype(dtype).reshape(shape)


def beats(op, new, old):
    """Whether `new` strictly wins a "min" or a "max": NaN and NaT beat the rest, and -0 < +0."""
    if old != old or new != new:
        return old == old
    if isinstance(new, np.datetime64 | np.timedelta64):
        return new < old if op == "min" else new > old
    new, old = ((value, math.copysign(1, value)) for value in (new, old))
    return new < old if op == "min" else new > old


def _truncating_div(a, b):
    quotient = abs(a) // abs(b)
    return quotient if (a < 0) == (b < 0) else -quotient


def _complex_mul(x, y):
    (a, b), (c, d) = x, y
    return a * c - b * d, a * d + b * c


def _complex_div(x, y):
    (a, b), (c, d) = x, y
    if c == 0 and d == 0:
        return a / abs(c), b / abs(d)
    if abs(c) >= abs(d):
        ratio = d / c
        scale = c + d * ratio
        return (a + b * ratio) / scale, (b - a * ratio) / scale
    ratio = c / d
    scale = c * ratio + d
    return (a * ratio + b) / scale, (b * ratio - a) / scale


_RING = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


def combiner(op, dtype):
    """The function (old, new) -> value for a scatter op."""
    if op == "update":
        return lambda old, new: new
    if not supports(op, dtype):
        raise TypeError(f"{op} is not defined on {dtype}")
    if op in ("min", "max"):
        return lambda old, new: new if beats(op, new, old) else old
    if dtype.kind == "b":
        return operator.or_ if op == "add" else operator.and_
    if dtype in FLOATS:
        return _RING.get(op, operator.truediv)
    if dtype in COMPLEX:
        if op in ("mul", "div"):
            return _complex_mul if op == "mul" else _complex_div
        return lambda old, new: tuple(map(_RING[op], old, new))
    exact = _RING.get(op, _truncating_div)
    lowest, span = int(np.iinfo(dtype).min), 256**dtype.itemsize
    return lambda old, new: (exact(old, new) - lowest) % span + lowest


def float_sum(blocks, averages=False, is_dense=False):
    """A float32 sum goes on in float64 after its first 1,024 values, or in a dense call from its
    start. It is then divided there."""
    if isinstance(blocks[0][0], tuple):
        parts = ([[value[part] for value in block] for block in blocks] for part in (0, 1))
        return tuple(float_sum(part, averages, is_dense) for part in parts)
    narrow, totals = type(blocks[0][0]), []
    for block in blocks:
        total = narrow(0)
        for count, value in enumerate(block):
            total = (total if count < 1024 and not is_dense else np.float64(total)) + value
        totals.append(total)
    total = functools.reduce(operator.add, totals)
    return narrow(total / type(total)(sum(map(len, blocks))) if averages else total)


def _moved(spread, new_origin):
    count, origin, total, squares = spread
    shift = new_origin - origin
    rest = total - count * shift
    return count, new_origin, rest, squares - shift * (total + rest)


def _spread(values):
    """The count, an origin, and the sums of the distances from it and of their squares."""
    count, origin, total, squares = 0, np.float64(values[0]), np.float64(0), np.float64(0)
    for count, value in enumerate(values):
        if count >= 32 and count.bit_count() == 1:
            _, origin, total, squares = _moved(
                (count, origin, total, squares), origin + total / count
            )
        distance = np.float64(value) - origin
        total, squares = total + distance, squares + distance * distance
    return count + 1, origin, total, squares


def _joined(first, second):
    count = first[0] + second[0]
    mean = first[1] + (first[2] + (second[2] + second[0] * (second[1] - first[1]))) / count
    first, second = _moved(first, mean), _moved(second, mean)
    return count, mean, first[2] + second[2], first[3] + second[3]


def variance(blocks, ddof):
    """In float64, from the distances to the first value, or to the mean of the first 32, 64, ..."""
    count, _, total, squares = functools.reduce(_joined, map(_spread, blocks))
    spread = squares - total * (total / count)
    return (0 if spread < 0 else spread) / (count - ddof) if count > ddof else np.nan


def is_missing(value):
    return any(part != part for part in (value if isinstance(value, tuple) else [value]))
