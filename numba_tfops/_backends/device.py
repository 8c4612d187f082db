"""What the ops ask of a back end."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from numba_tfops._core.indexing import GatherLayout, Policy
from numba_tfops._core.locks import USE_LOCKING
from numba_tfops._core.types import Array, ArrayLike, Shape, Subscript


@dataclass(slots=True)
class Scatter:
    """A scatter whose shapes and dtypes have been checked, though not its index values."""

    op: str  # "update", "add", "sub", "mul", "div", "min", "max", "mean", "argmin" or "argmax"
    indices: Array  # integers of shape (..., depth)
    updates: Array  # a scalar, or of full rank with 1s where they repeat; of the target's dtype
    policy: Policy
    positions: bool  # whether the caller gave 1-D indices, which errors then quote as scalars
    deterministic: bool = True
    # From an index plan: its indices are known to pass `policy` and never change, so a device
    # may keep here, under a key of its own, whatever it derives from them.
    memo: dict[Any, Any] | None = None


class Device(ABC):
    """A place where arrays live and ops run.

    The ops check arguments, and a device does the rest. Where a method takes `out`, that is
    None, or an array from `writable` with the result's shape and dtype, which it returns.
    """

    # Between the caller's objects and the device's arrays. `name` is the argument's.

    @abstractmethod
    def read(self, value: ArrayLike, name: str) -> Array:
        """An input, without copying it if it is already here."""

    @abstractmethod
    def read_as(self, value: ArrayLike, dtype: np.dtype, name: str) -> Array:
        """An input cast to `dtype`, under the rules in `_casting`."""

    def read_planned(self, indices: np.ndarray, memo: dict[Any, Any]) -> Array:
        """An index plan's host array. A device that must upload it can keep that in `memo`."""
        return self.read(indices, "indices")

    @abstractmethod
    def writable(self, value: ArrayLike, name: str) -> Array:
        """`ref` or `out`, over the caller's own memory."""

    def deliver(self, result: Array, written: ArrayLike | None) -> ArrayLike:
        """What an op returns: `written`, its `ref` or `out`, or else `result` for the caller."""
        return result if written is None else written

    def output(self, out: ArrayLike | None, shape: Shape, dtype: np.dtype) -> Array | None:
        """The `out` argument, checked against the result."""
        if out is None:
            return None
        array = self.writable(out, "out")
        if array.shape != shape:
            raise ValueError(f"out must have shape {shape}, got {array.shape}")
        if array.dtype != dtype:
            raise TypeError(f"out must have dtype {dtype}, got {array.dtype}")
        return array

    def locked(self) -> AbstractContextManager[Any]:
        """Held by a call with `use_locking=True`."""
        return USE_LOCKING.lock

    @abstractmethod
    def stack_indices(self, components: Sequence[Array], shape: Shape, dtype: np.dtype) -> Array:
        """Arrays of `dtype`, broadcast to `shape` and stacked along a new last axis."""

    # Moving data.

    def share(self, view: Array, only_dense: bool) -> Array | None:
        """`view` as a result that shares its memory; None to have it copied instead."""
        return view

    @abstractmethod
    def materialise(self, source: Array, shape: Shape, out: Array | None) -> Array:
        """`source`, broadcast to `shape`."""

    @abstractmethod
    def assign(self, target: Array, value: Array) -> None:
        """`target[...] = value`, for a `value` that broadcasts to it."""

    @abstractmethod
    def replace(self, source: Array, where: Subscript, value: Array, out: Array | None) -> Array:
        """`source`, with `value` broadcast over `source[where]`."""

    @abstractmethod
    def embed(self, shape: Shape, where: Subscript, value: Array, out: Array | None) -> Array:
        """Zeros of `shape`, with `value` at `where`."""

    @abstractmethod
    def gather(
        self,
        params: Array,
        indices: Array,
        layout: GatherLayout,
        policy: Policy,
        fill: np.ndarray | None,
        out: Array | None,
    ) -> Array:
        """`fill` is a 0-d host array of the result's dtype, or None for that dtype's zero."""

    # Combining data.

    @abstractmethod
    def add_n(self, inputs: Sequence[Array], out: Array | None) -> Array:
        """The sum, left to right, of arrays of one shape and dtype."""

    @abstractmethod
    def scatter_in_place(self, target: Array, scatter: Scatter) -> None:
        """Apply the updates to `target`, or raise and leave it as it was."""

    @abstractmethod
    def scatter_onto(self, tensor: Array, scatter: Scatter, out: Array | None) -> Array:
        """`tensor`, with the updates applied."""

    @abstractmethod
    def scatter_new(
        self,
        shape: Shape,
        dtype: np.dtype,
        scatter: Scatter,
        fill: np.ndarray | None,
        out: Array | None,
    ) -> Array:
        """The updates alone, reduced, with `fill` (as for `gather`) where none lands.

        `dtype` differs from the updates' only for the arg forms, where it is int64.
        """
