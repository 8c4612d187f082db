"""Launch the work that needs whole segments: quantiles, the softmax, and tied sums.

Their kernels take dense arrays whose indexed axes come first, so any other layout is copied.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod

import numpy as np

from numba_tfops._backends.requests import Scatter, Softmax, TiedSum, indexed_first
from numba_tfops._core.dtypes import INT64, element_of, native
from numba_tfops._core.view import View

from .indices import locate_rows, number_rows
from .plans.walks import Slots, Spec, blocks_for, divisor, pattern
from .queue import Queue
from .runs import Runs, blocks_for_teams, runs_of, sort
from .tuning import DIGIT_BITS


@contextmanager
def _densely(queue: Queue, target: View) -> Iterator[View]:
    """What to write in the place of `target`."""
    is_usable = queue.can_compute_on(target, dense=True)
    staged = target if is_usable else queue.empty(target.shape, native(target.dtype))
    yield staged
    queue.assign(target, staged)


def _by_teams(queue: Queue, spec: Spec, runs: Runs, columns: int, *slots: int) -> None:
    def launch(team: int, room: int, grouping: Slots) -> None:
        own = Spec(spec.factory, (*spec.constants, team))
        queue.launch(
            own, blocks_for_teams(team, room * columns), *slots, *divisor(columns), *grouping
        )

    runs.for_each_list(queue, launch)


def softmax(queue: Queue, work: Softmax[View], result: View) -> None:
    given, request = work.scatter, work.scatter.from_first_axis()
    runs, dy = runs_of(queue, request.indices, request.dims), request.weights
    data = queue.computable(request.updates, dense=True)
    dy = dy and queue.computable(dy.broadcast(data.shape), dense=True)
    spec = Spec("teams.softmax", (element_of(data.dtype), work.is_log, dy is not None))
    with _densely(queue, indexed_first(result, given.axis, len(given.indices.outer))) as to:
        if request.indices.policy.mode == "ignore":
            queue.fill(to, request.fill)
        _by_teams(
            queue, spec, runs, prod(request.row), to.address, data.address, (dy or data).address
        )


def tied_sum(queue: Queue, request: TiedSum[View], result: View) -> None:
    """`result` starts as zeros."""
    sources, shift = number_rows(queue, request.sources, request.table.shape[:1])
    runs = runs_of(queue, request.indices, request.dims)
    inputs = [queue.computable(x, dense=True) for x in (request.own, request.table, request.values)]
    slots = *(x.address for x in (result, *inputs)), inputs[-1].shape[0] > 1, sources.address, shift
    spec = Spec("teams.tied_sum", (element_of(result.dtype),))
    _by_teams(queue, spec, runs, prod(result.shape[1:]), *slots)


def rank(queue: Queue, given: Scatter[View], result: View) -> None:
    """A call's quantiles share one sort."""
    request = given.from_first_axis()
    entries, item_bits, items = queue.once("ranked", lambda: _ranked(queue, request))
    fill = None if request.fill is None else request.fill.astype(native(request.dtype))
    ending = *pattern(fill), int(np.float64(request.q).view(INT64))
    with _densely(queue, indexed_first(result, given.axis, given.indices.depth)) as to:
        slots = to.address, to.size, entries.address, entries.size, item_bits, *items, *ending
        queue.launch(Spec("ranking.pick", (request.recipe(),)), blocks_for(to.size), *slots)


def _ranked(queue: Queue, request: Scatter[View]) -> tuple[View, int, Slots]:
    """The entries of `kernels.ranking` in their last order, their items' bits, and its `_ITEMS`."""
    rows, shift = sources, _ = locate_rows(queue, request.indices, request.dims)
    values, row_count, columns = request.updates, prod(request.dims), prod(request.row)
    if request.sources:
        sources, _ = locate_rows(queue, request.sources, request.source_dims)
    values = queue.computable(
        values if request.sources else values.broadcast(request.slices), dense=True
    )
    source_count = values.shape[0] if request.sources else 0
    items: Slots = values.address, rows.address, sources.address, shift, row_count, source_count
    items += divisor(columns)
    count, key_bits = request.indices.count * columns, 8 * values.itemsize
    item_bits, cell_bits = (count - 1).bit_length(), ((row_count + 1) * columns - 1).bit_length()
    if item_bits + max(cell_bits, DIGIT_BITS) > 63:
        raise ValueError(f"{count} values in {row_count} rows are too many to rank on a GPU")
    most = (63 - item_bits) & -DIGIT_BITS
    fields = [(low, min(most, key_bits - low)) for low in range(0, key_bits, most)]
    entries, spare = (queue.empty((count,), INT64) for _ in range(2))
    for low, width in [*fields, (key_bits, cell_bits)]:
        slots = entries.address, count, item_bits, low, width, *items
        queue.launch(Spec("ranking.rekey", (element_of(values.dtype),)), blocks_for(count), *slots)
        shifts = range(item_bits, item_bits + width, DIGIT_BITS)
        entries, spare, _ = sort(queue, entries, spare, shifts, may_skip=False)
    return entries, item_bits, items
