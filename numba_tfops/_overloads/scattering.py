"""The in-place scatters, and what `scatter_nd` shares with them."""

from functools import cache
from types import SimpleNamespace

import numpy as np

from numba_tfops._core.indexing import MAX_EMPTY_TUPLES
from numba_tfops._core.types import ArrayLike, Shape
from numba_tfops._reductions.record import Reduction

from .arrays import apart, as_array, row_shape
from .compiling import Function, borrowed, jitable, mapped
from .deferred import Deferred
from .folding import assign, folder
from .locating import Form, Indices, dispatcher, form_of, index_check, locate, reader


def in_place(reduction: Reduction, call: SimpleNamespace) -> Function:
    if call.use_locking.literal():
        raise TypeError(
            "use_locking=True is not supported, as the lock is Python's: "
            "give each thread its own part of ref"
        )
    call.deterministic.check_flag()  # a serial loop suits either value
    check_distinct, (dtype, rank) = call.ref.writable(), call.ref.read()
    reduction.check_defined(dtype, "ref")
    check_values, form = call.updates.cast(dtype), form_of(call, scatter=True)
    check_shapes, at_depth = shape_check(form, call.updates.read()[1], rank, "ref")
    per_axis, read, check_indices = form.per_axis, reader(form), index_check(form, rank)
    combine = folder(reduction.operation)
    divides = reduction.operation == "div" and dtype.kind in "iu"

    def run(
        ref: ArrayLike,
        indices: ArrayLike,
        updates: ArrayLike,
        use_locking: ArrayLike = None,
        bad_indices_policy: ArrayLike = None,
        wrap_negative: ArrayLike = None,
        deterministic: ArrayLike = None,
        name: ArrayLike = None,
    ) -> ArrayLike:
        result, target, values = borrowed(ref), as_array(ref), as_array(updates)
        arrays, shape = mapped(as_array, indices if per_axis else (indices,), ()), target.shape
        check_distinct(target)
        check_values(values)
        tuples = read(arrays, wrap_negative)
        check_shapes(tuples.outer, tuples.depth, values.shape, shape)
        at_depth(check_indices, shape, (tuples, shape))
        if divides:
            at_depth(_check_divisors, shape, (tuples, target, values))
        tuples = Indices(mapped(apart, arrays, (target,)), *tuples[1:])
        at_depth(_scatter, shape, (tuples, combine, target, apart(values, target)))
        return result[0]

    return run


@cache
def shape_check(form: Form, ndim: int, rank: int, name: str) -> tuple[Function, Function]:
    """The check of a scatter whose updates have rank `ndim`, and the dispatcher on its depth.

    The ranks allow several depths only for a scalar update.
    """
    if not rank:
        raise ValueError(f"{name} must have rank 1 or more, got shape ()")
    possible = [x for x in range(rank + 1) if ndim in (0, form.rank + rank - x)]
    depths = tuple(depth for depth in possible if form.depth in (None, depth))
    least, most, positions = min(depths, default=1), max(depths, default=0), form.positions
    ambiguous, sized = positions and not ndim and rank > 1, bool(ndim and depths)

    @jitable
    def check(outer: Shape, depth: int, given: Shape, shape: Shape) -> None:
        if ambiguous and outer[0]:
            raise Deferred("ambiguous_indices", outer[0], shape)
        fits = least <= depth <= most
        if least == 0 and depth == 0:
            count = 1.0  # a float, which cannot overflow
            for size in (*outer, 1):
                count *= size
            fits = count <= MAX_EMPTY_TUPLES
        if sized:
            for axis, wanted in enumerate(outer + shape[least:]):
                fits &= given[axis] == 1 or given[axis] == wanted
        if not fits:
            raise Deferred("check_scatter", shape, (*outer, depth), given, name, positions)

    return check, dispatcher(depths)


@jitable
def _scatter(
    dims: Shape, indices: Indices, combine: Function, target: ArrayLike, updates: ArrayLike
) -> None:
    for line in np.ndindex(indices.lines):
        for step in range(indices.length):
            where, cell, found, _ = locate(indices, line, step, dims)
            if found:
                combine(target, cell, updates, where)


@jitable
def _check_divisors(dims: Shape, indices: Indices, target: ArrayLike, updates: ArrayLike) -> None:
    divisor = as_array(1)
    for line in np.ndindex(indices.lines):
        for step in range(indices.length):
            where, cell, found, _ = locate(indices, line, step, dims)
            for column in np.ndindex(row_shape(target, cell)):
                assign(divisor, (), updates, where + column)
                if found and divisor[()] == 0:
                    raise Deferred("zero_divisor", where)
