"""Gradients take their op's arguments, and refuse bad ones."""

import inspect

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops import gradients
from tests.support.compare import assert_fresh, assert_same
from tests.support.dtypes import COMBINERS, REDUCTIONS
from tests.support.memory import LAYOUTS, Arena

X = np.ones((2, 3))
CALLS = {
    "gather": (X, [0, 1]),
    "gather_nd": (X, [[0], [1]]),
    "scatter_nd": ([0, 1], X, X.shape),
    "tensor_scatter_nd_mul": (X, [0, 1], X),
    "strided_slice": (X, [0], [2]),
    "tensor_strided_slice_update": (X, [0], [1], None, 5),
    "broadcast_to": (X[0], X.shape),
    "reverse": (X, 0),
    "add_n": ([X, X],),
}


@pytest.mark.parametrize("name", gradients.__all__)
def test_the_signature_is_dy_and_then_the_ops_own(name):
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    dy, *rest = parameters(getattr(gradients, name))
    assert dy[0] == ("upstream" if name == "strided_slice_grad_vjp" else "dy")  # it has its own
    assert rest == [p for p in parameters(getattr(tfo, name.removesuffix("_vjp"))) if p[0] != "out"]


@pytest.mark.parametrize("op", CALLS)
def test_dy_must_be_numbers_in_the_shape_of_the_result(op):
    vjp = getattr(gradients, f"{op}_vjp")
    with pytest.raises(ValueError, match=r"dy must have .* \(2, 3\), got \(1, 3\)"):
        vjp(X[:1], *CALLS[op])
    with pytest.raises(TypeError, match=r"dy must hold numbers.*got dtype bool"):
        vjp(X > 0, *CALLS[op])


@pytest.mark.parametrize(
    ("reduce", "message"),
    [("argmin", "no gradient"), ("argmax", "no gradient"), ("mode", "one of"), ([], "one of")],
)
def test_a_reduction_without_a_gradient_is_refused(reduce, message):
    with pytest.raises(ValueError, match=message):
        gradients.scatter_nd_vjp([1.0], [0], [1.0], 1, reduce=reduce)


@pytest.mark.parametrize(
    ("op", "arguments", "error", "message"),
    [
        ("add_n", ([X, X.astype("f4")],), TypeError, r"inputs\[1\] has dtype float32"),
        ("gather", (X, (np.array([0]), np.array([0]))), TypeError, "use gather_nd"),
        ("tensor_scatter_nd_max", (X + 1j, [0, 1], X), TypeError, "max is not defined"),
        ("tensor_scatter_nd_add", (X, [0, 1], X[0]), ValueError, "updates must have shape"),
        ("tensor_strided_slice_update", (X, [0], [1], None, [1, 2]), ValueError, "broadcast"),
        ("broadcast_to", ([1, 2], X.shape), ValueError, "does not broadcast"),
        ("reverse", (X, 2), ValueError, "axis 2 is out of range"),
        ("add_n", ([],), ValueError, "at least one"),
        ("add_n", (3,), TypeError, "sequence of arrays"),
    ],
)
def test_a_call_that_the_op_refuses_has_no_gradient(op, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(gradients, f"{op}_vjp")(X, *arguments)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_inputs_may_have_any_layout(layout):
    rng = np.random.default_rng(0)
    arrays = [Arena().place(rng.integers(1, 4, (2, 3)).astype("f8"), layout) for _ in range(3)]

    def results(dy, x, updates):
        for op in COMBINERS:
            yield from getattr(gradients, f"tensor_scatter_nd_{op}_vjp")(dy, x, [1, 1], updates)
            if op in REDUCTIONS:
                yield gradients.scatter_nd_vjp(dy, [1, 1], updates, dy.shape, reduce=op)
        yield gradients.gather_vjp(dy, x, [2, 0, 2], axis=1)
        yield gradients.broadcast_to_vjp(dy, x[0], dy.shape)

    plain = [np.array(array, "f8", order="C") for array in arrays]
    for actual, expected in zip(results(*arrays), results(*plain), strict=True):
        assert_fresh(actual, *arrays)
        assert_same(actual, expected)


def test_a_stated_depth_is_checked():
    assert_same(gradients.gather_nd_vjp(X, X, [[0], [1]], depth=1), X)
    with pytest.raises(ValueError, match="depth = 2"):
        gradients.gather_nd_vjp(X, X, [[0], [1]], depth=2)


def test_lazy_arrays_stay_lazy_or_are_refused():
    lazy = pytest.importorskip("dask.array").arange(2.0)
    assert_same(gradients.reverse_vjp(lazy, lazy, 0).compute(), [1.0, 0.0])
    assert_same(gradients.add_n_vjp(lazy, [lazy])[0].compute(), [0.0, 1.0])
    assert_same(gradients.strided_slice_vjp(lazy[1:], lazy, [0], [1]).compute(), [1.0, 0.0])
    with pytest.raises(TypeError, match="in memory"):
        gradients.gather_vjp(lazy, lazy, [0, 1])


def test_options_that_no_gradient_depends_on_are_still_checked():
    with pytest.raises(ValueError, match="fill_value must be a scalar"):
        gradients.gather_vjp(X, X, [0, 1], fill_value=[1, 2])
    with pytest.raises(TypeError, match="copy must be True, False or None"):
        gradients.strided_slice_vjp(X, X, [0], [2], copy="no")
