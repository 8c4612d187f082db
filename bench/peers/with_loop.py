"""The few lines of `@njit` that a user would write: constant sizes, and no checks."""

import math

import numba
import numpy as np

from bench.peers import Idioms

idioms = Idioms(f"Numba {numba.__version__}")


def _is_typed(work):
    return "float16" not in work.dtype  # Numba has no halves


def _locator(work):
    grid = work.grid
    depth = len(grid)

    @numba.njit(inline="always")
    def row_of(indices, at):
        row = 0
        for axis in range(depth):
            row = row * grid[axis] + indices[at, axis]
        return np.uint64(row)  # which spares the test for a negative subscript

    return row_of


@idioms.of("scatter_nd", "scatter_nd_add", "scatter_nd_max", "scatter_nd_update", when=_is_typed)
def scatter(work, data):
    row_of, width = _locator(work), math.prod(work.row)
    keeps_max, replaces = work.op == "scatter_nd_max", work.op == "scatter_nd_update"

    @numba.njit
    def loop(target, indices, values):
        for at in range(len(indices)):
            row = row_of(indices, at)
            for column in range(width):
                old, new = target[row, column], values[at, column]
                target[row, column] = max(old, new) if keeps_max else new if replaces else old + new

    values = data.values.reshape(-1, width)

    def call():
        target = np.zeros(work.shape, work.dtype) if data.array is None else data.array
        loop(target.reshape(-1, width), data.indices, values)
        return target

    return call


def _gather(work, data, parallel):
    row_of, width = _locator(work), math.prod(work.row)

    @numba.njit(parallel=parallel)
    def loop(result, table, indices):
        for at in numba.prange(len(indices)):
            row = row_of(indices, at)
            for column in range(width):
                result[at, column] = table[row, column]

    table, shape = data.array.reshape(-1, width), (work.count, *work.row)

    def call():
        result = np.empty(shape, table.dtype)
        loop(result.reshape(-1, width), table, data.indices)
        return result

    return call


@idioms.of("gather_nd", when=_is_typed)
def serial_gather(work, data):
    return _gather(work, data, False)


@idioms.of(
    "gather_nd", when=lambda work: _is_typed(work) and work.count * math.prod(work.row) > 3e4
)
def parallel_gather(work, data):
    return _gather(work, data, True)
