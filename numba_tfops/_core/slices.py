"""Turn TensorFlow's slice arguments into a Python subscript."""

from functools import lru_cache
from typing import NamedTuple

from .arguments import MAX_RANK, axes_of, integer, integers, show
from .caches import CACHE_SIZE, cached_plan
from .types import ArrayLike, Scalar, Shape, Subscript, SubscriptItem

_PLAIN = (list, tuple)


class Masks(NamedTuple):
    begin_mask: int
    end_mask: int
    ellipsis_mask: int
    new_axis_mask: int
    shrink_axis_mask: int


class Slice(NamedTuple):
    subscript: Subscript  # holds an ellipsis, so that it gives an array and never a scalar
    shape: Shape


def plan_slice(
    shape: Shape, begin: ArrayLike, end: ArrayLike, strides: ArrayLike, masks: tuple[Scalar, ...]
) -> Slice:
    """The slice that these arguments take from an array of `shape`."""
    steps = () if strides is None else strides
    if type(begin) in _PLAIN and type(end) in _PLAIN and type(steps) in _PLAIN:
        with_strides = strides is not None
        try:
            if len(begin) == len(end) <= MAX_RANK and len(steps) == len(begin) * with_strides:
                plan = _plan_numbers(shape, with_strides, *masks, *begin, *end, *steps)
                if plan is not None:
                    return plan
        except TypeError:  # an entry that cannot be hashed
            pass
    masks = tuple(map(integer, masks, Masks._fields))
    if strides is not None:
        strides = integers(strides, "strides")
    return _plan(shape, integers(begin, "begin"), integers(end, "end"), strides, masks)


@lru_cache(CACHE_SIZE, typed=True)
def _plan_numbers(shape: Shape, with_strides: bool, *numbers: Scalar) -> Slice | None:
    """The slice if every number is a Python int, and otherwise None.

    The cache's keys include the types, so a hit needs no checks.
    """
    if any(type(number) is not int for number in numbers):
        return None
    masks, entries = numbers[: len(Masks._fields)], numbers[len(Masks._fields) :]
    count = len(entries) // (2 + with_strides)
    strides = entries[2 * count :] if with_strides else None
    return _plan(shape, entries[:count], entries[count : 2 * count], strides, masks)


@cached_plan
def _plan(
    shape: Shape, begin: Shape, end: Shape, strides: Shape | None, masks: tuple[int, ...]
) -> Slice:
    items = slice_items(
        begin, end, (1,) * len(begin) if strides is None else strides, Masks(*masks)
    )
    consumed = sum(item is not None and item is not ... for item in items)
    if consumed > len(shape):
        raise ValueError(
            f"begin {show(list(begin))} slices {consumed} dimensions, "
            f"but shape {shape} has only {len(shape)}"
        )
    subscript: list[SubscriptItem] = []
    sizes: list[int] = []
    axis = 0
    for entry, item in enumerate(items):
        if item is ...:
            skipped = len(shape) - consumed
            sizes += shape[axis : axis + skipped]
            axis += skipped
        elif item is None:
            sizes.append(1)
        elif isinstance(item, slice):
            taken = range(shape[axis])[item]
            item = clamped(taken)
            sizes.append(len(taken))
            axis += 1
        elif -shape[axis] <= item < shape[axis]:
            axis += 1
        else:
            raise IndexError(
                f"begin[{entry}] = {show(item)} is out of range for axis {axis} of shape {shape}"
            )
        subscript.append(item)
    if len(sizes) > MAX_RANK:
        raise ValueError(f"new_axis_mask {masks[3]} makes more than {MAX_RANK} axes")
    return Slice(tuple(subscript), tuple(sizes))


def slice_items(begin: Shape, end: Shape, strides: Shape, masks: Masks) -> list[SubscriptItem]:
    """One subscript item per entry, with exactly one ellipsis among them."""
    if not len(begin) == len(end) == len(strides):
        raise ValueError(
            "begin, end and strides must have one length, got "
            f"{show(list(begin))}, {show(list(end))} and {show(list(strides))}"
        )
    items = [_item(entry, begin, end, strides, masks) for entry in range(len(begin))]
    if items.count(...) > 1:
        raise ValueError(f"ellipsis_mask {show(masks.ellipsis_mask)} marks more than one entry")
    return items if ... in items else [*items, ...]


def _item(entry: int, begin: Shape, end: Shape, strides: Shape, masks: Masks) -> SubscriptItem:
    no_begin, no_end, ellipsis, new_axis, shrink = (mask & 1 << entry for mask in masks)
    stride = strides[entry]
    if ellipsis:
        return ...
    if new_axis:
        return None
    if stride == 0:
        raise ValueError(f"strides[{entry}] must not be 0, got strides {show(list(strides))}")
    if not shrink:
        return slice(None if no_begin else begin[entry], None if no_end else end[entry], stride)
    if stride < 0:
        raise ValueError(
            f"strides[{entry}] = {show(stride)} must be positive where shrink_axis_mask is set"
        )
    return begin[entry]


def clamped(taken: range) -> slice:
    """`taken` as a slice whose numbers are small, so that no stride overflows."""
    if not taken:
        return slice(0, 0, 1)
    step = taken.step if len(taken) > 1 else 1
    stop = taken[-1] + (1 if step > 0 else -1)
    return slice(taken[0], stop if stop >= 0 else None, step)


def reversal(axis: object, rank: int) -> Subscript:
    """The subscript that reverses the axes that the argument `axis` names."""
    axes = axes_of(axis, rank)
    return *[slice(None, None, -1 if at in axes else None) for at in range(rank)], ...
