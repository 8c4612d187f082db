"""Race `scatter_nd` of float32, which widens long sums, against our own plain `+=` onto zeros."""

from functools import partial

import numpy as np

import numba_tfops as tfo
from bench.harness import racing

BYTES = 32 << 20  # of updates
# Positions for `count` updates, and the number of rows. Only the first leaves every sum short.
PATTERNS = {
    "10 updates a row": lambda rng, count: (rng.integers(0, count // 10, count), count // 10),
    "skewed": lambda rng, count: (rng.zipf(1.3, count) * 7919 % (count // 10), count // 10),
    "5,000 updates a row": lambda rng, count: (
        rng.integers(0, count // 5000, count),
        count // 5000,
    ),
}


def summing(pattern, width):
    rng, count = np.random.default_rng(0), BYTES // (4 * width)
    (indices, rows), updates = PATTERNS[pattern](rng, count), rng.random((count, width), np.float32)
    shape, zero = (rows, width), np.float32(0)

    def plain():
        return tfo.tensor_scatter_nd_add(np.broadcast_to(zero, shape), indices, updates)

    return partial(tfo.scatter_nd, indices, updates, shape), {"+=": plain}


GROUPS = {
    pattern: {f"rows of {width}": partial(summing, pattern, width) for width in (1, 4, 32, 256)}
    for pattern in PATTERNS
}
add_arguments = racing.add_arguments


def run(options):
    racing.race_cases(GROUPS, options, tolerance=1e-2)  # the plain sums drift
