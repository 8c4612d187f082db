"""Compile a kernel's `Spec` to a cubin, and cache that on disk. Nothing here needs a GPU."""

import hashlib
import importlib
import importlib.metadata
import re
from functools import cache
from typing import TYPE_CHECKING

from numba_tfops._codegen import notice, store
from numba_tfops._codegen.jit import with_compiler
from numba_tfops._core.locks import ForkSafeLock

from ..plans.walks import Spec

if TYPE_CHECKING:
    from numba.core.typing import Signature
    from numba.cuda.dispatcher import CUDADispatcher

Capability = tuple[int, int]
COMPILING = ForkSafeLock()


def entry_name(spec: Spec) -> str:
    """The kernel's name in its cubin, and so in a profiler."""
    return f"tfo_{spec.factory.partition('.')[2]}"


def build(spec: Spec) -> tuple["CUDADispatcher", "Signature"]:
    """The spec's `@cuda.jit` function, and its signature."""
    from ..kernels.intrinsics import signature_of

    module, _, name = spec.factory.partition(".")
    factories = importlib.import_module(f"..kernels.{module}", __package__)
    kernel = getattr(factories, name)(*spec.constants)
    return kernel, signature_of(kernel)


@with_compiler
def compile_ptx(spec: Spec, capability: Capability) -> str:
    """The PTX that `@cuda.jit` would produce, for a GPU that need not be present."""
    kernel, signature = build(spec)
    from numba import cuda

    bounds = kernel.targetoptions["launch_bounds"]
    ptx, _ = cuda.compile_ptx(
        kernel.py_func, signature, cc=capability, debug=False, opt=True, launch_bounds=bounds
    )
    (mangled,) = re.findall(r"\.entry\s+([\w$]+)", ptx)
    return ptx.replace(mangled, entry_name(spec))


def _accepted(ptx: str, toolkit: tuple[int, int]) -> str:
    """`ptx`, with its `.version` lowered to one that the linker accepts: 9.x for CUDA 13.x.

    pip may pair a new NVVM with the old linker that PyTorch pins. NVVM always claims its newest
    version, though these kernels use nothing new.
    """
    major, minor = toolkit

    def capped(found: re.Match[str]) -> str:
        return f".version 9.{min(int(found[1]), minor)}"

    return re.sub(r"\.version 9\.(\d+)", capped, ptx, count=1) if major == 13 else ptx


def assemble(ptx: str, capability: Capability) -> bytes:
    from cuda.bindings import nvjitlink

    linker = nvjitlink.create(1, ["-arch=sm_{}{}".format(*capability)])
    try:
        source = _accepted(ptx, nvjitlink.version()).encode() + b"\0"
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel.ptx")
        nvjitlink.complete(linker)
        image = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, image)
    except nvjitlink.nvJitLinkError as error:
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        error.add_note(log.decode(errors="replace").rstrip("\0"))
        raise
    finally:
        nvjitlink.destroy(linker)
    return bytes(image)


@cache
def _target(capability: Capability) -> str:
    from cuda.bindings import nvjitlink

    numba_cuda = importlib.metadata.version("numba-cuda")
    return "cuda-sm{}{}-{}-toolkit{}.{}".format(*capability, numba_cuda, *nvjitlink.version())


def _name(spec: Spec) -> str:
    return f"{entry_name(spec)}-{hashlib.sha256(repr(spec).encode()).hexdigest()[:24]}"


def is_stored(spec: Spec, capability: Capability) -> bool:
    return store.contains(_target(capability), _name(spec))


def cubin(spec: Spec, capability: Capability) -> bytes:
    key = _target(capability), _name(spec)
    with COMPILING.lock:
        image = store.load(*key)
        if image is not None:
            store.COUNTS.disk_loads += 1
            return image
        with notice.compiling():
            image = assemble(compile_ptx(spec, capability), capability)
        store.COUNTS.compiles += 1
        store.save(*key, image)
        return image
