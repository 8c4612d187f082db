"""Ops that give a result for each slice, from its segment: running reductions, and the softmax."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import in_memory
from numba_tfops._backends.requests import Scan, Scatter, Softmax
from numba_tfops._core.arguments import flag
from numba_tfops._core.dtypes import kind_of
from numba_tfops._core.indexing import PolicyName
from numba_tfops._core.types import A, ArrayLike, DTypeLike, Scalar, Strided
from numba_tfops._gradients.scans import differentiate_scan
from numba_tfops._gradients.terms import fractional
from numba_tfops._reductions import ScanName
from numba_tfops._reductions.record import element_or_time, reduction_of

from .segments import check_labels, segment_reduce
from .table import Outline, Sketch, op
from .values import NEEDS_MEMORY, term_of


def _scanned_shape(call: Sketch) -> Outline:
    nothing = np.empty(0, call.data.dtype)
    work = segment_scan(HOST, nothing, [], reduce=call.reduce, dtype=call.dtype)
    return Outline(call.data.shape, work.dtype)


def _scan_gradient(device: Device[Strided], dy: Strided, work: Scan[Strided]) -> Iterator[Strided]:
    """It is defined for any `reduce` but "count". Of values that tie, the latest has the gradient.

    >>> segment_scan_vjp([1.0, 10.0, 100.0], [5.0, 6.0, 7.0], [0, 1, 0])
    array([101.,  10., 100.])
    """
    yield differentiate_scan(in_memory(device, NEEDS_MEMORY), work, dy)


@op(
    Scatter,
    data=("data",),
    indices=("segment_ids", "offsets"),
    shape=_scanned_shape,
    gradient=_scan_gradient,
)
def segment_scan(
    device: Device[A],
    /,
    data: A,
    segment_ids: ArrayLike | None = None,
    num_segments: int | None = None,
    *,
    offsets: ArrayLike | None = None,
    reduce: ScanName = "sum",
    axis: int = 0,
    skipna: bool = False,
    fill_value: Scalar | None = None,
    dtype: DTypeLike | None = None,
    out: A | None = None,
    bad_indices_policy: PolicyName = "error",
    wrap_negative: bool = False,
    name: str | None = None,
) -> Scan[A]:
    """For each slice of `data` along `axis`, the reduction of its segment so far, itself included.

    `reduce` is "sum", "prod", "min", "max", "count", "mean" or "last". The other arguments are as
    in `segment_reduce`. A slice that is in no segment, or has no value yet, holds what an empty
    cell would there.

    >>> segment_scan([1, 10, 2, 20, 3], [0, 1, 0, 1, 0])
    array([ 1, 10,  3, 30,  6])
    >>> nan = float("nan")
    >>> segment_scan([nan, 4.0, nan, nan], offsets=[0, 3, 4], reduce="last", skipna=True)
    array([nan,  4.,  4., nan])
    """
    reduction_of(reduce, scans=True)
    check_labels("segment_scan", segment_ids, offsets)
    (request,) = segment_reduce(
        device,
        data,
        segment_ids,
        num_segments,
        offsets=offsets,
        reduce=reduce,
        axis=axis,
        skipna=skipna,
        fill_value=fill_value,
        dtype=dtype,
        out=out,
        bad_indices_policy=bad_indices_policy,
        wrap_negative=wrap_negative,
    ).requests
    if not element_or_time(request.reduced):
        raise TypeError(
            f"segment_scan takes numbers and times, got data of dtype {request.reduced}"
        )
    return Scan(request)


def _softmax_gradient(
    device: Device[Strided], dy: Strided, work: Softmax[Strided]
) -> Iterator[Strided]:
    """The softmax is worked out again from `data`, in the same pass.

    >>> segment_softmax_vjp([4.0, 0.0, 9.0], [3.0, 3.0, 1.0], [0, 0, 1])
    array([ 1., -1.,  0.])
    """
    dtype = fractional(dy.dtype)
    data, dy = (term_of(device, x).astype(dtype).array for x in (work.scatter.updates, dy))
    yield device.run(
        replace(work, scatter=replace(work.scatter, updates=data, weights=dy, fill=None))
    )


@op(
    Scatter,
    data=("data",),
    indices=("segment_ids", "offsets"),
    needs_values=True,
    shape=lambda call: Outline(call.data.shape, fractional(call.data.dtype)),
    gradient=_softmax_gradient,
)
def segment_softmax(
    device: Device[A],
    /,
    data: A,
    segment_ids: ArrayLike | None = None,
    num_segments: int | None = None,
    *,
    offsets: ArrayLike | None = None,
    axis: int = 0,
    log: bool = False,
    out: A | None = None,
    bad_indices_policy: PolicyName = "error",
    wrap_negative: bool = False,
    name: str | None = None,
) -> Softmax[A]:
    """The softmax of `data` along `axis`, within each segment; or with `log`, its logarithm.

    The segments are as in `segment_reduce`. A slice that is in none holds 0, or with `log`, -inf.

    >>> segment_softmax([1000.0, 7.0, 1000.0], [0, 1, 0])
    array([0.5, 1. , 0.5])
    """
    check_labels("segment_softmax", segment_ids, offsets)
    values, is_log = device.read(data, "data"), flag(log, "log")
    if kind_of(values.dtype) not in "biuf":
        raise TypeError(f"segment_softmax takes real numbers, got data of dtype {values.dtype}")
    (request,) = segment_reduce(
        device,
        device.read_as(values, fractional(values.dtype), "data"),
        segment_ids,
        num_segments,
        offsets=offsets,
        axis=axis,
        fill_value=-np.inf if is_log else None,
        bad_indices_policy=bad_indices_policy,
        wrap_negative=wrap_negative,
    ).requests
    return Softmax(request, is_log)
