"""Plan the reading of indices where they lie, and what gathers and scatters reckon alike."""

from itertools import zip_longest
from math import gcd, prod
from typing import Literal, NamedTuple

import numpy as np

from numba_tfops._backends.indices import Coordinate, Indices
from numba_tfops._core.caches import cached_plan
from numba_tfops._core.dtypes import INT64
from numba_tfops._core.indexing import NUMPY, STRICT, Policy
from numba_tfops._core.strides import Axis, dense_strides, extent, merged
from numba_tfops._core.types import Shape, Strides
from numba_tfops._core.view import View

from .. import tuning
from ..language.memory import FIXED_WIDTHS
from ..runtime.jobs import COUNT, Job
from ..runtime.machine import LINE
from . import locate

_ENDLESS = 1 << 62  # the size of a walk's outermost axis, so that it serves any number of positions
NO_LOCATOR = locate.Locator(kernel=0, origin=0, modulo=0, strict=0, compact=0, dims=())


class Component(NamedTuple):
    operand: int
    start: int
    axes: tuple[Axis, ...]


class IndexLayout(NamedTuple):
    """All that a plan may know of some indices, which are in native byte order."""

    dtype: np.dtype
    policy: Policy
    # Contiguous tuples, a contiguous array for each axis, or anything else.
    arrangement: Literal["tuples", "separate", "walks"] = "tuples"
    components: tuple[Component, ...] = ()  # for "walks"
    implied: tuple[Coordinate | None, ...] = ()
    outer: Shape = ()  # if any are implied
    # If only the last component is stored, in contiguous lines: the tuples between those, by axis.
    line_steps: Strides | None = None

    @property
    def of_a_line(self) -> "IndexLayout":
        return IndexLayout(self.dtype, self.policy)

    @property
    def batches(self) -> int:
        """How many equal runs the positions fall into, of which no two name the same row."""
        axes = {coordinate.axis for coordinate in self.implied if coordinate}
        return prod(self.outer[: min({*range(len(self.outer) + 1)} - axes)])

    def are_positions(self, dims: Shape, may_wrap: bool = False) -> bool:
        """Whether a kernel can use them as they are, once it has checked them."""
        policies = (STRICT, NUMPY) if may_wrap else (STRICT,)
        is_plain = self.arrangement == "tuples" and self.policy in policies
        return is_plain and len(dims) == 1 and self.dtype in (np.int32, np.int64)


def index_layout(indices: Indices[View]) -> IndexLayout:
    outer, arrays = indices.outer, indices.arrays
    dtype = arrays[0].dtype if arrays else INT64
    if not indices.implied and all(x.is_dense and x.size >= indices.count for x in arrays):
        return IndexLayout(dtype, indices.policy, "separate" if arrays[1:] else "tuples")
    components = []
    for number, array in enumerate(indices.components()):
        operand = number if indices.form == "axes" else 0
        start, strides = array.address - arrays[operand].address, array.broadcast(outer).strides
        components.append(_component(operand, start, outer, strides))
    layout = IndexLayout(dtype, indices.policy, "walks" if components else "tuples", (*components,))
    if not indices.implied:
        return layout
    return layout._replace(implied=indices.implied, outer=outer, line_steps=_line_steps(indices))


def _line_steps(indices: Indices[View]) -> Strides | None:
    if indices.implied != (*map(Coordinate, range(len(indices.outer) - 1)), None):
        return None
    *steps, last = indices.arrays[0].broadcast(indices.outer).strides
    if last != indices.arrays[0].itemsize or any(step < 0 or step % last for step in steps):
        return None
    return tuple(step // last for step in steps)


def _component(operand: int, start: int, outer: Shape, strides: Strides) -> Component:
    outermost, *inner = walk_axes(outer, strides) or [Axis(1, 0, 0)]
    padding = [Axis(1, 0, 0)] * (not inner)
    return Component(operand, start, (*padding, outermost._replace(size=_ENDLESS), *inner))


def walk_axes(sizes: Shape, strides: Strides) -> list[Axis]:
    """The fewest loops over one array, whose steps are in `source`."""
    return merged(Axis(size, 0, step) for size, step in zip(sizes, strides, strict=False))


@cached_plan
def locator(dims: Shape, strides: Strides, origin: int, layout: IndexLayout) -> locate.Locator:
    """What turns each tuple into `origin` plus its components times `strides`."""
    # A size-1 axis may have any stride at all.
    pairs = [locate.Dim(size, step * (size > 1)) for size, step in zip(dims, strides, strict=True)]
    stored = [dim for dim, x in zip_longest(pairs, layout.implied) if x is None]
    depth = len(stored) if len(stored) <= locate.MAX_UNROLLED_DEPTH else locate.ANY_DEPTH
    size = layout.dtype.itemsize
    signed = layout.dtype.kind == "i"
    modulo = layout.policy.mode == "wrap"
    wraps, separate = modulo or layout.policy.wrap_negative, layout.arrangement == "separate"
    fields = locate.Locator(
        kernel=locate.locate(depth, size, signed, wraps, separate),
        origin=origin,
        modulo=modulo,
        strict=layout.policy.mode != "ignore",
        compact=origin + sum(dim.size * (abs(dim.stride) + 1) for dim in pairs) < 2**31,
        dims=stored,
    )
    if layout.arrangement != "walks":
        return fields
    walks: list[locate.Walk] = []
    axes: list[Axis] = []
    components = list(layout.components)
    if layout.implied:
        steps = {x.axis: dim.stride for dim, x in zip(pairs, layout.implied, strict=True) if x}
        by_axis = tuple(steps.get(axis, 0) for axis in range(len(layout.outer)))
        components.append(_component(0, 0, layout.outer, by_axis))
    for operand, start, own in components:
        last = len(axes) + len(own) - 1
        walks.append(
            locate.Walk(operand=operand, start=start, first_axis=len(axes), last_axis=last)
        )
        axes += own
    return fields._replace(
        kernel=locate.locate_walks(size, signed),
        staged_kernel=locate.locate(
            depth, INT64.itemsize, signed or size < 8, wraps, len(stored) > 1
        ),
        walks=walks,
        walk_axes=axes,
    )


def row_numbers(dims: Shape, layout: IndexLayout) -> locate.Locator:
    """The locator that numbers the rows in C order."""
    return locator(dims, dense_strides(dims, 1), 0, layout)


def is_cached(width: int, span: int, policy: Policy) -> bool:
    """Whether rows of `width` bytes, somewhere in `span`, suit the loops that never prefetch."""
    return width in FIXED_WIDTHS and span <= tuning.CACHED_TARGET_BYTES and policy.mode != "ignore"


def rows_ahead(width: int) -> int:
    """How many rows of `width` bytes lie between a prefetch and its use."""
    return min(max(tuning.PREFETCH_LINES // -(-width // LINE), 1), locate.MAX_AHEAD)


def row_cost(depth: int, width: int, span: int) -> float:
    """Nanoseconds to locate a row of `width` bytes, and reach it somewhere in `span` bytes."""
    return 0.4 * depth + (0.6 if span <= tuning.CACHED_TARGET_BYTES else 2) + width / 32


@cached_plan
def plan_check(count: int, dims: Shape, layout: IndexLayout) -> Job:
    """A job that finds the first bad tuple among about `count`."""
    dtype, depth = layout.dtype, len(dims)
    size, lanes = dtype.itemsize, LINE // dtype.itemsize
    highest = [min(extent - 1, np.iinfo(dtype).max) for extent in dims]
    if 0 in dims or layout.arrangement == "walks":
        lines, highest = [], []
    elif layout.arrangement == "separate":
        lines = [locate.Lines(operand=axis, start=0, tuple_step=size) for axis in range(depth)]
        highest = [bound for bound in highest for _ in range(lanes)]
    else:
        starts = range(0, depth * LINE, LINE)
        lines = [locate.Lines(operand=0, start=at, tuple_step=depth * size) for at in starts]
        highest *= lanes
    words = np.array(highest, dtype).view(np.int64).tolist()
    fields = locate.Check(locator(dims, (0,) * depth, 0, layout), lines, words)
    cost = count * depth * size / 2 / tuning.BYTES_PER_NS
    return Job(locate.check(size), fields, COUNT, cost, written=0)


class Flattening(NamedTuple):
    """A job that turns tuples into int32 positions, and the one axis that those lie along."""

    job: Job
    size: int
    stride: int
    low: int  # the offset of its first position


@cached_plan
def plan_flatten(
    count: int, dims: Shape, strides: Strides, layout: IndexLayout
) -> Flattening | None:
    """For about `count` tuples, or None if the positions would not fit."""
    unit = gcd(*(stride for size, stride in zip(dims, strides, strict=True) if size > 1)) or 1
    steps = tuple(stride // unit for stride in strides)
    low, high = extent(dims, steps, 1)
    fields = locator(dims, steps, -low, layout)
    cost = count * len(dims) * layout.dtype.itemsize / tuning.BYTES_PER_NS
    job = Job(locate.flatten(), fields, COUNT, cost)
    return Flattening(job, size=high - low, stride=unit, low=low * unit) if fields.compact else None
