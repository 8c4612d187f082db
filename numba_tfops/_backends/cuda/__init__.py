"""The CUDA back end. Importing it loads neither the driver nor the compiler."""

import importlib.metadata
import importlib.util
import sys
from collections.abc import Sequence
from functools import cache
from typing import TypedDict

from .device import CudaDevice
from .plans.walks import Spec
from .runtime import compiler, driver
from .runtime.compiler import Capability
from .runtime.libraries import INTERFACE, TORCH, library_of, plain_library

_NEWEST_PYTHON = 3, 14  # that numba-cuda has wheels for
_REHEARSED_CAPABILITY = (9, 0)  # assumed when there is no GPU


class GpuFacts(TypedDict):
    name: str
    capability: Capability


class CudaFacts(TypedDict):
    extra: str | None  # the version of numba-cuda
    driver: str | None  # the CUDA version of NVIDIA's driver
    gpus: list[GpuFacts]
    error: str | None  # why the rest is incomplete, or why the first GPU cannot be used


@cache
def _require_extra() -> None:
    if importlib.util.find_spec("numba_cuda") is not None:
        return
    if sys.version_info[:2] > _NEWEST_PYTHON:
        remedy = "it supports Python {}.{} at most".format(*_NEWEST_PYTHON)
    else:
        remedy = "install numba_tfops with its `cuda` extra, as in pip install '.[cuda]'"
    raise ImportError(f"GPU arrays need numba-cuda: {remedy}")


def select_gpu(arrays: Sequence[object]) -> CudaDevice:
    """The device for a call's GPU arguments. The first decides the library and the stream."""
    _require_extra()
    loaded = driver.load()
    first, kind = arrays[0], type(arrays[0])
    library = plain_library(kind) or library_of(first) or INTERFACE
    ordinal, stream = library.ordinal(first), library.stream(first)
    if library is not INTERFACE and (len(arrays) == 1 or {*map(type, arrays)} == {kind}):
        return CudaDevice(library, loaded.gpu(ordinal or 0), stream, first)
    rest = [(library_of(array) or INTERFACE, array) for array in arrays[1:]]
    ordinals = (ordinal, *(other.ordinal(array) for other, array in rest))
    ordinal = next((found for found in ordinals if found is not None), 0)
    # CuPy and PyTorch have one current stream for all their arrays.
    others = {
        other.stream(array)
        for other, array in rest
        if (other is INTERFACE or other is not library) and other.ordinal(array) == ordinal
    }
    return CudaDevice(library, loaded.gpu(ordinal), stream, first, others - {stream})


def select_for_tensors(ordinal: int) -> CudaDevice:
    """The same, for a call whose arrays are all PyTorch's, on that GPU."""
    return CudaDevice(TORCH, driver.load().gpu(ordinal), TORCH.current_stream(ordinal))


def describe() -> CudaFacts:
    """Report on the CUDA installation. This never raises: a failure goes in `error`."""
    facts: CudaFacts = {"extra": None, "driver": None, "gpus": [], "error": None}
    try:
        _require_extra()
        facts["extra"] = importlib.metadata.version("numba-cuda")
        loaded = driver.load()
        facts["driver"] = driver.show_version(loaded.version)
        for ordinal in range(loaded.count()):
            gpu = GpuFacts(name=loaded.name(ordinal), capability=loaded.capability(ordinal))
            facts["gpus"].append(gpu)
        if facts["gpus"]:
            loaded.check_supported(0)
    except Exception as error:  # a report on a broken installation must still come out
        facts["error"] = str(error)
    return facts


def rehearsed_capability() -> Capability:
    """The compute capability that a warm-up plans for: the first GPU's, if there is one."""
    return next((gpu["capability"] for gpu in describe()["gpus"]), _REHEARSED_CAPABILITY)


def _capability(given: Capability | None) -> Capability:
    _require_extra()
    return given or driver.load().check_supported(0)


def is_cached(spec: Spec, capability: Capability | None = None) -> bool:
    """Whether the kernel is on disk, for a compute capability or else for the first GPU's."""
    return compiler.is_stored(spec, _capability(capability))


def compile_spec(spec: Spec, capability: Capability | None = None) -> None:
    """Put the kernel on disk, for a compute capability or else for the first GPU's."""
    compiler.cubin(spec, _capability(capability))
