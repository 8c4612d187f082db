"""What each workload must return, in the plainest NumPy, and the comparison with it."""

import functools

import ml_dtypes
import numpy as np

from numba_tfops._reductions.record import NARROW_SUM_UPDATES

# Peers may add in any order and any precision. Every other op has one right answer.
SUMS = ("scatter_nd", "scatter_nd_add", "segment_mean", "add_n")


def _widened(array):
    """Halves accumulate in float32."""
    return array.astype(np.float32) if array.itemsize == 2 else array


def _redo_long_sums(target, where, values):
    """A float32 sum goes on in float64 after its first `NARROW_SUM_UPDATES` values."""
    cells = np.ravel_multi_index(where, target.shape[: len(where)])
    rows = target.reshape(-1, *target.shape[len(where) :])
    for cell in np.flatnonzero(np.bincount(cells) > NARROW_SUM_UPDATES):
        narrow, rest = np.split(values[cells == cell], [NARROW_SUM_UPDATES])
        terms = np.concatenate([np.cumsum(narrow, axis=0)[-1:], rest], dtype=np.float64)
        rows[cell] = np.cumsum(terms, axis=0)[-1]


def _scattered(work, data):
    where, values = tuple(data.indices.T), _widened(data.values)
    if data.array is not None:
        target = _widened(data.array).copy()
    else:
        target = np.full(work.shape, -np.inf if work.op == "segment_max" else 0, values.dtype)
    if work.op == "scatter_nd_update":
        target[where] = values
    else:
        (np.add if work.op in SUMS else np.maximum).at(target, where, values)
    if work.op == "scatter_nd" and target.dtype == np.float32:
        _redo_long_sums(target, where, values)
    if work.op == "segment_mean":
        target /= np.bincount(where[0], minlength=len(target)).clip(min=1)[:, None]
    return target.astype(work.dtype, copy=False)


def expected(work, data):
    """The result of one call on fresh data."""
    match work.op:
        case "gather_nd":
            return data.array[tuple(data.indices.T)]
        case "strided_slice":
            return data.array[work.subscript]
        case "reverse":
            return np.flip(data.array, work.axis)
        case "copy":
            return data.array.transpose(work.order)
        case "broadcast_to":
            return np.broadcast_to(data.array, work.shape)
        case "add_n":
            return functools.reduce(np.add, map(_widened, data.terms)).astype(work.dtype)
        case "strided_slice_grad" | "strided_slice_assign":
            target = np.zeros(work.shape, work.dtype) if data.array is None else data.array.copy()
            target[work.subscript] = data.values
            return target
    return _scattered(work, data)


def check(work, result, wanted, *, ordered_sums):
    """Raise `AssertionError` unless `result` is `wanted`, materialised.

    With `ordered_sums`, sums must also have the bits of a serial loop.
    """
    if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
        raise AssertionError(
            f"{work.name}: got {result.dtype}{result.shape}, not {wanted.dtype}{wanted.shape}"
        )
    if not result.flags.c_contiguous:
        raise AssertionError(f"{work.name}: the result is not contiguous")
    if np.array_equal(result, wanted):
        return
    tolerance = 0.0
    # The rounding of a mean's division is nobody's promise.
    if work.op == "segment_mean" or (work.op in SUMS and not ordered_sums):
        tolerance = float(ml_dtypes.finfo(wanted.dtype).eps) ** 0.5 * float(abs(wanted).max())
    differs = result != wanted
    error = abs(result[differs].astype(np.float64) - wanted[differs].astype(np.float64)).max()
    if not error <= tolerance:  # a NaN fails too
        raise AssertionError(f"{work.name}: off by {error:.3g}, with {tolerance:.3g} allowed")
