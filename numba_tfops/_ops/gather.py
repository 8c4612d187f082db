"""Reading rows by index."""

import numpy as np

from numba_tfops._backends.cpu import shortcuts
from numba_tfops._backends.dispatch import select
from numba_tfops._core.arguments import integer
from numba_tfops._core.indexing import (
    check_stated_depth,
    gather_layout,
    gather_nd_layout,
    policy_of,
)
from numba_tfops._core.types import ArrayLike

from .index_plan import IndexPlan
from .indices import is_per_axis, read_integers, stack_per_axis
from .recording import recorded
from .values import read_fill


@recorded
def gather_nd(
    params: ArrayLike,
    indices: ArrayLike,
    batch_dims: int = 0,
    *,
    depth: int | None = None,
    fill_value: ArrayLike | None = None,
    out: ArrayLike | None = None,
    bad_indices_policy: str = "error",
    wrap_negative: bool = False,
) -> ArrayLike:
    """Take the element or row of `params` at each index tuple along the last axis of `indices`.

    The first `batch_dims` axes of both are walked together. With `bad_indices_policy="ignore"`,
    an index out of bounds gives `fill_value`. `depth`, if given, must equal `indices.shape[-1]`:
    it tells `@njit` code the rank of the result.

    >>> gather_nd([[1, 2], [3, 4]], [[1, 0], [0, 1]])
    array([3, 2])
    """
    policy = policy_of(bad_indices_policy, wrap_negative)
    plain = type(batch_dims) is int and not batch_dims and depth is fill_value is out is None
    if plain and type(params) is type(indices) is np.ndarray:
        quick = shortcuts.gather(params, indices, True, policy)
        if quick is not None:
            return quick
    device = select(params, indices, out)
    source = device.read(params, "params")
    if type(indices) is IndexPlan:
        indices, policy = indices._resolve(device, source.shape, policy)
    elif is_per_axis(indices):
        indices = stack_per_axis(device, indices)
    else:
        indices = read_integers(device, indices)
    layout = gather_nd_layout(source.shape, indices.shape, integer(batch_dims, "batch_dims"))
    if depth is not None:
        check_stated_depth(indices.shape, integer(depth, "depth"))
    fill = None if fill_value is None else read_fill(fill_value, source.dtype)
    target = device.output(out, layout.shape, source.dtype)
    return device.deliver(device.gather(source, indices, layout, policy, fill, target), out)


@recorded
def gather(
    params: ArrayLike,
    indices: ArrayLike,
    *,
    axis: int | None = None,
    batch_dims: int = 0,
    fill_value: ArrayLike | None = None,
    out: ArrayLike | None = None,
    bad_indices_policy: str = "error",
    wrap_negative: bool = False,
) -> ArrayLike:
    """Take the slices of `params` at `indices` along `axis`, which defaults to `batch_dims`.

    >>> gather([[1, 2, 3], [4, 5, 6]], [2, 0], axis=1)
    array([[3, 1],
           [6, 4]])
    """
    policy = policy_of(bad_indices_policy, wrap_negative)
    plain = type(batch_dims) is int and not batch_dims and axis is fill_value is out is None
    if plain and type(params) is type(indices) is np.ndarray:
        quick = shortcuts.gather(params, indices, False, policy)
        if quick is not None:
            return quick
    device = select(params, indices, out)
    source = device.read(params, "params")
    if is_per_axis(indices) or (type(indices) is IndexPlan and indices._per_axis):
        if type(indices) is IndexPlan or len(indices) != 1:
            raise TypeError(
                "indices is a tuple of arrays, one per axis, but gather indexes a single axis; "
                "use gather_nd"
            )
        indices = indices[0]
    if type(indices) is IndexPlan:
        indices, policy = indices._resolve(device, source.shape, policy)
    else:
        indices = read_integers(device, indices)
    layout = gather_layout(source.shape, indices.shape, axis, batch_dims)
    fill = None if fill_value is None else read_fill(fill_value, source.dtype)
    target = device.output(out, layout.shape, source.dtype)
    return device.deliver(device.gather(source, indices, layout, policy, fill, target), out)
