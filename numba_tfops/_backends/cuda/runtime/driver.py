"""NVIDIA's driver, through `cuda.bindings`, and what it says about the GPUs."""

import ctypes
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

from .compiler import Capability
from .gpu import Gpu, checked

if TYPE_CHECKING:
    from cuda.bindings.driver import CUdevice

MIN_CAPABILITY = 7, 5  # the least that CUDA 13 compiles for


def show_version(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


class Driver:
    """`api` is the module `cuda.bindings.driver`."""

    def __init__(self, api: ModuleType) -> None:
        self.api = api
        self._gpus: dict[int, Gpu] = {}
        checked(api, "cuInit", 0)
        self.version: int = checked(api, "cuDriverGetVersion")
        # Some releases of `cuda.bindings` give 0 for every pointer's ordinal, so ask directly.
        address = checked(api, "cuGetProcAddress", b"cuPointerGetAttribute", self.version, 0)
        parameters = ctypes.POINTER(ctypes.c_int), ctypes.c_int, ctypes.c_uint64
        self._pointer_attribute = ctypes.CFUNCTYPE(ctypes.c_int, *parameters)(int(address))
        self._ordinal_attribute = int(api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)

    def ordinal_of(self, address: int) -> int:
        ordinal = ctypes.c_int()
        if status := self._pointer_attribute(ordinal, self._ordinal_attribute, address):
            reason = self.api.CUresult(status).name
            raise RuntimeError(f"the CUDA driver finds no GPU memory at {address:#x}: {reason}")
        return ordinal.value

    def count(self) -> int:
        return checked(self.api, "cuDeviceGetCount")

    def _device(self, ordinal: int) -> "CUdevice":
        return checked(self.api, "cuDeviceGet", ordinal)

    def name(self, ordinal: int) -> str:
        text = checked(self.api, "cuDeviceGetName", 256, self._device(ordinal))
        return text.partition(b"\0")[0].decode()

    def capability(self, ordinal: int) -> Capability:
        names = self.api.CUdevice_attribute
        major, minor = (
            checked(self.api, "cuDeviceGetAttribute", attribute, self._device(ordinal))
            for attribute in (
                names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        return major, minor

    def check_supported(self, ordinal: int) -> Capability:
        """The GPU's compute capability, if our kernels can run on it."""
        if self.version // 1000 < (needed := self.api.CUDA_VERSION // 1000):
            raise RuntimeError(
                f"GPU arrays need a driver for CUDA {needed}, but NVIDIA's driver here is for "
                f"CUDA {show_version(self.version)}"
            )
        if (capability := self.capability(ordinal)) < MIN_CAPABILITY:
            raise RuntimeError(
                "GPU arrays need compute capability {}.{} or more, ".format(*MIN_CAPABILITY)
                + "but GPU {} ({}) has {}.{}".format(ordinal, self.name(ordinal), *capability)
            )
        return capability

    def gpu(self, ordinal: int) -> Gpu:
        """The `Gpu` for an ordinal. A reset, as by `numba.cuda.close()`, makes it a new object."""
        if gpu := self._gpus.get(ordinal):
            if gpu.is_alive():
                return gpu
            self._gpus.pop(ordinal, None)
        capability = self.check_supported(ordinal)
        context = checked(self.api, "cuDevicePrimaryCtxRetain", self._device(ordinal))
        return self._gpus.setdefault(ordinal, Gpu(self.api, ordinal, capability, context))


@cache
def load() -> Driver:
    from cuda.bindings import driver as api

    try:
        api.cuDriverGetVersion()  # the first call loads the library
    except RuntimeError as error:
        raise RuntimeError(
            f"GPU arrays need NVIDIA's driver, which did not load: {error}"
        ) from None
    return Driver(api)
