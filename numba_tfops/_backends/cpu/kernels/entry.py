"""From Python into a kernel, on one thread or many.

A job kernel is `kernel(job, operands, start, stop)`. It does units `start` to `stop` of the work
that `job` describes on the addresses in `operands`, and returns NO_FAULT or a bad position.

An entry is a Python function in CPython's fast calling convention. It takes a packed `Launch`, the
call's number of index tuples, and the list of the call's buffers, which are ndarrays.
"""

import ctypes
import sys
from typing import NamedTuple

from numba import prange

from numba_tfops._backends.builder import NO_FAULT

from ..language.intrinsics import (
    WORD,
    allocator,
    atomic,
    call,
    external,
    keep_subnormals,
    peek,
    poke,
    record,
    restore_float_mode,
    stay_rolled,
)
from ..language.python import data_of, from_int, list_item, to_int
from ..language.tables import Raw, stack
from ..runtime import linker
from ..runtime.compiler import Callee, Function, helper, kernel, parallel_kernel
from ..runtime.machine import LINE

MAX_THREADS = 256
_STACKED_WORDS = 1024  # enough for any job, unless it is a sum of about as many arrays


class Launch(NamedTuple):
    """Followed by an image: each operand's offset, and then the job. After that comes each
    operand's buffer, and the place in the image of each word that is meant per index tuple."""

    words: int  # in the image
    operands: int
    patches: int


class Header(NamedTuple):
    """The start of a packed job. The kernel's own fields follow."""

    kernel: Callee
    units: int


class Pool(NamedTuple):
    """The process's one record of its thread pool."""

    launcher: int
    worker: int
    limit: int  # the most threads that this process may use
    chunks_per_thread: int
    taken: int  # some threading layers abort if two threads launch at once
    lost_ns: int  # by how much the last launch outlasted its threads' work together


class Team(NamedTuple):
    """What the threads of one launch share. Each one's next chunk follows, on a line of its own."""

    fault: int
    busy_ns: int
    job: int
    operands: int
    chunks_per_thread: int


TAKEN, LOST = map(Pool._fields.index, ("taken", "lost_ns"))
_FAULT, _BUSY, _JOB, _OPERANDS, _CHUNKS = range(0, WORD * len(Team._fields), WORD)
_IMAGE, _FIELDS = WORD * len(Launch._fields), WORD * len(Header._fields)
_read_launch, _read_header, _read_pool, _read_team = map(record, (Launch, Header, Pool, Team))
_add, _minimum, _exchange = map(atomic, ("add", "min", "xchg"))
_release_gil, _restore_gil = external("PyEval_SaveThread"), external("PyEval_RestoreThread")

_CLOCK = "_timespec64_get" if sys.platform == "win32" else "timespec_get"
linker.define(
    "numba_tfops_clock", ctypes.cast(linker.c_library()[_CLOCK], ctypes.c_void_p).value or 0
)
_read_clock, _new_timespec = external("numba_tfops_clock"), allocator(2 * WORD)


@helper
def _now() -> int:
    space = _new_timespec()
    _read_clock((space, 1))
    return peek(space) * 1_000_000_000 + (peek(space + WORD) & 0xFFFFFFFF)


def _entry(run: Function) -> Function:
    """The entry that gives `run(job, operands, arguments)` its own copy of a launch's image."""
    new_image, no_memory = stack(Raw, WORD * _STACKED_WORDS), external("PyErr_NoMemory")
    allocate, free = external("PyMem_RawMalloc"), external("PyMem_RawFree")

    def enter(module: int, arguments: int, given: int) -> int:
        packed, buffers = data_of(peek(arguments)), peek(arguments + 2 * WORD)
        launch, count = _read_launch(packed), to_int((peek(arguments + WORD),))
        on_heap = launch.words > _STACKED_WORDS
        image = allocate((WORD * launch.words,)) if on_heap else new_image()
        if not image:
            return no_memory(())
        for at in range(0, WORD * launch.words, WORD):
            stay_rolled()
            poke(image + at, peek(packed + _IMAGE + at))
        numbers = packed + _IMAGE + WORD * launch.words
        for at in range(0, WORD * launch.operands, WORD):
            poke(image + at, peek(image + at) + data_of(list_item((buffers, peek(numbers + at)))))
        for patch in range(launch.operands, launch.operands + launch.patches):
            stay_rolled()
            word = image + WORD * peek(numbers + WORD * patch)
            poke(word, peek(word) * count)
        fault = run(image + WORD * launch.operands, image, arguments)
        if on_heap:
            free((image,))
        return from_int((fault,))

    return enter


@helper
def _alone(job: int, operands: int, arguments: int) -> int:
    header, mode = _read_header(job), keep_subnormals()
    fault = call(header.kernel, (job + _FIELDS, operands, 0, header.units))
    restore_float_mode(mode)
    return fault


@kernel
def small_entry() -> Function:
    """`enter(launch, count, buffers)`, which keeps the GIL: taking it back can cost far more."""
    return _entry(_alone)


@kernel
def large_entry() -> Function:
    """`enter(launch, count, buffers, threads, pool)`. Numba's launcher releases the GIL itself.

    The pool is taken and given back here, where Ctrl-C cannot come between the two.
    """
    new_team = allocator(LINE * (MAX_THREADS + 1))

    @helper
    def run(job: int, operands: int, arguments: int) -> int:
        threads = min(to_int((peek(arguments + 3 * WORD),)), _read_header(job).units)
        state = data_of(peek(arguments + 4 * WORD))
        if threads < 2 or _exchange(state + WORD * TAKEN, 1):
            thread = _release_gil(())
            fault = _alone(job, operands, arguments)
            _restore_gil((thread,))
            return fault
        pool, team, began = _read_pool(state), new_team(), _now()
        poke(team + _FAULT, NO_FAULT)
        poke(team + _BUSY, 0)
        poke(team + _JOB, job)
        poke(team + _OPERANDS, operands)
        poke(team + _CHUNKS, pool.chunks_per_thread)
        for thread in range(threads):
            stay_rolled()
            poke(team + LINE * (thread + 1), 0)
        call(pool.launcher, (pool.worker, threads, pool.limit, team))
        poke(state + WORD * LOST, _now() - began - peek(team + _BUSY))
        _exchange(state + WORD * TAKEN, 0)
        return peek(team + _FAULT)

    return _entry(run)


@parallel_kernel
def launcher() -> Function:
    """The one parallel loop: every kernel's parallel form is this around its serial form."""
    get_threads, set_threads = external("get_num_threads"), external("set_num_threads")

    def launch(worker: int, threads: int, limit: int, team: int) -> int:
        before = get_threads(()) & 0xFFFFFFFF
        # The pool's spare threads spin, which would use up a container's CPU quota.
        set_threads((min(before, limit),))
        for thread in prange(threads):
            call(worker, (team, threads, thread))
        set_threads((before,))
        return 0

    return launch


@kernel
def worker() -> Function:
    """One thread's work: its own chunks in order, then any that others have not begun."""

    def work(shared: int, threads: int, thread: int) -> int:
        began, team, mode = _now(), _read_team(shared), keep_subnormals()
        header = _read_header(team.job)
        each = min(team.chunks_per_thread, -(-header.units // threads))
        chunks = each * threads
        for turn in range(threads):
            owner = (thread + turn) % threads
            counter = shared + LINE * (owner + 1)
            while peek(counter) < each:
                taken = _add(counter, 1)
                if taken >= each:
                    break
                chunk = owner * each + taken
                start, stop = header.units * chunk // chunks, header.units * (chunk + 1) // chunks
                if start < stop:
                    fault = call(header.kernel, (team.job + _FIELDS, team.operands, start, stop))
                    if fault != NO_FAULT:
                        _minimum(shared + _FAULT, fault)
        restore_float_mode(mode)
        _add(shared + _BUSY, _now() - began)
        return 0

    return work
