"""The one definition of each operation on two numbers, as LLVM IR, for every back end.

Values are LLVM scalars or vectors. A bool is an 8-bit integer, a half has been widened to float32,
and a complex number is a (real, imaginary) pair. Nothing here sets a fast-math flag.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

Value = Any  # an llvmlite value, or a pair of them
Number = list[Value]  # its parts: two for a complex number


def like(value: Value, element: ir.Type) -> ir.Type:
    """`element`, in as many lanes as `value` has."""
    vector = isinstance(value.type, ir.VectorType)
    return ir.VectorType(element, value.type.count) if vector else element


def constant(of: ir.Type, number: float) -> ir.Constant:
    if isinstance(of, ir.VectorType):
        return ir.Constant(of, [of.element(number)] * of.count)
    return of(number)


def splat(builder: ir.IRBuilder, scalar: Value, lanes: int) -> Value:
    word = ir.IntType(32)
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, word(0))
    return builder.shuffle_vector(single, single, constant(ir.VectorType(word, lanes), 0))


class Arithmetic:
    """Emits element arithmetic into `builder`. `kind` is an `Element`'s."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def combine(self, step: str, kind: str, old: Value, new: Value) -> Value:
        """`old <step> new`. A record's `operation` is the method of that name."""
        return getattr(self, step)(kind, old, new)

    def update(self, kind: str, old: Value, new: Value) -> Value:
        return new

    def add(self, kind: str, old: Value, new: Value) -> Value:
        if kind == "c":
            return tuple(map(self.builder.fadd, old, new))
        if kind == "b":
            return self._logical(self.builder.or_, old, new)
        return (self.builder.fadd if kind == "f" else self.builder.add)(old, new)

    def sub(self, kind: str, old: Value, new: Value) -> Value:
        if kind == "c":
            return tuple(map(self.builder.fsub, old, new))
        return (self.builder.fsub if kind == "f" else self.builder.sub)(old, new)

    def mul(self, kind: str, old: Value, new: Value) -> Value:
        b, times = self.builder, self.product
        if kind == "c":
            (p, q), (r, s) = old, new
            return b.fsub(times(p, r), times(q, s)), b.fadd(times(p, s), times(q, r))
        if kind == "b":
            return self._logical(b.and_, old, new)
        return (times if kind == "f" else b.mul)(old, new)

    def div(self, kind: str, old: Value, new: Value) -> Value:
        if kind == "c":
            return self._complex_quotient(old, new)
        return self.builder.fdiv(old, new) if kind == "f" else self._quotient(kind, old, new)

    def min(self, kind: str, old: Value, new: Value) -> Value:
        b = self.builder
        if kind == "b":
            return self._logical(b.and_, old, new)
        if kind != "f":
            return b.select(self.beats("min", kind, new, old), new, old)
        return b.bitcast(b.or_(*self._picks("<", old, new)), old.type)

    def max(self, kind: str, old: Value, new: Value) -> Value:
        b = self.builder
        if kind == "b":
            return self._logical(b.or_, old, new)
        if kind != "f":
            return b.select(self.beats("max", kind, new, old), new, old)
        picks = self._picks(">", old, new)
        # Subtracting the bits in which they differ leaves a number or a NaN, but turns -0 to +0.
        return b.fsub(*(b.bitcast(join(*picks), old.type) for join in (b.or_, b.xor)))

    def _picks(self, relation: str, old: Value, new: Value) -> list[Value]:
        """The bits of the winner, picked in both orders.

        They differ only for zeros of two signs and for NaN. OR-ing them then gives -0 and a NaN.
        """
        b, orders = self.builder, ((old, new), (new, old))
        return [self.bits(b.select(b.fcmp_ordered(relation, x, y), x, y)) for x, y in orders]

    def beats(self, op: str, kind: str, new: Value, old: Value) -> Value:
        """Whether `new` is strictly the better for "min" or "max". NaN is best; -0 is below +0."""
        b = self.builder
        relation = "<" if op == "min" else ">"
        if kind == "b":
            return b.icmp_unsigned(relation, self._truth(new), self._truth(old))
        if kind == "t" and op == "max":  # NaT is the least int64, so this makes it the greatest
            new, old = (b.sub(time, constant(time.type, 1)) for time in (new, old))
        if kind != "f":
            return (b.icmp_unsigned if kind == "u" else b.icmp_signed)(relation, new, old)
        by_sign = b.icmp_signed(relation, self.bits(new), self.bits(old))
        tie = b.and_(b.fcmp_ordered("==", new, old), by_sign)
        better = b.or_(b.fcmp_unordered(relation, new, old), tie)
        return b.and_(better, b.fcmp_ordered("ord", old, old))

    def product(self, first: Value, second: Value) -> Value:
        """A rounded float product. A back end whose compiler fuses it into a sum overrides this."""
        return self.builder.fmul(first, second)

    def root(self, value: Value) -> Value:
        """A float64's square root."""
        lanes = f"v{value.type.count}" if isinstance(value.type, ir.VectorType) else ""
        module, name = self.builder.module, f"llvm.sqrt.{lanes}f64"
        kind = ir.FunctionType(value.type, [value.type])
        return self.builder.call(
            module.globals.get(name) or ir.Function(module, kind, name), [value]
        )

    def widen(self, element: str, bits: Value) -> Value:
        """A half, given as 16-bit integers, as float32."""
        b = self.builder
        word, single = like(bits, ir.IntType(32)), like(bits, ir.FloatType())
        wide = b.zext(bits, word)
        if element == "bfloat16":
            return b.bitcast(b.shl(wide, constant(word, 16)), single)
        magnitude = b.and_(wide, constant(word, 0x7FFF))
        shifted = b.shl(magnitude, constant(word, 13))
        normal = b.add(shifted, constant(word, (127 - 15) << 23))
        special = b.or_(shifted, constant(word, 0x7F800000))
        tiny = self.bits(b.fmul(b.sitofp(magnitude, single), constant(single, 2.0**-24)))
        result = b.select(self._below(magnitude, 0x7C00), normal, special)
        result = b.select(self._below(magnitude, 0x0400), tiny, result)
        sign = b.shl(b.xor(wide, magnitude), constant(word, 16))
        return b.bitcast(b.or_(result, sign), single)

    def narrow(self, element: str, value: Value) -> Value:
        """A float32 rounded to the nearest half, ties to even, as 16-bit integers."""
        b = self.builder
        bits = self.bits(value)
        word = bits.type
        is_nan = b.fcmp_unordered("uno", value, value)
        if element == "bfloat16":
            result = b.select(is_nan, constant(word, 0x7FC0), self._round_off(bits, 16))
            return b.trunc(result, like(value, ir.IntType(16)))
        magnitude = b.and_(bits, constant(word, 0x7FFFFFFF))
        normal = self._round_off(b.sub(magnitude, constant(word, (127 - 15) << 23)), 13)
        # Adding 0.5 leaves a denormal half, correctly rounded, in the low bits.
        aligned = b.fadd(b.bitcast(magnitude, value.type), constant(value.type, 0.5))
        tiny = b.sub(self.bits(aligned), constant(word, 0x3F000000))
        result = b.select(self._below(magnitude, (127 + 16) << 23), normal, constant(word, 0x7C00))
        result = b.select(self._below(magnitude, (127 - 14) << 23), tiny, result)
        result = b.select(is_nan, constant(word, 0x7E00), result)
        sign = b.lshr(b.xor(bits, magnitude), constant(word, 16))
        return b.trunc(b.or_(result, sign), like(value, ir.IntType(16)))

    def _logical(self, join: Callable[[Value, Value], Value], old: Value, new: Value) -> Value:
        return self.builder.zext(join(self._truth(old), self._truth(new)), old.type)

    def _quotient(self, kind: str, old: Value, new: Value) -> Value:
        b = self.builder
        # Zero divisors are refused beforehand, but another thread may have written one since.
        one = constant(new.type, 1)
        divisor = b.select(self._truth(new), new, one)
        if kind == "u":
            return b.udiv(old, divisor)
        negates = b.icmp_signed("==", new, constant(new.type, -1))  # INT_MIN / -1 would trap
        negated = b.sub(constant(old.type, 0), old)
        return b.select(negates, negated, b.sdiv(old, b.select(negates, one, divisor)))

    def _complex_quotient(self, old: Value, new: Value) -> Value:
        """Smith's method: divide through by the larger part of the divisor."""
        b, times = self.builder, self.product
        (p, q), (r, s) = old, new
        size_r, size_s = self._magnitude(r), self._magnitude(s)
        real_leads = b.fcmp_ordered(">=", size_r, size_s)
        large, small = b.select(real_leads, r, s), b.select(real_leads, s, r)
        ratio = b.fdiv(small, large)
        scale = b.fadd(large, times(small, ratio))
        p_ratio, q_ratio = times(p, ratio), times(q, ratio)
        real = b.select(real_leads, b.fadd(p, q_ratio), b.fadd(p_ratio, q))
        imaginary = b.select(real_leads, b.fsub(q, p_ratio), b.fsub(q_ratio, p))
        by_zero = b.and_(real_leads, b.fcmp_ordered("==", r, constant(r.type, 0.0)))
        scale = b.select(by_zero, size_r, scale)
        return (
            b.fdiv(b.select(by_zero, p, real), scale),
            b.fdiv(b.select(by_zero, q, imaginary), scale),
        )

    def _round_off(self, bits: Value, count: int) -> Value:
        """`bits` shifted right by `count`, to nearest, ties to even."""
        b, word = self.builder, bits.type
        odd = b.and_(b.lshr(bits, constant(word, count)), constant(word, 1))
        bias = b.add(odd, constant(word, (1 << count - 1) - 1))
        return b.lshr(b.add(bits, bias), constant(word, count))

    def _below(self, value: Value, limit: int) -> Value:
        return self.builder.icmp_unsigned("<", value, constant(value.type, limit))

    def _truth(self, value: Value) -> Value:
        return self.builder.icmp_unsigned("!=", value, constant(value.type, 0))

    def bits(self, value: Value) -> Value:
        scalar = getattr(value.type, "element", value.type)
        width = 32 if isinstance(scalar, ir.FloatType) else 64
        return self.builder.bitcast(value, like(value, ir.IntType(width)))

    def _magnitude(self, value: Value) -> Value:
        b, bits = self.builder, self.bits(value)
        one = constant(bits.type, 1)
        return b.bitcast(b.lshr(b.shl(bits, one), one), value.type)


class Lanes:
    """Choices and comparisons on numbers of one `kind`: scalars, or else vectors of `lanes`."""

    def __init__(self, numbers: Arithmetic, kind: str, lanes: int = 0) -> None:
        self.numbers, self.b, self.kind, self.lanes = numbers, numbers.builder, kind, lanes

    def combined(self, operation: str, old: Number, new: Number) -> Number:
        if self.kind == "c":
            return list(self.numbers.combine(operation, "c", old, new))
        return [self.numbers.combine(operation, self.kind, old[0], new[0])]

    def is_known(self, number: Number) -> Value:
        """Whether it is neither NaN nor NaT."""
        if self.kind in "fc":
            return self.b.fcmp_ordered("ord", number[0], number[-1])
        if self.kind == "t":
            return self.compare("!=", number[0], -(2**63))
        return constant(like(number[0], ir.IntType(1)), 1)

    def ties(self, first: Number, second: Number) -> Value:
        """Whether two real numbers are equal, or both NaN."""
        b, (one,), (other,) = self.b, first, second
        if self.kind == "f":
            both_nan = b.and_(*(b.fcmp_unordered("uno", x, x) for x in (one, other)))
            return b.or_(b.fcmp_ordered("==", one, other), both_nan)
        if self.kind == "b":
            one, other = self.compare("!=", one, 0), self.compare("!=", other, 0)
        return b.icmp_unsigned("==", one, other)

    def compare(self, relation: str, integer: Value, bound: int) -> Value:
        return self.b.icmp_signed(relation, integer, constant(integer.type, bound))

    def chosen(self, condition: Value | None, chosen: Number, otherwise: Number) -> Number:
        """A condition of None always holds."""
        if condition is None:
            return chosen
        return [self.b.select(condition, *pair) for pair in zip(chosen, otherwise, strict=True)]

    def rarely(self, condition: Value, emit: Callable[[], Number], otherwise: Number) -> Number:
        """`chosen`, behind a branch, so that the usual case does not wait for `emit`'s work."""
        b, before, in_any_lane = self.b, self.b.block, condition
        if isinstance(condition.type, ir.VectorType):
            in_any_lane = self.compare("!=", b.bitcast(condition, ir.IntType(self.lanes)), 0)
        with b.if_then(in_any_lane, likely=False):
            chosen, inside = self.chosen(condition, emit(), otherwise), b.block
        joined = [b.phi(value.type) for value in otherwise]
        for phi, usual, rare in zip(joined, otherwise, chosen, strict=True):
            phi.add_incoming(usual, before)
            phi.add_incoming(rare, inside)
        return joined

    def or_zero(self, present: Value | None, addend: Number) -> Number:
        """Replace skipped floats by +0, which leaves the bits of a sum that starts at +0 alone."""
        if present is None:
            return addend
        # On the bits, since a choice between floats would become a branch.
        b, bits = self.b, [self.numbers.bits(part) for part in addend]
        mask = b.sext(present, bits[0].type)
        return [b.bitcast(b.and_(word, mask), addend[0].type) for word in bits]

    def spread(self, value: Value) -> Value:
        """A scalar in every lane."""
        is_scalar = not isinstance(value.type, ir.VectorType)
        return splat(self.b, value, self.lanes) if self.lanes and is_scalar else value

    def as_float(self, count: Value, of: ir.Type) -> Value:
        return self.spread(self.b.sitofp(count, like(count, of)))
