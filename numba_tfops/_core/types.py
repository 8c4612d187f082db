"""The types that the package shares."""

from collections.abc import Sequence
from typing import Annotated, Any, Protocol, Self, SupportsIndex, TypeAlias, TypeVar

import numpy as np

Shape: TypeAlias = tuple[int, ...]
Strides: TypeAlias = tuple[int, ...]  # in bytes
Subscript: TypeAlias = tuple[Any, ...]  # integers, slices, None and Ellipsis
ALL: Subscript = (...,)

# What users pass. An op's arguments are arrays to the op table if they are hinted with `A` or
# `ArrayLike`. An ndarray for `A` gives an ndarray; the other libraries share no base class.
A = TypeVar("A", Any, np.ndarray)  # in this order, since mypy takes the last that fits
ArrayLike: TypeAlias = Annotated[Any, "an array, a list or a scalar"]
Scalar: TypeAlias = Any
DTypeLike: TypeAlias = Any
Integers: TypeAlias = Sequence[SupportsIndex] | np.ndarray
ShapeLike: TypeAlias = SupportsIndex | Integers


class Array(Protocol):
    """A device's own array."""

    @property
    def shape(self) -> Shape: ...

    @property
    def ndim(self) -> int: ...

    @property
    def size(self) -> int: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, subscript: Any, /) -> Self:
        """NumPy's basic indexing."""

    def transpose(self, order: Any, /) -> Self: ...


class Strided(Array, Protocol):
    """An array in memory."""

    @property
    def strides(self) -> Strides: ...

    @property
    def itemsize(self) -> int: ...


T = TypeVar("T", bound=Array)
S = TypeVar("S", bound=Strided)
