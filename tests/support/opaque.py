"""A stand-in for a GPU, so that code meant for one is tested on any machine.

Its arrays offer only what the device interface promises, and NumPy cannot read them. The host's
kernels do the work.
"""

from dataclasses import replace

import numpy as np

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.device import Scatter
from numba_tfops._backends.strided import StridedDevice


class OpaqueArray:
    __cuda_array_interface__ = None

    def __init__(self, hidden):
        self.hidden = hidden
        for name in ("shape", "strides", "dtype", "ndim", "size", "itemsize"):
            setattr(self, name, getattr(hidden, name))

    def __getitem__(self, subscript):
        view = self.hidden[subscript]
        assert isinstance(view, np.ndarray), f"{subscript} gives a scalar"
        assert not view.size or np.may_share_memory(view, self.hidden), f"{subscript} copies"
        return OpaqueArray(view)

    def __array__(self, *args, **kwargs):
        raise TypeError("an opaque array was handed to NumPy")


def _revealed(value):
    if isinstance(value, Scatter):
        return replace(value, indices=value.indices.hidden, updates=value.updates.hidden, memo=None)
    if isinstance(value, list):
        return [_revealed(item) for item in value]
    if isinstance(value, np.ndarray):
        assert not value.ndim, "a host array reached a primitive"  # fills are 0-d host arrays
    return value.hidden if isinstance(value, OpaqueArray) else value


def _uploaded(value, name):
    if isinstance(value, np.ndarray) and value.ndim:
        assert name.startswith(("indices", "a constant")), f"a GPU would not upload {name}"
    return getattr(value, "hidden", value)


def _on_host(name, wrap=lambda result: result):
    return lambda self, *args: wrap(getattr(HOST, name)(*map(_revealed, args)))


class OpaqueDevice(StridedDevice):
    def __init__(self):
        self.most_downloaded = 0  # in elements, at one time

    def read(self, value, name):
        return OpaqueArray(HOST.read(_uploaded(value, name), name))

    def read_as(self, value, dtype, name):
        return OpaqueArray(HOST.read_as(_uploaded(value, name), dtype, name))

    def writable(self, value, name):
        return value

    def to_host(self, array):
        self.most_downloaded = max(self.most_downloaded, array.size)
        return array.hidden.copy()

    empty = _on_host("empty", OpaqueArray)
    overlaps = _on_host("overlaps")
    same_view = _on_host("same_view")
    copy = _on_host("copy")
    fill = _on_host("fill")
    sum = _on_host("sum")
    find_bad_index = _on_host("find_bad_index")
    find_zero_divisor = _on_host("find_zero_divisor")
    gather_rows = _on_host("gather_rows")
    scatter_rows = _on_host("scatter_rows")
    reduce_rows = _on_host("reduce_rows", lambda pair: (OpaqueArray(pair[0]), pair[1]))
