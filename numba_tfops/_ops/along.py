"""Ops whose indices have their array's rank, and index one axis of it."""

from typing import Literal

import numpy as np

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.device import Device
from numba_tfops._backends.indices import Coordinate, Indices
from numba_tfops._backends.requests import Gather, Scatter, indexed_first, with_rank
from numba_tfops._core.arguments import axis_of, check_allocatable, integer, show
from numba_tfops._core.indexing import NUMPY, GatherLayout, Policy, PolicyName, policy_of
from numba_tfops._core.strides import broadcasts
from numba_tfops._core.types import A, ArrayLike, DTypeLike, Scalar, Shape, T
from numba_tfops._reductions import ReductionName
from numba_tfops._reductions.record import REDUCTIONS, reduction_of

from .gather import scattered_back
from .indices import IndexPlan, read_integers
from .reducing import (
    Reducing,
    chosen_dtype,
    read_reduced,
    reduction_gradients,
    run_reduction,
    with_options,
)
from .table import InPlace, Outline, Sketch, op

InPlaceName = Literal["update", "add", "sub", "mul", "div", "min", "max"]


def _read_along(
    device: Device[T], indices: ArrayLike, into: Shape, axis: object, policy: Policy
) -> tuple[Indices[T], int, Shape]:
    """The indices, the first axis of `into` that they index, and the shape of what they pick.

    Indices that vary along `axis` alone are positions. Otherwise every other axis up to the last
    that they vary along is indexed too, by a coordinate. The axes after that are rows.
    """
    if axis is None:
        raise TypeError("axis must be an integer, got None; flatten the array first")
    if type(indices) is IndexPlan:
        raise TypeError(f"indices must be integers, got {indices!r}")
    array, rank = read_integers(device, indices), len(into)
    own = axis_of(axis, rank)
    others = [at for at in range(rank) if at != own]
    if array.ndim != rank or any(len({array.shape[at], into[at]} - {1}) > 1 for at in others):
        raise ValueError(
            f"indices of shape {array.shape} must have the rank of an array of shape {into}, "
            f"and broadcast with it along every axis but {own}"
        )
    varying = [own, *(at for at in others if array.shape[at] != 1)]
    shape = tuple((array.shape if at in varying else into)[at] for at in range(rank))
    if 0 in shape:  # nothing is picked, so as in NumPy no index is checked
        varying += others
    has_coordinates = len(varying) > 1
    first, end = 0 if has_coordinates else own, max(varying) + 1
    stored = array[(*(0,) * first, ..., *(0,) * (rank - end))]
    if has_coordinates:
        coordinates = [Coordinate(None if into[at] == 1 else at) for at in range(end)]
        components: list[T | Coordinate] = [*coordinates[:own], stored, *coordinates[own + 1 :]]
        read = Indices.per_axis(components, shape[:end], policy, into)
    else:
        read = Indices.of(stored, policy, into, "positions")
    read.margins = first, rank - end
    return read, first, shape


def _taken_shape(call: Sketch) -> Outline:
    axis, pairs = int(call.axis) % len(call.arr.shape), zip(call.arr.shape, call.indices.shape)  # noqa: B905
    shape = [n if at == axis or size == 1 else size for at, (size, n) in enumerate(pairs)]
    return Outline(tuple(shape), call.arr.dtype)


@op(Gather, data=("arr",), indices=("indices",), shape=_taken_shape, gradient=scattered_back)
def take_along_axis(
    device: Device[A],
    /,
    arr: A,
    indices: ArrayLike,
    axis: int = -1,
    *,
    out: A | None = None,
    name: str | None = None,
) -> Gather[A]:
    """`np.take_along_axis`: each line of `arr` along `axis` is read at its own line of `indices`.

    The other axes broadcast, and a negative index counts from the end.

    >>> take_along_axis([[10, 30, 20], [60, 40, 50]], [[0, 2], [1, -1]])
    array([[10, 20],
           [40, 50]])
    """
    source = device.read(arr, "arr")
    read, first, shape = _read_along(device, indices, source.shape, axis, NUMPY)
    check_allocatable(shape, source.dtype.itemsize)
    layout = GatherLayout(batch_dims=0, axis=first, depth=read.depth, shape=shape)
    return Gather(source, read, layout)


@op(Scatter, data=("arr", "values"), indices=("indices",), target="arr")
def put_along_axis(
    device: Device[A],
    /,
    arr: A,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int,
    *,
    reduce: InPlaceName = "update",
    name: str | None = None,
) -> InPlace[A]:
    """`np.put_along_axis`: write `values` where `take_along_axis` would read, and return `arr`.

    With `reduce`, they are combined with what is there, as by `scatter_nd_<reduce>`.

    >>> import numpy as np
    >>> put_along_axis(np.zeros((2, 3), int), [[0, 0], [1, -1]], 5, axis=1, reduce="add")
    array([[10,  0,  0],
           [ 0,  5,  5]])
    """
    names = [name for name, reduction in REDUCTIONS.items() if reduction.operation]
    if not isinstance(reduce, str) or reduce not in names:
        raise ValueError(f"reduce must be one of {names}, got {show(reduce)}")
    target, reduction = device.writable(arr, "arr"), REDUCTIONS[reduce]
    reduction.check_defined(target.dtype, "arr")
    read, first, shape = _read_along(device, indices, target.shape, axis, NUMPY)
    updates = device.read_as(values, target.dtype, "values")
    if not broadcasts(updates.shape, shape):
        raise ValueError(f"values of shape {updates.shape} do not broadcast to shape {shape}")
    updates = with_rank(updates, len(shape))
    base, updates = (indexed_first(array, first, 1) for array in (target, updates))
    return InPlace(Scatter(reduction, base.shape, read, updates, base=base), base)


def _reduced_shape(call: Sketch) -> Outline:
    shape, nothing = list(call.data.shape), np.empty(0, call.data.dtype)
    shape[int(call.axis)] = call.size
    work = reduce_along_axis(HOST, nothing, [], 0, 0, reduce=call.reduce, dtype=call.dtype)
    return Outline(tuple(shape), work.dtype)


@op(
    Scatter,
    data=("data",),
    indices=("indices",),
    run=run_reduction,
    shape=_reduced_shape,
    gradient=reduction_gradients,
    is_public=False,
)
def reduce_along_axis(
    device: Device[A],
    /,
    data: A,
    indices: ArrayLike,
    size: int,
    axis: int,
    *,
    reduce: ReductionName = "add",
    skipna: bool = False,
    fill_value: Scalar | None = None,
    dtype: DTypeLike | None = None,
    bad_indices_policy: PolicyName = "error",
) -> Reducing[A]:
    """For torch_scatter: a `scatter_nd` along `axis`, whose `indices` broadcast to `data`.

    The arg forms count positions over the axes up to the last that the indices vary along.
    """
    reduction, policy = reduction_of(reduce), policy_of(bad_indices_policy, False)
    chosen = chosen_dtype(device, reduction, dtype, None)
    values, widened = read_reduced(device, reduction, data, chosen, "data")
    given: Shape = values.shape
    if integer(size, "dim_size") < 0:
        raise ValueError(f"dim_size must not be negative, got {show(size)}")
    into = (*given[:axis], int(size), *given[axis + 1 :])
    read, first, shape = _read_along(device, indices, into, axis, policy)
    if shape != given:
        raise ValueError(f"indices give shape {shape}, but data has shape {given}")
    request = Scatter(reduction, into, read, values, axis=first, widened=widened)
    return with_options(
        device, request, fill_value=fill_value, skipna=skipna, ddof=0, segments=False
    )
