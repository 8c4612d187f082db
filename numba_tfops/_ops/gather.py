"""Reading rows by index."""

from typing import Any

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.requests import Gather, Indices
from numba_tfops._core.arguments import integer, show
from numba_tfops._core.indexing import (
    GatherLayout,
    Policy,
    PolicyName,
    check_stated_depth,
    gather_layout,
    gather_nd_layout,
    policy_of,
    read_batch_dims,
)
from numba_tfops._core.types import A, ArrayLike, Scalar, T

from .indices import read_indices, refuse_if_numpy_differs
from .table import op
from .values import read_fill


@op(Gather)
def gather_nd(
    params: A,
    indices: ArrayLike,
    batch_dims: int | None = 0,
    *,
    depth: int | None = None,
    fill_value: Scalar | None = None,
    out: A | None = None,
    bad_indices_policy: PolicyName = "error",
    wrap_negative: bool = False,
    name: str | None = None,
) -> A:
    """Take the element or row of `params` at each index tuple along the last axis of `indices`.

    The first `batch_dims` axes of both are walked together. With `bad_indices_policy="ignore"`,
    an index out of bounds gives `fill_value`. `depth`, if given, must equal `indices.shape[-1]`:
    it tells `@njit` code the rank of the result.

    >>> gather_nd([[1, 2], [3, 4]], [[1, 0], [0, 1]])
    array([3, 2])
    """
    device, policy = select(params, indices, out), policy_of(bad_indices_policy, wrap_negative)
    request = read_gather_nd(device, params, indices, batch_dims, depth, fill_value, policy)
    return device.result(request, out)


def read_gather_nd(
    device: Device[T],
    params: ArrayLike,
    indices: ArrayLike,
    batch_dims: Any,
    depth: Any,
    fill_value: Scalar | None,
    policy: Policy,
) -> Gather[T]:
    source = device.read(params, "params")
    tuples = read_indices(device, indices, policy, source.shape, "params", "tuples")
    layout = gather_nd_layout(source.shape, tuples.shape, read_batch_dims(batch_dims))
    if depth is not None:
        check_stated_depth(tuples.shape, integer(depth, "depth"))
    if not layout.batch_dims:
        refuse_if_numpy_differs(indices, source.shape)
    return _gather(source, tuples, layout, fill_value)


@op(Gather)
def gather(
    params: A,
    indices: ArrayLike,
    validate_indices: bool | None = None,
    axis: int | None = None,
    batch_dims: int | None = 0,
    *,
    fill_value: Scalar | None = None,
    out: A | None = None,
    bad_indices_policy: PolicyName = "error",
    wrap_negative: bool = False,
    name: str | None = None,
) -> A:
    """Take the slices of `params` at `indices` along `axis`, which defaults to `batch_dims`.

    As in TensorFlow, `validate_indices` does nothing.

    >>> gather([[1, 2, 3], [4, 5, 6]], [2, 0], axis=1)
    array([[3, 1],
           [6, 4]])
    """
    device, policy = select(params, indices, out), policy_of(bad_indices_policy, wrap_negative)
    axes = validate_indices, axis, batch_dims
    return device.result(read_gather(device, params, indices, *axes, fill_value, policy), out)


def read_gather(
    device: Device[T],
    params: ArrayLike,
    indices: ArrayLike,
    validate_indices: Any,
    axis: Any,
    batch_dims: Any,
    fill_value: Scalar | None,
    policy: Policy,
) -> Gather[T]:
    if validate_indices is not None and not isinstance(validate_indices, bool | np.bool_):
        given = show(validate_indices)
        raise TypeError(
            f"validate_indices must be True, False or None, got {given}; "
            f"for an axis, write axis={given}"
        )
    source = device.read(params, "params")
    positions = read_indices(device, indices, policy, source.shape, "params", "positions")
    layout = gather_layout(source.shape, positions.outer, axis, batch_dims)
    return _gather(source, positions, layout, fill_value)


def _gather(source: T, indices: Indices[T], layout: GatherLayout, fill_value: Any) -> Gather[T]:
    if layout.axis:  # a plan has checked them against the leading axes
        indices.memo = None
    return Gather(source, indices, layout, read_fill(fill_value, source.dtype))
