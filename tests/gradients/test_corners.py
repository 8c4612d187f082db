"""Duplicates, ties, zeros, dropped updates and dtypes, with the answers worked out."""

from functools import partial

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops import gradients
from tests.support.compare import assert_same
from tests.support.dtypes import COMBINERS, HALVES
from tests.support.homes import OPAQUE

NAN, INF = np.nan, np.inf
IGNORE = {"bad_indices_policy": "ignore"}


def tensor_vjp(op):
    return getattr(gradients, f"tensor_scatter_nd_{op}_vjp")


@pytest.fixture
def vjp(home):
    """The two gradients of a scatter onto a tensor, as lists."""

    def run(op, dy, tensor, indices, updates, **options):
        dy, tensor, updates = (np.array(x, "f8") for x in (dy, tensor, updates))
        arguments = home.put((dy, tensor, np.array(indices), updates))
        return tuple(x.tolist() for x in home.get(tensor_vjp(op)(*arguments, **options)))

    return run


def test_an_overwritten_update_gets_no_gradient(vjp):
    assert vjp("update", [10, 20, 30], [0, 0, 0], [1, 1, 2], [1, 2, 3]) == ([10, 0, 0], [0, 20, 30])


def test_a_loser_gets_zero_even_when_dy_is_not_finite(vjp):
    assert vjp("update", [INF], [0], [0, 0], [1, 2]) == ([0], [0, INF])
    assert vjp("max", [INF], [0], [0, 0], [1, 2]) == ([0], [0, INF])


def test_an_ignored_update_gets_no_gradient(vjp):
    assert vjp("add", [1, 1, 1], [0, 0, 0], [-1, 0, 3], [10, 20, 30], **IGNORE)[1] == [0, 1, 0]


@pytest.mark.parametrize("op", COMBINERS)
def test_the_value_of_an_ignored_update_changes_nothing(vjp, op):
    d_tensor, (kept,) = vjp(op, [3], [2], [0], [4])
    both = vjp(op, [3], [2], [5, 0, -1, 1], [NAN, 4, 0, INF], **IGNORE)
    assert both == (d_tensor, [0, kept, 0, 0])


@pytest.mark.parametrize(
    ("tensor", "updates", "d_tensor", "d_updates"),
    [
        (2, [3, 0, 5], 0, [0, 30, 0]),
        (2, [0, 3, 0], 0, [0, 0, 0]),
        (0, [3, 5], 15, [0, 0]),
        (2, [INF, 3], INF, [6, INF]),
        (2, [NAN, 3], NAN, [6, NAN]),
        (1, [2.0**-600, 2.0**-600], 0, [2.0**-600, 2.0**-600]),
        (1, [2.0**600, 2.0**600], INF, [2.0**600, 2.0**600]),
    ],
)
def test_each_factor_gets_the_product_of_the_others(vjp, tensor, updates, d_tensor, d_updates):
    actual = vjp("mul", [1], [tensor], [0] * len(updates), updates)
    np.testing.assert_equal(actual, ([d_tensor], d_updates))


@pytest.mark.parametrize(("op", "sign"), [("max", 1), ("min", -1)])
def test_ties_share_the_gradient_equally(vjp, op, sign):
    assert vjp(op, [6], [4 * sign], [0, 0, 0], [4 * sign, sign, 4 * sign]) == ([2], [2, 0, 2])
    assert vjp(op, [6], [0.0], [0], [-0.0]) == ([3], [3])
    assert vjp(op, [6], [INF * sign], [0, 0], [INF * sign, 1]) == ([3], [3, 0])


@pytest.mark.parametrize("op", ["min", "max"])
def test_the_nans_that_propagate_share_the_gradient(vjp, op):
    assert vjp(op, [6, 6], [NAN, 1], [0, 0, 1], [2, NAN, NAN]) == ([3, 0], [0, 3, 6])


def test_updates_tie_as_they_are_after_the_cast():
    tensor = np.float32([0.1])
    d_tensor, d_updates = tensor_vjp("max")(np.float32([6]), tensor, [0], np.float64([0.1]))
    assert (d_tensor.tolist(), d_updates.tolist()) == ([3], [3])


def test_the_fill_takes_no_part_in_a_reduction():
    d_updates = gradients.scatter_nd_vjp(
        [6.0, 7.0], [0, 0], [-3.0, -5.0], [2], reduce="max", fill_value=-3.0
    )
    assert_same(d_updates, [6.0, 0.0])


def test_integers_get_float64_gradients_only_where_they_are_divided_or_multiplied():
    for op, dtype in {"add": "i8", "update": "i8", "mul": "f8", "max": "f8"}.items():
        assert [x.dtype for x in tensor_vjp(op)([3], [4], [0], [4])] == [dtype, dtype]
    assert_same(tensor_vjp("max")([3], [4], [0], [4])[1], [1.5])
    assert_same(tensor_vjp("div")([1], [7], [0], [2])[1], [-1.75])
    assert_same(gradients.scatter_nd_vjp([1], [0, 0], [1, 2], 1, reduce="mean"), [0.5, 0.5])


def test_a_list_for_dy_takes_the_dtype_of_the_result():
    assert_same(gradients.gather_vjp([1, 2], np.zeros(1, "f4"), [0, 0]), [3], "f4")


def test_a_real_dy_gives_a_complex_product_its_complex_gradient():
    d_tensor, d_updates = tensor_vjp("mul")(np.ones(1), [1 + 2j], [0], [3 - 4j])
    assert (d_tensor.tolist(), d_updates.tolist()) == ([3 - 4j], [1 + 2j])


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_halves_accumulate_in_float32(dtype):
    ones = np.ones((3072, 2), dtype)
    assert_same(gradients.gather_vjp(ones, ones[:1], [0] * 3072), [[3072, 3072]], dtype)
    assert_same(gradients.broadcast_to_vjp(ones, ones[0], ones.shape), [3072, 3072], dtype)
    assert_same(gradients.broadcast_to_vjp(ones, 1, ones.shape), 6144, dtype)
    shares = gradients.scatter_nd_vjp(
        ones[:1] * dtype.type(3072), [0] * 3072, ones, (1, 2), reduce="max"
    )
    assert_same(shares, ones)


def test_a_gather_gradient_sums_in_index_order():
    assert_same(gradients.gather_vjp(np.float32([1e8, 1, -1e8]), [0], [0, 0, 0]), [0], "f4")


def test_narrow_indices_serve_more_batches_than_they_can_count():
    indices = np.full((300, 1), -1, np.int8)
    dy = np.arange(300.0)[:, None]
    actual = gradients.gather_vjp(dy, np.zeros((300, 2)), indices, batch_dims=1, wrap_negative=True)
    assert_same(actual, np.hstack([0 * dy, dy]))
    assert (indices == -1).all()


@pytest.mark.parametrize("indices", [[2, 0, 7, 2], [[2, 1], [9, 0], [2, 1]], [1, 1], [[1], [1]]])
@pytest.mark.parametrize("op", ["gather", "gather_nd", *COMBINERS])
def test_a_plan_gives_what_its_indices_give(home, op, indices):
    if op == "gather_nd" and len(indices) == 4:
        indices = (np.array(indices),)
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, (3, 2))
    plan = tfo.plan_indices(indices, x.shape, **IGNORE)
    if op in COMBINERS:
        rows = (tfo.gather if np.ndim(indices) == 1 else tfo.gather_nd)(x + 1, indices, **IGNORE)
        function, dy, rest = tensor_vjp(op), x, home.put([rows])
    else:
        dy = rng.uniform(1, 2, getattr(tfo, op)(x, plan).shape)
        function, rest = getattr(gradients, f"{op}_vjp"), []
    planned = home.get(function(*home.put([dy, x]), plan, *rest))
    plain = home.get(function(*home.put([dy, x]), indices, *rest, **IGNORE))
    np.testing.assert_equal(planned, plain)


@pytest.mark.parametrize("op", COMBINERS)
def test_no_more_than_a_scalar_leaves_a_device(opaque_device, op):
    x, indices = np.arange(12.0).reshape(6, 2), np.array([0, 0, 9, 3, 3, 3])
    on_device = OPAQUE.get(tensor_vjp(op)(*OPAQUE.put([x, x, indices, x]), **IGNORE))
    np.testing.assert_equal(on_device, tensor_vjp(op)(x, x, indices, x, **IGNORE))
    assert opaque_device.most_downloaded <= 1


@pytest.mark.slow
def test_large_inputs_with_a_hot_row_agree_with_numpy():
    rng = np.random.default_rng(0)
    indices = np.where(rng.random(40_000) < 0.9, 7, rng.integers(500, size=40_000))
    updates = rng.integers(0, 50, (40_000, 16)).astype("f8")
    dy = rng.standard_normal((500, 16))
    best, counts = np.zeros((2, 500, 16))
    np.maximum.at(best, indices, updates)
    wins = updates == best[indices]
    np.add.at(counts, indices, wins)
    actual = gradients.scatter_nd_vjp(dy, indices, updates, dy.shape, reduce="max")
    assert_same(actual, np.where(wins, dy[indices] / counts[indices], 0))


def test_a_backward_pass_of_pytorch_can_use_the_gradients():
    torch = pytest.importorskip("torch")

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context, tensor, updates):
            context.save_for_backward(tensor, updates)
            return tfo.tensor_scatter_nd_mul(tensor, [0, 0, 1], updates)

        @staticmethod
        def backward(context, dy):
            tensor, updates = (x.conj() for x in context.saved_tensors)
            return tensor_vjp("mul")(dy, tensor, [0, 0, 1], updates)

    given = [2 + 1j, 3], [1 - 2j, 0, 5j]
    inputs = [torch.tensor(x, dtype=torch.complex128, requires_grad=True) for x in given]
    assert torch.autograd.gradcheck(Product.apply, inputs)


@pytest.mark.host
def test_a_quantiles_gradient_is_shared_by_the_values_that_tie(tfo):
    data, options = [1.0, 5, 5, np.nan, 9, 9], {"offsets": [0, 6], "skipna": True}
    found = tfo.gradients.segment_reduce_vjp([8.0], data, reduce="quantile", q=0.5625, **options)
    assert found.tolist() == [0, 3, 3, 0, 1, 1]


@pytest.mark.host
def test_a_tuple_of_reductions_takes_a_tuple_of_upstream_gradients(tfo):
    call = partial(
        tfo.gradients.segment_reduce_vjp,
        data=[1.0, 3.0],
        segment_ids=[0, 0],
        reduce=("sum", "count", "max"),
    )
    assert call(([1.0], None, [10.0])).tolist() == [1, 11]
    with pytest.raises(ValueError, match="dy must have an entry for each of the 3 results"):
        call([1.0])


@pytest.mark.host
def test_the_gradients_of_scans_at_zeros_and_gaps(tfo):
    def vjp(data, reduce):
        dy = 10.0 ** np.arange(len(data))
        return tfo.gradients.segment_scan_vjp(
            dy, data, [0] * len(data), reduce=reduce, skipna=True
        ).tolist()

    assert vjp([2.0, 0.0, 3.0, 0.0], "prod") == [1, 620, 0, 0]
    assert vjp([np.nan, 4.0, np.nan, 4.0], "last") == [0, 110, 0, 1000]
    assert vjp([2.0, np.nan, 4.0], "mean") == [61, 0, 50]
