"""Facts about the installation, the machine and the cache folder, and clearing that."""

import os
import platform
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import llvmlite
import llvmlite.binding as llvm
import numba
import numpy as np

from numba_tfops._backends.cpu.runtime import machine, threads
from numba_tfops._codegen import store

_OURS = re.compile(f"{store.FOLDER_PREFIX}[0-9a-f]{{{store.DIGITS}}}-[0-9a-f]{{{store.DIGITS}}}")


class Usage(TypedDict):
    kernels: int
    bytes: int


class CacheState(TypedDict):
    folder: str
    writable: bool
    cpu: Usage  # kernels for this CPU
    other_hardware: Usage  # for GPUs and other CPUs
    stale: Usage  # from other installations
    error: str | None  # why the folder could not be read


def _folders() -> list[Path]:
    try:
        found = sorted(store.root().iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [
        path
        for path in found
        if _OURS.fullmatch(path.name) and path.is_dir() and not path.is_symlink()
    ]


def _files(folder: Path) -> dict[Path, int]:
    """The size of each of the package's own files."""
    sizes = {}
    for path in folder.iterdir():
        with suppress(FileNotFoundError):  # another process has just renamed it
            if path.suffix in (store.ENTRY_SUFFIX, store.PARTIAL_SUFFIX) and path.is_file():
                sizes[path] = path.stat().st_size
    return sizes


def cache_state() -> CacheState:
    root, current = store.root(), store.folder(machine.target())
    cpu, other_hardware, stale = (Usage(kernels=0, bytes=0) for _ in range(3))
    error = None
    try:
        for folder in _folders():
            same_build = folder.name[: -store.DIGITS] == current.name[: -store.DIGITS]
            usage = cpu if folder == current else other_hardware if same_build else stale
            files = _files(folder)
            usage["kernels"] += sum(path.suffix == store.ENTRY_SUFFIX for path in files)
            usage["bytes"] += sum(files.values())
    except OSError as failure:
        error = str(failure)
    nearest = next(path for path in (current, *current.parents) if os.path.exists(path))
    writable = nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
    return CacheState(
        folder=str(root),
        writable=writable,
        cpu=cpu,
        other_hardware=other_hardware,
        stale=stale,
        error=error,
    )


def clear_cache() -> tuple[int, int]:
    """Remove the kernels of every installation. Returns the number of files, and their bytes."""
    count = size = 0
    for folder in _folders():
        files = _files(folder)
        for path in files:
            path.unlink(missing_ok=True)
        count, size = count + len(files), size + sum(files.values())
        with suppress(OSError):  # it holds something else too
            folder.rmdir()
    return count, size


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
    cache: CacheState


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
        "cache": cache_state(),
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
