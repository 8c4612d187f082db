"""Random shapes, values and indices.

Each function takes a `random.Random`. Hypothesis supplies one that it can shrink, and the
TensorFlow suite a plain one, which is much faster.
"""

import math

import ml_dtypes
import numpy as np

from tests.support.dtypes import COMPLEX, FLOATS, INTEGERS

# The reference visits each element in Python, so this bounds a case at some 20 ms.
MAX_ELEMENTS = 6000


def chance(rnd, percent):
    return rnd.randint(0, 99) >= 100 - percent  # so that a case shrinks toward "no"


def generator(rnd):
    return np.random.default_rng(rnd.randint(0, 2**31))


def shape(rnd, rank, budget=MAX_ELEMENTS):
    """Mostly tiny extents; now and then empty, or long enough for vector loops and blocks."""
    sizes = [rnd.choice([2, 1, 3, 2, 3, 4, 5] if rank < 6 else [2, 1, 2, 3]) for _ in range(rank)]
    if rank and chance(rnd, 40):
        sizes[-1] = rnd.randint(6, 70)
    if rank and chance(rnd, 25):
        sizes[rnd.randrange(max(rank - 1, 1))] = rnd.randint(6, 300)
    while math.prod(sizes) > max(budget, 1):
        axis = rnd.choice([axis for axis, size in enumerate(sizes) if size > 1])
        sizes[axis] //= 2
    if rank and chance(rnd, 5):
        sizes[rnd.randrange(rank)] = 0
    return tuple(sizes)


def rank(rnd, low=0):
    return rnd.randint(low, max(low, 10 if chance(rnd, 12) else 3))


def _sprinkle(rng, array, specials, share):
    hits = rng.random(array.shape) < share
    return np.where(hits, rng.choice(np.array(specials, array.dtype), array.shape), array)


def _floats(rng, size, dtype, style):
    if style == "few":
        return rng.choice([-2.0, -1.0, -0.0, 0.0, 0.5, 1.0, 3.0], size).astype(dtype)
    array = rng.choice([-1.0, 1.0], size) * np.exp(rng.normal(0, 0.5, size))
    if style == "plain":
        return array.astype(dtype)
    array *= 10.0 ** rng.integers(-3, 4, size)  # so that the order of a sum shows in its bits
    info = ml_dtypes.finfo(dtype)
    edges = [float(edge) for edge in (info.max, info.tiny, info.smallest_subnormal, np.inf, 0)]
    specials = [np.nan, *edges, *(-edge for edge in edges)]
    return _sprinkle(rng, array, specials, 0.2 if style == "special" else 0).astype(dtype)


def _integers(rng, size, dtype, style):
    info = np.iinfo(dtype)
    if style in ("few", "plain"):
        bound = 3 if style == "few" else 100
        return rng.integers(max(info.min, -bound), bound, size, dtype, endpoint=True)
    array = rng.integers(info.min, info.max, size, dtype, endpoint=True)
    specials = [info.min, info.max, 0, 1, 2, max(info.min, -1)]
    return _sprinkle(rng, array, specials, 0.5 if style == "special" else 0)


def _flat_values(rng, size, dtype, style):
    if dtype in FLOATS:
        return _floats(rng, size, dtype, style)
    if dtype in COMPLEX:
        return _floats(rng, 2 * size, np.dtype(f"f{dtype.itemsize // 2}"), style).view(dtype)
    if dtype in INTEGERS:
        return _integers(rng, size, dtype, style)
    if dtype.kind == "b":
        return rng.random(size) < rng.choice([0.1, 0.5, 0.9])
    unit = "u4" if dtype.kind == "U" else "u1"
    count = size * dtype.itemsize // np.dtype(unit).itemsize
    return rng.integers(ord("a"), ord("z"), count, unit).view(dtype)


STYLES = ["plain", "few", "wide", "special"]


def array(rnd, shape, dtype, styles=STYLES):
    """Values that are ordinary, full of ties, of any magnitude, or at the dtype's edges."""
    with np.errstate(all="ignore"):
        flat = _flat_values(generator(rnd), math.prod(shape), np.dtype(dtype), rnd.choice(styles))
    return flat.reshape(shape)


def indices(rnd, outer, sizes, dtypes=INTEGERS, stray=False):
    """Index tuples of shape `outer + (len(sizes),)`; with `stray`, some may be out of bounds."""
    rng, dtype = generator(rnd), rnd.choice(dtypes)
    info, count = np.iinfo(dtype), math.prod(outer)
    pattern = rnd.choice(["uniform", "uniform", "hot", "sorted"])
    far = stray and chance(rnd, 60)
    result = np.empty((count, len(sizes)), dtype)
    for axis, size in enumerate(sizes):
        column = rng.integers(0, min(max(size, 1), info.max), count).astype(dtype)
        if stray:
            bad = [-1, -size] + far * [size, -size - 1, 2 * size + 1, 2**32, info.min, info.max]
            bad = [value for value in bad if info.min <= value <= info.max] or [0]
            column = _sprinkle(rng, column, bad, 0.25 / len(sizes))
        result[:, axis] = column
    if pattern == "hot":
        result[rng.random(count) < 0.9] = result[:1]
    elif pattern == "sorted" and sizes:
        result = result[np.lexsort(result.T[::-1])]
    return result.reshape((*outer, len(sizes)))
