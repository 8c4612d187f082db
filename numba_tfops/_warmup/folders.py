"""What the cache folder holds, and removing it."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from numba_tfops._backends.cpu.runtime import machine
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


def state() -> CacheState:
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


def clear() -> tuple[int, int]:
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
