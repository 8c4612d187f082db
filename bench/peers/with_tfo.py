"""This package: plain calls, with no `out=` and default settings."""

import numpy as np

import numba_tfops as tfo
from bench.harness.workloads import IN_PLACE_SCATTERS
from bench.peers import Idioms

idioms = Idioms(tfo.__version__, ordered_sums=True)


@idioms.of("scatter_nd")
def scatter_nd(work, data):
    indices, updates, shape = data.indices, data.values, work.shape
    return lambda: tfo.scatter_nd(indices, updates, shape)


@idioms.of("segment_mean")
def reduce_mean(work, data):
    return lambda: tfo.scatter_nd(data.indices, data.values, work.shape, reduce="mean")


@idioms.of("segment_max")
def reduce_max(work, data):
    # With this fill no peer needs a second pass to patch the rows that nothing reached.
    return lambda: tfo.scatter_nd(
        data.indices, data.values, work.shape, reduce="max", fill_value=-np.inf
    )


@idioms.of(*IN_PLACE_SCATTERS)
def in_place(work, data):
    scatter = getattr(tfo, work.op)
    return lambda: scatter(data.array, data.indices, data.values)


@idioms.of("gather_nd")
def gather_nd(work, data):
    params, indices = data.array, data.indices
    return lambda: tfo.gather_nd(params, indices)


@idioms.of("strided_slice")
def strided_slice(work, data):
    array = data.array
    begin, end, strides, begin_mask, end_mask = work.slice_spec()
    return lambda: tfo.strided_slice(array, begin, end, strides, begin_mask, end_mask)


@idioms.of("strided_slice_grad")
def strided_slice_grad(work, data):
    begin, end, strides, *masks = work.slice_spec()
    return lambda: tfo.strided_slice_grad(work.shape, begin, end, strides, data.values, *masks)


@idioms.of("strided_slice_assign")
def strided_slice_assign(work, data):
    begin, end, strides, *masks = work.slice_spec()
    return lambda: tfo.strided_slice_assign(data.array, begin, end, strides, data.values, *masks)


@idioms.of("copy")
def copy(work, data):
    return lambda: tfo.copy(data.array.transpose(work.order))


@idioms.of("reverse")
def reverse(work, data):
    return lambda: tfo.reverse(data.array, work.axis)


@idioms.of("broadcast_to")
def broadcast_to(work, data):
    return lambda: tfo.broadcast_to(data.array, work.shape)


@idioms.of("add_n")
def add_n(work, data):
    return lambda: tfo.add_n(data.terms)
