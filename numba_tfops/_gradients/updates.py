"""Moving values between a scatter's updates and its cells."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product
from math import prod

import numpy as np

from numba_tfops._backends.indices import Indices, cut
from numba_tfops._backends.requests import Gather, Scatter
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.dtypes import INT64, native, widened
from numba_tfops._core.indexing import IGNORE
from numba_tfops._core.types import ALL, Shape, Strided, Subscript
from numba_tfops._reductions.record import REDUCTIONS

from .terms import DeviceTerm

SLAB_BYTES = 1 << 20  # of gathered updates at a time; GPUs take more, to outweigh their launches
GPU_SLAB_BYTES = 64 << 20


class DeviceUpdates:
    """The `derivatives.Updates` of a scatter that indexes from the first axis.

    It may be a slab of a larger one: of the positions from `first` on, or of some `columns`.
    """

    def __init__(
        self,
        device: StridedDevice[Strided],
        scatter: Scatter[Strided],
        first: int = 0,
        columns: Subscript = ALL,
    ) -> None:
        self.device, self.scatter, self.first, self.columns = device, scatter, first, columns
        self.data = DeviceTerm(device, scatter.updates)
        self.outer, self.dims, self.row = scatter.indices.outer, scatter.dims, scatter.row

    def slabs(self) -> Iterator["DeviceUpdates"]:
        """The same, a few positions at a time if they are gathered from sources."""
        scatter = self.scatter
        if not scatter.sources:
            yield self
            return
        budget = SLAB_BYTES if isinstance(scatter.updates, np.ndarray) else GPU_SLAB_BYTES
        step = max(budget // max(prod(self.row) * scatter.updates.itemsize, 8), 1)
        for first in range(0, scatter.indices.count, step):
            part = slice(first, first + step)
            indices, sources = scatter.indices.cut(part), scatter.sources.cut(part)
            weights = None if scatter.weights is None else cut(scatter.weights, 1, part)
            some = replace(scatter, indices=indices, sources=sources, weights=weights)
            yield DeviceUpdates(self.device, some, first)

    def column_slabs(self, itemsize: int) -> Iterator["DeviceUpdates"]:
        """Gathered updates a few columns at a time, which keeps each segment whole."""
        scatter, row = self.scatter, self.row or (1,)
        step = max(SLAB_BYTES // max(scatter.indices.count * itemsize, 1), 2)
        for *outer, first in product(*map(range, row[:-1]), range(0, row[-1], step)):
            columns = (slice(None), *outer, slice(first, first + step))[: len(scatter.shape)]
            updates = scatter.updates[columns]
            some = replace(scatter, shape=self.dims + updates.shape[1:], updates=updates)
            yield DeviceUpdates(self.device, some, columns=columns)

    def turned(self) -> "DeviceUpdates":
        """The way from the cells back to the data, for a scatter that has sources."""
        scatter, sources = self.scatter, self.scatter.sources
        assert sources is not None
        back = replace(scatter, indices=sources, sources=scatter.indices, skipna=False)
        return DeviceUpdates(self.device, replace(back, shape=scatter.updates.shape))

    @cached_property
    def _gathered(self) -> DeviceTerm:
        return self.turned().of_cell(self.data) if self.scatter.sources else self.data

    def values(self, dtype: np.dtype | None = None, neutral: float | None = None) -> DeviceTerm:
        values = self._gathered.astype(native(self.data.dtype) if dtype is None else dtype)
        return values if neutral is None else self.only_counted(values, neutral)

    def weights(self) -> DeviceTerm:
        assert self.scatter.weights is not None
        return self.data.of(self.scatter.weights)

    def positions(self) -> DeviceTerm:
        places = np.arange(self.first, self.first + prod(self.outer), dtype=INT64)
        return self.data.constant(places.reshape(self.outer + (1,) * len(self.row)), INT64)

    def of_cell(self, cells: DeviceTerm, otherwise: float = 0) -> DeviceTerm:
        fill = np.array(otherwise).astype(cells.dtype)
        array = cells.array if self.columns is ALL else cells.array[self.columns]
        return cells.of(self.device.run(Gather.rows(array, self.scatter.indices, fill)))

    def only_counted(self, term: DeviceTerm, otherwise: float = 0) -> DeviceTerm:
        """`term`, with `otherwise` for each update that is dropped or skipped."""
        for mask in self._masks:
            term = term.where(mask, otherwise)
        return term

    @cached_property
    def _masks(self) -> list[DeviceTerm]:
        scatter, masks = self.scatter, []
        for way in (self, self.turned()) if scatter.sources else (self,):
            if way.scatter.indices.policy.mode == "ignore":
                every = self.data.constant(1, np.dtype(bool)).copied(self._narrow(way.dims))
                masks.append(
                    self.data.of(self.device.run(Gather.rows(every.array, way.scatter.indices)))
                )
        if scatter.skipna and scatter.weights is not None:  # it skips the products that are NaN
            masks.append((self.values(widened(scatter.weights.dtype)) * self.weights()).is_known())
        elif scatter.skipna:
            masks.append(self._gathered.is_known())
        return masks

    def _narrow(self, leading: Shape) -> Shape:
        return leading + (1,) * len(self.row)

    def apply(self, name: str, term: DeviceTerm, cells: DeviceTerm) -> None:
        """Apply `term` to `cells` in place, as if it were the updates."""
        scatter, target = self.scatter, cells.array
        plain = Scatter(REDUCTIONS[name], target.shape, scatter.indices, term.array, base=target)
        self.device.run(replace(plain, deterministic=scatter.deterministic), target)

    def _reduced(self, name: str, term: DeviceTerm, fill: int) -> DeviceTerm:
        shape = self.dims + term.shape[len(self.outer) :]
        request = Scatter(REDUCTIONS[name], shape, self.scatter.indices, term.array)
        request.fill = np.array(fill).astype(term.dtype)
        request.deterministic = self.scatter.deterministic
        return term.of(self.device.run(request))

    def other_factors(self, factors: DeviceTerm) -> DeviceTerm:
        """Dividing a factor out is several times faster than `_by_halving`. But it is right only if
        no product has vanished, overflowed or met a NaN, and then each has a finite reciprocal."""
        if factors.shape != self.outer + self.row:
            factors = factors.copied(self.outer + self.row)
        products = self._reduced("mul", factors, fill=1)
        if (products.constant(1) / products * products).is_all_finite():
            fill = np.ones((), products.dtype)
            gathered = self.device.run(Gather.rows(products.array, self.scatter.indices, fill))
            return factors.of(gathered) / factors
        return self._by_halving(factors)

    def _by_halving(self, factors: DeviceTerm) -> DeviceTerm:
        """`other_factors` without dividing.

        The factors of a cell start as one group, named by the position of a member. Each round
        splits every group on one bit of those positions, and gives each half the other's product.
        """
        order = np.arange(prod(self.outer), dtype=INT64).reshape(self.outer)
        positions = factors.constant(order[..., None], INT64)

        def last_of_each(way: DeviceUpdates) -> Strided:
            """For each update, the position of the last one with its index; -1 if it is dropped."""
            last = way._reduced("update", positions, fill=0).array
            return self.device.run(Gather.rows(last, way.scatter.indices, np.array(-1, INT64)))[
                ..., 0
            ]

        groups, others = last_of_each(self), factors.constant(1).copied(factors.shape)
        for bit in range((order.size - 1).bit_length()):
            sides = factors.constant(order >> bit & 1, INT64).array
            shape = (order.size, 2, *self.row)
            indices = Indices.per_axis((groups, sides), self.outer, IGNORE, shape)
            halves = DeviceUpdates(
                self.device, Scatter(REDUCTIONS["mul"], shape, indices, factors.array)
            )
            others = others * halves.of_cell(halves._reduced("mul", factors, fill=1)[:, ::-1], 1)
            groups = last_of_each(halves)
        return others
