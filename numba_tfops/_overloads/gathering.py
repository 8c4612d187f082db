"""`gather_nd`."""

from types import SimpleNamespace

import numpy as np

from numba_tfops._core.arguments import integer
from numba_tfops._core.types import ArrayLike

from .arrays import allocator, apart, as_array
from .compiling import Function, borrowed, mapped
from .deferred import Deferred
from .folding import assign
from .locating import Form, Indices, form_of, index_check, locate, reader
from .reading import Argument


def gather_nd(call: SimpleNamespace) -> Function:
    (dtype, rank), form = call.params.read(), form_of(call, scatter=False)
    batch = integer(call.batch_dims.literal(), "batch_dims")
    if not rank:
        raise call.params.refused("of rank 1 or more")
    if not 0 <= batch < min(form.rank + 1, rank):
        raise call.batch_dims.refused("at least 0 and below the ranks of params and indices")
    count = _depth(form, rank - batch, call.depth, call.out)
    stated, row = call.depth.given or form.depth is not None, batch + count
    check_fill = call.fill_value.fill(dtype)
    check_distinct = call.out.output(dtype, form.rank + rank - row)
    per_axis, read, check_indices = form.per_axis, reader(form), index_check(form, rank)
    has_fill, has_out, allocate = call.fill_value.given, call.out.given, allocator(dtype)

    def run(
        params: ArrayLike,
        indices: ArrayLike,
        batch_dims: ArrayLike = None,
        depth: ArrayLike = None,
        fill_value: ArrayLike = None,
        out: ArrayLike = None,
        bad_indices_policy: ArrayLike = None,
        wrap_negative: ArrayLike = None,
        name: ArrayLike = None,
    ) -> ArrayLike:
        given = borrowed(out)
        target: ArrayLike = as_array(out) if has_out else None
        source, fill = as_array(params), as_array(fill_value if has_fill else dtype)
        arrays = mapped(as_array, indices if per_axis else (indices,), ())
        tuples, dims = read(arrays, wrap_negative), source.shape[batch:row]
        if tuples.depth != count or source.shape[:batch] != tuples.outer[:batch]:
            stacked = (*tuples.outer, tuples.depth)
            raise Deferred("mismatch", source.shape, stacked, batch, count, stated)
        shape = tuples.outer + source.shape[row:]
        check_fill(fill)
        check_distinct(target)
        if has_out and target.shape != shape:
            raise Deferred("bad_out", shape, target.shape)
        check_indices(dims, tuples, source.shape)
        if has_out:
            tuples = Indices(mapped(apart, arrays, (target,)), *tuples[1:])
            source, fill = apart(source, target), apart(fill, target) if has_fill else fill
        else:
            target = allocate(shape)
        for line in np.ndindex(tuples.lines):
            for step in range(tuples.length):
                where, cell, found, _ = locate(tuples, line, step, dims)
                if found:
                    assign(target, where, source, where[:batch] + cell)
                else:
                    assign(target, where, fill, ())
        return given[0] if has_out else target

    return run


def _depth(form: Form, most: int, depth: Argument, out: Argument) -> int:
    """The length of an index tuple, which decides the rank of the result."""
    if depth.given:
        count, origin = integer(depth.literal(), "depth"), "depth"
    elif form.depth is not None:
        count, origin = form.depth, "indices"
    elif out.given:
        count, origin = form.rank + most - out.read()[1], "the rank of out"
    else:
        raise TypeError(
            "the rank of the result depends on indices.shape[-1], which is not known at compile "
            f"time: state it as a literal, such as depth={most} for single elements"
        )
    if not 0 <= count <= most:
        raise ValueError(f"{origin} gives a depth of {count}, but params has {most} axes to index")
    return count
