"""The steps of a reduction that needs its whole segments."""

from math import prod

import numpy as np

from numba_tfops._backends.requests import Scatter
from numba_tfops._core.view import View

from .. import tuning
from ..indices.segments_plan import Sorting, segment_layout
from ..runtime.jobs import Job
from ..steps import Steps
from . import ranking
from .cells_plan import Result, work_of
from .grouped_plan import grouped_fields, segments_of


def rank_segments(steps: Steps, request: Scatter[View], results: list[Result]) -> None:
    """For a `readable` request, and results that differ only in `q`."""
    work = work_of(request, results[0].target)
    layout = segment_layout(request.indices, request.dims)
    cells, size = work.piece_count * work.columns.size, ranking.key_size(work.recipe.source)
    bands, updates = min(-(-cells // tuning.BAND_CELLS), tuning.MAX_BANDS), request.updates
    is_grouped = request.indices.form == "offsets" or steps.planned_segments
    # Single numbers are dealt out themselves, in the place of their positions.
    deals_values = cells == 1 and layout.complete and not (is_grouped or request.sources)
    if deals_values:
        sorting = Sorting(steps, request.indices, request.dims)
        groups, updates = sorting.groups, sorting.dealt(updates, work.step)
        work = work._replace(step=updates.itemsize)
    else:
        groups = segments_of(steps, request, steps.planned_segments)
    is_in_place = deals_values and size == updates.itemsize
    keys = updates if is_in_place else steps.empty((bands, work.max_tuples), np.dtype(f"i{size}"))
    fields = ranking.Ranking(
        selector=ranking.select(size),
        shares=min(prod(work.dims), max(tuning.MAX_BATCH_SHARES // bands, 1)),
        bands=bands,
        room=work.max_tuples * size,
        fractions=np.array([result.request.q for result in results]).view(np.int64).tolist(),
        grouped=grouped_fields(work, layout),
    )
    # An absent operand gets a placeholder, which the kernel never reads.
    sources = request.sources.arrays[0] if request.sources else groups
    operands = [
        keys,
        updates,
        groups,
        results[0].fill(steps),
        sources,
        *(x.target for x in results),
    ]
    cost = work.max_tuples * cells * (2 + 3 * len(results))
    kernel = ranking.pick(*work.recipe._replace(counts=False))
    steps.launch(Job(kernel, fields, fields.shares * bands, cost, len(operands)), *operands)
