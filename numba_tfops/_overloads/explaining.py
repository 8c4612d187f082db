"""The errors of compiled calls, worded by the plain ops' own checks.

Each function returns or raises one. Compiled code passes a uint64 as the int64 of the same bits,
because Numba 0.61 confuses two `raise` statements that differ only in that.
"""

from collections.abc import Sequence

import numpy as np

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._core import casting, indexing
from numba_tfops._core.arguments import check_allocatable as check_allocatable
from numba_tfops._core.arguments import shape_of
from numba_tfops._core.indexing import ambiguous_indices as ambiguous_indices
from numba_tfops._core.indexing import check_scatter as check_scatter
from numba_tfops._core.indexing import zero_divisor as zero_divisor
from numba_tfops._core.strides import check_distinct_elements
from numba_tfops._core.types import ArrayLike, DTypeLike, Shape
from numba_tfops._ops import segments

overlapping, not_broadcastable = check_distinct_elements, indexing.common_shape


def bad_shape(shape: Shape, unsigned: Sequence[bool], single: bool) -> Exception:
    return ValueError(
        f"shape {shape_of(_as_given(shape, unsigned, single))} is too large to allocate"
    )


def bad_out(wanted: Shape, given: Shape) -> Exception:
    return ValueError(f"out must have shape {wanted}, got {given}")


def bad_index(
    where: Shape,
    index: ArrayLike,
    shape: Shape,
    unsigned: Sequence[bool],
    single: bool,
    name: str = "indices",
) -> Exception:
    index = _as_given(index, unsigned, single)
    return indexing.bad_index(where, index if isinstance(index, int) else list(index), shape, name)


def bad_offset(position: int, offset: int, length: int, unsigned: bool) -> Exception:
    return indexing.bad_offset(position, offset % 2**64 if unsigned else offset, length)


def bad_ddof(ddof: int) -> None:
    segments.segment_reduce(HOST, np.zeros(0), [], ddof=ddof)


def bad_segments(shapes: Sequence[Shape], size: int, axis: int, given: Sequence[bool]) -> None:
    """`given` tells whether there are offsets, indices, weights and a number of segments."""
    data, labels, indices, weights = (np.broadcast_to(0, shape) for shape in shapes)
    arrays: dict[str, ArrayLike] = {"offsets" if given[0] else "segment_ids": labels}
    arrays |= {
        name: x
        for name, x, has in (("indices", indices, given[1]), ("weights", weights, given[2]))
        if has
    }
    segments.segment_reduce(
        HOST, data, num_segments=size if given[3] else None, axis=axis, **arrays
    )


def check_range(low: int, high: int, dtype: DTypeLike, name: str, unsigned: bool) -> None:
    casting.check_range(low, high % 2**64 if unsigned else high, np.dtype(dtype), name)


def index_misfit(low: int, high: int, dtype: DTypeLike, name: str, unsigned: bool) -> Exception:
    return IndexError(str(casting.misfit(high % 2**64, np.dtype(dtype), name)))


def mismatch(params: Shape, indices: Shape, batch: int, depth: int, stated: bool) -> Exception:
    shape = indexing.gather_nd_layout(params, indices, batch).shape
    if stated:
        indexing.check_stated_depth(indices, depth)
    return ValueError(f"out must have shape {shape}, got rank {len(shape) + indices[-1] - depth}")


def _as_given(values: ArrayLike, unsigned: Sequence[bool], single: bool) -> ArrayLike:
    if any(unsigned):
        values = tuple(x % 2**64 if flag else x for x, flag in zip(values, unsigned, strict=False))
    return values[0] if single else values
