"""Reducing the slices of an array by label: group-bys, embedding bags and message passing."""

from typing import Any

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.requests import Indices, Scatter
from numba_tfops._core.arguments import axis_of, integer, show
from numba_tfops._core.combiners import ADD, Combiner, Reduction, reduction_of
from numba_tfops._core.dtypes import INT64, native
from numba_tfops._core.indexing import Policy, PolicyName, policy_of
from numba_tfops._core.types import A, ArrayLike, DTypeLike, Scalar, Shape, T
from numba_tfops._core.views import broadcasts

from .indices import IndexPlan, read_integers, read_labels
from .reducing import chosen_dtype, read_reduced, reduce_for, with_options
from .table import op


@op(Scatter)
def segment_reduce(
    data: A,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    *,
    reduce: Reduction = "sum",
    axis: int = 0,
    indices: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    skipna: bool = False,
    ddof: int = 0,
    fill_value: Scalar | None = None,
    dtype: DTypeLike | None = None,
    out: A | None = None,
    bad_indices_policy: PolicyName = "error",
    wrap_negative: bool = False,
    deterministic: bool = True,
    name: str | None = None,
) -> A:
    """Reduce, in order, the slices of `data` along `axis` that share a label in `segment_ids`.

    `reduce` is "sum", "prod", "min", "max", "mean", "count", "var", "std", "first", "last",
    "argmin" or "argmax". With `indices`, slice `e` is `data.take(indices[e], axis)`, and a sum may
    multiply it by `weights[e]`. Neither makes an array of the slices. `skipna` leaves out NaN.

    A segment with no value holds `fill_value`. By default that is 0 for a sum or a count, 1 for a
    product, and -1 for the arg forms. For the rest it is 0, but NaN under `skipna`, and NaT for
    dates.

    >>> segment_reduce([1.0, 2.0, 4.0], [2, 0, 2], reduce="mean")
    array([2. , 0. , 2.5])
    >>> segment_reduce([[1, 2], [10, 20]], [0, 0, 1], indices=[0, 1, 1], weights=[1, 2, 3])
    array([[21, 42],
           [30, 60]])
    """
    device = select(data, weights, segment_ids, indices, out)
    policy = policy_of(bad_indices_policy, wrap_negative)
    given = data, segment_ids, num_segments, reduce, axis, indices, weights, dtype, out, policy
    request = read_segments(device, *given, deterministic)
    return reduce_for(device, with_options(request, fill_value, skipna, ddof, segments=True), out)


def read_segments(
    device: Device[T],
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: Any,
    reduce: object,
    axis: Any,
    indices: ArrayLike | None,
    weights: ArrayLike | None,
    dtype: DTypeLike | None,
    out: ArrayLike | None,
    policy: Policy,
    deterministic: bool,
) -> Scatter[T]:
    combiner = reduction_of(reduce)
    chosen = chosen_dtype(device, combiner, dtype, out)
    if chosen is None:
        data = device.read(data, "data")
        chosen = default_dtype(combiner, data.dtype)
    values, widened = read_reduced(device, combiner, data, chosen, "data")
    if not values.ndim:
        raise ValueError("data must have rank 1 or more, got shape ()")
    axis = axis_of(axis, values.ndim)
    if type(segment_ids) is not IndexPlan:
        segment_ids = read_integers(device, segment_ids, "segment_ids")
    size = segment_count(device, segment_ids, num_segments)
    ids = read_labels(device, segment_ids, policy, (size,), 0, "segment_ids")
    sources = None
    if indices is not None:
        sources = read_labels(device, indices, policy, values.shape, axis, "indices")
    shape = ids.into = _result_shape(values.shape, axis, ids, sources, size)
    request = Scatter(combiner, shape, ids, values, None, None, deterministic, axis, sources)
    request.widened = widened
    if weights is not None:
        request.weights = _read_weights(device, weights, request, reduce)
    return request


def default_dtype(combiner: Combiner, dtype: np.dtype) -> np.dtype:
    """As in NumPy, bools and narrow integers sum and multiply in 64 bits."""
    if combiner.name in ("add", "mul") and dtype.kind in "biu":
        return np.dtype(np.uint64) if dtype.kind == "u" else INT64
    return native(dtype)


def segment_count(device: Device[T], segment_ids: Any, num_segments: Any) -> int:
    """`segment_ids` are a plan, or have been read."""
    if num_segments is not None:
        if (size := integer(num_segments, "num_segments")) < 0:
            raise ValueError(f"num_segments must not be negative, got {show(num_segments)}")
        return size
    if type(segment_ids) is IndexPlan:
        return segment_ids.shape[0]
    return max(device.extreme("max", segment_ids) + 1, 0) if segment_ids.size else 0


def _result_shape(
    data: Shape, axis: int, ids: Indices[T], sources: Indices[T] | None, size: int
) -> Shape:
    end = axis + len(ids.outer)
    if sources and (len(ids.outer) != 1 or sources.outer != ids.outer):
        raise ValueError(
            "indices and segment_ids must be 1-D and of one length, "
            f"got shapes {sources.outer} and {ids.outer}"
        )
    if not sources and data[axis:end] != ids.outer:
        raise ValueError(
            f"segment_ids of shape {ids.outer} must match the axes of data from axis {axis} on, "
            f"but data has shape {data}"
        )
    return *data[:axis], size, *data[end:]


def _read_weights(device: Device[T], weights: ArrayLike, request: Scatter[T], reduce: object) -> T:
    if request.combiner is not ADD:
        raise ValueError(f"weights are for sums only, got reduce={show(reduce)}")
    ADD.check_defined(request.dtype, "data")
    array = device.read_as(weights, native(request.dtype), "weights")
    outer, slices = request.indices.outer, request.slices
    if array.shape == outer:
        return array[(*(None,) * request.axis, ..., *(None,) * len(request.row))]
    if array.ndim != len(slices) or not broadcasts(array.shape, slices):
        raise ValueError(
            f"weights must have shape {outer}, one for each slice, or else {slices} with 1s where "
            f"they repeat; got shape {array.shape}"
        )
    return array
