"""The GPU's primitives."""

from collections.abc import Sequence
from dataclasses import replace

from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Dot, Gather, Request, Scan, Scatter
from numba_tfops._core.dtypes import INT64, element_of, native
from numba_tfops._core.types import Shape
from numba_tfops._core.view import View

from . import indices as indexing
from . import tuning
from .plans.walks import Spec, alignment, blocks_for, sign_free
from .queue import Queue
from .scattering import Scattering
from .tuning import MAX_FUSED, MAX_SUM_LANES, TABLE_PIECE


class GpuBuilder(Queue):
    """Its kernels read indices in the form "tuples" alone."""

    def build(self, request: Request[View], out: View | None) -> View:
        if isinstance(request, Scatter) and request.reduction.needs_segment:
            raise TypeError(f"reduce={request.reduction.name!r} is not supported on a GPU")
        if isinstance(request, Scan):
            raise TypeError(f"segment_{type(request).__name__.lower()} is not supported on a GPU")
        if isinstance(request, Gather | Scatter | Dot):
            request = replace(request, indices=self._as_tuples(request.indices))
        if isinstance(request, Scatter | Dot) and request.sources:
            request.sources = self._as_tuples(request.sources)
        return super().build(request, out)

    def _as_tuples(self, indices: Indices[View]) -> Indices[View]:
        if indices.form == "tuples":
            return indices
        indices = self.labels(indices) if indices.form == "offsets" else indices
        if indices.depth == 1 and indices.arrays[0].shape == indices.outer:
            stacked = indices.arrays[0][..., None]
        else:
            dtype = native(indices.arrays[0].dtype) if indices.depth else INT64
            flat = self.empty((indices.count * indices.depth,), dtype)  # whatever their rank
            stacked = View.dense(flat.address, indices.shape, dtype)
            for axis, component in enumerate(indices.arrays):
                self.copy(stacked[..., axis], component)
        return replace(indices, arrays=(stacked,), form="tuples")

    def label(self, result: View, indices: Indices[View]) -> None:
        indexing.label(self, result, indices.arrays[0])

    def sum(self, result: View, inputs: Sequence[View]) -> None:
        add(self, result, inputs)

    def find_bad_index(self, indices: Indices[View], dims: Shape) -> None:
        indexing.find_bad_index(self, indices.arrays[0], dims, indices.policy)

    def find_zero_divisor(self, request: Scatter[View]) -> None:
        Scattering(self, request).find_zero_divisor()

    def gather_rows(self, result: View, request: Gather[View]) -> None:
        indexing.gather_rows(self, result, request)

    def dot_rows(self, result: View, request: Dot[View]) -> None:
        indexing.dot_rows(self, result, request)

    def scatter_rows(self, target: View, request: Scatter[View], guard: bool) -> None:
        Scattering(self, request).into(target)

    def reduce_rows(self, request: Scatter[View], out: View | None) -> View:
        result = out or self.empty(request.shape, request.dtype)
        Scattering(self, request).into(result)
        return result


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
