"""Make one job of several, such as the regions of a mosaic."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import NamedTuple, cast

import numpy as np

from numba_tfops._core.strides import unravel
from numba_tfops._core.types import Shape
from numba_tfops._core.view import View

from .. import tuning
from ..language.tables import laid_out
from ..runtime.compiler import Kernel
from ..runtime.jobs import Job
from ..runtime.machine import LINE
from . import compound
from .compound import IN_MEMORY, STAGE_BYTES
from .walk_plan import plan_copy

_CALL_COST = 20


class Task(NamedTuple):
    job: Job
    operands: Sequence[View]


class Stage:
    """Hands out the scratch space of one box."""

    def __init__(self) -> None:
        self._used = 0

    def take(self, shape: Shape, dtype: np.dtype) -> View:
        view = View.dense(self._used, shape, dtype)
        self._used += -(-view.nbytes // LINE) * LINE
        assert self._used <= STAGE_BYTES
        return view


def _is_staged(view: View) -> bool:
    return view.address < STAGE_BYTES  # a buffer's made-up address is far higher


def copying(target: View, source: View, box: Shape, whole: int = 0) -> Task:
    """A copy of one box, between views of its rank. See `plan_copy` for `whole`."""
    job = plan_copy(box, target.strides, box, source.strides, target.itemsize, whole)
    return Task(job, (target, source))


def even_side(size: int, most: int, multiple: int = 1) -> int:
    """The side of the fewest boxes that cover `size`, with the least overlap."""
    multiple = multiple if most >= 4 * multiple else 1
    count = -(-size // (max(most, 1) // multiple * multiple))
    return min(-(-size // (count * multiple)) * multiple, size)


def together(tasks: Sequence[Task]) -> Task:
    if len(tasks) == 1:
        return tasks[0]
    fields = compound.Together(*_inner(tasks, [True] * len(tasks)))
    units = sum(job.units for job, _ in tasks)
    operands = [view for task in tasks for view in task.operands]
    return Task(Job(compound.together(), fields, units, _cost(tasks), len(operands)), operands)


def in_boxes(shape: Shape, box: Shape, tasks: Sequence[Task]) -> Task:
    """Tasks that do the first box, for all of them. Operands off the stage have `shape`'s axes."""
    axes = [axis for axis, size in enumerate(shape) if box[axis] < size]
    cuts = [
        compound.Cut(boxes=-(-shape[x] // box[x]), side=box[x], last=shape[x] - box[x])
        for x in axes
    ]

    def steps_of(view: View) -> list[int]:
        if _is_staged(view):
            return [view.address, *[0] * len(axes)]
        return [IN_MEMORY, *(view.strides[axis] for axis in axes)]

    def repeats(views: Sequence[View]) -> bool:
        stages = len(views) == 2 and _is_staged(views[0]) and not _is_staged(views[1])
        return not stages or any(steps_of(views[1])[1:])

    operands = [view for task in tasks for view in task.operands]
    steps = [step for view in operands for step in steps_of(view)]
    fields = compound.Boxes(cuts, steps, *_inner(tasks, [repeats(x.operands) for x in tasks]))
    units, any_other = prod(cut.boxes for cut in cuts), max(operands, key=lambda x: x.address)
    job = Job(compound.boxes(), fields, units, units * _cost(tasks), len(operands))
    return Task(job, [any_other if _is_staged(view) else view for view in operands])


def _cost(tasks: Sequence[Task]) -> float:
    return sum(job.cost + _CALL_COST for job, _ in tasks)


def _inner(tasks: Sequence[Task], repeats: list[bool]) -> tuple[list[compound.Inner], list[int]]:
    """Tasks with one job share its record."""
    jobs, first = [], 0
    words: list[int | Kernel] = []
    starts: dict[Job, int] = {}
    for (job, operands), again in zip(tasks, repeats, strict=True):
        if job not in starts:
            starts[job] = len(words)
            words += laid_out(job.fields)
        jobs.append(
            compound.Inner(
                kernel=job.kernel,
                fields=starts[job],
                units=job.units,
                first=first,
                operands=len(operands),
                repeats=again,
            )
        )
        first += len(operands)
    return jobs, cast(list[int], words)  # a kernel becomes its address


Pair = tuple[View, View]


def plan_mosaic(whole: View, pairs: Sequence[Pair]) -> Task:
    """For sources of their targets' shapes and dtype. Those are non-empty, and cover `whole`."""
    short = [axis for axis, step in enumerate(whole.strides) if step <= tuning.BAND_ROW_BYTES]
    axis = short[0] if short and whole.is_dense else whole.ndim - 1
    if all(target.shape[-1] * whole.itemsize < LINE for target, _ in pairs if whole.ndim > 1):
        axis = min(axis, max(whole.ndim - 2, 0))
    bands = defaultdict(list)  # regions that lie side by side, all along the axes up to `axis`
    for number, (target, source) in enumerate(pairs):
        corner = unravel((target.address - whole.address) // whole.itemsize, whole.shape)
        key = (*corner[: axis + 1], *target.shape[: axis + 1]) if whole.is_dense else number
        bands[key].append((target, source))
    narrower = [each for band in bands.values() for each in _narrowed(band, axis)]
    return together([_band(whole, band, axis) for band in narrower])


def _width(target: View, axis: int) -> int:
    return prod(target.shape[axis + 1 :]) * target.itemsize


def _narrowed(pairs: list[Pair], axis: int) -> list[list[Pair]]:
    """A band of very many regions as several, so that a box reads a long run of each source."""
    pairs.sort(key=lambda pair: pair[0].address)
    most = max(
        tuning.BAND_WIDTH // _width(pairs[0][0], axis),
        tuning.BAND_BYTES // tuning.BAND_PIECE_BYTES,
        1,
    )
    return [pairs[first : first + most] for first in range(0, len(pairs), most)]


def _band(whole: View, pairs: list[Pair], axis: int) -> Task:
    target, source = pairs[0]
    if len(pairs) == 1:
        return copying(target, source, target.shape, whole.nbytes)
    shape, row = target.shape[: axis + 1], sum(_width(target, axis) for target, _ in pairs)
    budget = min(max(len(pairs) * tuning.BAND_PIECE_BYTES, tuning.TILE_BYTES), tuning.BAND_BYTES)
    box = (*(1,) * axis, even_side(shape[axis], budget // row, 32))
    if stacked := _stacked([target for target, _ in pairs]):
        own = box + stacked.shape[axis + 1 : -1]
        planes = Stage().take((len(pairs), *own), whole.dtype)
        tasks = [copying(planes[at], source, own) for at, (_, source) in enumerate(pairs)]
        mixed = planes.transpose((*range(1, planes.ndim), 0))
        tasks.append(copying(stacked, mixed, mixed.shape, whole.nbytes))
    else:
        tasks = [copying(*pair, box + pair[0].shape[axis + 1 :]) for pair in pairs]
    return in_boxes(shape, box, tasks)


def _stacked(targets: list[View]) -> View | None:
    """Targets that take turns element by element, as one with another axis. It is quicker to line
    up their sources on the stage, and interleave those in vectors."""
    first = targets[0]
    places = [(x.address - first.address, x.shape) for x in targets]
    if places != [(at * first.itemsize, first.shape) for at in range(len(targets))]:
        return None
    return first.restrided((*first.shape, len(targets)), (*first.strides, first.itemsize))
