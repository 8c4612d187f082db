"""Time `scatter_nd_add` inside a user's `@njit` loop, against the same loop written by hand."""

from functools import partial

import numba
import numpy as np

import numba_tfops as tfo
from bench.harness import racing

CALLS, TARGET_ROWS = 10_000, 64
SIZES = ((1, 1), (4, 8), (16, 8), (64, 16))  # rows in one call, and their width


@numba.njit
def through_the_package(target, indices, updates):
    for step in range(len(indices)):
        tfo.scatter_nd_add(target, indices[step], updates[step])


@numba.njit
def by_hand(target, indices, updates):
    for step in range(len(indices)):
        for position in range(indices.shape[1]):
            row = indices[step, position, 0]
            for column in range(target.shape[1]):
                target[row, column] += updates[step, position, column]


def calling(count, width):
    rng = np.random.default_rng(0)
    indices = rng.integers(TARGET_ROWS, size=(CALLS, count, 1))
    updates = rng.standard_normal((CALLS, count, width), np.float32)

    def onto_zeros(loop):
        target = np.zeros((TARGET_ROWS, width), np.float32)
        loop(target, indices, updates)
        return target

    return partial(onto_zeros, through_the_package), {"by hand": partial(onto_zeros, by_hand)}


GROUPS = {
    f"{CALLS:,} calls": {f"{n} rows of {width}": partial(calling, n, width) for n, width in SIZES}
}
add_arguments = racing.add_arguments


def run(options):
    racing.race_cases(GROUPS, options)
