"""Launch the sum of many arrays."""

from collections.abc import Sequence

from numba_tfops._core.dtypes import INT64, element_of, native
from numba_tfops._core.view import View

from . import tuning
from .plans.walks import Spec, alignment, blocks_for, sign_free
from .queue import Queue
from .tuning import MAX_FUSED, MAX_SUM_LANES, TABLE_PIECE

_LIST = Spec("summing.list_inputs")


def add(queue: Queue, result: View, inputs: Sequence[View]) -> None:
    """A thread reads its element of every input before it writes, so `result` may be one."""
    if len(inputs) == 1:
        queue.assign(result, inputs[0])
        return
    if not queue.can_compute_on(result):
        staged = queue.empty(result.shape, native(result.dtype))
        add(queue, staged, inputs)
        queue.copy(result, staged)
        return
    inputs = [queue.computable(array, dense=True) for array in inputs]
    addresses = [array.address for array in inputs]
    element, itemsize = sign_free(element_of(result.dtype) or ""), result.itemsize
    end, lanes = result.size * itemsize, 1
    if end >= tuning.SMALL_BYTES:
        lanes = min(alignment(result.address, *addresses) // itemsize, MAX_SUM_LANES)
    fused = len(inputs) <= MAX_FUSED
    table = None if fused else _listed(queue, addresses)
    slots = (table.address, len(inputs)) if table else addresses
    tail = end - end % (lanes * itemsize)
    for start, stop, each in (0, tail, lanes), (tail, end, 1):
        if blocks := blocks_for((stop - start) // (each * itemsize)):
            few, many = (len(inputs), element, each), (element, each)
            spec = Spec("summing.sum_few", few) if fused else Spec("summing.sum_many", many)
            queue.launch(spec, blocks, result.address, start, stop, *slots)


def _listed(queue: Queue, addresses: list[int]) -> View:
    """The addresses travel as kernel arguments, which a CUDA graph keeps, unlike an upload."""
    padded = addresses + [0] * (-len(addresses) % TABLE_PIECE)
    table = queue.empty((len(padded),), INT64)
    for at in range(0, len(padded), TABLE_PIECE):
        queue.launch(_LIST, 1, table.address + at * INT64.itemsize, *padded[at : at + TABLE_PIECE])
    return table
