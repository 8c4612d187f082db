"""Decide whether, and how widely, a call may use Numba's thread pool."""

import math
import multiprocessing
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from time import perf_counter_ns

import numba
from numba.core.compiler_lock import global_compiler_lock

from numba_tfops._core.locks import ForkSafeLock, after_fork

from .. import tuning
from ..kernels.entry import MAX_THREADS
from . import forks

# A launch that takes this much longer than its threads' work together was waiting for a core.
# Waking a sleeping thread takes a tenth of it; a scheduler's time slice, several times more.
STALL_NS = 500_000
# After a stall, calls stay serial for a multiple of the time lost, which grows while stalls recur.
FIRST_PATIENCE, MAX_PATIENCE, MAX_PAUSE_NS = 4, 256, 2_000_000_000

# Some threading layers abort when two threads launch at once, so the second runs serially.
in_pool = ForkSafeLock(reentrant=False)


class _State:
    def __init__(self, forked: bool) -> None:
        self.forked = forked
        self.limit = 0  # the most threads that this process may use; 0 until first asked
        self.paused_until = 0
        self.patience: float = FIRST_PATIENCE


_state = _State(forked=False)
after_fork(lambda: _state.__init__(forked=True))  # type: ignore[misc]


def available(cost: float) -> int:
    """The number of threads for work that takes about `cost` nanoseconds on one."""
    if cost < tuning.PARALLEL_COST:
        return 1
    limit = _state.limit or _start()
    if limit == 1 or in_pool.lock.locked() or perf_counter_ns() < _state.paused_until:  # type: ignore[union-attr]
        return 1
    return min(limit, numba.get_num_threads(), int(cost // tuning.COST_PER_THREAD))


@contextmanager
def within_quota() -> Iterator[None]:
    """Keep the pool's spare threads, which spin, from using up a container's CPU quota."""
    before = numba.get_num_threads()
    numba.set_num_threads(min(before, _state.limit))
    try:
        yield
    finally:
        numba.set_num_threads(before)


def is_capped() -> bool:
    return _state.limit < numba.config.NUMBA_NUM_THREADS


def report(elapsed_ns: int, busy_ns: int) -> None:
    """Learn from a launch whether other processes hold the cores."""
    lost = elapsed_ns - busy_ns
    if lost > STALL_NS:
        _state.paused_until = perf_counter_ns() + int(min(lost * _state.patience, MAX_PAUSE_NS))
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
