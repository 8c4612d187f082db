"""Plan the regions of a mosaic as one job, in which those that share cache lines go together."""

from collections import defaultdict
from collections.abc import Sequence

from numba_tfops._core.view import View
from numba_tfops._core.views import unravel

from .. import tuning
from .compound import Stage, Task, copying, even_side, in_boxes, together

Pair = tuple[View, View]


def plan_mosaic(whole: View, pairs: Sequence[Pair]) -> Task:
    """For sources of their targets' shapes and dtype. Those are non-empty, and cover `whole`."""
    short = [axis for axis, step in enumerate(whole.strides) if step <= tuning.BAND_ROW_BYTES]
    axis = short[0] if short and whole.is_dense else whole.ndim - 1
    bands = defaultdict(list)  # regions that lie side by side, all along the axes up to `axis`
    for number, (target, source) in enumerate(pairs):
        corner = unravel((target.address - whole.address) // whole.itemsize, whole.shape)
        key = (*corner[: axis + 1], *target.shape[: axis + 1]) if whole.is_dense else number
        bands[key].append((target, source))
    return together([_band(whole, band, axis) for band in bands.values()])


def _band(whole: View, pairs: list[Pair], axis: int) -> Task:
    target, source = pairs[0]
    if len(pairs) == 1:
        return copying(target, source, target.shape, whole.nbytes)
    pairs.sort(key=lambda pair: pair[0].address)
    shape, row = target.shape[: axis + 1], whole.strides[axis]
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
