"""Devices whose arrays are strided memory. They run a request as a prepared call.

A prepared call is all that follows from a request's layouts: what to allocate and what to launch.
It is built once, by a `Builder`, and then serves any arrays of those layouts.
"""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from numba_tfops._core.caches import ARRAYS_PER_ENTRY, Cache
from numba_tfops._core.casting import are_numbers, check_castable, misfit_among
from numba_tfops._core.dtypes import INT64, native, variant_of
from numba_tfops._core.indexing import bad_index, bad_offset, zero_divisor
from numba_tfops._core.strides import unravel
from numba_tfops._core.types import ArrayLike, S, Shape
from numba_tfops._core.view import View
from numba_tfops._reductions.record import REDUCTIONS

from . import recording
from .builder import origin
from .device import Device
from .indices import Indices, Memo, U
from .requests import Copy, Gather, Label, Request, Scan, Scatter, Several, indices_of


class Fault(Exception):
    """Raised by a prepared call with a bad index's position, `~position` for a zero divisor, or 0
    for an integer that does not fit."""


class PreparedCall(Protocol):
    @property
    def per_tuple(self) -> set[int] | None:
        """If the call serves any number of index tuples up to `most_tuples`, the buffers whose
        length is that number. None if it serves only the number that it was built for."""


OwnCall: TypeAlias = Any  # the kind of `PreparedCall` that a device itself prepares


class StridedDevice(Device[S]):
    calls: Cache[PreparedCall]  # those of every device with the same hardware

    @abstractmethod
    def to_host(self, array: S) -> np.ndarray: ...

    @abstractmethod
    def distance(self, first: S, second: S) -> int | None:
        """The bytes from one array's first element to the other's, if their address ranges meet."""

    def phases(self, arrays: Sequence[S] | Sequence[View]) -> tuple[int, ...]:
        """What prepared calls may know of each address: its remainder by an alignment."""
        return (0,) * len(arrays)

    @abstractmethod
    def prepare(self, request: Request[View], out: View | None) -> PreparedCall:
        """A prepared call. Its buffers are `out`, if there is one, then the request's arrays."""

    @abstractmethod
    def execute(self, prepared: OwnCall, count: int, memo: Memo | None, buffers: list[S]) -> S:
        """Run a prepared call on `count` index tuples, whose index plan, if any, has `memo`."""

    def stand_in(self, value: ArrayLike, is_written: bool) -> object:
        """What a repeated call's key can read in the place of an array; or else a TypeError."""
        raise TypeError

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
        prepared, indices = self._prepared(request, buffers, distances), indices_of(request)
        count, memo = (indices.count, indices.memo) if indices else (0, None)
        try:
            result = self.execute(prepared, count, memo, buffers)
        except Fault as fault:
            raise self._error(request, *fault.args) from None
        if recording.FILE:
            recording.add_request(request, out, result)
        return result

    def sharing(self, requests: list[Scatter[S]]) -> list[dict[int, Scatter[S]]]:
        """The scatters of each `Several` that the device would run, by their places in the list."""
        return []

    def run_each(self, requests: list[Scatter[S]]) -> list[S]:
        results: dict[int, S] = {}
        for scatters in self.sharing(requests) if requests[0].has_work else ():
            if len(scatters) > 1:
                new = [self.empty(x.shape, native(x.dtype)) for x in scatters.values()]
                self.run(Several(list(scatters.values()), new), new[0])
                results |= zip(scatters, new, strict=True)
        return [results[at] if at in results else self.run(x) for at, x in enumerate(requests)]

    def as_one_call(self, request: Request[View], out: View | None) -> PreparedCall | None:
        """What `run` would execute for arrays like these; None if it would do anything else."""
        buffers = [*request.arrays] if out is None else [out, *request.arrays]
        distances = () if out is None else tuple(map(out.distance_to, buffers))
        return self._prepared(request, buffers, distances)

    def _prepared(
        self,
        request: Request[U],
        buffers: Sequence[S] | Sequence[View],
        distances: tuple[int | None, ...],
    ) -> PreparedCall:
        """`distances` are from `out`, the first buffer, to each; there are none without `out`."""
        phases, layouts = self.phases(buffers), [(x.shape, x.strides, x.dtype) for x in buffers]
        dtype = request.dtype
        variants = dtype, variant_of(dtype), *[variant_of(x.dtype) for x in buffers]
        key: Hashable = (request.options(), distances, phases, variants, *layouts)
        if (prepared := self.calls.get(key)) is not None:
            return prepared
        addresses = [origin(buffer) + phase for buffer, phase in enumerate(phases)]
        for buffer, distance in enumerate(distances):
            if distance is not None:  # so that the builder sees the two overlap
                addresses[buffer] = addresses[0] + distance
        views = (View(at, *layout) for at, layout in zip(addresses, layouts, strict=True))
        target = next(views) if distances else None
        prepared = self.prepare(request.on(views), target)
        return self.calls.keep(key, prepared, weight=1 + len(buffers) // ARRAYS_PER_ENTRY)

    def _error(self, request: Request[S], fault: int) -> Exception:
        if isinstance(request, Copy):
            cast = request.regions[-1].source  # no other region is ever cast
            low, high = (self.extreme(op, cast) for op in ("min", "max"))
            return misfit_among(low, high, request.dtype, request.name)
        request = request.scatters[0] if isinstance(request, Several) else request
        request = request.scatter if isinstance(request, Scan) else request
        if isinstance(request, Scatter):  # an engine may stop at any fault, so look for the first
            self.check(request.indices, request.dims)
            if request.sources:
                self.check(request.sources, request.source_dims)
        indices = indices_of(request)
        assert indices is not None
        return self.explain(indices, fault)

    def explain(self, indices: Indices[S], fault: int) -> Exception:
        """The error for a `Fault`."""
        if indices.form == "offsets":
            offset = self.to_host(indices.arrays[0][fault, ...]).tolist()
            return bad_offset(fault, offset, indices.count)
        position = unravel(max(fault, ~fault), indices.outer)
        if fault < 0:
            return zero_divisor(position)
        found = []
        for array in indices.arrays:
            skipped = len(position) - array.ndim if indices.form == "axes" else 0
            at = [i % size for i, size in zip(position[skipped:], array.shape, strict=False)]
            found.append(self.to_host(array[(*at, ...)]).tolist())
        is_tuple = indices.form == "axes" and not (indices.implied and len(found) == 1)
        index, (before, after) = found if is_tuple else found[0], indices.margins
        return bad_index(
            (*(0,) * before, *position, *(0,) * after), index, indices.into, indices.name
        )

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
        if indices.form == "offsets":
            self.run(Label(indices))
        else:
            self.run(Gather.rows(self.empty((*dims, 0), INT64), indices))

    def extreme(self, op: str, array: S) -> int:
        """A scatter whose indices have no components reduces the whole array to one cell."""
        request = Scatter(REDUCTIONS[op], (1,), Indices.whole(array.shape, (1,)), array[..., None])
        return int(self.to_host(self.run(request))[0])
