"""Devices whose arrays are strided memory. They run a request as a prepared call.

A prepared call is all that follows from a request's layouts: what to allocate and what to launch.
It is built once, by a `Builder`, and then serves any arrays of those layouts.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar

import numpy as np

from numba_tfops._core.caches import ARRAYS_PER_ENTRY, Cache
from numba_tfops._core.casting import are_numbers, check_castable, misfit_among
from numba_tfops._core.combiners import COMBINERS
from numba_tfops._core.dtypes import INT64, variant_of
from numba_tfops._core.indexing import GatherLayout, bad_index, zero_divisor
from numba_tfops._core.types import ArrayLike, S, Shape
from numba_tfops._core.view import View
from numba_tfops._core.views import unravel

from .builder import origin
from .device import Device
from .requests import Copy, Gather, Indices, Request, Scatter


class Fault(Exception):
    """Raised by a prepared call with a bad index's position, `~position` for a zero divisor, or 0
    for an integer that does not fit."""


class StridedDevice(Device[S]):
    # A recorder's. It is shown each request that has run, its `out` and its result.
    observer: ClassVar[Callable[[Any, Any, Any], None] | None] = None
    calls: Cache[Any]  # the prepared calls of every device with the same hardware

    @abstractmethod
    def to_host(self, array: S) -> np.ndarray: ...

    @abstractmethod
    def distance(self, first: S, second: S) -> int | None:
        """The bytes from one array's first element to the other's, if their address ranges meet."""

    def phases(self, arrays: Sequence[S]) -> tuple[int, ...]:
        """What prepared calls may know of each address: its remainder by an alignment."""
        return (0,) * len(arrays)

    @abstractmethod
    def prepare(self, request: Request[View], out: View | None) -> Any:
        """A prepared call. Its buffers are `out`, if there is one, then the request's arrays."""

    @abstractmethod
    def execute(self, prepared: Any, request: Request[S], buffers: list[S]) -> S: ...

    def read_to_copy(self, value: ArrayLike, dtype: np.dtype, name: str) -> S:
        if getattr(value, "ndim", 0):
            value = self.read(value, name)
            if are_numbers(value.dtype, dtype):
                check_castable(value.dtype, dtype, name)
                return value
        return self.read_as(value, dtype, name)

    def run(self, request: Request[S], out: S | None = None) -> S:
        buffers = [*request.arrays] if out is None else [out, *request.arrays]
        distances = () if out is None else tuple([self.distance(out, x) for x in buffers])
        phases, layouts = self.phases(buffers), [(x.shape, x.strides, x.dtype) for x in buffers]
        dtype = request.dtype
        variants = dtype, variant_of(dtype), *[variant_of(x.dtype) for x in buffers]
        key: Hashable = (request.options(), distances, phases, variants, *layouts)
        prepared = self.calls.get(key)
        if prepared is None:
            addresses = [origin(buffer) + phase for buffer, phase in enumerate(phases)]
            for buffer, distance in enumerate(distances):
                if distance is not None:  # so that the builder sees the two overlap
                    addresses[buffer] = addresses[0] + distance
            views = (View(at, *layout) for at, layout in zip(addresses, layouts, strict=True))
            target = None if out is None else next(views)
            prepared = self.prepare(request.on(views), target)
            self.calls.keep(key, prepared, weight=1 + len(buffers) // ARRAYS_PER_ENTRY)
        try:
            result = self.execute(prepared, request, buffers)
        except Fault as fault:
            raise self._error(request, *fault.args) from None
        if StridedDevice.observer:
            StridedDevice.observer(request, out, result)
        return result

    def _error(self, request: Any, fault: int) -> Exception:
        if isinstance(request, Copy):
            cast = request.regions[-1].source  # only ever the last
            low, high = (self.extreme(op, cast) for op in ("min", "max"))
            return misfit_among(low, high, request.dtype, request.name)
        if isinstance(request, Scatter):  # a reduction may meet any fault first
            self.check(request.indices, request.dims)
            if request.sources:
                self.check(request.sources, request.source_dims)
        return self.explain(request.indices, fault)

    def explain(self, indices: Indices[S], fault: int) -> Exception:
        """The error for a `Fault`."""
        position = unravel(max(fault, ~fault), indices.outer)
        if fault < 0:
            return zero_divisor(position)
        found = []
        for array in indices.arrays:
            skipped = len(position) - array.ndim if indices.form == "axes" else 0
            at = [i % size for i, size in zip(position[skipped:], array.shape, strict=False)]
            found.append(self.to_host(array[(*at, ...)]).tolist())
        index = found if indices.form == "axes" else found[0]
        return bad_index(position, index, indices.into, indices.name)

    def share(self, view: S, only_dense: bool) -> S | None:
        dense = View(0, view.shape, view.strides, view.dtype).is_dense
        return view if dense or not only_dense else None

    # Common requests, for the layers that work on a device's own arrays.

    def empty(self, shape: Shape, dtype: np.dtype, zeros: bool = False) -> S:
        return self.run(Copy(shape, dtype, zeros=zeros))

    def copy(self, source: S, shape: Shape | None = None, out: S | None = None) -> S:
        """`source`, broadcast over `out`, or else to a new array of `shape` or of its own."""
        return self.run(Copy.of(source, shape=shape if out is None else out.shape), out)

    def check(self, indices: Indices[S], dims: Shape) -> None:
        """Raise for the first bad index. A gather of empty rows only looks at its indices."""
        layout = GatherLayout(0, 0, indices.depth, (*indices.outer, 0))
        self.run(Gather(self.empty((*dims, 0), INT64), indices, layout))

    def extreme(self, op: str, array: S) -> int:
        """A scatter whose indices have no components reduces the whole array to one cell."""
        request = Scatter(COMBINERS[op], (1,), Indices.whole(array.shape, (1,)), array[..., None])
        return int(self.to_host(self.run(request))[0])
