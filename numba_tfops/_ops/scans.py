"""Running reductions by label: cumulative sums, running extremes and forward fills."""

from collections.abc import Iterator

import numpy as np

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import in_memory
from numba_tfops._backends.requests import Scan, Scatter
from numba_tfops._core.indexing import PolicyName
from numba_tfops._core.types import A, ArrayLike, DTypeLike, Scalar, Strided
from numba_tfops._gradients.scans import differentiate_scan
from numba_tfops._reductions import ScanName
from numba_tfops._reductions.record import element_or_time, reduction_of

from .segments import segment_reduce
from .table import Outline, Sketch, op
from .values import NEEDS_MEMORY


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
    if (segment_ids is None) == (offsets is None):
        given = "neither" if offsets is None else "both"
        raise TypeError(f"segment_scan takes either segment_ids or offsets, got {given}")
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
