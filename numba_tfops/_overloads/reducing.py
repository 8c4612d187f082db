"""`scatter_nd`."""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from numba_tfops._codegen.arithmetic import Arithmetic
from numba_tfops._core.combiners import ADD, NARROW_SUM_UPDATES, UPDATE, Combiner, reduction_of
from numba_tfops._core.dtypes import FLOAT64, INT64, STRING_KINDS
from numba_tfops._core.types import Shape

from .arrays import Place, allocator, apart, as_array, row_shape
from .compiling import Function, borrowed, jitable, mapped
from .deferred import Deferred
from .elements import kind_of
from .folding import assign, folder, on_rows
from .locating import Indices, form_of, index_check, locate, reader, tuple_count
from .scattering import scatter, shape_check


def scatter_nd(call: Any) -> Function:
    combiner = reduction_of(call.reduce.literal())
    if combiner.state not in _REDUCTIONS:
        raise ValueError(f"reduce={combiner.name!r} is not supported")
    if call.skipna.literal() or call.ddof.literal():
        raise TypeError("skipna and ddof are not supported")
    single = not isinstance(call.shape.type, types.BaseTuple)
    entries = [call.shape.type] if single else list(call.shape.type)
    if not all(isinstance(entry, types.Integer) for entry in entries):
        raise call.shape.refused("an integer or a tuple of integers")
    rank, unsigned = len(entries), tuple(not entry.signed for entry in entries)
    call.deterministic.check_flag()  # a serial loop suits either value
    has_fill, has_out = call.fill_value.given, call.out.given
    contest = combiner.state == "Contest"
    model = call.out if has_out and not contest else call.updates
    reduced = call.dtype.dtype() if call.dtype.given else model.read()[0]
    check_values = call.updates.cast(reduced)
    if combiner.gives_fractions and reduced.kind in "biu":
        reduced = FLOAT64
    if combiner.name == "add" and reduced.kind in STRING_KINDS:
        raise TypeError(f"updates of dtype {reduced} cannot be concatenated in compiled code")
    combiner.check_defined(reduced, "updates")
    result = INT64 if contest else reduced
    empty = combiner.empty_value(result, skipna=False, segments=False)
    default = result if empty is None else empty  # a dtype stands for its zero
    check_fill, form = call.fill_value.fill(result), form_of(call, scatter=True)
    check_distinct, allocate = call.out.output(result, rank), allocator(result)
    check_shapes, at_depth = shape_check(form, call.updates.read()[1], rank, "shape")
    per_axis, read, check_indices = form.per_axis, reader(form), index_check(form, rank)
    is_narrow_sum = combiner is ADD and reduced in (np.float32, np.complex64)
    reduction = (_sum if is_narrow_sum else _REDUCTIONS[combiner.state])(
        combiner, reduced, has_fill
    )

    def run(
        indices: Any,
        updates: Any,
        shape: Any,
        reduce: Any = None,
        skipna: Any = None,
        ddof: Any = None,
        fill_value: Any = None,
        dtype: Any = None,
        out: Any = None,
        bad_indices_policy: Any = None,
        wrap_negative: Any = None,
        deterministic: Any = None,
        name: Any = None,
    ) -> Any:
        given = borrowed(out)
        target: Any = as_array(out) if has_out else None
        values, fill = as_array(updates), as_array(fill_value if has_fill else default)
        arrays = mapped(as_array, indices if per_axis else (indices,), ())
        sizes = mapped(np.int64, (shape,) if single else shape, ())
        for size in sizes:
            if size < 0:
                raise Deferred("bad_shape", sizes, unsigned, single)
        check_values(values)
        tuples = read(arrays, wrap_negative)
        check_shapes(tuples.outer, tuples.depth, values.shape, sizes)
        check_fill(fill)
        check_distinct(target)
        if has_out and target.shape != sizes:
            raise Deferred("bad_out", sizes, target.shape)
        at_depth(check_indices, sizes, (tuples, sizes))
        if has_out:
            tuples = Indices(mapped(apart, arrays, (target,)), *tuples[1:])
            values, fill = apart(values, target), apart(fill, target) if has_fill else fill
        else:
            target = allocate(sizes)
        at_depth(reduction, sizes, (tuples, target, values, fill))
        return given[0] if has_out else target

    return run


@cache
def _plain(combiner: Combiner, dtype: np.dtype, has_fill: bool) -> Function:
    combine, start = folder(combiner.step), combiner.start(dtype)[()]
    # The fill must take no part, unless it is the identity.
    restarts = combiner is not UPDATE and (has_fill or any(start.tobytes()))

    @jitable
    def reduce(dims: Shape, indices: Indices, target: Any, updates: Any, fill: Any) -> None:
        assign(target, (), fill, ())
        if restarts:
            scatter(dims, indices, assign, target, as_array(start))
        scatter(dims, indices, combine, target, updates)

    return reduce


@cache
def _sum(combiner: Combiner, dtype: np.dtype, has_fill: bool) -> Function:
    """Of float32 or complex64. It counts each row's updates only if there may be too many."""
    short, long = _plain(combiner, dtype, has_fill), _counted(combiner, dtype, has_fill)

    @jitable
    def reduce(dims: Shape, indices: Indices, target: Any, updates: Any, fill: Any) -> None:
        if tuple_count(indices) > NARROW_SUM_UPDATES:
            long(dims, indices, target, updates, fill)
        else:
            short(dims, indices, target, updates, fill)

    return reduce


@cache
def _counted(combiner: Combiner, dtype: np.dtype, has_fill: bool) -> Function:
    """A mean or a sum, which goes on in float64 once a row has taken too many updates."""
    divides = combiner.state == "Mean"
    wide, start = np.promote_types(dtype, FLOAT64), combiner.start(dtype)[()]
    add, divide, narrow = folder(combiner.step, dtype), folder("divide"), wide != dtype
    allocate_counts, allocate_sums = allocator(INT64), allocator(wide)

    @jitable
    def reduce(dims: Shape, indices: Indices, target: Any, updates: Any, fill: Any) -> None:
        counts, long = allocate_counts(dims), tuple_count(indices) > NARROW_SUM_UPDATES
        unfinished = divides
        sums = allocate_sums((len(target) * long, *target.shape[1:])) if narrow else None
        assign(target, (), fill, ())
        scatter(dims, indices, assign, counts, as_array(0))
        for line in np.ndindex(indices.lines):
            for step in range(indices.length):
                where, cell, found, _ = locate(indices, line, step, dims)
                if not found:
                    continue
                count = counts[cell] = counts[cell] + 1
                if has_fill and count == 1:
                    assign(target, cell, as_array(start), ())
                if narrow and long and count > NARROW_SUM_UPDATES:
                    if count == NARROW_SUM_UPDATES + 1:
                        assign(sums, cell, target, cell)
                        unfinished = True
                    add(sums, cell, updates, where)
                else:
                    add(target, cell, updates, where)
        if not unfinished:
            return
        for line in np.ndindex(indices.lines):
            for step in range(indices.length):
                _, cell, found, _ = locate(indices, line, step, dims)
                if not found or counts[cell] == 0:
                    continue
                count, counts[cell] = counts[cell], 0  # so that a row is finished once
                if narrow and long and count > NARROW_SUM_UPDATES:
                    if divides:
                        divide(sums, cell, as_array(count), ())
                    assign(target, cell, sums, cell)
                elif divides:
                    divide(target, cell, as_array(count), ())

    return reduce


@cache
def _contest(combiner: Combiner, dtype: np.dtype, has_fill: bool) -> Function:
    def compare(record: Place, update: Place) -> Any:
        new, old = update.load(dtype), record.load()
        return Arithmetic(record.builder).beats(combiner.step, kind_of(dtype), new, old)

    allocate, beaten = allocator(dtype), on_rows("beaten", compare, types.boolean)

    @jitable
    def reduce(dims: Shape, indices: Indices, target: Any, updates: Any, fill: Any) -> None:
        best = allocate(target.shape)
        assign(target, (), fill, ())
        if has_fill:
            scatter(dims, indices, assign, target, as_array(-1))
        for number, line in enumerate(np.ndindex(indices.lines)):
            for step in range(indices.length):
                where, cell, found, _ = locate(indices, line, step, dims)
                for column in np.ndindex(row_shape(target, cell)):
                    place, origin = cell + column, where + column
                    if found and (target[place] < 0 or beaten(best, place, updates, origin)):
                        assign(best, place, updates, origin)
                        target[place] = number * indices.length + step

    return reduce


_REDUCTIONS = {"Value": _plain, "Mean": _counted, "Contest": _contest}
