"""Facts about strided views, and the simplest loop nest that walks them."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol, Self, TypeVar

from .caches import cached_plan
from .types import Shape, Strides


class Axis(NamedTuple):
    """One loop of a copy: its trip count, and its step in bytes on either side."""

    size: int
    target: int
    source: int


class AxisLike(Protocol):
    """A NamedTuple like `Axis`: a trip count, followed by any number of steps."""

    @property
    def size(self) -> int: ...

    def __getitem__(self, fields: slice, /) -> tuple[int, ...]: ...

    def _replace(self, *, size: int) -> Self: ...


Loop = TypeVar("Loop", bound=AxisLike)


class Loops(NamedTuple):
    """A copy of `width` contiguous bytes inside nested loops, outermost first."""

    axes: tuple[Axis, ...]
    width: int
    target_start: int  # where the walk starts, in bytes from each array's first element
    source_start: int


def dense_strides(shape: Shape, itemsize: int) -> Strides:
    """The strides of a C-contiguous array."""
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= size
    return tuple(reversed(strides))


def is_dense(shape: Shape, strides: Strides, itemsize: int) -> bool:
    """Whether a view is C-contiguous."""
    steps = zip(shape, strides, dense_strides(shape, itemsize), strict=True)
    return 0 in shape or all(size == 1 or stride == dense for size, stride, dense in steps)


def extent(shape: Shape, strides: Strides, itemsize: int) -> tuple[int, int]:
    """The range of bytes that a view spans, relative to its first element."""
    if 0 in shape:
        return 0, 0
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + itemsize


@cached_plan
def may_self_overlap(shape: Shape, strides: Strides, itemsize: int) -> bool:
    """Whether two elements might share bytes.

    They cannot if each stride is at least the span of all the axes with smaller strides, as in
    any slice or transpose of a contiguous array.
    """
    if 0 in shape:
        return False
    span = itemsize
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride < span:
            return True
        span += (size - 1) * stride
    return False


def check_distinct_elements(shape: Shape, strides: Strides, itemsize: int, name: str) -> None:
    if may_self_overlap(shape, strides, itemsize):
        raise ValueError(
            f"{name} has elements that may overlap each other: shape {shape}, strides {strides}"
        )


def broadcasts(source: Shape, target: Shape) -> bool:
    return len(source) <= len(target) and all(
        size in (1, wanted) for size, wanted in zip(source[::-1], target[::-1], strict=False)
    )


def broadcast_strides(shape: Shape, strides: Strides, rank: int) -> Strides:
    """Strides under which a view repeats along its missing and size-1 axes."""
    kept = (0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
    return (0,) * (rank - len(shape)) + tuple(kept)


def merged(axes: Iterable[Loop]) -> list[Loop]:
    """The same walk, without size-1 axes and with neighbours joined where they line up."""
    result: list[Loop] = []
    for axis in axes:
        if axis.size == 1:
            continue
        if result and result[-1][1:] == tuple([axis.size * step for step in axis[1:]]):
            axis = axis._replace(size=axis.size * result.pop().size)
        result.append(axis)
    return result


def folded(axes: Iterable[Axis], itemsize: int) -> tuple[tuple[Axis, ...], int]:
    """Merge `axes`, and take a last one that is contiguous on both sides as one wide element."""
    result = merged(axes)
    if result and result[-1].target == result[-1].source == itemsize:
        itemsize *= result.pop().size
    return tuple(result), itemsize


def copy_loops(shape: Shape, target: Strides, source: Strides, itemsize: int) -> Loops:
    """The fewest loops that copy between two non-empty views, in the target's address order."""
    axes = []
    target_start = source_start = 0
    for axis in map(Axis, shape, target, source):
        if axis.target < 0:
            target_start += (axis.size - 1) * axis.target
            source_start += (axis.size - 1) * axis.source
            axis = Axis(size=axis.size, target=-axis.target, source=-axis.source)
        axes.append(axis)
    axes.sort(key=lambda axis: -axis.target)
    outer, width = folded(axes, itemsize)
    return Loops(axes=outer, width=width, target_start=target_start, source_start=source_start)


def unravel(position: int, shape: Shape) -> list[int]:
    """The coordinates of a position in C order."""
    coordinates = []
    for size in reversed(shape):
        position, coordinate = divmod(position, size)
        coordinates.append(coordinate)
    return coordinates[::-1]
