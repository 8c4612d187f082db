"""The memory that a call needs beyond its result, on Linux."""

import ctypes
import platform
import re
from pathlib import Path

import numba_tfops as tfo


def _status_bytes(key):
    return 1024 * int(
        re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text("utf-8"))[1]
    )


def extra_memory(call):
    if platform.libc_ver()[0] != "glibc":
        return None
    # Memory that the pool or malloc has kept would hide what the call needs.
    tfo.release_memory()
    ctypes.CDLL(None).malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    except OSError:
        return None
    before = _status_bytes("VmRSS")
    result = call()
    return max(0, _status_bytes("VmHWM") - before - result.nbytes)
