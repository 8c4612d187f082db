"""From Python into a kernel, on one thread or many.

A job kernel is `kernel(job, operands, start, stop)`. It does units `start` to `stop` of the work
that `job` describes on the arrays in `operands`, and returns NO_FAULT or a bad position.
"""

import ctypes
import sys
from typing import NamedTuple

from numba import prange

from numba_tfops._backends.strided import NO_FAULT

from ..language.intrinsics import (
    WORD,
    allocator,
    atomic,
    call,
    external,
    operand,
    peek,
    poke,
    record,
)
from ..runtime import linker
from ..runtime.compiler import Callee, Function, helper, kernel, parallel_kernel
from ..runtime.machine import LINE

MAX_THREADS = 256


class Header(NamedTuple):
    """The start of a packed job. The kernel's own fields follow."""

    kernel: Callee
    units: int


class Launch(NamedTuple):
    """How to run a job on the thread pool, and on return, how long the threads worked."""

    launcher: int
    worker: int
    threads: int
    chunks_per_thread: int
    busy_ns: int


THREADS, BUSY = Launch._fields.index("threads"), Launch._fields.index("busy_ns")
_FIELDS = WORD * len(Header._fields)
_read_header, _read_launch = record(Header), record(Launch)
_add, _minimum = atomic("add"), atomic("min")

_CLOCK = "_timespec64_get" if sys.platform == "win32" else "timespec_get"
linker.define(
    "numba_tfops_clock", ctypes.cast(linker.c_library()[_CLOCK], ctypes.c_void_p).value or 0
)
_read_clock = external("numba_tfops_clock")


@helper
def _now(space: int) -> int:
    _read_clock((space, 1))
    return peek(space) * 1_000_000_000 + (peek(space + WORD) & 0xFFFFFFFF)


@kernel
def serial_entry(release_gil: bool) -> Function:
    """The Python function `enter(job, *operands)`, in CPython's fast calling convention."""
    to_python = external("PyLong_FromLongLong")
    release, restore = external("PyEval_SaveThread"), external("PyEval_RestoreThread")

    def enter(module: int, arguments: int, count: int) -> int:
        job = operand(arguments, 0)
        header = _read_header(job)
        thread = release(()) if release_gil else 0
        fault = call(header.kernel, (job + _FIELDS, arguments + WORD, 0, header.units))
        if release_gil:
            restore((thread,))
        return to_python((fault,))

    return enter


@kernel
def parallel_entry() -> Function:
    """The Python function `enter(launch, job, *operands)`. Numba's launcher releases the GIL."""
    to_python = external("PyLong_FromLongLong")
    allocate = allocator(LINE * (MAX_THREADS + 1))

    def enter(module: int, arguments: int, count: int) -> int:
        launch = _read_launch(operand(arguments, 0))
        # The first fault, then each thread's next chunk, on cache lines of their own.
        shared = allocate()
        poke(shared, NO_FAULT)
        for thread in range(launch.threads):
            poke(shared + LINE * (thread + 1), 0)
        call(launch.launcher, (launch.worker, launch.threads, arguments, shared))
        return to_python((peek(shared),))

    return enter


@parallel_kernel
def launcher() -> Function:
    """The one parallel loop: every kernel's parallel form is this around its serial form."""

    def launch(worker: int, threads: int, arguments: int, shared: int) -> int:
        for thread in prange(threads):
            call(worker, (arguments, shared, thread))
        return 0

    return launch


@kernel
def worker() -> Function:
    """One thread's work: its own chunks in order, then any that others have not begun."""
    allocate = allocator(2 * WORD)

    def work(arguments: int, shared: int, thread: int) -> int:
        clock = allocate()
        began = _now(clock)
        launch, job = _read_launch(operand(arguments, 0)), operand(arguments, 1)
        header = _read_header(job)
        each = min(launch.chunks_per_thread, -(-header.units // launch.threads))
        chunks = each * launch.threads
        for turn in range(launch.threads):
            owner = (thread + turn) % launch.threads
            counter = shared + LINE * (owner + 1)
            while peek(counter) < each:
                taken = _add(counter, 1)
                if taken >= each:
                    break
                chunk = owner * each + taken
                start, stop = header.units * chunk // chunks, header.units * (chunk + 1) // chunks
                if start < stop:
                    fault = call(header.kernel, (job + _FIELDS, arguments + 2 * WORD, start, stop))
                    if fault != NO_FAULT:
                        _minimum(shared, fault)
        _add(operand(arguments, 0) + WORD * BUSY, _now(clock) - began)
        return 0

    return work
