"""Private ops on a graph's edges, for layers that must make no array of edges by width.

Their callers give them matching float32 or float64 arrays, and int64 indices or plans.
"""

from collections.abc import Iterator

from numba_tfops._backends.device import Device
from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Dot, Scatter, TiedSum
from numba_tfops._core.indexing import STRICT
from numba_tfops._core.types import ArrayLike, T
from numba_tfops._reductions import ADD

from .indices import read_labels
from .table import op


def _read_ends(
    device: Device[T], targets: ArrayLike, sources: ArrayLike, of_targets: T, of_sources: T
) -> tuple[Indices[T], Indices[T]]:
    ends = (
        read_labels(device, targets, STRICT, of_targets.shape, 0, "targets"),
        read_labels(device, sources, STRICT, of_sources.shape, 0, "sources"),
    )
    layouts = [(x.shape[1:], x.dtype) for x in (of_targets, of_sources)]
    if layouts[0] != layouts[1] or ends[0].outer != ends[1].outer or len(ends[0].outer) != 1:
        raise ValueError(f"the two ends of the edges do not match: rows of {layouts}")
    return ends


def _dot_gradients(device: Device[T], dy: T, dot: Dot[T]) -> Iterator[T]:
    """Each side's is the other's rows, weighed by `dy` and summed along the edges."""
    assert dot.sources is not None
    yield device.run(
        Scatter(ADD, dot.left.shape, dot.indices, dot.right, sources=dot.sources, weights=dy)
    )
    yield device.run(
        Scatter(ADD, dot.right.shape, dot.sources, dot.left, sources=dot.indices, weights=dy)
    )


@op(
    Scatter,
    data=("left", "right"),
    indices=("targets", "sources"),
    factor="right",
    gradient=_dot_gradients,
    is_public=False,
)
def edge_dot(
    device: Device[T], /, left: T, right: T, targets: ArrayLike, sources: ArrayLike
) -> Dot[T]:
    """`(left[targets] * right[sources]).sum(-1, keepdims=True)`."""
    left, right = device.read(left, "left"), device.read(right, "right")
    ends = _read_ends(device, targets, sources, left, right)
    return Dot(left, ends[0], right, ends[1], kept=left.ndim - 2)


@op(Scatter, data=("own", "table", "values"), indices=("targets", "sources"), is_public=False)
def tied_sum(
    device: Device[T], /, own: T, table: T, values: T, targets: ArrayLike, sources: ArrayLike
) -> TiedSum[T]:
    """See `TiedSum`."""
    own, table = device.read(own, "own"), device.read(table, "table")
    ends = _read_ends(device, targets, sources, own, table)
    values = device.read_as(values, own.dtype, "values")
    if values.shape not in (table.shape, (1, *table.shape[1:])) or ends[1].arrays[0].dtype != "i8":
        raise ValueError(f"values of shape {values.shape} do not suit a table of {table.shape}")
    return TiedSum(own, ends[0], table, ends[1], values)
