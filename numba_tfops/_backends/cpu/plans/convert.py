"""Plan a cast: boxes whose rows are contiguous, in memory or else on the stage."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from numba_tfops._core.dtypes import element_of
from numba_tfops._core.types import Shape
from numba_tfops._core.view import View
from numba_tfops._core.views import is_dense, merged

from .. import tuning
from ..kernels.convert import MAX_LANES, Convert, convert
from ..runtime.jobs import Job
from ..runtime.machine import LINE
from .compound import Stage, Task, copying, even_side, in_boxes


class _Loop(NamedTuple):
    size: int
    target: int
    source: int
    scale: int = 0
    offset: int = 0


def plan_convert(target: View, source: View, factors: Sequence[View]) -> Task:
    """See `Builder.convert`."""
    discards = target.size > 1 and not any(target.strides)
    target, source, *factors = _in_order([target, source, *factors], by=int(discards))
    shape, first = target.shape, target.ndim - 1
    while first and prod(shape[first:]) < tuning.MIN_CAST_RUN:
        first -= 1  # the axes from here on make up a row
    staged = [x for x in (target, source, *factors) if not _is_run(x, first) and any(x.strides)]
    widest = max([source.itemsize * discards, *(x.itemsize for x in staged)])
    box, across = _box(source, first, widest, sum(x.itemsize for x in (target, source, *factors)))

    stage, before, after, rows, steps = Stage(), [], [], [], []
    streams = tuning.streams(target.nbytes, source.nbytes) and not discards
    for view in (target, source, *factors):
        own, step = box, view.itemsize
        if view is not target and view is not source and not any(view.strides[first:]):
            own, step = (*box[:first], *(1,) * len(box[first + 1 :]), MAX_LANES), 0
        elif is_dense(box[first:], view.strides[first:], view.itemsize):
            rows.append(view)
            steps.append(step)
            continue
        rows.append(stage.take(own, view.dtype))
        steps.append(step)
        if view is not target:
            before.append(copying(rows[-1], view, own))
        elif not discards:
            after.append(copying(view, rows[-1], box))

    rows, steps = (rows + rows[1:2] * 2)[:4], [*steps, 0, 0][2:4]
    row_steps = [0 if across is None else view.strides[across] for view in rows]
    columns, elements = prod(box[first:]), prod(box)
    streamed = streams and rows[0] is target and columns * target.itemsize >= 8 * LINE
    fields = Convert(elements // columns, columns, streamed, *row_steps, *steps)
    kernel = convert(element_of(source.dtype), element_of(target.dtype), bool(factors))
    cost = elements * (source.itemsize + target.itemsize) / 2 / tuning.BYTES_PER_NS
    return in_boxes(shape, box, [*before, Task(Job(kernel, fields, 1, cost), rows), *after])


def _in_order(views: list[View], by: int) -> list[View]:
    """The same elements along the fewest axes, in the address order of one of the views."""
    views = [
        x[tuple(slice(None, None, -1 if s < 0 else 1) for s in views[by].strides)] for x in views
    ]
    loops = map(_Loop, views[0].shape, *(view.strides for view in views))
    shape, *strides = zip(
        *merged(sorted(loops, key=lambda loop: -loop[1 + by])) or [_Loop(1, 0, 0)], strict=True
    )
    return [view.restrided(shape, own) for view, own in zip(views, strides, strict=False)]


def _is_run(view: View, first: int) -> bool:
    return is_dense(view.shape[first:], view.strides[first:], view.itemsize)


def _box(source: View, first: int, widest: int, all_sizes: int) -> tuple[Shape, int | None]:
    """A box's shape, and the axis from row to row. `widest` is the largest item that is staged."""
    shape, box = source.shape, [1] * first + list(source.shape[first:])
    most = min(tuning.TILE_BYTES // max(widest, 1), tuning.CAST_BOX_BYTES // all_sizes)
    nearest = min(range(len(shape)), key=lambda axis: abs(source.strides[axis]) or float("inf"))
    height = 1
    if nearest < first:  # a transpose, which must use the whole of each line that it reads
        height = min(shape[nearest], max(tuning.CAST_SIDE_BYTES // source.itemsize, 1))
    within = prod(shape[first + 1 :])
    box[first] = even_side(shape[first], most // height // within, LINE)
    across = nearest if nearest < first else first - 1 if first else None
    if across is not None:
        box[across] = even_side(shape[across], min(most // (box[first] * within), tuning.CAST_ROWS))
    return tuple(box), across
