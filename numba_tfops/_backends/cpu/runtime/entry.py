"""From Python into a kernel, on one thread or many.

A job kernel is `kernel(job, operands, start, stop)`. It does units `start` to `stop` of the work
that `job` describes on the addresses in `operands`, and returns NO_FAULT or a bad position.

The entry is a Python function in CPython's fast calling convention. It takes a packed `Launch`, the
call's number of index tuples, and the list of the call's buffers, which are ndarrays.
"""

import ctypes
import sys
from typing import NamedTuple

from numba import prange

from numba_tfops._codegen.conventions import NO_FAULT

from ..language.checked import admit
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
from . import linker
from .compiler import (
    Callee,
    Function,
    helper,
    kernel,
    parallel_kernel,
)
from .machine import LINE

MAX_THREADS = 256
_CHUNK_COST = 10_000  # the least work that is worth taking over from another thread
_STACKED_WORDS = 1024  # enough for any job but those of very many arrays or regions


class Launch(NamedTuple):
    """Followed by an image: each operand's offset, and then the job. After that comes each
    operand's buffer, and the place in the image of each word that is meant per index tuple."""

    words: int  # in the image
    operands: int
    patches: int
    cost: int  # estimated nanoseconds on one thread
    threads: int  # the most that it is worth
    pool: int  # the address of the `Pool`, if that is more than 1


class Header(NamedTuple):
    """The start of a packed job. The kernel's own fields follow."""

    kernel: Callee
    units: int


class Pool(NamedTuple):
    """The process's one record of its thread pool."""

    launcher: int = 0
    worker: int = 0
    crew: int = 0  # the package's own threads, if the launcher uses those
    chosen: int = 0  # Numba's `get_num_threads`
    limit: int = 0  # the most threads that this process may use; 0 until that is known
    # Another library's limit, during a call on its arrays. It is not for each thread: only one has
    # the pool at a time, and no result depends on the number.
    cap: int = MAX_THREADS
    chunks_per_thread: int = 0
    taken: int = 0  # some threading layers abort if two threads launch at once
    launches: int = 0
    least_loss: int = 2000  # nanoseconds; see `after_launch` for this and the rest
    loss: int = 0
    warned: int = 0
    patience: int = 0
    paused_until: int = 0


# A launch that loses this much was waiting for a core. Waking a sleeping thread takes a tenth of
# it, and a scheduler's time slice several times more.
STALL_NS = 500_000
FIRST_PATIENCE, MAX_PATIENCE, MAX_PAUSE_NS = 4, 256, 2_000_000_000
GIL_COST = 60_000  # a shorter serial call keeps the GIL, since taking it back can cost far more


def after_launch(loss: int, warned: bool, patience: int) -> tuple[int, int]:
    """The pause and the new patience, after a launch outlasted its threads' work by `loss`.

    A small loss, as from waking the threads, only warns. Patience grows while losses recur.
    """
    if not loss:
        return 0, patience - (patience + 7) // 8
    if not warned and loss < STALL_NS:
        return 0, patience
    patience = min(max(4 * patience, FIRST_PATIENCE), MAX_PATIENCE)
    return min(loss * patience, MAX_PAUSE_NS), patience


def is_paused(cost: int, loss: int, wait: int) -> bool:
    """Whether to stay serial, `wait` before a pause ends. Work that dwarfs the loss does not."""
    return 0 < wait <= MAX_PAUSE_NS and cost < 8 * loss


class Team(NamedTuple):
    """What the threads of one launch share. Each one's next chunk follows, on a line of its own."""

    fault: int
    busy_ns: int
    job: int
    operands: int
    chunks_per_thread: int


_TAKEN, _LAUNCHES, _LOSS, _WARNED, _PATIENCE, _PAUSED_UNTIL = (
    WORD * Pool._fields.index(name)
    for name in ("taken", "launches", "loss", "warned", "patience", "paused_until")
)
_after_launch, _is_paused = helper(after_launch), helper(is_paused)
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


@helper
def _alone(job: int, operands: int, cost: int) -> int:
    thread = _release_gil(()) if cost >= GIL_COST else 0
    header, mode = _read_header(job), keep_subnormals()
    fault = call(header.kernel, (job + _FIELDS, operands, 0, header.units))
    restore_float_mode(mode)
    if thread:
        _restore_gil((thread,))
    return fault


_new_team = allocator(LINE * (MAX_THREADS + 1))


@helper
def _together(job: int, operands: int, launch: Launch) -> int:
    """The pool is taken and given back here, where Ctrl-C cannot come between the two.

    The launcher releases the GIL itself.
    """
    state, began = launch.pool, _now()
    pool, team = _read_pool(state), _new_team()
    threads = min(launch.threads, _read_header(job).units, pool.limit, pool.cap)
    if threads > 1:
        threads = min(threads, call(pool.chosen, ()) & 0xFFFFFFFF)
    paused = _is_paused(launch.cost, pool.loss, pool.paused_until - began)
    if threads < 2 or paused or _exchange(state + _TAKEN, 1):
        return _alone(job, operands, launch.cost)
    poke(team + _FAULT, NO_FAULT)
    poke(team + _BUSY, 0)
    poke(team + _JOB, job)
    poke(team + _OPERANDS, operands)
    poke(team + _CHUNKS, min(pool.chunks_per_thread, 1 + launch.cost // threads // _CHUNK_COST))
    for thread in range(threads):
        stay_rolled()
        poke(team + LINE * (thread + 1), 0)
    call(pool.launcher, (pool.worker, threads, pool.limit, pool.crew, team))
    ended = _now()
    loss = ended - began - peek(team + _BUSY)
    loss *= loss > pool.least_loss
    pause, patience = _after_launch(loss, pool.warned, pool.patience)
    poke(state + _LAUNCHES, pool.launches + 1)
    poke(state + _LOSS, loss)
    poke(state + _WARNED, loss > 0 and not pause)
    poke(state + _PATIENCE, patience)
    poke(state + _PAUSED_UNTIL, ended + pause)
    _exchange(state + _TAKEN, 0)
    return peek(team + _FAULT)


@kernel
def entry() -> Function:
    """`enter(launch, count, buffers)`, which runs the job from its own copy of the image."""
    new_image, no_memory = stack(Raw, WORD * _STACKED_WORDS), external("PyErr_NoMemory")
    allocate, free = external("PyMem_RawMalloc"), external("PyMem_RawFree")

    def enter(module: int, arguments: int, given: int) -> int:
        packed, buffers = data_of(peek(arguments)), peek(arguments + 2 * WORD)
        launch, count = _read_launch(packed), to_int((peek(arguments + WORD),))
        on_heap = launch.words > _STACKED_WORDS
        image = allocate((WORD * launch.words,)) if on_heap else new_image()
        if not image:
            return no_memory(())
        admit(image, WORD * launch.words)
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
        job = image + WORD * launch.operands
        fault = _together(job, image, launch) if launch.pool else _alone(job, image, launch.cost)
        if on_heap:
            free((image,))
        return from_int((fault,))

    return enter


@parallel_kernel
def launcher() -> Function:
    """The one parallel loop: every kernel's parallel form is this around its serial form."""
    get_threads, set_threads = external("get_num_threads"), external("set_num_threads")

    def launch(worker: int, threads: int, limit: int, crew: int, team: int) -> int:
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
