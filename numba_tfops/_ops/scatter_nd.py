"""Making a new array from indexed updates."""

from typing import Any

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.requests import Copy, Scatter
from numba_tfops._core.arguments import check_allocatable, shape_of
from numba_tfops._core.casting import check_castable
from numba_tfops._core.combiners import ADD, Combiner, Reduction, reduction_of
from numba_tfops._core.dtypes import FLOAT64, STRING_KINDS, dtype_of
from numba_tfops._core.indexing import (
    Policy,
    PolicyName,
    policy_of,
)
from numba_tfops._core.types import A, ArrayLike, DTypeLike, Scalar, ShapeLike, T

from .scatter import read_scatter
from .table import op
from .values import read_fill

# Dtypes that leave their length or unit to the data.
_OPEN_DTYPES = tuple(map(np.dtype, ("S", "U", "M8", "m8")))


@op(Scatter)
def scatter_nd(
    indices: ArrayLike,
    updates: A,
    shape: ShapeLike,
    *,
    reduce: Reduction = "add",
    fill_value: Scalar | None = None,
    dtype: DTypeLike | None = None,
    out: A | None = None,
    bad_indices_policy: PolicyName = "error",
    wrap_negative: bool = False,
    deterministic: bool = True,
    name: str | None = None,
) -> A:
    """Make an array of `shape` from `updates`, reducing those that share an index, in order.

    `reduce` is "add" (or "sum"), "mul", "min", "max", "mean", "update", "argmin" or "argmax".
    A cell that no update reaches holds `fill_value`: by default zero, or -1 for the arg forms.

    >>> scatter_nd([[0], [2], [0]], [1, 10, 100], [4])
    array([101,   0,  10,   0])
    >>> scatter_nd([0, 0], [-3.0, -5.0], [2], reduce="max", fill_value=9)
    array([-3.,  9.])
    """
    device, policy = select(updates, indices, out), policy_of(bad_indices_policy, wrap_negative)
    given = indices, updates, shape, reduce, fill_value, dtype, out, policy, deterministic
    request = read_reduction(device, *given)
    if not _joins(request):
        return device.result(request, out)
    # The result is as wide as it needs to be, unless the caller fixed its dtype.
    joined = device.join_strings(request, fill_value)
    if out is not None or (dtype is not None and dtype_of(dtype).itemsize):
        joined = device.read_as(joined, request.dtype, "the result")
    return device.deliver(joined) if out is None else device.result(Copy.of(joined), out)


def read_reduction(
    device: Device[T],
    indices: ArrayLike,
    updates: ArrayLike,
    shape: ShapeLike,
    reduce: object,
    fill_value: Scalar | None,
    dtype: DTypeLike | None,
    out: ArrayLike | None,
    policy: Policy,
    deterministic: bool,
) -> Scatter[T]:
    combiner, shape = reduction_of(reduce), shape_of(shape)
    values = _typed_updates(device, combiner, updates, dtype, out)
    request = read_scatter(device, combiner, shape, "shape", indices, values, policy, deterministic)
    check_allocatable(shape, request.dtype.itemsize)
    if not _joins(request):
        combiner.check_defined(values.dtype, "updates")
        if fill_value is None and combiner.finish == "position":
            fill_value = -1
        request.fill = read_fill(fill_value, request.dtype)
    return request


def _typed_updates(
    device: Device[T], combiner: Combiner, updates: ArrayLike, dtype: Any, out: ArrayLike | None
) -> T:
    """The updates in the dtype that they are reduced in: `dtype`, else `out`'s, else their own."""
    if dtype is not None:
        dtype = dtype_of(dtype)
    elif out is not None and combiner.finish != "position":
        dtype = device.writable(out, "out").dtype
    if dtype is None:
        values = device.read(updates, "updates")
    elif dtype in _OPEN_DTYPES:
        values = device.read(updates, "updates")
        check_castable(values.dtype, dtype, "updates")
        # Only variable-width strings must be looked at to settle a length.
        sample = values if values.dtype.kind == "T" else np.empty(0, values.dtype)
        values = device.read_as(values, np.asarray(sample).astype(dtype).dtype, "updates")
    else:
        values = device.read_as(updates, dtype, "updates")
    if combiner.finish == "divide" and values.dtype.kind in "biu":
        return device.read_as(values, FLOAT64, "updates")
    return values


def _joins(request: Scatter[T]) -> bool:
    """Whether it adds strings. TensorFlow's and pandas' come as arrays of objects."""
    return request.combiner is ADD and request.dtype.kind in f"{STRING_KINDS}O"
