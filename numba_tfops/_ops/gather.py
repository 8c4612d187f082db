"""Reading rows by index."""

from collections.abc import Iterator

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import in_memory
from numba_tfops._backends.indices import Coordinate, Indices
from numba_tfops._backends.requests import Gather, Scatter, with_rank
from numba_tfops._core.arguments import integer, show
from numba_tfops._core.indexing import (
    GatherLayout,
    PolicyName,
    check_stated_depth,
    gather_layout,
    gather_nd_layout,
    policy_of,
    read_batch_dims,
)
from numba_tfops._core.types import A, ArrayLike, Scalar, Strided, T
from numba_tfops._reductions import ADD

from .indices import read_indices, refuse_if_numpy_differs
from .table import Outline, Sketch, op
from .values import NEEDS_MEMORY, read_fill


def scattered_back(
    device: Device[Strided], dy: Strided, request: Gather[Strided]
) -> Iterator[Strided]:
    """Each row is the sum of the rows of `dy` that were taken from it.

    >>> gather_vjp([1.0, 10.0, 100.0], [0.0, 0.0, 0.0], [2, 0, 2])
    array([ 10.,   0., 101.])
    """
    device, indices, layout = in_memory(device, NEEDS_MEMORY), request.indices, request.layout
    if not layout.batch_dims:
        yield device.run(Scatter(ADD, request.params.shape, indices, dy, axis=layout.axis))
        return
    device.check(indices, request.dims)  # to quote a bad index as the caller wrote it
    # The axes before the indexed ones are indexed too, each by its own coordinate.
    batch, rank = layout.batch_dims, len(indices.outer)
    outer = request.params.shape[: layout.axis] + indices.outer[batch:]
    repeated = (*(slice(None),) * batch, *(None,) * (layout.axis - batch), ...)
    stored = [with_rank(x, rank)[repeated] for x in indices.components()]
    components: list[Strided | Coordinate] = [*map(Coordinate, range(layout.axis)), *stored]
    indices = Indices.per_axis(components, outer, indices.policy, indices.into)
    yield device.run(Scatter(ADD, request.params.shape, indices, dy))


def _gather_nd_shape(call: Sketch) -> Outline:
    *outer, depth = call.indices.shape
    row = call.params.shape[int(call.batch_dims or 0) + int(depth) :]
    return Outline((*outer, *row), call.params.dtype)


@op(Gather, data=("params",), indices=("indices",), shape=_gather_nd_shape, gradient=scattered_back)
def gather_nd(
    device: Device[A],
    /,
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
) -> Gather[A]:
    """Take the element or row of `params` at each index tuple along the last axis of `indices`.

    The first `batch_dims` axes of both are walked together. With `bad_indices_policy="ignore"`,
    an index out of bounds gives `fill_value`. `depth`, if given, must equal `indices.shape[-1]`:
    it tells `@njit` code the rank of the result.

    >>> gather_nd([[1, 2], [3, 4]], [[1, 0], [0, 1]])
    array([3, 2])
    """
    policy, source = policy_of(bad_indices_policy, wrap_negative), device.read(params, "params")
    tuples = read_indices(device, indices, policy, source.shape, "params", "tuples")
    layout = gather_nd_layout(source.shape, tuples.shape, read_batch_dims(batch_dims))
    if depth is not None:
        check_stated_depth(tuples.shape, integer(depth, "depth"))
    if not layout.batch_dims:
        refuse_if_numpy_differs(indices, source.shape)
    return _gather(device, source, tuples, layout, fill_value)


def _gather_shape(call: Sketch) -> Outline:
    shape, outer = call.params.shape, call.indices.shape[: -1 if call.indices.is_per_axis else None]
    batch = int(call.batch_dims or 0)
    batch += len(outer) * (batch < 0)
    axis = batch if call.axis is None else int(call.axis) % len(shape)
    return Outline((*shape[:axis], *outer[batch:], *shape[axis + 1 :]), call.params.dtype)


@op(Gather, data=("params",), indices=("indices",), shape=_gather_shape, gradient=scattered_back)
def gather(
    device: Device[A],
    /,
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
) -> Gather[A]:
    """Take the slices of `params` at `indices` along `axis`, which defaults to `batch_dims`.

    As in TensorFlow, `validate_indices` does nothing.

    >>> gather([[1, 2, 3], [4, 5, 6]], [2, 0], axis=1)
    array([[3, 1],
           [6, 4]])
    """
    policy = policy_of(bad_indices_policy, wrap_negative)
    if validate_indices is not None and not isinstance(validate_indices, bool | np.bool_):
        given = show(validate_indices)
        raise TypeError(
            f"validate_indices must be True, False or None, got {given}; "
            f"for an axis, write axis={given}"
        )
    source = device.read(params, "params")
    positions = read_indices(device, indices, policy, source.shape, "params", "positions")
    layout = gather_layout(source.shape, positions.outer, axis, batch_dims)
    return _gather(device, source, positions, layout, fill_value)


def _gather(
    device: Device[T], source: T, indices: Indices[T], layout: GatherLayout, fill_value: Scalar
) -> Gather[T]:
    if layout.axis:  # a plan has checked them against the leading axes, not these
        indices.memo = None
    return Gather(source, indices, layout, read_fill(device, fill_value, source.dtype))
