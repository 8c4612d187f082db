"""What `scatter_nd` and `segment_reduce` share: their dtypes, options, and running them."""

from dataclasses import replace
from typing import Any

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.requests import Copy, Gather, Indices, Scatter
from numba_tfops._core.arguments import check_allocatable, flag, integer, show
from numba_tfops._core.arrays import is_python_value
from numba_tfops._core.casting import casts_as_it_reads, is_open, settled
from numba_tfops._core.combiners import UPDATE, Combiner, element_or_time
from numba_tfops._core.dtypes import FLOAT64, INT64, dtype_of, kind_of
from numba_tfops._core.indexing import IGNORE, GatherLayout
from numba_tfops._core.types import ArrayLike, Scalar, T

from .values import read_fill


def chosen_dtype(
    device: Device[T], combiner: Combiner, dtype: Any, out: ArrayLike | None
) -> np.dtype | None:
    """What the caller asks the updates to be reduced as: `dtype`, else `out`'s."""
    if dtype is not None:
        return dtype_of(dtype)
    return None if out is None or combiner.gives_integers else device.writable(out, "out").dtype


def read_reduced(
    device: Device[T], combiner: Combiner, updates: ArrayLike, dtype: np.dtype | None, name: str
) -> tuple[T, np.dtype | None]:
    """The updates for a reduction as `dtype` or their own, and the request's `widened`."""
    if dtype is not None and is_open(dtype):
        values = device.read(updates, name)
        return device.read_as(values, settled(dtype, values, name), name), None
    in_float64 = combiner.state == "Moments"  # so its dtype is only the result's
    if dtype is not None and is_python_value(updates) and not in_float64:
        values = device.read_as(updates, dtype, name)
    else:
        values = device.read(updates, name)
    dtype = values.dtype if dtype is None else dtype
    if in_float64 and dtype.isnative and kind_of(dtype) == "f":
        combiner.check_defined(values.dtype, name)
    elif not casts_as_it_reads(values.dtype, dtype):
        values = device.read_as(values, dtype, name)
    if combiner.gives_fractions and dtype.kind in "biu":
        dtype = FLOAT64
    return values, None if dtype == values.dtype else dtype


def with_options(
    request: Scatter[T], fill_value: Scalar | None, skipna: Any, ddof: Any, *, segments: bool
) -> Scatter[T]:
    """`request`, once its updates are known to suit it. `segments` is for `segment_reduce`."""
    combiner, dtype, skipna = request.combiner, request.updates.dtype, flag(skipna, "skipna")
    name = "data" if segments else "updates"
    combiner.check_defined(request.reduced, name)
    check_allocatable(request.shape, request.dtype.itemsize)
    request.fill = read_fill(fill_value, request.dtype)
    empty = combiner.empty_value(request.dtype, skipna, segments)
    if fill_value is None and empty is not None:
        request.fill = np.array(empty).astype(request.dtype)
    if not 0 <= (ddof := integer(ddof, "ddof")) < 2**63:
        raise ValueError(f"ddof must be from 0 to 2**63 - 1, got {show(ddof)}")
    request.ddof = ddof if combiner.state == "Moments" else 0
    if skipna:
        if dtype.hasobject:
            raise TypeError(f"skipna is not defined for {name} of dtype {dtype}")
        request.skipna = kind_of(dtype if request.weights is None else request.dtype) in "fcMm"
    return request


def reduce_for(device: Device[T], request: Scatter[T], out: ArrayLike | None) -> Any:
    """Run a reduction for the caller. Kernels keep only numbers, so the others go by position."""
    if element_or_time(request.updates.dtype) or (request.combiner is UPDATE and request.is_plain):
        return device.result(request, out)
    updates, axis = request.updates, request.axis
    if request.combiner.state == "Count":
        blank = device.read(np.zeros((1,) * len(request.slices), bool), "a constant")
        if request.sources:
            blank = device.read(np.broadcast_to(False, updates.shape), "a constant")
        return device.result(replace(request, updates=blank), out)
    # For each row, the coordinates of the update that it keeps.
    updates = updates[(*(None,) * (len(request.slices) - updates.ndim), ...)]
    held = updates.shape[axis : axis + len(request.indices.outer)]
    places = np.moveaxis(np.indices(held, INT64), 0, -1) if held else np.zeros(1, INT64)
    updates = updates if held else updates[(*(slice(None),) * axis, None, ...)]
    depth, listed = places.shape[-1], device.read(places, "a constant")
    shape, nowhere = (*request.dims, depth), np.array(-1, INT64)
    kept = device.run(replace(request, shape=shape, updates=listed, axis=0, fill=nowhere))
    shape = updates.shape[:axis] + request.dims + updates.shape[axis + depth :]
    layout = GatherLayout(0, axis, depth, shape)
    taken = Gather(updates, Indices.of(kept, IGNORE, updates.shape), layout, request.fill)
    if shape == request.shape:
        return device.result(taken, out)
    return device.result(Copy.of(device.run(taken), shape=request.shape), out)
