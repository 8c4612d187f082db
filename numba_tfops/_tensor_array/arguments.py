"""Read the arguments of TensorArray and its methods."""

import numpy as np

from numba_tfops._backends.dispatch import in_memory, select
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.arguments import integer, shape_of, show
from numba_tfops._core.dtypes import dtype_of
from numba_tfops._core.types import ArrayLike, DTypeLike, Shape, Strided
from numba_tfops._ops.indices import read_integers

MAX_SIZE = 2**63 - 1  # the most that `len` can return

PartialShape = tuple[int | None, ...]  # None for a size that is not known


def device_of(name: str, *values: ArrayLike) -> StridedDevice[Strided]:
    """The device for `values`, of which the last is the argument `name`."""
    return in_memory(select(*values), f"{name} must be in memory")


def read_dtype(value: DTypeLike) -> np.dtype:
    dtype = dtype_of(value)
    if dtype.shape:
        raise TypeError(f"dtype {dtype} has a shape of its own, which belongs in element_shape")
    if not dtype.itemsize or (dtype.kind in "Mm" and np.datetime_data(dtype)[0] == "generic"):
        raise TypeError(f"dtype {dtype} needs a length or a unit, as in 'U8' or 'M8[s]'")
    return dtype


def read_integer(value: object, name: str) -> int:
    if isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be an integer, got {value}")
    return integer(value, name)


def read_size(value: object) -> int:
    size = read_integer(value, "size")
    if not 0 <= size <= MAX_SIZE:
        raise ValueError(f"size must be from 0 to 2**63 - 1, got {show(size)}")
    return size


def read_element_shape(value: ArrayLike) -> PartialShape | None:
    if hasattr(value, "as_list"):  # a tf.TensorShape
        value = None if value.rank is None else value.as_list()
    if value is None:
        return None
    if not isinstance(value, list | tuple):
        return shape_of(value, "element_shape")
    sizes = shape_of([0 if size is None else size for size in value], "element_shape")
    return tuple(None if given is None else size for given, size in zip(value, sizes, strict=True))


def read_vector(values: ArrayLike, name: str) -> list[int]:
    """Indices or lengths. They say which slots to use, so they are needed on the host."""
    device = device_of(name, values)
    array = read_integers(device, values, name)
    if array.ndim != 1:
        raise ValueError(f"{name} must have rank 1, got shape {array.shape}")
    return device.to_host(array).tolist()


def full_shape(pattern: PartialShape | None) -> Shape | None:
    """`pattern` if its rank and all its sizes are known, and otherwise None."""
    return None if pattern is None or None in pattern else pattern  # type: ignore[return-value]


def fits(shape: Shape, pattern: PartialShape | None) -> bool:
    return pattern is None or (
        len(shape) == len(pattern)
        and all(wanted in (None, size) for size, wanted in zip(shape, pattern, strict=True))
    )
