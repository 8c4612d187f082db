"""The sum of many arrays."""

from collections.abc import Iterable

from numba_tfops._backends.dispatch import select
from numba_tfops._core.arguments import show
from numba_tfops._core.combiners import ADD
from numba_tfops._core.dtypes import native
from numba_tfops._core.types import ArrayLike

from .recording import recorded


@recorded
def add_n(inputs: Iterable[ArrayLike], *, out: ArrayLike | None = None) -> ArrayLike:
    """Add arrays of one shape and dtype, left to right, in one pass over memory.

    Halves accumulate in float32 and round once.

    >>> add_n([[1, 2], [10, 20], [100, 200]])
    array([111, 222])
    """
    try:
        values = iter(inputs)
    except TypeError:
        raise TypeError(f"inputs must be a sequence of arrays, got {show(inputs)}") from None
    inputs = list(values)
    if not inputs:
        raise ValueError("inputs must hold at least one array, got []")
    device = select(*inputs, out)
    arrays = [device.read(value, f"inputs[{at}]") for at, value in enumerate(inputs)]
    shape, dtype = arrays[0].shape, arrays[0].dtype
    for at, array in enumerate(arrays):
        if array.shape != shape:
            raise ValueError(f"inputs[{at}] has shape {array.shape}, but inputs[0] has {shape}")
        if array.dtype != dtype and native(array.dtype) != native(dtype):
            raise TypeError(f"inputs[{at}] has dtype {array.dtype}, but inputs[0] has {dtype}")
    ADD.check_defined(dtype, "inputs")
    return device.deliver(device.add_n(arrays, device.output(out, shape, dtype)), out)
