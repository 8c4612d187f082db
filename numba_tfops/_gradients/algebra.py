"""Elementwise arithmetic, masks and sums, made of scatters and gathers.

A GPU's arrays have no operators and cannot be reshaped, so these run on any strided device.
"""

import numpy as np

from numba_tfops._backends.device import Scatter
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.dtypes import kind_of, widened
from numba_tfops._core.floats import plain_floats
from numba_tfops._core.indexing import STRICT, Policy, gather_layout
from numba_tfops._core.types import Array, Shape

IGNORE = Policy("ignore", False)
INT64 = np.dtype(np.int64)
_ALL = slice(None)


class Algebra:
    """Array arithmetic on one device. Every method accepts 0-d and empty arrays."""

    def __init__(self, device: StridedDevice) -> None:
        self.device = device

    def constant(self, value: object, dtype: np.dtype) -> Array:
        return self.device.read(np.asarray(value).astype(dtype, copy=False), "a constant")

    def cast(self, array: Array, dtype: np.dtype) -> Array:
        return self.device.read_as(array, dtype, "a gradient")

    def spread(self, array: Array, shape: Shape) -> Array:
        """A new array of `shape`, over which `array` is broadcast."""
        return self.device.materialise(array, shape, None)

    def filled(self, shape: Shape, value: int, dtype: np.dtype) -> Array:
        return self.spread(self.constant(value, dtype), shape)

    def coordinates(self, shape: Shape, axis: int, dtype: np.dtype) -> Array:
        """Each element's position along `axis`, ready to be broadcast to `shape`."""
        trailing = (1,) * (len(shape) - axis - 1)
        return self.constant(np.arange(shape[axis]).reshape(shape[axis], *trailing), dtype)

    def apply(self, op: str, target: Array, operand: Array) -> Array:
        """`target <op>= operand`, for an operand that is 0-d or has the target's rank."""
        updates = operand[None, None] if operand.ndim else operand
        self.device.scatter_in_place(target[None], self._whole_rows(op, (1,), updates))
        return target

    def negated(self, array: Array) -> Array:
        return self.apply("sub", self.filled(array.shape, 0, array.dtype), array)

    def ties(self, op: str, values: Array, best: Array) -> Array:
        """A mask of the `values` that equal `best`, their "min" or "max". NaN equals NaN."""
        if isinstance(values, np.ndarray):  # NumPy's comparisons take far fewer passes
            with plain_floats():
                return np.asarray((values == best) | (values != values))
        pair = self.device.empty((2, 1, *best.shape), best.dtype)
        self.device.copy(pair[0], values)
        self.device.copy(pair[1], best)
        if kind_of(best.dtype) == "f":  # turns -0, which the kernels rank below +0, into +0
            self.apply("add", pair, self.constant(0, best.dtype))
        contest = self._whole_rows(f"arg{op}", (2,), pair)
        winner = self.device.scatter_new(pair.shape[1:], INT64, contest, None, None)
        return self._inverted(winner[0, ...])

    def keep(self, values: Array, mask: Array, fill: int = 0) -> Array:
        """`values` where `mask`, of their leading axes, is 1, and `fill` where it is 0.

        Unlike a product with the mask, this lets no NaN or infinity through.
        """
        elementwise = isinstance(values, np.ndarray) and values.ndim == mask.ndim
        if elementwise and not fill and values.itemsize <= INT64.itemsize:
            # A product of the bits is exact, and has no branch to mispredict.
            result = self.device.empty(values.shape, values.dtype)
            bits = f"u{values.itemsize}"
            np.multiply(values.view(bits), mask.astype(bool, copy=False), out=result.view(bits))
            return result
        # Each row is alone on a new axis, where index 0 finds it and index 1 is out of bounds.
        rows = values[(*(_ALL,) * mask.ndim, None, ...)]
        layout = gather_layout(rows.shape, mask.shape, None, mask.ndim)
        filler = np.array(fill).astype(values.dtype)
        return self.device.gather(rows, self._inverted(mask), layout, IGNORE, filler, None)

    def all_finite(self, array: Array) -> bool:
        """For arrays whose sum cannot overflow. Only that sum leaves the device."""
        return bool(np.isfinite(self.device.to_host(self.sum_to(array, ()))))

    def sum_to(self, array: Array, shape: Shape) -> Array:
        """A new array of `shape`: `array`, summed along the axes that broadcasting would repeat."""
        result = self.device.empty(shape, array.dtype)
        missing = array.ndim - len(shape)
        totals = result[(*(None,) * missing, *(0,) * -missing, ...)]
        axes = tuple(axis for axis, size in enumerate(array.shape) if size != totals.shape[axis])
        if not axes:
            self.device.copy(totals, array)
        elif isinstance(array, np.ndarray) and np.prod(array.shape[axes[-1] + 1 :]) == 1:
            # A scatter would need an index for each element.
            with plain_floats():
                totals[...] = np.add.reduce(array, axes, widened(array.dtype), keepdims=True)
        else:
            self._scatter_sum(array, axes, totals)
        return result

    def _scatter_sum(self, array: Array, axes: tuple[int, ...], totals: Array) -> None:
        outer = array.shape[: axes[-1] + 1]
        kept = [self.coordinates(outer, k, INT64) for k in range(len(outer)) if k not in axes]
        totals = totals[(*(0 if k in axes else _ALL for k in range(len(outer))), ...)]
        if not totals.ndim:
            totals, array = totals[None], array[..., None]
        scatter = Scatter(
            "add", self.device.stack_indices(kept, outer, INT64), array, STRICT, False
        )
        self.device.scatter_new(totals.shape, totals.dtype, scatter, None, totals)

    def _whole_rows(self, op: str, outer: Shape, updates: Array) -> Scatter:
        """A scatter whose indices have no components, so that each update covers the target."""
        return Scatter(op, self.device.empty((*outer, 0), INT64), updates, STRICT, False)

    def _inverted(self, mask: Array) -> Array:
        if isinstance(mask, np.ndarray):
            return np.asarray(mask == 0).view(np.uint8)
        return self.apply("sub", self.filled(mask.shape, 1, mask.dtype), mask)
