"""Reading a call's arguments: what their types show now, and checks of their values for later."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.np.numpy_support import as_dtype

from numba_tfops._core.casting import check_castable, needs_range_check
from numba_tfops._core.dtypes import HALVES, dtype_of, element_of, integer_range

from .arrays import flattened
from .compiling import Function, jitable, nothing
from .deferred import Deferred

_NUMBERS = (types.Number, types.Boolean)
_OTHERS = (types.NPDatetime, types.NPTimedelta, types.Record, types.CharSeq, types.UnicodeCharSeq)


class Argument(NamedTuple):
    name: str
    type: Any

    @property
    def given(self) -> bool:
        return self.type not in (types.none, types.Omitted(None))

    def literal(self) -> Any:
        if isinstance(self.type, types.Omitted):
            return self.type.value
        if isinstance(self.type, types.Literal):
            return self.type.literal_value
        raise self.refused("a literal or a global constant")

    def check_flag(self) -> None:
        if not isinstance(self.type, types.Omitted | types.Boolean):
            raise self.refused("True or False")

    def dtype(self) -> np.dtype:
        if isinstance(self.type, types.DTypeSpec):
            return self._supported(as_dtype(self.type.dtype))
        if isinstance(self.type, types.Function):  # a builtin, such as `float`
            return self._supported(dtype_of(self.type.typing_key))
        return self._supported(dtype_of(self.literal()))

    def read(self) -> tuple[np.dtype, int]:
        """The dtype and rank of the argument as an array."""
        if isinstance(self.type, types.Array):
            return self._supported(as_dtype(self.type.dtype)), self.type.ndim
        shape, leaves = flattened(self.type)
        if not shape and not isinstance(self.type, _NUMBERS + _OTHERS):
            raise self.refused("an array, a scalar or a tuple of numbers")
        if shape and not (leaves and all(isinstance(leaf, _NUMBERS) for leaf in leaves)):
            raise self.refused("an array, a scalar or a regular, non-empty tuple of numbers")
        dtypes = [self._supported(as_dtype(leaf)) for leaf in leaves]
        return np.result_type(*dtypes) if shape else dtypes[0], len(shape)

    def cast(self, dtype: np.dtype) -> Function:
        """Check the cast to `dtype`, and give the check of the values."""
        source, _ = self.read()
        if source == dtype:
            return nothing
        check_castable(source, dtype, self.name)
        if element_of(dtype) is None:
            raise TypeError(f"{self.name} must have dtype {dtype} exactly, got {source}")
        return (
            range_check(source, dtype, self.name) if needs_range_check(source, dtype) else nothing
        )

    def fill(self, dtype: np.dtype) -> Function:
        """`cast`, for an optional scalar."""
        check = self.cast(dtype) if self.given else nothing
        if self.given and self.read()[1]:
            raise self.refused("a scalar")
        return check

    def writable(self) -> Function:
        """Check for a writable array, and give the check that its elements are distinct."""
        if not isinstance(self.type, types.Array) or not self.type.mutable:
            raise self.refused("a writable array")
        return _distinct_check(self.name) if self.type.layout == "A" else nothing

    def output(self, dtype: np.dtype, rank: int) -> Function:
        """`writable`, for the `out` of a result of this dtype and rank."""
        if not self.given:
            return nothing
        check = self.writable()
        if self.read()[0] != dtype:
            raise TypeError(f"out must have dtype {dtype}, got {self.read()[0]}")
        if self.type.ndim != rank:
            raise self.refused(f"of rank {rank}")
        return check

    def refused(self, wanted: str) -> TypeError:
        return TypeError(f"{self.name} must be {wanted}, got {self.type}")

    def _supported(self, dtype: np.dtype) -> np.dtype:
        plain = dtype.isnative and dtype.itemsize and not dtype.hasobject
        if element_of(dtype) in HALVES or not plain:
            raise TypeError(f"{self.name} has dtype {dtype}, which compiled code cannot hold")
        return dtype


@cache
def range_check(
    source: np.dtype, dtype: np.dtype, name: str, error: str = "check_range"
) -> Function:
    (floor, ceiling), (least, most) = integer_range(source), integer_range(dtype)
    zero, least, most = map(source.type, (0, max(least, floor), min(most, ceiling)))
    label, unsigned = dtype.name, source.kind == "u"

    @jitable
    def check(values: np.ndarray) -> None:
        low = high = zero
        for value in values.flat:
            low, high = value if value < low else low, value if value > high else high
        if low < least or high > most:
            raise Deferred(error, np.int64(low), np.int64(high), label, name, unsigned)

    return check


@cache
def _distinct_check(name: str) -> Function:
    @jitable
    def check(array: np.ndarray) -> None:
        """`may_self_overlap`, with each axis compared to the others in place of a sort."""
        shape, strides, itemsize = array.shape, array.strides, array.itemsize
        for axis in range(len(shape) if array.size else 0):
            step, span = abs(strides[axis]), itemsize
            for other in range(len(shape)):
                if other != axis and abs(strides[other]) <= step:
                    span += (shape[other] - 1) * abs(strides[other])
            if shape[axis] > 1 and step < span:
                raise Deferred("overlapping", shape, strides, itemsize, name)

    return check
