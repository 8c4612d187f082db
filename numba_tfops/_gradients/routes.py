"""Where the updates of one scatter go, and the way back."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from numba_tfops._backends.requests import Gather, Scatter, cut
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.combiners import COMBINERS, NARROW_SUM_UPDATES
from numba_tfops._core.dtypes import FLOAT64, INT64, native, widened
from numba_tfops._core.indexing import GatherLayout
from numba_tfops._core.types import Shape, Strided

from .algebra import Algebra

SLAB_BYTES = 1 << 20  # of gathered updates at a time; GPUs take more, to outweigh their launches
GPU_SLAB_BYTES = 64 << 20


class Routes(Algebra):
    """Moves other values along the indices of `scatter`, which index from the first axis."""

    def __init__(
        self, device: StridedDevice[Strided], scatter: Scatter[Strided], first: int = 0
    ) -> None:
        super().__init__(device)
        self.scatter, self.indices, self.first = scatter, scatter.indices, first
        self.outer, self.dims, self.row = scatter.indices.outer, scatter.dims, scatter.row

    def parts(self) -> Iterator["Routes"]:
        """The same, a slab of the positions at a time if it has sources."""
        scatter = self.scatter
        if not scatter.sources:
            yield self
            return
        budget = SLAB_BYTES if isinstance(scatter.updates, np.ndarray) else GPU_SLAB_BYTES
        step = max(budget // max(prod(self.row) * scatter.updates.itemsize, 8), 1)
        for first in range(0, self.indices.count, step):
            part = slice(first, first + step)
            indices, sources = self.indices.cut(part), scatter.sources.cut(part)
            weights = None if scatter.weights is None else cut(scatter.weights, 1, part)
            some = replace(scatter, indices=indices, sources=sources, weights=weights)
            yield Routes(self.device, some, first)

    def turned(self) -> "Routes":
        """The way from the target back to the data, for a scatter that has sources."""
        scatter: Any = self.scatter
        swapped = {"indices": scatter.sources, "sources": self.indices, "skipna": False}
        return Routes(self.device, replace(scatter, shape=scatter.updates.shape, **swapped))

    def zeros_for_data(self, dtype: np.dtype) -> Strided:
        """Where the parts' gradients add up: in `dtype`, or float64 if a sum is too long."""
        is_narrow = dtype in (np.float32, np.complex64)
        if is_narrow and self.indices.count > NARROW_SUM_UPDATES:
            back = self.turned()
            uses = back.reduced("add", self.constant(1, INT64), row=())
            if uses.size and self.device.extreme("max", uses) > NARROW_SUM_UPDATES:
                dtype = np.promote_types(dtype, FLOAT64)
        return self.filled(self.scatter.updates.shape, 0, dtype)

    def updates(self, dtype: np.dtype | None = None) -> Strided:
        """The scatter's updates as `dtype`: gathered, and with any that repeat written out."""
        values, shape = self.scatter.updates, self.outer + self.row
        dtype = native(values.dtype) if dtype is None else dtype
        values = self.cast(self.turned().back(values) if self.scatter.sources else values, dtype)
        return values if values.shape == shape else self.spread(values, shape)

    def products(self) -> Strided:
        """The updates times their weights."""
        weights: Any = self.scatter.weights
        dtype, shape = widened(weights.dtype), self.outer + self.row
        return self.apply("mul", self.spread(self.updates(dtype), shape), self.cast(weights, dtype))

    def positions(self) -> np.ndarray:
        """The place of each update in the order of the scatter."""
        return np.arange(self.first, self.first + self.indices.count, dtype=INT64).reshape(
            self.outer
        )

    def back(self, array: Strided, fill: int = 0) -> Strided:
        """The row of `array` that each update reaches, or `fill` for one that is dropped."""
        layout = GatherLayout(0, 0, len(self.dims), self.outer + array.shape[len(self.dims) :])
        filler = np.array(fill).astype(array.dtype)
        return self.device.run(Gather(array, self.indices, layout, filler))

    def onto(self, op: str, tensor: Strided, values: Strided) -> Strided:
        """A copy of `tensor`, with `values` applied in place of the updates."""
        return self._run(op, values, shape=tensor.shape, base=tensor)

    def into(self, op: str, tensor: Strided, values: Strided) -> Strided:
        """The same in place."""
        return self._run(op, values, tensor, shape=tensor.shape, base=tensor)

    def of_data(self, op: str, data: Strided | None = None, **changes: Any) -> Strided:
        """Another reduction of the updates, or of `data` in their place, with 0 for the fill."""
        data = self.scatter.updates if data is None else data
        own: dict[str, Any] = {"sources": self.scatter.sources, "skipna": self.scatter.skipna}
        return self._run(op, data, **own | changes)

    def reduced(self, op: str, values: Strided, row: Shape | None = None, fill: int = 0) -> Strided:
        """`values` alone, reduced. Their rows have the shape `row` if not the target's."""
        shape = self.dims + (self.row if row is None else row)
        filler = np.array(fill).astype(values.dtype) if fill else None
        return self._run(op, values, shape=shape, fill=filler)

    def last(self, positions: Strided) -> Strided:
        """For each update, the position of the last that shares its index; -1 if it is dropped."""
        return self.back(self.reduced("update", positions[..., None], (1,)), -1)[..., 0]

    def without_dropped(self, values: Strided, fill: int) -> Strided:
        """`values`, one for each update, with `fill` for the updates that are dropped."""
        for routes in (self, self.turned()) if self.scatter.sources else (self,):
            if routes.indices.policy.mode == "ignore":
                landed = routes.back(self.filled((*routes.dims, 1), 1, np.dtype(np.int8)))
                values = self.keep(values, landed[..., 0], fill)
        return values

    def without_skipped(self, values: Strided, data: Strided, fill: int = 0) -> Strided:
        """`values`, with `fill` where `data` holds a NaN that the scatter skips."""
        return self.keep(values, self.known(data), fill) if self.scatter.skipna else values

    def _run(self, op: str, values: Strided, out: Strided | None = None, **changes: Any) -> Strided:
        shape, deterministic = self.scatter.shape, self.scatter.deterministic
        plain = Scatter(COMBINERS[op], shape, self.indices, values, deterministic=deterministic)
        return self.device.run(replace(plain, **changes), out)
