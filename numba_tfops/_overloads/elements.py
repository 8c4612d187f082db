"""Loading, converting and storing one element, as the values that `Arithmetic` takes."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from numba_tfops._core.dtypes import ELEMENTS, TIME, element_of
from numba_tfops._reductions.arithmetic import Value

WORD = cgutils.intp_t


def kind_of(dtype: np.dtype) -> str:
    """The kind of element. With none, a value can only be moved, and is its own address."""
    element = TIME if dtype.kind in "Mm" else element_of(dtype)
    return ELEMENTS[element].kind if element else ""


def moved(builder: Any, pointer: Value, where: Sequence[Value], strides: Sequence[Value]) -> Value:
    """`pointer`, moved by each stride in bytes as many times as `where` says."""
    start = builder.bitcast(pointer, cgutils.voidptr_t)
    offset = reduce(builder.add, map(builder.mul, where, strides), WORD(0))
    return builder.bitcast(builder.gep(start, [offset]), pointer.type)


def load(builder: Any, pointer: Value, source: np.dtype, *casts: np.dtype) -> Value:
    """An element, cast to each of `casts` in turn, as `_core.casting` allows."""
    if not kind_of(source):
        return pointer
    # Numba types an unaligned array like any other.
    parts = [builder.load(part, align=1) for part in _parts(builder, pointer, source)]
    for target in casts:
        if target != source:
            to = _part_type(target)
            parts = [_converted(builder, part, source.kind, to) for part in parts]
            parts, source = [*parts, to(0)][: 2 if target.kind == "c" else 1], target
    return tuple(parts) if source.kind == "c" else parts[0]


def store(builder: Any, pointer: Value, dtype: np.dtype, value: Value) -> None:
    if kind_of(dtype):
        parts = value if dtype.kind == "c" else (value,)
        for part, place in zip(parts, _parts(builder, pointer, dtype), strict=True):
            builder.store(part, place, align=1)
        return
    edges = np.flatnonzero(np.diff(_own_bytes(dtype), prepend=False, append=False))
    for start, stop in edges.reshape(-1, 2).tolist():
        ends = (moved(builder, end, [WORD(start)], [WORD(1)]) for end in (pointer, value))
        cgutils.raw_memcpy(builder, *ends, WORD(stop - start), 1)


def _own_bytes(dtype: np.dtype) -> np.ndarray:
    """False for padding, which in a view of some of a record's fields holds the others."""
    own = np.full(dtype.base.itemsize, dtype.base.names is None)
    for field, offset, *_ in (dtype.base.fields or {}).values():
        own[offset : offset + field.itemsize] |= _own_bytes(field)
    return np.tile(own, prod(dtype.shape))


def _part_type(dtype: np.dtype) -> ir.Type:
    size = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
    if dtype.kind in "fc":
        return ir.FloatType() if size == 4 else ir.DoubleType()
    return ir.IntType(8 * size)


def _parts(builder: Any, pointer: Value, dtype: np.dtype) -> list[Value]:
    start = builder.bitcast(pointer, _part_type(dtype).as_pointer())
    return [start, builder.gep(start, [WORD(1)])] if dtype.kind == "c" else [start]


def _converted(builder: Any, value: Value, kind: str, to: ir.Type) -> Value:
    if kind in "fc":
        return (builder.fpext if to == ir.DoubleType() else builder.fptrunc)(value, to)
    if kind == "b":
        value = builder.icmp_unsigned("!=", value, value.type(0))
    if not isinstance(to, ir.IntType):
        return (builder.sitofp if kind == "i" else builder.uitofp)(value, to)
    if to.width < value.type.width:
        return builder.trunc(value, to)
    return (builder.sext if kind == "i" else builder.zext)(value, to)
