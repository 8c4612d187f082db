"""Copies that NumPy does, as prepared calls: small ones, and those of dtypes that hold references.

They keep none of the request's arrays.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from numba_tfops._backends.requests import Copy, Join, Mosaic, Request
from numba_tfops._core.casting import cast
from numba_tfops._core.types import ALL, Subscript

from . import tuning
from .kernels.describe import MAX_LEAVES
from .runtime.machine import LINE
from .steps import allocator_for

Buffers = list[np.ndarray]


def suits(request: Request[Any]) -> bool:
    if isinstance(request, Join):
        return request.dtype.hasobject or _has_small_pieces(request)
    if not isinstance(request, Copy | Mosaic) or (isinstance(request, Copy) and request.scales):
        return False
    return request.dtype.hasobject or 0 < prod(request.shape) <= tuning.TINY_COPY


def _has_small_pieces(request: Join[Any]) -> bool:
    """Planning a region takes longer than NumPy takes to copy it, unless the plan is reused."""
    size, count = prod(request.shape), len(request.arrays)
    most = tuning.JOINED_BYTES if request.arrays[0].size * count == size else tuning.RAGGED_BYTES
    is_wide = prod(request.shape[request.axis :]) * request.dtype.itemsize >= count * LINE
    return size <= count * (most // max(request.dtype.itemsize, 1) if is_wide else tuning.TINY_COPY)


def concat_of_many(values: list[Any], axis: Any) -> np.ndarray | None:
    """NumPy's own checks stand for ours."""
    if len(values) <= MAX_LEAVES or type(axis) is not int or {*map(type, values)} != {np.ndarray}:
        return None
    if max(array.size for array in values[:: len(values) // 16]) > tuning.TINY_COPY:
        return None
    try:
        result = np.ascontiguousarray(np.concatenate(values, axis, casting="no"))
    except (TypeError, ValueError, OverflowError):
        return None
    return result if result.dtype == values[0].dtype else None


class ByNumpy:
    per_tuple = None

    def __init__(self, request: Any, has_out: bool) -> None:
        self.shape, self.dtype, self.has_out = request.shape, request.dtype, has_out
        self.allocate = allocator_for(self.shape, self.dtype)
        self.run: Callable[[int, Buffers], np.ndarray] = self._regions
        if isinstance(request, Join):
            self.axis, self.stacks, self.run = request.axis, request.stacks, self._join
            return
        self.subscripts = [region[1:] for region in request.regions]
        self.filled: tuple[Subscript, ...] = ()
        self.fill, self.name = np.zeros((), self.dtype), ""  # it is named only if it is cast
        if isinstance(request, Mosaic):
            self.filled, self.repeats = request.filled, request.repeats
            self.fill = self.fill if request.fill is None else request.fill
            self.run = self._tile if request.repeats else self._regions
        elif any(source.dtype != self.dtype for source in request.arrays):
            self.name = request.name
        elif len(request.regions) == 1 and request.regions[0].where is ALL:
            self.run = self._regions if has_out or request.zeros else self._whole
        if isinstance(request, Copy) and request.zeros:
            self.filled = (ALL,)

    def _target(self, buffers: Buffers, in_steps: bool) -> tuple[np.ndarray, Buffers]:
        """And the inputs. NumPy minds overlap within one assignment only."""
        if not self.has_out:
            return self.allocate(self.shape, self.dtype), buffers
        out, *buffers = buffers
        return out, [x.copy() if in_steps and np.may_share_memory(x, out) else x for x in buffers]

    def _whole(self, count: int, buffers: Buffers) -> np.ndarray:
        source = buffers[0][self.subscripts[0][0]]
        if source.shape == self.shape:
            return source.copy()
        result = np.empty(self.shape, self.dtype)
        result[...] = source
        return result

    def _regions(self, count: int, buffers: Buffers) -> np.ndarray:
        out, buffers = self._target(buffers, len(self.filled) + len(self.subscripts) > 1)
        if self.name:
            buffers = [cast(source, self.dtype, self.name) for source in buffers]
        for where in self.filled:
            out[where] = self.fill
        for source, (taken, where) in zip(buffers, self.subscripts):  # noqa: B905
            out[where] = source[taken]
        return out

    def _tile(self, count: int, buffers: Buffers) -> np.ndarray:
        out, (source,) = self._target(buffers, False)
        out[...] = np.tile(source, self.repeats)
        return out

    def _join(self, count: int, buffers: Buffers) -> np.ndarray:
        out, arrays = self._target(buffers, True)
        return (np.stack if self.stacks else np.concatenate)(arrays, self.axis, out=out)
