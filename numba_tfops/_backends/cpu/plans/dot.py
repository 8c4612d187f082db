"""Plan the sums of products of gathered rows."""

from math import prod

from numba_tfops._backends.requests import Dot
from numba_tfops._core.view import View

from ..kernels import dot
from ..runtime.jobs import COUNT, Job
from .indices import locator, rows_ahead


def plan_dot(request: Dot[View]) -> Job:
    """For packed arrays and indices."""
    pieces, width = prod(request.shape[1:]), request.left[0].nbytes
    locators = [
        locator(table.shape[:1], (width,), 0, indices.arrays[0].dtype, indices.policy)
        for table, indices in (
            (request.left, request.indices),
            (request.right, request.sources or request.indices),
        )
    ]
    columns, ahead = request.left[0].size // pieces, rows_ahead(2 * width)
    fields = dot.Dot(pieces, columns, ahead, bool(request.sources), *locators)
    return Job(dot.dot(request.dtype.name), fields, COUNT, request.indices.count * (3 + width / 24))
