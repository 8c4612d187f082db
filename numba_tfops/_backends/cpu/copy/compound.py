"""Kernels that make one job of several, so that those share a launch or the cache.

The operands are those of each inner job in turn.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.arguments import MAX_RANK

from ..language.intrinsics import WORD, call
from ..language.tables import (
    Operands,
    Raw,
    Words,
    address,
    job_kernel,
    stack,
)
from ..runtime.compiler import Callee, Function

STAGE_BYTES = 96 << 10
MAX_OPERANDS = 4  # of a job that goes box by box
IN_MEMORY = -1


class Inner(NamedTuple):
    kernel: Callee
    fields: int  # where its record starts among the `words`
    units: int
    first: int  # of its operands
    operands: int
    repeats: int  # 0 if it would do the same for each box


class Together(NamedTuple):
    jobs: Sequence[Inner]
    words: Sequence[int]


@job_kernel
def together() -> Function:
    """Jobs that do not depend on each other. Their units follow one another."""

    def run(plan: Together, operands: Operands, start: int, stop: int) -> int:
        for number in range(len(plan.jobs)):
            job = plan.jobs[number]
            if start < job.units and stop > 0:
                own = address(plan.words) + WORD * job.fields, address(operands) + WORD * job.first
                fault = call(job.kernel, (*own, max(start, 0), min(stop, job.units)))
                if fault != NO_FAULT:
                    return fault
            start -= job.units
            stop -= job.units
        return NO_FAULT

    return run


class Cut(NamedTuple):
    """An axis that takes several boxes. The last box overlaps the one before, to keep its shape."""

    boxes: int
    side: int
    last: int  # where the last box starts


class Boxes(NamedTuple):
    cuts: Sequence[Cut]
    steps: Sequence[int]  # for each operand: its place on the stage, then its stride along each cut
    jobs: Sequence[Inner]
    words: Sequence[int]


@job_kernel
def boxes() -> Function:
    """Jobs that each do one box, in turn, and may hand it on through a stage. A unit is a box."""
    new_starts, new_places = stack(Words, MAX_RANK), stack(Words, MAX_OPERANDS)

    def run(
        plan: Boxes, operands: Operands, start: int, stop: int, stage: Annotated[Raw, STAGE_BYTES]
    ) -> int:
        starts, places, rank = new_starts(), new_places(), len(plan.cuts)
        for box in range(start, stop):
            rest = box
            for axis in range(rank - 1, -1, -1):
                cut = plan.cuts[axis]
                rest, count = divmod(rest, cut.boxes)
                starts[axis] = min(count * cut.side, cut.last)
            for number in range(len(plan.jobs)):
                job = plan.jobs[number]
                if box > start and not job.repeats:
                    continue
                for at in range(job.operands):
                    steps = (job.first + at) * (rank + 1)
                    staged = plan.steps[steps]
                    place = operands[job.first + at] if staged == IN_MEMORY else stage + staged
                    for axis in range(rank):
                        place += starts[axis] * plan.steps[steps + 1 + axis]
                    places[at] = place
                fields = address(plan.words) + WORD * job.fields
                fault = call(job.kernel, (fields, places, 0, job.units))
                if fault != NO_FAULT:
                    return fault
        return NO_FAULT

    return run
