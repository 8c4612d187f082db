"""One plain call of each op, for the rules that hold for all of them."""

import numpy as np
import pytest

from tests.support.calls import call
from tests.support.dtypes import COMBINERS

SPEC = [2, 0], [0, 4], [-1, 1]  # [2:0:-1, 0:4]
ALONG = np.array([[3, 0, 0, 1], [1, 1, 2, 0], [-1, 2, 0, 0]])


def samples(grid=None):
    """Calls by op name, whose data is cut from the 3 x 4 array `grid`."""
    grid = np.arange(1, 13, dtype="f4").reshape(3, 4) if grid is None else grid
    rows, pair = np.array([[2], [0]]), grid[:2].copy()
    calls = [
        *(call(f"scatter_nd_{op}", grid.copy(), rows, pair) for op in COMBINERS),
        *(call(f"tensor_scatter_nd_{op}", grid, rows, pair) for op in COMBINERS),
        call("scatter_nd", rows, pair, (3, 4)),
        call("segment_reduce", pair, rows[:, 0], 3),
        call("gather_nd", grid, rows),
        call("gather", grid, rows[:, 0]),
        call("take_along_axis", grid, ALONG),
        call("put_along_axis", grid.copy(), ALONG, grid[::-1].copy(), 1),
        call("strided_slice", grid, *SPEC),
        call("strided_slice_grad", (3, 4), *SPEC, pair),
        call("strided_slice_assign", grid.copy(), *SPEC, pair),
        call("tensor_strided_slice_update", grid, *SPEC, pair),
        call("copy", grid),
        call("copyto", grid.copy(), grid[1]),
        call("broadcast_to", grid, (2, 3, 4)),
        call("reverse", grid, [1]),
        call("concat", [grid, pair]),
        call("stack", [grid, grid[::-1].copy()]),
        call("pad", grid, [[1, 0], [2, 1]], "reflect"),
        call("tile", grid, [2, 2]),
        call("roll", grid, [1, -1], [0, 1]),
        call("add_n", [grid, grid[::-1].copy()]),
    ]
    return {each.name: each for each in calls}


def family_of(name):
    if name in ("segment_reduce", "put_along_axis", "take_along_axis"):
        return "gather" if name == "take_along_axis" else "scatter"
    return next((family for family in ("scatter", "gather", "add_n") if family in name), "copy")


def each_op(names):
    """Parametrise a test by `name`, each marked with its kernel family."""
    cases = [pytest.param(name, marks=pytest.mark.family(family_of(name))) for name in names]
    return pytest.mark.parametrize("name", cases)


ALL = list(samples())
IN_PLACE = [name for name, sample in samples().items() if sample.in_place]
WITH_OUT = [name for name in ALL if name not in IN_PLACE]
# The along-axis pair has no policy, so always waits for its check.
MAY_NOT_WAIT = [name for name in ALL if "along" not in name]
INDEXED = [name for name in ALL if family_of(name) in ("scatter", "gather") and "along" not in name]
MOVING = [n for n in ALL if family_of(n) in ("copy", "gather") or n.endswith(("_update", "_axis"))]


def with_argument(sample, position, value):
    args = list(sample.args)
    args[position] = value
    return sample._replace(args=tuple(args))


def with_indices(name, indices, **options):
    """The sample of an indexed op, with other indices of shape (2, 1)."""
    if name in ("gather", "segment_reduce") and isinstance(indices, np.ndarray):
        indices = indices[:, 0]
    sample = with_argument(samples()[name], 0 if name == "scatter_nd" else 1, indices)
    return sample._replace(kwargs=options)


def run_into(tfo, sample, target):
    """Run with `target` as the op's `ref`, `destination` or `out`."""
    if sample.in_place:
        return with_argument(sample, 0, target).run(tfo)
    return sample.run(tfo, out=target)


def target_name(name):
    special = {"copyto": "destination", "put_along_axis": "arr"}
    return special.get(name, "ref" if name in IN_PLACE else "out")


def long_and_short_cells(dtype, row):
    """Shuffled positions and updates for cells 0 to 6, of about 1,024 updates, or far from it."""
    rng = np.random.default_rng(0)
    indices = rng.permutation(np.repeat(range(7), [1023, 1024, 0, 1025, 1026, 3, 4200]))
    real, imaginary = rng.uniform(1, 300, (2, len(indices), *row))
    return indices, (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def times_with_nat(dtype, count, row):
    """Positions below 10, and times with ties, both extremes, and a few NaTs."""
    rng = np.random.default_rng(0)
    ticks = rng.choice([-(2**63) + 1, *range(-9, 9), 2**63 - 1], (count, *row))
    ticks[rng.random(ticks.shape) < 4 / count] = -(2**63)
    return rng.integers(0, 10, count), ticks.astype(dtype)
