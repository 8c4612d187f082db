"""Elementwise arithmetic, masks and sums, made of scatters and gathers.

A GPU's arrays have no operators and cannot be reshaped, so these run on any strided device.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from numba_tfops._backends.requests import Gather, Indices, Scatter
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.combiners import ADD, COMBINERS
from numba_tfops._core.dtypes import INT64, kind_of
from numba_tfops._core.floats import plain_floats
from numba_tfops._core.indexing import IGNORE, gather_layout
from numba_tfops._core.types import Shape, Strided

_ALL = slice(None)


class Algebra:
    """Array arithmetic on one device. Every method accepts 0-d and empty arrays."""

    def __init__(self, device: StridedDevice[Strided]) -> None:
        self.device = device

    def constant(self, value: object, dtype: np.dtype) -> Strided:
        return self.device.read(np.asarray(value).astype(dtype, copy=False), "a constant")

    def cast(self, array: Strided, dtype: np.dtype) -> Strided:
        return self.device.read_as(array, dtype, "a gradient")

    def spread(self, array: Strided, shape: Shape) -> Strided:
        """A new array of `shape`, over which `array` is broadcast."""
        return self.device.copy(array, shape)

    def filled(self, shape: Shape, value: int, dtype: np.dtype) -> Strided:
        return self.spread(self.constant(value, dtype), shape)

    def coordinates(self, shape: Shape, axis: int, dtype: np.dtype) -> Strided:
        """Each element's position along `axis`, ready to be broadcast to `shape`."""
        trailing = (1,) * (len(shape) - axis - 1)
        return self.constant(np.arange(shape[axis]).reshape(shape[axis], *trailing), dtype)

    def apply(self, op: str, target: Strided, operand: Strided) -> Strided:
        """`target <op>= operand`, for an operand that is 0-d or has the target's rank."""
        updates = operand[None, None] if operand.ndim else operand
        base = target[None]
        indices = Indices.whole((1,), base.shape)
        self.device.run(Scatter(COMBINERS[op], base.shape, indices, updates, base), base)
        return target

    def negated(self, array: Strided) -> Strided:
        return self.apply("sub", self.filled(array.shape, 0, array.dtype), array)

    def ties(self, op: str, values: Strided, best: Strided) -> Strided:
        """A mask of the `values` that equal `best`, their "min" or "max". NaN equals NaN."""
        if isinstance(values, np.ndarray):  # NumPy's comparisons take far fewer passes
            with plain_floats():
                return np.asarray((values == best) | (values != values))
        pair = self.device.empty((2, 1, *best.shape), best.dtype)
        self.device.copy(values, out=pair[0])
        self.device.copy(best, out=pair[1])
        if kind_of(best.dtype) == "f":  # turns -0, which the kernels rank below +0, into +0
            self.apply("add", pair, self.constant(0, best.dtype))
        shape = pair.shape[1:]
        winner = self.device.run(
            Scatter(COMBINERS[f"arg{op}"], shape, Indices.whole((2,), shape), pair)
        )
        return self._inverted(winner[0, ...])

    def known(self, values: Strided) -> Strided:
        """A mask of the values that are not NaN."""
        if isinstance(values, np.ndarray):
            return np.asarray(values == values)
        shape = 1, *values.shape
        counting = Scatter(
            COMBINERS["count"], shape, Indices.whole((1,), shape), values[None, None]
        )
        return self.device.run(replace(counting, skipna=True))[0, ...]

    def keep(self, values: Any, mask: Any, fill: int = 0) -> Strided:
        """`values` where `mask`, of their leading axes, is 1, and `fill` where it is 0.

        Unlike a product with the mask, this lets no NaN or infinity through.
        """
        elementwise = isinstance(values, np.ndarray) and values.ndim == mask.ndim
        if elementwise and not fill and values.itemsize <= INT64.itemsize:
            # A product of the bits is exact, and has no branch to mispredict.
            result: Any = self.device.empty(values.shape, values.dtype)
            bits = f"u{values.itemsize}"
            np.multiply(values.view(bits), mask.astype(bool, copy=False), out=result.view(bits))
            return result
        # Each row is alone on a new axis, where index 0 finds it and index 1 is out of bounds.
        rows = values[(*(_ALL,) * mask.ndim, None, ...)]
        layout = gather_layout(rows.shape, mask.shape, None, mask.ndim)
        indices = Indices.of(self._inverted(mask), IGNORE, rows.shape, "positions")
        return self.device.run(Gather(rows, indices, layout, np.array(fill).astype(values.dtype)))

    def unless(self, values: Strided, mask: Strided, fill: int = 0) -> Strided:
        return self.keep(values, self._inverted(mask), fill)

    def is_zero(self, values: Strided) -> Strided:
        """A mask, for values that are not negative. NaN is not zero."""
        zeros = self.filled(values.shape, 0, values.dtype)
        return self.keep(self.ties("min", values, zeros), self.known(values))

    def all_finite(self, array: Strided) -> bool:
        """For arrays whose sum cannot overflow. Only that sum leaves the device."""
        return bool(np.isfinite(self.device.to_host(self.sum_to(array, ()))))

    def sum_to(self, array: Strided, shape: Shape) -> Strided:
        """A new array of `shape`: `array`, summed along the axes that broadcasting would repeat."""
        result = self.device.empty(shape, array.dtype)
        missing = array.ndim - len(shape)
        totals: Any = result[(*(None,) * missing, *(0,) * -missing, ...)]
        axes = tuple(axis for axis, size in enumerate(array.shape) if size != totals.shape[axis])
        if not axes:
            self.device.copy(array, out=totals)
            return result
        # Tuples of no components send every position along the summed axes to the same row.
        kept = [axis for axis in range(array.ndim) if axis not in axes]
        row = totals[(*(0 if axis in axes else _ALL for axis in range(array.ndim)), ...)][None]
        terms = array.transpose((*axes, *kept))[(*(_ALL,) * len(axes), None, ...)]
        indices = Indices.whole(terms.shape[: len(axes)], row.shape)
        self.device.run(Scatter(ADD, row.shape, indices, terms), row)
        return result

    def _inverted(self, mask: Strided) -> Strided:
        if isinstance(mask, np.ndarray):
            return np.asarray(mask == 0).view(np.uint8)
        return self.apply("sub", self.filled(mask.shape, 1, mask.dtype), mask)
