"""The package's ops on a GPU, real or emulated, behind functions of NumPy arrays."""

import inspect
import sys
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest

import numba_tfops
from numba_tfops._backends import cuda, repeats
from numba_tfops._backends.cuda import tuning
from numba_tfops._core.caches import forget_plans
from numba_tfops._ops import entries, table
from tests.backends.cuda.emulator import DeviceArray, emulated
from tests.support.checks import map_arrays

HOST_ARGUMENTS = {"begin", "end", "strides", "shape", "axis", "paddings", "multiples", "shift"}
_BYTES = np.dtype(np.uint8)
EMPTY = DeviceArray(0, (0,), (1,), _BYTES, None)  # which needs no GPU to make


@contextmanager
def gpu(real):
    """A real GPU, or the emulator's `Machine`. Skips the test if there is none to be had."""
    if not find_spec("numba_cuda"):
        pytest.skip("needs numba-cuda")
    if real and not cuda.describe()["gpus"]:
        pytest.skip("needs a GPU")
    if not real and sys.platform != "linux":
        pytest.skip("the emulator needs Linux")
    with nullcontext() if real else emulated() as machine:
        yield machine


def _device():
    return cuda.select_gpu([EMPTY])


def to_host(array):
    device = cuda.select_gpu([array])
    return device.to_host(device.read(array, "the array"))


def to_gpu(array):
    """A copy that is complete, and so may be read on any stream."""
    mirrored = _Buffers().mirror(np.asarray(array))
    _device().gpu.wait_for(0)
    return mirrored


class _Buffers:
    """Copies of the whole buffers behind some arrays, so that layouts and aliasing carry over."""

    def __init__(self):
        self._copies, self._device = {}, _device()

    def mirror(self, array):
        root = array
        while getattr(root, "base", None) is not None:
            root = root.base
        if not isinstance(root, np.ndarray):
            root = array = array.copy()
        if id(root) not in self._copies:
            flat = root.ravel("K").view(_BYTES)
            copy = self._device.empty(flat.shape, _BYTES)
            if flat.size:
                self._device.gpu.upload(0, copy.address, flat)
            self._copies[id(root)] = flat, copy
        copy = self._copies[id(root)][1]
        address = copy.address + array.ctypes.data - root.ctypes.data if array.size else 0
        facts = array.shape, array.strides, array.dtype, copy.owner
        return DeviceArray(address, *facts, read_only=not array.flags.writeable)

    def copy_back(self):
        for flat, copy in self._copies.values():
            now = self._device.to_host(copy)
            if not np.array_equal(flat, now):
                flat[...] = now


def _on_gpu(function, *args, **kwargs):
    bound, buffers, originals = inspect.signature(function).bind(*args, **kwargs), _Buffers(), {}

    def mirror(array):
        mirrored = buffers.mirror(array)
        originals[id(mirrored)] = array
        return mirrored

    for name, value in bound.arguments.items():
        is_nested_list = isinstance(value, list) and name not in ("inputs", "values")
        if name not in HOST_ARGUMENTS and not is_nested_list:
            bound.arguments[name] = map_arrays(mirror, value)
    try:
        if originals:
            result = function(*bound.args, **bound.kwargs)
        else:  # lists and scalars alone would be left to the CPU
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(repeats.Repeater, "_learn", lambda *_: repeats.Repeat())
                for module in (table, entries):
                    patch.setattr(module, "select", lambda *_: _device())
                forget_plans()
                result = function(*bound.args, **bound.kwargs)
    finally:
        buffers.copy_back()
    if isinstance(result, tuple):
        return tuple(map(to_host, result))
    return originals[id(result)] if id(result) in originals else to_host(result)


class Mirror:
    plan_indices = staticmethod(numba_tfops.plan_indices)  # plans are made on the host

    def __init__(self, module=numba_tfops):
        self._module = module

    def __getattr__(self, name):
        found = getattr(self._module, name)
        return Mirror(found) if inspect.ismodule(found) else partial(_on_gpu, found)


@contextmanager
def mirrored(real):
    with gpu(real), pytest.MonkeyPatch.context() as patch:
        if not real:  # so that the emulator sees an access past any scratch array
            patch.setattr(tuning, "JOINED_BYTES", 0)
            forget_plans()
        yield Mirror()
