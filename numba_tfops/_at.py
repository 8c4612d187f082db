"""`ufunc.at`, as an in-place scatter on a view. NumPy's rules for indices and dtypes are here."""

import operator
from typing import NamedTuple

import numpy as np

from ._api import PUBLIC
from ._backends.cpu.device import HOST, Host
from ._backends.dispatch import in_memory, select
from ._backends.requests import Nonzero, indexed_first, with_rank
from ._backends.strided import StridedDevice
from ._core.arguments import show
from ._core.arrays import is_python_value
from ._core.dtypes import INT64
from ._core.indexing import bad_index, common_shape
from ._core.strides import broadcasts
from ._core.types import ArrayLike, Shape, Strided, SubscriptItem
from ._ops.entries import outside_graphs
from ._ops.table import OPS
from ._reductions.record import element_or_time

# For each ufunc, its scatter, and the kinds of dtype for which that has NumPy's bits.
_SCATTERS: dict[np.ufunc, tuple[str, str]] = {
    np.add: ("scatter_nd_add", "biufc"),
    np.subtract: ("scatter_nd_sub", "iufc"),
    np.multiply: ("scatter_nd_mul", "biuf"),
    np.divide: ("scatter_nd_div", "f"),
    np.minimum: ("scatter_nd_min", "biufMm"),
    np.maximum: ("scatter_nd_max", "biufMm"),
}
_SELECTING = (np.minimum, np.maximum)
_WRAPPING = (np.add, np.subtract, np.multiply)  # whose low bits follow from the operands' low bits


@outside_graphs
def at(ufunc: np.ufunc, a: ArrayLike, indices: ArrayLike, b: ArrayLike = None) -> None:
    """Do `ufunc.at(a, indices, b)`, with the same result, for any index that NumPy takes.

    >>> import numpy as np
    >>> grid = np.zeros((2, 3))
    >>> at(np.add, grid, np.s_[:, [0, -1, 0]], [1, 2, 4])
    >>> grid
    array([[5., 0., 2.],
           [5., 0., 2.]])
    """
    if not isinstance(ufunc, np.ufunc):
        raise TypeError(f"ufunc must be a NumPy ufunc such as np.add, got {show(ufunc)}")
    items = indices if isinstance(indices, tuple) else (indices,)
    if type(a) is np.ndarray and {*map(type, items)} == {np.ndarray}:
        # The usual call needs no view. Whatever the scatter refuses is read properly below.
        is_plain = type(b) in (np.ndarray, int, float)
        if is_plain and (values := _operand(HOST, ufunc, a.dtype, b)) is not None:
            try:
                PUBLIC[_SCATTERS[ufunc][0]](a, items, values, wrap_negative=True)
                return None
            except (IndexError, TypeError, ValueError):
                pass
    if isinstance(a, np.ndarray) and type(a) not in (np.ndarray, np.memmap):
        return _by_numpy(ufunc, a, indices, b)  # a subclass has rules of its own
    device = in_memory(select(a, b, *items), "a must be in memory to be changed in place")
    target = device.writable(a, "a")
    values = _operand(device, ufunc, target.dtype, b)
    if values is not None:
        _scatter(device, _SCATTERS[ufunc][0], target, items, values)
    elif isinstance(device, Host):
        arrays = tuple(device.read(x, "indices") if hasattr(x, "shape") else x for x in items)
        operand = b if is_python_value(b) or b is None else device.read(b, "b")
        _by_numpy(ufunc, target, arrays, operand)
    else:
        given = getattr(b, "dtype", type(b).__name__)
        raise TypeError(f"a GPU cannot {ufunc.__name__} b of {given} to a of dtype {target.dtype}")
    device.deliver(target, a)


def _by_numpy(ufunc: np.ufunc, a: ArrayLike, indices: ArrayLike, b: ArrayLike) -> None:
    if b is None:  # NumPy would take None for an operand
        ufunc.at(a, indices)
    else:
        ufunc.at(a, indices, b)


def _operand(
    device: StridedDevice[ArrayLike], ufunc: np.ufunc, dtype: np.dtype, b: ArrayLike
) -> Strided | None:
    """`b` in `dtype`, if a scatter of that has NumPy's bits. NumPy computes in the wider dtype."""
    if b is None or ufunc not in _SCATTERS or dtype.kind not in _SCATTERS[ufunc][1]:
        return None
    # No kernel has long doubles, and a scatter rounds halves only at the end.
    if not element_or_time(dtype) or (dtype.char == "e" and ufunc not in _SELECTING):
        return None
    values: Strided = np.asarray(b) if is_python_value(b) else device.read(b, "b")
    if values.dtype == dtype:
        return values
    if dtype.kind in "Mm" or values.dtype.kind not in "biufc":
        return None
    wide = np.promote_types(values.dtype, dtype)
    if wide.char == dtype.char:
        return device.read_as(values, dtype, "b")
    is_alike = wide.kind == dtype.kind or {wide.kind, dtype.kind} == {"i", "u"}
    if not isinstance(values, np.ndarray) or not is_alike:
        return None
    with np.errstate(all="ignore"):
        if dtype.kind in "iu" and ufunc in _WRAPPING:
            return values.astype(dtype)
        if dtype.kind == "f" and ufunc in _SELECTING:  # rounding keeps the order
            return values.astype(dtype)
        # Rounding to float64 and then to float32 is the same as rounding once.
        is_single = values.size == 1 and wide in (np.float64, np.complex128)
        return values.astype(dtype) if is_single and values.astype(dtype) == values else None


class _Index(NamedTuple):
    """A NumPy index, as a view and then an array for some of the view's axes."""

    view: tuple[SubscriptItem, ...]
    arrays: dict[int, Strided]  # by their axes
    place: int  # of their common axes, among those of what is picked


def _scatter(
    device: StridedDevice[Strided],
    name: str,
    target: Strided,
    items: tuple[ArrayLike, ...],
    values: Strided,
) -> None:
    subscript, by_axis, place = _parsed(device, items, target.shape)
    view, arrays = target[subscript], tuple(by_axis.values())
    view = view.transpose([*by_axis, *(axis for axis in range(view.ndim) if axis not in by_axis)])
    try:
        outer, row = common_shape([array.shape for array in arrays]), view.shape[len(arrays) :]
    except ValueError as error:
        raise IndexError(str(error)) from None
    picked = (*row[:place], *outer, *row[place:])
    if not broadcasts(values.shape, picked):
        raise ValueError(f"b of shape {values.shape} does not broadcast to shape {picked}")
    updates = indexed_first(with_rank(values, len(picked)), place, len(outer))
    # A single array goes as positions, so that an error quotes a number and not a list.
    indices = arrays[0] if len(arrays) == len(outer) == 1 else arrays
    if isinstance(device, Host):
        PUBLIC[name](view, indices, updates, wrap_negative=True)
    else:
        OPS[name].perform(device, (view, indices, updates), {"wrap_negative": True})


def _parsed(device: StridedDevice[Strided], items: tuple[ArrayLike, ...], shape: Shape) -> _Index:
    read = [_item(device, item) for item in items]
    spare = len(shape) - sum(map(_axes_taken, read))
    if spare < 0 or sum(item is ... for item in read) > 1:
        raise IndexError(f"indices = {show(items)} has too many entries for shape {shape}")
    view: list[SubscriptItem] = []
    arrays: dict[int, Strided] = {}
    axis, numbers = 0, []  # of the items that are arrays or integers
    for number, item in enumerate(read):
        if item is ...:
            view, axis = view + [slice(None)] * spare, axis + spare
            continue
        taken = _axes_taken(item)
        if item is None or isinstance(item, slice):
            view.append(item)
        else:
            numbers.append(number)
            for array in _positions(device, item, shape[axis : axis + taken], number, shape):
                arrays[len(view)] = array
                view.append(slice(None) if taken else None)
        axis += taken
    if not arrays:  # one index, into a new axis
        return _Index((None, *view, ...), {0: np.zeros((), np.intp)}, 0)
    # NumPy leaves the arrays' axes in their place unless another item lies between two arrays.
    are_adjacent = numbers[-1] - numbers[0] < len(numbers)
    return _Index((*view, ...), arrays, min(arrays) if are_adjacent else 0)


def _item(device: StridedDevice[Strided], item: ArrayLike) -> ArrayLike:
    """A slice, None, an ellipsis, or an array of integers or bools."""
    if item is None or item is ... or isinstance(item, slice):
        return item
    if hasattr(item, "shape") and not isinstance(item, np.generic):
        array = (HOST if type(item) is np.ndarray else device).read(item, "indices")
    else:
        is_integer = hasattr(item, "__index__") and not isinstance(item, bool | np.bool_)
        array = np.asarray(operator.index(item) if is_integer else item)
        array = array if array.size else array.astype(np.intp)
    if array.dtype.kind not in "biu":
        raise IndexError(
            f"indices must hold integers, bools, slices, None or ..., got dtype {array.dtype}"
        )
    return array


def _axes_taken(item: ArrayLike) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if not isinstance(item, slice) and item.dtype == bool else 1


def _positions(
    device: StridedDevice[Strided], item: Strided, covered: Shape, number: int, shape: Shape
) -> tuple[Strided, ...]:
    """An array for each axis that `item` covers. A single bool makes an axis of its own."""
    if item.dtype != bool:
        # NumPy checks a single integer even if nothing is picked.
        is_single = isinstance(item, np.ndarray) and not item.ndim
        if is_single and not -covered[0] <= (index := np.asarray(item).item()) < covered[0]:
            raise bad_index([number], index, shape)
        return (item,)
    if item.shape != covered:
        raise IndexError(
            f"indices[{number}] is a mask of shape {item.shape}, for axes of sizes {covered}"
        )
    mask: ArrayLike = item if item.size else np.zeros(item.shape, bool)
    if isinstance(mask, np.ndarray):
        return np.nonzero(np.atleast_1d(mask))
    ones = with_rank(device.read_as(item, INT64, "indices"), max(item.ndim, 1))
    found = device.run(Nonzero(ones, device.extreme("add", ones)))
    return tuple(found[axis] for axis in range(ones.ndim))
