"""Append a program's distinct calls to a file, in the format that `docs/warmup.md` specifies.

A record is a call of a public op, with the layouts of its arrays in place of their contents.
"""

import codecs
import json
import math
import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from numba_tfops._core.dtypes import element_of, kind_of
from numba_tfops._core.strides import dense_strides, extent
from numba_tfops._core.types import ArrayLike, S
from numba_tfops._core.view import View

from .equivalents import Equivalent, Planned, equivalents, policy_options
from .requests import Request

_setting = os.environ.get("NUMBA_TFOPS_RECORD")
FILE = _setting and os.path.abspath(os.path.expanduser(_setting))  # the program may change folder
VERSION = 1
FILLS = ("fill_value", "constant_values")  # the arguments of which a record keeps the value
ALIGNMENT = 16  # of the widest access of a GPU kernel, which is chosen by its arrays' addresses
# Sliding windows and ragged batches make new calls without end, but need few kernels.
MAX_CALLS_PER_OP = 10_000

Json: TypeAlias = ArrayLike


class Call(NamedTuple):
    """A call of an op, with its arguments by name."""

    op: str
    arguments: dict[str, Json]
    device: str = "cpu"


class _Thread(threading.local):
    is_paused = False


_thread = _Thread()


@contextmanager
def paused() -> Iterator[None]:
    """For the work inside a call that is itself recorded, and whose replay will do that work."""
    was, _thread.is_paused = _thread.is_paused, True
    try:
        yield
    finally:
        _thread.is_paused = was


def add_request(request: Request[S], out: S | None, result: S) -> None:
    """Record a request of a gradient or a `TensorArray`, which no op has made."""
    add(lambda: equivalents(request, out, result))


def add(calls: Callable[[], Iterable[Equivalent]]) -> None:
    """Record calls whose arrays are ndarrays or views, and whose options are plain values."""
    if _thread.is_paused or not FILE:
        return
    try:
        with paused():
            for op, arguments in calls():
                _file(FILE).add(_described(op, arguments))
    except Exception as error:  # the call has done its work, and must not fail now
        warnings.warn(f"a call was not recorded in {FILE}: {error}", stacklevel=1)


def as_line(call: Call) -> bytes:
    fields = {"version": VERSION, "op": call.op, "device": call.device, "arguments": call.arguments}
    return json.dumps(fields, allow_nan=False).encode()


def numbered_lines(text: bytes) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank. Joining files can leave a byte order mark on any of them."""
    for number, line in enumerate(text.split(b"\n"), 1):
        if line := line.removeprefix(codecs.BOM_UTF8).strip():
            yield number, line


def dtype_name(dtype: np.dtype) -> str:
    """What matters of `dtype` to a kernel. A record's fields do not."""
    if dtype.hasobject:
        return "StringDType" if dtype.kind == "T" else "object"
    element = element_of(dtype)
    if element and (dtype.isnative or element == "bfloat16"):
        return element
    return dtype.str if element or dtype.kind in "SUMm" else f"V{dtype.itemsize}"


class _File:
    """A file that other processes may append to as well. At worst, a race repeats a line."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.added: Counter[str] = Counter()
        text = b""
        with suppress(OSError):
            if os.path.isfile(path):
                with open(path, "rb") as file:
                    text = file.read()
        self.lines = {line for _, line in numbered_lines(text)}
        self.lead = b"\n" if text and not text.endswith(b"\n") else b""

    def add(self, call: Call) -> None:
        line = as_line(call)
        if line in self.lines:
            return
        if self.added[call.op] >= MAX_CALLS_PER_OP:
            raise OverflowError(f"{call.op} already has {MAX_CALLS_PER_OP} distinct calls there")
        self.lines.add(line)
        self.added[call.op] += 1
        with open(self.path, "ab", buffering=0) as file:  # one write, so that lines never mix
            file.write(self.lead + line + b"\n")
        self.lead = b""


_file = cache(_File)


class _Placed(NamedTuple):
    on_gpu: bool
    low: int
    high: int
    address: int
    layout: dict[str, Json]


def _described(op: str, arguments: dict[str, ArrayLike]) -> Call:
    placed: list[_Placed] = []

    def as_json(value: ArrayLike) -> Json:
        if isinstance(value, Planned):
            plan = {"indices": as_json(value.indices), "shape": list(value.shape)}
            return {"plan": plan | policy_options(value.policy)}
        if isinstance(value, list | tuple):
            return list(map(as_json, value))
        if isinstance(value, np.ndarray | View):
            return _layout(value, placed)
        return dtype_name(value) if isinstance(value, np.dtype) else value

    described = {name: _fill(x) if name in FILLS else as_json(x) for name, x in arguments.items()}
    on_gpu = any(array.on_gpu for array in placed)
    for array in placed:
        if array.on_gpu != on_gpu:  # it is packed as it is uploaded
            array.layout.pop("strides", None)
    _note_addresses([array for array in placed if array.on_gpu == on_gpu])
    return Call(op, dict(sorted(described.items())), "cuda" if on_gpu else "cpu")


def _layout(array: np.ndarray | View, placed: list[_Placed]) -> dict[str, Json]:
    shape, strides, itemsize = array.shape, array.strides, array.dtype.itemsize
    layout = {"dtype": dtype_name(array.dtype), "shape": list(shape)}
    if array.size and not array.dtype.hasobject:
        if strides != dense_strides(shape, itemsize):
            layout["strides"] = list(strides)
        address = array.address if isinstance(array, View) else array.ctypes.data
        low, high = (address + end for end in extent(shape, strides, itemsize))
        on_gpu = isinstance(array, View)
        placed.append(_Placed(on_gpu=on_gpu, low=low, high=high, address=address, layout=layout))
    return layout


def _note_addresses(arrays: list[_Placed]) -> None:
    """Give arrays that overlap a common "memory", and each one an "offset" within that."""
    groups: list[list[_Placed]] = []
    reach = 0
    for array in sorted(arrays, key=lambda array: array.low):
        if array.low >= reach:
            groups.append([])
        groups[-1].append(array)
        reach = max(reach, array.high)
    # Numbered in the order of the arguments, since addresses differ from run to run.
    position = {id(array): at for at, array in enumerate(arrays)}
    for group in groups:
        origin = group[0].low - (group[0].low % ALIGNMENT if group[0].on_gpu else 0)
        if len(group) > 1 or origin != group[0].low:
            memory = min(position[id(array)] for array in group)
            for array in group:
                array.layout.update(memory=memory, offset=array.address - origin)


def _fill(fill: ArrayLike) -> Json:
    """A real number decides between kernels. Of any other fill, only its presence does."""
    if isinstance(fill, np.ndarray) and not fill.ndim and kind_of(fill.dtype) in "biufc":
        number = fill.item()
        if not isinstance(number, complex) or not number.imag:
            return number.real if math.isfinite(number.real) else str(number.real)
    return None if fill is None else {}
