"""Copies between views: as they are, cast, broadcast or reversed. And elementwise work."""

from collections.abc import Iterable, Iterator

from numba_tfops._backends.device import Device
from numba_tfops._backends.requests import Copy, Map, Region, Sum
from numba_tfops._core.arguments import check_allocatable, shape_of, show
from numba_tfops._core.casting import is_open, settled
from numba_tfops._core.dtypes import dtype_of, kind_of, widened
from numba_tfops._core.indexing import common_shape
from numba_tfops._core.slices import Slice, reversal
from numba_tfops._core.strides import broadcasts
from numba_tfops._core.types import ALL, A, ArrayLike, DTypeLike, ShapeLike, Strided, T
from numba_tfops._gradients.terms import fractional
from numba_tfops._reductions import ADD
from numba_tfops._reductions.elementwise import ARITY

from .table import InPlace, Outline, Sketch, op, sizes_of
from .values import check_shapes, read_alike, read_value, term_of


def _copy_gradients(
    device: Device[Strided], dy: Strided, request: Copy[Strided]
) -> Iterator[Strided]:
    """It is a tuple only if `scale` or `offset` is given, and lacks the one that is not.

    >>> copy_vjp([1.0, 10.0], [2.0, 3.0], scale=4.0)
    (array([ 4., 40.]), array(32.))
    """
    if not request.scales:
        yield device.run(Copy.of(dy))
        return
    dtype = fractional(dy.dtype)
    upstream = term_of(device, dy).astype(widened(dtype))
    scaled = upstream.copied() if request.scale is None else upstream * upstream.of(request.scale)
    yield scaled.astype(dtype).array
    if request.scale is not None:
        products = upstream * upstream.of(request.regions[0].source)
        yield products.summed_to(request.scale.shape).astype(dtype).array
    if request.offset is not None:
        yield upstream.summed_to(request.offset.shape).astype(dtype).array


def _copy_shape(call: Sketch) -> Outline:
    return Outline(call.view.shape, call.view.dtype if call.dtype is None else dtype_of(call.dtype))


@op(
    Copy,
    data=("view", "scale", "offset"),
    factor="scale",
    shape=_copy_shape,
    gradient=_copy_gradients,
)
def copy(
    device: Device[A],
    /,
    view: A,
    *,
    dtype: DTypeLike | None = None,
    scale: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    out: A | None = None,
) -> Copy[A]:
    """Copy any strided view to a C-contiguous array: `view.astype(dtype) * scale + offset`.

    >>> import numpy as np
    >>> copy(np.arange(6).reshape(2, 3).T[::-1])
    array([[2, 5],
           [1, 4],
           [0, 3]])
    >>> copy(np.uint8([0, 51, 255]), dtype="float32", scale=1 / 255)
    array([0.        , 0.20000002, 1.        ], dtype=float32)
    """
    if dtype is None:
        view = device.read(view, "view")
    dtype = view.dtype if dtype is None else dtype_of(dtype)
    if scale is None and offset is None:
        if is_open(dtype):
            view = device.read(view, "view")
            dtype = settled(dtype, view, "view")
        source = device.read_to_copy(view, dtype, "view")
        return Copy(source.shape, dtype, (Region(source),), name="view")
    if kind_of(dtype) != "f":
        raise TypeError(f"scale and offset need a float result, got dtype {dtype}; pass dtype=")
    source, factors = device.read_to_copy(view, widened(dtype), "view"), []
    for name, given in ("scale", scale), ("offset", offset):
        factor = None if given is None else device.read_as(given, widened(dtype), name)
        if factor is not None and not broadcasts(factor.shape, source.shape):
            raise ValueError(
                f"{name} of shape {factor.shape} does not broadcast to view's shape {source.shape}"
            )
        factors.append(factor)
    return Copy(
        source.shape, dtype, (Region(source),), name="view", scale=factors[0], offset=factors[1]
    )


@op(Copy, data=("destination", "value"), target="destination")
def copyto(device: Device[A], /, destination: A, value: ArrayLike) -> InPlace[A]:
    """Do `destination[...] = value` for any strided view, and return `destination`.

    >>> import numpy as np
    >>> x = np.arange(4)
    >>> _ = copyto(x[1:], x[:-1])
    >>> x
    array([0, 0, 1, 2])
    """
    target = device.writable(destination, "destination")
    region = read_value(device, value, Slice(ALL, target.shape), target.dtype)
    return InPlace(Copy(target.shape, target.dtype, (region,)), target)


def _summed_back(device: Device[Strided], dy: Strided, request: Copy[Strided]) -> Iterator[Strided]:
    """It is `dy`, summed along the repeated axes.

    >>> broadcast_to_vjp([[1.0, 2.0], [10.0, 20.0]], [0.0, 0.0], [2, 2])
    array([11., 22.])
    """
    yield term_of(device, dy).summed_to(request.regions[0].source.shape).array


@op(
    Copy,
    data=("input",),
    shape=lambda call: Outline(sizes_of(call.shape), call.input.dtype),
    gradient=_summed_back,
)
def broadcast_to(
    device: Device[A],
    /,
    input: A,
    shape: ShapeLike,
    *,
    out: A | None = None,
    name: str | None = None,
) -> Copy[A]:
    """Repeat `input` along its missing and size-1 axes, into a real array of `shape`.

    >>> broadcast_to([1, 2, 3], [2, 3])
    array([[1, 2, 3],
           [1, 2, 3]])
    """
    source, sizes = device.read(input, "input"), shape_of(shape)
    check_allocatable(sizes, source.dtype.itemsize)
    if not broadcasts(source.shape, sizes):
        raise ValueError(f"input of shape {source.shape} does not broadcast to shape {sizes}")
    return Copy.of(source, shape=sizes)


def _reversed_back(device: Device[T], dy: T, request: Copy[T]) -> Iterator[T]:
    """It is `dy`, reversed along the same axes.

    >>> reverse_vjp([1.0, 2.0, 3.0], [0.0, 0.0, 0.0], 0)
    array([3., 2., 1.])
    """
    yield device.run(Copy.of(dy, request.regions[0].taken))


@op(Copy, data=("tensor",), gradient=_reversed_back)
def reverse(
    device: Device[A],
    /,
    tensor: A,
    axis: ShapeLike,
    *,
    out: A | None = None,
    name: str | None = None,
) -> Copy[A]:
    """Reverse `tensor` along an axis, a list of axes, or the axes marked in a list of bools.

    >>> reverse([[1, 2, 3], [4, 5, 6]], axis=-1)
    array([[3, 2, 1],
           [6, 5, 4]])
    """
    source = device.read(tensor, "tensor")
    return Copy.of(source, reversal(axis, source.ndim))


def _copied_to_each(device: Device[T], dy: T, request: Sum[T]) -> Iterator[T]:
    """It is a tuple of separate copies of `dy`.

    >>> add_n_vjp([1.0, 2.0], [[0.0, 0.0], [5.0, 5.0]])
    (array([1., 2.]), array([1., 2.]))
    """
    return (device.run(Copy.of(dy)) for _ in request.arrays)


@op(
    Sum,
    data=("inputs",),
    is_variadic=True,
    shape=lambda call: call.inputs[0],
    gradient=_copied_to_each,
)
def add_n(
    device: Device[A], /, inputs: Iterable[A], *, out: A | None = None, name: str | None = None
) -> Sum[A]:
    """Add arrays of one shape and dtype, left to right, in one pass over memory.

    Halves accumulate in float32 and round once.

    >>> add_n([[1, 2], [10, 20], [100, 200]])
    array([111, 222])
    """
    arrays = read_alike(device, list(inputs), "inputs")
    check_shapes([array.shape for array in arrays], "inputs")
    ADD.check_defined(arrays[0].dtype, "inputs")
    return Sum(arrays)


@op(Map, data=("operands",), is_variadic=True, is_public=False)
def elementwise(device: Device[T], /, operation: str, operands: Iterable[T]) -> Map[T]:
    """The name under which a recording holds a gradient's arithmetic."""
    arrays = device.read_all(list(operands), "operands")
    if ARITY.get(operation) != len(arrays):
        raise ValueError(f"there is no operation {show(operation)} of {len(arrays)} operands")
    return Map(operation, arrays, common_shape([array.shape for array in arrays]))
