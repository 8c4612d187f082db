"""The gradient of a running reduction, from its record."""

from dataclasses import replace
from typing import cast

import numpy as np

from numba_tfops._backends.indices import Coordinate, Indices
from numba_tfops._backends.requests import Gather, Scan, Scatter, indexed_first
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.dtypes import widened
from numba_tfops._core.indexing import IGNORE, STRICT
from numba_tfops._core.types import Strided
from numba_tfops._reductions import ADD
from numba_tfops._reductions.derivatives import Running
from numba_tfops._reductions.record import REDUCTIONS

from .terms import DeviceTerm, fractional
from .updates import DeviceUpdates


def differentiate_scan(
    device: StridedDevice[Strided], scan: Scan[Strided], upstream: Strided
) -> Strided:
    scatter, rank = scan.scatter, len(scan.indices.outer)
    if scatter.reduction.gradient_uses is None:
        raise ValueError(f"reduce={scatter.reduction.public_name!r} has no gradient")
    turned = replace(scatter, indices=device.spelled_out(scatter.indices)).from_first_axis()
    dtype = fractional(upstream.dtype)
    if scatter.reduction.gradient_uses == "products":
        dtype = np.result_type(widened(dtype), widened(scatter.reduced))
    dy = DeviceTerm(device, indexed_first(upstream, scatter.axis, rank)).astype(widened(dtype))
    running = DeviceRunning(device, turned)
    found = cast(DeviceTerm, scatter.reduction.scan_gradient(cast(Running, running), dy))
    gradient = running.only_counted(found).astype(dtype).array
    return device.copy(indexed_first(gradient, rank, scatter.axis))


class DeviceRunning(DeviceUpdates):
    """The `derivatives.Running` of a scan along the first axes."""

    def counts(self, dtype: np.dtype) -> DeviceTerm:
        counting = replace(self.scatter, reduction=REDUCTIONS["count"], widened=None, fill=None)
        return self.data.of(self.device.run(Scan(counting))).at_least(1).astype(dtype)

    def results(self) -> DeviceTerm:
        return self.data.of(self.device.run(Scan(self.scatter)))

    def so_far(self, name: str, term: DeviceTerm) -> DeviceTerm:
        return self._scanned(name, term, self.scatter.indices)

    def from_here(self, term: DeviceTerm) -> DeviceTerm:
        back, indices = (*[slice(None, None, -1)] * len(self.outer), ...), self.scatter.indices
        flipped = replace(indices, arrays=(indices.arrays[0][back],), memo=None)
        return self._scanned(ADD.name, term[back], flipped)[back]

    def to_latest(self, chosen: DeviceTerm, term: DeviceTerm) -> DeviceTerm:
        positions, rank = self.positions(), len(self.outer)
        marked = self.only_counted(positions.where(chosen, -1), -1)
        latest = self.so_far("max", marked + 1) - 1  # which is also -1 for a dropped slice
        shape = (self.scatter.indices.count, *self.row)
        columns = map(Coordinate, range(rank, rank + len(self.row)))
        components: list[Strided | Coordinate] = [latest.array, *columns]
        routes = Indices.per_axis(components, term.shape, IGNORE, shape)
        sums = self.device.run(Scatter(ADD, shape, routes, term.array))
        places = Indices.of(
            positions.array[(..., *(0,) * len(self.row))], STRICT, shape, "positions"
        )
        return term.of(self.device.run(Gather.rows(sums, places)))

    def _scanned(self, name: str, term: DeviceTerm, indices: Indices[Strided]) -> DeviceTerm:
        request = Scatter(REDUCTIONS[name], self.scatter.shape, indices, term.array)
        return term.of(self.device.run(Scan(request)))
