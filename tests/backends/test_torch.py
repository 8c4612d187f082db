"""CPU tensors in, tensors out, with autograd kept honest."""

import sys

import numpy as np
import pytest

import numba_tfops as tfo
from tests.support.compare import assert_same
from tests.support.dtypes import BFLOAT16, NUMERIC
from tests.support.every_op import GENERATORS, good_calls

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def unregistered(monkeypatch):
    """As before `import numba_tfops.torch`, which other tests do."""
    monkeypatch.setattr("numba_tfops._autograd.function.operator_of", lambda op: None)


WRITERS = {
    "scatter": lambda t: tfo.scatter_nd_add(t, [0], [1]),
    "assign": lambda t: tfo.strided_slice_assign(t, [0], [1], [1], 2),
    "copyto": lambda t: tfo.copyto(t, np.arange(3)),
    "out": lambda t: tfo.reverse(np.ones(3, "f4"), 0, out=t),
    "scatter_nd out": lambda t: tfo.scatter_nd([0], [1], [3], out=t),
    "view": lambda t: tfo.strided_slice(t, [1], [3], copy=False).add_(1),
}


def to_tensor(array):
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view("i2").copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def to_numpy(tensor):
    assert type(tensor) is torch.Tensor
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(BFLOAT16)
    return tensor.numpy()


def scattered_in_memory(array):
    """A tensor with gaps between its elements, and its axes stored in reverse order."""
    return to_tensor(np.stack([array.T, array.T], -1))[..., 1].permute([*range(array.ndim)][::-1])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", GENERATORS)
def test_every_op_takes_and_gives_tensors(name, dtype):
    for rnd, call, expected in good_calls(name, dtype, 6):
        call = call.converted(rnd.choice([to_tensor, scattered_in_memory]))
        result = call.run(tfo)
        assert_same(to_numpy(result), expected)
        if call.in_place:
            assert result is call.args[0]
        else:
            assert result.is_contiguous()
            out = scattered_in_memory(np.ones_like(expected))
            assert call.run(tfo, out=out) is out
            assert_same(to_numpy(out), expected)


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_every_dtype_makes_the_round_trip(dtype):
    array = np.arange(3).astype(dtype)
    assert_same(to_numpy(tfo.reverse(to_tensor(array), 0)), array[::-1])
    assert tfo.scatter_nd([], [], [1], dtype=to_tensor(array).dtype).dtype == dtype


def test_the_first_array_decides_the_kind_of_result():
    tensor, array = torch.arange(3), np.arange(3)
    assert type(tfo.gather(tensor, array)) is torch.Tensor
    assert type(tfo.gather(array, tensor)) is np.ndarray
    assert type(tfo.gather([1, 2, 3], tensor)) is torch.Tensor
    assert type(tfo.scatter_nd(tensor, array, [3])) is np.ndarray
    assert type(tfo.scatter_nd(array, tensor, [3])) is torch.Tensor
    assert type(tfo.scatter_nd(torch.where(tensor > 0), np.float32(1), [3])) is torch.Tensor
    assert type(tfo.add_n([array, tensor])) is np.ndarray
    assert tfo.gather(["a", "b", "c"], tensor).tolist() == ["a", "b", "c"]


def test_tensors_serve_as_the_small_arguments():
    x, t = torch.arange(6).reshape(2, 3), torch.tensor
    assert tfo.broadcast_to(t(7), x.shape).shape == tfo.broadcast_to(7, t([2, 3])).shape == (2, 3)
    assert tfo.strided_slice(x, t([1, 2]), t([2, 0]), t([1, -1])).tolist() == [[5, 4]]
    assert tfo.reverse(x, t([True, False])).tolist() == [[3, 4, 5], [0, 1, 2]]
    assert tfo.scatter_nd([0], [1], t(2), fill_value=t(9)).tolist() == [1, 9]
    assert tfo.gather(x, tfo.plan_indices(t([1]), x.shape)).tolist() == [[3, 4, 5]]


def test_an_expanded_tensor_is_read_but_not_written():
    expanded = torch.arange(2.0).expand(2, 2)
    assert tfo.copy(expanded).tolist() == [[0, 1], [0, 1]]
    with pytest.raises(ValueError, match="ref has elements that may overlap"):
        tfo.scatter_nd_add(expanded, [[0, 0]], [1])


@pytest.mark.parametrize("view", [lambda z: z.conj(), lambda z: z.conj().imag], ids=["conj", "neg"])
def test_a_lazy_conjugate_is_read_by_value_but_not_written(view):
    lazy = view(torch.tensor([1 + 2j, 3 - 4j]))
    assert torch.equal(tfo.copy(lazy), lazy.resolve_conj().resolve_neg())
    with pytest.raises(ValueError, match="destination is a lazily conjugated"):
        tfo.copyto(lazy, 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_copy_false_gives_a_view_of_the_tensor(dtype):
    x = torch.arange(12, dtype=dtype).reshape(3, 4)[1:].T
    view, expected = tfo.strided_slice(x, [1, 1], [4, 2], [2, 1], copy=False), x[1::2, 1:]
    assert (view.data_ptr(), view.stride(0)) == (expected.data_ptr(), expected.stride(0))
    assert torch.equal(view, expected)
    with pytest.raises(ValueError, match="no negative strides"):
        tfo.strided_slice(x, [3], [0], [-1], copy=False)
    assert torch.equal(tfo.strided_slice(x, [3], [0], [-1], copy=None), x.flip(0)[:3])


@pytest.mark.parametrize("name", WRITERS)
def test_autograd_notices_a_write(name):
    weight, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * saved).sum()
    WRITERS[name](saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_reading_or_failing_leaves_the_version_alone():
    tensor = torch.ones(3)
    tfo.tensor_scatter_nd_add(tensor, [0], tensor[:1])
    with pytest.raises(IndexError):
        tfo.scatter_nd_add(tensor, [0, 3], 1)
    assert (tensor._version, tensor.tolist()) == (0, [1, 1, 1])


@pytest.mark.parametrize(
    ("name", "run"),
    [
        ("updates", lambda t: tfo.scatter_nd_add(np.ones(3), [0, 1, 2], t)),
        ("ref", WRITERS["scatter"]),
        ("out", WRITERS["out"]),
        ("fill_value", lambda t: tfo.scatter_nd([0], [1.0], [2], fill_value=t[0])),
        ("inputs", lambda t: tfo.add_n([t.detach(), t], out=torch.ones(3))),
        ("view", lambda t: tfo.copy([t, t])),
    ],
)
def test_a_graph_is_never_cut_silently(name, run):
    parameter = torch.nn.Parameter(torch.ones(3))
    with pytest.raises(TypeError, match=rf"(?s)^{name} .*requires grad.*detach\(\)"):
        run(parameter)
    with torch.no_grad():
        run(parameter)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script:DeprecationWarning")  # PyTorch's own use
def test_a_forward_mode_tangent_is_never_dropped_silently():
    forward = torch.autograd.forward_ad
    with forward.dual_level():
        dual = forward.make_dual(torch.ones(2), torch.arange(2.0))
        assert forward.unpack_dual(tfo.reverse(dual, 0)).tangent.tolist() == [1, 0]
        with pytest.raises(TypeError, match="carries a forward-mode"):
            tfo.copyto(torch.ones(2), dual)


def test_an_inference_tensor_is_written_only_in_inference_mode():
    with torch.inference_mode():
        tensor = tfo.copyto(torch.zeros(2), 1)
    with pytest.raises(ValueError, match="destination is an inference tensor"):
        tfo.copyto(tensor, 2)
    assert tfo.copy(tensor).tolist() == [1, 1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.eye(2).to_sparse(),
        lambda: torch.ones(2, device="meta"),
        lambda: torch.ones(2).to(torch.float8_e5m2),
    ],
    ids=["sparse", "meta", "float8"],
)
def test_a_tensor_without_a_numpy_form_is_refused(make):
    with pytest.raises(TypeError, match="view is a tensor that cannot be read"):
        tfo.copy(make())


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)

    @classmethod
    def __torch_dispatch__(cls, *_):
        return NotImplemented


def shrunk(size):
    tensor = torch.ones(4)[1:]
    tensor.untyped_storage().resize_(size)
    return tensor


@pytest.mark.parametrize(
    "use",
    [lambda x: tfo.gather(x, torch.tensor([2, 0])), lambda x: tfo.copyto(x, 1.0)],
    ids=["read", "written"],
)
@pytest.mark.parametrize(
    "without_storage",
    [
        lambda use: torch.func.functionalize(use)(torch.ones(4)[1:]),
        lambda use: use(shrunk(0)),
        lambda use: use(shrunk(12)),
        lambda use: use(Wrapper(torch.ones(3))),
    ],
    ids=["functionalize", "freed", "shrunk", "wrapper"],
)
def test_a_tensor_without_storage_is_refused(without_storage, use):
    use(torch.ones(4)[1:])
    with pytest.raises(TypeError, match="has no storage of its own"):
        without_storage(use)


def test_a_batch_of_vmap_is_not_written_in_place():
    with pytest.raises(TypeError, match="has no storage of its own"):
        torch.vmap(lambda x: tfo.copyto(x, 1))(torch.ones(2, 3))


def test_a_tensor_can_be_resized_after_a_call():
    params, indices, ref = torch.ones(3), torch.tensor([2, 0]), torch.zeros(3)
    for _ in range(2):
        tfo.scatter_nd_add(ref, indices, tfo.gather(params, indices))
    assert [len(tensor.resize_(100)) for tensor in (params, indices, ref)] == [100] * 3


@pytest.mark.skipif(not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"), reason="an old PyTorch")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64", "bool", "uint8", "int64"])
def test_repeats_read_tensors_natively(monkeypatch, dtype):
    table = torch.arange(40).reshape(8, 5).to(getattr(torch, dtype))[1:, ::2]
    rows = torch.tensor([6, 0, 6])
    tfo.gather(table, rows)
    monkeypatch.setattr("numba_tfops._backends.torch.TensorMaker.stand_in", None)
    assert torch.equal(tfo.gather(table, rows), table[rows])


def test_many_tensors_are_read_with_all_that_is_odd_about_one():
    values = [torch.full((2,), at + 1j) for at in range(70)]
    counts = sys.getrefcount(values[0]), values[0]._use_count()
    for last in values[0], values[1].conj(), values[2][:1].expand(2):
        assert torch.equal(tfo.concat([*values, last]), torch.cat([*values, last]))
    assert counts == (sys.getrefcount(values[0]), values[0]._use_count())
    assert tfo.stack([*values, values[0].clone().requires_grad_()]).requires_grad
    values[69].untyped_storage().resize_(8)
    with pytest.raises(TypeError, match=r"values\[69\] .* no storage of its own"):
        tfo.stack(values)


def test_a_repeat_still_sees_what_is_odd_about_a_tensor():
    rows, values = torch.tensor([1, 0]), torch.tensor([1 + 2j, 3 + 4j])
    for _ in range(3):
        tfo.gather(values, rows), tfo.gather(values.imag, rows)
    assert tfo.gather(values.conj(), rows).tolist() == [3 - 4j, 1 - 2j]
    assert tfo.gather(values.conj().imag, rows).tolist() == [-4, -2]
    assert tfo.gather(values.clone().requires_grad_(), rows).requires_grad
    values.untyped_storage().resize_(8)
    with pytest.raises(TypeError, match="no storage of its own"):
        tfo.gather(values, rows)
