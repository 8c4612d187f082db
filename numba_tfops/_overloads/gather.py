"""`gather_nd`, as emitted code."""

from numba import types

from numba_tfops._core.arguments import integer
from numba_tfops._core.indexing import gather_nd_layout
from numba_tfops._core.types import Shape
from numba_tfops._ops.gather import check_stated_depth

from . import elements
from .arguments import Argument
from .indices import Indices, read_indices
from .views import View, each, fill, new_result, result_type
from .words import Word


def gather_nd(
    params: Argument,
    indices: Argument,
    batch_dims: Argument,
    depth: Argument,
    fill_value: Argument,
    out: Argument,
    bad_indices_policy: Argument,
    wrap_negative: Argument,
) -> Argument | types.Array:
    code, source = params.code, params.read()
    tuples = read_indices(indices, bad_indices_policy, wrap_negative, positions=False)
    batch = integer(batch_dims.literal(), "batch_dims")
    if not source.ndim:
        raise params.refused("of rank 1 or more")
    if not 0 <= batch < min(len(tuples.shape), source.ndim):
        raise batch_dims.refused("at least 0 and below the ranks of params and indices")
    count = _depth(source, tuples, batch, depth, out)
    dims = source.shape[batch : batch + count]
    shape = tuples.outer + source.shape[batch + count :]
    wrong = ~tuples.depth.equals(count) | code.differ(source.shape[:batch], tuples.outer[:batch])
    stated = depth.given or tuples.known_depth is not None
    code.fail_if(wrong, _mismatch, source.shape, tuples.shape, batch, count, stated)
    padding = fill_value.fill(source.dtype)
    target = out.output(shape, source.dtype)
    tuples.check(dims, source.shape)
    if target is None:
        target = new_result(code, source.dtype, shape)
    else:
        source, tuples = source.apart(target), tuples.apart(target)

    def move(to: Word, origin: Word) -> None:
        elements.store(to, source.dtype, elements.load(origin, source.dtype))

    with tuples.tuples(dims) as (where, cell, inside), code.either(inside) as (found, missing):
        with found:
            each([target.at(where), source.at(where[:batch] + cell)], move)
        with missing:
            fill(target.at(where), padding, hot=False)
    return out if out.given else result_type(source.dtype, len(shape))


def _depth(source: View, tuples: Indices, batch: int, depth: Argument, out: Argument) -> int:
    """The length of an index tuple, which decides the rank of the result."""
    most = source.ndim - batch
    if depth.given:
        count, origin = integer(depth.literal(), "depth"), "depth"
    elif tuples.known_depth is not None:
        count, origin = tuples.known_depth, "indices"
    elif out.given:
        count, origin = len(tuples.outer) + most - out.read().ndim, "the rank of out"
    else:
        raise TypeError(
            "the rank of the result depends on indices.shape[-1], which is not known at compile "
            f"time: state it as a literal, such as depth={most} for single elements"
        )
    if not 0 <= count <= most:
        raise ValueError(f"{origin} gives a depth of {count}, but params has {most} axes to index")
    return count


def _mismatch(params: Shape, indices: Shape, batch: int, depth: int, stated: bool) -> ValueError:
    shape = gather_nd_layout(params, indices, batch).shape
    if stated:
        check_stated_depth(indices, depth)
    return ValueError(f"out must have shape {shape}, got rank {len(shape) + indices[-1] - depth}")
