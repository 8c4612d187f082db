"""Facts about the installation, the machine and the cache."""

import platform
import warnings
from typing import TYPE_CHECKING, TypedDict

import llvmlite
import llvmlite.binding as llvm
import numba
import numpy as np

from numba_tfops._backends.cpu.runtime import machine, threads

from . import folders

if TYPE_CHECKING:
    from numba_tfops._backends.cuda import CudaFacts


class CpuFacts(TypedDict):
    name: str
    triple: str
    features: list[str]


class ThreadingFacts(TypedDict):
    layer: str | None
    threads: int


class Facts(TypedDict):
    """What `numba-tfops info --json` prints."""

    versions: dict[str, str]
    cpu: CpuFacts
    threading: ThreadingFacts
    cuda: "CudaFacts"
    cache: folders.CacheState


def facts(version: str) -> Facts:
    return {
        "versions": {
            "numba_tfops": version,
            "python": platform.python_version(),
            "numba": numba.__version__,
            "llvmlite": llvmlite.__version__,
            "numpy": np.__version__,
        },
        "cpu": {
            "name": numba.config.CPU_NAME or llvm.get_host_cpu_name(),
            "triple": llvm.get_process_triple(),
            "features": sorted(machine.features()),
        },
        "threading": {
            "layer": _threading_layer(),
            "threads": min(numba.config.NUMBA_NUM_THREADS, threads.cpu_quota()),
        },
        "cuda": _cuda(),
        "cache": folders.state(),
    }


def _threading_layer() -> str | None:
    try:
        threads.start_pool()
        return numba.threading_layer()
    except ValueError:  # the layer that was asked for is not installed
        return None


def _cuda() -> "CudaFacts":
    with warnings.catch_warnings(action="ignore"):
        from numba_tfops._backends.cuda import describe

        return describe()


def show_size(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"


def as_text(facts: Facts) -> str:
    cpu, pool, cuda, cache = facts["cpu"], facts["threading"], facts["cuda"], facts["cache"]
    gpus = [f"{gpu['name']} (sm_{''.join(map(str, gpu['capability']))})" for gpu in cuda["gpus"]]
    rows = {
        **facts["versions"],
        "CPU": f"{cpu['name']} ({cpu['triple']})",
        "Threading layer": f"{pool['layer'] or 'none could be loaded'}, {pool['threads']} threads",
        "GPU": (", ".join(gpus) or "none") + (f" ({cuda['error']})" if cuda["error"] else ""),
        "numba-cuda": cuda["extra"] or "not installed",
        "Cache": f"{cache['folder']} ({'writable' if cache['writable'] else 'not writable'})",
    }
    groups = {
        "this CPU": cache["cpu"],
        "other hardware": cache["other_hardware"],
        "other versions": cache["stale"],
    }
    for label, usage in groups.items():
        rows[f"  for {label}"] = f"{usage['kernels']} kernels, {show_size(usage['bytes'])}"
    if cache["error"]:
        rows["  unreadable"] = cache["error"]
    width = max(map(len, rows))
    return "\n".join(f"{label:{width}}  {value}" for label, value in rows.items())
