"""A warm-up's own process: it finds the missing kernels, and compiles them in a pool.

The calls are rehearsed here too, so that a corrupt recording cannot harm the caller's process.
"""

import json
import multiprocessing
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from numba_tfops._backends.recording import Call, numbered_lines
from numba_tfops._codegen import notice, store
from numba_tfops._ops.table import OPS

from . import records
from .default_calls import default_calls
from .rehearsal import MANY_THREADS, Need, rehearse, thread_counts
from .selection import PUBLIC_OPS, Filters, Recording

MARKER = "numba_tfops warm-up: "  # starts each report; any other output is the interpreter's
# Starting a process and its compiler takes about as long as compiling this many kernels.
KERNELS_PER_PROCESS = 4
CALLS_PER_BATCH = 1000  # rehearsing these takes about as long as starting a process
Mapper = Callable[..., Iterable[set[Need]]]
_MAX_BAD_LINES = 10  # the most bad lines of a recording that one error lists


class Plan(NamedTuple):
    """The kernels of a warm-up. Related ones are next to each other."""

    needed: int
    missing: list[Need]
    notes: list[str]


def plan(chosen: Filters | Recording, each: Mapper = map) -> Plan:
    notes: list[str] = []
    gpu_problem = _gpu_problem() if chosen.device == "cuda" else None
    if gpu_problem:
        raise RuntimeError(f"cannot warm up for CUDA: {gpu_problem}")
    if isinstance(chosen, Recording):
        needs = _recorded_needs(chosen)
        if any(device == "cuda" for device, _ in needs) and (gpu_problem := _gpu_problem()):
            notes.append(f"Skipping the calls that were made on a GPU: {gpu_problem}")
            needs = {need for need in needs if need[0] != "cuda"}
    else:
        needs = default_needs(chosen, each)
    missing = sorted((need for need in needs if not _is_cached(need)), key=repr)
    return Plan(needed=len(needs), missing=missing, notes=notes)


def default_needs(filters: Filters, each: Mapper = map) -> set[Need]:
    calls = list(default_calls(filters))
    counts = (1, 2, MANY_THREADS) if filters.any_machine else thread_counts()
    batches = [
        calls[first : first + CALLS_PER_BATCH] for first in range(0, len(calls), CALLS_PER_BATCH)
    ]
    return set().union(*(each if batches[1:] else map)(partial(_needs_of, counts), batches))


def _needs_of(counts: tuple[int, ...], calls: list[Call]) -> set[Need]:
    return {need for call in calls for need in rehearse(call, counts)}


def _recorded_needs(recording: Recording) -> set[Need]:
    needs: set[Need] = set()
    problems: list[str] = []
    counts = thread_counts()
    for number, line in numbered_lines(recording.text):
        try:
            call = records.parse(line)
            if _is_chosen(call.op, recording) and recording.device in (None, call.device):
                needs |= rehearse(call, counts)
        except Exception as error:  # an edited or corrupt line can make an op raise anything
            problems.append(f"{recording.name}, line {number}: {error}")
    if len(problems) > _MAX_BAD_LINES:
        problems[_MAX_BAD_LINES:] = [f"and {len(problems) - _MAX_BAD_LINES} more bad lines"]
    if problems:
        raise ValueError("\n".join(problems))
    return needs


def _is_chosen(op: str, recording: Recording) -> bool:
    """A gradient's arithmetic has no op that could be asked for, so it comes only with them all."""
    return op in recording.ops if OPS[op].is_public else len(recording.ops) == len(PUBLIC_OPS)


def _gpu_problem() -> str | None:
    from numba_tfops._backends.cuda import describe

    facts = describe()
    return facts["error"] or (None if facts["gpus"] else "there is no GPU")


def _is_cached(need: Need) -> bool:
    device, kernel = need
    if device == "cpu":
        return kernel.is_cached()
    from numba_tfops._backends.cuda import is_cached

    return is_cached(kernel)


def compile_kernel(need: Need) -> None:
    device, kernel = need
    notice.keep_silent()
    if _is_cached(need):  # another warm-up has compiled it meanwhile
        return
    if device == "cpu":
        kernel.compile()
    else:
        from numba_tfops._backends.cuda import compile_spec

        compile_spec(kernel)
    if not _is_cached(need):
        raise RuntimeError(
            f"kernels cannot be kept in {store.root()}; "
            "set NUMBA_TFOPS_CACHE_DIR to a folder that only you can write"
        )


def name_of(need: Need) -> str:
    device, kernel = need
    return "-".join(map(str, (device, kernel.factory, *kernel.constants)))


def _end_with_parent() -> None:
    """Make a pool process exit when its parent is killed, rather than wait for work for ever."""

    def watch(parent: BaseProcess) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, args=[multiprocessing.parent_process()], daemon=True).start()


def _compiled(needs: list[Need], jobs: int, pool: ProcessPoolExecutor) -> Iterator[None]:
    """Yields once for each kernel, in order."""
    processes = min(jobs, len(needs) // KERNELS_PER_PROCESS)
    if processes < 2:
        yield from map(compile_kernel, needs)
        return
    # Adjacent kernels go to the same process, which then compiles their shared helpers only once.
    neighbours = min(-(-len(needs) // (8 * processes)), 16)
    yield from pool.map(compile_kernel, needs, chunksize=neighbours)


def _report(*event: object) -> None:
    print(MARKER + json.dumps(event), flush=True)


def main() -> None:
    """Take a warm-up's options from standard input, and report each event as a line of JSON."""
    chosen, jobs, dry_run = pickle.load(sys.stdin.buffer)
    try:
        # The pool starts each process only when it has work for it.
        with ProcessPoolExecutor(
            jobs, multiprocessing.get_context("spawn"), _end_with_parent
        ) as pool:
            needed, missing, notes = plan(chosen, pool.map if jobs > 1 else map)
            for note in [*notes, *map(name_of, missing if dry_run else ())]:
                _report("note", note)
            for at, _ in enumerate(() if dry_run else _compiled(missing, jobs, pool)):
                _report("step", at + 1, len(missing), name_of(missing[at]))
        _report("result", needed, len(missing))
    except BrokenPipeError:  # the caller has been killed
        os._exit(1)
    except Exception as error:
        kind = type(error).__name__
        if type(error) in (ValueError, RuntimeError):
            _report("error", kind, str(error))
        else:
            _report("error", "RuntimeError", f"{kind}: {error}")
