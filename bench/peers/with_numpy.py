"""NumPy."""

import math
from functools import partial

import numpy as np

from bench.peers import Idioms

idioms = Idioms(np.__version__)

COMBINERS = {
    "scatter_nd": np.add,
    "scatter_nd_add": np.add,
    "segment_mean": np.add,
    "scatter_nd_max": np.maximum,
    "segment_max": np.maximum,
}
MOVES = ("strided_slice", "reverse", "copy", "broadcast_to")
# Up to this many channels, a long strided loop for each can beat one short loop for each pixel.
FEW_CHANNELS = 4


def _target(work, data):
    """A function that gives the array to write into."""
    shape, dtype = work.shape, np.dtype(work.dtype)
    if data.array is not None:
        return lambda: data.array
    if work.op == "segment_max":
        return partial(np.full, shape, -np.inf, dtype)
    return partial(np.zeros, shape, dtype)


def _rows(work, data):
    """A function that gives each index tuple's position along the merged axes."""
    columns, grid = tuple(data.indices.T), work.grid
    if work.depth == 1:
        return lambda: columns[0]
    return partial(np.ravel_multi_index, columns, grid)


@idioms.of(*COMBINERS, when=lambda work: work.op != "segment_mean")
def ufunc_at(work, data):
    target, columns, at = _target(work, data), tuple(data.indices.T), COMBINERS[work.op].at

    def call():
        result = target()
        at(result, columns, data.values)
        return result

    return call


@idioms.of(*COMBINERS)
def flat_ufunc_at(work, data):
    """`ufunc.at` has a fast loop for one dimension only, which repays indexing each element."""
    target, rows, at = _target(work, data), _rows(work, data), COMBINERS[work.op].at
    width, values = math.prod(work.row), data.values.ravel()
    within_row = np.arange(width)

    def call():
        result = target()
        cells = rows() if width == 1 else (rows()[:, None] * width + within_row).ravel()
        at(result.ravel(), cells, values)
        if work.op == "segment_mean":
            result /= np.bincount(rows(), minlength=len(result)).clip(1).astype(work.dtype)[:, None]
        return result

    return call


@idioms.of("scatter_nd", when=lambda work: not work.row and "int" not in work.dtype)
def bincount(work, data):
    rows, size = _rows(work, data), math.prod(work.shape)
    return lambda: np.bincount(rows(), data.values, size).astype(work.dtype).reshape(work.shape)


@idioms.of("scatter_nd", "scatter_nd_update", when=lambda work: work.pattern == "unique")
@idioms.of("strided_slice_grad", "strided_slice_assign")
def assign(work, data):
    target, where = _target(work, data), work.subscript or tuple(data.indices.T)

    def call():
        result = target()
        result[where] = data.values
        return result

    return call


@idioms.of("gather_nd")
def take(work, data):
    flat, rows = data.array.reshape(work.flat_shape), _rows(work, data)
    return lambda: flat.take(rows(), 0)


@idioms.of("gather_nd")
def subscript(work, data):
    array, columns = data.array, tuple(data.indices.T)
    return lambda: array[columns]


def _view(work, array):
    match work.op:
        case "reverse":
            return np.flip(array, work.axis)
        case "copy":
            return array.transpose(work.order)
        case "broadcast_to":
            return np.broadcast_to(array, work.shape)
    return array[work.subscript]


@idioms.of(*MOVES)
def copy(work, data):
    array, items = data.array, work.subscript
    if work.op == "strided_slice":  # spelled out, since one of these times call overhead
        return lambda: array[items].copy()
    return lambda: _view(work, array).copy()


@idioms.of(*MOVES, when=lambda work: work.shape[-1] <= FEW_CHANNELS and not work.order)
def copy_by_channel(work, data):
    def call():
        view = _view(work, data.array)
        result = np.empty(view.shape, view.dtype)
        for channel in range(view.shape[-1]):
            result[..., channel] = view[..., channel]
        return result

    return call


@idioms.of("broadcast_to")
def tile(work, data):
    source = (1,) * (len(work.shape) - len(work.source)) + work.source
    repeats = [size // have for size, have in zip(work.shape, source, strict=True)]
    return lambda: np.tile(data.array, repeats)


@idioms.of("add_n")
def add_in_place(work, data):
    return lambda: running_total(*data.terms)


def running_total(first, second, *rest):
    """One new array, which takes each further term in place. It suits tensors too."""
    total = first + second
    for term in rest:
        total += term
    return total
