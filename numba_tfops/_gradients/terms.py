"""Arithmetic on any strided device's arrays. A GPU's have no operators, and cannot be reshaped."""

from typing import Self

import numpy as np

from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Map, Scatter, with_rank
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.dtypes import FLOAT64, kind_of, native
from numba_tfops._core.indexing import common_shape
from numba_tfops._core.types import Shape, Strided, Subscript, SubscriptItem
from numba_tfops._reductions import ADD

_ALL = slice(None)


def fractional(dtype: np.dtype) -> np.dtype:
    """A dtype that can hold quotients of `dtype`."""
    return native(dtype) if kind_of(dtype) in "fc" else FLOAT64


class DeviceTerm:
    """An array with the arithmetic of `derivatives.Term`. Each operation is one `Map` request."""

    __slots__ = ("array", "device")

    def __init__(self, device: StridedDevice[Strided], array: Strided) -> None:
        self.device, self.array = device, array

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def of(self, array: Strided) -> Self:
        """Another array on the same device."""
        return type(self)(self.device, array)

    def constant(self, value: object, dtype: np.dtype | None = None) -> Self:
        array = np.asarray(value).astype(native(dtype or self.dtype), copy=False)
        return self.of(self.device.read(array, "a constant"))

    def __getitem__(self, subscript: SubscriptItem | Subscript) -> Self:
        return self.of(self.array[subscript])

    def astype(self, dtype: np.dtype) -> Self:
        return self.of(self.device.read_as(self.array, dtype, "a gradient"))

    def copied(self, shape: Shape | None = None) -> Self:
        """A new array, over which this one is broadcast."""
        return self.of(self.device.copy(self.array, shape))

    def __add__(self, other: Self | float) -> Self:
        return self._map("add", self, self._alike(other))

    def __sub__(self, other: Self | float) -> Self:
        return self._map("sub", self, self._alike(other))

    def __mul__(self, other: Self | float) -> Self:
        return self._map("mul", self, self._alike(other))

    def __truediv__(self, other: Self | float) -> Self:
        return self._map("div", self, self._alike(other))

    def __neg__(self) -> Self:
        return self.constant(0) - self

    def at_least(self, least: Self | float) -> Self:
        return self._map("max", self, self._alike(least))

    def exp(self) -> Self:
        return self._map("exp", self)

    def ties(self, other: Self | float) -> Self:
        return self._map("ties", self, self._alike(other))

    def is_known(self) -> Self:
        return self._map("is_known", self)

    def where(self, mask: Self, otherwise: float = 0) -> Self:
        return self._map("select", self, mask, self.constant(otherwise))

    def unless(self, mask: Self, otherwise: float = 0) -> Self:
        return self._map("select", self.constant(otherwise), mask, self)

    def is_all_finite(self) -> bool:
        """For elements whose sum cannot overflow. Only that sum leaves the device."""
        return bool(np.isfinite(self.device.to_host(self.summed_to(()).array)))

    def summed_to(self, shape: Shape) -> Self:
        """A new array of `shape`, by sums along the axes that broadcasting would repeat."""
        array, result = self.array, self.device.empty(shape, self.dtype)
        totals = with_rank(result, array.ndim)
        axes = tuple(axis for axis, size in enumerate(array.shape) if size != totals.shape[axis])
        if not axes:
            self.device.copy(array, out=totals)
            return self.of(result)
        # Tuples of no components send every position along the summed axes to the same row.
        kept = [axis for axis in range(array.ndim) if axis not in axes]
        row = totals[(*(0 if axis in axes else _ALL for axis in range(array.ndim)), ...)][None]
        terms = array.transpose((*axes, *kept))[(*(_ALL,) * len(axes), None, ...)]
        indices: Indices[Strided] = Indices.whole(terms.shape[: len(axes)], row.shape)
        self.device.run(Scatter(ADD, row.shape, indices, terms), row)
        return self.of(result)

    def _alike(self, other: Self | float) -> Self:
        if isinstance(other, int | float):
            return self.constant(other)
        return other if native(other.dtype) == native(self.dtype) else other.astype(self.dtype)

    def _map(self, operation: str, *operands: Self) -> Self:
        shape = common_shape([operand.shape for operand in operands])
        return self.of(self.device.run(Map(operation, [x.array for x in operands], shape)))
