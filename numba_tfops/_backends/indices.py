"""Where values go: the one form in which a request holds its indices."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Generic, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from numba_tfops._core.dtypes import INT64
from numba_tfops._core.indexing import IGNORE, STRICT, Policy
from numba_tfops._core.types import Array, Shape, T

U = TypeVar("U", bound=Array)
Form = Literal["tuples", "positions", "axes", "offsets"]
Memo: TypeAlias = dict[Hashable, object]


class Coordinate(NamedTuple):
    """A component that is never stored: each position's own place along an axis."""

    axis: int | None  # None for a component that is always 0


@dataclass(slots=True)
class Indices(Generic[T]):
    """An index tuple of `depth` components for each position in the shape `outer`.

    | Form | `arrays` |
    |---|---|
    | "tuples" | One, whose last axis holds the components |
    | "positions" | One, of single components |
    | "axes" | One for each component that is stored. They have one dtype, and broadcast. |
    | "offsets" | One, of where each segment starts and the last one ends. A position's component is
                  the number of its segment, and those outside every segment are dropped. |

    Engines take two views of any form: the tuples in the order of their positions, and the
    *segments*, which are the positions grouped by the row that they name.
    """

    arrays: tuple[T, ...]
    form: Form
    outer: Shape
    depth: int
    policy: Policy
    into: Shape  # the shape that an error says they do not index
    # From an index plan, for a scatter: they are known to pass `policy` and never change, so a
    # device may keep here, under a key of its own, whatever it derives from them.
    memo: Memo | None = None
    name: str = "indices"  # the argument's
    implied: tuple[Coordinate | None, ...] = ()  # for each component, unless all are stored
    margins: tuple[int, int] = (0, 0)  # the argument's axes of size 1 before and after `outer`

    @staticmethod
    def of(array: U, policy: Policy, into: Shape, form: Form = "tuples") -> "Indices[U]":
        if form == "positions":
            return Indices((array,), form, array.shape, 1, policy, into)
        return Indices((array,), form, array.shape[:-1], array.shape[-1], policy, into)

    @staticmethod
    def per_axis(
        components: Sequence[U | Coordinate], outer: Shape, policy: Policy, into: Shape
    ) -> "Indices[U]":
        stored = tuple([x for x in components if not isinstance(x, Coordinate)])
        indices = Indices(stored, "axes", outer, len(components), policy, into)
        if len(stored) < len(components):
            indices.implied = tuple(x if isinstance(x, Coordinate) else None for x in components)
        return indices

    @staticmethod
    def whole(outer: Shape, into: Shape) -> "Indices[U]":
        """Tuples with no components, so that each names all of the target."""
        return Indices.per_axis((), outer, STRICT, into)

    @staticmethod
    def of_offsets(offsets: U, length: int, into: Shape) -> "Indices[U]":
        return Indices((offsets,), "offsets", (length,), 1, IGNORE, into, name="offsets")

    @property
    def shape(self) -> Shape:
        """That of the tuples as one array."""
        return *self.outer, self.depth

    @property
    def count(self) -> int:
        return prod(self.outer)

    @property
    def are_stored(self) -> bool:
        """Whether `arrays` hold every component."""
        return self.form != "offsets" and not self.implied

    @property
    def coordinate_axes(self) -> set[int]:
        """The axes of `outer` along which no two positions name the same row."""
        return {x.axis for x in self.implied if x and x.axis is not None}

    @property
    def most_per_row(self) -> int:
        """The most positions that can name one row."""
        axes = self.coordinate_axes
        return prod(size for axis, size in enumerate(self.outer) if axis not in axes)

    def needs_check(self, dims: Shape) -> bool:
        """Whether any could be refused as an index into `dims`."""
        return self.memo is None and self.policy.can_refuse(dims)

    def places(self, coordinate: Coordinate) -> np.ndarray:
        """An implied component, written out on the host. It broadcasts to `outer`."""
        if coordinate.axis is None:
            return np.zeros((), INT64)
        trailing = (None,) * (len(self.outer) - coordinate.axis - 1)
        return np.arange(self.outer[coordinate.axis], dtype=INT64)[(..., *trailing)]

    def components(self) -> tuple[T, ...]:
        """An array for each stored component. They broadcast to `outer`."""
        if self.form == "tuples":
            return tuple(self.arrays[0][..., axis] for axis in range(self.depth))
        return self.arrays

    def cut(self, part: slice) -> "Indices[T]":
        """Some of the positions, along their first axis, of indices that `are_stored`."""
        arrays = tuple(cut(array, len(self.outer), part) for array in self.arrays)
        outer = len(range(self.outer[0])[part]), *self.outer[1:]
        return replace(self, arrays=arrays, outer=outer, memo=None)

    def options(self) -> Hashable:
        return self.form, self.outer, self.policy, self.memo is None, self.implied

    def on(self, arrays: Iterator[U]) -> "Indices[U]":
        taken = tuple([next(arrays) for _ in self.arrays])
        memo = self.memo
        if memo is not None and taken[0] is not self.arrays[0]:
            memo = {}  # a prepared call must keep no plan alive
        facts = self.form, self.outer, self.depth, self.policy, self.into
        return Indices(taken, *facts, memo, self.name, self.implied, self.margins)


def cut(array: U, rank: int, part: slice) -> U:
    """A part of the first of `rank` axes, to which `array` broadcasts."""
    return array[part] if array.ndim >= rank and array.shape[0] > 1 else array
