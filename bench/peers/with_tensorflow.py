"""TensorFlow: eager `tf.raw_ops` on prebuilt constants, and variables for in-place work."""

import tensorflow as tf

from bench.harness.workloads import IN_PLACE_SCATTERS
from bench.peers import Idioms

idioms = Idioms(tf.__version__, tf.constant, lambda result: result.numpy())
ops = tf.raw_ops


def _one_axis(work):
    return work.depth == 1


def _slice_arguments(work):
    begin, end, strides, begin_mask, end_mask = work.slice_spec()
    return {
        "begin": tf.constant(begin),
        "end": tf.constant(end),
        "strides": tf.constant(strides),
        "begin_mask": begin_mask,
        "end_mask": end_mask,
    }


def _on_variable(initial, op, handle_name, **arguments):
    variable = tf.Variable(initial)
    arguments[handle_name] = variable.handle

    def call():
        op(**arguments)
        return variable

    return call


def _combiner(work):
    return work.op.removeprefix("scatter_nd_").title()


@idioms.of("scatter_nd")
def scatter_nd(work, data):
    shape = tf.constant(work.shape, data.indices.dtype)
    return lambda: ops.ScatterNd(indices=data.indices, updates=data.values, shape=shape)


@idioms.of("scatter_nd", when=_one_axis)
def segment_sum(work, data):
    rows, count = data.indices[:, 0], tf.constant(work.shape[0])
    return lambda: ops.UnsortedSegmentSum(data=data.values, segment_ids=rows, num_segments=count)


@idioms.of(*IN_PLACE_SCATTERS)
def resource_scatter_nd(work, data):
    op = getattr(ops, f"ResourceScatterNd{_combiner(work)}")
    return _on_variable(data.array, op, "ref", indices=data.indices, updates=data.values)


@idioms.of(*IN_PLACE_SCATTERS, when=_one_axis)
def resource_scatter(work, data):
    op = getattr(ops, f"ResourceScatter{_combiner(work)}")
    return _on_variable(data.array, op, "resource", indices=data.indices[:, 0], updates=data.values)


@idioms.of("gather_nd")
def gather_nd(work, data):
    return lambda: ops.GatherNd(params=data.array, indices=data.indices)


@idioms.of("gather_nd", when=_one_axis)
def gather(work, data):
    rows, axis = data.indices[:, 0], tf.constant(0)
    return lambda: ops.GatherV2(params=data.array, indices=rows, axis=axis)


@idioms.of("strided_slice")
def strided_slice(work, data):
    arguments = _slice_arguments(work) | {"input": data.array}
    return lambda: ops.StridedSlice(**arguments)


@idioms.of("strided_slice_grad")
def strided_slice_grad(work, data):
    arguments = _slice_arguments(work) | {"shape": tf.constant(work.shape), "dy": data.values}
    return lambda: ops.StridedSliceGrad(**arguments)


@idioms.of("strided_slice_assign")
def resource_slice_assign(work, data):
    op = ops.ResourceStridedSliceAssign
    return _on_variable(data.array, op, "ref", value=data.values, **_slice_arguments(work))


@idioms.of("copy")
def transpose(work, data):
    order = tf.constant(work.order)
    return lambda: ops.Transpose(x=data.array, perm=order)


@idioms.of("reverse")
def reverse(work, data):
    axis = tf.constant([work.axis])
    return lambda: ops.ReverseV2(tensor=data.array, axis=axis)


@idioms.of("broadcast_to")
def broadcast_to(work, data):
    shape = tf.constant(work.shape)
    return lambda: ops.BroadcastTo(input=data.array, shape=shape)


@idioms.of("add_n")
def add_n(work, data):
    terms = list(data.terms)
    return lambda: ops.AddN(inputs=terms)
