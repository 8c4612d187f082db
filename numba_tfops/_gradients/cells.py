"""The gradients of a scatter: by its base and its updates from its record, and by its weights."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod
from typing import cast

import numpy as np

from numba_tfops._backends.requests import Dot, Scatter, indexed_first
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._codegen.conventions import DOT_LANES
from numba_tfops._core.dtypes import FLOAT64, INT32, INT64, native, widened
from numba_tfops._core.types import Strided
from numba_tfops._reductions import ADD
from numba_tfops._reductions.derivatives import Cells
from numba_tfops._reductions.record import NARROW_SUM_UPDATES, REDUCTIONS

from .terms import DeviceTerm, fractional
from .updates import DeviceUpdates

Formula = Callable[[DeviceUpdates], DeviceTerm]


def differentiate(
    device: StridedDevice[Strided], scatter: Scatter[Strided], upstream: Strided
) -> Iterator[Strided]:
    """New arrays for the gradients of the base, the updates and the weights, of those it has."""
    uses, axis, rank = scatter.reduction.gradient_uses, scatter.axis, len(scatter.indices.outer)
    if uses is None:
        raise ValueError(f"reduce={scatter.reduction.public_name!r} has no gradient")
    if scatter.indices.form == "offsets":
        scatter = replace(scatter, indices=device.spelled_out(scatter.indices))
    if scatter.sources:  # a slab could not quote a bad one
        for indices, dims in (
            (scatter.indices, scatter.dims),
            (scatter.sources, scatter.source_dims),
        ):
            if indices.memo is None:
                device.check(indices, dims)
    dy = DeviceTerm(device, indexed_first(upstream, axis, scatter.indices.depth))
    cells, dtype = DeviceCells(device, scatter.from_first_axis()), dy.dtype
    if uses != "nothing" or scatter.weights is not None:
        dtype = fractional(dtype)
        multiplies = uses == "products" or scatter.weights is not None
        if multiplies and dtype != fractional(scatter.reduced):
            dtype = np.result_type(widened(dtype), widened(scatter.reduced))
    if uses != "nothing" or scatter.weights is not None or scatter.sources:
        dy = dy.astype(widened(dtype))

    def delivered(gradient: DeviceTerm, like: Strided) -> Strided:
        shape = indexed_first(like, axis, rank).shape
        gradient = gradient if gradient.shape == shape else gradient.summed_to(shape)
        array = gradient.astype(dtype).array
        return device.copy(indexed_first(array, rank, axis)) if axis else array

    # A record only combines the terms that it is given, so all are this device's.
    gradients = scatter.reduction.gradient(cast(Cells, cells), dy)
    d_updates, d_base = cast(tuple[DeviceTerm, DeviceTerm], gradients[:2])
    if scatter.base is not None:
        yield (dy.copied() if d_base is dy else d_base).astype(dtype).array
    yield delivered(d_updates, scatter.updates)
    if scatter.weights is not None:
        terms = cast(tuple[DeviceTerm, ...], gradients.for_weights or (dy,))
        yield delivered(cells.weight_gradient(*terms), scatter.weights)


class DeviceCells:
    """The `derivatives.Cells` of a scatter that indexes from the first axis."""

    def __init__(self, device: StridedDevice[Strided], scatter: Scatter[Strided]) -> None:
        self._device, self._scatter, self.ddof, self.q = device, scatter, scatter.ddof, scatter.q
        self._updates = DeviceUpdates(device, scatter)
        self._data = self._updates.data
        self.base = None if scatter.base is None else self._data.of(scatter.base)

    def counts(self, dtype: np.dtype) -> DeviceTerm:
        scatter = replace(self._scatter, reduction=REDUCTIONS["count"], widened=None, weights=None)
        if not scatter.skipna:  # one column counts for them all
            ones = (1,) * len(scatter.row)
            scatter.updates = scatter.updates[
                (..., *(slice(1),) * len(ones) * bool(scatter.updates.ndim))
            ]
            scatter.shape = scatter.dims + ones
        scatter.fill = np.ones((), INT64)
        return self._data.of(self._device.run(scatter)).astype(dtype)

    def reduced(self, name: str, dtype: np.dtype | None = None) -> DeviceTerm:
        own = native(self._data.dtype)
        scatter = replace(self._scatter, reduction=REDUCTIONS[name], fill=None)
        if scatter.weights is None:  # or else they have fixed the dtype
            scatter.widened = None if dtype is None or dtype == self._data.dtype else dtype
        if self.base is not None:
            scatter.base = self.base.astype(own).array
            scatter.updates = self._data.astype(own).array
        return self._data.of(self._device.run(scatter))

    def combined(
        self, name: str, formula: Formula, neutral: float, onto: DeviceTerm | None = None
    ) -> DeviceTerm:
        total, updates = None, self._updates
        for slab in updates.slabs() if self._scatter.indices.count else [updates]:
            term = slab.only_counted(self._countable(formula(slab)), neutral)
            if total is None and onto is None:
                row = term.shape[len(slab.outer) :]
                total = term.constant(neutral).copied(slab.dims + row)
            elif total is None and onto is not None:
                total = self._countable(onto).copied()
            assert total is not None
            slab.apply(name, term, total)
        assert total is not None
        return total

    def _countable(self, term: DeviceTerm) -> DeviceTerm:
        if term.dtype != bool:
            return term
        return term.astype(INT32 if self._scatter.indices.count < np.iinfo(np.int32).max else INT64)

    def handed_back(self, cells: DeviceTerm) -> DeviceTerm:
        scatter, updates = self._scatter, self._updates
        if scatter.weights is not None and (scatter.skipna or not scatter.sources):
            return self.per_update(lambda slab: slab.of_cell(cells) * slab.weights(), cells.dtype)
        if scatter.sources:  # the same fused sum, the other way
            back = updates.turned().scatter
            weights = None if back.weights is None else updates.weights().astype(cells.dtype).array
            back = replace(
                back, reduction=ADD, updates=cells.array, weights=weights, widened=None, fill=None
            )
            gradient = cells.of(self._device.run(back))
        else:
            gradient = updates.of_cell(cells)
        return gradient.where(self._data.is_known()) if scatter.skipna else gradient

    def per_update(
        self, formula: Formula, dtype: np.dtype, whole_segments: bool = False
    ) -> DeviceTerm:
        updates = self._updates
        if not self._scatter.sources:
            return updates.only_counted(formula(updates)).astype(dtype)
        total = self._zeros_for_data(dtype)
        for slab in updates.column_slabs(dtype.itemsize) if whole_segments else updates.slabs():
            term = slab.only_counted(formula(slab)).astype(dtype).astype(total.dtype)
            slab.turned().apply("add", term, total[slab.columns])
        return total.astype(dtype)

    def _zeros_for_data(self, dtype: np.dtype) -> DeviceTerm:
        """Where the slabs' gradients add up: in `dtype`, or float64 if a sum is too long for it."""
        if dtype in (np.float32, np.complex64) and self._scatter.indices.count > NARROW_SUM_UPDATES:
            back = self._updates.turned()
            uses = self._data.constant(0, INT64).copied(back.dims)
            back.apply("add", uses.constant(1), uses)
            if uses.array.size and self._device.extreme("max", uses.array) > NARROW_SUM_UPDATES:
                dtype = np.promote_types(dtype, FLOAT64)
        return self._data.constant(0, dtype).copied(self._data.shape)

    def weight_gradient(self, dy: DeviceTerm, origins: DeviceTerm | None = None) -> DeviceTerm:
        """For each position, its slice times its row of `dy`, summed where the weights repeat.

        Its row of any `origins` is first taken from the slice.
        """
        scatter, updates = self._scatter, self._updates
        row = updates.weights().shape[len(updates.outer) :]
        kept = max((axis + 1 for axis, size in enumerate(row) if size > 1), default=0)
        suits = (
            len(updates.outer) == 1 and dy.dtype.kind == "f" and row[:kept] == updates.row[:kept]
        )
        # A `Dot` never widens its sums, so a longer row would drift.
        is_short = prod(updates.row[kept:]) <= DOT_LANES * NARROW_SUM_UPDATES
        if suits and is_short and scatter.has_work and not scatter.skipna and origins is None:
            data = self._data.astype(dy.dtype).array
            return dy.of(
                self._device.run(Dot(dy.array, scatter.indices, data, scatter.sources, kept))
            )
        result = dy.constant(0).copied(updates.outer + row)
        for slab in updates.slabs():
            values = slab.values(dy.dtype, neutral=0)
            values = values if origins is None else values - slab.of_cell(origins)
            terms = slab.only_counted(slab.of_cell(dy) * values)
            own = result[slab.first : slab.first + slab.outer[0]] if scatter.sources else result
            self._device.copy(terms.summed_to(own.shape).array, out=own.array)
        return result
