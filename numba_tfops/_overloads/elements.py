"""Loading, converting and storing single elements.

Numbers are values as `Arithmetic` takes them. Any other element is only moved, and its value is
its address.
"""

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from numba_tfops._codegen.arithmetic import Value
from numba_tfops._core.dtypes import element_of

from .words import INT64, Word


def _part_type(dtype: np.dtype) -> ir.Type:
    size = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
    if dtype.kind in "fc":
        return ir.FloatType() if size == 4 else ir.DoubleType()
    return ir.IntType(8 * size)


def _parts(address: Word, dtype: np.dtype) -> list[ir.Value]:
    offsets = (0, dtype.itemsize // 2) if dtype.kind == "c" else (0,)
    pointer = _part_type(dtype).as_pointer()
    return [address.builder.bitcast(address.moved(offset).value, pointer) for offset in offsets]


def load(address: Word, dtype: np.dtype) -> Value:
    if element_of(dtype) is None:
        return address
    # Numba types an unaligned array like any other.
    parts = [address.builder.load(part, align=1) for part in _parts(address, dtype)]
    return tuple(parts) if dtype.kind == "c" else parts[0]


def store(address: Word, dtype: np.dtype, value: Value) -> None:
    builder = address.builder
    if element_of(dtype) is None:
        cgutils.raw_memcpy(builder, address.value, value.value, INT64(dtype.itemsize), 1)
        return
    values = value if dtype.kind == "c" else (value,)
    for part, pointer in zip(values, _parts(address, dtype), strict=True):
        builder.store(part, pointer, align=1)


def constant(number: np.ndarray) -> Value:
    part, item = _part_type(number.dtype), number.item()
    if number.dtype.kind == "c":
        return part(item.real), part(item.imag)
    return part(item if number.dtype.kind == "f" else int(item))


def convert(builder: ir.IRBuilder, value: Value, source: np.dtype, target: np.dtype) -> Value:
    """`astype`, for a cast that `_casting` allows."""
    if source == target:
        return value
    part = _part_type(target)
    if source.kind == "c":
        return tuple(_convert_part(builder, item, "f", part) for item in value)
    converted = _convert_part(builder, value, source.kind, part)
    return (converted, part(0)) if target.kind == "c" else converted


def _convert_part(builder: ir.IRBuilder, value: ir.Value, kind: str, to: ir.Type) -> ir.Value:
    if kind == "f":
        return (builder.fpext if to == ir.DoubleType() else builder.fptrunc)(value, to)
    if kind == "b":
        value = builder.icmp_unsigned("!=", value, value.type(0))
    if not isinstance(to, ir.IntType):
        return (builder.sitofp if kind == "i" else builder.uitofp)(value, to)
    if to.width < value.type.width:
        return builder.trunc(value, to)
    return (builder.sext if kind == "i" else builder.zext)(value, to)


def load_word(address: Word, dtype: np.dtype) -> Word:
    """An integer of any dtype, widened."""
    value = _convert_part(address.builder, load(address, dtype), dtype.kind, INT64)
    return Word(address.builder, value, unsigned=dtype.kind != "i")
