"""A strided view of device memory."""

from functools import lru_cache
from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np

from numba_tfops._core.arguments import PLAN_CACHE_SIZE
from numba_tfops._core.types import Shape, Strides
from numba_tfops._core.views import extent, is_dense


class Layout(NamedTuple):
    low: int  # the bytes that a view spans, from its first element
    high: int
    dense: bool
    steps: Strides  # the strides of the axes longer than 1
    grain: int  # their greatest common divisor


@lru_cache(PLAN_CACHE_SIZE)
def _layout(shape: Shape, strides: Strides, itemsize: int) -> Layout:
    steps = tuple(stride for size, stride in zip(shape, strides, strict=True) if size > 1)
    dense = is_dense(shape, strides, itemsize)
    return Layout(*extent(shape, strides, itemsize), dense, steps, gcd(*steps))


class GpuArray:
    """`owner` is a library's array that keeps the memory alive; with `whole`, this is all of it."""

    __slots__ = ("address", "dtype", "owner", "shape", "strides", "whole")

    def __init__(
        self,
        address: int,
        shape: Shape,
        strides: Strides,
        dtype: np.dtype,
        owner: Any,
        whole: bool = False,
    ) -> None:
        self.address, self.shape, self.strides = address, shape, strides
        self.dtype, self.owner, self.whole = dtype, owner, whole

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def layout(self) -> Layout:
        return _layout(self.shape, self.strides, self.dtype.itemsize)

    def restrided(self, shape: Shape, strides: Strides, offset: int = 0) -> "GpuArray":
        return GpuArray(self.address + offset, shape, strides, self.dtype, self.owner)

    def __getitem__(self, subscript: Any) -> "GpuArray":
        """NumPy's basic indexing, for subscripts that are known to be in range."""
        items = subscript if type(subscript) is tuple else (subscript,)
        shape: list[int] = []
        strides: list[int] = []
        axis = offset = 0
        for at, item in enumerate(items):
            if item is None:
                shape.append(1)
                strides.append(0)
            elif item is Ellipsis:
                end = self.ndim - sum(later is not None for later in items[at + 1 :])
                shape += self.shape[axis:end]
                strides += self.strides[axis:end]
                axis = end
            else:
                picked = range(self.shape[axis])[item]
                stride, axis = self.strides[axis], axis + 1
                if isinstance(picked, int):
                    offset += picked * stride
                    continue
                # A step that is never taken may be too large for an int64.
                offset += picked.start * stride if picked else 0
                shape.append(len(picked))
                strides.append(stride * picked.step if len(picked) > 1 else abs(stride))
        return self.restrided(
            (*shape, *self.shape[axis:]), (*strides, *self.strides[axis:]), offset
        )

    def __reduce__(self) -> Any:
        raise TypeError("an object that holds GPU memory cannot be pickled or deep-copied")
