"""The gradients and TensorArray run on the CUDA back end, and agree with the CPU."""

import numpy as np
import pytest

from numba_tfops import TensorArray, gradients
from numba_tfops._tensor_array import stores
from tests.backends.cuda.mirror import to_gpu, to_host
from tests.gradients.test_derivatives import F8, OPS, Case
from tests.support.compare import assert_same
from tests.support.homes import Home

pytestmark = pytest.mark.usefixtures("mirror")
ON_GPU, ON_HOST = Home(object, to_gpu, to_host), Home(np.ndarray, np.asarray, np.asarray)
ROWS = np.arange(24, dtype="f4").reshape(4, 2, 3)


@pytest.mark.parametrize("op", OPS)
def test_gradients_equal_the_cpus(op):
    compared = 0
    for case in (Case(op, seed, F8) for seed in range(20)):
        data = [np.random.default_rng(0).integers(-2, 3, x.shape).astype(F8) for x in case.data]
        try:
            shape = case.forward(data).shape
        except IndexError:
            continue
        dy = np.random.default_rng(1).integers(1, 9, shape).astype(F8)
        results = case.backward(ON_GPU, dy, data), case.backward(ON_HOST, dy, data)
        for found, expected in zip(*results, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12)
        compared += bool(dy.size)
        if compared == 2:
            break
    assert compared == 2


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("gathers", [False, True])
@pytest.mark.parametrize(("row", "heads"), [((3,), ()), ((16,), ()), ((2, 19), (2, 1))])
def test_the_gradient_of_weights_has_the_cpus_bits(dtype, gathers, row, heads):
    rng = np.random.default_rng(0)
    ids, sources = rng.integers(-1, 6, 300), rng.integers(0, 10, 300)  # some are out of range
    shapes = (5, *row), (9 if gathers else 300, *row), (300, *heads)
    dy, data, weights = (rng.uniform(-1, 1, shape).astype(dtype) for shape in shapes)

    def gradient(home, policy):
        given = {"weights": home.put(weights), "indices": home.put(sources) if gathers else None}
        arrays = home.put([dy, data, ids])
        return home.get(
            gradients.segment_reduce_vjp(*arrays, 5, bad_indices_policy=policy, **given)
        )

    for policy in ("ignore", "wrap"):
        assert_same(gradient(ON_GPU, policy)[1], gradient(ON_HOST, policy)[1])
    with pytest.raises(IndexError):
        gradient(ON_GPU, "error")


@pytest.mark.parametrize("packed", [True, False])
def test_a_tensor_array_keeps_its_elements_on_the_gpu(monkeypatch, packed):
    if not packed:
        monkeypatch.setattr(stores, "PACKED_ELEMENT_BYTES", -1)
    array = TensorArray("f4", 5, dynamic_size=True, clear_after_read=False)
    array.scatter(to_gpu([3, 0, 1, 2]), to_gpu(ROWS)).write(5, to_gpu(ROWS[0].astype("f8")))
    expected = np.stack([*ROWS[[1, 2, 3, 0]], 0 * ROWS[0], ROWS[0]])
    assert_same(to_host(array.stack()), expected)
    assert_same(to_host(array.gather([5, 0])), expected[[5, 0]])
    assert_same(to_host(array.concat()), expected.reshape(-1, 3))
    assert_same(to_host(array.read(2)), expected[2])
    pieces = TensorArray("f4", 2).split(to_gpu(ROWS), [2, 2])
    assert_same(to_host(pieces.read(1)), ROWS[2:])
