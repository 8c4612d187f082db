"""`scatter_nd`."""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from numba_tfops._codegen.arithmetic import Arithmetic
from numba_tfops._core.combiners import NARROW_MEAN_UPDATES, UPDATE, Combiner, reduction_of
from numba_tfops._core.dtypes import FLOAT64, INT64, STRING_KINDS
from numba_tfops._core.types import Shape
from numba_tfops._stored import Deferred

from .arrays import Place, allocator, apart, as_array, row_shape
from .compiling import Function, borrowed, jitable, mapped
from .elements import kind_of
from .folding import assign, folder, on_rows
from .locating import Indices, form_of, index_check, locate, reader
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
    result, default = (INT64, -1) if contest else (reduced, reduced)
    check_fill, form = call.fill_value.fill(result), form_of(call, scatter=True)
    check_distinct, allocate = call.out.output(result, rank), allocator(result)
    check_shapes, at_depth = shape_check(form, call.updates.read()[1], rank, "shape")
    per_axis, read, check_indices = form.per_axis, reader(form), index_check(form, rank)
    reduction = _REDUCTIONS[combiner.state](combiner, reduced, has_fill)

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
def _mean(combiner: Combiner, dtype: np.dtype, has_fill: bool) -> Function:
    wide, start = np.promote_types(dtype, FLOAT64), combiner.start(dtype)[()]
    add, divide, narrow = folder(combiner.step, dtype), folder("divide"), wide != dtype
    allocate_counts, allocate_sums = allocator(INT64), allocator(wide)

    @jitable
    def reduce(dims: Shape, indices: Indices, target: Any, updates: Any, fill: Any) -> None:
        counts, total = allocate_counts(dims), indices.length
        for size in indices.lines:
            total *= size
        long = total > NARROW_MEAN_UPDATES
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
                if narrow and long and count > NARROW_MEAN_UPDATES:
                    if count == NARROW_MEAN_UPDATES + 1:
                        assign(sums, cell, target, cell)
                    add(sums, cell, updates, where)
                else:
                    add(target, cell, updates, where)
        for line in np.ndindex(indices.lines):
            for step in range(indices.length):
                _, cell, found, _ = locate(indices, line, step, dims)
                if not found or counts[cell] == 0:
                    continue
                count, counts[cell] = counts[cell], 0  # so that a row is divided once
                if narrow and long and count > NARROW_MEAN_UPDATES:
                    divide(sums, cell, as_array(count), ())
                    assign(target, cell, sums, cell)
                else:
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


_REDUCTIONS = {"Value": _plain, "Mean": _mean, "Contest": _contest}
