"""PyTorch, on rows of a target whose indexed axes are merged."""

import math

import ml_dtypes
import numpy as np
import torch

from bench.peers import Idioms
from bench.peers.with_numpy import running_total


def _to_tensor(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _to_numpy(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


idioms = Idioms(torch.__version__, _to_tensor, _to_numpy)

REDUCTIONS = {
    "scatter_nd": "sum",
    "scatter_nd_add": "sum",
    "scatter_nd_max": "amax",
    "segment_max": "amax",
    "segment_mean": "mean",
}


def _target(work, data, shape):
    """A function that gives the tensor to write into, seen with `shape`."""
    dtype = data.values.dtype
    if data.array is not None:
        view = data.array.view(shape)
        return lambda: view
    if work.op == "segment_max":
        return lambda: torch.full(shape, -math.inf, dtype=dtype)
    return lambda: torch.zeros(shape, dtype=dtype)


def _rows(work, data):
    """A function that gives each index tuple's position along the merged axes."""
    first, *others = data.indices.unbind(1)
    steps = list(zip(others, work.grid[1:], strict=True))

    def rows():
        flat = first
        for column, size in steps:
            flat = torch.add(column, flat, alpha=size)
        return flat

    return rows


@idioms.of("scatter_nd", "scatter_nd_add")
def index_add(work, data):
    target, rows = _target(work, data, work.flat_shape), _rows(work, data)
    return lambda: target().index_add_(0, rows(), data.values).view(work.shape)


@idioms.of("scatter_nd", "scatter_nd_update", when=lambda work: work.pattern == "unique")
def index_copy(work, data):
    target, rows = _target(work, data, work.flat_shape), _rows(work, data)
    return lambda: target().index_copy_(0, rows(), data.values).view(work.shape)


@idioms.of("scatter_nd", "scatter_nd_update", when=lambda work: work.depth > 1)
def index_put(work, data):
    target, columns = _target(work, data, work.shape), data.indices.unbind(1)
    accumulate = work.pattern != "unique"
    return lambda: target().index_put_(columns, data.values, accumulate)


@idioms.of(*REDUCTIONS)
def scatter_reduce(work, data):
    target, rows = _target(work, data, work.flat_shape), _rows(work, data)
    reduction, column = REDUCTIONS[work.op], (-1,) + (1,) * len(work.row)

    def call():
        where = rows().long().view(column).expand_as(data.values)
        result = target().scatter_reduce_(
            0, where, data.values, reduction, include_self=reduction != "mean"
        )
        return result.view(work.shape)

    return call


@idioms.of("gather_nd")
def index_select(work, data):
    flat, rows = data.array.view(work.flat_shape), _rows(work, data)
    return lambda: flat.index_select(0, rows())


@idioms.of("gather_nd")
def subscript(work, data):
    array, columns = data.array, data.indices.unbind(1)
    return lambda: array[columns]


@idioms.of("strided_slice")
def slice_contiguous(work, data):
    # Tensors have no negative strides: take the same elements forwards, then flip them.
    items = tuple(slice(min(kept), max(kept) + 1, abs(kept.step)) for kept in work.picked)
    flipped = [axis for axis, kept in enumerate(work.picked) if kept.step < 0]
    if flipped:
        return lambda: data.array[items].flip(flipped)
    return lambda: data.array[items].clone(memory_format=torch.contiguous_format)


@idioms.of("strided_slice_grad", "strided_slice_assign")
def assign(work, data):
    target = _target(work, data, work.shape)

    def call():
        tensor = target()
        tensor[work.subscript].copy_(data.values)
        return tensor

    return call


@idioms.of("copy")
def permute_contiguous(work, data):
    return lambda: data.array.permute(work.order).contiguous()


@idioms.of("reverse")
def flip(work, data):
    return lambda: data.array.flip(work.axis)


@idioms.of("broadcast_to")
def expand_contiguous(work, data):
    return lambda: data.array.expand(work.shape).contiguous()


@idioms.of("add_n")
def add_in_place(work, data):
    return lambda: running_total(*data.terms)
