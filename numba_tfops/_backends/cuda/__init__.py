"""The CUDA back end. Importing it loads neither the driver nor the compiler."""

import importlib.metadata
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_int
from functools import cache
from typing import Any

from .device import CudaDevice
from .plans.walks import Spec
from .rehearsing import Rehearsal
from .runtime import compiler, driver
from .runtime.compiler import Capability
from .runtime.libraries import INTERFACE, library_of

_REHEARSED_CAPABILITY = (9, 0)  # where there is no GPU to ask


@cache
def _require_extra() -> None:
    if importlib.util.find_spec("numba_cuda") is None:
        raise ImportError(
            "GPU arrays need numba-cuda: install numba_tfops with its `cuda` extra, "
            "as in pip install '.[cuda]'"
        )


def select_gpu(arrays: Sequence[Any]) -> CudaDevice:
    """The device for a call's GPU arguments. The first decides the library and the stream."""
    _require_extra()
    loaded = driver.load()
    pairs = [(library_of(array) or INTERFACE, array) for array in arrays]
    ordinals = (library.ordinal(array) for library, array in pairs)
    ordinal = next((found for found in ordinals if found is not None), 0)
    (library, first), *rest = pairs
    stream = library.stream(first)
    # CuPy and PyTorch have one current stream for all their arrays.
    others = {
        other.stream(array)
        for other, array in rest
        if (other is INTERFACE or other is not library) and other.ordinal(array) == ordinal
    }
    return CudaDevice(library, loaded.gpu(ordinal), stream, first, others - {stream})


def describe() -> dict[str, Any]:
    """The extra's version, the driver's, and the GPUs. What is missing is None, with `error`."""
    facts: dict[str, Any] = {"extra": None, "driver": None, "gpus": [], "error": None}
    try:
        try:
            facts["extra"] = importlib.metadata.version("numba-cuda")
        except importlib.metadata.PackageNotFoundError:
            facts["error"] = "the `cuda` extra is not installed"
        loaded = driver.load()
        major, minor = divmod(loaded.ask(c_int, "cuDriverGetVersion"), 1000)
        facts["driver"] = f"{major}.{minor // 10}"
        for gpu in map(loaded.gpu, range(loaded.ask(c_int, "cuDeviceGetCount"))):
            facts["gpus"].append({"name": gpu.name(), "capability": gpu.capability})
    except Exception as error:  # a report on a broken installation must still come out
        facts["error"] = facts["error"] or str(error)
    return facts


@contextmanager
def rehearsal(
    collect: Callable[[Spec], None], capability: Capability | None = None
) -> Iterator[CudaDevice]:
    """A device that needs no GPU, and hands `collect` the spec of each kernel it would launch."""
    found = (gpu["capability"] for gpu in ([] if capability else describe()["gpus"]))
    yield Rehearsal(collect, capability or next(found, _REHEARSED_CAPABILITY))


def _capability(given: Capability | None) -> Capability:
    _require_extra()
    return given or driver.load().gpu(0).capability


def is_cached(spec: Spec, capability: Capability | None = None) -> bool:
    """Whether the kernel is on disk, for a compute capability or else for the first GPU's."""
    return compiler.is_stored(spec, _capability(capability))


def compile_spec(spec: Spec, capability: Capability | None = None) -> None:
    """Put the kernel on disk, for a compute capability or else for the first GPU's."""
    compiler.cubin(spec, _capability(capability))
