"""Race each call against one that does the same work in its plainest form. A lead of 1 is ideal."""

from functools import partial

import numpy as np

import numba_tfops as tfo
from bench.harness import racing

RNG = np.random.default_rng(0)
SHAPES = (40_000, 50), (3000, 24, 20), (400, 3000)


def _moved(array):
    return np.moveaxis(array, 0, -1)


def _reversed(array):
    return array[:, ::-1]


def _ids(shape):
    return RNG.integers(0, shape[0] // 8, shape[0])


# Each gives the call on a view, from the view and the axis that was the first.
def segments(shape, reduce):
    ids = _ids(shape)
    return lambda view, axis: tfo.segment_reduce(view, ids, len(ids) // 8, axis=axis, reduce=reduce)


def gather(shape):
    ids = _ids(shape)
    return lambda view, axis: tfo.gather(view, ids, axis=axis)


def add_n(shape):
    return lambda view, axis: tfo.add_n([view, view, view])


def on_a_view(make_call, shape, change):
    call, array = make_call(shape), RNG.random(shape, np.float32)
    axis = -1 if change is _moved else 0
    return partial(call, change(array), axis), {"in order": lambda: change(call(array, 0))}


def along_the_last_axis(shape, in_place):
    """The updates and the target both have the indexed axis last in memory."""
    indices, updates = RNG.integers(0, shape[-1], shape[-1]), RNG.random(shape, np.float32)
    first = np.moveaxis(updates, -1, 0)
    plain = partial(tfo.segment_reduce, updates, indices, shape[-1], axis=-1)
    peers = {"in order": lambda: np.moveaxis(plain(), -1, 0)}
    if not in_place:
        return partial(tfo.scatter_nd, indices, first, first.shape), peers
    return lambda: tfo.scatter_nd_add(np.zeros_like(first), indices, first), peers


def sorted_ids(count, groups, dtype, in_place):
    ids, values = RNG.integers(0, groups, count), RNG.random(count).astype(dtype)
    order = np.argsort(ids, kind="stable")

    def total(ids, values):
        if in_place:
            return tfo.scatter_nd_add(np.zeros(groups, dtype), ids, values)
        return tfo.segment_reduce(values, ids, groups)

    return partial(total, ids[order], values[order]), {"shuffled": partial(total, ids, values)}


def separate_axes(count, side):
    pairs, values = RNG.integers(0, side, (count, 2)), RNG.random(count)
    total = partial(tfo.scatter_nd, updates=values, shape=(side, side))
    return partial(total, tuple(pairs.T.copy())), {"pairs": partial(total, pairs)}


CALLS = {
    "sum": partial(segments, reduce="sum"),
    "max": partial(segments, reduce="max"),
    "gather": gather,
    "add_n": add_n,
}
GROUPS = {
    "Moved or reversed axes": {
        f"{name} of {shape}, {change.__name__[1:]}": partial(on_a_view, call, shape, change)
        for name, call in CALLS.items()
        for change in (_moved, _reversed)
        for shape in SHAPES
    }
    | {
        f"scatter_nd{'_add' * in_place} of {shape}, last axis": partial(
            along_the_last_axis, shape, in_place
        )
        for in_place in (False, True)
        for shape in SHAPES
    },
    "Forms of indices": {
        f"{count:,} {dtype} sorted into {groups:,}{', in place' * in_place}": partial(
            sorted_ids, count, groups, dtype, in_place
        )
        for count, groups in ((50_000, 100), (2_000_000, 2500), (2_000_000, 250_000))
        for dtype, in_place in (("float32", False), ("float64", False), ("float64", True))
    }
    | {
        f"{count:,} (rows, cols) into {side}²": partial(separate_axes, count, side)
        for count, side in ((50_000, 30), (2_000_000, 300))
    },
}

add_arguments = racing.add_arguments


def run(options):
    racing.race_cases(GROUPS, options, tolerance=1e-3)
