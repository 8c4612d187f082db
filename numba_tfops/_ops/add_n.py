"""The sum of many arrays."""

from collections.abc import Iterable

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.requests import Sum
from numba_tfops._core.combiners import ADD
from numba_tfops._core.types import A, ArrayLike, T

from .table import op
from .values import check_shapes, listed, read_alike


@op(Sum)
def add_n(inputs: Iterable[A], *, out: A | None = None, name: str | None = None) -> A:
    """Add arrays of one shape and dtype, left to right, in one pass over memory.

    Halves accumulate in float32 and round once.

    >>> add_n([[1, 2], [10, 20], [100, 200]])
    array([111, 222])
    """
    terms = listed(inputs, "inputs")
    device = select(*terms, out)
    return device.result(read_sum(device, terms), out)


def read_sum(device: Device[T], terms: list[ArrayLike]) -> Sum[T]:
    arrays = read_alike(device, terms, "inputs")
    check_shapes([array.shape for array in arrays], "inputs")
    ADD.check_defined(arrays[0].dtype, "inputs")
    return Sum(arrays)
