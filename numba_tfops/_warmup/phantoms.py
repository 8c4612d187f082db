"""Arrays with a layout and an address, but no memory."""

from itertools import count
from types import SimpleNamespace
from typing import Any

import numpy as np

from numba_tfops._core.arguments import check_allocatable, show
from numba_tfops._core.types import Shape, Strides
from numba_tfops._core.views import dense_strides, extent

MAX_SPAN = 1 << 44  # 16 TiB
# Each stretch of memory is a slot of addresses that no system maps, so a stray access cannot
# damage anything. A slot comes round again only after far more arrays than one call has.
_FIRST_ADDRESS, _SLOT, _SLOTS = 1 << 55, 4 * MAX_SPAN, 1 << 16
_slots = count()


class Phantom(np.ndarray):
    """Does without data in the places where the host device lets NumPy move it."""

    __array_ufunc__ = None  # type: ignore[assignment]  # arithmetic raises instead of reading

    def __repr__(self) -> str:
        return f"<array of shape {self.shape}>"

    __str__ = __repr__

    def __setitem__(self, where: Any, value: Any) -> None:
        """There is nowhere to write."""

    def tobytes(self, order: Any = "C") -> bytes:
        """Only ever asked of a single item."""
        return bytes(self.itemsize)

    def copy(self, order: Any = "C") -> Any:
        return self.astype(self.dtype, order)

    def astype(self, dtype: Any, order: Any = "K", *, copy: bool = True) -> Any:  # type: ignore[override]
        dtype = np.empty(0, self.dtype).astype(dtype).dtype  # settles an open length or unit
        axes = list(range(self.ndim))
        if order == "K":
            axes.sort(key=lambda axis: -abs(self.strides[axis]))
        return phantom(tuple(self.shape[axis] for axis in axes), dtype).transpose(np.argsort(axes))


def new_memory() -> int:
    """An aligned address with room for `MAX_SPAN` bytes on either side."""
    return _FIRST_ADDRESS + next(_slots) % _SLOTS * _SLOT + MAX_SPAN


def phantom(
    shape: Shape, dtype: np.dtype, strides: Strides | None = None, address: int | None = None
) -> Phantom:
    """By default, it is C-contiguous and overlaps no other."""
    check_allocatable(shape, dtype.itemsize)
    if dtype.hasobject or not dtype.itemsize:  # no kernel sees these, and NumPy would follow them
        return np.broadcast_to(np.zeros((), dtype), shape).view(Phantom)
    strides = dense_strides(shape, dtype.itemsize) if strides is None else strides
    if len(strides) != len(shape):
        raise ValueError(f"strides {show(strides)} do not match shape {show(shape)}")
    low, high = extent(shape, strides, dtype.itemsize)
    if high - low > MAX_SPAN:
        raise ValueError(f"an array of shape {show(shape)} would span {high - low} bytes")
    interface = {
        "version": 3,
        "shape": shape,
        "strides": strides,
        "typestr": f"|V{dtype.itemsize}",
        "data": (new_memory() if address is None else address, False),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype, Phantom)
