"""What gather and scatter plans share: locating indices, and the layout of a row."""

from math import gcd, prod
from typing import NamedTuple

import numpy as np

from numba_tfops._core.caches import cached_plan
from numba_tfops._core.indexing import STRICT, Policy
from numba_tfops._core.types import Shape, Strides
from numba_tfops._core.views import Axis, dense_strides, extent, folded

from .. import tuning
from ..kernels import locate, near
from ..language.memory import FIXED_WIDTHS
from ..runtime.compiler import Kernel
from ..runtime.jobs import COUNT, Job
from ..runtime.machine import LINE


def locator(
    dims: Shape, strides: Strides, origin: int, dtype: np.dtype, policy: Policy
) -> locate.Locator:
    """What tells `locate` how to turn tuples of `dtype` into offsets."""
    depth = len(dims) if len(dims) <= locate.MAX_UNROLLED_DEPTH else locate.ANY_DEPTH
    modulo = policy.mode == "wrap"
    kernel = locate.locate(depth, dtype.itemsize, dtype.kind == "i", modulo or policy.wrap_negative)
    # A size-1 axis may have any stride at all.
    pairs = [locate.Dim(size, step * (size > 1)) for size, step in zip(dims, strides, strict=True)]
    compact = origin + sum(size * (abs(stride) + 1) for size, stride in pairs) < 2**31
    return locate.Locator(kernel, origin, modulo, policy.mode != "ignore", compact, pairs)


def is_near(width: int, span: int, policy: Policy) -> bool:
    """Whether `near` kernels suit rows of `width` bytes among `span`."""
    return width in FIXED_WIDTHS and span <= tuning.CACHED_TARGET_BYTES and policy.mode != "ignore"


def are_positions(dims: Shape, dtype: np.dtype, policy: Policy) -> bool:
    """Whether a kernel can use the indices as they are, once it has checked them."""
    return len(dims) == 1 and dtype in (np.int32, np.int64) and policy == STRICT


def near_fields(
    loop: Kernel,
    dims: Shape,
    strides: Strides,
    width: int,
    dtype: np.dtype,
    policy: Policy,
    rows: tuple[int, int, int],
) -> near.Near:
    """The job of a `near` kernel. `rows` is its `row_step`, `tuples` and `repeat_step`."""
    direct = are_positions(dims, dtype, policy) and strides == (width,)
    low = 0 if direct else extent(dims, strides, 0)[0]
    locating = locator(dims, strides, -low, dtype, policy)
    return near.Near(loop, dtype.itemsize * direct, prod(dims), low, *rows, locating)


def row_layout(shape: Shape, strides: Strides, itemsize: int) -> tuple[tuple[Axis, ...], int]:
    """A row as contiguous runs: the axes that lead from run to run, and the bytes in each."""
    return folded(map(Axis, shape, dense_strides(shape, itemsize), strides), itemsize)


def rows_ahead(width: int) -> int:
    """How many rows of `width` bytes lie between a prefetch and its use."""
    return min(max(tuning.PREFETCH_LINES // -(-width // LINE), 1), locate.MAX_AHEAD)


def row_cost(depth: int, width: int, span: int) -> float:
    """Nanoseconds to locate a row of `width` bytes, and reach it somewhere in `span` bytes."""
    return 0.4 * depth + (0.6 if span <= tuning.CACHED_TARGET_BYTES else 2) + width / 32


@cached_plan
def plan_check(count: int, dims: Shape, dtype: np.dtype, policy: Policy) -> Job:
    """A job that finds the first bad tuple among about `count`."""
    highest = [min(size - 1, np.iinfo(dtype).max) for size in dims] if 0 not in dims else []
    lines = np.array(highest * (LINE // dtype.itemsize), dtype).view(np.int64).tolist()
    fields = locate.Check(locator(dims, (0,) * len(dims), 0, dtype, policy), lines)
    cost = count * len(dims) * dtype.itemsize / 2 / tuning.BYTES_PER_NS
    return Job(locate.check(dtype.itemsize), fields, COUNT, cost, written=0)


class Flattening(NamedTuple):
    """A job that turns tuples into int32 positions, and the one axis that those lie along."""

    job: Job
    size: int
    stride: int
    low: int  # the offset of its first position


@cached_plan
def plan_flatten(
    count: int, dims: Shape, strides: Strides, dtype: np.dtype, policy: Policy
) -> Flattening | None:
    """For about `count` tuples, or None if the positions would not fit."""
    unit = gcd(*(stride for size, stride in zip(dims, strides, strict=True) if size > 1)) or 1
    steps = tuple(stride // unit for stride in strides)
    low, high = extent(dims, steps, 1)
    fields = locator(dims, steps, -low, dtype, policy)
    cost = count * len(dims) * dtype.itemsize / tuning.BYTES_PER_NS
    job = Job(locate.flatten(), fields, COUNT, cost)
    return Flattening(job, high - low, unit, low * unit) if fields.compact else None


def piece_count(axes: tuple[Axis, ...]) -> int:
    return prod(axis.size for axis in axes)
