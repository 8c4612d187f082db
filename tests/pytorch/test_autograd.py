"""Every op that returns a new tensor is differentiable, twice."""

import array

import numpy as np
import pytest

import numba_tfops as tfo
from tests.pytorch.cases import CASES, DEVICES, IDS, differentiable, torch
from tests.support.samples import IN_PLACE, WITH_OUT, samples

gradcheck, gradgradcheck = torch.autograd.gradcheck, torch.autograd.gradgradcheck


def test_the_cases_cover_every_op():
    assert {call.name for call in CASES.values()} == {*WITH_OUT, "segment_softmax"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_first_and_second_derivatives_match_finite_differences(case, device):
    function, inputs = differentiable(CASES[case], device=device)
    assert gradcheck(function, inputs, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("case", ["tensor_scatter_nd_mul", "tensor_scatter_nd_div", "weighted"])
def test_complex_gradients_follow_pytorchs_convention(case):
    function, inputs = differentiable(CASES[case])
    inputs = [(x * (1 + 0.3j)).detach().requires_grad_() for x in inputs]
    assert gradcheck(function, inputs, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


def test_a_product_with_zeros_has_second_derivatives():
    data = torch.tensor([0.0, 2, 0, 3, 0], dtype=torch.float64, requires_grad=True)
    assert gradgradcheck(lambda x: tfo.segment_reduce(x, IDS, reduce="prod"), [data])


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "var"])
def test_skipped_values_spoil_no_derivative(reduce):
    data = torch.tensor([1, 2, 4, 8, 5], dtype=torch.float64, requires_grad=True)
    holes = torch.tensor([0, np.nan, 0, 0, 0])

    def function(x):
        return tfo.segment_reduce(x + holes, IDS, reduce=reduce, skipna=True, fill_value=0)

    assert gradcheck(function, [data])
    assert gradgradcheck(function, [data])


@pytest.mark.parametrize("name", [*IN_PLACE, "gather", "concat"])
def test_writing_is_refused_outside_no_grad(name):
    call = samples()[name].converted(lambda x: torch.tensor(x, requires_grad=x.dtype.kind == "f"))
    expected = samples()[name].run(tfo)
    options = {} if call.in_place else {"out": torch.zeros(expected.shape)}
    with pytest.raises(TypeError, match=r"requires grad.*no_grad"):
        call.run(tfo, **options)
    with torch.no_grad():
        np.testing.assert_array_equal(call.run(tfo, **options).detach(), expected)


def test_a_fill_that_requires_grad_is_refused():
    with pytest.raises(TypeError, match="constant_values requires grad"):
        tfo.pad(torch.ones(2), 1, "constant", torch.ones((), requires_grad=True))


def test_positions_and_counts_need_no_gradient():
    found = tfo.segment_reduce(torch.arange(5.0, requires_grad=True), IDS, reduce="argmax")
    assert (found.tolist(), found.requires_grad) == ([4, -1, 3], False)


def test_any_mix_of_arrays_gives_a_tensor_and_gradients_in_their_own_dtypes():
    weights = torch.ones(5, dtype=torch.float16, requires_grad=True)
    tfo.segment_reduce(np.arange(5.0), IDS.tolist(), weights=weights).sum().backward()
    assert (weights.grad.tolist(), weights.grad.dtype) == ([0, 1, 2, 3, 4], torch.float16)


@pytest.mark.parametrize("wrap", [iter, tuple, torch.stack])
def test_lists_of_arrays_may_be_any_iterable(wrap):
    x = torch.ones(2, requires_grad=True)
    tfo.add_n(wrap([x, 2 * x])).sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_a_slice_without_a_copy_is_a_view_that_autograd_knows():
    x = torch.ones(4, requires_grad=True)
    doubled = x * 2
    tfo.strided_slice(doubled, [0], [4], [2], copy=False).mul_(3)
    doubled.sum().backward()
    assert x.grad.tolist() == [6, 2, 6, 2]


def test_a_linear_op_saves_no_data_but_a_curved_one_notices_a_change():
    def changed_afterwards(reduce):
        data = torch.ones(5, requires_grad=True) * 2
        result = tfo.segment_reduce(data, IDS, reduce=reduce)
        data.zero_()
        result.sum().backward()

    changed_afterwards("sum")
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        changed_afterwards("prod")


def test_backward_passes_of_other_sizes_are_not_mistaken_for_repeats():
    for size in (100, 104, 101):
        x = torch.ones(size, 2, requires_grad=True)
        tfo.gather(x, torch.zeros(size, dtype=int)).backward(torch.ones(size, 2))
        assert x.grad[:, 0].tolist() == [size] + [0] * (size - 1)


def test_training_under_autocast():
    layer, weights = torch.nn.Linear(3, 3), torch.ones(5, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        pooled = tfo.segment_reduce(layer(torch.ones(5, 3)), IDS, weights=weights)
    pooled.sum().backward()
    assert (pooled.dtype, weights.grad.dtype) == (torch.bfloat16, torch.float32)
    assert layer.bias.grad.tolist() == [5, 5, 5]


def gradient_in_a_worker(batch):
    x = torch.ones(50_000, 16, requires_grad=True)
    tfo.gather(x, torch.full((200_000,), batch[0])).sum().backward()
    return x.grad[:3, 0].tolist()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_data_loader_workers_differentiate():
    assert gradient_in_a_worker([2]) == [0, 0, 200_000]
    options = {"num_workers": 1, "collate_fn": gradient_in_a_worker, "timeout": 120}
    loader = torch.utils.data.DataLoader([0, 1], **options)
    assert list(loader) == [[200_000, 0, 0], [0, 200_000, 0]]


@pytest.mark.parametrize(
    "kind", [np.array, list, lambda x: array.array("q", x), lambda x: (np.array(x),)]
)
def test_the_gradient_is_that_of_the_indices_as_they_were(kind):
    x, indices = torch.ones(3, requires_grad=True), kind([0, 0])
    result = tfo.gather(x, indices)
    (indices[0] if type(indices) is tuple else indices)[0] = 2
    result.sum().backward()
    assert x.grad.tolist() == [2, 0, 0]


def test_the_gradient_is_that_of_numpy_weights_and_options_as_they_were():
    x, weights, shift = torch.ones(2, requires_grad=True), np.array([2.0, 3.0]), np.array([1])
    result = tfo.segment_reduce(tfo.roll(x, shift, 0), [0, 0], weights=weights)
    weights[:] = shift[:] = 0
    result.sum().backward()
    assert x.grad.tolist() == [3, 2]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, buffer: tfo.concat([x, buffer]),
        lambda x, buffer: tfo.add_n([buffer, x]),
        lambda x, buffer: tfo.tensor_scatter_nd_add(buffer, [1, 0], x),
        lambda x, buffer: tfo.copy(x, scale=1, offset=buffer),
        lambda x, buffer: tfo.pad(x, 1, constant_values=buffer[0]),
    ],
)
def test_a_constant_that_the_gradient_does_not_need_may_change(function):
    x, buffer = torch.ones(2, requires_grad=True), torch.zeros(2)
    result = function(x, buffer)
    buffer.add_(1)
    result.sum().backward()
    assert x.grad.tolist() == [1, 1]


LABELS = torch.tensor([2, 0, 2, 2, -1, 0, 2, 4, 0])
DROPPING = {"num_segments": 5, "bad_indices_policy": "ignore"}
STATISTICS = {
    "median": lambda x, w: tfo.segment_reduce(x, LABELS, reduce="median", **DROPPING),
    "quantiles": lambda x, w: tfo.segment_reduce(
        x, LABELS, reduce="quantile", q=[0.2, 0.9, 1], **DROPPING
    ),
    "logsumexp": lambda x, w: tfo.segment_reduce(
        x, LABELS, reduce="logsumexp", fill_value=0, **DROPPING
    ),
    "weighted mean": lambda x, w: tfo.segment_reduce(
        x, LABELS, reduce="mean", weights=w, **DROPPING
    ),
    "mean of a bag": lambda x, w: tfo.segment_reduce(
        x, offsets=[0, 4, 4, 9], indices=LABELS.abs(), reduce="mean", weights=w
    ),
    "a tuple": lambda x, w: tfo.segment_reduce(
        x, LABELS, reduce=("max", "count", "quantile"), q=0.3, **DROPPING
    )[::2],
    **{
        f"running {name}": lambda x, w, name=name: tfo.segment_scan(
            x, LABELS, reduce=name, **DROPPING
        )
        for name in ("sum", "prod", "mean", "max", "last")
    },
    "softmax": lambda x, w: tfo.segment_softmax(x, LABELS, **DROPPING),
    "log softmax": lambda x, w: tfo.segment_softmax(x, LABELS, log=True, **DROPPING).exp(),
    "running, by offsets": lambda x, w: tfo.segment_scan(
        x.T, offsets=[1, 3, 8], reduce="min", axis=1
    ),
}


@pytest.mark.parametrize("function", STATISTICS.values(), ids=STATISTICS)
def test_statistics_match_finite_differences(function):
    generator = torch.Generator().manual_seed(0)
    inputs = [
        (torch.rand(shape, generator=generator).double() + 0.5).requires_grad_()
        for shape in ((9, 2), (9,))
    ]
    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs, fast_mode=True)
