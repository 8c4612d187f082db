"""Gradients of the gathers: one scatter-add of `dy`."""

import numpy as np

from numba_tfops._backends.requests import Gather, Indices, Scatter
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.combiners import ADD
from numba_tfops._core.dtypes import INT64, native
from numba_tfops._core.indexing import PolicyName, policy_of
from numba_tfops._core.types import A, ArrayLike, Scalar, Strided
from numba_tfops._ops.gather import read_gather, read_gather_nd

from .algebra import Algebra
from .upstream import read_dy, select_eager


def gather_nd_vjp(
    dy: A,
    params: ArrayLike,
    indices: ArrayLike,
    batch_dims: int | None = 0,
    *,
    depth: int | None = None,
    fill_value: Scalar | None = None,
    bad_indices_policy: PolicyName = "error",
    wrap_negative: bool = False,
    name: str | None = None,
) -> A:
    """The gradient of `gather_nd` by `params`.

    >>> gather_nd_vjp([1.0, 10.0], [[0.0, 0.0], [0.0, 0.0]], [[1, 0], [1, 0]])
    array([[ 0.,  0.],
           [11.,  0.]])
    """
    device, policy = select_eager(dy, params, indices), policy_of(bad_indices_policy, wrap_negative)
    request = read_gather_nd(device, params, indices, batch_dims, depth, fill_value, policy)
    return _scatter_back(device, dy, request)


def gather_vjp(
    dy: A,
    params: ArrayLike,
    indices: ArrayLike,
    validate_indices: bool | None = None,
    axis: int | None = None,
    batch_dims: int | None = 0,
    *,
    fill_value: Scalar | None = None,
    bad_indices_policy: PolicyName = "error",
    wrap_negative: bool = False,
    name: str | None = None,
) -> A:
    """The gradient of `gather` by `params`.

    >>> gather_vjp([1.0, 10.0, 100.0], [0.0, 0.0, 0.0], [2, 0, 2])
    array([ 10.,   0., 101.])
    """
    device, policy = select_eager(dy, params, indices), policy_of(bad_indices_policy, wrap_negative)
    given = params, indices, validate_indices, axis, batch_dims, fill_value, policy
    return _scatter_back(device, dy, read_gather(device, *given))


def _scatter_back(
    device: StridedDevice[Strided], dy: ArrayLike, request: Gather[Strided]
) -> ArrayLike:
    params, indices, layout = request.params, request.indices, request.layout
    upstream = read_dy(device, dy, layout.shape, params.dtype)
    if layout.axis and not layout.batch_dims:
        return device.result(Scatter(ADD, params.shape, indices, upstream, axis=layout.axis), None)
    if layout.axis:
        device.check(indices, request.dims)  # to quote a bad index as the caller wrote it
        indices = _from_first_axis(Algebra(device), request)
    return device.deliver(device.run(Scatter(ADD, params.shape, indices, upstream)))


def _from_first_axis(algebra: Algebra, request: Gather[Strided]) -> Indices[Strided]:
    """Indices that also spell out the axes before the indexed ones."""
    indices, (batch_dims, axis, depth, _) = request.indices, request.layout
    leading = request.params.shape[:axis]
    outer = leading + indices.outer[batch_dims:]
    dtype = native(indices.arrays[0].dtype)
    dtype = dtype if max(leading) <= np.iinfo(dtype).max else INT64
    components = [algebra.coordinates(outer, at, dtype) for at in range(axis)]
    repeated = (*(slice(None),) * batch_dims, *(None,) * (axis - batch_dims), ...)
    for component in indices.components():
        padded = component[(*(None,) * (len(indices.outer) - component.ndim), ...)]
        components.append(algebra.cast(padded, dtype)[repeated])
    return Indices(tuple(components), "axes", outer, axis + depth, indices.policy, indices.into)
