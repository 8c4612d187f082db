"""Plan a formula or a sum. Copies bring other layouts to a stage, a box at a time."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from numba_tfops._core.dtypes import element_of, itemsize_of
from numba_tfops._core.strides import is_dense, merged
from numba_tfops._core.types import Shape, Strided
from numba_tfops._core.view import View
from numba_tfops._reductions import ADD
from numba_tfops._reductions.elementwise import MAX_OPERANDS, Formula

from .. import tuning
from ..runtime.jobs import Job
from ..runtime.machine import LINE
from .compound_plan import Stage, Task, copying, even_side, in_boxes
from .elementwise import Rows, Terms, add_n, evaluate, lanes_for


class _Loop(NamedTuple):
    size: int
    target: int
    first: int
    second: int = 0
    third: int = 0


def plan_formula(formula: Formula, target: View, operands: Sequence[View]) -> Task:
    """See `Builder.evaluate`."""
    discards = target.size > 1 and not any(target.strides)
    target, *operands = views = _in_order([target, *operands], by=int(discards))
    shape, source, first = target.shape, operands[0], target.ndim - 1
    while first and prod(shape[first:]) < tuning.MIN_CAST_RUN:
        first -= 1  # the axes from here on make up a row
    staged = [x for x in views if not _is_run(x, first) and any(x.strides)]
    widest = max([source.itemsize * discards, *(x.itemsize for x in staged)])
    box, across = _box(source, first, widest, sum(x.itemsize for x in views))

    stage, before, after, rows, steps = Stage(), [], [], [], []
    streams = tuning.streams(target.nbytes, source.nbytes) and not discards
    for view in views:
        own, step = box, view.itemsize
        if view is not target and not any(view.strides[first:]):
            own = (*box[:first], *(1,) * len(box[first + 1 :]), lanes_for(formula.result))
            step = 0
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

    missing = MAX_OPERANDS - len(operands)
    rows, steps = rows + rows[1:2] * missing, steps + [0] * missing
    row_steps = [0 if across is None else view.strides[across] for view in rows]
    columns, elements = prod(box[first:]), prod(box)
    fields = Rows(
        rows=elements // columns,
        columns=columns,
        streamed=streams and rows[0] is target and columns * target.itemsize >= 8 * LINE,
        target_row=row_steps[0],
        first_row=row_steps[1],
        second_row=row_steps[2],
        third_row=row_steps[3],
        first_column=steps[1],
        second_column=steps[2],
        third_column=steps[3],
    )
    kernel = evaluate(formula.operation, formula.result, *formula.operands)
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


def _row_axis(term: Strided) -> int:
    """The first of the last axes that are contiguous together."""
    axes = range(len(term.shape) + 1)
    return next(x for x in axes if is_dense(term.shape[x:], term.strides[x:], term.itemsize))


def has_long_rows(term: Strided) -> bool:
    """Whether a sum can read it where it lies."""
    axis = _row_axis(term)
    return not axis or prod(term.shape[axis:]) * term.itemsize >= tuning.SUM_ROW_BYTES


def plan_sum(terms: Sequence[View]) -> Job:
    """For terms of one shape and dtype, each of which `has_long_rows`."""
    shape, dtype, axis = terms[0].shape, terms[0].dtype, max(map(_row_axis, terms))
    element = ADD.simplest_element(element_of(dtype) or "")
    row = prod(shape[axis:]) * dtype.itemsize
    size, rows = row // itemsize_of(element), prod(shape[:axis])
    moved = rows * row * (len(terms) + 1)
    fields = Terms(
        size=size,
        rows=rows,
        unit_rows=max(tuning.SUM_BLOCK // size, 1),
        inputs=len(terms),
        group=tuning.SUM_GROUP,
        block=tuning.SUM_BLOCK,
        streamed=moved >= tuning.STREAM_BYTES and (rows == 1 or row % LINE == 0),
        outer=shape[:axis][::-1],
        strides=[stride for term in terms for stride in term.strides[:axis][::-1]],
    )
    units = -(-rows // fields.unit_rows) * -(-size // fields.block)
    return Job(add_n(element), fields, units, moved / 2 / tuning.BYTES_PER_NS)
