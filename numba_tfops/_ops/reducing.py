"""What `scatter_nd` and `segment_reduce` share: dtypes, options, running, and the gradient."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Generic

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import in_memory
from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Copy, Gather, Scatter, with_rank
from numba_tfops._core.arguments import check_allocatable, flag, integer, show
from numba_tfops._core.arrays import is_python_value
from numba_tfops._core.casting import casts_as_it_reads, is_open, settled
from numba_tfops._core.dtypes import FLOAT64, INT64, dtype_of, kind_of
from numba_tfops._core.indexing import IGNORE, GatherLayout
from numba_tfops._core.types import ArrayLike, DTypeLike, Scalar, Shape, Strided, T
from numba_tfops._gradients.cells import differentiate
from numba_tfops._reductions import UPDATE
from numba_tfops._reductions.record import Reduction, element_or_time

from .values import NEEDS_MEMORY, read_fill


@dataclass(slots=True)
class Reducing(Generic[T]):
    """The work of a reducing op."""

    requests: list[Scatter[T]]  # one for each of the reduction's results
    weighs_slices: bool = False  # whether the weights were given with the shape of the ids

    @property
    def shape(self) -> Shape:
        return self.requests[0].shape

    @property
    def dtype(self) -> np.dtype:
        return self.requests[0].dtype


def chosen_dtype(
    device: Device[T], reduction: Reduction, dtype: DTypeLike, out: ArrayLike | None
) -> np.dtype | None:
    """What the caller asks the updates to be reduced as: `dtype`, else `out`'s."""
    if out is not None and reduction.results[1:]:
        raise ValueError(
            f"out cannot hold the {len(reduction.results)} results of {reduction.name}"
        )
    if dtype is not None:
        return dtype_of(dtype)
    return None if out is None or reduction.gives_integers else device.writable(out, "out").dtype


def read_reduced(
    device: Device[T], reduction: Reduction, updates: ArrayLike, dtype: np.dtype | None, name: str
) -> tuple[T, np.dtype | None]:
    """The updates for a reduction as `dtype` or their own, and the request's `widened`."""
    if dtype is not None and is_open(dtype):
        values = device.read(updates, name)
        return device.read_as(values, settled(dtype, values, name), name), None
    # Where a reduction has its own working element, `dtype` is only the result's.
    if dtype is not None and is_python_value(updates) and not reduction.works_in:
        values = device.read_as(updates, dtype, name)
    else:
        values = device.read(updates, name)
    dtype = values.dtype if dtype is None else dtype
    if reduction.works_in and dtype.isnative and kind_of(dtype) == "f":
        reduction.check_defined(values.dtype, name)
    elif not casts_as_it_reads(values.dtype, dtype):
        values = device.read_as(values, dtype, name)
    if reduction.gives_fractions and dtype.kind in "biu":
        dtype = FLOAT64
    return values, None if dtype == values.dtype else dtype


def with_options(
    device: Device[T],
    request: Scatter[T],
    *,
    fill_value: Scalar | None,
    skipna: object,
    ddof: object,
    segments: bool,
) -> Reducing[T]:
    """The work for `request`, once its updates suit it. `segments` is for `segment_reduce`."""
    reduction, dtype, skips = request.reduction, request.updates.dtype, flag(skipna, "skipna")
    name = "data" if segments else "updates"
    reduction.check_defined(request.reduced, name)
    if not 0 <= (freedom := integer(ddof, "ddof")) < 2**63:
        raise ValueError(f"ddof must be from 0 to 2**63 - 1, got {show(ddof)}")
    request.ddof = freedom if reduction.takes_ddof else 0
    if skips:
        if dtype.hasobject:
            raise TypeError(f"skipna is not defined for {name} of dtype {dtype}")
        request.skipna = kind_of(dtype if request.weights is None else request.dtype) in "fcMm"
    others = [replace(request, result_number=at) for at in range(1, len(reduction.results))]
    for each in (request, *others):
        check_allocatable(each.shape, each.dtype.itemsize)
        each.fill = read_fill(device, fill_value, each.dtype)
        empty = reduction.empty_value(each.dtype, skips, segments)
        if fill_value is None and empty is not None:
            each.fill = np.array(empty).astype(each.dtype)
    return Reducing([request, *others])


def run_reduction(device: Device[T], work: Reducing[T], out: ArrayLike | None) -> ArrayLike:
    request, *others = work.requests
    if others:
        return tuple(map(device.deliver, device.run_each(work.requests)))
    if element_or_time(request.updates.dtype) or (request.reduction is UPDATE and request.is_plain):
        return device.result(request, out)
    # Kernels keep only numbers and times in their states.
    if request.reduction.reads_values:
        return _by_position(device, request, out)
    shape = request.updates.shape if request.sources else (1,) * len(request.slices)
    blank = device.read(np.broadcast_to(False, shape), "a constant")
    return device.result(replace(request, updates=blank), out)


def _by_position(device: Device[T], request: Scatter[T], out: ArrayLike | None) -> ArrayLike:
    """Select among the coordinates of the updates, and then gather those that are kept."""
    updates, axis = request.updates, request.axis
    updates = with_rank(updates, len(request.slices))
    held = updates.shape[axis : axis + len(request.indices.outer)]
    places = np.moveaxis(np.indices(held, INT64), 0, -1) if held else np.zeros(1, INT64)
    updates = updates if held else updates[(*(slice(None),) * axis, None, ...)]
    depth, listed = places.shape[-1], device.read(places, "a constant")
    shape, nowhere = (*request.dims, depth), np.array(-1, INT64)
    kept = device.run(replace(request, shape=shape, updates=listed, axis=0, fill=nowhere))
    shape = updates.shape[:axis] + request.dims + updates.shape[axis + depth :]
    layout = GatherLayout(batch_dims=0, axis=axis, depth=depth, shape=shape)
    taken = Gather(updates, Indices.of(kept, IGNORE, updates.shape), layout, request.fill)
    if shape == request.shape:
        return device.result(taken, out)
    return device.result(Copy.of(device.run(taken), shape=request.shape), out)


def reduction_gradients(
    device: Device[Strided], dy: Strided, work: Reducing[Strided]
) -> Iterator[Strided]:
    """It is defined for any `reduce` but "count" and the arg forms. With `weights`, it is a pair.

    >>> scatter_nd_vjp([6.0, 1.0], [0, 1, 0], [5.0, 7.0, 9.0], [2], reduce="mean")
    array([3., 1., 3.])
    >>> segment_reduce_vjp([1.0, 10.0], [2.0, 3.0], [0, 1, 1], indices=[0, 0, 1], weights=[4, 5, 6])
    (array([54., 60.]), array([ 2., 20., 30.]))
    """
    request = work.requests[0]
    request.reduction.check_defined(request.reduced, "updates")  # `scatter_nd` also joins strings
    gradients = differentiate(in_memory(device, NEEDS_MEMORY), request, dy)
    yield next(gradients)
    for d_weights in gradients:
        slices = (*(0,) * request.axis, ..., *(0,) * len(request.row))
        yield d_weights[slices] if work.weighs_slices else d_weights
