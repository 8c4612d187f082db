"""`scatter_nd` and `segment_reduce`, whose plain readers settle their dtypes and defaults."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np
from numba import types

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.requests import Scatter
from numba_tfops._core.arguments import axis_of, flag
from numba_tfops._core.dtypes import STRING_KINDS
from numba_tfops._core.indexing import policy_of
from numba_tfops._core.types import ArrayLike, Shape
from numba_tfops._ops import scatter, segments
from numba_tfops._reductions import ADD, UPDATE
from numba_tfops._reductions.record import element_or_time, reduction_of

from .arrays import allocator, apart, as_array
from .compiling import Function, borrowed, jitable, mapped, nothing, together
from .deferred import Deferred
from .locating import Form, Indices, form_of, index_check, integers, reader
from .scattering import shape_check
from .states import Route, offsets_check, reducer


def _requests(call: SimpleNamespace, data: str) -> list[Scatter[np.ndarray]]:
    """What the plain op would ask for, given no values: a request for each result."""
    reduce, skipna = call.reduce.literal(), flag(call.skipna.literal(), "skipna")
    reduction, empty = reduction_of(reduce), np.empty(0, getattr(call, data).read()[0])
    if reduction.needs_segment:
        raise ValueError(f"reduce={reduce!r} is not supported, since it needs whole segments")
    if call.q.given:
        raise call.q.refused("left out, since quantiles are not supported")
    if call.out.given and reduction.results[1:]:
        raise ValueError(f"out cannot hold the {len(reduction.results)} results of {reduce}")
    dtype = call.dtype.dtype() if call.dtype.given else None
    if dtype is None and call.out.given and not reduction.has_own_dtype:
        dtype = call.out.read()[0]
    if dtype is not None and not element_or_time(dtype):
        getattr(call, data).cast(dtype)
    if data == "updates":
        work = scatter.scatter_nd(HOST, [], empty, 0, reduce=reduce, skipna=skipna, dtype=dtype)
    else:
        weights = np.empty(0, call.weights.read()[0]) if call.weights.given else None
        work = segments.segment_reduce(
            HOST, empty, [], reduce=reduce, skipna=skipna, dtype=dtype, weights=weights
        )
    request = work.requests[0]
    if reduction is ADD and request.dtype.kind in STRING_KINDS:
        raise TypeError(f"updates of dtype {request.dtype} cannot be concatenated in compiled code")
    is_opaque = reduction.reads_values and not element_or_time(request.reduced)
    if is_opaque and (reduction is not UPDATE or skipna):
        raise TypeError(f"{reduce} of dtype {request.reduced} is not supported")
    if not isinstance(call.ddof.type, types.Omitted | types.Integer):
        raise call.ddof.refused("an integer")
    call.deterministic.check_flag()  # a serial loop suits either value
    return work.requests


def _results(
    call: SimpleNamespace, requests: Sequence[Scatter[np.ndarray]], rank: int, finish: Function
) -> Function:
    """`make(shape, inputs, fill_value, out)` gives the op's result, which may be a tuple.

    `finish(request)` gives the function of `(target, inputs, fill)` that reduces into one target.
    """
    has_fill, has_out = call.fill_value.given, call.out.given

    def maker(request: Scatter[np.ndarray]) -> Function:
        dtype, reduce = request.dtype, finish(request)
        default = dtype if request.fill is None else request.fill[()]  # a dtype stands for its zero
        check_fill, check_distinct = call.fill_value.fill(dtype), call.out.output(dtype, rank)
        allocate = allocator(dtype)

        @jitable
        def make(
            shape: Shape, inputs: ArrayLike, fill_value: ArrayLike, out: ArrayLike
        ) -> ArrayLike:
            fill = as_array(fill_value if has_fill else default)
            check_fill(fill)
            check_distinct(out)
            if has_out and out.shape != shape:
                raise Deferred("bad_out", shape, out.shape)
            target = out if has_out else allocate(shape)
            reduce(target, inputs, apart(fill, target) if has_fill and has_out else fill)
            return target

        return make

    makers = list(map(maker, requests))
    return together(makers) if makers[1:] else makers[0]


@jitable
def _check_ddof(ddof: int) -> None:
    if np.int64(ddof) < 0:
        raise Deferred("bad_ddof", ddof)


def scatter_nd(call: SimpleNamespace) -> Function:
    requests, single = _requests(call, "updates"), not isinstance(call.shape.type, types.BaseTuple)
    entries = [call.shape.type] if single else list(call.shape.type)
    if not all(isinstance(entry, types.Integer) for entry in entries):
        raise call.shape.refused("an integer or a tuple of integers")
    rank, unsigned = len(entries), tuple(not entry.signed for entry in entries)
    check_values, form = call.updates.cast(requests[0].updates.dtype), form_of(call, scatter=True)
    check_shapes, at_depth = shape_check(form, call.updates.read()[1], rank, "shape")
    per_axis, read, check_indices = form.per_axis, reader(form), index_check(form, rank)
    has_fill, has_out = call.fill_value.given, call.out.given
    check_ddof = nothing if isinstance(call.ddof.type, types.Omitted) else _check_ddof

    def finish(request: Scatter[np.ndarray]) -> Function:
        reduce = reducer(request, has_fill)

        @jitable
        def at_its_depth(dims: Shape, tuples: Indices, others: ArrayLike) -> None:
            reduce(dims, Route(tuples, None, 0, None), *others)

        @jitable
        def into(target: np.ndarray, inputs: ArrayLike, fill: np.ndarray) -> None:
            tuples, values, ddof = inputs
            if has_out:
                tuples = Indices(mapped(apart, tuples.arrays, (target,)), *tuples[1:])
                values = apart(values, target)
            at_depth(at_its_depth, target.shape, (tuples, (target, values, None, fill, ddof)))

        return into

    make = _results(call, requests, rank, finish)

    def run(
        indices: ArrayLike,
        updates: ArrayLike,
        shape: ArrayLike,
        reduce: object = None,
        q: object = None,
        skipna: object = None,
        ddof: int = 0,
        fill_value: ArrayLike = None,
        dtype: object = None,
        out: ArrayLike = None,
        bad_indices_policy: object = None,
        wrap_negative: object = None,
        deterministic: object = None,
        name: object = None,
    ) -> ArrayLike:
        given, target, values = borrowed(out), as_array(out) if has_out else None, as_array(updates)
        arrays = mapped(as_array, indices if per_axis else (indices,), ())
        sizes = mapped(np.int64, (shape,) if single else shape, ())
        for size in sizes:
            if size < 0:
                raise Deferred("bad_shape", sizes, unsigned, single)
        check_values(values)
        check_ddof(ddof)
        tuples = read(arrays, wrap_negative)
        check_shapes(tuples.outer, tuples.depth, values.shape, sizes)
        at_depth(check_indices, sizes, (tuples, sizes))
        result = make(sizes, (tuples, values, np.int64(ddof)), fill_value, target)
        return given[0] if has_out else result

    return run


def segment_reduce(call: SimpleNamespace) -> Function:
    has_offsets = call.offsets.given
    has_sources = call.indices.given
    has_weights = call.weights.given
    if call.segment_ids.given == has_offsets:
        raise TypeError("it takes either segment_ids or offsets")
    requests, data_rank = _requests(call, "data"), call.data.read()[1]
    if not data_rank:
        raise call.data.refused("of rank 1 or more")
    if call.num_segments.given and not isinstance(call.num_segments.type, types.Integer):
        raise call.num_segments.refused("an integer")
    call.wrap_negative.check_flag()
    axis = axis_of(call.axis.literal(), data_rank)
    mode = policy_of(call.bad_indices_policy.literal(), False).mode
    labels = call.offsets if has_offsets else call.segment_ids
    (label_dtype, covered), has_size = integers(labels), call.num_segments.given
    source_dtype, source_rank = integers(call.indices) if has_sources else (label_dtype, 1)
    if ((has_offsets or has_sources) and covered != 1) or axis + covered > data_rank:
        raise labels.refused(
            "1-D" if has_offsets or has_sources else "of a rank that fits data from axis on"
        )
    if source_rank != 1:
        raise call.indices.refused("1-D")
    weight_rank, end = call.weights.read()[1] if has_weights else covered, axis + covered
    if weight_rank not in (covered, data_rank):
        raise call.weights.refused(f"of rank {covered} or {data_rank}")
    weighs_slices = weight_rank == covered
    id_form, source_form = (
        Form((dtype,), per_axis=False, positions=True, rank=rank, depth=1, mode=mode)
        for dtype, rank in ((label_dtype, covered), (source_dtype, 1))
    )
    read_ids, read_sources = reader(id_form), reader(source_form)
    check_ids = (
        offsets_check(label_dtype) if has_offsets else index_check(id_form, 1, "segment_ids")
    )
    check_sources = index_check(source_form, 1)
    check_values = call.data.cast(requests[0].updates.dtype)
    check_weights = call.weights.cast(requests[0].dtype) if has_weights else nothing
    check_ddof = nothing if isinstance(call.ddof.type, types.Omitted) else _check_ddof
    has_fill, has_out, result_rank = call.fill_value.given, call.out.given, data_rank - covered + 1
    # The loops take the indexed axes first.
    data_order = (*range(axis, end), *range(axis), *range(end, data_rank))
    result_order, moves = (axis, *range(axis), *range(axis + 1, result_rank)), bool(axis)
    moves_weights, may_repeat = moves and not weighs_slices, weight_rank == data_rank
    start, present = axis, (has_offsets, has_sources, has_weights, has_size)

    def finish(request: Scatter[np.ndarray]) -> Function:
        reduce = reducer(request, has_fill, has_sources, has_offsets)

        @jitable
        def into(target: np.ndarray, inputs: ArrayLike, fill: np.ndarray) -> None:
            ids, sources, values, weights, ddof = inputs
            if has_out:
                ids = Indices(mapped(apart, ids.arrays, (target,)), *ids[1:])
                sources = Indices(mapped(apart, sources.arrays, (target,)), *sources[1:])
                values, weights = apart(values, target), apart(weights, target)
            route = Route(ids, sources, values.shape[axis], as_array(0))
            cells = target.transpose(result_order) if moves else target
            slices = values.transpose(data_order) if moves else values
            factors = weights.transpose(data_order) if moves_weights else weights
            reduce((target.shape[axis],), route, cells, slices, factors, fill, ddof)

        return into

    make = _results(call, requests, result_rank, finish)

    def run(
        data: ArrayLike,
        segment_ids: ArrayLike = None,
        num_segments: ArrayLike = None,
        offsets: ArrayLike = None,
        reduce: object = None,
        q: object = None,
        axis: object = None,
        indices: ArrayLike = None,
        weights: ArrayLike = None,
        skipna: object = None,
        ddof: int = 0,
        fill_value: ArrayLike = None,
        dtype: object = None,
        out: ArrayLike = None,
        bad_indices_policy: object = None,
        wrap_negative: object = None,
        deterministic: object = None,
        name: object = None,
    ) -> ArrayLike:
        given, target, values = borrowed(out), as_array(out) if has_out else None, as_array(data)
        labels = as_array(offsets if has_offsets else segment_ids)
        # An absent argument gets a placeholder, which is never read.
        chosen = as_array(indices if has_sources else (0,))
        factors = as_array(weights if has_weights else 0)
        ids, sources = read_ids((labels,), wrap_negative), read_sources((chosen,), wrap_negative)
        outer = chosen.shape if has_sources else values.shape[start:end]
        size = (
            labels.size - 1 if has_offsets else num_segments if has_size else _greatest(labels) + 1
        )
        slices = values.shape[:start] + outer + values.shape[end:]
        fits = (
            size >= 0
            and (has_offsets or labels.shape == outer)
            and (not has_size or num_segments == size)
        )
        if has_weights:
            for at, length in enumerate(outer if weighs_slices else slices):
                fits &= factors.shape[at] == length or (factors.shape[at] == 1 and may_repeat)
        if not fits:
            shapes = values.shape, labels.shape, chosen.shape, factors.shape
            stated = np.int64(num_segments if has_size else 0)
            raise Deferred("bad_segments", shapes, stated, start, present)
        shape = (*values.shape[:start], np.int64(size), *values.shape[end:])
        if has_offsets:
            ids = Indices((labels,), outer, 1, None, None, (int(outer[0] > 0),), outer[0])
        check_values(values)
        check_weights(factors)
        check_ddof(ddof)
        check_ids((np.int64(size),), ids, shape)
        if has_sources:
            check_sources((values.shape[start],), sources, values.shape)
        result = make(shape, (ids, sources, values, factors, np.int64(ddof)), fill_value, target)
        return given[0] if has_out else result

    return run


@jitable
def _greatest(ids: np.ndarray) -> np.int64:
    """-1 if none is above that."""
    greatest = np.int64(-1)
    for value in ids.flat:
        greatest = max(greatest, np.int64(value))
    return greatest
