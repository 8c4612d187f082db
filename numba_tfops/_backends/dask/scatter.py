"""The graph of a scatter.

The updates are cut into batches, in index order, and each batch into a piece for each chunk of the
target. A chunk takes its pieces in turn, in a chain of tasks. That fixes the order of
duplicates, and bounds what a task holds even when every update lands in one chunk.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from operator import itemgetter

import numpy as np
from dask.array import Array

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.requests import Gather, Map, Scatter, indexed_first
from numba_tfops._core.casting import cast
from numba_tfops._core.dtypes import INT64, widened
from numba_tfops._core.indexing import IGNORE, Policy, zero_divisor
from numba_tfops._core.strides import dense_strides
from numba_tfops._core.types import Shape

from .copying import chunkwise, converted, materialise
from .graph import Block, Chunks, Graph, Key, blocks, capped, chunk_limit, common, in_order, largest
from .reducing import ChunkReducer, Piece, position_fields, rules_of
from .routing import (
    Fault,
    Router,
    as_rows,
    first_fault,
    position_of,
    take_rows,
)
from .trees import suits_a_tree, tree_graph

# A step of a chain takes the pieces of several batches, which saves tasks. If all the updates land
# in one chunk it holds those batches whole, so they are few, and a small share of the total.
MAX_STEP = 4
MIN_STEPS = 16


def _result_chunks(request: Scatter[Array]) -> Chunks:
    """The base's; or else rows are cut where the updates' are, and no chunk is too large."""
    if request.base is not None:
        return request.base.chunks
    rows = request.updates.chunks[len(request.indices.outer) :]
    itemsize = max(request.dtype.itemsize, request.updates.dtype.itemsize)
    return capped(common(request.shape, rows), chunk_limit(itemsize))


def scatter_graph(request: Scatter[Array], indices: Array) -> Array:
    """`indices` are the request's, as tuples."""
    updates, tensor = request.updates, request.base
    shape, depth, chunks = request.shape, request.indices.depth, _result_chunks(request)
    router = Router.of(chunks[:depth], request.indices)
    batches = _batch_chunks(indices, updates, chunks[depth:])
    if suits_a_tree(request, batches):
        return tree_graph(request, indices, batches, chunks[depth:])
    rules = *rules_of(request), vars(router)
    graph = Graph("scatter_nd", tensor, indices, updates, chunks, batches, *rules)
    routed = _route_batches(graph, router, request, indices, updates, batches, chunks[depth:])

    read_tensor = None if tensor is None else graph.reader(tensor, chunks, "tensor")
    owners = {block.at: owner for owner, block in enumerate(blocks(chunks[:depth]))}
    reducers = {at: ChunkReducer.of(request, extent) for at, _, extent in blocks(chunks)}
    # The latest task of each chunk's chain.
    tips: dict[Shape, object] = {
        at: (reducer.start, read_tensor(at)) if read_tensor else (reducer.start,)
        for at, reducer in reducers.items()
    }
    earlier: list[Key] = []
    rounds = _rounds(len(routed), prod(shape[:depth]) // max(1, largest(batches)))
    for number, steps in enumerate(rounds):
        keys = [key for step in steps for batch in step for key in routed[batch].values()]
        faults = [graph.task("fault", key[1:], itemgetter(0), key) for key in keys]
        final = number == len(rounds) - 1
        check = graph.task(
            f"check{number}", (0,), partial(first_fault, final=final), *earlier, *faults
        )
        earlier = [check]
        for at, reducer in reducers.items():
            pick = itemgetter(1 + owners[at[:depth]])
            # `distributed` takes many tasks of one name, behind a single task, for roots, and lets
            # them in as threads fall idle. So only a few chains, which fit in memory, run at once.
            turn = graph.task(f"turn{number}", at, first_fault, check)
            for step in steps:
                pieces = [graph.task("piece", (*at, i), pick, routed[i][at[depth:]]) for i in step]
                tips[at] = graph.task(
                    "absorb", (*at, step[0]), reducer.absorb, tips[at], turn, *pieces
                )
            if final:
                graph.output(at, partial(reducer.finish, request.dtype), tips[at])
            else:  # or Dask would finish one chain first, and keep the others' pieces meanwhile
                earlier.append(graph.task("done", (*at, number), _nothing, tips[at]))
    return graph.array(chunks, request.dtype)


def _rounds(batches: int, per_round: int) -> list[list[range]]:
    """The batches of each step of each round.

    The chains move on together, a round at a time. With rounds as large as the target, one that has
    spilled to disk is read back once per round, at no more cost than reading the updates.
    """
    size = min(MAX_STEP, 1 + batches // MIN_STEPS)
    steps = [range(batches)[first : first + size] for first in range(0, batches, size)]
    count = max(1, per_round // size)
    return [steps[first : first + count] for first in range(0, len(steps), count)]


def _nothing(_: object) -> None:
    """A task that tells of another's end without passing on its data."""


def _batch_chunks(indices: Array, updates: Array, row_chunks: Chunks) -> Chunks:
    """Chunks for the outer axes of the indices and the updates."""
    outer = indices.shape[:-1]
    row = zip(updates.shape[len(outer) :], row_chunks, strict=False)
    width = max(1, prod(min(size, max(sizes)) for size, sizes in row))
    if updates.shape[: len(outer)] == outer:  # keep to the size of chunk that the caller chose
        limit = largest(updates.chunks) // width or 1
    else:
        limit = chunk_limit(width * updates.dtype.itemsize)
    if not updates.size:
        limit = largest(indices.chunks[:-1])
    return in_order(common(outer, indices.chunks[:-1], updates.chunks[: len(outer)]), limit)


def _route_batches(
    graph: Graph,
    router: Router,
    request: Scatter[Array],
    indices: Array,
    updates: Array,
    batches: Chunks,
    row_chunks: Chunks,
) -> list[dict[Shape, Key]]:
    """For each batch and each chunk of its rows, a task that gives `(fault, *pieces)`."""
    read_indices = graph.reader(indices, (*batches, (len(router.chunks),)), "indices")
    read_updates = graph.reader(updates, batches + row_chunks, "updates")
    outer, row = indices.shape[:-1], tuple(map(sum, row_chunks))
    keeps_positions = bool(position_fields(request))
    route = partial(_route, router, request.divides_integers, keeps_positions, outer, row)
    return [
        {
            column.at: graph.task(
                "route",
                (step, *column.at),
                partial(route, batch),
                read_indices((*batch.at, 0)),
                read_updates(batch.at + column.at),
            )
            for column in blocks(row_chunks)
        }
        for step, batch in enumerate(blocks(batches))
    ]


def _route(
    router: Router,
    divides_integers: bool,
    keeps_positions: bool,
    outer: Shape,
    row: Shape,
    batch: Block,
    indices: np.ndarray,
    updates: np.ndarray,
) -> tuple[Fault | Piece | None, ...]:
    fault, groups = router.route(indices, batch)
    held = updates.shape[len(outer) :] if updates.ndim else (1,) * len(row)
    updates = as_rows(np.broadcast_to(updates, batch.shape + held), len(outer))
    if not fault and divides_integers and all(row):
        kept = np.concatenate([group.slots for group in groups])
        zeros = kept[(updates == 0).any(tuple(range(1, updates.ndim)))[kept]]
        if zeros.size:
            position = position_of(zeros.min(), batch)
            fault = Fault(position, zero_divisor(position))
    first = sum(a * b for a, b in zip(batch.origin, dense_strides(outer, 1), strict=True))
    return fault, *(
        Piece(
            rows,
            take_rows(updates, slots),
            first + (slots if keeps_positions else slots[:0]),
        )
        for slots, rows in groups
    )


def unfused(request: Scatter[Array], run: Callable[..., Array]) -> Array:
    """A scatter along any axis, with gathered and weighted updates, as steps around a plain one.

    `run` does a gather, or a plain scatter. Only a few chunks of the gathered updates coexist.
    """
    axis, dtype, plain = request.axis, request.dtype, request.from_first_axis()
    indices, updates, sources = plain.indices, plain.updates, plain.sources
    if sources:
        if plain.drops_sources:
            if indices.policy.can_refuse(plain.dims):  # which only a plan of the sources allows
                raise TypeError("on Dask, segment_ids must ignore bad indices if indices do")
            drop = partial(_dropping, indices.policy, plain.dims, sources.policy, plain.source_dims)
            kept = chunkwise("drop", drop, [*indices.arrays, *sources.arrays], indices.outer, INT64)
            indices = replace(indices, arrays=(kept,), policy=IGNORE)
        updates = run(Gather.rows(updates, sources))
    plain = replace(plain, indices=indices, updates=updates, sources=None)
    if plain.weights is not None:
        prepared, wide = np.dtype(plain.recipe().working), widened(dtype)
        updates = chunkwise(
            "weigh", partial(_weigh, wide), [updates, plain.weights], plain.slices, prepared
        )
        fill = None if plain.fill is None else plain.fill.astype(wide)
        plain = replace(
            plain,
            updates=updates,
            weights=None,
            widened=None if prepared == wide else wide,
            fill=fill,
        )
    result = run(plain)
    result = result if result.dtype == dtype else converted(result, dtype, "the result")
    return (
        materialise(indexed_first(result, indices.depth, axis), request.shape) if axis else result
    )


def _dropping(
    policy: Policy,
    dims: Shape,
    sources_policy: Policy,
    table: Shape,
    shape: Shape,
    dtype: np.dtype,
    indices: np.ndarray,
    sources: np.ndarray,
) -> np.ndarray:
    """The rows that `indices` name, or -1 where either is out of range."""
    rows, taken = policy.cells(indices, dims[0]), sources_policy.cells(sources, table[0])
    return np.where((taken >= 0) & (taken < table[0]), rows, -1)


def _weigh(
    wide: np.dtype, shape: Shape, dtype: np.dtype, updates: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The products. For a mean, they are the real parts, and the weights the imaginary ones."""
    weights = cast(weights, wide, "weights")
    products = HOST.run(Map("mul", [cast(updates, wide, "data"), weights], shape))
    if dtype == wide:
        return products
    return np.stack(np.broadcast_arrays(products, weights), -1).view(dtype)[..., 0]
