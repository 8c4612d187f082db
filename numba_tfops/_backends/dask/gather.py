"""The graph of a gather.

Each batch of indices asks every chunk of `params` for the rows that it owns, and puts the answers
back in order. The answers to a batch add up to one chunk of the result, however they are spread.
"""

from bisect import bisect_right
from functools import partial
from itertools import groupby
from math import prod
from operator import itemgetter

import numpy as np
from dask.array import Array

from numba_tfops._backends.requests import Gather
from numba_tfops._core.types import Shape
from numba_tfops._reductions import UPDATE

from .copying import materialise
from .graph import Block, Chunks, Graph, Key, blocks, capped, chunk_limit, common, edges, largest
from .routing import Fault, Group, Router, apply_rows, as_rows, filled, first_fault, take_rows


def gather(request: Gather[Array], indices: Array) -> Array:
    """`indices` holds the request's indices, with each index tuple along the last axis."""
    params, fill, (lead, axis, depth, _) = request.params, request.fill, request.layout
    router = Router.of(params.chunks[axis : axis + depth], request.indices)
    # The axes between the batch axes and the indexed ones are moved into the row for the gather,
    # and moved back afterwards.
    params = _rotated(params, lead, axis, axis + depth)
    result = _gather_nd(params, indices, lead, router, fill)
    return _rotated(result, lead, indices.ndim - 1, indices.ndim - 1 + axis - lead)


def _rotated(array: Array, start: int, middle: int, stop: int) -> Array:
    """`array` with axes `middle` to `stop` moved ahead of axes `start` to `middle`."""
    if middle in (start, stop):
        return array
    axes = list(range(array.ndim))
    axes[start:stop] = axes[middle:stop] + axes[start:middle]
    array = array.transpose(axes)
    return materialise(array, array.shape)


def _gather_nd(
    params: Array, indices: Array, lead: int, router: Router, fill: np.ndarray | None
) -> Array:
    """A gather whose first `lead` axes are batch dimensions."""
    depth, outer = len(router.chunks), indices.shape[:-1]
    row_chunks = params.chunks[lead + depth :]
    lead_chunks = params.chunks[:lead] + tuple((size,) for size in outer[lead:])
    limit = chunk_limit(largest(row_chunks) * params.dtype.itemsize)
    batches = capped(common(outer, indices.chunks[:-1], lead_chunks), limit)

    graph = Graph("gather", params, indices, lead, fill, batches, vars(router))
    read_params = graph.reader(params, params.chunks, "params")
    read_indices = graph.reader(indices, (*batches, (depth,)), "indices")
    owners, columns = list(blocks(router.chunks)), list(blocks(row_chunks))
    take = partial(_take, lead + depth)

    def add_batch(batch: Block, check: Key) -> Key:
        home, within = _home(batch, params.chunks[:lead])
        route = partial(_route, router, batch, home, within)
        routed = graph.task("route", batch.at, route, read_indices((*batch.at, 0)))
        groups = [
            graph.task("group", batch.at + owner.at, itemgetter(number), routed)
            for number, owner in enumerate(owners, 1)
        ]
        for column in columns:
            answers = []
            for owner, group in zip(owners, groups, strict=True):
                chunk = read_params(home.at + owner.at + column.at)
                answers.append(graph.task("take", group[1:] + column.at, take, chunk, group))
            assemble = partial(_assemble, batch.shape, column.shape, params.dtype, fill)
            graph.output(batch.at + column.at, assemble, check, *answers)
        return graph.task("fault", batch.at, itemgetter(0), routed)

    # Batches that share a range of axis 0 are consecutive in C order. Checking one such run after
    # another finds the first bad index, and no chunk of the result has to wait for a later run.
    earlier: list[Key] = []
    for at, run in groupby(blocks(batches), lambda batch: batch.at[:1]):
        faults = [add_batch(batch, graph.key("check", at)) for batch in run]
        earlier = [graph.task("check", at, first_fault, *earlier, *faults)]
    return graph.array(batches + row_chunks, params.dtype)


def _home(batch: Block, lead_chunks: Chunks) -> tuple[Block, Shape]:
    """The chunk of the batch dimensions that holds `batch`, and where in it `batch` starts."""
    at, origin, shape, within = [], [], [], []
    for start, sizes in zip(batch.origin, lead_chunks, strict=False):
        starts = edges(sizes)[:-1]
        at.append(bisect_right(starts, start) - 1)
        origin.append(starts[at[-1]])
        shape.append(sizes[at[-1]])
        within.append(start - origin[-1])
    return Block(at=tuple(at), origin=tuple(origin), shape=tuple(shape)), tuple(within)


def _route(
    router: Router, batch: Block, home: Block, within: Shape, indices: np.ndarray
) -> tuple[Fault | None, *tuple[Group, ...]]:
    window = tuple(slice(i, i + size) for i, size in zip(within, batch.shape, strict=False))
    bases = np.arange(prod(home.shape)).reshape(home.shape)[window]
    fault, groups = router.route(indices, batch, bases.repeat(prod(batch.shape[len(within) :])))
    return fault, *groups


def _take(depth: int, chunk: np.ndarray, group: Group) -> tuple[np.ndarray, np.ndarray] | None:
    return (group.slots, take_rows(as_rows(chunk, depth), group.rows)) if group.rows.size else None


def _assemble(
    outer: Shape,
    row: Shape,
    dtype: np.dtype,
    fill: np.ndarray | None,
    _checked: None,
    *answers: tuple[np.ndarray, np.ndarray] | None,
) -> np.ndarray:
    result = filled((prod(outer), *row), dtype, fill)
    for slots, rows in filter(None, answers):
        apply_rows(UPDATE, result, slots, rows)
    return result.reshape(outer + row)
