"""Words as numbers: the shared arithmetic, adapted to NVVM, and casts."""

from functools import cache

import numpy as np
from llvmlite import ir

from numba_tfops._codegen.arithmetic import Arithmetic, Value
from numba_tfops._core.dtypes import ELEMENTS, HALVES, integer_range, itemsize_of

from . import intrinsics
from .intrinsics import (
    F32,
    F64,
    FLAG,
    I1,
    I32,
    I64,
    Builder,
    Function,
    emitted,
    record,
    resized,
    words,
)


def split(b: Builder, data: list[Value], width: int, count: int) -> list[Value]:
    """The first `count` integers of `width` bytes in some words."""
    if width == 8:
        wide = [b.zext(word, I64) for word in data]
        return [b.or_(wide[2 * at], b.shl(wide[2 * at + 1], I64(32))) for at in range(count)]
    starts, piece = range(0, count * width, width), ir.IntType(8 * width)
    return [b.trunc(b.lshr(data[at // 4], I32(at % 4 * 8)), piece) for at in starts]


def join(b: Builder, pieces: list[Value]) -> list[Value]:
    """The inverse of `split`."""
    bits = pieces[0].type.width
    if bits == 64:
        return [b.trunc(b.lshr(piece, I64(shift)), I32) for piece in pieces for shift in (0, 32)]
    data = [I32(0)] * max(len(pieces) * bits // 32, 1)
    for at, piece in enumerate(pieces):
        word, shift = divmod(at * bits, 32)
        data[word] = b.or_(data[word], b.shl(b.zext(piece, I32), I32(shift)))
    return data


class _OldBuilder:
    """NVVM reads LLVM 7, which has no `fneg`."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def __getattr__(self, name: str) -> Function:
        return getattr(self._builder, name)

    def fneg(self, value: Value) -> Value:
        # On the bits, since a float negation may give a NaN any sign.
        b, word = self._builder, I32 if value.type == F32 else I64
        return b.bitcast(b.xor(b.bitcast(value, word), word(-(1 << word.width - 1))), value.type)


class Numbers(Arithmetic):
    """Arithmetic on one element type. Its values are scalars, or pairs for complex numbers."""

    def __init__(self, builder: Builder, element: str) -> None:
        super().__init__(_OldBuilder(builder))
        self.element, self.kind = element, ELEMENTS[element].kind
        self.parts = 2 if self.kind == "c" else 1
        self.part_width = itemsize_of(element) // self.parts
        self.float_type = F64 if self.part_width == 8 else F32

    def product(self, first: Value, second: Value) -> Value:
        return intrinsics.rounded_product(self.builder, first, second)

    def widen(self, element: str, bits: Value) -> Value:
        if element == "float16":
            return intrinsics.from_float16(self.builder, bits)
        return super().widen(element, bits)

    def narrow(self, element: str, value: Value) -> Value:
        if element == "float16":
            return intrinsics.to_float16(self.builder, value)
        return super().narrow(element, value)

    def from_bits(self, bits: Value) -> Value:
        if self.element in HALVES:
            return self.widen(self.element, bits)
        return self.builder.bitcast(bits, self.float_type) if self.kind in "fc" else bits

    def to_bits(self, scalar: Value) -> Value:
        if self.element in HALVES:
            return self.narrow(self.element, scalar)
        return self._bits(scalar) if self.kind in "fc" else scalar

    def scalars(self, data: list[Value], lanes: int) -> list[Value]:
        pieces = split(self.builder, data, self.part_width, lanes * self.parts)
        return [self.from_bits(piece) for piece in pieces]

    def decode(self, data: list[Value], lanes: int) -> list[Value]:
        scalars = self.scalars(data, lanes)
        return list(zip(scalars[::2], scalars[1::2], strict=True)) if self.parts == 2 else scalars

    def encode(self, values: list[Value]) -> list[Value]:
        scalars = [part for pair in values for part in pair] if self.parts == 2 else values
        return join(self.builder, [self.to_bits(scalar) for scalar in scalars])


@cache
def caster(source: str, target: str, rounds_once: bool) -> Function:
    """`(words)`: the element as NumPy would cast it, and whether it fits an integer target."""

    @emitted(record(words(itemsize_of(target)), FLAG), words(itemsize_of(source)))
    def cast(b: Builder, data: list[Value]) -> Value:
        given, wanted = Numbers(b, source), Numbers(b, target)
        scalars = given.scalars(data, 1)
        if given.kind == "b":
            scalars = [b.icmp_unsigned("!=", scalars[0], scalars[0].type(0))]
        if wanted.kind in "biu":
            number = resized(b, scalars[0], I64, given.kind == "i")
            narrowed = b.trunc(number, ir.IntType(8 * wanted.part_width))
            return [wanted.encode([narrowed]), _fits(b, number, source, target)]
        parts = [_to_float(b, x, given, wanted.float_type, rounds_once) for x in scalars]
        value = (*parts, wanted.float_type(0))[:2] if wanted.kind == "c" else parts[0]
        return [wanted.encode([value]), I1(1)]

    return cast


def _fits(b: Builder, number: Value, source: str, target: str) -> Value:
    lows, highs = zip(*(integer_range(np.dtype(name)) for name in (source, target)), strict=True)
    compare = b.icmp_signed if ELEMENTS[source].kind == "i" else b.icmp_unsigned
    return b.and_(compare(">=", number, I64(max(lows))), compare("<=", number, I64(min(highs))))


def _to_float(b: Builder, scalar: Value, given: Numbers, to: ir.Type, to_odd: bool) -> Value:
    """With `to_odd`, an inexact float32 is its odd neighbour, so a half of it is rounded once."""
    if given.kind in "biu":
        signed = given.kind == "i"
        number = _shortened(b, resized(b, scalar, I64, signed), signed) if to_odd else scalar
        return (b.sitofp if signed else b.uitofp)(number, to)
    if scalar.type == F32:
        return b.fpext(scalar, to)
    rounded = b.fptrunc(scalar, to)
    if not to_odd:
        return rounded
    bits, back = b.bitcast(rounded, I32), b.fpext(rounded, F64)
    too_large = b.icmp_unsigned(">", b.bitcast(back, I64), b.bitcast(scalar, I64))
    odd = b.or_(b.sub(bits, b.zext(too_large, I32)), I32(1))
    return b.bitcast(b.select(b.fcmp_ordered("!=", back, scalar), odd, bits), F32)


def _shortened(b: Builder, number: Value, signed: bool) -> Value:
    """`number`, rounded to odd at the 24 bits that a float32 holds."""
    magnitude = b.xor(number, b.ashr(number, I64(63))) if signed else number
    zeros = b.ctlz(b.or_(magnitude, I64(1 << 23)), I1(0))
    lost = b.lshr(I64((1 << 40) - 1), zeros)
    sticky = b.add(b.and_(number, lost), lost)  # carries out if any lost bit is set
    return b.and_(b.or_(number, sticky), b.not_(lost))
