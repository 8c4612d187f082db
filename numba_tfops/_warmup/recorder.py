"""Append a program's distinct calls to a file."""

import inspect
import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from . import records
from .describing import describe
from .equivalents import Equivalent

# Sliding windows and ragged batches make new calls without end, but need few kernels.
MAX_CALLS_PER_OP = 10_000


class _Thread(threading.local):
    in_call = False  # what a recorded call does in turn comes with its replay


_thread = _Thread()
_signature = cache(inspect.signature)


def call_op(path: str, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # An iterator of inputs has to last for both the op and the record.
    args = tuple(map(_lasting, args)) if op.__name__ == "add_n" else args
    kwargs = {name: _lasting(x) if name == "inputs" else x for name, x in kwargs.items()}

    def as_called() -> Equivalent:
        return op.__name__, _signature(op).bind(*args, **kwargs).arguments

    return _call(path, lambda: op(*args, **kwargs), as_called)


def call_method(
    path: str, method: Any, equivalent: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    return _call(path, lambda: method(*args, **kwargs), lambda: equivalent(*args[1:], **kwargs))


def _lasting(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else value


def _call(path: str, run: Callable[[], Any], as_public: Callable[[], Equivalent]) -> Any:
    if _thread.in_call:
        return run()
    _thread.in_call = True
    try:
        result = run()
        try:
            if call := describe(*as_public()):
                _recording(path).add(call)
        except Exception as error:  # the call has done its work, and must not fail now
            warnings.warn(f"a call was not recorded in {path}: {error}", stacklevel=4)
        return result
    finally:
        _thread.in_call = False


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
