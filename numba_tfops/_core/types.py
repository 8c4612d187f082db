"""Type aliases shared by the package."""

from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

# What users pass and get back: arrays of several libraries, which share no base class.
ArrayLike: TypeAlias = Any
DTypeLike: TypeAlias = Any
Integers: TypeAlias = Sequence[SupportsIndex] | np.ndarray
ShapeLike: TypeAlias = SupportsIndex | Integers

# A device's own array. It has NumPy's `shape`, `ndim`, `size` and `dtype`, and takes basic
# subscripts. On a `StridedDevice` it has `strides` and `itemsize` as well.
Array: TypeAlias = Any

Shape: TypeAlias = tuple[int, ...]
Strides: TypeAlias = tuple[int, ...]  # in bytes
Subscript: TypeAlias = tuple[Any, ...]  # integers, slices, None and Ellipsis
