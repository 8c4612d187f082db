"""Each gradient is the derivative of its op, on random calls in every form."""

import random
from functools import partial

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops import gradients
from tests.support import calls, values
from tests.support.compare import assert_fresh, assert_same
from tests.support.dtypes import COMBINERS

pytestmark = pytest.mark.slow

EXAMPLES = 25
STEP = 1e-7
JOINS = ("add_n", "concat", "stack")
F8, C16 = np.dtype("f8"), np.dtype("c16")


def tensor_scatter(rnd, dtype, op):
    call = calls.scatter(rnd, dtype, op)
    call.kwargs.pop("use_locking", None)
    return call._replace(name=f"tensor_scatter_nd_{op}")


def scaled(rnd, dtype):
    call = calls.cast(rnd, dtype, dtype, scales=True)
    return call._replace(kwargs={"scale": np.ones(()), "offset": np.ones(())} | call.kwargs)


def segments(rnd, dtype, reduce, weighted=False):
    return calls.segment_reduce(rnd, dtype, reduce, weighted=weighted)


# For each op: a source of calls, and the places or names of its data arguments.
OPS = {
    "gather": (calls.gather, [0]),
    "take_along_axis": (calls.take_along_axis, [0]),
    "gather_nd": (calls.gather_nd, [0]),
    "strided_slice": (calls.strided_slice, [0]),
    "slice_update": (calls.tensor_strided_slice_update, [0, 4]),
    "broadcast_to": (calls.broadcast_to, [0]),
    "reverse": (calls.reverse, [0]),
    **{op: (getattr(calls, op), [0]) for op in (*JOINS, "pad", "tile", "roll", "copy")},
    "slice_grad": (calls.strided_slice_grad, [4]),
    "scaled": (scaled, [0, "scale", "offset"]),
    **{f"tensor_{op}": (partial(tensor_scatter, op=op), [0, 2]) for op in COMBINERS},
    **{
        f"reduce_{op}": (partial(calls.scatter_nd, reduce=op), [1])
        for op in ("add", "sum", "mul", "min", "max", "mean", "update", "var")
    },
    **{
        f"segment_{op}": (partial(segments, reduce=op), [0])
        for op in ("add", "mul", "min", "max", "mean", "var", "std", "first", "last")
    },
    "segment_weighted": (partial(segments, reduce="sum", weighted=True), [0, "weights"]),
}
_CURVED = ("mul", "div", "min", "max", "mean", "var", "std", "weighted", "scaled")
LINEAR = [op for op in OPS if not op.endswith(_CURVED)]


class Case:
    """A random call, as a function of a flat list of its data arrays."""

    def __init__(self, op, seed, dtype):
        source, self.places = OPS[op]
        call = source(random.Random(seed), dtype)
        for option in ("fill_value", "constant_values", "ddof"):
            call.kwargs.pop(option, None)
        # Each index dtype would compile its own kernels.
        self.call = call.converted(lambda a: a.astype("i8") if a.dtype.kind in "iu" else a)
        given = dict(enumerate(self.call.args)) | self.call.kwargs
        self.data = given[0] if op in JOINS else [given[place] for place in self.places]

    def on(self, data):
        if self.call.name in JOINS:
            return self.call._replace(args=(list(data), *self.call.args[1:]))
        given = dict(zip(self.places, data, strict=True))
        args = tuple(given.get(place, arg) for place, arg in enumerate(self.call.args))
        kwargs = {name: given.get(name, arg) for name, arg in self.call.kwargs.items()}
        return self.call._replace(args=args, kwargs=kwargs)

    def forward(self, data):
        return self.on(data).run(tfo)

    def backward(self, home, dy, data):
        vjp = getattr(gradients, f"{self.call.name}_vjp")
        before = [array.copy() for array in (dy, *data)]
        _, args, kwargs = self.on(data).converted(home.send)
        result = home.get(vjp(home.put(dy), *args, **kwargs))
        assert isinstance(result, tuple) == (len(data) > 1 or self.call.name in JOINS)
        result = result if isinstance(result, tuple) else (result,)
        for at, (gradient, array) in enumerate(zip(result, data, strict=True)):
            assert (gradient.shape, gradient.dtype) == (array.shape, dy.dtype)
            assert_fresh(gradient, dy, *data, *result[:at])
        for array, saved in zip((dy, *data), before, strict=True):
            assert_same(array, saved)
        return result


@pytest.fixture
def cases(home, monkeypatch):
    """Yields the cases whose indices are good, and checks that the gradient refuses the others."""
    monkeypatch.setattr(values, "rank", lambda rnd, low=0: rnd.randint(low, 3))
    monkeypatch.setattr(calls, "MAX_ELEMENTS", 300)

    def generate(op, dtype, count=EXAMPLES):
        for seed in range(count):
            case = Case(op, seed, dtype)
            try:
                case.forward(case.data)
            except IndexError as error:
                with pytest.raises(IndexError) as caught:
                    case.backward(home, np.zeros(result_shape(case), dtype), case.data)
                assert str(caught.value) == str(error)
            else:
                yield case, np.random.default_rng(seed)

    return generate


def result_shape(case):
    if case.call.name == "take_along_axis":  # which has no policy
        arr, indices, axis = case.call.args
        return tfo.take_along_axis(arr.sum(axis, keepdims=True), indices * 0, axis).shape
    kwargs = case.call.kwargs | {"bad_indices_policy": "ignore"}
    return case.call._replace(kwargs=kwargs).run(tfo).shape


def pairing(firsts, seconds):
    return sum(np.sum(first * second) for first, second in zip(firsts, seconds, strict=True))


@pytest.mark.sample(home="numpy opaque")
@pytest.mark.parametrize("op", LINEAR)
def test_linear_ops_satisfy_the_adjoint_identity_exactly(home, cases, op):
    for case, rng in cases(op, F8):
        data = [rng.integers(-9, 10, array.shape).astype(F8) for array in case.data]
        y = case.forward(data)
        dy = rng.integers(-9, 10, y.shape).astype(F8)
        assert pairing(case.backward(home, dy, data), data) == pairing([dy], [y]), case.call


def check_finite_differences(home, case, rng, dtype, missing=0):
    def noise(shape):
        real, imaginary = rng.uniform(-1, 1, (2, *shape))
        return np.array(real + 1j * imaginary if dtype == C16 else real)

    # Near 1, so that long products stay in range; on a grid, so that no step crosses a tie.
    sizes = [array.size for array in case.data]
    grid = rng.permutation(np.linspace(0.7, 1.3, sum(sizes)))
    pieces = zip(np.split(grid, np.cumsum(sizes)[:-1]), case.data, strict=True)
    data = [piece.reshape(array.shape).astype(dtype) for piece, array in pieces]
    if dtype == C16:
        data = [np.array(array + 0.3 * noise(array.shape)) for array in data]
    data[0][rng.random(data[0].shape) < missing] = np.nan
    dy = noise(case.forward(data).shape)
    for at, gradient in enumerate(case.backward(home, dy, data)):
        direction = noise(gradient.shape)
        ahead, behind = (
            case.forward([*data[:at], np.array(data[at] + step * direction), *data[at + 1 :]])
            for step in (STEP, -STEP)
        )
        terms = dy * (ahead - behind) / (2 * STEP)
        error = abs(np.sum(gradient * direction) - terms.sum())
        assert error <= 1e-6 * (1 + np.abs(terms).sum()), case.call


@pytest.mark.sample(home="opaque", op="segment_max segment_weighted tensor_div reduce_mean")
@pytest.mark.parametrize("op", OPS)
def test_gradients_match_finite_differences(home, cases, op):
    for case, rng in cases(op, F8):
        check_finite_differences(home, case, rng, F8)


@pytest.mark.parametrize(
    "op", ["tensor_mul", "tensor_div", "reduce_mul", "reduce_mean", "segment_weighted"]
)
def test_complex_gradients_are_derivatives_without_conjugation(home, cases, op):
    for case, rng in cases(op, C16, count=6):
        check_finite_differences(home, case, rng, C16)


@pytest.mark.parametrize("op", ["tensor_mul", "reduce_mul", "segment_mul"])
def test_products_with_zeros_match_finite_differences(home, cases, op):
    for case, rng in cases(op, F8):
        data = [rng.choice([0, -1, 1, 1, 1, 1.25], array.shape) for array in case.data]
        data = [np.array(array) for array in data]
        dy = np.array(rng.uniform(-1, 1, case.forward(data).shape))
        direction = rng.uniform(-1, 1, data[-1].shape)
        ahead, behind = (
            case.forward([*data[:-1], np.array(data[-1] + step * direction)])
            for step in (STEP, -STEP)
        )
        expected = np.sum(dy * (ahead - behind)) / (2 * STEP)
        actual = np.sum(case.backward(home, dy, data)[-1] * direction)
        assert actual == pytest.approx(expected, rel=1e-5, abs=1e-5), case.call


@pytest.mark.parametrize("op", [op for op in OPS if op.startswith("segment")])
def test_skipped_values_get_no_gradient_and_spoil_no_other(home, cases, op):
    for case, rng in cases(op, F8, count=6):
        case.call.kwargs["skipna"] = True
        case.call.kwargs.setdefault("fill_value", 0)  # differences of NaN would say nothing
        check_finite_differences(home, case, rng, F8, missing=0.3)


@pytest.mark.parametrize("op", ["segment_max", "segment_mul", "segment_last", "segment_std"])
def test_gathered_updates_go_a_slab_at_a_time(home, cases, op, monkeypatch):
    for name in ("SLAB_BYTES", "GPU_SLAB_BYTES"):
        monkeypatch.setattr(f"numba_tfops._gradients.updates.{name}", 400)
    for case, rng in cases(op, F8):
        if "indices" in case.call.kwargs:
            check_finite_differences(home, case, rng, F8)
