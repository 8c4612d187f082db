"""Making a new array from indexed updates."""

import numpy as np

from numba_tfops._backends.cpu import shortcuts
from numba_tfops._backends.cpu.device import Host
from numba_tfops._backends.device import Device, Scatter
from numba_tfops._backends.dispatch import select
from numba_tfops._core.arguments import shape_of
from numba_tfops._core.casting import check_castable
from numba_tfops._core.combiners import COMBINERS, reduction_of
from numba_tfops._core.dtypes import STRING_KINDS, dtype_of
from numba_tfops._core.indexing import policy_of
from numba_tfops._core.types import Array, ArrayLike, DTypeLike, Shape, ShapeLike

from .recording import recorded
from .scatter_arguments import read_scatter
from .values import read_fill

# Dtypes that leave their length or unit to the data.
_OPEN_DTYPES = tuple(map(np.dtype, ("S", "U", "M8", "m8")))
_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)


@recorded
def scatter_nd(
    indices: ArrayLike,
    updates: ArrayLike,
    shape: ShapeLike,
    *,
    reduce: str = "add",
    fill_value: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    out: ArrayLike | None = None,
    bad_indices_policy: str = "error",
    wrap_negative: bool = False,
    deterministic: bool = True,
) -> ArrayLike:
    """Make an array of `shape` from `updates`, reducing those that share an index, in order.

    `reduce` is "add" (or "sum"), "mul", "min", "max", "mean", "update", "argmin" or "argmax".
    A cell that no update reaches holds `fill_value`: by default zero, or -1 for the arg forms.

    >>> scatter_nd([[0], [2], [0]], [1, 10, 100], [4])
    array([101,   0,  10,   0])
    >>> scatter_nd([0, 0], [-3.0, -5.0], [2], reduce="max", fill_value=9)
    array([-3.,  9.])
    """
    op = reduction_of(reduce).name
    policy = policy_of(bad_indices_policy, wrap_negative)
    shape = shape_of(shape)
    plain = op == "add" and fill_value is dtype is out is None
    if plain and type(indices) is type(updates) is np.ndarray:
        quick = shortcuts.scatter_new(shape, indices, updates, policy)
        if quick is not None:
            return quick
    device = select(updates, indices, out)
    if dtype is None and out is None and op != "mean":
        values = device.read(updates, "updates")
    else:
        values = _typed_updates(device, op, updates, dtype, out)
    result = _INT64 if COMBINERS[op].finish == "position" else values.dtype
    scatter = read_scatter(device, op, shape, "shape", indices, values, policy, deterministic)
    if op == "add" and result.kind in STRING_KINDS:
        return _concatenate(device, shape, scatter, fill_value, dtype, out)
    COMBINERS[op].check_defined(values.dtype, "updates")
    if fill_value is None and COMBINERS[op].finish == "position":
        fill_value = -1
    fill = None if fill_value is None else read_fill(fill_value, result)
    target = device.output(out, shape, result)
    return device.deliver(device.scatter_new(shape, result, scatter, fill, target), out)


def _typed_updates(
    device: Device, op: str, updates: ArrayLike, dtype: DTypeLike | None, out: ArrayLike | None
) -> Array:
    """The updates in the dtype that they are reduced in: `dtype`, else `out`'s, else their own."""
    if dtype is not None:
        dtype = dtype_of(dtype)
    elif out is not None and COMBINERS[op].finish != "position":
        dtype = device.writable(out, "out").dtype
    if dtype is None:
        values = device.read(updates, "updates")
    elif dtype in _OPEN_DTYPES:
        values = device.read(updates, "updates")
        check_castable(values.dtype, dtype, "updates")
        values = device.read_as(values, values.astype(dtype).dtype, "updates")
    else:
        values = device.read_as(updates, dtype, "updates")
    if op == "mean" and values.dtype.kind in "biu":
        return device.read_as(values, _FLOAT64, "updates")
    return values


def _concatenate(
    device: Device,
    shape: Shape,
    scatter: Scatter,
    fill_value: ArrayLike | None,
    dtype: DTypeLike | None,
    out: ArrayLike | None,
) -> ArrayLike:
    """Add strings. The result is as wide as it needs to be, unless the caller fixed its dtype."""
    if not isinstance(device, Host):
        raise TypeError(f"updates of dtype {scatter.updates.dtype} can only be added in memory")
    joined = device.concatenate(shape, scatter, fill_value)
    if out is not None or (dtype is not None and dtype_of(dtype).itemsize):
        joined = device.read_as(joined, scatter.updates.dtype, "the result")
    if out is not None:
        device.assign(device.output(out, shape, joined.dtype), joined)
    return device.deliver(joined, out)
