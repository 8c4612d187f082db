"""Compiling ahead of time.

Calls come from `default_calls`, or from a recording, which `records` reads.
`rehearsal` prepares them again, with no data, to learn their kernels, and `runner` has a `worker`
process do that and compile what is missing.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from numba_tfops._codegen import store
from numba_tfops._core.types import DTypeLike


class CacheInfo(NamedTuple):
    """Where this process got its kernels."""

    compiles: int
    disk_loads: int
    hits: int
    folder: Path


class WarmupResult(NamedTuple):
    """Counts of kernels: those that the calls need, those found on disk, and those compiled."""

    needed: int
    cached: int
    compiled: int


def cache_info() -> CacheInfo:
    """Count the kernels that this process has compiled, loaded from disk, or found in memory.

    A call that repeats an earlier one's shapes and dtypes looks up no kernel, and is not counted.

    >>> cache_info()._fields
    ('compiles', 'disk_loads', 'hits', 'folder')
    """
    counts = store.COUNTS
    return CacheInfo(counts.compiles, counts.disk_loads, counts.hits, store.root())


def warmup(
    *,
    ops: str | Iterable[str] | None = None,
    dtypes: DTypeLike | Iterable[DTypeLike] | None = None,
    depths: int | Iterable[int] | None = None,
    ranks: int | Iterable[int] | None = None,
    device: str | None = None,
    all: bool = False,
    from_file: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    dry_run: bool = False,
    progress: bool = False,
) -> WarmupResult:
    """Compile kernels into the disk cache, in `jobs` other processes, so that no call has to.

    The filters pick from a default set, or with `all`, from everything. `from_file` takes the calls
    recorded under NUMBA_TFOPS_RECORD instead. `dry_run` only counts.

    >>> warmup(ops="add_n", dtypes="float32", dry_run=True).compiled
    0
    """
    from . import runner, selection

    chosen = selection.select(ops, dtypes, depths, ranks, device, all, from_file)
    display = runner.visible_progress() if progress else runner.Progress()
    needed, missing = runner.run(chosen, selection.job_count(jobs), dry_run, display)
    return WarmupResult(needed, needed - missing, 0 if dry_run else missing)
