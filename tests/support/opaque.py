"""A stand-in for a GPU, so that code meant for one is tested on any machine.

Its arrays offer only what the device interface promises, and NumPy cannot read them. The host's
kernels do the work.
"""

import numpy as np

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.strided import StridedDevice


class OpaqueArray:
    __cuda_array_interface__ = {}  # noqa: RUF012

    def __init__(self, hidden):
        self.hidden = hidden
        for name in ("shape", "strides", "dtype", "ndim", "size", "itemsize"):
            setattr(self, name, getattr(hidden, name))

    def __getitem__(self, subscript):
        view = self.hidden[subscript]
        assert isinstance(view, np.ndarray), f"{subscript} gives a scalar"
        assert not view.size or np.may_share_memory(view, self.hidden), f"{subscript} copies"
        return OpaqueArray(view)

    def transpose(self, order):
        return OpaqueArray(self.hidden.transpose(order))

    def __array__(self, *args, **kwargs):
        raise TypeError("an opaque array was handed to NumPy")


def _uploaded(value, name):
    if isinstance(value, np.ndarray) and value.ndim:
        assert name.startswith(("indices", "segment_ids", "a constant")), f"{name} is not uploaded"
    return getattr(value, "hidden", value)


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

    def run(self, request, out=None):
        revealed = request.on(iter([array.hidden for array in request.arrays]))
        for indices in filter(None, (getattr(revealed, x, None) for x in ("indices", "sources"))):
            indices.memo = None
        return OpaqueArray(HOST.run(revealed, out and out.hidden))

    distance = prepare = execute = None  # the host's `run` has its own
