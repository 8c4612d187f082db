"""What it takes to add an op or a combiner."""

import json

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.requests import Copy
from numba_tfops._codegen.arithmetic import Arithmetic
from numba_tfops._core.arguments import integer
from numba_tfops._core.combiners import COMBINERS, Combiner
from numba_tfops._core.types import A
from numba_tfops._ops import table
from numba_tfops._warmup import recorder, records
from numba_tfops._warmup.rehearsal import rehearse
from tests.support.compare import assert_same
from tests.support.homes import home, opaque_device  # noqa: F401


def every_nth(tensor: A, step: int, *, out: A | None = None) -> A:
    device = select(tensor, out)
    taken = slice(None, None, integer(step, "step")), ...
    return device.result(Copy.of(device.read(tensor, "tensor"), taken), out)


@pytest.fixture
def new_op():
    yield table.op(Copy)(every_nth)
    del table.OPS["every_nth"]


X = np.arange(30_000, dtype="f4").reshape(-1, 3)


def test_a_new_op_of_views_gets_out_overlap_and_repeats(new_op):
    for step in (2, 2, -3, -3):
        assert_same(new_op(X, step), X[::step].copy())
    both = X.copy()
    assert_same(new_op(both, -1, out=both), X[::-1].copy())
    with pytest.raises(ValueError, match="out must have shape"):
        new_op(X, 2, out=both)


def test_a_new_op_of_views_is_recorded_and_warmed_up(new_op, tmp_path):
    recorder.call_op(str(tmp_path / "calls"), every_nth, (X, 2), {})
    line = (tmp_path / "calls").read_bytes()
    assert json.loads(line)["arguments"]["tensor"] == {"dtype": "float32", "shape": [10_000, 3]}
    assert any("copy" in kernel.name for _, kernel in rehearse(records.parse(line), (1,)))


def test_a_new_op_of_views_takes_other_libraries_arrays(new_op, home):  # noqa: F811
    assert_same(home.get(new_op(home.put(X), 2)), X[::2].copy())


def test_a_new_op_of_views_is_lazy_on_dask(new_op):
    lazy = pytest.importorskip("dask.array").from_array(X, 999)
    assert_same(new_op(lazy, 2).compute(), X[::2].copy())


@pytest.fixture
def xor(monkeypatch):
    """One row of the table, and its arithmetic."""
    monkeypatch.setitem(COMBINERS, "xor", Combiner("xor", "xor", "iu", lambda dtype: 0))
    step = lambda self, kind, old, new: self.builder.xor(old, new)  # noqa: E731
    monkeypatch.setattr(Arithmetic, "xor", step, raising=False)


@pytest.mark.family("scatter")
@pytest.mark.usefixtures("xor")
@pytest.mark.parametrize(("width", "fill"), [(1, 0), (40, 7)])
def test_a_new_combiner_runs_on_every_back_end(tfo, width, fill):
    rng = np.random.default_rng(0)
    rows, values = rng.integers(0, 40, 300), rng.integers(0, 2**31, (300, width), "i4")
    expected = np.full((50, width), fill, "i4")
    for row in set(rows):
        expected[row] = np.bitwise_xor.reduce(values[rows == row])
    found = tfo.scatter_nd(rows, values, expected.shape, reduce="xor", fill_value=fill)
    assert_same(found, expected)


@pytest.mark.usefixtures("xor")
def test_a_new_combiner_is_refused_where_it_is_not_defined():
    with pytest.raises(TypeError, match="xor is not defined for updates of dtype float64"):
        tfo.scatter_nd([0], [1.0], 1, reduce="xor")
    with pytest.raises(ValueError, match="reduce='xor' has no gradient"):
        tfo.gradients.scatter_nd_vjp([1], [0], [1], 1, reduce="xor")
