"""Run a `Mosaic` request by joining its regions with `dask.array.concatenate`."""

from collections.abc import Callable
from itertools import groupby

import dask.array as da
import numpy as np
from dask.array import Array

from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Gather, Mosaic
from numba_tfops._core.indexing import STRICT, gather_layout
from numba_tfops._core.types import Subscript

from .copying import converted, materialise, zeros
from .graph import chunk_limit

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
