"""The one definition of each cast between numbers, as LLVM IR, for every back end.

A number is a list of its parts, each a scalar or a vector in the form that `arithmetic` describes.
"""

from functools import cache

import numpy as np
from llvmlite import ir

from numba_tfops._core.dtypes import ELEMENTS, HALVES, dtype_of, itemsize_of

from .arithmetic import Value, constant, like

I32, I64, F32, F64 = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()


def part_type(element: str) -> ir.Type:
    """The type that holds each part of an element."""
    part = ELEMENTS[ELEMENTS[element].part]
    if part.kind == "f":
        return F64 if part.size == 8 else F32
    return ir.IntType(8 * part.size)


@cache
def _rounds_once(source: str, target: str) -> bool:
    """NumPy rounds a wide number to a half once. Older ml_dtypes go through float32, so ask."""
    if target == "bfloat16" and itemsize_of(source) >= 4 and source != "float32":
        above_a_tie = np.array([2**30 + 2**22 + 1], source)
        return float(above_a_tie.astype(dtype_of(target))[0]) > 2**30
    return target == "float16" and source == "float64"


def cast(b: ir.IRBuilder, source: str, target: str, parts: list[Value]) -> list[Value]:
    """A number as NumPy would cast it. A half is left as a float32 that narrows to it."""
    if source == target:
        return parts
    kind, to = ELEMENTS[source].kind, like(parts[0], part_type(target))
    if kind == "b":
        parts = [b.icmp_unsigned("!=", parts[0], constant(parts[0].type, 0))]
    if ELEMENTS[target].kind in "biu":
        return [_resized(b, parts[0], part_type(target), kind == "i")]
    to_odd = target in HALVES and _rounds_once(source, target)
    parts = [_to_float(b, part, kind, to, to_odd) for part in parts]
    return [*parts, constant(to, 0.0)][:2] if ELEMENTS[target].kind == "c" else parts


def _resized(b: ir.IRBuilder, integer: Value, to: ir.IntType, signed: bool) -> Value:
    width = getattr(integer.type, "element", integer.type).width
    resize = b.trunc if width > to.width else b.sext if signed else b.zext
    return resize(integer, like(integer, to))


def _to_float(b: ir.IRBuilder, part: Value, kind: str, to: ir.Type, to_odd: bool) -> Value:
    """With `to_odd`, an inexact float32 is its odd neighbour, so a half of it is rounded once."""
    if kind in "biu":
        if not to_odd:
            return (b.sitofp if kind == "i" else b.uitofp)(part, to)
        part = _to_double(b, _resized(b, part, I64, kind == "i"), kind == "i")
    if getattr(part.type, "element", part.type) == F32:
        return b.fpext(part, to)
    rounded = b.fptrunc(part, to)
    if not to_odd:
        return rounded
    word, wide = like(part, I32), like(part, I64)
    bits, back = b.bitcast(rounded, word), b.fpext(rounded, part.type)
    too_large = b.icmp_unsigned(">", b.bitcast(back, wide), b.bitcast(part, wide))
    odd = b.or_(b.sub(bits, b.zext(too_large, word)), constant(word, 1))
    return b.bitcast(b.select(b.fcmp_ordered("!=", back, part), odd, bits), to)


def _to_double(b: ir.IRBuilder, integer: Value, signed: bool) -> Value:
    """Exactly; or beyond 53 bits, with the lowest 11 rounded off to odd."""
    lost = constant(integer.type, (1 << 11) - 1)
    sticky = b.add(b.and_(integer, lost), lost)  # carries out if any lost bit is set
    odd = b.and_(b.or_(integer, sticky), b.xor(lost, constant(integer.type, -1)))
    shifted = b.add(integer, constant(integer.type, signed << 53))
    exact = b.icmp_unsigned("<", shifted, constant(integer.type, 1 << 53 + signed))
    return (b.sitofp if signed else b.uitofp)(b.select(exact, integer, odd), like(integer, F64))
