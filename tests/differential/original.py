"""TensorFlow behind this package's signatures, and the comparison of the two."""

import math

import numpy as np

from tests.support.checks import map_arrays
from tests.support.compare import assert_same

OUR_ERRORS = (ValueError, TypeError, IndexError)


def their_errors(tf):
    # Not NotFoundError or UnimplementedError: a missing kernel says nothing about validity.
    return (tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError, *OUR_ERRORS)


def to_numpy(value):
    # np.asarray alone fails on a 0-d bfloat16 tensor.
    return np.asarray(value.numpy() if hasattr(value, "numpy") else value)


def assert_agree(tf, ours, theirs):
    """Two functions return the same array, or both refuse."""
    try:
        expected = theirs()
    except their_errors(tf) as refusal:
        try:
            ours()
        except OUR_ERRORS:
            return "refused"
        raise AssertionError("only TensorFlow refuses this") from refusal
    assert_same(to_numpy(ours()), to_numpy(expected))
    return "agreed"


def _scatter_rows(tf, op, ref, indices, updates):
    """TensorFlow multiplies and divides only along axis 0, so the indexed axes become one."""
    depth = indices.shape[-1]
    numbers = np.arange(math.prod(ref.shape[:depth])).reshape(ref.shape[:depth])
    rows = tf.gather_nd(numbers, indices)
    variable = tf.Variable(ref.reshape(numbers.size, *ref.shape[depth:]))
    getattr(variable, f"scatter_{op}")(tf.IndexedSlices(tf.constant(updates), rows))
    return variable.numpy().reshape(ref.shape)


def _in_place(tf, kernel, ref, **arguments):
    variable = tf.Variable(ref)
    kernel(ref=variable.handle, **arguments)
    return variable


def _scatter(tf, name, target, indices, updates, **policy):
    op = name.rpartition("_")[2]
    if op in ("mul", "div"):
        return _scatter_rows(tf, op, target, indices, updates)
    arguments = {"indices": indices, "updates": updates, **policy}
    if name.startswith("tensor"):
        return getattr(tf.raw_ops, f"TensorScatter{op.title()}")(tensor=target, **arguments)
    return _in_place(tf, getattr(tf.raw_ops, f"ResourceScatterNd{op.title()}"), target, **arguments)


def _slice(tf, name, first, begin, end, strides, *value, **masks):
    spec = {"begin": begin, "end": end, "strides": strides}
    spec = {key: np.array(entries, "i8") for key, entries in spec.items()} | masks
    raw = tf.raw_ops
    if name == "strided_slice":
        return raw.StridedSlice(input=first, **spec)
    if name == "strided_slice_grad":
        return raw.StridedSliceGrad(shape=np.array(first, "i8"), dy=value[0], **spec)
    if name == "strided_slice_assign":
        return _in_place(tf, raw.ResourceStridedSliceAssign, first, value=value[0], **spec)
    return raw.TensorStridedSliceUpdate(input=first, value=value[0], **spec)


def run(tf, call):
    """TensorFlow's result for a call; its arrays are copied, since a tensor may alias one."""
    name, args, options = call.name, map_arrays(np.copy, call.args), dict(call.kwargs)
    if "bad_indices_policy" in options:
        options["bad_indices_policy"] = options["bad_indices_policy"].upper()
    if "scatter_nd_" in name:
        return _scatter(tf, name, *args, **options)
    if "slice" in name:
        return _slice(tf, name, *args, **options)
    if name == "stack":  # it would read a list of arrays as nested Python numbers
        return tf.stack([tf.constant(array) for array in args[0]], args[1])
    if name in ("scatter_nd", "broadcast_to", "reverse"):
        *args, integers = args
        args.append(
            tf.constant(np.array(integers, args[0].dtype if name == "scatter_nd" else "i8"))
        )
    return getattr(tf, name)(*args, **options)
