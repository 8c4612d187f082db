"""torch_scatter's functions, against loops that follow its documentation."""

import importlib
import math
import random

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops._backends.cpu.runtime import pool
from tests.pytorch.cases import DEVICES, torch

ts = importlib.import_module("numba_tfops.torch")

SRC, INDEX = [1.0, 3.0, 2.0, 4.0, 5.0, 6.0], [0, 1, 0, 1, 1, 3]
FOLDS = {"sum": sum, "mul": math.prod, "mean": np.mean, "min": min, "max": max}
SOFT = ["scatter_std", "scatter_logsumexp", "scatter_softmax", "scatter_log_softmax"]


def close(found, expected):
    np.testing.assert_allclose(found.detach().cpu().double(), expected, 1e-5, 1e-6)


def draw(seed, device):
    """src, an index in any of its forms, dim, and the index for each element."""
    rnd, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    shape = [rnd.randint(1, 4) for _ in range(rnd.randint(1, 3))]
    dim, src = rnd.randrange(len(shape)), torch.rand(shape, generator=generator).double() + 1
    line = [size if axis == dim else 1 for axis, size in enumerate(shape)]
    own = rnd.choice([line, line, shape, shape[: dim + 1] + line[dim + 1 :]])
    index = torch.randint(4, own, generator=generator)
    forms = [index, index.expand(shape), index.reshape(own[: dim + 1] if own != shape else own)]
    given = rnd.choice(forms + [index.flatten()] * (own is line))
    dim -= len(shape) * rnd.randint(0, 1)
    return src.to(device), given.to(device), dim, index.expand(shape)


def by_cell(src, full, dim, size, fold, empty):
    lines = (np.moveaxis(x.cpu().numpy(), dim, -1) for x in (src, full))
    values, cells = lines
    result = np.full((*values.shape[:-1], size), empty, float)
    for at in np.ndindex(result.shape):
        chosen = cells[at[:-1]] == at[-1]
        result[at] = fold(values[at[:-1]], chosen) if chosen.any() else empty
    return np.moveaxis(result, -1, dim)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("reduce", FOLDS)
def test_any_dim_and_any_form_of_index(reduce, device):
    for seed in range(25):
        src, index, dim, full = draw(seed, device)
        size = int(full.max()) + 1 if seed % 2 else 5
        expected = by_cell(
            src, full, dim, size, lambda x, at: FOLDS[reduce](x[at]), reduce == "mul"
        )
        options = {"dim_size": None if seed % 2 else size, "reduce": reduce}
        close(ts.scatter(src, index, dim, **options), expected)
        if reduce == "max":
            args = by_cell(src, full, dim, 5, lambda x, at: np.argmax(x * at), src.shape[dim])
            close(ts.scatter_max(src, index, dim, dim_size=5)[1], args)
        src.requires_grad_()
        close(ts.scatter(src, index, dim, **options), expected)
        function = lambda x: ts.scatter(x, index, dim, **options)  # noqa: B023, E731
        assert torch.autograd.gradcheck(function, [src], fast_mode=True)


@pytest.mark.parametrize("device", DEVICES)
def test_composites(device):
    for seed in range(15):
        src, index, dim, full = draw(seed, device)
        sums = by_cell(src, full, dim, 5, lambda x, at: np.log(np.exp(x[at]).sum()), 0)
        close(ts.scatter_logsumexp(src, index, dim, dim_size=5), sums)
        logs = src.cpu().numpy() - np.take_along_axis(sums, full.numpy(), dim)
        close(ts.scatter_log_softmax(src, index, dim), logs)
        close(ts.scatter_softmax(src + 1000, index, dim), np.exp(logs))
        stds = by_cell(src, full, dim, 5, lambda x, at: np.std(x[at], ddof=int(at.sum() > 1)), 0)
        close(ts.scatter_std(src, index, dim, dim_size=5), stds)


@pytest.mark.parametrize("name", [*SOFT, "scatter_mul", "scatter_mean", "scatter_min"])
def test_second_derivatives(name):
    src = torch.tensor(SRC, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: getattr(ts, name)(x, torch.tensor(INDEX)), [src])


@pytest.mark.parametrize(
    ("reduce", "expected"),
    [
        ("sum", [5.5, 14.5, 2.5, 8.5]),
        ("mul", [5, 150, 2.5, 15]),
        ("mean", [2.75, 14.5 / 3, 2.5, 8.5]),
        ("min", [1, 2.5, 2.5, 2.5]),
        ("max", [2.5, 5, 2.5, 6]),
    ],
)
def test_out_takes_part(reduce, expected):
    out, src = torch.full((4,), 2.5), torch.tensor(SRC, requires_grad=True)
    assert ts.scatter(src, torch.tensor(INDEX), out=out, reduce=reduce) is out
    close(out, expected)
    assert torch.autograd.grad(out.sum(), src)[0][0] == {"mul": 5, "mean": 0.5, "max": 0}.get(
        reduce, 1
    )


def test_out_takes_part_in_logsumexp():
    out = ts.scatter_logsumexp(torch.tensor(SRC), torch.tensor(INDEX), out=torch.ones(4))
    close(out, np.log(np.e + np.bincount(INDEX, np.exp(SRC))))


def test_the_first_winner_has_the_whole_gradient_and_nan_never_wins():
    src = torch.tensor([math.nan, 2, 2, math.nan], requires_grad=True)
    values, positions = ts.scatter_max(src, torch.tensor([0, 0, 0, 1]))
    values.sum().backward()
    assert (values.tolist(), positions.tolist(), src.grad.tolist()) == (
        [2, 0],
        [1, 4],
        [0, 1, 0, 0],
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int32"])
def test_dtypes_are_kept(dtype):
    src, index = -torch.tensor(SRC).to(getattr(torch, dtype)), torch.tensor(INDEX)
    assert ts.scatter_add(src, index).dtype == ts.scatter_min(src, index)[0].dtype == src.dtype
    assert ts.scatter_mean(src, index).tolist() == [-2 if dtype == "int32" else -1.5, -4, 0, -6]


@pytest.mark.parametrize("reduce", FOLDS)
@pytest.mark.parametrize("index_shape", [(0,), (0, 3)])
def test_empty_tensors(reduce, index_shape):
    src, index = torch.ones(0, 3, requires_grad=True), torch.zeros(index_shape, dtype=int)
    assert ts.scatter(src, index, 0, reduce=reduce).shape == (0, 3)
    result = ts.scatter(src, index, 0, dim_size=2, reduce=reduce)
    assert result.tolist() == [[reduce == "mul"] * 3] * 2
    assert torch.autograd.grad(result.sum(), src)[0].shape == (0, 3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("reduce", ["sum", "add", "mean", "min", "max"])
@pytest.mark.parametrize("rows", [1, 2])
def test_segments_are_scatters_along_the_last_dimension_of_the_index(reduce, rows, device):
    src = torch.rand(2, 6, 3, device=device)
    index = torch.tensor([[0, 0, 1, 1, 1, 3], [0, 0, 0, 1, 1, 2]], device=device)[:rows]
    indptr = torch.tensor([[0, 2, 5, 5, 6], [0, 3, 5, 6, 6]], device=device)[:rows]
    expected = getattr(ts, f"scatter_{reduce}")(src, index, 1)
    torch.testing.assert_close(getattr(ts, f"segment_{reduce}_coo")(src, index), expected)
    torch.testing.assert_close(getattr(ts, f"segment_{reduce}_csr")(src, indptr), expected)
    cells = ts.segment_csr(src, indptr, torch.ones(2, 4, 3, device=device), reduce)
    torch.testing.assert_close(cells, ts.segment_coo(src, index, reduce=reduce))
    gathered = cells.gather(1, index[..., None].expand(src.shape))
    torch.testing.assert_close(ts.gather_coo(cells, index), gathered)
    torch.testing.assert_close(ts.gather_csr(cells, indptr), gathered)


def test_pointers_need_not_cover_everything():
    indptr = torch.tensor([1, 3, 4])
    assert ts.segment_csr(torch.tensor(SRC), indptr).tolist() == [5, 4]
    assert ts.gather_csr(torch.tensor([7, 8]), indptr, torch.ones(5, dtype=int)).tolist() == [
        1,
        7,
        7,
        8,
        1,
    ]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x, at: ts.scatter(x, at, reduce="median"), ValueError, "reduce.*'median'"),
        (lambda x, at: ts.scatter(x, at, 1), IndexError, "dim 1 is out of range"),
        (lambda x, at: ts.scatter(x, at, dim_size=2), IndexError, r"\[5\] = 3"),
        (lambda x, at: ts.scatter_softmax(at, at), ValueError, "floating-point.*int64"),
    ],
)
def test_bad_arguments(function, error, message):
    with pytest.raises(error, match=message):
        function(torch.tensor(SRC), torch.tensor(INDEX))


@pytest.mark.parametrize("rows", [(), (2,)], ids=["shared", "for each element"])
def test_logsumexp_of_infinities_and_nan_is_pytorchs(rows):
    inf, nan = math.inf, math.nan
    pairs = torch.tensor([[-inf, -inf], [nan, 2], [inf, 1], [-inf, 1], [inf, -inf], [inf, nan]])
    src = pairs.flatten().expand(*rows, -1)
    index, expected = (torch.arange(12) // 2).repeat(*rows, 1), pairs.logsumexp(1)
    close(ts.scatter_logsumexp(src, index, dim_size=7), [*expected, 0] * np.ones((*rows, 1)))
    onto = ts.scatter_logsumexp(src, index, out=torch.ones(*rows, 6))
    close(onto, expected.logaddexp(torch.ones(*rows, 1)))


def test_intermediates_outgrow_no_narrow_dtype():
    def one_cell(function, values, dtype=torch.float16, **options):
        src = torch.tensor(values, dtype=dtype)
        result = function(src, torch.zeros(len(values), dtype=int), **options)
        assert result.dtype == dtype
        return pytest.approx(result[0].item(), rel=1e-3)

    zero = torch.zeros(1, dtype=torch.float16)
    assert one_cell(ts.scatter_std, [100, 500]) == 282.8
    assert one_cell(ts.scatter_mean, [400] * 300, out=zero.clone()) == 400
    assert one_cell(ts.scatter_sum, [60_000, 10_000], out=zero - 60_000) == 10_000
    assert one_cell(ts.scatter_logsumexp, [0] * 70_000) == math.log(70_000)
    assert one_cell(ts.scatter_log_softmax, [0] * 70_000) == -math.log(70_000)
    assert one_cell(ts.scatter_softmax, [0] * 2**17) == 2**-17
    assert one_cell(ts.scatter_mean, [200, 200], torch.uint8) == 200
    assert one_cell(ts.scatter_std, [293.15] * 1000, torch.float32) == 0


@pytest.mark.parametrize("rows", [(), (2,)], ids=["shared", "for each element"])
def test_long_sums_do_not_drift(rows):
    tenths, index = torch.full((*rows, 10**6), 0.1), torch.zeros(*rows, 10**6, dtype=int)
    cells = torch.zeros(*rows, 1, requires_grad=True)
    ts.gather_coo(cells, index).backward(tenths)
    onto = ts.scatter_sum(tenths, index, out=torch.zeros(*rows, 1))
    for sums in ts.scatter_sum(tenths, index), onto, cells.grad:
        close(sums, 100_000)


@pytest.mark.parametrize("reduce", [*FOLDS, "logsumexp"])
def test_a_long_out_gives_what_a_short_one_does(reduce):
    def changed(length):
        shape = list(src.shape)
        shape[dim] = length
        start = torch.full(shape, 1.5, dtype=src.dtype, requires_grad=True)
        out = start.clone()
        if reduce == "logsumexp":
            assert ts.scatter_logsumexp(src, index, dim, out) is out
        else:
            assert ts.scatter(src, index, dim, out, reduce=reduce) is out
        assert (out.narrow(dim, 4, length - 4) == 1.5).all()
        d_start, d_src = torch.autograd.grad(out.square().sum(), (start, src))
        return out.narrow(dim, 0, 4), d_start.narrow(dim, 0, 4), d_src

    for seed in range(12):
        src, index, dim, _ = draw(seed, "cpu")
        src.requires_grad_()
        # PyTorch's own `logaddexp` rounds by an element's place in a vector.
        torch.testing.assert_close(
            changed(100), changed(4), rtol=1e-14 * (reduce == "logsumexp"), atol=0
        )


@pytest.mark.parametrize("columns", [(), (32,)], ids=["shared", "for each element"])
@pytest.mark.parametrize("reduce", FOLDS)
def test_the_work_does_not_grow_with_out(reduce, columns):
    out, index = torch.ones(100_000, 32), torch.randint(100_000, (100, *columns))
    tfo.release_memory()
    with torch.profiler.profile(profile_memory=True) as profile:
        ts.scatter(torch.rand(100, 32), index, 0, out, reduce=reduce)
    assert max(event.cpu_memory_usage for event in profile.events()) < 100_000
    assert not pool._buffers


@pytest.mark.parametrize("name", [*SOFT, "scatter_sum", "scatter_mean", "scatter_max"])
@pytest.mark.parametrize("dim", [0, 1])
def test_a_plan_stands_for_an_index(name, dim):
    src, function = torch.rand(6, 3).movedim(0, dim), getattr(ts, name)
    found = function(src, tfo.plan_indices(INDEX, 4), dim)
    torch.testing.assert_close(found, function(src, torch.tensor(INDEX), dim), rtol=0, atol=0)


def test_gather_csr_writes_to_out_with_a_row_of_pointers_for_each_row():
    src, indptr = torch.tensor([[7.0, 8], [5, 6]]), torch.tensor([[0, 1, 3], [1, 1, 2]])
    assert ts.gather_csr(src, indptr, torch.ones(2, 3)).tolist() == [[7, 8, 8], [1, 6, 1]]


@pytest.mark.parametrize(
    ("indptr", "error", "message"),
    [
        ([0, 3, 2, 5], IndexError, r"indptr\[2\] = 2, but pointers must never fall"),
        ([-1, 2], IndexError, r"indptr\[0\] = -1"),
        ([0, 7], IndexError, r"indptr\[1\] = 7.*between 0 and 6"),
        ([0.0, 2.0], TypeError, "indptr must be integers"),
        ([[0, 2]], ValueError, r"indptr of shape \(1, 2\)"),
    ],
)
def test_bad_pointers(indptr, error, message):
    src, indptr = torch.tensor(SRC), torch.tensor(indptr)
    for function in ts.segment_csr, ts.segment_max_csr, lambda x, at: ts.gather_csr(x, at, x + 1):
        with pytest.raises(error, match=message):
            function(src, indptr)
