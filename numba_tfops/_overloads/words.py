"""LLVM integers with Python's operators, so that emitted code reads like the loop it becomes."""

from collections.abc import Callable
from dataclasses import dataclass

from llvmlite import ir

INT64 = ir.IntType(64)


def _operator(method: str, *leading: str) -> Callable[["Word", "Word | int"], "Word"]:
    def apply(self: "Word", other: "Word | int") -> "Word":
        emit = getattr(self.builder, method)
        return Word(self.builder, emit(*leading, self.value, _value(other)))

    return apply


def _value(operand: "Word | int") -> ir.Value:
    return operand.value if isinstance(operand, Word) else INT64(operand)


@dataclass(frozen=True, eq=False)
class Word:
    """A 64-bit integer, a condition or an address in the code being emitted."""

    builder: ir.IRBuilder
    value: ir.Value
    unsigned: bool = False  # how an error message prints it

    __add__ = _operator("add")
    __sub__ = _operator("sub")
    __mul__ = _operator("mul")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __lt__ = _operator("icmp_signed", "<")
    __gt__ = _operator("icmp_signed", ">")
    equals = _operator("icmp_signed", "==")
    below = _operator("icmp_unsigned", "<")
    signed_remainder = _operator("srem")
    unsigned_remainder = _operator("urem")

    def __invert__(self) -> "Word":
        return Word(self.builder, self.builder.not_(self.value))

    def choose(self, if_true: "Word | int", if_false: "Word | int") -> "Word":
        picked = self.builder.select(self.value, _value(if_true), _value(if_false))
        return Word(self.builder, picked, isinstance(if_true, Word) and if_true.unsigned)

    def moved(self, offset: "Word | int") -> "Word":
        """This address, `offset` bytes on."""
        return Word(self.builder, self.builder.gep(self.value, [_value(offset)]))

    def as_integer(self) -> "Word":
        return Word(self.builder, self.builder.ptrtoint(self.value, INT64))
