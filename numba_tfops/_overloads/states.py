"""The loop of any reduction with a fixed state, from its record. As plain Python:

    for position, (cell, update) in enumerate(updates):
        states[cell] = step(states[cell], counts[cell], update, position)
        counts[cell] += 1
    for cell in rows:
        result[cell] = finish(states[cell], counts[cell]) if counts[cell] else fill

Each field of the states is an array of the result's shape, behind an axis for the blocks of a dense
call.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from numba_tfops._backends.blocks import block_count
from numba_tfops._backends.requests import Scatter
from numba_tfops._core.dtypes import INT64, TIME
from numba_tfops._core.types import Shape
from numba_tfops._reductions import UPDATE
from numba_tfops._reductions.arithmetic import Arithmetic, Number, Value
from numba_tfops._reductions.record import (
    NARROW_SUM_UPDATES,
    ONE_WEIGHT,
    REDUCTIONS,
    Recipe,
    Reducer,
    State,
)

from .arrays import Place, allocator, as_array
from .compiling import Function, defined, jitable, together
from .deferred import Deferred
from .elements import load, store
from .folding import assign, each_column, folder
from .locating import Indices, locate, tuple_count


class Route(NamedTuple):
    """Where each update goes, and comes from."""

    indices: Indices
    sources: Indices | None
    source_count: int  # the slices that the sources choose from
    cursor: np.ndarray | None  # for offsets: how many of them the loop has passed


@cache
def _follower(has_sources: bool, has_offsets: bool) -> Function:
    """`follow(route, line, step, dims)`: an update's position, its cell, its slice, and whether it
    counts. With offsets, the steps must come in order."""

    @jitable
    def follow(route: Any, line: Shape, step: int, dims: Shape) -> tuple[Shape, Shape, Shape, bool]:
        if has_offsets:
            (offsets,), passed = route.indices.arrays, route.cursor[()] if step else 0
            while passed <= dims[0] and np.int64(offsets[passed]) <= step:
                passed += 1
            route.cursor[()] = passed
            where, cell, found = (step,), (passed - 1,), 0 < passed <= dims[0]
        else:
            where, cell, found, _ = locate(route.indices, line, step, dims)
        if has_sources:
            _, origin, is_there, _ = locate(route.sources, line, step, (route.source_count,))
            return where, cell, origin, found and is_there
        return where, cell, where, found

    return follow


@cache
def offsets_check(dtype: np.dtype) -> Function:
    """It takes the arguments of an `index_check`."""
    unsigned = dtype.kind == "u"

    @jitable
    def check_offsets(dims: Shape, indices: Indices, shape: Shape) -> None:
        end = np.int64(0)
        for at, offset in enumerate(indices.arrays[0]):
            if not end <= np.int64(offset) <= indices.length:
                raise Deferred("bad_offset", at, np.int64(offset), indices.length, unsigned)
            end = np.int64(offset)

    return check_offsets


def reducer(
    request: Scatter[np.ndarray],
    has_fill: bool,
    has_sources: bool = False,
    has_offsets: bool = False,
) -> Function:
    """`reduce(dims, route, target, updates, weights, fill, ddof)`, for a request of no values."""
    follow, dtypes = _follower(has_sources, has_offsets), (request.updates.dtype, request.dtype)

    def loop(request: Scatter[np.ndarray]) -> Function:
        reduction = request.reduction
        if request.is_plain and not (request.may_sum_long or request.blocks):
            # The fill must take no part, unless it is the identity.
            restarts = reduction is not UPDATE and (has_fill or not request.fill_is_identity)
            return _in_target(follow, reduction.name, request.dtype, restarts)
        recipe = request.recipe(ONE_WEIGHT * (request.weights is not None))
        recipe = recipe._replace(counts=recipe.reduction.needs_count, in_blocks=request.may_be_cut)
        return _by_states(follow, recipe, *dtypes)

    if request.may_sum_long:
        return _by_length(follow, loop(replace(request, short_cells=True)), loop(request), True)
    if request.may_be_cut and request.is_plain:
        return _by_length(follow, loop(request), loop(replace(request, blocks=1)), False)
    return loop(request)


@cache
def _in_target(follow: Function, name: str, dtype: np.dtype, restarts: bool) -> Function:
    reduction = REDUCTIONS[name]
    combine, start = folder(reduction.operation), reduction.start(dtype)[()] if restarts else 0

    @jitable
    def reduce(
        dims: Shape, route: Route, target: Any, updates: Any, weights: Any, fill: Any, ddof: int
    ) -> None:
        assign(target, (), fill, ())
        if restarts:
            for line in np.ndindex(route.indices.lines):
                for step in range(route.indices.length):
                    _, cell, _, found = follow(route, line, step, dims)
                    if found:
                        assign(target, cell, as_array(start), ())
        for line in np.ndindex(route.indices.lines):
            for step in range(route.indices.length):
                _, cell, origin, found = follow(route, line, step, dims)
                if found:
                    combine(target, cell, updates, origin)

    return reduce


_new_counts = allocator(INT64, zeros=True)


_block_count = jitable(block_count)


@jitable
def _before(first: int, rest: Shape) -> Shape:
    return (first,) + rest  # noqa: RUF005  (Numba misreads the starred form here)


@jitable
def _blocks_of(dims: Shape, route: Route, target: np.ndarray) -> int:
    rows = 1
    for size in dims:
        rows *= size
    return _block_count(tuple_count(route.indices), rows, target.size // max(rows, 1))


@cache
def _by_length(follow: Function, short: Function, long: Function, is_narrow: bool) -> Function:
    """For a sum that needs the `long` loop only if it is dense, or `is_narrow` and has a row that
    takes too many updates."""

    @jitable
    def is_crowded(dims: Shape, route: Route) -> bool:
        counts = _new_counts(dims)
        for line in np.ndindex(route.indices.lines):
            for step in range(route.indices.length):
                _, cell, _, found = follow(route, line, step, dims)
                if found:
                    counts[cell] += 1
                    if counts[cell] > NARROW_SUM_UPDATES:
                        return True
        return False

    @jitable
    def reduce(
        dims: Shape, route: Route, target: Any, updates: Any, weights: Any, fill: Any, ddof: int
    ) -> None:
        is_large = target.size and tuple_count(route.indices) > NARROW_SUM_UPDATES
        if is_large and (
            _blocks_of(dims, route, target) or (is_narrow and is_crowded(dims, route))
        ):
            long(dims, route, target, updates, weights, fill, ddof)
        else:
            short(dims, route, target, updates, weights, fill, ddof)

    return reduce


@cache
def _by_states(follow: Function, recipe: Recipe, source: np.dtype, result: np.dtype) -> Function:
    """The updates are cast to `source`, and the weights and the fill to `result`."""
    fields = [
        INT64 if field.element == TIME else np.dtype(field.element) for field in recipe.fields
    ]
    new_states = together([allocator(field) for field in fields])
    take = _stepper(recipe, source, result)
    finish = _finisher(recipe, result)
    in_blocks = recipe.in_blocks
    merge = _merger(recipe)

    @jitable
    def reduce(
        dims: Shape, route: Route, target: Any, updates: Any, weights: Any, fill: Any, ddof: int
    ) -> None:
        if not target.size:
            return
        dense = _blocks_of(dims, route, target) if in_blocks else 0
        blocks, narrow = max(dense, 1), 0 if dense else NARROW_SUM_UPDATES
        counts = _new_counts(_before(blocks, dims))
        states = new_states(_before(blocks, target.shape))
        total, position, block, end = tuple_count(route.indices), 0, -1, 0
        for line in np.ndindex(route.indices.lines):
            for step in range(route.indices.length):
                if position == end:
                    block, end = block + 1, total * (block + 2) // blocks
                where, cell, origin, found = follow(route, line, step, dims)
                if found:
                    own = _before(block, cell)
                    take(
                        states,
                        own,
                        updates,
                        origin,
                        weights,
                        where,
                        (counts[own], position, narrow),
                    )
                    counts[own] += 1
                position += 1
        for cell in np.ndindex(dims):
            kept, count = _before(0, cell), 0
            for block in range(blocks):
                own = _before(block, cell)
                if not count:
                    kept = own
                elif in_blocks and counts[own]:
                    merge(states, kept, own, count, counts[own])
                count += counts[own]
            if count:
                finish(target, cell, states, kept, (count, ddof, narrow), fill)
            else:
                assign(target, cell, fill, ())

    return reduce


def _fields_of(
    context: Any, b: Any, kinds: Any, states: Value, cell: Sequence[Value]
) -> list[Place]:
    arrays = cgutils.unpack_tuple(b, states, len(kinds))
    return [Place(context, b, kind, array, cell) for kind, array in zip(kinds, arrays, strict=True)]


def _number(b: Any, pointer: Value, place: Place, dtype: np.dtype) -> Number:
    value = load(b, pointer, place.dtype, dtype)
    return list(value) if dtype.kind == "c" else [value]


def _read_state(b: Any, fields: list[Place], pointers: list[Value]) -> State:
    return [load(b, at, field.dtype) for at, field in zip(pointers, fields, strict=False)]


def _write_state(b: Any, fields: list[Place], pointers: list[Value], state: State) -> None:
    for pointer, field, value in zip(pointers, fields, state, strict=False):
        store(b, pointer, field.dtype, value)


_THREE_WORDS = types.UniTuple(types.int64, 3)


def _stepper(recipe: Recipe, source: np.dtype, result: np.dtype) -> Function:
    """Takes one update into the states of a row, which it starts if the row's count is 0."""

    @intrinsic
    def take(
        typing: Any,
        states: Any,
        cell: Any,
        updates: Any,
        origin: Any,
        weights: Any,
        where: Any,
        numbers: Any,
    ) -> Any:
        def emit(context: Any, b: Any, values: Sequence[Value]) -> None:
            row, slice_, place = (cgutils.unpack_tuple(b, values[at]) for at in (1, 3, 5))
            fields = _fields_of(context, b, states, values[0], row)
            reducer = Reducer(Arithmetic(b), recipe)
            count, position, reducer.narrow_updates = cgutils.unpack_tuple(b, values[6])
            inputs = [Place(context, b, updates, values[2], slice_)]
            inputs += [Place(context, b, weights, values[4], place)] if recipe.weighs else []

            def step(pointers: list[Value]) -> None:
                update, *weight = (
                    _number(b, at, array, dtype)
                    for at, array, dtype in zip(
                        pointers[len(fields) :], inputs, (source, result), strict=False
                    )
                )
                value = reducer.prepared(update, weight[0] if weight else [])
                state = reducer.step(_read_state(b, fields, pointers), count, value, position)
                _write_state(b, fields, pointers, state)

            if fields:  # a count alone has none
                with b.if_then(reducer.compare("==", count, 0), likely=False):
                    each_column(fields, lambda at: _write_state(b, fields, at, reducer.start()))
                each_column([*fields, *inputs], step)

        arguments = [states, cell, updates, origin, weights, where, _THREE_WORDS]
        return defined(types.none, arguments, emit)

    return take


def _merger(recipe: Recipe) -> Function:
    """Takes the states of a later block's row into an earlier one's."""

    @intrinsic
    def merge(typing: Any, states: Any, cell: Any, later: Any, count: Any, more: Any) -> Any:
        def emit(context: Any, b: Any, values: Sequence[Value]) -> None:
            rows = (cgutils.unpack_tuple(b, value) for value in values[1:3])
            fields, others = (_fields_of(context, b, states, values[0], row) for row in rows)

            def combine(pointers: list[Value]) -> None:
                state, other = (_read_state(b, fields, pointers[at:]) for at in (0, len(fields)))
                state = Reducer(Arithmetic(b), recipe).merge(state, values[3], other, values[4])
                _write_state(b, fields, pointers, state)

            if recipe.in_blocks:
                each_column([*fields, *others], combine)

        return defined(types.none, [states, cell, later, types.int64, types.int64], emit)

    return merge


def _finisher(recipe: Recipe, result: np.dtype) -> Function:
    @intrinsic
    def finish(
        typing: Any, target: Any, cell: Any, states: Any, kept: Any, numbers: Any, fill: Any
    ) -> Any:
        def emit(context: Any, b: Any, values: Sequence[Value]) -> None:
            row, own = (cgutils.unpack_tuple(b, values[at]) for at in (1, 3))
            fields = _fields_of(context, b, states, values[2], own)
            reducer, filler = Reducer(Arithmetic(b), recipe), Place(context, b, fill, values[5])
            count, ddof, reducer.narrow_updates = cgutils.unpack_tuple(b, values[4])
            empty = _number(b, filler.data, filler, result)

            def write(pointers: list[Value]) -> None:
                number = reducer.finish(_read_state(b, fields, pointers[1:]), count, empty, ddof)
                store(b, pointers[0], result, number if result.kind == "c" else number[0])

            each_column([Place(context, b, target, values[0], row), *fields], write)

        return defined(types.none, [target, cell, states, kept, _THREE_WORDS, fill], emit)

    return finish
