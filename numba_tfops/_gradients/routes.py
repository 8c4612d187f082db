"""Where the updates of one scatter go, and the way back."""

from dataclasses import replace
from typing import Any

import numpy as np

from numba_tfops._backends.requests import Gather, Scatter
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.combiners import COMBINERS
from numba_tfops._core.dtypes import INT64
from numba_tfops._core.indexing import GatherLayout
from numba_tfops._core.types import Shape, Strided

from .algebra import Algebra


class Routes(Algebra):
    """Moves other values along the indices of `scatter`."""

    def __init__(self, device: StridedDevice[Strided], scatter: Scatter[Strided]) -> None:
        super().__init__(device)
        self.scatter, self.indices = scatter, scatter.indices
        self.outer, self.dims, self.row = scatter.indices.outer, scatter.dims, scatter.row

    def updates(self, dtype: np.dtype) -> Strided:
        """The scatter's updates as `dtype`, with any that repeat written out."""
        values, shape = self.cast(self.scatter.updates, dtype), self.outer + self.row
        return values if values.shape == shape else self.spread(values, shape)

    def positions(self) -> np.ndarray:
        """The place of each update in the order of the scatter."""
        return np.arange(self.indices.count, dtype=INT64).reshape(self.outer)

    def back(self, array: Strided, fill: int = 0) -> Strided:
        """The row of `array` that each update reaches, or `fill` for one that is dropped."""
        layout = GatherLayout(0, 0, len(self.dims), self.outer + array.shape[len(self.dims) :])
        filler = np.array(fill).astype(array.dtype)
        return self.device.run(Gather(array, self.indices, layout, filler))

    def onto(self, op: str, tensor: Strided, values: Strided) -> Strided:
        """A copy of `tensor`, with `values` applied in place of the updates."""
        return self._run(op, values, base=tensor, fill=None)

    def reduced(self, op: str, values: Strided, row: Shape | None = None, fill: int = 0) -> Strided:
        """`values` alone, reduced. Their rows have the shape `row` if not the target's."""
        shape = self.dims + (self.row if row is None else row)
        filler = np.array(fill).astype(values.dtype) if fill else None
        return self._run(op, values, shape=shape, base=None, fill=filler)

    def last(self, positions: Strided) -> Strided:
        """For each update, the position of the last that shares its index; -1 if it is dropped."""
        return self.back(self.reduced("update", positions[..., None], (1,)), -1)[..., 0]

    def without_dropped(self, values: Strided, fill: int) -> Strided:
        """`values`, one for each update, with `fill` for the updates that are dropped."""
        if self.indices.policy.mode != "ignore":
            return values
        landed = self.back(self.filled((*self.dims, 1), 1, np.dtype(np.int8)))
        return self.keep(values, landed[..., 0], fill)

    def _run(self, op: str, values: Strided, **changes: Any) -> Strided:
        return self.device.run(
            replace(self.scatter, combiner=COMBINERS[op], updates=values, **changes)
        )
