"""Choosing chunks: pure integer logic."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, product
from math import prod
from typing import NamedTuple, TypeAlias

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
