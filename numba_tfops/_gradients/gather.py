"""Gradients of the gathers: one scatter-add of `dy`."""

from typing import Any

import numpy as np

from numba_tfops._backends.device import Scatter
from numba_tfops._backends.strided import NO_FAULT, StridedDevice
from numba_tfops._core.arguments import integer
from numba_tfops._core.dtypes import native
from numba_tfops._core.indexing import (
    GatherLayout,
    Policy,
    gather_layout,
    gather_nd_layout,
    policy_of,
)
from numba_tfops._core.types import Array, ArrayLike, Shape
from numba_tfops._ops.gather import check_stated_depth
from numba_tfops._ops.index_plan import IndexPlan
from numba_tfops._ops.indices import is_per_axis, read_integers, stack_per_axis

from .algebra import INT64, Algebra
from .upstream import read_dy, select_in_memory


def gather_nd_vjp(
    dy: ArrayLike,
    params: ArrayLike,
    indices: ArrayLike,
    batch_dims: int = 0,
    *,
    depth: int | None = None,
    fill_value: ArrayLike | None = None,
    bad_indices_policy: str = "error",
    wrap_negative: bool = False,
) -> ArrayLike:
    """The gradient of `gather_nd` by `params`.

    >>> gather_nd_vjp([1.0, 10.0], [[0.0, 0.0], [0.0, 0.0]], [[1, 0], [1, 0]])
    array([[ 0.,  0.],
           [11.,  0.]])
    """
    device = select_in_memory(dy, params, indices)
    source = device.read(params, "params")
    array, policy = _read(device, indices, source, policy_of(bad_indices_policy, wrap_negative))
    layout = gather_nd_layout(source.shape, array.shape, integer(batch_dims, "batch_dims"))
    if depth is not None:
        check_stated_depth(array.shape, integer(depth, "depth"))
    return _scatter_back(device, dy, source, array, layout, policy, _memo(indices, layout))


def gather_vjp(
    dy: ArrayLike,
    params: ArrayLike,
    indices: ArrayLike,
    *,
    axis: int | None = None,
    batch_dims: int = 0,
    fill_value: ArrayLike | None = None,
    bad_indices_policy: str = "error",
    wrap_negative: bool = False,
) -> ArrayLike:
    """The gradient of `gather` by `params`.

    >>> gather_vjp([1.0, 10.0, 100.0], [0.0, 0.0, 0.0], [2, 0, 2])
    array([ 10.,   0., 101.])
    """
    device = select_in_memory(dy, params, indices)
    source = device.read(params, "params")
    if is_per_axis(indices) and len(indices) == 1:
        indices = indices[0]
    elif is_per_axis(indices) or getattr(indices, "_per_axis", False):
        raise TypeError("indices is a tuple of arrays, one per axis; use gather_nd_vjp")
    array, policy = _read(device, indices, source, policy_of(bad_indices_policy, wrap_negative))
    layout = gather_layout(source.shape, array.shape, axis, batch_dims)
    return _scatter_back(device, dy, source, array, layout, policy, _memo(indices, layout))


def _read(
    device: StridedDevice, indices: ArrayLike, params: Array, policy: Policy
) -> tuple[Array, Policy]:
    if type(indices) is IndexPlan:
        return indices._resolve(device, params.shape, policy)
    read = stack_per_axis if is_per_axis(indices) else read_integers
    return read(device, indices), policy


def _memo(indices: ArrayLike, layout: GatherLayout) -> dict[Any, Any] | None:
    """A plan's grouping, if this gather reads the plan's indices as a scatter would."""
    if type(indices) is not IndexPlan or layout.axis:
        return None
    positions = indices._indices.ndim == 1 and not indices._per_axis
    return indices._memo if positions != layout.tuples else None


def _scatter_back(
    device: StridedDevice,
    dy: ArrayLike,
    params: Array,
    indices: Array,
    layout: GatherLayout,
    policy: Policy,
    memo: dict[Any, Any] | None,
) -> ArrayLike:
    upstream = read_dy(device, dy, layout.shape, params.dtype)
    tuples = indices if layout.tuples else indices[..., None]
    positions = indices.ndim == 1 and not layout.tuples and not layout.axis
    if layout.axis or not (layout.tuples or positions):
        # The scatter would quote its own indices in an error, and not the caller's.
        dims = params.shape[layout.axis : layout.axis + layout.depth]
        fault = device.find_bad_index(indices, dims, policy)
        if fault != NO_FAULT:
            raise device.index_error(indices, layout.tuples, fault, params.shape)
    if layout.axis:
        tuples = _from_first_axis(Algebra(device), tuples, layout, params.shape)
    scatter = Scatter("add", tuples, upstream, policy, positions, memo=memo)
    result = device.scatter_new(params.shape, upstream.dtype, scatter, None, None)
    return device.deliver(result, None)


def _from_first_axis(algebra: Algebra, tuples: Array, layout: GatherLayout, shape: Shape) -> Array:
    """Index tuples that also spell out the axes before the indexed ones."""
    leading = shape[: layout.axis]
    outer = leading + tuples.shape[layout.batch_dims : -1]
    dtype = native(tuples.dtype) if max(leading) <= np.iinfo(tuples.dtype).max else INT64
    repeated = (None,) * (layout.axis - layout.batch_dims)
    tuples = algebra.cast(tuples, dtype)[(*(slice(None),) * layout.batch_dims, *repeated, ...)]
    components = [algebra.coordinates(outer, axis, dtype) for axis in range(layout.axis)]
    components += [tuples[..., component] for component in range(layout.depth)]
    return algebra.device.stack_indices(components, outer, dtype)
