"""Reducing the slices of an array by label: group-bys, embedding bags and message passing."""

import numpy as np

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.device import Device
from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Scatter
from numba_tfops._core.arguments import axis_of, integer, show
from numba_tfops._core.dtypes import FLOAT64, INT64, kind_of, native
from numba_tfops._core.indexing import Policy, PolicyName, policy_of
from numba_tfops._core.strides import broadcasts
from numba_tfops._core.types import A, ArrayLike, DTypeLike, Scalar, Shape, T
from numba_tfops._reductions import ReductionName
from numba_tfops._reductions.record import Reduction, reduction_of

from .indices import IndexPlan, read_integers, read_labels
from .reducing import (
    Reducing,
    chosen_dtype,
    quantile_dtype,
    read_q,
    read_reduced,
    reduction_gradients,
    run_reduction,
    with_options,
)
from .table import Outline, Sketch, op, sizes_of


def _segments_shape(call: Sketch) -> Outline:
    shape, ids, size, rank = call.data.shape, call.segment_ids, call.num_segments, 1
    if ids is None:
        size = call.offsets.shape[0] - 1
    elif ids.planned_size is not None:
        size, rank = ids.planned_size if size is None else size, max(len(ids.shape) - 1, 1)
    else:
        size, rank = call.unknown_size() if size is None else size, len(ids.shape)
    nothing, axis = np.empty(0, call.data.dtype), int(call.axis) % len(shape)
    weights = None if call.weights is None else np.empty(0, call.weights.dtype)
    work = segment_reduce(
        HOST, nothing, [], reduce=call.reduce, q=call.q, weights=weights, dtype=call.dtype
    )
    return Outline(
        (*work.shape[:-1], *shape[:axis], *sizes_of(size), *shape[axis + rank :]), work.dtype
    )


@op(
    Scatter,
    data=("data", "weights"),
    indices=("segment_ids", "indices", "offsets"),
    factor="weights",
    run=run_reduction,
    shape=_segments_shape,
    gradient=reduction_gradients,
)
def segment_reduce(
    device: Device[A],
    /,
    data: A,
    segment_ids: ArrayLike | None = None,
    num_segments: int | None = None,
    *,
    offsets: ArrayLike | None = None,
    reduce: ReductionName | tuple[ReductionName, ...] = "sum",
    q: ArrayLike | None = None,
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
) -> Reducing[A]:
    """Reduce, in order, the slices of `data` along `axis` that share a label in `segment_ids`.

    `reduce` is "sum", "prod", "min", "max", "mean", "count", "var", "std", "first", "last",
    "argmin", "argmax", "median", "quantile" (at `q`), "any", "all" or "logsumexp". A tuple of those
    gives a tuple of results. With `indices`, slice `e` is `data.take(indices[e], axis)`, and a sum
    or a mean may weigh it by `weights[e]`. Neither makes an array of the slices. `skipna` leaves
    out NaN.

    `offsets` may stand in for the ids: segment `i` is then the slices from `offsets[i]` up to
    `offsets[i + 1]`.

    A segment with no value holds `fill_value`. By default that is 0 for a sum or a count, 1 for a
    product, and -1 for the arg forms. For the rest it is 0, but NaN under `skipna`, and NaT for
    dates.

    >>> segment_reduce([1.0, 2.0, 4.0], [2, 0, 2], reduce="mean")
    array([2. , 0. , 2.5])
    >>> segment_reduce([[1, 2], [10, 20]], [0, 0, 1], indices=[0, 1, 1], weights=[1, 2, 3])
    array([[21, 42],
           [30, 60]])
    >>> segment_reduce([1, 2, 4, 8], offsets=[0, 3, 3, 4])
    array([7, 0, 8])
    >>> segment_reduce([1, 2, 9, 4], [0, 0, 0, 1], reduce=("median", "count"))
    (array([2., 4.]), array([3, 1]))
    """
    policy = policy_of(bad_indices_policy, wrap_negative)
    is_tuple = isinstance(reduce, tuple | list)
    names = list(reduce) if is_tuple and reduce else [reduce]
    reductions = list(map(reduction_of, names))
    check_labels("segment_reduce", segment_ids, offsets)
    if is_tuple and out is not None:
        raise ValueError(f"out cannot hold the tuple of results of reduce={show(reduce)}")
    fractions, chosen = read_q(q, reductions), chosen_dtype(device, reductions[0], dtype, out)
    if chosen is None:
        data = device.read(data, "data")
        if weights is not None and data.dtype.kind in "biu":
            chosen = FLOAT64 if kind_of(device.read(weights, "weights").dtype) == "f" else None
    each = [
        read_reduced(
            device,
            x,
            data,
            quantile_dtype(x, default_dtype(x, data.dtype), q) if chosen is None else chosen,
            "data",
        )
        for x in reductions
    ]
    values = each[0][0]
    if not values.ndim:
        raise ValueError("data must have rank 1 or more, got shape ()")
    axis, sources = axis_of(axis, values.ndim), None
    if indices is not None:
        sources = read_labels(device, indices, policy, values.shape, axis, "indices")
    if offsets is None:
        ids, size = _read_ids(device, segment_ids, num_segments, policy)
    else:
        ids, size = _read_offsets(device, offsets, num_segments, sources, values.shape[axis])
    shape = ids.into = _result_shape(values.shape, axis, ids, sources, size)
    work: Reducing[A] = Reducing([], is_tuple)
    for spelling, reduction, (values, widened) in zip(names, reductions, each, strict=True):
        request = Scatter(reduction, shape, ids, values, deterministic=deterministic, axis=axis)
        request.sources, request.widened = sources, widened
        if weights is not None:
            request.weights, work.weighs_slices = _read_weights(device, weights, request, spelling)
        own = with_options(
            device,
            request,
            fill_value=fill_value,
            skipna=skipna,
            ddof=ddof,
            segments=True,
            q=fractions,
        )
        work.outputs += own.outputs
        work.is_tuple |= own.is_tuple
    return work


def check_labels(op: str, segment_ids: ArrayLike, offsets: ArrayLike) -> None:
    if (segment_ids is None) == (offsets is None):
        given = "neither" if offsets is None else "both"
        raise TypeError(f"{op} takes either segment_ids or offsets, got {given}")


def _read_ids(
    device: Device[T], segment_ids: ArrayLike, num_segments: object, policy: Policy
) -> tuple[Indices[T], int]:
    if type(segment_ids) is not IndexPlan:
        segment_ids = read_integers(device, segment_ids, "segment_ids")
    size = segment_count(device, segment_ids, num_segments)
    return read_labels(device, segment_ids, policy, (size,), 0, "segment_ids"), size


def _read_offsets(
    device: Device[T],
    offsets: ArrayLike,
    num_segments: object,
    sources: Indices[T] | None,
    slices: int,
) -> tuple[Indices[T], int]:
    if type(offsets) is IndexPlan:
        raise TypeError(f"offsets must be integers, got {offsets!r}; pass a plan as segment_ids")
    array = read_integers(device, offsets, "offsets")
    if array.ndim != 1 or not array.size:
        raise ValueError(
            "offsets must be 1-D, with one more entry than there are segments, "
            f"got shape {array.shape}"
        )
    size = array.size - 1
    if num_segments is not None and integer(num_segments, "num_segments") != size:
        raise ValueError(
            f"num_segments = {show(num_segments)}, but {array.size} offsets give {size}"
        )
    if sources and len(sources.outer) != 1:
        raise ValueError(f"indices must be 1-D to be cut by offsets, got shape {sources.outer}")
    return Indices.of_offsets(array, sources.count if sources else slices, (size,)), size


def default_dtype(reduction: Reduction, dtype: np.dtype) -> np.dtype:
    """As in NumPy, bools and narrow integers sum and multiply in 64 bits."""
    if reduction.widens_integers and dtype.kind in "biu":
        return np.dtype(np.uint64) if dtype.kind == "u" else INT64
    return native(dtype)


def segment_count(device: Device[T], segment_ids: ArrayLike, num_segments: object) -> int:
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


def _read_weights(
    device: Device[T], weights: ArrayLike, request: Scatter[T], reduce: object
) -> tuple[T, bool]:
    """The weights at the slices' full rank, and whether there was just one for each slice."""
    if not request.reduction.takes_weights:
        raise ValueError(f"weights are for sums and means only, got reduce={show(reduce)}")
    request.reduction.variant(request.dtype, True).check_defined(request.dtype, "data")
    array = device.read_as(weights, native(request.dtype), "weights")
    outer, slices = request.indices.outer, request.slices
    if array.shape == outer:
        return array[(*(None,) * request.axis, ..., *(None,) * len(request.row))], True
    if array.ndim != len(slices) or not broadcasts(array.shape, slices):
        raise ValueError(
            f"weights must have shape {outer}, one for each slice, or else {slices} with 1s where "
            f"they repeat; got shape {array.shape}"
        )
    return array, False
