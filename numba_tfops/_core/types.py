"""The types that the package shares."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Annotated, Any, Protocol, Self, SupportsIndex, TypeAlias, TypeVar

import numpy as np

Shape: TypeAlias = tuple[int, ...]
Strides: TypeAlias = tuple[int, ...]  # in bytes
SubscriptItem: TypeAlias = int | slice | EllipsisType | None
# A tuple of `SubscriptItem`s. They are left untyped, since many uses know that all are slices.
Subscript: TypeAlias = tuple[Any, ...]
ALL: Subscript = (...,)

# What users pass. The op table treats every argument that is hinted with `A` or `ArrayLike` as an
# array. With `A`, an ndarray argument gives an ndarray result. Other libraries' arrays share no
# base class, so their results are untyped.
A = TypeVar("A", Any, np.ndarray)  # in this order, since mypy takes the last that fits
ArrayLike: TypeAlias = Annotated[Any, "an array, a list or a scalar"]
Scalar: TypeAlias = Any
DTypeLike: TypeAlias = Any
Integers: TypeAlias = Sequence[SupportsIndex] | np.ndarray
ShapeLike: TypeAlias = SupportsIndex | Integers


class Array(Protocol):
    """An array in the form that a device works on: an ndarray, a `View` or a Dask array."""

    @property
    def shape(self) -> Shape: ...

    @property
    def ndim(self) -> int: ...

    @property
    def size(self) -> int: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, subscript: SubscriptItem | Subscript, /) -> Self:
        """NumPy's basic indexing."""

    def transpose(self, order: Sequence[int], /) -> Self: ...


class Strided(Array, Protocol):
    """An array in memory."""

    @property
    def strides(self) -> Strides: ...

    @property
    def itemsize(self) -> int: ...


T = TypeVar("T", bound=Array)
S = TypeVar("S", bound=Strided)
