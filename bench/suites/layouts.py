"""Race NumPy on awkward layouts, dtypes and forms of indices."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import numba_tfops as tfo
from bench.harness import racing

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.random(shape, np.float32)


def fortran(*shape):
    return floats(*shape[::-1]).T


def images(*shape):
    return RNG.integers(0, 255, shape, np.uint8)


def taking(array, at, axis=0):
    at = RNG.integers(0, array.shape[axis], at) if isinstance(at, tuple) else at
    where = (*(slice(None),) * axis, at)

    def theirs():
        return array[where] if np.ndim(at) else array[where].copy()

    return lambda: tfo.gather(array, at, axis=axis), theirs


def updating(target, count):
    at = RNG.permutation(len(target))[:count]
    values = np.ascontiguousarray(target[at[::-1]])

    def theirs():
        target[at] = values
        return target

    return lambda: tfo.scatter_nd_update(target, at, values), theirs


def summing(terms, out=None):
    def theirs():
        total = np.add(*terms[:2], out=out)
        return functools.reduce(lambda total, term: np.add(total, term, total), terms[2:], total)

    return lambda: tfo.add_n(terms, out=out), theirs


def assigning(target, source):
    return lambda: tfo.copyto(target, source), lambda: np.copyto(target, source, "unsafe") or target


def shifting(array):
    return assigning(array[:-1], array[1:])


def along_last_axis():
    values, at = floats(64, 64, 500), RNG.integers(0, 100, 500)

    def into(scatter):
        target = np.zeros((64, 64, 100), np.float32)
        scatter(np.moveaxis(target, -1, 0), at, np.moveaxis(values, -1, 0))
        return target

    return lambda: into(tfo.scatter_nd_add), lambda: into(np.add.at)


def sparse_grid(reduce):
    at, values = RNG.integers(0, 10**7, 500), floats(500)

    def theirs():
        grid = np.zeros(10**7, np.float32)
        {"add": np.add, "max": np.maximum}[reduce].at(grid, at, values)
        return grid.max()

    return lambda: tfo.scatter_nd(at, values, 10**7, reduce=reduce).max(), theirs


def crossing(size):
    array, where = floats(size, size), np.ix_(*RNG.integers(0, size, (2, size)))
    return lambda: tfo.gather_nd(array, where), lambda: array[where]


def repeating():
    at, column = RNG.integers(0, 200, 10**5), floats(10**5, 1)

    def theirs():
        target = np.zeros((200, 32), np.float32)
        np.add.at(target, at, column)
        return target

    return lambda: tfo.scatter_nd(at, column, (200, 32)), theirs


# Each makes our call and NumPy's.
CASES = {
    "gather a column, Fortran order": lambda: taking(fortran(10**6, 8), 3, 1),
    "gather 4 columns, Fortran order": lambda: taking(fortran(10**6, 8), (4,), 1),
    "gather 200 rows, Fortran order": lambda: taking(fortran(70_000, 784), (200,)),
    "gather reversed rows": lambda: taking(floats(20_000, 256)[:, ::-1], (5000,)),
    "gather from one channel": lambda: taking(images(500, 64, 64, 3)[..., 0], (200,)),
    "gather sliding windows": lambda: taking(sliding_window_view(floats(10**5, 8), 64, 0), (2000,)),
    "gather with np.ix_": lambda: crossing(2000),
    "gather objects": lambda: taking(np.arange(10**5).astype(object), (10**5,)),
    "update NCHW of NHWC": lambda: updating(floats(200, 64, 64, 3).transpose(0, 3, 1, 2), 50),
    "update one channel": lambda: updating(images(500, 64, 64, 3)[..., 0], 200),
    "update objects": lambda: updating(np.arange(10**5).astype(object), 10**5),
    "scatter along the last axis": along_last_axis,
    "scatter a repeated column": repeating,
    "sparse sum, then used": lambda: sparse_grid("add"),
    "sparse maximum, then used": lambda: sparse_grid("max"),
    "add_n, Fortran order": lambda: summing([fortran(1000, 1000) for _ in range(4)]),
    "add_n, Fortran order with out": lambda: summing(
        [fortran(1000, 1000) for _ in range(4)], fortran(1000, 1000)
    ),
    "add_n of every other column": lambda: summing([floats(1000, 1000)[:, ::2] for _ in range(4)]),
    "add_n of crops": lambda: summing([floats(1000, 1002)[:, at : at + 1000] for at in range(3)]),
    "copyto uint8 to float32, Fortran order": lambda: assigning(
        fortran(2000, 1000), images(1000, 2000).T
    ),
    "copyto int64 to int32": lambda: assigning(np.empty(10**6, "i4"), np.arange(10**6)),
    "x[:-1] = x[1:]": lambda: shifting(np.ones(10**6)),
}


def _with_numpy(case):
    ours, theirs = case()
    return ours, {"NumPy": theirs}


GROUPS = {"Layouts": {name: functools.partial(_with_numpy, case) for name, case in CASES.items()}}

add_arguments = racing.add_arguments


def run(options):
    racing.race_cases(GROUPS, options)
