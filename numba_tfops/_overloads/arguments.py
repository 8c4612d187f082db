"""Reading a call's arguments: their Numba types now, and their values in emitted code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.numpy_support import as_dtype

from numba_tfops._core.arguments import shape_of
from numba_tfops._core.casting import check_castable, check_range, needs_range_check
from numba_tfops._core.dtypes import HALVES, dtype_of, element_of, integer_range
from numba_tfops._core.types import Shape

from . import elements
from .routine import POINTER, Routine
from .views import View, Words
from .words import Word

_SCALARS = (
    types.Number,
    types.Boolean,
    types.NPDatetime,
    types.NPTimedelta,
    types.Record,
    types.CharSeq,
    types.UnicodeCharSeq,
)


@dataclass(frozen=True)
class Argument:
    code: Routine
    name: str
    type: types.Type
    value: ir.Value

    @property
    def given(self) -> bool:
        return self.type not in (types.none, types.Omitted(None))

    def literal(self) -> Any:
        if isinstance(self.type, types.Omitted):
            return self.type.value
        if isinstance(self.type, types.Literal):
            return self.type.literal_value
        raise self.refused("a literal or a global constant")

    def flag(self) -> Word:
        if isinstance(self.type, types.Omitted):
            return self.code.word(ir.IntType(1)(self.type.value))
        if not isinstance(self.type, types.Boolean):
            raise self.refused("True or False")
        return self.code.word(self.value)

    def dtype(self) -> np.dtype:
        if isinstance(self.type, types.DTypeSpec):
            return self._supported(as_dtype(self.type.dtype))
        if isinstance(self.type, types.Function):  # a builtin, such as `float`
            return self._supported(dtype_of(self.type.typing_key))
        return self._supported(dtype_of(self.literal()))

    def items(self) -> list["Argument"]:
        """The entries of a tuple."""
        values = cgutils.unpack_tuple(self.code.builder, self.value, len(self.type))
        entries = enumerate(zip(self.type, values, strict=True))
        return [Argument(self.code, f"{self.name}[{at}]", *entry) for at, entry in entries]

    def shape(self) -> Words:
        single = not isinstance(self.type, types.BaseTuple)
        entries = [self] if single else self.items()
        if not all(isinstance(entry.type, types.Integer) for entry in entries):
            raise self.refused("an integer or a tuple of integers")
        sizes = tuple(elements.load_word(x.data, x.dtype) for x in map(Argument.read, entries))
        negative = self.code.any(size < 0 for size in sizes)
        self.code.fail_if(negative, _bad_shape, sizes[0] if single else sizes)
        return sizes

    def read(self) -> View:
        """An array as it is; a scalar, or a tuple of numbers, as a copy on the stack."""
        code, builder = self.code, self.code.builder
        if isinstance(self.type, types.Array):
            array = code.context.make_array(self.type)(code.context, builder, self.value)
            shape, strides = (
                tuple(map(code.word, cgutils.unpack_tuple(builder, field, self.type.ndim)))
                for field in (array.shape, array.strides)
            )
            data = code.word(builder.bitcast(array.data, POINTER))
            return View(code, data, self._supported(as_dtype(self.type.dtype)), shape, strides)
        if isinstance(self.type, types.BaseTuple):
            return self._read_tuple()
        if not isinstance(self.type, _SCALARS):
            raise self.refused("an array, a scalar or a tuple of numbers")
        plain = types.unliteral(self.type)
        dtype = self._supported(as_dtype(plain))
        data = code.on_stack(dtype.itemsize)
        slot = builder.bitcast(data.value, code.context.get_data_type(plain).as_pointer())
        code.context.pack_value(builder, plain, self.value, slot, align=1)
        return View(code, data, dtype)

    def read_for(self, dtype: np.dtype) -> View:
        """`read`, checked to be convertible to `dtype` under the rules in `_casting`."""
        view = self.read()
        if view.dtype != dtype:
            check_castable(view.dtype, dtype, self.name)
            if element_of(dtype) is None:
                raise TypeError(f"{self.name} must have dtype {dtype} exactly, got {view.dtype}")
            check_fits(view, dtype, self.name)
        return view

    def fill(self, dtype: np.dtype) -> elements.Value:
        """A scalar as `dtype`, or that dtype's zero, safe from later writes."""
        kept = self.code.on_stack(dtype.itemsize)
        if self.given:
            view = self.read_for(dtype)
            if view.ndim:
                raise self.refused("a scalar")
            value = elements.load(view.data, view.dtype)
            value = elements.convert(self.code.builder, value, view.dtype, dtype)
            elements.store(kept, dtype, value)
        return elements.load(kept, dtype)

    def writable(self) -> View:
        if not isinstance(self.type, types.Array) or not self.type.mutable:
            raise self.refused("a writable array")
        view = self.read()
        if self.type.layout == "A":
            view.check_distinct(self.name)
        return view

    def output(self, shape: Sequence[Word], dtype: np.dtype) -> View | None:
        """The `out` argument, checked against the result."""
        if not self.given:
            return None
        view = self.writable()
        if view.dtype != dtype:
            raise TypeError(f"out must have dtype {dtype}, got {view.dtype}")
        if view.ndim != len(shape):
            raise self.refused(f"of rank {len(shape)}")
        self.code.fail_if(self.code.differ(view.shape, shape), _bad_out, shape, view.shape)
        return view

    def refused(self, wanted: str) -> TypeError:
        return TypeError(f"{self.name} must be {wanted}, got {self.type}")

    def _supported(self, dtype: np.dtype) -> np.dtype:
        if (
            element_of(dtype) in HALVES
            or dtype.hasobject
            or not (dtype.isnative and dtype.itemsize)
        ):
            raise TypeError(f"{self.name} has dtype {dtype}, which compiled code cannot hold")
        return dtype

    def _read_tuple(self) -> View:
        code, shape, leaves = self.code, [], [self]
        while leaves and all(isinstance(leaf.type, types.BaseTuple) for leaf in leaves):
            if len({len(leaf.type) for leaf in leaves}) > 1:
                break
            shape.append(code.word(len(leaves[0].type)))
            leaves = [item for leaf in leaves for item in leaf.items()]
        if not leaves or not all(isinstance(x.type, types.Number | types.Boolean) for x in leaves):
            raise self.refused("an array, a scalar or a regular, non-empty tuple of numbers")
        scalars = [leaf.read() for leaf in leaves]
        dtype = np.result_type(*(scalar.dtype for scalar in scalars))
        data = code.on_stack(len(scalars) * dtype.itemsize)
        for at, scalar in enumerate(scalars):
            value = elements.load(scalar.data, scalar.dtype)
            value = elements.convert(code.builder, value, scalar.dtype, dtype)
            elements.store(data.moved(at * dtype.itemsize), dtype, value)
        return View.dense(code, data, dtype, shape)


def check_fits(
    view: View, dtype: np.dtype, name: str, explain: Callable[..., Any] = check_range
) -> None:
    """Check by value that integers fit in `dtype`."""
    if not needs_range_check(view.dtype, dtype):
        return
    code, builder = view.code, view.code.builder
    unsigned = view.dtype.kind == "u"
    before = Word.below if unsigned else Word.__lt__
    (floor, ceiling), (least, most) = integer_range(view.dtype), integer_range(dtype)
    least, most = max(least, floor), min(most, ceiling)
    slots = [cgutils.alloca_once_value(builder, code.word(0).value) for _ in range(2)]

    def extremes() -> list[Word]:
        return [replace(code.word(builder.load(slot)), unsigned=unsigned) for slot in slots]

    with code.loops(view.shape) as where:
        value = elements.load_word(view.at(where).data, view.dtype)
        low, high = extremes()
        builder.store(before(value, low).choose(value, low).value, slots[0])
        builder.store(before(high, value).choose(value, high).value, slots[1])
    low, high = extremes()
    code.fail_if(
        before(low, least) | before(code.word(most), high), explain, low, high, dtype, name
    )


def _bad_shape(shape: int | Shape) -> ValueError:
    return ValueError(f"shape {shape_of(shape)} is too large to allocate")


def _bad_out(wanted: Shape, given: Shape) -> ValueError:
    return ValueError(f"out must have shape {wanted}, got {given}")
