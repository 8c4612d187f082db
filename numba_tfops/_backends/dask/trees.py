r"""A reduction into few rows, as a tree. Each batch of the updates gets states of its own:

    batches   0   1   2   3   4   5   6   7      absorb, all at once
               \__|___|__/     \__|___|__/       merge, in order
                    |_______________|
                        result                   finish

So every worker has work, however few chunks the result has.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np
from dask.array import Array

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Resume, Scatter
from numba_tfops._core.casting import cast
from numba_tfops._core.strides import dense_strides
from numba_tfops._core.types import Shape
from numba_tfops._reductions.record import NARROW_SUM_UPDATES, element_or_time

from .graph import Block, Chunks, Graph, blocks, largest, whole
from .reducing import ChunkReducer, Progress, position_fields, rules_of
from .routing import Fault, Router, as_rows

FAN_IN = 8  # the most states that a task merges
UPDATES_PER_ROW = 4  # in a batch, at least, or its states would outweigh it


def suits_a_tree(request: Scatter[Array], batches: Chunks) -> bool:
    """Whether merging changes no bit, or the call is dense and so may have an order of its own."""
    if request.base is not None or not (request.has_work and element_or_time(request.reduced)):
        return False
    rows, count = prod(request.dims), request.indices.count
    merges = request.recipe().merges or (request.may_be_cut and count > NARROW_SUM_UPDATES * rows)
    return merges and UPDATES_PER_ROW * rows <= largest(batches) < count


@dataclass(frozen=True)
class _Column:
    """The work on one chunk of every row. A `Fault` in the place of states is passed on."""

    reducer: ChunkReducer
    router: Router
    outer: Shape

    def absorb(self, batch: Block, indices: np.ndarray, updates: np.ndarray) -> np.ndarray | Fault:
        model = self.reducer.model
        count = prod(batch.shape)
        dims = tuple(map(sum, self.router.chunks))
        row = self.reducer.shape[len(dims) :]
        values = cast(np.broadcast_to(updates, batch.shape + row), model.updates.dtype, "updates")
        tuples = Indices.of(as_rows(indices, len(batch.shape)), self.router.policy, dims)
        values = values if values.flags.c_contiguous else HOST.copy(values)
        some = replace(
            model, shape=(*dims, prod(row)), indices=tuples, updates=values.reshape(count, -1)
        )
        states = HOST.copy(self.reducer.empty_states())
        try:
            HOST.run(Resume(some, states), states)
        except IndexError:
            if fault := self.router.route(indices, batch)[0]:
                return fault
            raise
        if position_fields(model):
            first = sum(
                a * b for a, b in zip(batch.origin, dense_strides(self.outer, 1), strict=True)
            )
            self.reducer.relabel(states, np.arange(first, first + count))
        return states

    def merge(self, *parts: np.ndarray | Fault) -> np.ndarray | Fault:
        faults = [part for part in parts if isinstance(part, Fault)]
        states = [part for part in parts if not isinstance(part, Fault)]
        return (
            faults[0] if faults else HOST.run(Resume(self.reducer.model, np.stack(states), "merge"))
        )

    def finish(self, dtype: np.dtype, states: np.ndarray | Fault) -> np.ndarray:
        if isinstance(states, Fault):
            raise states.error
        return self.reducer.finish(dtype, Progress(states))


def tree_graph(
    request: Scatter[Array], indices: Array, batches: Chunks, row_chunks: Chunks
) -> Array:
    """`indices` are the request's, as tuples. The result is whole along the indexed axes."""
    depth, chunks = request.indices.depth, whole(request.dims) + row_chunks
    router, listed = Router.of(chunks[:depth], request.indices), list(blocks(batches))
    request = replace(request, blocks=len(listed)) if request.may_be_cut else request
    graph = Graph(
        "scatter_nd", indices, request.updates, chunks, batches, *rules_of(request), vars(router)
    )
    read_indices = graph.reader(indices, (*batches, (depth,)), "indices")
    read_updates = graph.reader(request.updates, batches + row_chunks, "updates")
    for at, _, extent in blocks(chunks):
        column = _Column(
            ChunkReducer.of(request, extent, keeps_states=True), router, indices.shape[:-1]
        )
        level = [
            graph.task(
                "absorb",
                (number, *at),
                partial(column.absorb, batch),
                read_indices((*batch.at, 0)),
                read_updates(batch.at + at[depth:]),
            )
            for number, batch in enumerate(listed)
        ]
        while level[1:]:
            level = [
                graph.task(
                    "merge", (len(level), first, *at), column.merge, *level[first : first + FAN_IN]
                )
                for first in range(0, len(level), FAN_IN)
            ]
        graph.output(at, partial(column.finish, request.dtype), *level)
    return graph.array(chunks, request.dtype)
