"""Make one job of several."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from numba_tfops._core.types import Shape
from numba_tfops._core.view import View

from ..kernels import compound
from ..kernels.compound import IN_MEMORY, STAGE_BYTES
from ..language.tables import laid_out
from ..runtime.jobs import Job
from ..runtime.machine import LINE
from .copy import plan_copy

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
    return view.address < STAGE_BYTES  # no buffer's made-up address is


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
    cuts = [compound.Cut(-(-shape[x] // box[x]), box[x], shape[x] - box[x]) for x in axes]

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


def _inner(tasks: Sequence[Task], repeats: list[bool]) -> tuple[list[compound.Inner], list[Any]]:
    """Tasks with one job share its record."""
    jobs, words, first = [], [], 0  # type: ignore[var-annotated]
    starts: dict[Job, int] = {}
    for (job, operands), again in zip(tasks, repeats, strict=True):
        if job not in starts:
            starts[job] = len(words)
            words += laid_out(job.fields)
        jobs.append(compound.Inner(job.kernel, starts[job], job.units, first, len(operands), again))
        first += len(operands)
    return jobs, words
