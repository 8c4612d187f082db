"""Turn a call's arguments into a record: the layouts of its arrays, and its options."""

import math
import operator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from numba_tfops._backends.dispatch import select
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.arrays import is_python_value
from numba_tfops._core.casting import as_array_of
from numba_tfops._core.combiners import reduction_of
from numba_tfops._core.dtypes import dtype_of, kind_of
from numba_tfops._core.types import Strided
from numba_tfops._core.view import View
from numba_tfops._core.views import dense_strides, extent
from numba_tfops._ops.equivalents import Planned, policy_options
from numba_tfops._ops.extending import read_paddings
from numba_tfops._ops.indices import IndexPlan, is_per_axis, read_integers
from numba_tfops._ops.segments import segment_count
from numba_tfops._ops.table import OPS, Op
from numba_tfops._ops.values import FILLS

from .records import Call, dtype_name

ALIGNMENT = 16  # of the widest access of a GPU kernel, which is chosen by its arrays' addresses
_TARGETS = ("ref", "tensor", "input", "destination")


class _Lazy(Exception):
    """The call only builds a graph, whose tasks make calls of their own."""


class _Placed(NamedTuple):
    on_gpu: bool
    low: int
    high: int
    address: int
    layout: dict[str, Any]


def describe(op: str, arguments: dict[str, Any]) -> Call | None:
    """The record of a call that has succeeded; None if it ran no kernel itself."""
    arguments = {name: value for name, value in arguments.items() if name != "name"}
    describer = _Describer(arguments, OPS[op])
    try:
        if "segment_ids" in arguments:  # a record holds no values to infer it from
            ids, size = arguments["segment_ids"], arguments.get("num_segments")
            if size is None and not isinstance(ids, IndexPlan):
                arguments["num_segments"] = segment_count(
                    _device(ids), read_integers(_device(ids), ids), None
                )
        described = {name: describer.argument(name, value) for name, value in arguments.items()}
    except _Lazy:
        return None
    on_gpu = any(array.on_gpu for array in describer.placed)
    for array in describer.placed:
        if array.on_gpu != on_gpu:  # it is packed as it is uploaded
            array.layout.pop("strides", None)
    _note_addresses([array for array in describer.placed if array.on_gpu == on_gpu])
    return Call(op, dict(sorted(described.items())), "cuda" if on_gpu else "cpu")


class _Describer:
    def __init__(self, arguments: dict[str, Any], op: Op) -> None:
        self.arguments, self.op = arguments, op
        self.placed: list[_Placed] = []
        self.alive: list[Strided] = []  # a freed temporary would seem to overlap the next

    def argument(self, name: str, value: Any) -> Any:
        if value is None:
            return None
        if name in ("updates", "value") and is_python_value(value):
            return self.layout(self.typed(value))
        if name in ("indices", "segment_ids"):
            return self.indices(value)
        if name in self.op.lists:
            return [self.layout(_read(each)) for each in value]
        if name in self.op.arrays:
            return self.layout(_read(value))
        if name == "dtype":
            return dtype_name(dtype_of(value))
        if name == "paddings":
            value = read_paddings(value, np.ndim(self.arguments["tensor"]))
        return _fill(value) if name in FILLS else _option(value)

    def typed(self, value: Any) -> Strided:
        """A list or scalar, which takes the target's dtype."""
        given = {name: x for name, x in self.arguments.items() if x is not None}
        positions = reduction_of(given.get("reduce", "add")).gives_integers
        targets = _TARGETS if positions else (*_TARGETS, "out")
        if "dtype" in given:
            return as_array_of(value, dtype_of(given["dtype"]), "value")
        for name in targets:
            if name in given:
                return as_array_of(value, _read(given[name]).dtype, "value")
        return _read(value)

    def indices(self, value: Any) -> Any:
        if isinstance(value, IndexPlan):
            value = Planned(value._as_given(), value.shape, value._policy)
        if isinstance(value, Planned):
            plan = {"indices": self.indices(value.indices), "shape": list(value.shape)}
            return {"plan": plan | policy_options(value.policy)}
        if is_per_axis(value):
            return [self.indices(entry) for entry in value]
        return self.layout(
            value if isinstance(value, View) else read_integers(_device(value), value)
        )

    def layout(self, array: Any) -> dict[str, Any]:
        shape, strides, itemsize = array.shape, array.strides, array.dtype.itemsize
        layout = {"dtype": dtype_name(array.dtype), "shape": list(shape)}
        if array.size and not array.dtype.hasobject:
            if strides != dense_strides(shape, itemsize):
                layout["strides"] = list(strides)
            on_gpu = not isinstance(array, np.ndarray)
            address = array.address if on_gpu else array.ctypes.data
            low, high = extent(shape, strides, itemsize)
            self.placed.append(_Placed(on_gpu, address + low, address + high, address, layout))
            self.alive.append(array)
        return layout


def _device(value: Any) -> StridedDevice[Any]:
    device = select(value)
    if not isinstance(device, StridedDevice):
        raise _Lazy
    return device


def _read(value: Any) -> Strided:
    return value if isinstance(value, View) else _device(value).read(value, "an argument")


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


def _fill(value: Any) -> Any:
    """A real number decides between kernels. Of any other fill, only its presence does."""
    with suppress(TypeError, ValueError, _Lazy):
        array = _read(value)
        if isinstance(array, np.ndarray) and not array.ndim and kind_of(array.dtype) in "biufc":
            number = array.item()
            if not isinstance(number, complex) or not number.imag:
                return number.real if math.isfinite(number.real) else str(number.real)
    return {}


def _option(value: Any) -> Any:
    if value is None or isinstance(value, bool | str):
        return value
    if hasattr(value, "tolist"):
        return value.tolist()
    try:
        return operator.index(value)
    except TypeError:
        return [_option(entry) for entry in value]
