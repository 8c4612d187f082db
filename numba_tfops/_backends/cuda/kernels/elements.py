"""Words as numbers: the shared arithmetic, adapted to NVVM, and casts."""

from llvmlite import ir

from numba_tfops._core.dtypes import ELEMENTS, HALVES, itemsize_of
from numba_tfops._reductions.arithmetic import Arithmetic, Value
from numba_tfops._reductions.elementwise import Formula

from . import intrinsics
from .intrinsics import (
    F32,
    F64,
    I1,
    I32,
    I64,
    Builder,
    Function,
    load,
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
        return self.bits(scalar) if self.kind in "fc" else scalar

    def scalars(self, data: list[Value], lanes: int) -> list[Value]:
        pieces = split(self.builder, data, self.part_width, lanes * self.parts)
        return [self.from_bits(piece) for piece in pieces]

    def numbers(self, data: list[Value], lanes: int) -> list[list[Value]]:
        """The parts of each lane."""
        scalars = self.scalars(data, lanes)
        return [scalars[at : at + self.parts] for at in range(0, len(scalars), self.parts)]

    def encode(self, scalars: list[Value]) -> list[Value]:
        """The inverse of `scalars`."""
        return join(self.builder, [self.to_bits(scalar) for scalar in scalars])


def emit_formula(
    b: Builder, formula: Formula, data: list[Value], addresses: list[Value]
) -> tuple[list[Value], Value]:
    """The result's words, and whether it fits.

    The first operand comes as words, and the others by their addresses.
    """
    source, *others = formula.operands
    operands = [Numbers(b, source).scalars(data, 1)]
    for element, at in zip(others, addresses, strict=False):
        operands.append(Numbers(b, element).scalars(load(b, at, itemsize_of(element)), 1))
    numbers = Numbers(b, formula.result)
    excess = formula.emit_excess(numbers, operands[0])
    fits = I1(1) if excess is None else b.icmp_unsigned("==", excess, excess.type(0))
    return numbers.encode(formula.emit(numbers, operands)), fits
