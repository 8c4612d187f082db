"""What the machine and this process's control groups offer: CPUs, memory and caches."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_GROUPS, _OWN = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _settings(
    controller: str, choices: list[list[str]], root: Path, own: Path
) -> Iterator[list[int]]:
    """Read a limit from this process's control groups and all their ancestors.

    `choices` lists the files that hold it in each version of cgroups. One list of numbers is
    yielded for each group and choice that can be read.
    """
    folders = {root, root / controller}
    with suppress(OSError):
        for line in own.read_text("utf-8").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount, group = root / controller if controllers else root, Path(path.lstrip("/"))
                folders |= {mount / above for above in (group, *group.parents)}
    for folder in folders:
        for files in choices:
            with suppress(OSError, ValueError):  # no such file, or a limit of "max"
                yield [int(word) for name in files for word in (folder / name).read_bytes().split()]


@cache
def cpus(root: Path = _GROUPS, own: Path = _OWN) -> float:
    """The CPUs that the control groups allow, rounded up; infinite if they set no quota."""
    found = _settings("cpu", [["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]], root, own)
    return min(
        (math.ceil(quota / period) for quota, period in found if quota > 0), default=math.inf
    )


def memory(root: Path = _GROUPS, own: Path = _OWN) -> int:
    """The bytes that this process may use."""
    found = _settings("memory", [["memory.max"], ["memory.limit_in_bytes"]], root, own)
    return min([_installed_memory(), *(limit for limits in found for limit in limits)])


def _installed_memory() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its own size, the total, and more
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def address_room() -> float:
    """The bytes that `ulimit -v` and `ulimit -d` still let this process map, on Linux."""
    if sys.platform != "linux":
        return math.inf
    import resource

    room = math.inf
    for kind, column in (resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            pages = int(Path("/proc/self/statm").read_bytes().split()[column])
            room = min(room, limit - pages * resource.getpagesize())
    return room


def cache_bytes(level: int, assumed: int, folder: Path = Path("/sys/devices/system/cpu")) -> int:
    """The size of the first CPU's L2 or L3 cache."""
    with suppress(OSError, ValueError):
        size = (folder / f"cpu0/cache/index{level}/size").read_text("utf-8")
        return int(size.strip().removesuffix("K")) << 10 or assumed
    return assumed
