"""Keep Numba's thread pool from harming the processes that this one forks."""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path

import numba

_OMP_PAUSE_HARD = 2


def release_pool_at_forks() -> None:
    """Stop GNU OpenMP's threads before each fork. Numba's other threading layers need no help.

    A child inherits OpenMP's record of the threads but not the threads, so its first parallel
    loop, which may be PyTorch's, would hang. The parent restarts them when it next needs them.
    """
    if numba.threading_layer() != "omp" or sys.platform != "linux":
        return
    pool = sys.modules["numba.np.ufunc.omppool"]
    # Numba uses an OpenMP library that is already loaded globally, such as PyTorch's, or its own.
    runtimes = ctypes.CDLL(None), ctypes.CDLL(pool.__file__)
    pause = next(filter(None, (getattr(x, "omp_pause_resource_all", None) for x in runtimes)), None)
    # To prevent that hang, Numba kills a forked child that runs a parallel loop. Calling
    # `launch_threads` in the child makes Numba treat it as the pool's owner instead.
    adopt = ctypes.CFUNCTYPE(None, ctypes.c_int)(pool.launch_threads)
    if pause:
        os.register_at_fork(
            before=lambda: pause(_OMP_PAUSE_HARD),
            after_in_child=lambda: adopt(numba.config.NUMBA_NUM_THREADS),
        )


def may_have_inherited_pool(forked: bool) -> bool:
    """Whether this process is a fork of one that had threads, which a launch might wait for."""
    with suppress(OSError, ValueError, IndexError):  # a fork from before this package's import
        flags = Path("/proc/self/stat").read_text("utf-8").rpartition(")")[2].split()[6]
        forked |= bool(int(flags) & 0x40)  # Linux's "forked but did not exec"
    if not forked:
        return False
    try:
        libraries = Path("/proc/self/maps").read_text(errors="replace")
    except OSError:
        return True
    runtimes = ("libgomp", "libomp", "libiomp", "libtbb", "ufunc/workqueue")
    return any(name in libraries for name in runtimes)
