"""What the ops ask of a back end."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Generic

import numpy as np

from numba_tfops._core.dtypes import INT64, native
from numba_tfops._core.types import ArrayLike, Scalar, T

from .indices import Indices, Memo
from .requests import Label, Request, Scatter


class FixedIndices:
    """What the back ends know of an index plan."""

    _indices: ArrayLike  # an ndarray, unless the plan is for one GPU alone
    _memo: Memo  # see `Indices.memo`
    _signature: str  # all about it but the values of its indices; interned, for a call's key


class Device(ABC, Generic[T]):
    """A place where arrays live and requests run. A `name` is the argument's, for errors."""

    @abstractmethod
    def read(self, value: ArrayLike, name: str) -> T:
        """An input, without copying it if it is already here."""

    @abstractmethod
    def read_as(self, value: ArrayLike, dtype: np.dtype, name: str) -> T:
        """An input cast to `dtype`, under the rules in `_core.casting`."""

    def read_all(self, values: list[ArrayLike], name: str) -> list[T]:
        return [self.read(value, f"{name}[{at}]") for at, value in enumerate(values)]

    def read_to_copy(self, value: ArrayLike, dtype: np.dtype, name: str) -> T:
        """`read_as`, unless a `Copy` to `dtype` would do the cast better."""
        return self.read_as(value, dtype, name)

    def read_planned(self, plan: FixedIndices) -> T:
        """A plan's indices. A device that must upload them can keep that in its memo."""
        return self.read(plan._indices, "indices")

    @abstractmethod
    def writable(self, value: ArrayLike, name: str) -> T:
        """`ref` or `out`, over the caller's own memory."""

    @abstractmethod
    def run(self, request: Request[T], out: T | None = None) -> T:
        """The result: new, or else in `out`, an array from `writable` of its shape and dtype.

        The request's arrays may overlap `out`. If this raises, it has written nothing.
        """

    def run_each(self, requests: list[Scatter[T]]) -> list[T]:
        """Several reductions of the same slices. A device may share work between them."""
        return [self.run(request) for request in requests]

    def spelled_out(self, indices: Indices[T]) -> Indices[T]:
        """The same indices with every component stored, for code that reads no other kind."""
        if indices.form == "offsets":
            return Indices.of(self.run(Label(indices)), indices.policy, indices.into, "positions")
        if not indices.implied:
            return indices
        outer, dtype = indices.outer, native(indices.arrays[0].dtype)
        dtype = dtype if max(outer) <= np.iinfo(dtype).max else INT64
        stored, arrays = iter(indices.arrays), []
        for implied in indices.implied:
            if implied is None:
                arrays.append(self.read_as(next(stored), dtype, indices.name))
            else:
                arrays.append(self.read(indices.places(implied).astype(dtype), "a constant"))
        return Indices.per_axis(arrays, outer, indices.policy, indices.into)

    def concat_unchecked(self, values: list[ArrayLike], axis: object) -> T | None:
        """Join many small arrays without reading each, which would take longer than the join.

        None if they are not of that kind, or if anything is wrong with them.
        """
        return None

    def join_strings(self, request: Scatter[T], fill_value: Scalar) -> T:
        """A sum of strings, whose dtype depends on their lengths."""
        raise TypeError(f"updates of dtype {request.updates.dtype} can only be added in memory")

    def extreme(self, op: str, array: T) -> int:
        """The "min", "max" or "add" of some integers, for a size that follows from them."""
        raise TypeError("num_segments must be given for a lazy array, whose values are not known")

    def share(self, view: T, only_dense: bool) -> T | None:
        """`view` as a result that shares its memory; None to have it copied instead."""
        return view

    def turn(self) -> AbstractContextManager[object]:
        """Entered under the lock of `use_locking`, for a device whose work outlives its call."""
        return nullcontext()

    def deliver(self, result: T, written: ArrayLike | None = None) -> ArrayLike:
        """What an op returns: `written`, its `ref` or `out`, or else `result` for the caller."""
        return result if written is None else written

    def result(self, request: Request[T], out: ArrayLike | None) -> ArrayLike:
        """Run a request for the caller, with their argument `out`."""
        target = None if out is None else self.writable(out, "out")
        if target is not None and target.shape != request.shape:
            raise ValueError(f"out must have shape {request.shape}, got {target.shape}")
        if target is not None and target.dtype != request.dtype:
            raise TypeError(f"out must have dtype {request.dtype}, got {target.dtype}")
        return self.deliver(self.run(request, target), out)
