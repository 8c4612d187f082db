"""Append a program's distinct calls to a file."""

import inspect
import os
import threading
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

from numba_tfops._backends.repeats import Hooks
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._ops.equivalents import Equivalent, equivalents
from numba_tfops._ops.table import OPS

from . import records
from .describing import describe

# Sliding windows and ragged batches make new calls without end, but need few kernels.
MAX_CALLS_PER_OP = 10_000


class _Thread(threading.local):
    in_call = False  # what a recorded call does in turn comes with its replay


_thread = _Thread()
_signature = cache(inspect.signature)


def install(path: str) -> None:
    """Record every call from now on, and the requests of gradients and `TensorArray`s."""
    path = os.path.abspath(os.path.expanduser(path))  # the program may change its working folder
    Hooks.observer = partial(call_op, path)
    StridedDevice.observer = lambda *request: _record(path, equivalents(*request))


def call_op(path: str, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if op.__name__ not in OPS:  # a gradient, whose requests are recorded
        return op(*args, **kwargs)
    # An iterator of inputs has to last for both the op and the record.
    args = tuple(map(_lasting, args))
    kwargs = {name: _lasting(value) for name, value in kwargs.items()}
    with _unobserved():
        result = op(*args, **kwargs)
    _record(path, [(op.__name__, _signature(op).bind(*args, **kwargs).arguments)])
    return result


def _lasting(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else value


@contextmanager
def _unobserved() -> Iterator[None]:
    was, _thread.in_call = _thread.in_call, True
    try:
        yield
    finally:
        _thread.in_call = was


def _record(path: str, calls: Iterable[Equivalent]) -> None:
    if _thread.in_call:
        return
    try:
        with _unobserved():
            for op, arguments in calls:
                if call := describe(op, arguments):
                    _recording(path).add(call)
    except Exception as error:  # the call has done its work, and must not fail now
        warnings.warn(f"a call was not recorded in {path}: {error}", stacklevel=1)


class _Recording:
    """A file that other processes may append to as well. At worst, a race repeats a line."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.added: Counter[str] = Counter()
        text = b""
        with suppress(OSError):
            if os.path.isfile(path):
                with open(path, "rb") as file:
                    text = file.read()
        self.lines = {line for _, line in records.numbered_lines(text)}
        self.lead = b"\n" if text and not text.endswith(b"\n") else b""

    def add(self, call: records.Call) -> None:
        line = records.as_line(call)
        if line in self.lines:
            return
        if self.added[call.op] >= MAX_CALLS_PER_OP:
            raise OverflowError(f"{call.op} already has {MAX_CALLS_PER_OP} distinct calls there")
        self.lines.add(line)
        self.added[call.op] += 1
        with open(self.path, "ab", buffering=0) as file:  # one write, so that lines never mix
            file.write(self.lead + line + b"\n")
        self.lead = b""


_recording = cache(_Recording)
