"""Race on calls as programs write them: offsets, moved axes, sorted ids and batched indices."""

import random
from functools import partial

import numba
import numbagg
import numpy as np
import numpy_groupies.aggregate_numba as groupies
import torch

import numba_tfops as tfo
import numba_tfops.torch as torch_scatter
from bench.harness import racing

RNG = np.random.default_rng(0)
VALUES = 4_000_000


@numba.njit
def _loop(ids, values, size):
    sums = np.zeros(size, values.dtype)
    for at in range(len(ids)):
        sums[ids[at]] += values[at]
    return sums


@numba.njit
def _grid_loop(grid, rows, columns, values):
    for at in range(len(rows)):
        grid[rows[at], columns[at]] += values[at]
    return grid


def _gappy(shape, dtype):
    values = RNG.random(shape, dtype)
    values[RNG.random(shape) < 0.05] = np.nan
    return values


def _by_numbagg(values, ids, size, reduce, axis):
    """Our call and numbagg's, on labels for the last axes, as xarray passes them."""
    ours = partial(tfo.segment_reduce, values, ids, size, reduce=reduce, skipna=True, ddof=1)
    theirs = getattr(numbagg, f"group_nan{reduce}")
    return partial(ours, axis=-ids.ndim), {
        "numbagg": partial(theirs, values, ids, axis=axis, num_labels=size)
    }


def monthly(reduce, is_moved):
    days, cube = np.arange(1460), _gappy((1460, 48, 96), np.float32)
    cube = np.moveaxis(cube, 0, -1)
    months = days % 365 * 12 // 365
    return _by_numbagg(cube if is_moved else cube.copy(), months, 12, reduce, -1)


def regional():
    rows, columns = np.indices((90, 180))
    regions = rows // 15 * 6 + columns // 30
    return _by_numbagg(_gappy((365, 90, 180), np.float32), regions, 36, "mean", (-2, -1))


def column_sum(groups, is_sorted):
    ids, values = RNG.integers(0, groups, VALUES), RNG.random(VALUES)
    ids = np.sort(ids) if is_sorted else ids
    return partial(tfo.segment_reduce, values, ids, groups), {
        "the loop": partial(_loop, ids, values, groups)
    }


def column_statistic(reduce):
    ids, values = RNG.integers(0, 700, VALUES), _gappy(VALUES, np.float64)
    ours = partial(tfo.segment_reduce, values, ids, 700, reduce=reduce, skipna=True)
    return ours, {"numpy_groupies": partial(groupies.aggregate, ids, values, f"nan{reduce}", 700)}


def grid():
    (rows, columns), values = RNG.integers(0, 300, (2, VALUES)), RNG.random(VALUES)
    return lambda: tfo.scatter_nd_add(np.zeros((300, 300)), (rows, columns), values), {
        "the loop": lambda: _grid_loop(np.zeros((300, 300)), rows, columns, values)
    }


def _offsets(length, apart):
    """Of segments that are not empty, since `reduceat` would not give those a sum of 0."""
    inner = RNG.choice(np.arange(1, length), max(length // apart - 1, 0), replace=False)
    return np.concatenate([[0], np.sort(inner), [length]])


def scalar_offsets(apart):
    values, offsets = RNG.random(VALUES), _offsets(VALUES, apart)
    return partial(tfo.segment_reduce, values, offsets=offsets), {
        "reduceat": partial(np.add.reduceat, values, offsets[:-1])
    }


def bags(rows):
    table, offsets = RNG.random((rows, 48), np.float32), _offsets(500_000, 25)
    indices = RNG.integers(0, rows, offsets[-1])
    tensors = map(torch.from_numpy, (indices, table, offsets[:-1]))
    return partial(tfo.segment_reduce, table, offsets=offsets, indices=indices), {
        "embedding_bag": partial(torch.nn.functional.embedding_bag, *tensors, mode="sum")
    }


def trained_sum(shape, index_shape, dim, size):
    """Forward and backward. Both give the gradient."""
    src, index = torch.rand(shape, requires_grad=True), torch.randint(size, index_shape)
    dy = torch.rand(*shape[:dim], size, *shape[dim + 1 :])
    trailing = (1,) * (len(shape) - index.ndim)
    expanded = index.reshape(*index_shape, *trailing).expand(shape)

    def gradient(forward):
        return lambda: torch.autograd.grad(forward(), src, dy)[0]

    return gradient(lambda: torch_scatter.scatter_add(src, index, dim, dim_size=size)), {
        "scatter_add_": gradient(lambda: torch.zeros(dy.shape).scatter_add_(dim, expanded, src))
    }


def _onto_zeros(shape, dtype, change):
    def run():
        change(target := np.zeros(shape, dtype))
        return target

    return run


def add_at(shape, subscript, dtype=np.float32):
    """`subscript(draw)` makes the index, from `draw(axis, count)`."""
    index = subscript(lambda axis, count: RNG.integers(0, shape[axis], count))
    b = RNG.random(np.empty(shape, bool)[index].shape, dtype)
    return _onto_zeros(shape, dtype, lambda a: tfo.at(np.add, a, index, b)), {
        "NumPy": _onto_zeros(shape, dtype, lambda a: np.add.at(a, index, b))
    }


def take_along(shape, picked, axis):
    arr, indices = RNG.random(shape, np.float32), RNG.integers(0, shape[axis], picked)
    return partial(tfo.take_along_axis, arr, indices, axis), {
        "NumPy": partial(np.take_along_axis, arr, indices, axis),
        "PyTorch": partial(torch.gather, torch.from_numpy(arr), axis, torch.from_numpy(indices)),
    }


def put_along(shape, picked, axis):
    indices, values = RNG.integers(0, shape[axis], picked), RNG.random(picked, np.float32)
    put = partial(tfo.put_along_axis, indices=indices, values=values, axis=axis, reduce="add")
    tensors = torch.from_numpy(indices), torch.from_numpy(values)
    return _onto_zeros(shape, np.float32, put), {
        "PyTorch": lambda: torch.zeros(shape).scatter_add_(axis, *tensors)
    }


def last_axis_in_place(lines, size, count):
    indices, updates = RNG.integers(0, size, count), RNG.random((lines, count), np.float32)
    tensors = torch.from_numpy(indices), torch.from_numpy(updates)
    add = partial(tfo.scatter_nd_add, indices=indices, updates=updates.T)
    return _onto_zeros((lines, size), np.float32, lambda a: add(a.T)), {
        "index_add_": lambda: torch.zeros(lines, size).index_add_(1, *tensors)
    }


def scatter_max(rows, width):
    """Forward only. Ours gives the positions too."""
    src, index = torch.rand(rows, width), torch.randint(rows // 10, (rows,))
    reduce = partial(torch.Tensor.scatter_reduce_, reduce="amax", include_self=False)
    expanded, shape = index[:, None].expand(src.shape), (rows // 10, width)
    return lambda: torch_scatter.scatter_max(src, index, 0, dim_size=rows // 10)[0], {
        "scatter_reduce": lambda: reduce(torch.zeros(shape), 0, expanded, src)
    }


@numba.njit
def _counting_loop(values):
    counts = np.zeros(256, np.int64)
    for value in values:
        counts[value] += 1
    return counts


def byte_histogram():
    values = RNG.integers(0, 256, VALUES, np.uint8)
    return partial(tfo.scatter_nd, values, 1, 256), {"the loop": partial(_counting_loop, values)}


def sorted_in_place(count, apart):
    ids, values = np.sort(RNG.integers(0, count // apart, count)), RNG.random(count)
    return lambda: tfo.scatter_nd_add(np.zeros(count // apart), ids, values), {
        "the loop": partial(_loop, ids, values, count // apart)
    }


def stack_on_the_last_axis(count, size):
    arrays = list(RNG.random((count, size), np.float32))
    return partial(tfo.stack, arrays, -1), {"two steps": lambda: tfo.copy(tfo.stack(arrays).T)}


def drawn(seed):
    """A sum with any form of index, along any axis, in any layout. Gives its name too."""
    rnd = random.Random(seed)
    size, dtype = int(10 ** rnd.uniform(4.5, 7)), rnd.choice(["float32", "float64"])
    others = [rnd.choice([2, 3, 8, 20, 64]) for _ in range(rnd.choice([0, 1, 1, 2]))]
    length, axis = max(size // int(np.prod(others)), 20), rnd.randint(0, len(others))
    shape = (*others[:axis], length, *others[axis:])
    form = rnd.choice(["shuffled", "shuffled", "sorted", "offsets"])
    apart = int(2 ** rnd.uniform(1, min(np.log2(length / 2), 12)))
    order = rnd.sample(range(len(shape)), len(shape)) if rnd.random() < 0.4 else None

    def case():
        values, offsets = RNG.random(shape, dtype), _offsets(length, apart)
        if order:
            values = values.transpose(order).copy().transpose(np.argsort(order))
        groups = len(offsets) - 1
        ids = np.repeat(np.arange(groups), np.diff(offsets))
        ids = RNG.permutation(ids) if form == "shuffled" else ids
        result = *shape[:axis], groups, *shape[axis + 1 :]
        tensors = torch.from_numpy(ids), torch.from_numpy(values)
        zeros = partial(torch.zeros, result, dtype=getattr(torch, dtype))
        peers = {"index_add_": lambda: zeros().index_add_(axis, *tensors)}
        if form == "offsets":
            peers["reduceat"] = partial(np.add.reduceat, values, offsets[:-1], axis)
            return partial(tfo.segment_reduce, values, offsets=offsets, axis=axis), peers
        if not others:
            peers["the loop"] = partial(_loop, ids, values, groups)
        return partial(tfo.segment_reduce, values, ids, groups, axis=axis), peers

    layout = f", in memory {order}" * bool(order and order != sorted(order))
    return f"{dtype}{list(shape)}{layout}, axis {axis}, {form}, {apart} a group", case


GROUPS = {
    "Programs' forms": {
        "Monthly mean of a cube, time moved last": partial(monthly, "mean", is_moved=True),
        "Monthly mean, contiguous along time": partial(monthly, "mean", is_moved=False),
        "Monthly deviation, contiguous along time": partial(monthly, "std", is_moved=False),
        "Regional means": regional,
        "Sums into 40 groups": partial(column_sum, 40, is_sorted=False),
        "Means into 700 groups": partial(column_statistic, "mean"),
        "Variances into 700 groups": partial(column_statistic, "var"),
        "Sorted ids, in runs of 800": partial(column_sum, VALUES // 800, is_sorted=True),
        "Sorted ids, in runs of 8": partial(column_sum, VALUES // 8, is_sorted=True),
        "(rows, cols) into 300 x 300": grid,
        "Offsets of numbers, 750 apart": partial(scalar_offsets, 750),
        "Offsets of numbers, 12 apart": partial(scalar_offsets, 12),
        "Bags from a large table": partial(bags, 500_000),
        "Bags from a table in cache": partial(bags, 2000),
        "Training, index (B, N)": partial(trained_sum, (16, 4000, 32), (16, 4000), 1, 500),
        "Training, index (B, 1, N)": partial(trained_sum, (16, 32, 4000), (16, 1, 4000), 2, 500),
        "Training, an index for each": partial(trained_sum, (60_000, 32), (60_000, 32), 0, 5000),
        "Training, 900 edges": partial(trained_sum, (900, 32), (900,), 0, 200),
    },
    "NumPy's forms": {
        "at: numbers": partial(add_at, (10_000,), lambda draw: draw(0, 10**6), np.float64),
        "at: rows": partial(add_at, (5000, 32), lambda draw: draw(0, 50_000)),
        "at: pairs": partial(add_at, (500, 500), lambda draw: (draw(0, 10**6), draw(1, 10**6))),
        "at: columns": partial(add_at, (300, 400), lambda draw: np.s_[:, draw(1, 2000)]),
        "take_along_axis: last": partial(take_along, (2000, 1000), (2000, 1000), 1),
        "take_along_axis: top 8": partial(take_along, (100_000, 50), (100_000, 8), 1),
        "take_along_axis: first": partial(take_along, (5000, 64), (20_000, 64), 0),
        "put_along_axis: last": partial(put_along, (2000, 300), (2000, 1000), 1),
        "put_along_axis: first": partial(put_along, (5000, 64), (20_000, 64), 0),
        "In place along a last axis of 50": partial(last_axis_in_place, 40_000, 50, 50),
    },
    "Awkward calls": {
        "scatter_max, forward": partial(scatter_max, 120_000, 64),
        "A histogram of bytes": byte_histogram,
        "Sorted numbers in place, 50,000 in runs of 200": partial(sorted_in_place, 50_000, 200),
        "Sorted numbers in place, in runs of 800": partial(sorted_in_place, VALUES, 800),
        "Sorted numbers in place, in runs of 4": partial(sorted_in_place, VALUES, 4),
        "Sums into 600,000 groups": partial(column_sum, 600_000, is_sorted=False),
        "stack of 2,000 on the last axis": partial(stack_on_the_last_axis, 2000, 20_000),
    },
}


def add_arguments(parser):
    racing.add_arguments(parser)
    parser.add_argument("--count", type=int, default=48, help="of drawn sums")
    parser.add_argument("--seed", type=int, default=0)


def run(options):
    sums = dict(drawn(f"{options.seed} {number}") for number in range(options.count))
    racing.race_cases(GROUPS | {"Drawn sums": sums}, options, tolerance=1e-3)
