"""An array's layout at an address, without its data."""

from collections.abc import Sequence
from itertools import count
from math import prod
from typing import NoReturn

import numpy as np

from .arguments import check_allocatable, show
from .caches import cached_plan
from .strides import broadcast_strides, dense_strides, extent, is_dense
from .types import ALL, ArrayLike, Shape, Strides, Subscript, SubscriptItem

_BYTE = np.dtype(np.uint8)


@cached_plan
def _facts(shape: Shape, strides: Strides, itemsize: int) -> tuple[int, int, bool, Strides]:
    steps = tuple(stride for size, stride in zip(shape, strides, strict=True) if size > 1)
    return *extent(shape, strides, itemsize), is_dense(shape, strides, itemsize), steps


class View:
    """An address, shape, strides and dtype: an array on a GPU, or any array during planning.

    `owner` is the library's array that keeps the memory alive. `whole` says that the view is
    exactly that array, so `owner` can be returned to the user in its place.
    """

    __slots__ = ("address", "dtype", "owner", "shape", "strides", "whole")

    def __init__(
        self,
        address: int,
        shape: Shape,
        strides: Strides,
        dtype: np.dtype,
        owner: ArrayLike = None,
        whole: bool = False,
    ) -> None:
        self.address, self.shape, self.strides = address, shape, strides
        self.dtype, self.owner, self.whole = dtype, owner, whole

    @staticmethod
    def dense(address: int, shape: Shape, dtype: np.dtype) -> "View":
        return View(address, shape, dense_strides(shape, dtype.itemsize), dtype)

    def __repr__(self) -> str:
        return f"<array of shape {self.shape}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an object that holds GPU memory cannot be pickled or deep-copied")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        """Whether it is C-contiguous."""
        return _facts(self.shape, self.strides, self.dtype.itemsize)[2]

    @property
    def steps(self) -> Strides:
        """The strides of the axes longer than 1."""
        return _facts(self.shape, self.strides, self.dtype.itemsize)[3]

    def span(self) -> tuple[int, int]:
        """The addresses from its lowest byte to past its highest."""
        low, high, _, _ = _facts(self.shape, self.strides, self.dtype.itemsize)
        return self.address + low, self.address + high

    def overlaps(self, other: "View") -> bool:
        (low, high), (start, end) = self.span(), other.span()
        return max(low, start) < min(high, end)

    def distance_to(self, other: "View") -> int | None:
        """The bytes to the other's first element, if the two overlap."""
        return other.address - self.address if self.overlaps(other) else None

    def is_same(self, other: "View") -> bool:
        """Whether the two are the same elements in the same places."""
        alike = (self.address, self.shape, self.dtype) == (other.address, other.shape, other.dtype)
        return alike and self.steps == other.steps

    def restrided(self, shape: Shape, strides: Strides, offset: int = 0) -> "View":
        return View(self.address + offset, shape, strides, self.dtype, self.owner)

    def transpose(self, order: Sequence[int]) -> "View":
        shape, strides = (tuple(x[axis] for axis in order) for x in (self.shape, self.strides))
        return self.restrided(shape, strides)

    def broadcast(self, shape: Shape) -> "View":
        return self.restrided(shape, broadcast_strides(self.shape, self.strides, len(shape)))

    def unbroadcast(self) -> "View":
        """This view, with each broadcast axis (of stride 0) cut to size 1."""
        return self[(*(slice(None) if step else slice(1) for step in self.strides), ...)]

    def split(self, counts: Shape) -> "View":
        """Split each axis in two, of sizes `count` and `size // count`."""
        axes = zip(self.shape, self.strides, counts, strict=True)
        halves = [(n, size // n, size // n * step, step) for size, step, n in axes]
        shape, strides = (tuple(x for half in halves for x in half[at : at + 2]) for at in (0, 2))
        return self.restrided(shape, strides)

    def field(self, offset: int, size: int) -> "View":
        """A view of the `size` bytes at `offset` in each element."""
        if size == self.itemsize:
            return self
        dtype = np.dtype((np.void, size))
        return View(self.address + offset, self.shape, self.strides, dtype, self.owner)

    def as_bytes(self) -> "View":
        """A view of bytes in native order, with two more axes: real or imaginary part, and byte."""
        parts = 2 if self.dtype.kind == "c" else 1
        width = self.itemsize // parts
        shape, strides = (*self.shape, parts, width), (*self.strides, width, 1)
        view = View(self.address, shape, strides, _BYTE, self.owner)
        return view if self.dtype.isnative else view[..., ::-1]

    def __getitem__(self, subscript: SubscriptItem | Subscript) -> "View":
        """NumPy's basic indexing, for subscripts that are known to be in range."""
        if subscript is ALL:
            return self
        items: Subscript = subscript if type(subscript) is tuple else (subscript,)
        shape: list[int] = []
        strides: list[int] = []
        axis = offset = 0
        for at, item in enumerate(items):
            if item is None:
                shape.append(1)
                strides.append(0)
            elif item is Ellipsis:
                end = self.ndim - sum(later is not None for later in items[at + 1 :])
                shape += self.shape[axis:end]
                strides += self.strides[axis:end]
                axis = end
            else:
                picked = range(self.shape[axis])[item]
                stride, axis = self.strides[axis], axis + 1
                if isinstance(picked, int):
                    offset += picked * stride
                    continue
                # A step that is never taken may be too large for an int64.
                offset += picked.start * stride if picked else 0
                shape.append(len(picked))
                strides.append(stride * picked.step if len(picked) > 1 else abs(stride))
        return self.restrided(
            (*shape, *self.shape[axis:]), (*strides, *self.strides[axis:]), offset
        )


MAX_SPAN = 1 << 44  # the most bytes that a `phantom` may span: 16 TiB
_STRETCHES = count(2 * MAX_SPAN, 4 * MAX_SPAN)


def new_memory() -> int:
    """A made-up, aligned address with room for `MAX_SPAN` bytes on either side."""
    return next(_STRETCHES)


def phantom(
    shape: Shape, dtype: np.dtype, strides: Strides | None = None, address: int | None = None
) -> View:
    """A view at a made-up address. By default, it is C-contiguous and overlaps no other."""
    check_allocatable(shape, dtype.itemsize)
    strides = dense_strides(shape, dtype.itemsize) if strides is None else strides
    if len(strides) != len(shape):
        raise ValueError(f"strides {show(strides)} do not match shape {show(shape)}")
    low, high = extent(shape, strides, dtype.itemsize)
    if high - low > MAX_SPAN:
        raise ValueError(f"an array of shape {show(shape)} would span {high - low} bytes")
    return View(new_memory() if address is None else address, shape, strides, dtype)
