"""The sum of many arrays."""

from collections.abc import Iterable
from typing import Any

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.requests import Sum
from numba_tfops._core.arguments import show
from numba_tfops._core.combiners import ADD
from numba_tfops._core.dtypes import native
from numba_tfops._core.types import A, ArrayLike, T

from .table import op


@op(Sum)
def add_n(inputs: Iterable[A], *, out: A | None = None, name: str | None = None) -> A:
    """Add arrays of one shape and dtype, left to right, in one pass over memory.

    Halves accumulate in float32 and round once.

    >>> add_n([[1, 2], [10, 20], [100, 200]])
    array([111, 222])
    """
    terms = listed(inputs)
    device = select(*terms, out)
    return device.result(read_sum(device, terms), out)


def listed(inputs: Any) -> list[ArrayLike]:
    try:
        terms = iter(inputs)
    except TypeError:
        raise TypeError(f"inputs must be a sequence of arrays, got {show(inputs)}") from None
    return list(terms)


def read_sum(device: Device[T], terms: list[ArrayLike]) -> Sum[T]:
    if not terms:
        raise ValueError("inputs must hold at least one array, got []")
    arrays = [device.read(value, f"inputs[{at}]") for at, value in enumerate(terms)]
    shape, dtype = arrays[0].shape, arrays[0].dtype
    for at, array in enumerate(arrays):
        if array.shape != shape:
            raise ValueError(f"inputs[{at}] has shape {array.shape}, but inputs[0] has {shape}")
        if array.dtype != dtype and native(array.dtype) != native(dtype):
            raise TypeError(f"inputs[{at}] has dtype {array.dtype}, but inputs[0] has {dtype}")
    ADD.check_defined(dtype, "inputs")
    return Sum(arrays)
