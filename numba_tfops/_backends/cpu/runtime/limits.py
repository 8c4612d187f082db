"""What the machine and this process's control groups offer: CPUs, memory and caches."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_GROUPS, _OWN = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_ASSUMED_MEMORY = 2 << 30  # where the system does not tell


def _settings(
    controller: str, choices: list[list[str]], root: Path, own: Path
) -> Iterator[list[int]]:
    """The numbers in each choice of files, for the process's groups and all those above them."""
    folders = {root, root / controller}
    with suppress(OSError):
        for line in own.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount, group = root / controller if controllers else root, Path(path.lstrip("/"))
                folders |= {mount / above for above in (group, *group.parents)}
    for folder in folders:
        for files in choices:
            with suppress(OSError, ValueError):  # no such file, or a limit of "max"
                yield [int(word) for name in files for word in (folder / name).read_text().split()]


@cache
def cpus(root: Path = _GROUPS, own: Path = _OWN) -> float:
    """The CPUs that the control groups allow, rounded up; infinite if they set no quota."""
    found = _settings("cpu", [["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]], root, own)
    return min(
        (math.ceil(quota / period) for quota, period in found if quota > 0), default=math.inf
    )


def memory(root: Path = _GROUPS, own: Path = _OWN) -> int:
    """The bytes that this process may use."""
    installed = _ASSUMED_MEMORY
    with suppress(AttributeError, ValueError, OSError):
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    found = _settings("memory", [["memory.max"], ["memory.limit_in_bytes"]], root, own)
    return min([installed, *(limit for limits in found for limit in limits)])


def cache_bytes(level: int, assumed: int, folder: Path = Path("/sys/devices/system/cpu")) -> int:
    """The size of the first CPU's L2 or L3 cache."""
    with suppress(OSError, ValueError):
        size = (folder / f"cpu0/cache/index{level}/size").read_text()
        return int(size.strip().removesuffix("K")) << 10 or assumed
    return assumed
