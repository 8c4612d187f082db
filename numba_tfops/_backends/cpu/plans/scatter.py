"""Plan the jobs of a scatter. Each serves up to the number of index tuples that it is given."""

from typing import NamedTuple

import numpy as np

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.caches import cached_plan
from numba_tfops._core.combiners import ADD, COMBINERS
from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._core.indexing import Policy
from numba_tfops._core.types import Shape, Strides
from numba_tfops._core.views import extent

from .. import tuning
from ..kernels import near, parts, scatter
from ..kernels.locate import Locator
from ..language.memory import width_class
from ..runtime.compiler import Kernel
from ..runtime.jobs import COUNT, Job
from ..runtime.machine import LINE
from .indices import is_near, locator, near_fields, piece_count, row_cost, row_layout, rows_ahead

FIND_ZEROS = "find zeros"  # an op that writes nothing


class ScatterPlan(NamedTuple):
    scan: Job  # does one part
    serial: Job  # does it all, on the same operands; unless it is `scan`, it writes as it checks
    whole: np.ndarray  # the one part of a serial run
    locator: Locator
    cutting: tuple[int, int, int]  # the columns in a run and in a cache line, and the most splits
    min_threads: int  # fewer are slower than one; 0 if no number would gain


@cached_plan
def plan_scatter(
    op: str,
    shape: Shape,
    strides: Strides,
    dtype: np.dtype,
    update_step: int,
    count: int,
    depth: int,
    index_dtype: np.dtype,
    policy: Policy,
) -> ScatterPlan:
    """For packed indices, and updates in contiguous rows that are `update_step` bytes apart."""
    pieces, width = row_layout(shape[depth:], strides[depth:], dtype.itemsize)
    low, high = extent(shape, strides, dtype.itemsize)
    applier, item, fixed = _applier(op, dtype, width)
    columns = width // item
    fields = scatter.Scatter(
        applier,
        tuning.BLOCK,
        tuning.SLAB,
        COUNT,
        low,
        item,
        update_step,
        columns,
        piece_count(pieces),
        0 if fixed and high - low <= tuning.CACHED_TARGET_BYTES else rows_ahead(width),
        pieces,
        locator(shape[:depth], strides[:depth], -low, index_dtype, policy),
    )
    cost = count * piece_count(pieces) * row_cost(depth, width, high - low)
    # Two owners of neighbouring rows pass the line between those back and forth.
    crowded = width < tuning.MIN_HOT_ROW_BYTES and high - low < tuning.MIN_SHARED_BYTES
    moves = op == "update"
    has_loop = fixed and not pieces and (moves or columns == 1 or op in tuning.COMMON_STEPS)
    short = has_loop and is_near(width, high - low, policy)
    if cost < tuning.PARALLEL_SCATTER_COST or op == FIND_ZEROS or crowded:
        min_threads = 0
    else:
        heavy = width > dtype.itemsize and count * update_step >= tuning.FAR_INPUT_BYTES
        min_threads = tuning.NEAR_THREADS if short and not heavy else 2
    whole = whole_part(columns)
    serial = scan = Job(scatter.scatter(), fields, 1, cost)
    if short:
        loop = near.near_moves(width, False) if moves else near.near_combines(*applier.constants)
        rows = update_step, COUNT, 0
        job = near_fields(loop, shape[:depth], strides[:depth], width, index_dtype, policy, rows)
        serial = Job(near.near(False), job, COUNT, cost)
    splits = 1 if fixed else max(width // tuning.MIN_COLUMN_BYTES, 1)
    cutting = columns, max(LINE // item, 1), splits
    return ScatterPlan(scan, serial, whole, fields.locator, cutting, min_threads)


def whole_part(columns: int) -> np.ndarray:
    return np.array([0, NO_FAULT, 0, columns, 0], np.int64)


def _applier(op: str, dtype: np.dtype, width: int) -> tuple[Kernel, int, int]:
    """The kernel, the bytes per column, and whether its width is fixed."""
    if op == "update":
        return scatter.scatter_moves(width_class(width)), 1, width_class(width)
    element = (ADD if op == FIND_ZEROS else COMBINERS[op]).element_for(dtype)
    size = itemsize_of(element)
    if op == FIND_ZEROS:
        return scatter.find_zeros(element), size, False
    if not dtype.isnative:
        return scatter.scatter_swapped(op, element), size, False
    lanes = width // size if width // size in scatter.FIXED_LANES else scatter.ANY_LANES
    return scatter.scatter_combines(op, element, lanes), size, lanes


def plan_step(kernel: Kernel, plan: Job, units: int, written: int = 1) -> Job:
    """Another kernel on the fields of a scatter's `scan` job."""
    return Job(kernel, plan.fields, units, plan.cost, written)


def plan_balance(
    locating: Locator, cost: float, threads: int, cutting: tuple[int, int, int] = (1, 1, 1)
) -> tuple[Job, int]:
    """The job that cuts a scatter into parts, and the most samples that it takes."""
    few, many = tuning.SAMPLES_PER_THREAD
    samples = threads * min(max(int(cost / threads // tuning.COST_PER_SAMPLE), few), many)
    fields = parts.Balance(COUNT, samples, threads, *cutting, locating)
    return Job(parts.balance(), fields, 1, 0, written=3), samples
