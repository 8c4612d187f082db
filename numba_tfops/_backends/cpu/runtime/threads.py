"""Decide whether, and how widely, a call may use Numba's thread pool."""

import ctypes
import math
import multiprocessing
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from time import perf_counter_ns

import numba
import numpy as np
from llvmlite.binding import address_of_symbol
from numba.core.compiler_lock import global_compiler_lock

from numba_tfops._core.locks import after_fork

from .. import tuning
from ..kernels import entry
from ..kernels.entry import MAX_THREADS
from . import forks

# A launch that takes this much longer than its threads' work together was waiting for a core.
# Waking a sleeping thread takes a tenth of it; a scheduler's time slice, several times more.
STALL_NS = 500_000
# After a stall, calls stay serial for a multiple of the time lost, which grows while stalls recur.
FIRST_PATIENCE, MAX_PATIENCE, MAX_PAUSE_NS = 4, 256, 2_000_000_000

pool = np.zeros(len(entry.Pool._fields), np.int64)  # which kernels read and write too
_pool = pool.data


class _State:
    def __init__(self) -> None:
        self.forked = False
        self.limit = 0  # the most threads that this process may use; 0 until first asked
        self.chosen: Callable[[], int] = int  # `numba.get_num_threads`, without its locks
        self.paused_until = 0
        self.patience: float = FIRST_PATIENCE


_state = _State()


def _forget_pool() -> None:
    _state.forked, _state.limit, _pool[entry.TAKEN] = True, 0, 0


after_fork(_forget_pool)


def available(cost: float) -> int:
    """The number of threads for work that takes about `cost` nanoseconds on one."""
    if cost < tuning.PARALLEL_COST:
        return 1
    limit = _state.limit or _start()
    if limit == 1 or _pool[entry.TAKEN] or perf_counter_ns() < _state.paused_until:
        return 1
    return min(limit, _state.chosen(), int(cost // tuning.COST_PER_THREAD))


def learn() -> None:
    """Tell from the last launch whether other processes hold the cores."""
    lost_ns, _pool[entry.LOST] = _pool[entry.LOST], 0
    if lost_ns > STALL_NS:
        pause = min(lost_ns * _state.patience, MAX_PAUSE_NS)
        _state.paused_until = perf_counter_ns() + int(pause)
        _state.patience = min(_state.patience * 4, MAX_PATIENCE)
    else:
        _state.patience = max(_state.patience * 0.9, FIRST_PATIENCE)


def _start() -> int:
    with global_compiler_lock:  # which a fork waits for
        if not _state.limit:
            limit = min(numba.config.NUMBA_NUM_THREADS, cpu_quota(), MAX_THREADS)
            if limit == 1 or forks.may_have_inherited_pool(_state.forked):
                limit = 1
            else:
                start_pool()
                forks.release_pool_at_forks()
                _state.chosen = ctypes.PYFUNCTYPE(ctypes.c_int)(
                    address_of_symbol("get_num_threads")
                )
                kernels = entry.launcher().address(), entry.worker().address()
                pool[:] = entry.Pool(*kernels, limit, tuning.CHUNKS_PER_THREAD, 0, 0)
            _state.limit = limit
    return _state.limit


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


@cache
def cpu_quota(root: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> int:
    """The CPUs that this process's control groups allow it, rounded up."""
    folders = {root, root / "cpu"}
    with suppress(OSError):
        for line in own.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                mount, group = root / "cpu" if controllers else root, Path(path.lstrip("/"))
                folders |= {mount / above for above in (group, *group.parents)}
    quotas = [MAX_THREADS]
    for folder in folders:
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or a quota of "max"
                text = " ".join((folder / name).read_text() for name in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return min(quotas)
