"""Making a new array from indexed updates."""

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.requests import Copy, Scatter
from numba_tfops._core.arguments import check_allocatable, shape_of
from numba_tfops._core.combiners import ADD, Reduction, reduction_of
from numba_tfops._core.dtypes import STRING_KINDS, dtype_of
from numba_tfops._core.indexing import (
    Policy,
    PolicyName,
    policy_of,
)
from numba_tfops._core.types import A, ArrayLike, DTypeLike, Scalar, ShapeLike, T

from .reducing import chosen_dtype, read_reduced, reduce_for, with_options
from .scatter import read_scatter
from .table import op


@op(Scatter)
def scatter_nd(
    indices: ArrayLike,
    updates: A,
    shape: ShapeLike,
    *,
    reduce: Reduction = "add",
    skipna: bool = False,
    ddof: int = 0,
    fill_value: Scalar | None = None,
    dtype: DTypeLike | None = None,
    out: A | None = None,
    bad_indices_policy: PolicyName = "error",
    wrap_negative: bool = False,
    deterministic: bool = True,
    name: str | None = None,
) -> A:
    """Make an array of `shape` from `updates`, reducing those that share an index, in order.

    `reduce`, `skipna` and `ddof` are as in `segment_reduce`, but integers are not widened.
    A cell that no update reaches holds `fill_value`: by default zero, but -1 for the arg forms,
    and NaT for dates. Under `skipna`, it holds what it would in `segment_reduce`.

    >>> scatter_nd([[0], [2], [0]], [1, 10, 100], [4])
    array([101,   0,  10,   0])
    >>> scatter_nd([0, 0], [-3.0, -5.0], [2], reduce="max", fill_value=9)
    array([-3.,  9.])
    """
    device, policy = select(updates, indices, out), policy_of(bad_indices_policy, wrap_negative)
    given = indices, updates, shape, reduce, fill_value, dtype, out, policy, deterministic
    request = read_reduction(device, *given, skipna, ddof)
    if not _joins(request):
        return reduce_for(device, request, out)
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
    skipna: bool,
    ddof: int,
) -> Scatter[T]:
    combiner, shape = reduction_of(reduce), shape_of(shape)
    chosen = chosen_dtype(device, combiner, dtype, out)
    values, widened = read_reduced(device, combiner, updates, chosen, "updates")
    request = read_scatter(device, combiner, shape, "shape", indices, values, policy, deterministic)
    request.widened = widened
    if _joins(request):
        check_allocatable(shape, request.dtype.itemsize)
        return request
    return with_options(request, fill_value, skipna, ddof, segments=False)


def _joins(request: Scatter[T]) -> bool:
    """Whether it adds strings. TensorFlow's and pandas' come as arrays of objects."""
    return request.combiner is ADD and request.dtype.kind in f"{STRING_KINDS}O"
