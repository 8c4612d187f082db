"""What an op asks of a back end, once shapes and dtypes are checked. Index values are not yet.

A request gives its result's `shape` and `dtype`, and the `arrays` that it reads. `options()` is
everything else that the work depends on, and `on` makes the same request of other arrays.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from numba_tfops._core.combiners import Combiner
from numba_tfops._core.dtypes import INT64
from numba_tfops._core.indexing import STRICT, GatherLayout, Policy
from numba_tfops._core.types import ALL, Array, Shape, Subscript, T

U = TypeVar("U", bound=Array)
Form = Literal["tuples", "positions", "axes"]


class Region(NamedTuple, Generic[T]):
    """`result[where] = source[taken]`, which broadcasts."""

    source: T
    taken: Subscript = ALL
    where: Subscript = ALL


@dataclass(slots=True)
class Copy(Generic[T]):
    """Regions, written in order. What none covers becomes zero if `zeros`, and is else left."""

    shape: Shape
    dtype: np.dtype
    regions: tuple[Region[T], ...] = ()
    zeros: bool = False

    @staticmethod
    def of(source: U, taken: Subscript = ALL, shape: Shape | None = None) -> "Copy[U]":
        """`source[taken]`, broadcast to `shape` if that is given."""
        shape = source[taken].shape if shape is None else shape
        return Copy(shape, source.dtype, (Region(source, taken),))

    @property
    def arrays(self) -> list[T]:
        return [region.source for region in self.regions]

    def options(self) -> Hashable:
        subscripts = [_hashable(subscript) for region in self.regions for subscript in region[1:]]
        return Copy, self.shape, self.dtype, self.zeros, *subscripts

    def on(self, arrays: Iterator[U]) -> "Copy[U]":
        regions = [Region(next(arrays), taken, where) for _, taken, where in self.regions]
        return Copy(self.shape, self.dtype, tuple(regions), self.zeros)


@dataclass(slots=True)
class Indices(Generic[T]):
    """An index tuple of `depth` components for each position in the shape `outer`.

    "tuples" are one array whose last axis holds the components, and "positions" one array of
    single components. "axes" are an array for each component, of one dtype, which broadcast.
    """

    arrays: tuple[T, ...]
    form: Form
    outer: Shape
    depth: int
    policy: Policy
    into: Shape  # the shape that an error says they do not index
    # From an index plan, for a scatter: they are known to pass `policy` and never change, so a
    # device may keep here, under a key of its own, whatever it derives from them.
    memo: dict[Any, Any] | None = None

    @staticmethod
    def of(array: U, policy: Policy, into: Shape, form: Form = "tuples") -> "Indices[U]":
        if form == "positions":
            return Indices((array,), form, array.shape, 1, policy, into)
        return Indices((array,), form, array.shape[:-1], array.shape[-1], policy, into)

    @staticmethod
    def whole(outer: Shape, into: Shape) -> "Indices[Any]":
        """Tuples with no components, so that each names all of the target."""
        return Indices((), "axes", outer, 0, STRICT, into)

    @property
    def shape(self) -> Shape:
        """That of the tuples as one array."""
        return *self.outer, self.depth

    @property
    def count(self) -> int:
        return prod(self.outer)

    def components(self) -> tuple[T, ...]:
        """An array for each component. They broadcast to `outer`."""
        if self.form == "tuples":
            return tuple(self.arrays[0][..., axis] for axis in range(self.depth))
        return self.arrays

    def options(self) -> Hashable:
        return self.form, self.outer, self.policy, self.memo is None

    def on(self, arrays: Iterator[U]) -> "Indices[U]":
        taken = tuple([next(arrays) for _ in self.arrays])
        memo: Any = None if self.memo is None else {}  # a prepared call must keep no plan alive
        return Indices(taken, self.form, self.outer, self.depth, self.policy, self.into, memo)


@dataclass(slots=True)
class Gather(Generic[T]):
    params: T
    indices: Indices[T]
    layout: GatherLayout
    fill: np.ndarray | None = None  # 0-d, on the host, of the result's dtype; None for its zero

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

    It works in place if `base` is also the `out` that it is run with.
    """

    combiner: Combiner
    shape: Shape
    indices: Indices[T]
    updates: T  # a scalar, or of full rank with 1s where they repeat; of `base`'s dtype
    base: T | None = None
    fill: np.ndarray | None = None  # as a gather's
    deterministic: bool = True

    @property
    def dtype(self) -> np.dtype:
        return INT64 if self.combiner.finish == "position" else self.updates.dtype

    @property
    def dims(self) -> Shape:
        """The indexed axes."""
        return self.shape[: self.indices.depth]

    @property
    def row(self) -> Shape:
        return self.shape[self.indices.depth :]

    @property
    def arrays(self) -> tuple[T, ...]:
        arrays = *self.indices.arrays, self.updates
        return arrays if self.base is None else (*arrays, self.base)

    def options(self) -> Hashable:
        rules = self.combiner.name, self.base is None, _bytes(self.fill), bool(self.deterministic)
        return Scatter, self.shape, self.indices.options(), rules

    def on(self, arrays: Iterator[U]) -> "Scatter[U]":
        indices, updates = self.indices.on(arrays), next(arrays)
        base = None if self.base is None else next(arrays)
        return Scatter(
            self.combiner, self.shape, indices, updates, base, self.fill, self.deterministic
        )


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
    """For an index plan, on the host: each tuple's (row, position), by row and then position."""

    indices: Indices[T]
    dtype = INT64

    @property
    def shape(self) -> Shape:
        return self.indices.count, 2

    @property
    def arrays(self) -> tuple[T, ...]:
        return self.indices.arrays

    def options(self) -> Hashable:
        return Sort, self.indices.options(), self.indices.into

    def on(self, arrays: Iterator[U]) -> "Sort[U]":
        return Sort(self.indices.on(arrays))


Request: TypeAlias = Copy[T] | Gather[T] | Scatter[T] | Sum[T] | Sort[T]


def _hashable(subscript: Subscript) -> Hashable:
    """Slices have no hash before Python 3.12."""
    if subscript is ALL:
        return ALL
    return tuple([(x.start, x.stop, x.step) if type(x) is slice else x for x in subscript])


def _bytes(fill: np.ndarray | None) -> bytes | None:
    return None if fill is None else fill.tobytes()
