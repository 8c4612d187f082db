"""The processor that kernels are compiled for."""

import os
from functools import cache

import llvmlite.binding as llvm
from numba import config

CHECKED = os.environ.get("NUMBA_TFOPS_CHECKED", "0") not in ("", "0")
LINE = 64  # bytes in a cache line


@cache
def features() -> frozenset[str]:
    """The instruction-set extensions that Numba will compile for."""
    listed = config.CPU_FEATURES
    if listed is None:
        try:
            listed = llvm.get_host_cpu_features().flatten()
        except RuntimeError:
            listed = ""
    found = {name[1:] for name in listed.split(",") if name.startswith("+")}
    if not config.ENABLE_AVX:
        found = {name for name in found if not name.startswith(("avx", "f16c"))}
    return frozenset(found)


def is_x86() -> bool:
    return llvm.get_process_triple().startswith("x86_64")


def is_arm() -> bool:
    return llvm.get_process_triple().startswith(("aarch64", "arm64"))


@cache
def byte_shuffle() -> str | None:
    """The LLVM intrinsic that picks from 16 bytes by a table, giving 0 for an entry of 128."""
    if is_arm():
        return "llvm.aarch64.neon.tbl1.v16i8"
    return "llvm.x86.ssse3.pshuf.b.128" if "ssse3" in features() else None


def register_bytes() -> int:
    """The total size of the vector registers."""
    if "avx512f" in features():
        return 32 * 32  # on some processors, LLVM uses only 32 of each register's 64 bytes
    return 32 * 16 if is_arm() or "avx" in features() else 16 * 16


def converts_float16() -> bool:
    return is_arm() or "f16c" in features()


@cache
def target() -> str:
    """Everything outside the sources that changes a kernel's machine code."""
    name = config.CPU_NAME or llvm.get_host_cpu_name()
    options = (int(config.OPT), config.DEBUGINFO_DEFAULT, config.BOUNDSCHECK, CHECKED)
    return repr((llvm.get_process_triple(), name, sorted(features()), options))
