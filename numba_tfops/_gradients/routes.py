"""Where the updates of one scatter go, and the way back."""

from dataclasses import replace
from math import prod

import numpy as np

from numba_tfops._backends.device import Scatter
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.dtypes import native
from numba_tfops._core.indexing import gather_layout, gather_nd_layout
from numba_tfops._core.types import Array, Shape

from .algebra import INT64, Algebra


class Routes(Algebra):
    """Moves other values along the indices of `scatter`, whose target has `shape`."""

    def __init__(self, device: StridedDevice, shape: Shape, scatter: Scatter) -> None:
        super().__init__(device)
        self.shape = shape
        self.scatter = scatter
        self.outer: Shape = scatter.indices.shape[:-1]
        self.dims = shape[: scatter.indices.shape[-1]]
        self.row = shape[len(self.dims) :]

    def updates(self, dtype: np.dtype) -> Array:
        """The scatter's updates as `dtype`, with any that repeat written out."""
        values, shape = self.cast(self.scatter.updates, dtype), self.outer + self.row
        return values if values.shape == shape else self.spread(values, shape)

    def positions(self) -> np.ndarray:
        """The place of each update in the order of the scatter."""
        return np.arange(prod(self.outer), dtype=INT64).reshape(self.outer)

    def back(self, array: Array, fill: int = 0) -> Array:
        """The row of `array` that each update reaches, or `fill` for one that is dropped."""
        indices = self.scatter.indices
        if self.scatter.positions:  # so that an error quotes them as the caller wrote them
            indices = indices[:, 0]
            layout = gather_layout(array.shape, indices.shape, 0, 0)
        else:
            layout = gather_nd_layout(array.shape, indices.shape, 0)
        filler = np.array(fill).astype(array.dtype)
        return self.device.gather(array, indices, layout, self.scatter.policy, filler, None)

    def onto(self, op: str, tensor: Array, values: Array) -> Array:
        """A copy of `tensor`, with `values` applied in place of the updates."""
        return self.device.scatter_onto(tensor, self._with(op, values), None)

    def reduced(self, op: str, values: Array, row: Shape | None = None, fill: int = 0) -> Array:
        """`values` alone, reduced. Their rows have the shape `row` if not the target's."""
        shape = self.shape if row is None else self.dims + row
        dtype = native(values.dtype)
        filler = np.array(fill).astype(dtype) if fill else None
        return self.device.scatter_new(shape, dtype, self._with(op, values), filler, None)

    def last(self, positions: Array) -> Array:
        """For each update, the position of the last that shares its index; -1 if it is dropped."""
        return self.back(self.reduced("update", positions[..., None], (1,)), -1)[..., 0]

    def without_dropped(self, values: Array, fill: int) -> Array:
        """`values`, one for each update, with `fill` for the updates that are dropped."""
        if self.scatter.policy.mode != "ignore":
            return values
        landed = self.back(self.filled((*self.dims, 1), 1, np.dtype(np.int8)))
        return self.keep(values, landed[..., 0], fill)

    def _with(self, op: str, values: Array) -> Scatter:
        return replace(self.scatter, op=op, updates=values)
