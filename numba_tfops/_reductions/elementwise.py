"""The operations of a copy that casts or scales, and of a `Map` request, as LLVM IR."""

from typing import NamedTuple

import numpy as np

from numba_tfops._core.dtypes import ELEMENTS, accumulator_of, integer_range

from .arithmetic import Arithmetic, Lanes, Number, Value, constant, like
from .casts import cast, part_type
from .functions import exp

MAX_OPERANDS = 3
MASKS = ("ties", "is_known")  # the operations that give bools
SELECT = "select"  # the first operand where the second, a mask, is true, and else the third
# The operands of each operation of a `Map`. Masks aside, they have one dtype.
ARITY = {
    "add": 2,
    "sub": 2,
    "mul": 2,
    "div": 2,
    "max": 2,
    "ties": 2,
    "is_known": 1,
    "exp": 1,
    SELECT: 3,
}


class Formula(NamedTuple):
    """An operation, "cast" or "scale", with the elements of its result and of its operands."""

    operation: str
    result: str
    operands: tuple[str, ...]

    def emit(self, numbers: Arithmetic, operands: list[Number]) -> Number:
        b, source, first = numbers.builder, self.operands[0], operands[0]
        emit = Lanes(numbers, ELEMENTS[source].kind)
        if self.operation == "cast":
            return cast(b, source, self.result, first)
        if self.operation == "scale":  # a cast, times a scale, plus an offset
            (value,) = cast(b, source, accumulator_of(self.result), first)
            (scale,), (offset,) = operands[1:]
            return [b.fadd(numbers.product(value, scale), offset)]
        if self.operation == SELECT:
            return emit.chosen(emit.compare("!=", operands[1][0], 0), first, operands[2])
        if self.operation == "exp":
            return [exp(numbers, first[0])]
        if self.operation in MASKS:
            holds = getattr(emit, self.operation)(*operands)
            return [b.zext(holds, like(holds, part_type("bool")))]
        return emit.combined(self.operation, *operands)

    def emit_excess(self, numbers: Arithmetic, first: Number) -> Value | None:
        """For a cast of an integer that may not fit: an integer that is 0 if it does."""
        b, names = numbers.builder, (self.operands[0], self.result)
        if (
            self.operation != "cast"
            or ELEMENTS[self.result].kind not in "biu"
            or np.can_cast(*names)
        ):
            return None
        # The range that two integer types share has a power of two of values.
        lows, highs = zip(*(integer_range(np.dtype(name)) for name in names), strict=True)
        above = b.sub(first[0], constant(first[0].type, max(lows)))
        return b.and_(above, constant(above.type, ~(min(highs) - max(lows))))
