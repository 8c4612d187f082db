"""The few calls into the CUDA driver.

They go through ctypes, so a process whose kernels are on disk never imports the compiler, and a
launch needs no wrapper objects and can go on any library's stream.
"""

import ctypes
import struct
import sys
import threading
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from typing import Any

import numpy as np

from numba_tfops._codegen import store

from ..plans.walks import Slots, Spec
from ..tuning import BLOCK
from . import compiler

_OUT = c_void_p  # where the driver leaves a result
PROTOTYPES = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (_OUT,),
    "cuGetErrorName": (c_int, _OUT),
    "cuDeviceGetCount": (_OUT,),
    "cuDeviceGet": (_OUT, c_int),
    "cuDeviceGetName": (_OUT, c_int, c_int),
    "cuDeviceGetAttribute": (_OUT, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (_OUT, c_int),
    "cuCtxGetCurrent": (_OUT,),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (_OUT,),
    "cuPointerGetAttribute": (_OUT, c_int, c_uint64),
    "cuModuleLoadData": (_OUT, c_char_p),
    "cuModuleGetFunction": (_OUT, c_void_p, c_char_p),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p),
    "cuMemcpyHtoDAsync_v2": (c_uint64, c_void_p, c_size_t, c_void_p),
    "cuMemcpyDtoHAsync_v2": (c_void_p, c_uint64, c_size_t, c_void_p),
    "cuStreamCreate": (_OUT, c_uint),
    "cuStreamSynchronize": (c_void_p,),
    "cuStreamWaitEvent": (c_void_p, c_void_p, c_uint),
    "cuEventCreate": (_OUT, c_uint),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventDestroy_v2": (c_void_p,),
}
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
CU_EVENT_DISABLE_TIMING = 2
CU_STREAM_NON_BLOCKING = 1

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_MAX_SLOTS = 512  # a kernel's arguments fit in 4 KB


class Driver:
    def __init__(self, library: Any) -> None:
        self._functions: dict[str, Callable[..., int]] = {}
        for name, parameters in PROTOTYPES.items():
            function = self._functions[name] = getattr(library, name)
            function.argtypes, function.restype = parameters, c_int
        self._gpus: dict[int, Gpu] = {}
        self.call("cuInit", 0)

    def call(self, name: str, *arguments: Any) -> None:
        if status := self._functions[name](*arguments):
            text = c_char_p()
            self._functions["cuGetErrorName"](status, byref(text))
            reason = text.value.decode() if text.value else f"error {status}"
            raise RuntimeError(f"the CUDA driver's {name} failed with {reason}")

    def ask(self, of: Any, name: str, *arguments: Any) -> int:
        """The result of a function that takes a pointer to it first."""
        result = of()
        self.call(name, byref(result), *arguments)
        return result.value or 0

    def ordinal_of(self, address: int) -> int:
        attribute = CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return self.ask(c_int, "cuPointerGetAttribute", attribute, address)

    def gpu(self, ordinal: int) -> "Gpu":
        return self._gpus.get(ordinal) or self._gpus.setdefault(ordinal, Gpu(self, ordinal))


@cache
def load() -> Driver:
    try:
        return Driver(ctypes.CDLL(LIBRARY))
    except OSError as error:
        raise RuntimeError(
            f"GPU arrays need NVIDIA's driver, which did not load: {error}"
        ) from None


class _Arguments(threading.local):
    """Slots, and the table of pointers to them. The driver copies both during a launch."""

    def __init__(self) -> None:
        self.slots = (c_uint64 * _MAX_SLOTS)()
        start = ctypes.addressof(self.slots)
        self.table = (c_void_p * _MAX_SLOTS)(*range(start, start + 8 * _MAX_SLOTS, 8))


_ARGUMENTS = _Arguments()


class Gpu:
    """One GPU, through the primary context that CuPy, PyTorch and Numba all use."""

    def __init__(self, driver: Driver, ordinal: int) -> None:
        self.driver, self.ordinal = driver, ordinal
        self._handle = driver.ask(c_int, "cuDeviceGet", ordinal)
        self._context = 0  # retained on first use, since that takes memory on the GPU
        self._kernels: dict[Spec, int] = {}
        self._turn = c_void_p()  # an event, at the end of the last locked call
        self._branch = 0  # a stream of our own
        self.clean_cells: list[Any] = []  # see `Queue.find_fault`
        self.capability = (
            self._attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            self._attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        )

    def _attribute(self, attribute: int) -> int:
        return self.driver.ask(c_int, "cuDeviceGetAttribute", attribute, self._handle)

    def name(self) -> str:
        text = ctypes.create_string_buffer(256)
        self.driver.call("cuDeviceGetName", text, len(text), self._handle)
        return text.value.decode()

    def _call(self, name: str, *arguments: Any) -> None:
        """Call the driver in this GPU's context, and leave the thread's own as it was."""
        driver = self.driver
        if not self._context:
            self._context = driver.ask(c_void_p, "cuDevicePrimaryCtxRetain", self._handle)
        if driver.ask(c_void_p, "cuCtxGetCurrent") == self._context:
            driver.call(name, *arguments)
            return
        driver.call("cuCtxPushCurrent_v2", self._context)
        try:
            driver.call(name, *arguments)
        finally:
            driver.ask(c_void_p, "cuCtxPopCurrent_v2")

    def _load(self, spec: Spec) -> int:
        with compiler.COMPILING.lock:
            if spec not in self._kernels:
                module, function = c_void_p(), c_void_p()
                self._call("cuModuleLoadData", byref(module), compiler.cubin(spec, self.capability))
                name = compiler.entry_name(spec).encode()
                self._call("cuModuleGetFunction", byref(function), module, name)
                self._kernels[spec] = function.value or 0
            return self._kernels[spec]

    def launch(self, stream: int, spec: Spec, blocks: int, slots: Slots) -> None:
        if function := self._kernels.get(spec):
            store.COUNTS.hits += 1
        else:
            function = self._load(spec)
        struct.pack_into(f"{len(slots)}q", _ARGUMENTS.slots, 0, *slots)
        shape = blocks, 1, 1, BLOCK, 1, 1
        self._call("cuLaunchKernel", function, *shape, 0, stream, _ARGUMENTS.table, None)

    def upload(self, stream: int, address: int, host: np.ndarray) -> None:
        """`host` must be contiguous and pageable: the driver then reads it before it returns."""
        self._call("cuMemcpyHtoDAsync_v2", address, host.ctypes.data, host.nbytes, stream)

    def download(self, stream: int, host: np.ndarray, address: int) -> None:
        self._call("cuMemcpyDtoHAsync_v2", host.ctypes.data, address, host.nbytes, stream)
        self.wait_for(stream)

    def wait_for(self, stream: int) -> None:
        self._call("cuStreamSynchronize", stream)

    def _new_event(self) -> c_void_p:
        event = c_void_p()
        self._call("cuEventCreate", byref(event), CU_EVENT_DISABLE_TIMING)
        return event

    def order(self, earlier: int, later: int) -> None:
        """Make one stream wait for what is now queued on another. The host does not wait."""
        event = self._new_event()
        try:
            self._call("cuEventRecord", event, earlier)
            self._call("cuStreamWaitEvent", later, event, 0)
        finally:
            self._call("cuEventDestroy_v2", event)

    def branch_from(self, stream: int) -> int:
        """A stream that waits for what is now queued on `stream`, but not for what comes later."""
        if not self._branch:
            created = c_void_p()
            self._call("cuStreamCreate", byref(created), CU_STREAM_NON_BLOCKING)
            self._branch = created.value or 0
        branch = self._branch
        self.order(stream, branch)
        return branch

    def await_turn(self, stream: int) -> None:
        if self._turn:
            self._call("cuStreamWaitEvent", stream, self._turn, 0)

    def end_turn(self, stream: int) -> None:
        self._turn = self._turn or self._new_event()
        self._call("cuEventRecord", self._turn, stream)
