"""Choose the kernels of a scatter: pure integer logic."""

from math import gcd, prod
from typing import NamedTuple

from numba_tfops._core.caches import cached_plan
from numba_tfops._core.dtypes import ELEMENTS, itemsize_of
from numba_tfops._core.strides import Axis, broadcast_strides, merged
from numba_tfops._core.types import Shape, Strides
from numba_tfops._reductions.record import EXACT, REDUCTIONS, Recipe

from .. import tuning
from ..runtime.compiler import Capability
from ..tuning import BATCH, BLOCK, LONG_COLUMNS, MAX_SCATTER_LANES, VECTOR
from .walks import Layout, Slots, Spec, alignment, divisor, shared_steps, sign_free

_INT32_MAX = 2**31 - 1
_VECTOR_ATOMICS = (9, 0)


def method_of(
    op: str, element: str, deterministic: bool, count: int, rows: int, whole_words: bool
) -> str:
    """The way to apply updates: "claim" for the last alone, "atomic" in any order, or "sort".

    Integer products and 8- and 16-bit sums commute too. But the GPU has no atomic for them, and
    compare-and-swap takes quadratic time on a hot row, so they are sorted.

    Compare-and-swap takes a whole word to change a narrower cell, so the target must start and end
    on words.
    """
    kind = ELEMENTS[element].kind
    if max(count, rows) >= _INT32_MAX or REDUCTIONS[op].operation is None:
        return "sort"
    if op == "update":
        few_rows = rows <= max(tuning.CLAIM_ROWS, tuning.CLAIM_ROWS_PER_UPDATE * count)
        return "claim" if few_rows else "sort"
    if op in ("min", "max") or (kind == "b" and op in ("add", "mul")):
        return "atomic" if whole_words or itemsize_of(element) >= 4 else "sort"
    if op not in ("add", "sub") or itemsize_of(element) < 4:
        return "sort"
    return "atomic" if kind in EXACT or not deterministic else "sort"


class Pass(NamedTuple):
    """One kernel over the updates, which takes `slots` after their address and the target's."""

    spec: Spec
    columns: int  # its threads or blocks for each row
    slots: Slots


class Geometry(NamedTuple):
    target: Layout
    updates: Layout
    outer: Shape  # of the positions
    depth: int
    aligned: int  # the alignment that the two arrays' addresses share


def _axes(geometry: Geometry) -> tuple[list[Axis], list[Axis], list[Axis]]:
    """The loops by row, by position and by column."""
    target, updates, outer, depth, _ = geometry
    rank = len(outer) + len(target.shape) - depth
    strides = broadcast_strides(updates.shape, updates.strides, rank)
    return (
        merged(map(Axis, target.shape[:depth], target.strides, [0] * depth)),
        merged(map(Axis, outer, strides, [0] * len(outer))),
        merged(map(Axis, target.shape[depth:], target.strides[depth:], strides[len(outer) :])),
    )


def _lanes(geometry: Geometry, most: int) -> int:
    """How many neighbouring elements of a row one access may take."""
    rows, positions, columns = _axes(geometry)
    itemsize = geometry.updates.dtype.itemsize
    total = prod(geometry.outer) * prod(axis.size for axis in columns) * itemsize
    if total < tuning.SMALL_BYTES or not columns or columns[-1][1:] != (itemsize, itemsize):
        return 1
    strides = (x for axis in rows + positions + columns[:-1] for x in axis[1:])
    return min(alignment(geometry.aligned, columns[-1].size * itemsize, *strides) // itemsize, most)


def _in_lanes(columns: list[Axis], lanes: int) -> list[Axis]:
    if lanes == 1:
        return columns
    size, target, source = columns[-1]
    return merged([*columns[:-1], Axis(size // lanes, target * lanes, source * lanes)])


@cached_plan
def plan_spread(op: str, element: str, geometry: Geometry, capability: Capability) -> Pass:
    """An unordered pass. "div" only looks for zero divisors."""
    itemsize = itemsize_of(element)
    if element == "bool" and op != "update":
        op = {"add": "max", "mul": "min"}.get(op, op)
    if op == "update":
        lanes = _lanes(geometry, VECTOR)
        element, lanes = "uint8", lanes * itemsize
    elif op in ("min", "max"):
        lanes = _lanes(geometry, MAX_SCATTER_LANES)
    elif element in ("float32", "complex64") and capability >= _VECTOR_ATOMICS:
        lanes = _lanes(geometry, VECTOR)
        lanes = lanes if lanes * itemsize == VECTOR else 1
    else:
        element, lanes = sign_free(element), 1
    rows, positions, by_column = _axes(geometry)
    by_column = _in_lanes(by_column, lanes // itemsize if op == "update" else lanes)
    rank, slots = shared_steps(rows, positions, by_column)
    columns = prod(x.size for x in by_column)
    spec = Spec("scattering.spread", (op, element, lanes, rank))
    return Pass(spec, columns, slots + divisor(columns))


class Fused(NamedTuple):
    """What a fold reads beside the updates."""

    weights: Strides  # over the positions and the row; all 0 without any
    element: str = ""  # of the sources, if there are any; see `resolving`
    wraps: bool = False
    bounds: Slots = (0,) * 6
    step: int = 0  # from one source to the next


@cached_plan
def plan_fold(
    recipe: Recipe, geometry: Geometry, fused: Fused, team: int, capability: Capability
) -> Pass:
    """The ordered pass over one list of runs.

    Its first slot is the place of the sources' address among the rest.
    """
    if recipe.source == recipe.element and recipe.reduction.operation and not recipe.skipna:
        element = recipe.element
        if recipe.op == "update":  # on the bits, which widening a half might not keep
            element = {1: "uint8", 2: "uint16"}.get(itemsize_of(element), element)
        if recipe.op in ("update", "add", "sub", "mul"):
            element = sign_free(element)
        recipe = recipe._replace(source=element, element=element)
    row = geometry.target.shape[geometry.depth :]
    weights = merged(map(Axis, row, fused.weights[len(geometry.outer) :], [0] * len(row)))
    recipe, lanes = recipe._replace(long=recipe.long and team == BLOCK), 1
    is_light = len(recipe.fields) - recipe.counts_cells < 3 and recipe.source == recipe.result
    if team == 1 and is_light:
        lanes = _lanes(geometry, MAX_SCATTER_LANES)
    if lanes > 1:
        lanes = 1 if weights[-1].target else gcd(lanes, weights[-1].size)
    rank, columns, slots = _folded(geometry, fused, weights, lanes)
    constants = rank, fused.element, fused.wraps
    if team == 1:
        group = min(1 << (columns - 1).bit_length(), BATCH)
        threads = columns + -columns % group
        adds_reals = recipe.reduction.sums and ELEMENTS[recipe.working].kind == "f"
        is_simple = adds_reals and is_light and not recipe.skipna and rank == 1 and group == BATCH
        resident = tuning.sum_resident(capability) if is_simple else 1
        spec = Spec("folding.fold", (recipe, lanes, group, resident, *constants))
        return Pass(spec, threads, (*slots, *divisor(threads), columns))
    bits = (min(columns, LONG_COLUMNS) - 1).bit_length()
    bands = -(-columns >> bits)
    spec = Spec("folding.fold_long", (recipe, team, *constants))
    return Pass(spec, bands, (*slots, *divisor(bands), bits, columns))


@cached_plan
def plan_merge(recipe: Recipe, geometry: Geometry) -> Pass:
    """The pass that follows the fold of a dense call's blocks."""
    rows, _, by_column = _axes(geometry)
    (rank, slots), columns = shared_steps(rows, by_column), prod(x.size for x in by_column)
    return Pass(Spec("folding.merge_blocks", (recipe, rank)), columns, slots + divisor(columns))


def _folded(
    geometry: Geometry, fused: Fused, weights: list[Axis], lanes: int
) -> tuple[int, int, Slots]:
    rows, positions, columns = _axes(geometry)
    outer = geometry.outer
    positions = [Axis(outer[0], fused.step, 0)] if fused.element else positions
    by_weight = merged(map(Axis, outer, fused.weights, [0] * len(outer)))
    columns, weights = _in_lanes(columns, lanes), _in_lanes(weights, lanes)
    rank, slots = shared_steps(rows, columns, weights, positions, by_weight)
    return rank, prod(axis.size for axis in columns), (len(slots), *slots, *fused.bounds)
