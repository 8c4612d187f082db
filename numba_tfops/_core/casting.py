"""Cast updates, values and fills to a target's dtype, refusing what would lose data."""

import ctypes
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real

import numpy as np

from .arguments import show
from .arrays import as_array, check_nothing_is_lost, is_python_value
from .dtypes import HALVES, STRING_KINDS, element_of, integer_range, kind_of
from .types import Array, ArrayLike

_SUBNORMAL = math.ulp(0.0)
_DEFAULT_ENVIRONMENT = ctypes.c_void_p(-1)  # Linux's FE_DFL_ENV


@contextmanager
def plain_floats() -> Iterator[None]:
    """No warnings, and subnormals kept even if the calling thread flushes them to zero."""
    with np.errstate(all="ignore"):
        if _SUBNORMAL + _SUBNORMAL or sys.platform != "linux":
            yield
            return
        c, saved = ctypes.CDLL(None), ctypes.create_string_buffer(256)
        c.fegetenv(saved)
        try:
            c.fesetenv(_DEFAULT_ENVIRONMENT)
            yield
        finally:
            c.fesetenv(saved)


# For each kind of target, the kinds that may be cast to it.
_SOURCES = {
    **dict.fromkeys("biu", "biu"),
    "f": "biuf",
    "c": "biufc",
    **dict.fromkeys(STRING_KINDS, STRING_KINDS),
    "M": "M",
    "m": "m",
}
_OPEN_DTYPES = tuple(map(np.dtype, ("S", "U", "M8", "m8")))
_PLAIN_SCALARS = {(int, "i"), (int, "u"), (int, "f"), (float, "f")}


def check_castable(source: np.dtype, target: np.dtype, name: str) -> None:
    """Raise TypeError if the cast is forbidden whatever the values are, as from float to int."""
    kind = kind_of(target)
    if kind == "V":
        allowed = source.names == target.names and np.can_cast(source, target, "same_kind")
    else:
        allowed = kind == "O" or kind_of(source) in _SOURCES[kind]
    if not allowed:
        raise TypeError(f"{name} of dtype {source} cannot be cast to {target} without losing data")


def is_open(dtype: np.dtype) -> bool:
    """Whether `dtype` is a string without a length, or a time without a unit."""
    return dtype in _OPEN_DTYPES


def settled(dtype: np.dtype, array: Array, name: str) -> np.dtype:
    """`dtype` with the length or unit that `array` needs. Only variable-width strings are read."""
    check_castable(array.dtype, dtype, name)
    sample = array if array.dtype.kind == "T" else np.empty(0, array.dtype)
    return np.asarray(sample).astype(dtype).dtype


def needs_range_check(source: np.dtype, target: np.dtype) -> bool:
    return target.kind in "biu" and not np.can_cast(source, target, "safe")


def are_numbers(*dtypes: np.dtype) -> bool:
    """Whether all are bools or numbers, which the copy kernels can cast between."""
    return all(map(element_of, dtypes))


def casts_as_it_reads(source: np.dtype, target: np.dtype) -> bool:
    """Whether a reduction's kernel can do this cast: one between numbers that loses no range."""
    elements = element_of(source), element_of(target)
    usual = None not in elements and target.isnative and elements[1] not in HALVES
    return usual and np.can_cast(source, target, "safe")


def check_range(low: int, high: int, dtype: np.dtype, name: str) -> None:
    """Check that integers from `low` to `high` fit in `dtype`."""
    least, most = integer_range(dtype)
    if low < least or high > most:
        raise misfit_among(low, high, dtype, name)


def misfit_among(low: int, high: int, dtype: np.dtype, name: str) -> ValueError:
    return misfit(low if low < integer_range(dtype)[0] else high, dtype, name)


def misfit(value: object, dtype: np.dtype, name: str) -> ValueError:
    return ValueError(f"{name} holds {show(value)}, which does not fit in {dtype}")


def as_array_of(value: ArrayLike, dtype: np.dtype, name: str) -> np.ndarray:
    """`value` as a host array of exactly `dtype`."""
    if (type(value), dtype.kind) in _PLAIN_SCALARS and (
        1e-30 < value <= 127 or not value or (-127 <= value < -1e-30 and dtype.kind != "u")
    ):
        return np.array(
            value, dtype
        )  # it fits even int8, and is no subnormal that could be flushed
    if is_python_value(value):
        return _from_python(value, dtype, name)
    return cast(as_array(value, name), dtype, name)


def cast(array: np.ndarray, dtype: np.dtype, name: str) -> np.ndarray:
    if array.dtype == dtype:
        return array
    check_castable(array.dtype, dtype, name)
    if 0 in array.strides and array.size > 1:  # a broadcast view: cast each value once
        once = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
        if once.size < array.size:
            return np.broadcast_to(cast(once, dtype, name), array.shape)
    if array.size and needs_range_check(array.dtype, dtype):
        check_range(int(array.min()), int(array.max()), dtype, name)
    if dtype.names:
        records = np.zeros(array.shape, dtype)
        for field in dtype.names:
            records[field] = cast(array[field], dtype[field].base, f"{name}[{field!r}]")
        return records
    try:
        with plain_floats():  # floats may round, to infinity too
            result = array.astype(dtype, order="C")
    except (UnicodeError, OverflowError) as error:
        raise ValueError(f"{name} cannot be stored as {dtype}: {error}") from None
    if kind_of(dtype) in "SUMmV":
        _check_whole(array, result, name)
    return result


def _check_whole(array: np.ndarray, result: np.ndarray, name: str) -> None:
    """Check that no string or time was cut."""
    cut = result.astype(array.dtype) != array
    if array.dtype.kind in "Mm":
        cut = cut & ~np.isnat(array)
    if cut.any():
        raise misfit(str(array[cut][0]), result.dtype, name)


def _from_python(value: object, dtype: np.dtype, name: str) -> np.ndarray:
    """Cast a list or scalar. Its values must fit `dtype`, whichever dtype NumPy infers for it."""
    kind = kind_of(dtype)
    if kind == "O" or dtype.names:
        check_nothing_is_lost(value, name)
        return _records(value, dtype, name) if dtype.names else np.array(value, dtype)
    array = as_array(value, name)
    if not array.size:
        return np.empty(array.shape, dtype)
    if kind in "Mm" and array.dtype.kind in "OSU":  # dates as text, or from `datetime`
        try:
            array = array.astype(f"{kind}8")
        except ValueError as error:
            raise ValueError(f"{name} cannot be stored as {dtype}: {error}") from None
    elif kind == "V" and array.dtype.kind == "S":
        array = array.view(f"V{array.itemsize}")
    elif kind in "biu" and array.dtype.kind in "fO":
        exact = python_integers(value)
        if exact is not None:
            check_range(exact.min(), exact.max(), dtype, name)
            return exact.astype(dtype)
    elif kind in "fc" and array.dtype.kind == "O" and all(isinstance(x, Real) for x in array.flat):
        try:
            array = array.astype(np.float64)
        except OverflowError:
            raise misfit(value, dtype, name) from None
    return cast(array, dtype, name)


def python_integers(value: object) -> np.ndarray | None:
    """`value` as an object array if it holds only integers, which may be too wide for NumPy."""
    exact = np.array(value, object)
    return exact if all(isinstance(item, Integral) for item in exact.flat) else None


def _records(value: object, dtype: np.dtype, name: str) -> np.ndarray:
    """A structured array from tuples. Each field is cast and checked like any other value."""
    fields = dtype.names or ()
    try:
        loose = np.array(value, [(field, object) for field in fields])
    except (TypeError, ValueError):
        raise TypeError(f"{name} = {show(value)} does not hold records of dtype {dtype}") from None
    records = np.zeros(loose.shape, dtype)
    for field in fields:
        label = f"{name}[{field!r}]"
        records[field] = as_array_of(loose[field].tolist(), dtype[field].base, label)
    return records
