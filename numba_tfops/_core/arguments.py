"""Read integers, shapes and axes from what the caller passed."""

import reprlib
from math import prod
from operator import index

import numpy as np

from .types import ArrayLike, Shape

MAX_RANK = 64  # NumPy's
MAX_BYTES = 2**63 - 1

_brief = reprlib.Repr()
_brief.maxlist = _brief.maxtuple = 12
_brief.maxother = _brief.maxstring = 80


def show(value: object) -> str:
    """`value` for an error message, cut short if it is long."""
    try:
        return _brief.repr(value)
    except ValueError:  # an integer with more digits than Python will print
        return f"a huge {type(value).__name__}"


def integer(value: object, name: str) -> int:
    try:
        return index(value if type(value) is int else _readable(value))
    except (TypeError, AttributeError):  # TensorFlow raises the second for a bool tensor
        raise TypeError(f"{name} must be an integer, got {show(value)}") from None


def flag(value: object, name: str) -> bool:
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise TypeError(f"{name} must be True or False, got {show(value)}")
    return bool(value)


def integers(values: ArrayLike, name: str) -> tuple[int, ...]:
    """A short sequence of integers, with about one entry per axis."""
    try:
        if type(values) not in (list, tuple):
            if isinstance(values, str | bytes | set | dict):
                raise TypeError
            values = _readable(values)
        # A slice spec may hold a new axis as well as an entry for each dimension.
        if len(values) <= 2 * MAX_RANK + 1:
            return tuple(index(x if type(x) is int else _readable(x)) for x in values)
    except (TypeError, AttributeError):
        raise TypeError(f"{name} must be a sequence of integers, got {show(values)}") from None
    except OverflowError:
        pass
    raise ValueError(f"{name} has more entries than any array has axes: {show(values)}")


def integers_of(value: object, name: str) -> tuple[int, ...]:
    """An integer, or a short sequence of them."""
    if type(value) not in (list, tuple) and _is_scalar(value):
        return (integer(value, name),)
    return integers(value, name)


def shape_of(value: object, name: str = "shape") -> Shape:
    shape = integers_of(value, name)
    for size in shape:
        if size < 0:
            raise ValueError(f"{name} must not hold a negative size, got {show(value)}")
    return shape


def check_allocatable(shape: Shape, itemsize: int) -> None:
    """Refuse a shape that no array can have, even one that is empty along another axis."""
    if len(shape) > MAX_RANK:
        raise ValueError(f"shape {show(shape)} has {len(shape)} axes; the limit is {MAX_RANK}")
    if prod(filter(None, shape)) * max(itemsize, 1) > MAX_BYTES:
        raise ValueError(f"shape {show(shape)} is too large to allocate")


def axis_of(value: object, rank: int, name: str = "axis") -> int:
    axis = integer(value, name)
    if not -rank <= axis < rank:
        raise ValueError(f"{name} {show(axis)} is out of range for an array of rank {rank}")
    return axis % rank


def axes_of(value: object, rank: int) -> list[int]:
    """The axes named by an integer, a list of integers, or one bool per dimension."""
    if type(value) is int:
        return [axis_of(value, rank)]
    if hasattr(value, "tolist"):
        value = value.tolist()
    elif hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        flags = [isinstance(entry, bool | np.bool_) for entry in value[: MAX_RANK + 1]]
        if any(flags):
            if not all(flags):
                raise TypeError(f"axis must not mix bools and integers, got {show(value)}")
            if len(value) != rank:
                raise ValueError(f"axis {show(value)} must hold {rank} bools, one per dimension")
            return [axis for axis, flag in enumerate(value) if flag]
    elif isinstance(value, bool):
        raise TypeError(f"axis must be an integer or a list, got {value}")
    elif _is_scalar(value):
        return [axis_of(value, rank)]
    axes = [axis_of(entry, rank) for entry in integers(value, "axis")]
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis {show(value)} names an axis more than once")
    return axes


def _readable(value: object) -> ArrayLike:
    """`value`, as an ndarray if it lacks both `__len__` and `__index__`, like a `tf.Variable`."""
    plain = hasattr(value, "__len__") or hasattr(value, "__index__")
    return value if plain or not hasattr(value, "__array__") else np.asarray(value)


def _is_scalar(value: object) -> bool:
    value = _readable(value)
    return not hasattr(value, "__len__") or getattr(value, "ndim", None) == 0
