"""The package's own threads, which stand in for Numba's `workqueue` threading layer.

That layer aborts the process if two threads launch work at once, and nothing shows whether the
host program is launching some. The crew is made of CPython's portable threads and locks, which
need no GIL and which the `threading` module does not see.
"""

import ctypes
from typing import NamedTuple

import numpy as np

from ..language.intrinsics import WORD, call, external, peek, poke
from .compiler import Function, kernel


class Member(NamedTuple):
    """One thread's record. Its two locks serve as signals: each is held until it is given."""

    number: int  # among the threads of a launch, whose caller is 0
    start: int
    done: int
    # For each launch, the arguments of the `worker` kernel:
    worker: int = 0
    team: int = 0
    threads: int = 0


_NUMBER, _START, _DONE, _WORKER, _TEAM, _THREADS, _SIZE = range(0, WORD * 7, WORD)
_wait, _signal = external("PyThread_acquire_lock"), external("PyThread_release_lock")
_release_gil, _restore_gil = external("PyEval_SaveThread"), external("PyEval_RestoreThread")


@kernel
def crew_member() -> Function:
    """A thread's whole life: it sleeps until a launch has work for it."""

    def serve(member: int) -> int:
        while _wait((peek(member + _START), 1)) & 1:
            arguments = peek(member + _TEAM), peek(member + _THREADS), peek(member + _NUMBER)
            call(peek(member + _WORKER), arguments)
            _signal((peek(member + _DONE),))
        return 0

    return serve


@kernel
def crew_launcher() -> Function:
    """Does what `entry.launcher` does, on the crew and the calling thread."""

    def launch(worker: int, threads: int, limit: int, crew: int, team: int) -> int:
        caller, end = _release_gil(()), crew + _SIZE * (threads - 1)
        for member in range(crew, end, _SIZE):
            poke(member + _WORKER, worker)
            poke(member + _TEAM, team)
            poke(member + _THREADS, threads)
            _signal((peek(member + _START),))
        call(worker, (team, threads, 0))
        for member in range(crew, end, _SIZE):
            _wait((peek(member + _DONE), 1))
        _restore_gil((caller,))
        return 0

    return launch


def _python_api(name: str, *arguments: int) -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, *[ctypes.c_ssize_t] * len(arguments))
    return prototype((name, ctypes.pythonapi))(*arguments)


def _held_lock() -> int:
    lock = _python_api("PyThread_allocate_lock")
    _python_api("PyThread_acquire_lock", lock, 1)
    return lock


def hire(count: int) -> tuple[int, int]:
    """Start up to `count` threads. Gives the address of their records, and how many did start."""
    serve = crew_member().address()
    members = np.array([Member(1 + at, _held_lock(), _held_lock()) for at in range(count)], "i8")
    _python_api("Py_IncRef", id(members))  # the threads read it until the process ends
    for started, member in enumerate(members):
        thread = _python_api("PyThread_start_new_thread", serve, member.ctypes.data)
        if ctypes.c_long(thread).value == -1:
            return members.ctypes.data, started
    return members.ctypes.data, count
