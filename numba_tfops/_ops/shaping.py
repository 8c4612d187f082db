"""Copies between views: as they are, broadcast or reversed."""

from numba_tfops._backends.dispatch import select
from numba_tfops._core.arguments import axes_of, check_allocatable, shape_of
from numba_tfops._core.types import ArrayLike, ShapeLike
from numba_tfops._core.views import broadcasts

from .recording import recorded
from .values import read_value

_FORWARD, _BACKWARD = slice(None), slice(None, None, -1)


@recorded
def copy(view: ArrayLike, *, out: ArrayLike | None = None) -> ArrayLike:
    """Copy any strided view to a C-contiguous array.

    >>> import numpy as np
    >>> copy(np.arange(6).reshape(2, 3).T[::-1])
    array([[2, 5],
           [1, 4],
           [0, 3]])
    """
    device = select(view, out)
    source = device.read(view, "view")
    target = device.output(out, source.shape, source.dtype)
    return device.deliver(device.materialise(source, source.shape, target), out)


@recorded
def copyto(destination: ArrayLike, value: ArrayLike) -> ArrayLike:
    """Do `destination[...] = value` for any strided view, and return `destination`.

    >>> import numpy as np
    >>> x = np.arange(4)
    >>> _ = copyto(x[1:], x[:-1])
    >>> x
    array([0, 0, 1, 2])
    """
    device = select(destination, value)
    target = device.writable(destination, "destination")
    device.assign(target, read_value(device, value, target.shape, target.dtype))
    return device.deliver(target, destination)


@recorded
def broadcast_to(input: ArrayLike, shape: ShapeLike, *, out: ArrayLike | None = None) -> ArrayLike:
    """Repeat `input` along its missing and size-1 axes, into a real array of `shape`.

    >>> broadcast_to([1, 2, 3], [2, 3])
    array([[1, 2, 3],
           [1, 2, 3]])
    """
    device = select(input, out)
    source = device.read(input, "input")
    shape = shape_of(shape)
    check_allocatable(shape, source.dtype.itemsize)
    if not broadcasts(source.shape, shape):
        raise ValueError(f"input of shape {source.shape} does not broadcast to shape {shape}")
    target = device.output(out, shape, source.dtype)
    return device.deliver(device.materialise(source, shape, target), out)


@recorded
def reverse(tensor: ArrayLike, axis: ShapeLike, *, out: ArrayLike | None = None) -> ArrayLike:
    """Reverse `tensor` along an axis, a list of axes, or the axes marked in a list of bools.

    >>> reverse([[1, 2, 3], [4, 5, 6]], axis=-1)
    array([[3, 2, 1],
           [6, 5, 4]])
    """
    device = select(tensor, out)
    source = device.read(tensor, "tensor")
    subscript = [_FORWARD] * source.ndim
    for flipped in axes_of(axis, source.ndim):
        subscript[flipped] = _BACKWARD
    target = device.output(out, source.shape, source.dtype)
    return device.deliver(device.materialise(source[(*subscript, ...)], source.shape, target), out)
