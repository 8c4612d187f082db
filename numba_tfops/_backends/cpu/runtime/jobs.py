"""A kernel with its constants, and how one is run."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from time import perf_counter_ns

import numpy as np

from .. import tuning
from ..kernels import entry
from ..language import checked
from ..language.tables import laid_out
from . import threads
from .compiler import Kernel
from .machine import CHECKED

Entry = Callable[..., int]

# Besides its own, the kernels that a job may need: when it is small, and at any size.
SMALL_ENTRY = (entry.serial_entry(False),)
LARGE_ENTRY = (entry.serial_entry(True), entry.parallel_entry(), entry.launcher(), entry.worker())


class Job:
    """Work that is ready to run on any arrays of the layouts that it was planned for.

    `fields` is the record that the kernel reads: integers, other kernels and nested parts.
    `units` is the number of independent pieces, `cost` the estimated nanoseconds on one thread,
    and `written` the number of leading operands that the kernel writes.
    """

    __slots__ = ("cost", "fields", "kernel", "packed", "run_small", "units", "words", "written")

    def __init__(
        self, kernel: Kernel, fields: tuple[object, ...], units: int, cost: float, written: int = 1
    ) -> None:
        self.kernel, self.units, self.cost, self.written = kernel, units, cost, written
        self.fields = fields
        self.words = [*entry.Header(kernel, units), *laid_out(fields)]
        self.packed: np.ndarray | None = None
        self.run_small: Entry | None = None  # set once a small job has run: its whole launch

    def kernels(self) -> list[Kernel]:
        """Every kernel that running the job may need."""
        entries = SMALL_ENTRY if self.cost < tuning.PARALLEL_COST else LARGE_ENTRY
        return [*entries, *(word for word in self.words if isinstance(word, Kernel))]

    def pack(self) -> np.ndarray:
        """The header and the fields, with each kernel's address. They work wherever they lie."""
        words = [word.address() if isinstance(word, Kernel) else word for word in self.words]
        return np.array(words, np.int64)


def run(job: Job, *operands: np.ndarray, thread_count: int = 0) -> int:
    """Run `job`, and return NO_FAULT or the first bad position."""
    if job.run_small is not None:
        return job.run_small(*operands)
    if job.packed is None:
        job.packed = job.pack()
    if not CHECKED:
        return _launch(job, operands, thread_count)
    with checked.confined(job.kernel.name, (*operands, job.packed), job.written):
        return _launch(job, operands, thread_count)


def _launch(job: Job, operands: tuple[np.ndarray, ...], count: int) -> int:
    if job.cost < tuning.PARALLEL_COST:
        run_small = partial(_serial_entry(False), job.packed)
        if not CHECKED:
            job.run_small = run_small
        return run_small(*operands)
    count = min(count or threads.available(job.cost), job.units)
    lock = threads.in_pool.lock
    if count < 2 or not lock.acquire(blocking=False):
        return _serial_entry(True)(job.packed, *operands)
    try:
        if not threads.is_capped():
            return _in_parallel(job, operands, count)
        with threads.within_quota():
            return _in_parallel(job, operands, count)
    finally:
        lock.release()


def _in_parallel(job: Job, operands: tuple[np.ndarray, ...], count: int) -> int:
    enter, launch = _parallel_entry()
    launch[entry.THREADS], launch[entry.BUSY] = count, 0
    began = perf_counter_ns()
    fault = enter(job.packed, *operands)
    threads.report(perf_counter_ns() - began, launch[entry.BUSY])
    return fault


@cache
def _serial_entry(release_gil: bool) -> Entry:
    return _as_builtin(entry.serial_entry(release_gil))


@cache
def _parallel_entry() -> tuple[Entry, memoryview]:
    """The entry, and its `Launch` record, which belongs to whoever holds the pool."""
    kernels = entry.launcher().address(), entry.worker().address()
    launch = np.array(entry.Launch(*kernels, 0, tuning.CHUNKS_PER_THREAD, 0), np.int64)
    return partial(_as_builtin(entry.parallel_entry()), launch), launch.data


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_METH_FASTCALL = 0x80
_definitions: list[_MethodDefinition] = []  # CPython keeps only a pointer to each


def _as_builtin(kernel: Kernel) -> Entry:
    """A kernel as a built-in function, which skips a Numba dispatcher's type checks."""
    definition = _MethodDefinition(b"enter", kernel.address(), _METH_FASTCALL, None)
    _definitions.append(definition)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.byref(definition), None, None)
