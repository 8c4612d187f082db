"""What it takes to add an op or a reduction. The reductions are in `support/new_reductions.py`."""

import json

import numpy as np
import pytest
from numba.core.errors import TypingError

import numba_tfops as tfo
from numba_tfops import _api
from numba_tfops._backends.requests import Copy, Region
from numba_tfops._core.arguments import integer
from numba_tfops._ops import table
from numba_tfops._reductions.record import REDUCTIONS
from numba_tfops._warmup import records
from numba_tfops._warmup.rehearsal import rehearse
from tests.overloads.compiled import compiled
from tests.support import new_reductions
from tests.support.checks import recording_to
from tests.support.compare import assert_same
from tests.support.homes import home, opaque_device  # noqa: F401


def every_nth(device, /, tensor, step, *, out=None):
    taken = slice(None, None, integer(step, "step")), ...
    return Copy.of(device.read(tensor, "tensor"), taken)


def every_nth_gradient(device, dy, request):
    ((source, taken, _),) = request.regions
    yield device.run(Copy(source.shape, dy.dtype, (Region(dy, where=taken),), zeros=True))


@pytest.fixture
def new_op():
    declare = table.op(Copy, data=("tensor",), gradient=every_nth_gradient)
    yield _api.public(declare(every_nth))
    del table.OPS["every_nth"], _api.PUBLIC["every_nth"]


X = np.arange(30_000, dtype="f4").reshape(-1, 3)


def test_a_new_op_of_views_gets_out_overlap_and_repeats(new_op):
    for step in (2, 2, -3, -3):
        assert_same(new_op(X, step), X[::step].copy())
    both = X.copy()
    assert_same(new_op(both, -1, out=both), X[::-1].copy())
    with pytest.raises(ValueError, match="out must have shape"):
        new_op(X, 2, out=both)


def test_a_new_op_of_views_is_recorded_and_warmed_up(new_op, tmp_path):
    with recording_to(tmp_path / "calls"):
        new_op(X, 2)
    line = (tmp_path / "calls").read_bytes()
    assert json.loads(line)["arguments"]["tensor"] == {"dtype": "float32", "shape": [10_000, 3]}
    assert any("copy" in kernel.name for _, kernel in rehearse(records.parse(line), (1,)))


def test_a_new_op_of_views_takes_other_libraries_arrays(new_op, home):  # noqa: F811
    assert_same(home.get(new_op(home.put(X), 2)), X[::2].copy())


def test_a_new_op_of_views_is_lazy_on_dask(new_op):
    lazy = pytest.importorskip("dask.array").from_array(X, 999)
    assert_same(new_op(lazy, 2).compute(), X[::2].copy())


def test_a_new_op_of_views_works_under_autograd(new_op):
    torch = pytest.importorskip("torch")
    tensor = torch.rand(7, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: new_op(x, -3), tensor)
    assert torch.autograd.gradgradcheck(lambda x: new_op(x, 2) ** 2, tensor)


def _in_order(values):
    """A sum from first to last, as the engines add."""
    return np.add.accumulate(values)[-1]


# Each reduction's dtype, and its results for the values of one cell.
NEW = {
    "xor": ("i4", lambda x: (np.bitwise_xor.reduce(x),)),
    "rms": ("f8", lambda x: (np.sqrt(_in_order(x * x) / len(x)),)),
    "bounds": ("f8", lambda x: (x.min(), x.max(), len(x))),
    "low_median": ("f8", lambda x: (np.sort(x)[(len(x) - 1) // 2],)),
}
WITH_A_STATE = ["xor", "rms", "bounds"]
SEGMENTS, FILL = 50, 7


@pytest.fixture(autouse=True)
def declared(monkeypatch):
    records = new_reductions.Xor, new_reductions.RootMeanSquare, new_reductions.Bounds
    for record in (*records, new_reductions.LowMedian):
        monkeypatch.setitem(REDUCTIONS, record.name, record())


def example(reduce, width, with_nan=False):
    """Values and their ids, and each result by a plain loop."""
    rng, (dtype, of_cell) = np.random.default_rng(0), NEW[reduce]
    ids, values = rng.integers(0, 40, 300), rng.normal(0, 1e6, (300, width)).astype(dtype)
    if with_nan:
        values[rng.random(values.shape) < 0.3] = np.nan
    results = [np.full((SEGMENTS, width), FILL, np.asarray(x).dtype) for x in of_cell(values[0])]
    for row, column in np.ndindex(SEGMENTS, width):
        cell = values[ids == row, column]
        if (cell := cell[cell == cell]).size:
            for result, value in zip(results, of_cell(cell), strict=True):
                result[row, column] = value
    return values, ids, results


def assert_results(found, expected):
    for one, other in zip(found if expected[1:] else [found], expected, strict=True):
        assert_same(np.asarray(one), other)


@pytest.mark.family("scatter")
@pytest.mark.sample(tfo_backend="cpu-1 cpu-folded", reduce="bounds")
@pytest.mark.parametrize("width", [1, 40])
@pytest.mark.parametrize("reduce", WITH_A_STATE)
def test_a_new_reduction_runs_on_every_back_end(tfo, reduce, width):
    values, ids, expected = example(reduce, width)
    found = tfo.scatter_nd(ids, values, (SEGMENTS, width), reduce=reduce, fill_value=FILL)
    assert_results(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize("reduce", ["rms", "bounds", "low_median"])
def test_a_new_reduction_gets_skipna_an_axis_sources_and_offsets(reduce):
    values, ids, expected = example(reduce, 3, with_nan=True)
    order = np.argsort(ids, kind="stable")
    offsets = np.searchsorted(ids[order], np.arange(SEGMENTS + 1))
    options = {"reduce": reduce, "skipna": True, "fill_value": FILL}
    assert_results(tfo.segment_reduce(values, offsets=offsets, indices=order, **options), expected)
    found = tfo.segment_reduce(values.T, ids, SEGMENTS, axis=1, **options)
    assert_results(found, [result.T.copy() for result in expected])


@pytest.mark.family("scatter")
@pytest.mark.host
@pytest.mark.sample(tfo_backend="cpu-1 cpu-folded")
@pytest.mark.parametrize("width", [1, 5])
def test_a_new_reduction_may_need_whole_segments(tfo, width):
    values, ids, expected = example("low_median", width)
    found = tfo.segment_reduce(values, ids, SEGMENTS, reduce="low_median", fill_value=FILL)
    assert_results(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize("reduce", WITH_A_STATE)
def test_a_new_reduction_compiles_in_njit_code(reduce):
    values, ids, expected = example(reduce, 3)
    found = compiled("segment_reduce", values, ids, SEGMENTS, reduce=reduce, fill_value=FILL)
    assert_results(found, expected)


@pytest.mark.parametrize("reduce", NEW)
def test_a_new_reduction_is_lazy_on_dask(reduce):
    values, ids, expected = example(reduce, 3)
    lazy = pytest.importorskip("dask.array").from_array(values, (70, 2))
    assert_results(
        tfo.segment_reduce(lazy, ids, SEGMENTS, reduce=reduce, fill_value=FILL), expected
    )


def test_a_new_reduction_brings_its_gradient_to_autograd():
    torch = pytest.importorskip("torch")
    values = torch.rand(9, 2, dtype=torch.float64, requires_grad=True)

    def rms(x):
        return tfo.segment_reduce(x, torch.arange(9) % 4, reduce="rms")

    assert torch.autograd.gradcheck(rms, values)
    assert torch.autograd.gradgradcheck(rms, values)


def test_a_new_reduction_is_warmed_up(tmp_path):
    with recording_to(tmp_path / "calls"):
        tfo.segment_reduce(np.ones(9), np.arange(9) % 4, reduce="bounds")
    needs = rehearse(records.parse((tmp_path / "calls").read_bytes()), (1,))
    assert sum(kernel.name.startswith("settle-bounds") for _, kernel in needs) == 3


def test_a_new_reduction_is_refused_where_it_is_not_defined():
    values, ids = np.ones(1), np.zeros(1, int)
    with pytest.raises(TypeError, match="xor is not defined for updates of dtype float64"):
        tfo.scatter_nd(ids, values, 1, reduce="xor")
    with pytest.raises(ValueError, match="reduce='xor' has no gradient"):
        tfo.gradients.scatter_nd_vjp([1], [0], [1], 1, reduce="xor")
    with pytest.raises(ValueError, match="out cannot hold the 3 results of bounds"):
        tfo.segment_reduce(values, ids, reduce="bounds", out=np.ones(1))
    with pytest.raises(TypingError, match="'low_median' is not supported"):
        compiled("segment_reduce", values, ids, reduce="low_median")
