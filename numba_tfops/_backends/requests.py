"""What an op asks of a back end, once shapes and dtypes are checked. Index values are not yet.

A request gives its result's `shape` and `dtype`, and the `arrays` that it reads. `options()` is
everything else that the work depends on, and `on` makes the same request of other arrays.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Generic, Literal, NamedTuple, TypeAlias, cast

import numpy as np

from numba_tfops._core.dtypes import INT64, dtype_of, native, widened
from numba_tfops._core.indexing import GatherLayout
from numba_tfops._core.types import ALL, Shape, Subscript, T
from numba_tfops._reductions.elementwise import MASKS
from numba_tfops._reductions.record import UNWEIGHTED, Recipe, Reduction, element_or_time

from .blocks import block_count
from .indices import Indices, U


class Region(NamedTuple, Generic[T]):
    """`result[where] = source[taken]`, which broadcasts."""

    source: T
    taken: Subscript = ALL
    where: Subscript = ALL


@dataclass(slots=True)
class Copy(Generic[T]):
    """Regions, written in order. What none covers becomes zero if `zeros`, and is else left.

    Regions of numbers are cast as they are written.
    """

    shape: Shape
    dtype: np.dtype
    regions: tuple[Region[T], ...] = ()
    zeros: bool = False
    name: str = "value"  # of the argument whose integers may not fit
    # For one region that is the whole result. They broadcast, and are of its widened dtype.
    scale: T | None = None
    offset: T | None = None

    @staticmethod
    def of(source: U, taken: Subscript = ALL, shape: Shape | None = None) -> "Copy[U]":
        """`source[taken]`, broadcast to `shape` if that is given."""
        shape = source[taken].shape if shape is None else shape
        return Copy(shape, source.dtype, (Region(source, taken),))

    @property
    def scales(self) -> bool:
        return self.scale is not None or self.offset is not None

    @property
    def arrays(self) -> list[T]:
        factors = [x for x in (self.scale, self.offset) if x is not None]
        return [region.source for region in self.regions] + factors

    def options(self) -> Hashable:
        return Copy, self.shape, self.dtype, self.zeros, self.scale is None, _places(self.regions)

    def on(self, arrays: Iterator[U]) -> "Copy[U]":
        regions = _regions_on(self.regions, arrays)
        scale, offset = (None if x is None else next(arrays) for x in (self.scale, self.offset))
        return Copy(self.shape, self.dtype, regions, self.zeros, self.name, scale, offset)


@dataclass(slots=True)
class Mosaic(Generic[T]):
    """A copy whose non-empty regions cover the result exactly, so they can be written in any order.

    Each `where` is a rising range for every axis, and cuts along whole axes can part the regions.
    """

    shape: Shape
    dtype: np.dtype
    regions: tuple[Region[T], ...]
    filled: tuple[Subscript, ...] = ()  # more regions, which hold `fill`
    fill: np.ndarray | None = None  # as a gather's
    repeats: Shape = ()  # if given, the one region is a whole array, repeated along each axis

    @property
    def arrays(self) -> list[T]:
        return [region.source for region in self.regions]

    def options(self) -> Hashable:
        filled = *map(_hashable, self.filled), _bytes(self.fill)
        return Mosaic, self.shape, self.dtype, self.repeats, filled, _places(self.regions)

    def on(self, arrays: Iterator[U]) -> "Mosaic[U]":
        regions = _regions_on(self.regions, arrays)
        return Mosaic(self.shape, self.dtype, regions, self.filled, self.fill, self.repeats)


@dataclass(slots=True)
class Join(Generic[T]):
    """Arrays end to end along an axis, which they may all lack: a mosaic that is quick to state."""

    shape: Shape
    arrays: list[T]
    axis: int

    @property
    def dtype(self) -> np.dtype:
        return self.arrays[0].dtype

    @property
    def stacks(self) -> bool:
        return self.arrays[0].ndim < len(self.shape)

    def regions(self) -> Iterator[Region[T]]:
        """One for each array, empty or not."""
        whole, start = [slice(0, size) for size in self.shape], 0
        taken = (*whole[: self.axis], None, ...) if self.stacks else ALL
        for array in self.arrays:
            stop = start + (1 if self.stacks else array.shape[self.axis])
            whole[self.axis], start = slice(start, stop), stop
            yield Region(array, taken, tuple(whole))

    def as_mosaic(self) -> Mosaic[T]:
        return Mosaic(self.shape, self.dtype, tuple(x for x in self.regions() if x.source.size))

    def options(self) -> Hashable:
        return Join, self.shape, self.axis

    def on(self, arrays: Iterator[U]) -> "Join[U]":
        return Join(self.shape, list(arrays), self.axis)


@dataclass(slots=True)
class Gather(Generic[T]):
    params: T
    indices: Indices[T]
    layout: GatherLayout
    fill: np.ndarray | None = None  # 0-d, on the host, of the result's dtype; None for its zero

    @staticmethod
    def rows(params: U, indices: Indices[U], fill: np.ndarray | None = None) -> "Gather[U]":
        """The gather whose indices index the leading axes."""
        shape = indices.outer + params.shape[indices.depth :]
        layout = GatherLayout(batch_dims=0, axis=0, depth=indices.depth, shape=shape)
        return Gather(params, indices, layout, fill)

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def dtype(self) -> np.dtype:
        return self.params.dtype

    @property
    def dims(self) -> Shape:
        """The indexed axes."""
        return self.params.shape[self.layout.axis : self.layout.axis + self.layout.depth]

    @property
    def arrays(self) -> tuple[T, ...]:
        return self.params, *self.indices.arrays

    def options(self) -> Hashable:
        return Gather, self.indices.options(), self.layout, _bytes(self.fill)

    def on(self, arrays: Iterator[U]) -> "Gather[U]":
        return Gather(next(arrays), self.indices.on(arrays), self.layout, self.fill)


@dataclass(slots=True)
class Scatter(Generic[T]):
    """The updates applied to `base`; without one, reduced alone, with `fill` where none lands.

    It works in place if `base` is also the `out` that it is run with. The fields from `axis` on
    are only for reductions, of numbers and times.
    """

    reduction: Reduction
    shape: Shape
    indices: Indices[T]
    updates: T  # a scalar, or of full rank with 1s where they repeat; of `base`'s dtype
    base: T | None = None
    fill: np.ndarray | None = None  # as a gather's
    deterministic: bool = True
    axis: int = 0  # the first that is indexed. Updates and weights have the ones before it too.
    sources: Indices[T] | None = None  # for each index, the slice of `updates` that it takes
    weights: T | None = None  # of the result's dtype, and shaped as updates are without `sources`
    skipna: bool = False
    ddof: int = 0
    q: float = 0.5
    widened: np.dtype | None = None  # what the updates are cast to, if `casts_as_it_reads`
    short_cells: bool = False  # set once it is known that no cell exceeds NARROW_SUM_UPDATES
    blocks: int = 0  # set by a device that cuts a dense call, as `with_blocks` does
    result_number: int = 0  # among those of a reduction that has several

    @property
    def reduced(self) -> np.dtype:
        """The dtype that the updates are reduced as."""
        return self.updates.dtype if self.widened is None else self.widened

    @property
    def dtype(self) -> np.dtype:
        element = self.reduction.result_element(self.result_number)
        return self.reduced if element is None else dtype_of(element)

    @property
    def dims(self) -> Shape:
        """The indexed axes."""
        return self.shape[self.axis : self.axis + self.indices.depth]

    @property
    def row(self) -> Shape:
        return self.shape[self.axis + self.indices.depth :]

    @property
    def slices(self) -> Shape:
        """The shape of all the updates, once they are gathered and broadcast."""
        return self.shape[: self.axis] + self.indices.outer + self.row

    @property
    def source_dims(self) -> Shape:
        return self.updates.shape[self.axis : self.axis + 1]

    @property
    def drops_sources(self) -> bool:
        return self.sources is not None and self.sources.policy.mode == "ignore"

    @property
    def is_plain(self) -> bool:
        """Whether each update is combined as it stands, with nothing kept beside the result."""
        fused = self.axis or self.sources or self.weights is not None or self.skipna
        return not fused and self.widened is None and self.reduction.operation is not None

    @property
    def has_work(self) -> bool:
        """Whether any update has a byte to give to any cell."""
        has_cells = 0 not in self.shape and self.dtype.itemsize
        return bool(has_cells and self.indices.count and self.updates.size)

    @property
    def divides_integers(self) -> bool:
        """Whether a zero among the updates is an error."""
        return self.reduction.operation == "div" and self.dtype.kind in "iu"

    @property
    def sums_narrowly(self) -> bool:
        """Whether it is a sum or a mean of float32, or of what accumulates in that."""
        sums = self.base is None and self.reduction.sums
        return sums and widened(self.reduced) in (np.float32, np.complex64)

    @property
    def may_sum_long(self) -> bool:
        """Whether some cell of such a sum may have to go on in float64."""
        return self.sums_narrowly and not (self.short_cells or self.blocks)

    @property
    def may_be_cut(self) -> bool:
        """Whether it would be cut into blocks if it were dense."""
        rounds = self.base is None and self.reduction.accumulates and not self.recipe().merges
        return rounds and not self.indices.implied

    def with_blocks(self) -> "Scatter[T]":
        if not self.may_be_cut:
            return self
        rows, others = prod(self.dims), prod(self.shape[: self.axis] + self.row)
        blocks = block_count(self.indices.count, rows, others)
        return replace(self, blocks=blocks if blocks > 1 or self.sums_narrowly else 0)

    @property
    def fill_is_identity(self) -> bool:
        fill = np.zeros((), self.dtype) if self.fill is None else self.fill
        return self.reduction.start(self.dtype).tobytes() == fill.tobytes()

    @property
    def arrays(self) -> tuple[T, ...]:
        arrays = *self.indices.arrays, self.updates, *(self.sources.arrays if self.sources else ())
        return *arrays, *[x for x in (self.weights, self.base) if x is not None]

    def from_first_axis(self) -> "Scatter[T]":
        """The same on transposed views. Its result is this one's, as `indexed_first` gives that."""
        if not self.axis:
            return self
        axis, rank = self.axis, len(self.indices.outer)
        weights = None if self.weights is None else indexed_first(self.weights, axis, rank)
        updates = indexed_first(self.updates, axis, rank)
        shape = self.dims + self.shape[:axis] + self.row
        return replace(self, shape=shape, updates=updates, weights=weights, axis=0)

    def recipe(self, weighs: int = UNWEIGHTED) -> Recipe:
        reduction, alone = self.reduction, self.base is None
        source, element = (element_or_time(x) or "" for x in (self.updates.dtype, self.reduced))
        recipe = Recipe(
            op=reduction.name,
            source=source,
            element=element,
            skipna=self.skipna,
            weighs=weighs,
            long=self.may_sum_long,
            wide=self.sums_narrowly and self.blocks > 0,
            in_blocks=self.blocks > 1,
            onto=not alone,
            result_number=self.result_number,
        )
        if reduction.operation:  # a count only tells an empty cell from one at the identity
            counts = not alone or reduction.selects or not self.fill_is_identity
        else:
            counts = reduction.needs_count
        return recipe._replace(counts=counts)

    def options(self) -> Hashable:
        rules = (
            self.reduction,
            self.result_number,
            self.base is None,
            _bytes(self.fill),
            bool(self.deterministic),
        )
        fused = self.axis, self.sources and self.sources.options(), self.skipna, self.ddof, self.q
        return Scatter, self.shape, self.indices.options(), rules, fused, self.reduced, self.blocks

    def on(self, arrays: Iterator[U]) -> "Scatter[U]":
        indices, updates = self.indices.on(arrays), next(arrays)
        sources = self.sources.on(arrays) if self.sources else None
        weights, base = (None if x is None else next(arrays) for x in (self.weights, self.base))
        same = cast(Scatter[U], self)
        return replace(
            same, indices=indices, updates=updates, sources=sources, weights=weights, base=base
        )


def with_rank(array: U, rank: int) -> U:
    """A view with leading axes of size 1 added, or removed."""
    return array[(*(None,) * (rank - array.ndim), *(0,) * (array.ndim - rank), ...)]


def indexed_first(array: U, axis: int, count: int) -> U:
    """A view whose `count` axes from `axis` on come first. Swapping the two numbers undoes it."""
    if not (axis and count and array.ndim):
        return array
    return array.transpose(
        (*range(axis, axis + count), *range(axis), *range(axis + count, array.ndim))
    )


@dataclass(slots=True)
class Dot(Generic[T]):
    """For each position, the row of `left` that it names times one of `right`, summed but for the
    rows' first `kept` axes. It is 0 where an index is dropped. Both are float32, or float64.

    Products go in turn to DOT_LANES sums, whose halves are then added to each other until one is
    left. That takes the products that are left over.
    """

    left: T
    indices: Indices[T]  # 1-D positions
    right: T
    sources: Indices[T] | None  # without them, `right` has a row for each position
    kept: int

    @property
    def shape(self) -> Shape:
        row = self.left.shape[1:]
        return self.indices.count, *row[: self.kept], *(1,) * len(row[self.kept :])

    @property
    def dtype(self) -> np.dtype:
        return self.left.dtype

    @property
    def dims(self) -> Shape:
        return self.left.shape[:1]

    @property
    def arrays(self) -> tuple[T, ...]:
        sources = self.sources.arrays if self.sources else ()
        return self.left, *self.indices.arrays, self.right, *sources

    def options(self) -> Hashable:
        return Dot, self.indices.options(), self.sources and self.sources.options(), self.kept

    def on(self, arrays: Iterator[U]) -> "Dot[U]":
        left, indices, right = next(arrays), self.indices.on(arrays), next(arrays)
        sources = self.sources.on(arrays) if self.sources else None
        return Dot(left, indices, right, sources, self.kept)


@dataclass(slots=True)
class Sum(Generic[T]):
    """Arrays of one shape and dtype, added left to right."""

    arrays: list[T]

    @property
    def shape(self) -> Shape:
        return self.arrays[0].shape

    @property
    def dtype(self) -> np.dtype:
        return self.arrays[0].dtype

    def options(self) -> Hashable:
        return Sum

    def on(self, arrays: Iterator[U]) -> "Sum[U]":
        return Sum(list(arrays))


@dataclass(slots=True)
class Sort(Generic[T]):
    """For an index plan, on the host: the tuples' positions, grouped by row."""

    indices: Indices[T]
    dtype = INT64
    shape = (0,)  # the host decides

    @property
    def dims(self) -> Shape:
        return self.indices.into[: self.indices.depth]

    @property
    def arrays(self) -> tuple[T, ...]:
        return self.indices.arrays

    def options(self) -> Hashable:
        return Sort, self.indices.options(), self.indices.into

    def on(self, arrays: Iterator[U]) -> "Sort[U]":
        return Sort(self.indices.on(arrays))


@dataclass(slots=True)
class Map(Generic[T]):
    """One of the operations of `_reductions.elementwise`, on arrays that broadcast to `shape`."""

    operation: str
    arrays: list[T]
    shape: Shape

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(bool) if self.operation in MASKS else native(self.arrays[0].dtype)

    def options(self) -> Hashable:
        return Map, self.operation, self.shape

    def on(self, arrays: Iterator[U]) -> "Map[U]":
        return Map(self.operation, list(arrays), self.shape)


@dataclass(slots=True)
class Label(Generic[T]):
    """For indices in the form "offsets": each position's segment, or -1 if it has none."""

    indices: Indices[T]
    dtype = INT64

    @property
    def shape(self) -> Shape:
        return self.indices.outer

    @property
    def dims(self) -> Shape:
        return (self.indices.arrays[0].size - 1,)

    @property
    def arrays(self) -> tuple[T, ...]:
        return self.indices.arrays

    def options(self) -> Hashable:
        return Label, self.indices.options()

    def on(self, arrays: Iterator[U]) -> "Label[U]":
        return Label(self.indices.on(arrays))


@dataclass(slots=True)
class Nonzero(Generic[T]):
    """On a GPU: for each axis of a mask, the coordinates of its `count` true elements, in order."""

    mask: T  # as 0 and 1, of int64
    count: int
    dtype = INT64

    @property
    def shape(self) -> Shape:
        return self.mask.ndim, self.count

    @property
    def arrays(self) -> tuple[T, ...]:
        return (self.mask,)

    def options(self) -> Hashable:
        return Nonzero, self.count

    def on(self, arrays: Iterator[U]) -> "Nonzero[U]":
        return Nonzero(next(arrays), self.count)


@dataclass(slots=True)
class Several(Generic[T]):
    """Reductions of the same arrays, into new ones. The first of those is also `out`."""

    scatters: list[Scatter[T]]  # as a device's `sharing` groups them
    results: list[T]

    @property
    def indices(self) -> Indices[T]:
        return self.scatters[0].indices

    @property
    def shape(self) -> Shape:
        return self.results[0].shape

    @property
    def dims(self) -> Shape:
        return self.scatters[0].dims

    @property
    def dtype(self) -> np.dtype:
        return self.results[0].dtype

    @property
    def arrays(self) -> tuple[T, ...]:
        return *self.results, *self.scatters[0].arrays

    def options(self) -> Hashable:
        return Several, *[scatter.options() for scatter in self.scatters]

    def on(self, arrays: Iterator[U]) -> "Several[U]":
        results, inputs = [next(arrays) for _ in self.results], list(arrays)
        return Several([scatter.on(iter(inputs)) for scatter in self.scatters], results)


@dataclass(slots=True)
class Scan(Generic[T]):
    """For each slice of a reduction's updates, the result of its row so far; or else its `fill`.

    The reduction has whole updates, one indexed axis, and no sources or weights.
    """

    scatter: Scatter[T]

    @property
    def indices(self) -> Indices[T]:
        return self.scatter.indices

    @property
    def dims(self) -> Shape:
        return self.scatter.dims

    @property
    def shape(self) -> Shape:
        return self.scatter.slices

    @property
    def dtype(self) -> np.dtype:
        return self.scatter.dtype

    @property
    def arrays(self) -> tuple[T, ...]:
        return self.scatter.arrays

    def options(self) -> Hashable:
        return Scan, self.scatter.options()

    def on(self, arrays: Iterator[U]) -> "Scan[U]":
        return Scan(self.scatter.on(arrays))


@dataclass(slots=True)
class Softmax(Scan[T]):
    """Likewise, each slice's softmax within its segment. If the scatter has weights, it is the
    gradient, and they are `dy`. All are of one float dtype."""

    is_log: bool = False

    def options(self) -> Hashable:
        return Softmax, self.scatter.options(), self.is_log

    def on(self, arrays: Iterator[U]) -> "Softmax[U]":
        return Softmax(self.scatter.on(arrays), self.is_log)


@dataclass(slots=True)
class TiedSum(Generic[T]):
    """For each element of `own`, the sum of the `values` of its row's sources, where
    their `table` equals it. It counts the ties for an extreme, and hands back its gradient.

    The arrays are float32 or float64 and have rows alike. `values` may be one row for all.
    """

    own: T
    indices: Indices[T]  # 1-D positions
    table: T
    sources: Indices[T]  # likewise, of int64
    values: T

    @property
    def shape(self) -> Shape:
        return self.own.shape

    @property
    def dtype(self) -> np.dtype:
        return self.own.dtype

    @property
    def dims(self) -> Shape:
        return self.own.shape[:1]

    @property
    def arrays(self) -> tuple[T, ...]:
        return self.own, *self.indices.arrays, self.table, *self.sources.arrays, self.values

    def options(self) -> Hashable:
        return TiedSum, self.indices.options()

    def on(self, arrays: Iterator[U]) -> "TiedSum[U]":
        own, indices, table = next(arrays), self.indices.on(arrays), next(arrays)
        return TiedSum(own, indices, table, self.sources.on(arrays), next(arrays))


@dataclass(slots=True)
class Resume(Generic[T]):
    """On the host: a reduction whose updates arrive in instalments, and whose caller keeps the
    states. The scatter has contiguous updates of rank 2, and no axis, sources or weights.

    | Action | |
    |---|---|
    | "absorb" | Take its updates into `states`, which are also `out`. |
    | "merge" | Make one set of states from the several along the first axis of `states`. |
    | "finish" | Make the result. |
    """

    scatter: Scatter[T]
    states: T  # the bytes of a run for each row
    action: Literal["absorb", "merge", "finish"] = "absorb"

    @property
    def indices(self) -> Indices[T]:
        return self.scatter.indices

    @property
    def shape(self) -> Shape:
        return self.scatter.shape if self.action == "finish" else self.states.shape[-2:]

    @property
    def dtype(self) -> np.dtype:
        return self.scatter.dtype if self.action == "finish" else self.states.dtype

    @property
    def arrays(self) -> tuple[T, ...]:
        return *self.scatter.arrays, self.states

    def options(self) -> Hashable:
        return Resume, self.scatter.options(), self.action

    def on(self, arrays: Iterator[U]) -> "Resume[U]":
        return Resume(self.scatter.on(arrays), next(arrays), self.action)


Combining: TypeAlias = Scatter[T] | Several[T] | Scan[T] | TiedSum[T] | Resume[T]
Indexed: TypeAlias = Gather[T] | Dot[T] | Sort[T] | Label[T] | Combining[T]
Request: TypeAlias = Copy[T] | Mosaic[T] | Join[T] | Sum[T] | Map[T] | Nonzero[T] | Indexed[T]


def indices_of(request: Request[T]) -> Indices[T] | None:
    return getattr(request, "indices", None)


def _places(regions: tuple[Region[T], ...]) -> Hashable:
    return tuple([_hashable(subscript) for region in regions for subscript in region[1:]])


def _regions_on(regions: tuple[Region[T], ...], arrays: Iterator[U]) -> tuple[Region[U], ...]:
    return tuple([Region(next(arrays), taken, where) for _, taken, where in regions])


def _hashable(subscript: Subscript) -> Hashable:
    """Slices have no hash before Python 3.12."""
    if subscript is ALL:
        return ALL
    return tuple([(x.start, x.stop, x.step) if type(x) is slice else x for x in subscript])


def _bytes(fill: np.ndarray | None) -> bytes | None:
    return None if fill is None else fill.tobytes()
