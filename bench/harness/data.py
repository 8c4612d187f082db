"""Seeded NumPy data for a workload."""

import math
import zlib
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np

from bench.harness.workloads import IN_PLACE_SCATTERS

# Values repeat with this period, as drawing gigabytes would take longer than the timing does.
# It is a prime, so that no row, plane or image lines up with another.
PERIOD = 1_000_003
# Clustered indices come in runs of this many, which fall among as many neighbouring rows.
CLUSTER = 64


class Data(NamedTuple):
    array: Any = None  # what is read, or changed in place
    indices: Any = None  # of shape (count, depth)
    values: Any = None  # what is scattered or assigned
    terms: tuple = ()


def _zipf(rng, rows, count):
    weights = 1 / np.arange(1, rows + 1)
    return rng.permutation(rows)[rng.choice(rows, count, p=weights / weights.sum())]


def _clustered(rng, rows, count):
    starts = rng.integers(rows, size=count // CLUSTER + 1).repeat(CLUSTER)[:count]
    return (starts + rng.integers(CLUSTER, size=count)) % rows


PATTERNS = {
    "uniform": lambda rng, rows, count: rng.integers(rows, size=count),
    "unique": lambda rng, rows, count: rng.choice(rows, count, replace=False),
    "sorted": lambda rng, rows, count: np.sort(rng.integers(rows, size=count)),
    "single_row": lambda rng, rows, count: np.full(count, rows // 2),
    "zipf": _zipf,
    "clustered": _clustered,
}


def _indices(rng, work):
    if work.pattern == "uniform":
        columns = [rng.integers(n, size=work.count, dtype=work.index_dtype) for n in work.grid]
    else:
        rows = PATTERNS[work.pattern](rng, work.flat_shape[0], work.count)
        columns = np.unravel_index(rows, work.grid)
    return np.stack(columns, axis=1, dtype=work.index_dtype)


def _random(rng, shape, dtype):
    size = math.prod(shape)
    if np.dtype(dtype).kind in "iu":
        period = rng.integers(np.iinfo(dtype).max, size=min(size, PERIOD), dtype=dtype)
    else:
        # Repeated in-place adds of these grow linearly: far from overflow, and never denormal.
        period = rng.uniform(-1, 1, min(size, PERIOD)).astype(dtype)
    array = np.empty(size, dtype)
    for start in range(0, size, PERIOD):
        array[start : start + PERIOD] = period[: size - start]
    return array.reshape(shape)


def generate(work):
    """The workload's inputs, the same in every process."""
    rng = np.random.default_rng(zlib.crc32(work.name.encode()))

    def random(shape):
        return _random(rng, shape, work.dtype)

    match work.op:
        case "add_n":
            return Data(terms=tuple(random(work.shape) for _ in range(work.terms)))
        case "broadcast_to":
            return Data(random(work.source))
        case "strided_slice" | "reverse" | "copy":
            return Data(random(work.shape))
        case "strided_slice_grad":
            return Data(values=random(work.sliced_shape))
        case "strided_slice_assign":
            return Data(random(work.shape), values=random(work.sliced_shape))
        case "gather_nd":
            return Data(random(work.shape), _indices(rng, work))
    target = random(work.shape) if work.op in IN_PLACE_SCATTERS else None
    return Data(target, _indices(rng, work), random((work.count, *work.row)))
