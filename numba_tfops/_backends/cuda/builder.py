"""The GPU's primitives."""

from collections.abc import Sequence

from numba_tfops._backends.requests import Dot, Gather, Scatter
from numba_tfops._core.indexing import Policy
from numba_tfops._core.types import Shape
from numba_tfops._core.view import View

from . import indices as indexing
from .queue import Queue
from .scattering import Scattering
from .summing import add


class GpuBuilder(Queue):
    def sum(self, result: View, inputs: Sequence[View]) -> None:
        add(self, result, inputs)

    def find_bad_index(self, indices: View, dims: Shape, policy: Policy) -> None:
        indexing.find_bad_index(self, indices, dims, policy)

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
