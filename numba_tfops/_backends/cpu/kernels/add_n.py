"""The kernel that sums many arrays."""

from typing import NamedTuple

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.dtypes import accumulator_of, itemsize_of

from ..language.intrinsics import end_streaming, stay_rolled
from ..language.tables import Operands, Raw, Words, job_kernel, stack
from ..language.vectors import combiner, loader, storer, sweep
from ..runtime.compiler import Function, helper
from ..runtime.machine import LINE

MAX_GROUP = 16
MAX_BLOCK = 4096
_WIDEST = 2 * LINE  # of the accumulator, which is a whole line even of halves

# Where a group's sum goes.
_PARTIAL, _RESULT, _STREAMED = range(3)


class Sum(NamedTuple):
    size: int
    inputs: int
    group: int
    block: int  # elements; a whole number of cache lines
    streamed: int


def _step(element: str, lanes: int) -> Function:
    accumulator = accumulator_of(element)
    size, partial_size = itemsize_of(element), itemsize_of(accumulator)
    load, store = loader(element, lanes), storer(element, lanes)
    stream = storer(element, lanes, streaming=lanes * size >= LINE)
    load_partial, store_partial = loader(accumulator, lanes), storer(accumulator, lanes)
    add = combiner("add", element, lanes)

    @helper
    def step(arguments: tuple[Raw, Raw, Words, int, int, int], at: int) -> None:
        result, partial, sources, count, resumes, goal = arguments
        total = load(sources[0] + at * size)
        if resumes:
            total = add(load_partial(partial + at * partial_size), total)
        for number in range(1, count):
            stay_rolled()
            total = add(total, load(sources[number] + at * size))
        if goal == _PARTIAL:
            store_partial(partial + at * partial_size, total)
        elif goal == _STREAMED:
            stream(result + at * size, total)
        else:
            store(result + at * size, total)

    return step


@job_kernel
def add_n(element: str) -> Function:
    """A unit is a block, which is summed over one group of inputs after another."""
    size = itemsize_of(element)
    add_group = sweep(lambda lanes: _step(element, lanes), element, (_WIDEST, 16))
    new_partial = stack(Raw, MAX_BLOCK * itemsize_of(accumulator_of(element)))
    new_sources = stack(Words, MAX_GROUP)

    def run(plan: Sum, result: Raw, operands: Operands, start: int, stop: int) -> int:
        partial, sources = new_partial(), new_sources()
        streamed = plan.streamed and result % LINE == 0
        for block in range(start, stop):
            first = block * plan.block
            done = 0
            while done < plan.inputs:
                count = min(plan.group, plan.inputs - done)
                for number in range(count):
                    sources[number] = operands[1 + done + number] + first * size
                last = done + count == plan.inputs
                goal = (_STREAMED if streamed else _RESULT) if last else _PARTIAL
                arguments = result + first * size, partial, sources, count, done, goal
                add_group(arguments, min(plan.block, plan.size - first))
                done += count
        if streamed:
            end_streaming()
        return NO_FAULT

    return run
