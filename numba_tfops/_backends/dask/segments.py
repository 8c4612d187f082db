"""Quantiles, scans and softmaxes. Each task has every slice of some columns."""

from dataclasses import replace
from functools import partial
from itertools import repeat
from math import prod

import numpy as np
from dask.array import Array

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.requests import Scan, Scatter

from .graph import Graph, blocks, capped, chunk_limit, common, largest, whole
from .reducing import rules_of


def by_columns(work: Scatter[Array] | Scan[Array]) -> Array:
    """For work from the first axis, with stored indices and no sources."""
    request, scans = (work.scatter, True) if isinstance(work, Scan) else (work, False)
    indices, updates = request.indices, request.updates
    rank, leading = len(indices.outer), indices.outer if scans else request.dims
    most = max(chunk_limit(updates.dtype.itemsize), largest(updates.chunks))
    row_chunks = common(request.row, updates.chunks[rank:])
    row_chunks = capped(row_chunks, max(most // max(indices.count, prod(leading), 1), 1))
    facts = (
        indices.form,
        indices.policy,
        indices.into,
        indices.name,
        request.dims,
        type(work).__name__,
        getattr(work, "is_log", None),
    )
    graph = Graph("segments", *indices.arrays, updates, row_chunks, facts, *rules_of(request))
    labels = [graph.reader(x, whole(x.shape), indices.name)((0,) * x.ndim) for x in indices.arrays]
    read_updates = graph.reader(updates, whole(indices.outer) + row_chunks, "updates")
    model = request.on(repeat(np.empty(0, updates.dtype)))
    model.indices.memo = None
    for at, _, extent in blocks(row_chunks):
        own = replace(model, shape=request.dims + extent)
        task = partial(_run, replace(work, scatter=own) if isinstance(work, Scan) else own)
        graph.output((0,) * len(leading) + at, task, *labels, read_updates((0,) * rank + at))
    return graph.array(whole(leading) + row_chunks, request.dtype)


def _run(model: Scatter[np.ndarray] | Scan[np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    return HOST.run(model.on(iter(arrays)))
