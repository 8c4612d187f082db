"""Draw ordinary calls at random, so that no list of workloads can be tuned to."""

import math
import random

import numpy as np

from bench.harness.workloads import Workload

INDEXED = ("scatter_nd", "scatter_nd_add", "scatter_nd_max", "gather_nd")
OPS = (*INDEXED, "strided_slice", "reverse", "broadcast_to", "add_n")
NUMBERS = ("float32", "float64", "int32", "int64")
ITEMS = ("uint8", "int16", "float32", "float64")
WIDTHS = (2, 3, 4, 8, 16, 32, 50, 64, 128, 300, 768)
LEAST_BYTES, MOST_BYTES = 1e4, 1e8


def _log_uniform(rnd, low, high):
    return math.exp(rnd.uniform(math.log(low), math.log(high)))


def _sides(rnd, size, rank):
    """Uneven sides whose product is about `size`."""
    shares = [rnd.uniform(1, 3) for _ in range(rank)]
    return tuple(max(round(size ** (share / sum(shares))), 1) for share in shares)


def _indexed(rnd, size):
    dtype, depth = rnd.choice(NUMBERS), rnd.randint(1, 3)
    row = () if rnd.random() < 0.2 else (rnd.choice(WIDTHS),)
    count = max(round(size / math.prod(row) / np.dtype(dtype).itemsize), 2)
    grid = _sides(rnd, max(count * _log_uniform(rnd, 1 / 300, 3), 2), depth)
    index_dtype, pattern = rnd.choice(["int32", "int64"]), rnd.choice(["uniform", "sorted", "zipf"])
    indexing = {"count": count, "depth": depth, "pattern": pattern, "index_dtype": index_dtype}
    return {"shape": grid + row, "dtype": dtype, **indexing}


def _item(rnd, side):
    """A slice that takes `side` positions, and the length of the axis that it takes them from."""
    match rnd.choice(["all", "step", "crop", "reversed"]):
        case "step":
            step = rnd.choice([2, 3])
            return slice(None, None, step), side * step
        case "crop":
            margin = side // 8 + 1
            return slice(margin, margin + side), side + 2 * margin
        case kind:
            return slice(None, None, -1 if kind == "reversed" else None), side


def _copy(rnd, op, size):
    dtype, rank = rnd.choice(ITEMS), rnd.randint(1, 3)
    size /= np.dtype(dtype).itemsize
    channels = (rnd.randint(2, 4),) if rank > 1 and rnd.random() < 0.4 else ()
    picks_one = op == "strided_slice" and channels and rnd.random() < 0.3
    sides = _sides(rnd, size / (1 if picks_one else math.prod(channels)), rank - len(channels))
    fields = {"shape": sides + channels, "dtype": dtype}
    if op == "reverse":
        return {**fields, "axis": rnd.randrange(rank)}
    if op == "broadcast_to":
        repeated = rnd.sample(range(rank), rnd.randint(1, max(rank - 1, 1)))
        source = (1 if axis in repeated else side for axis, side in enumerate(fields["shape"]))
        return {**fields, "source": tuple(source)}
    items, lengths = zip(*(_item(rnd, side) for side in sides), strict=True)
    if channels:
        items += (slice(1, 2) if picks_one else slice(None, None, rnd.choice([None, -1])),)
    if all(item == slice(None) for item in items):  # which some peers would not copy
        return _copy(rnd, op, size * np.dtype(dtype).itemsize)
    return {**fields, "shape": lengths + channels, "subscript": items}


def _sum(rnd, size):
    dtype, terms = rnd.choice(NUMBERS), round(_log_uniform(rnd, 2, 20))
    length = round(size / terms / np.dtype(dtype).itemsize)
    return {"shape": (length,), "dtype": dtype, "terms": terms}


def draw(count, seed):
    """Yields each call's workload, and about how many bytes it moves. The ops take turns."""
    for number in range(count):
        rnd, op = random.Random(f"{seed}-{number}"), OPS[number % len(OPS)]
        size = _log_uniform(rnd, LEAST_BYTES, MOST_BYTES)
        if op in INDEXED:
            fields = _indexed(rnd, size)
        else:
            fields = _sum(rnd, size) if op == "add_n" else _copy(rnd, op, size)
        yield Workload(f"{seed}-{number}", op, **fields), size


def describe(work):
    """The call in a few words."""
    detail = f"{work.terms} terms"
    if work.count:
        detail = f"{work.count} {work.pattern} {work.index_dtype} x {work.depth}"
    elif work.subscript:
        bounds = ((item.start, item.stop, item.step) for item in work.subscript)
        detail = ", ".join(":".join(str(x or "") for x in item) for item in bounds)
    elif work.op != "add_n":
        detail = f"from {work.source}" if work.source else f"axis {work.axis}"
    return f"{work.op} {work.dtype}{list(work.shape)}, {detail}"
