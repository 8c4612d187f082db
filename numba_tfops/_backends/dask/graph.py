"""Writing task graphs, and choosing their chunks."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise, product
from math import prod
from typing import NamedTuple, TypeAlias
from uuid import uuid4

import dask.array as da
import numpy as np
from dask import config
from dask.array import Array
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.utils import parse_bytes

from numba_tfops._core.arrays import as_array
from numba_tfops._core.casting import cast
from numba_tfops._core.types import Shape

Chunks: TypeAlias = tuple[tuple[int, ...], ...]  # Dask's form: the chunk sizes along each axis

# At a kilobyte or so for each task, a graph of more chunks than this would not fit in memory.
MAX_CHUNKS = 2**24


class Block(NamedTuple):
    """One chunk of an array."""

    at: Shape  # its coordinates in the grid of chunks
    origin: Shape  # the coordinates of its first element
    shape: Shape


def edges(sizes: Sequence[int]) -> list[int]:
    return [0, *accumulate(sizes)]


def blocks(chunks: Chunks) -> Iterator[Block]:
    """Every chunk, in C order."""
    axes = [zip(range(len(sizes)), edges(sizes), sizes, strict=False) for sizes in chunks]
    for spans in product(*axes):
        at, origin, shape = (tuple(span[field] for span in spans) for field in range(3))
        yield Block(at=at, origin=origin, shape=shape)


def whole(shape: Shape) -> Chunks:
    return tuple((size,) for size in shape)


def largest(chunks: Chunks) -> int:
    """The number of elements in the largest chunk."""
    return prod(map(max, chunks))


def common(shape: Shape, *others: Chunks) -> Chunks:
    """Chunks of `shape` with a boundary wherever any of `others` has one.

    `others` are the chunks of arrays that broadcast to `shape`.
    """
    cuts = [{0, size} for size in shape]
    for chunks in others:
        for axis, sizes in enumerate(chunks, len(shape) - len(chunks)):
            if sum(sizes) == shape[axis]:
                cuts[axis].update(edges(sizes))
    return tuple(tuple(b - a for a, b in pairwise(sorted(axis))) or (0,) for axis in cuts)


def capped(chunks: Chunks, limit: int) -> Chunks:
    """`chunks`, cut further so that none has over `limit` elements. Last axes are cut last."""
    counts: list[list[int]] = []
    for sizes in reversed(chunks):
        extent = max(1, min(max(sizes), limit))
        limit //= extent
        counts.insert(0, [max(1, -(-size // extent)) for size in sizes])
    total = prod(map(sum, counts))
    if total > MAX_CHUNKS:
        raise ValueError(
            f"shape {tuple(map(sum, chunks))} is too large: it would take {total} chunks; "
            "raise Dask's array.chunk-size"
        )
    return tuple(
        tuple(part for pair in zip(sizes, parts, strict=True) for part in _evenly(*pair))
        for sizes, parts in zip(chunks, counts, strict=True)
    )


def in_order(chunks: Chunks, limit: int) -> Chunks:
    """Like `capped`, but each chunk is also one run of the array's elements in C order."""
    last_cut = max((axis for axis, sizes in enumerate(chunks) if len(sizes) > 1), default=0)
    if largest(chunks[:last_cut]) > 1:
        return capped(whole(tuple(map(sum, chunks))), min(limit, largest(chunks)))
    return capped(chunks, limit)


def _evenly(size: int, parts: int) -> list[int]:
    least, extra = divmod(size, parts)
    return [least + 1] * extra + [least] * (parts - extra)


Key: TypeAlias = tuple[str, *tuple[int, ...]]  # a name, then a chunk's coordinates
Task: TypeAlias = tuple[Callable[..., object], *tuple[object, ...]]  # a function, then its inputs


def chunk_limit(item_bytes: int) -> int:
    """How many items of this size fit in a chunk, under Dask's `array.chunk-size`."""
    return max(1, parse_bytes(config.get("array.chunk-size")) // max(item_bytes, 1))


def rechunked(array: Array, chunks: Chunks) -> Array:
    if array.chunks == chunks:
        return array
    if not array.size:  # Dask leaves some empty arrays as they are
        return da.from_array(np.empty(array.shape, array.dtype), chunks)
    return array.rechunk(chunks)


def token_of(*identity: object) -> str:
    """A hash that differs whenever the values do.

    Dask's `tokenize` alone is not enough. It hashes an array's bytes in memory order, so a square
    matrix collides with its transpose. It also joins the strings of an object array with a dash,
    so `["a-b", "c"]` collides with `["a", "b-c"]`.
    """
    arrays = [item for item in identity if isinstance(item, np.ndarray)]
    if any(array.dtype.hasobject for array in arrays):
        return uuid4().hex
    return tokenize(*identity, [(array.strides, repr(array.dtype)) for array in arrays])


class Graph:
    """The tasks of one op, named by a hash of `identity`: all that the result depends on."""

    def __init__(self, op: str, *identity: object) -> None:
        self._op = op
        self._token = token_of(op, *identity)
        self._tasks: dict[Key, Task] = {}
        self._inputs: list[Array] = []

    def reader(self, array: Array, chunks: Chunks, name: str) -> Callable[[Shape], Task]:
        """A function from coordinates in `chunks` to a task that reads that chunk of `array`.

        `array` broadcasts to the shape of `chunks`, and keeps its size-1 axes.
        """
        missing = len(chunks) - array.ndim
        axes = zip(array.shape, chunks[missing:], strict=True)
        own = tuple((1,) if size == 1 else sizes for size, sizes in axes)
        array = rechunked(array, own)
        self._inputs.append(array)

        def read(at: Shape) -> Task:
            at = tuple(i % len(sizes) for i, sizes in zip(at[missing:], own, strict=True))
            shape = tuple(sizes[i] for i, sizes in zip(at, own, strict=True))
            return partial(_as_declared, shape, array.dtype, name), (array.name, *at)

        return read

    def key(self, stage: str, at: Shape) -> Key:
        return f"{self._op}_{stage}-{self._token}", *at

    def task(self, stage: str, at: Shape, function: Callable[..., object], *inputs: object) -> Key:
        """Add a task. Bind constants to `function`, since Dask may take them for keys."""
        key = self.key(stage, at)
        self._tasks[key] = (function, *inputs)
        return key

    def output(self, at: Shape, function: Callable[..., object], *inputs: object) -> None:
        """Add the task that makes a chunk of the result."""
        self._tasks[(self._name, *at)] = (function, *inputs)

    def array(self, chunks: Chunks, dtype: np.dtype) -> Array:
        graph = HighLevelGraph.from_collections(self._name, self._tasks, self._inputs)
        return da.Array(graph, self._name, chunks, meta=np.empty((0,) * len(chunks), dtype))

    @property
    def _name(self) -> str:
        return f"{self._op}-{self._token}"


def _as_declared(shape: Shape, dtype: np.dtype, name: str, chunk: object) -> np.ndarray:
    """Check a chunk's shape and cast it to `dtype`. Kernels trust both; Dask enforces neither."""
    if dtype.kind == "O" and not shape and not isinstance(chunk, np.ndarray):
        array = np.empty((), dtype)
        array[()] = chunk
        return array
    array = as_array(chunk, name)
    if array.shape != shape:
        raise ValueError(f"{name} declares a chunk of shape {shape}, but it has {array.shape}")
    return cast(array, dtype, name)
