"""Decide whether, and how widely, a call may use Numba's thread pool, in forked processes too."""

import ctypes
import multiprocessing
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import time_ns

import numba
import numpy as np
from llvmlite.binding import address_of_symbol

from numba_tfops._codegen.jit import with_compiler
from numba_tfops._core.locks import after_fork

from .. import tuning
from . import crew, entry, limits
from .entry import MAX_THREADS

pool = np.array(entry.Pool(), np.int64)  # shared with the compiled code in `entry`
_words = pool.data
CAP, _LIMIT, _TAKEN, _LOSS, _PAUSED_UNTIL = map(
    entry.Pool._fields.index, ("cap", "limit", "taken", "loss", "paused_until")
)


class _State:
    forked = False
    chosen: Callable[[], int] = int  # `numba.get_num_threads`, without its locks


def _forget_pool() -> None:
    _State.forked, _words[_LIMIT], _words[_TAKEN] = True, 0, 0


after_fork(_forget_pool)


def update(**fields: int) -> None:
    for name, value in fields.items():
        _words[entry.Pool._fields.index(name)] = value


def worth(cost: float) -> int:
    """The most threads that can speed up work which takes about `cost` nanoseconds on one."""
    return (
        int(min(cost // tuning.COST_PER_THREAD, MAX_THREADS)) if cost >= tuning.PARALLEL_COST else 1
    )


def available(cost: float) -> int:
    """How many threads a launch of this `cost` would get now. Some plans depend on that number."""
    most = min(worth(cost), _words[_LIMIT] or start(), _words[CAP])
    paused = entry.is_paused(int(cost), _words[_LOSS], _words[_PAUSED_UNTIL] - time_ns())
    return 1 if most < 2 or paused or _words[_TAKEN] else min(most, _State.chosen())


def start() -> int:
    """Start the pool if this process may use one, and return the thread limit."""
    if not _words[_LIMIT]:
        _start_once()
    return _words[_LIMIT]


@with_compiler
def _start_once() -> None:
    if _words[_LIMIT]:  # another thread has started it meanwhile
        return
    limit = min(numba.config.NUMBA_NUM_THREADS, cpu_quota())
    if limit == 1 or may_have_inherited_pool(_State.forked):
        return update(limit=1)
    start_pool()
    release_pool_at_forks()
    chosen = address_of_symbol("get_num_threads")
    _State.chosen = ctypes.PYFUNCTYPE(ctypes.c_int)(chosen)
    update(chosen=chosen, chunks_per_thread=tuning.CHUNKS_PER_THREAD)
    update(worker=entry.worker().address())
    if numba.threading_layer() == "workqueue":
        update(launcher=crew.crew_launcher().address())
        address, helpers = crew.hire(limit - 1)
        update(crew=address, limit=1 + helpers)
    else:
        update(launcher=entry.launcher().address(), limit=limit)


def start_pool() -> None:
    """Start Numba's pool, and undo what that does to the host program's settings."""
    start_method = multiprocessing.get_start_method(allow_none=True)
    torch = sys.modules.get("torch")
    torch_threads = torch and torch.get_num_threads()
    numba.get_num_threads()
    if start_method is None:
        multiprocessing.set_start_method(None, force=True)
    if torch and torch.get_num_threads() != torch_threads:  # they share one OpenMP runtime
        torch.set_num_threads(torch_threads)


def cpu_quota() -> int:
    return int(min(limits.cpus(), MAX_THREADS))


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
