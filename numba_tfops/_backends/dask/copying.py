"""Copies, sums and mosaics, whose result takes each chunk from one chunk of each input."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby, pairwise

import dask.array as da
import numpy as np
from dask.array import Array

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Copy, Gather, Label, Mosaic, Region, Sum
from numba_tfops._core.casting import cast
from numba_tfops._core.dtypes import INT64
from numba_tfops._core.indexing import STRICT, bad_offset, gather_layout
from numba_tfops._core.types import Shape, Subscript, SubscriptItem

from .graph import Graph, blocks, capped, chunk_limit, common, edges, whole


def materialise(source: Array, shape: Shape) -> Array:
    return chunkwise("copy", _materialise, [source], shape, source.dtype)


def converted(source: Array, dtype: np.dtype, name: str) -> Array:
    return chunkwise("cast", partial(_cast, name), [source], source.shape, dtype)


def scaled(request: Copy[Array]) -> Array:
    form = partial(_scale, request.scale is not None)
    return chunkwise("scale", form, request.arrays, request.shape, request.dtype)


def add_n(inputs: Sequence[Array]) -> Array:
    return chunkwise("add_n", _add, inputs, inputs[0].shape, inputs[0].dtype)


def stack(components: Sequence[Array], shape: Shape, dtype: np.dtype) -> Array:
    return chunkwise("stack", _stack, components, shape, dtype, (len(components),))


def zeros(shape: Shape, dtype: np.dtype) -> Array:
    return chunkwise("zeros", _zeros, [], shape, dtype)


def labels(offsets: Array, length: int) -> Array:
    """See `Label`. The offsets are checked as one chunk."""
    chunks = capped(whole((length,)), chunk_limit(INT64.itemsize))
    graph = Graph("label", offsets, chunks)
    read = graph.reader(offsets, whole(offsets.shape), "offsets")
    checked = graph.task("check", (0,), partial(_checked_offsets, length), read((0,)))
    for block in blocks(chunks):
        graph.output(block.at, partial(_label, block.origin[0], block.shape[0]), checked)
    return graph.array(chunks, INT64)


def _checked_offsets(length: int, offsets: np.ndarray) -> np.ndarray:
    words = offsets.astype(INT64)
    if (bad := np.flatnonzero((words < np.append(0, words[:-1])) | (words > length))).size:
        raise bad_offset(bad[0], offsets[bad[0]], length)
    return words


def _label(first: int, count: int, offsets: np.ndarray) -> np.ndarray:
    some = np.clip(offsets - first, 0, count)
    return HOST.run(Label(Indices.of_offsets(some, count, (len(some) - 1,))))


def chunkwise(
    op: str,
    function: Callable[..., np.ndarray],
    inputs: Sequence[Array],
    shape: Shape,
    dtype: np.dtype,
    tail: Shape = (),
) -> Array:
    """`function(shape, dtype, *chunks)` over inputs that broadcast to `shape`. It adds `tail`."""
    chunks = common(shape, *(array.chunks for array in inputs))
    if all(array.shape != shape for array in inputs):  # no input's chunks bound the result's
        chunks = capped(chunks, chunk_limit(dtype.itemsize))
    graph = Graph(op, function, list(inputs), chunks, dtype)
    readers = [graph.reader(array, chunks, "an input") for array in inputs]
    for at, _, extent in blocks(chunks):
        arguments = (read(at) for read in readers)
        graph.output(at + (0,) * len(tail), partial(function, extent, dtype), *arguments)
    return graph.array(chunks + tuple((size,) for size in tail), dtype)


def replace(source: Array, where: Subscript, value: Array) -> Array:
    ranges, value = _ascending(source.shape, where, value)
    # For each axis, the chunks that the slice crosses: their number among those, and its part.
    crossed: list[dict[int, tuple[int, slice]]] = []
    value_chunks = []
    for taken, sizes in zip(ranges, source.chunks, strict=True):
        parts = {}
        counts: list[int] = []
        for number, (low, high) in enumerate(pairwise(edges(sizes))):
            if part := taken[bisect_left(taken, low) : bisect_left(taken, high)]:
                parts[number] = len(counts), slice(part[0] - low, part[-1] - low + 1, part.step)
                counts.append(len(part))
        crossed.append(parts)
        value_chunks.append(tuple(counts))
    if not all(crossed):
        return materialise(source, source.shape)

    graph = Graph("replace", source, ranges, value)
    read_source = graph.reader(source, source.chunks, "input")
    read_value = graph.reader(value, tuple(value_chunks), "value")
    for at, _, extent in blocks(source.chunks):
        hits = [parts[i] for i, parts in zip(at, crossed, strict=True) if i in parts]
        if len(hits) < len(at):
            graph.output(at, partial(_materialise, extent, source.dtype), read_source(at))
        else:
            write = partial(_replace, (*(part for _, part in hits), ...))
            graph.output(at, write, read_source(at), read_value(tuple(i for i, _ in hits)))
    return graph.array(source.chunks, source.dtype)


def _ascending(shape: Shape, where: Subscript, value: Array) -> tuple[list[range], Array]:
    """The slice as a rising range along each axis, and `value` with its axes to match."""
    at = where.index(...)
    skipped = len(shape) - sum(item is not None for item in where) + 1
    items = (*where[:at], *(slice(None),) * skipped, *where[at + 1 :])
    rank = sum(item is None or isinstance(item, slice) for item in items)
    value = value[(*(None,) * (rank - value.ndim), ...)]
    ranges: list[range] = []
    subscript: list[SubscriptItem] = []
    for item in items:
        if item is None:
            subscript.append(0)
            continue
        taken = range(shape[len(ranges)])[item]
        if isinstance(taken, int):
            ranges.append(range(taken, taken + 1))
            subscript.append(None)
        else:
            direction = slice(None, None, -1 if taken.step < 0 else None)
            ranges.append(taken[direction])
            subscript.append(direction)
    return ranges, value[(*subscript, ...)]


def _materialise(shape: Shape, _dtype: np.dtype, chunk: np.ndarray) -> np.ndarray:
    return HOST.copy(chunk, shape)


def _cast(name: str, _shape: Shape, dtype: np.dtype, chunk: np.ndarray) -> np.ndarray:
    return cast(chunk, dtype, name)


def _scale(has_scale: bool, shape: Shape, dtype: np.dtype, *chunks: np.ndarray) -> np.ndarray:
    scale, offset = (*[None] * (not has_scale), *chunks[1:], None)[:2]
    return HOST.run(Copy(shape, dtype, (Region(chunks[0]),), scale=scale, offset=offset))


def _add(_shape: Shape, _dtype: np.dtype, *chunks: np.ndarray) -> np.ndarray:
    return HOST.run(Sum(list(chunks)))


def _stack(shape: Shape, dtype: np.dtype, *chunks: np.ndarray) -> np.ndarray:
    regions = [Region(chunk, where=(..., axis)) for axis, chunk in enumerate(chunks)]
    return HOST.run(Copy((*shape, len(chunks)), dtype, tuple(regions)))


def _zeros(shape: Shape, dtype: np.dtype) -> np.ndarray:
    return np.zeros(shape, dtype)


def _replace(where: Subscript, chunk: np.ndarray, value: np.ndarray) -> np.ndarray:
    return HOST.run(Copy(chunk.shape, chunk.dtype, (Region(chunk), Region(value, where=where))))


Piece = tuple[Subscript, Array]


def mosaic(request: Mosaic[Array], run: Callable[[Gather[Array]], Array]) -> Array:
    dtype = request.dtype
    if 0 in request.shape:
        return zeros(request.shape, dtype)
    if request.repeats:
        return _repeated(request, run)
    fill = da.from_array(np.zeros((), dtype) if request.fill is None else request.fill)
    pieces = [(where, source[taken]) for source, taken, where in request.regions]
    joined = _joined(pieces + [(where, fill) for where in request.filled], 0)
    return joined if joined.dtype == dtype else converted(joined, dtype, "the result")


def _joined(pieces: list[Piece], axis: int) -> Array:
    if len(pieces) == 1:
        ((where, source),) = pieces
        return materialise(source, tuple(part.stop - part.start for part in where))
    pieces.sort(key=lambda piece: piece[0][axis].start)
    groups = groupby(pieces, key=lambda piece: piece[0][axis].start)
    return da.concatenate([_joined(list(group), axis + 1) for _, group in groups], axis)


def _repeated(request: Mosaic[Array], run: Callable[[Gather[Array]], Array]) -> Array:
    """Repeat a region by one gather per axis. Concatenation would add chunks for every repeat."""
    ((source, taken, _),) = request.regions
    result = materialise(source[taken], source[taken].shape)
    for axis, (size, length) in enumerate(zip(result.shape, request.shape, strict=True)):
        if length != size:
            places = da.arange(length, chunks=chunk_limit(8), dtype=np.int64) % size
            layout = gather_layout(result.shape, (length,), axis, 0)
            result = run(Gather(result, Indices.of(places, STRICT, (size,), "positions"), layout))
    return result
