"""A kernel with its constants, and how one becomes a step of a prepared call."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from numba_tfops._backends.builder import place_of
from numba_tfops._core.view import View

from ..language import checked
from ..language.tables import laid_out
from . import crew, entry, threads
from .compiler import Function, Kernel
from .machine import CHECKED

# Takes the call's number of index tuples and its buffers; returns NO_FAULT or a bad position.
Step = Callable[[int, list[np.ndarray]], int]


class PerTuple(int):
    """A word of a job that each call multiplies by its own number of index tuples."""


COUNT = PerTuple(1)


class Job:
    """Work that is ready to run on any arrays of the layouts that it was planned for.

    `fields` is the record that the kernel reads: integers, other kernels and nested parts.
    `units` is the number of independent pieces, `cost` the estimated nanoseconds on one thread,
    and `written` the number of leading operands that the kernel writes.
    """

    __slots__ = ("_packed", "cost", "fields", "kernel", "per_tuple", "units", "words", "written")

    def __init__(
        self, kernel: Kernel, fields: tuple[object, ...], units: int, cost: float, written: int = 1
    ) -> None:
        self.kernel, self.fields, self.cost, self.written = kernel, fields, cost, written
        self.units = units
        self.words = [*entry.Header(kernel, units), *laid_out(fields)]
        self.per_tuple = [at for at, word in enumerate(self.words) if type(word) is PerTuple]
        self._packed: list[int] = []

    def kernels(self) -> list[Kernel]:
        """Every kernel that running the job may need."""
        launchers = entry.launcher(), crew.crew_launcher(), crew.crew_member()
        team = (*launchers, entry.worker()) if threads.worth(self.cost) > 1 else ()
        return [entry.entry(), *team, *(word for word in self.words if isinstance(word, Kernel))]

    def step(self, operands: Sequence[View], thread_count: int = 0) -> Step:
        """A launch on views of a call's buffers, by default on as many threads as are free then."""
        if not self._packed:
            self._packed = [x.address() if isinstance(x, Kernel) else x for x in self.words]
        buffers, offsets = zip(*[place_of(view.address) for view in operands], strict=True)
        image, patches = [*offsets, *self._packed], [len(offsets) + at for at in self.per_tuple]
        most = thread_count or threads.worth(self.cost)
        pool = threads.pool.ctypes.data if most > 1 and threads.start() > 1 else 0
        header = entry.Launch(
            words=len(image),
            operands=len(offsets),
            patches=len(patches),
            cost=int(min(self.cost, 2**62)),
            threads=most,
            pool=pool,
        )
        launch = np.array([*header, *image, *buffers, *patches], np.int64)
        step: Step = partial(as_builtin(entry.entry()), launch)
        return partial(self._confined, step, operands) if CHECKED else step

    def _confined(
        self, step: Step, operands: Sequence[View], count: int, buffers: list[np.ndarray]
    ) -> int:
        spans = []
        for view in operands:
            (number, low), (_, high) = map(place_of, view.span())
            start = buffers[number].ctypes.data
            spans.append((start + low, start + high))
        with checked.confined(self.kernel.name, spans, self.written):
            return step(count, buffers)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_METH_FASTCALL = 0x80
_definitions: list[_MethodDefinition] = []  # CPython keeps only a pointer to each


@cache
def as_builtin(kernel: Kernel) -> Function:
    """A kernel as a built-in function, which skips a Numba dispatcher's type checks."""
    definition = _MethodDefinition(b"enter", kernel.address(), _METH_FASTCALL, None)
    _definitions.append(definition)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.byref(definition), None, None)
