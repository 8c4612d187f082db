"""After `import numba_tfops.torch`, PyTorch's compilers and transforms give the eager values."""

import importlib
import shutil

import pytest

import numba_tfops as tfo
from tests.pytorch.cases import CASES, DEVICES, DISTINCT, IDS, PLANS, differentiable, torch
from tests.support import processes
from tests.support.samples import IN_PLACE, samples

torch_scatter = importlib.import_module("numba_tfops.torch")
make_fx = importlib.import_module("torch.fx.experimental.proxy_tensor").make_fx

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


def compiled(function, backend="aot_eager"):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=True, backend=backend)


def traced_fx(function, inputs):
    return make_fx(lambda tensors: function(*tensors))(inputs)


TRACERS = {
    "compile": lambda function, inputs: compiled(function),
    "export": lambda function, inputs: torch.export.export(Module(function), (*inputs,)).module(),
    "jit": lambda function, inputs: torch.jit.trace(function, (*inputs,)),
    "make_fx": lambda function, inputs: lambda *given: traced_fx(function, inputs)([*given]),
    "functionalize": lambda function, inputs: torch.func.functionalize(function),
}


def assert_same_with_gradients(function, original, inputs):
    found, expected = function(*inputs), original(*inputs)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    dy = torch.rand_like(expected)
    gradients = [torch.autograd.grad(y, inputs, dy) for y in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("case", DISTINCT)
def test_a_trace_gives_the_eager_values_of_other_inputs(case, tracer):
    function, inputs = differentiable(CASES[case])
    traced = TRACERS[tracer](function, inputs)
    others = [(x.detach().flip([*range(x.ndim)]) + 1).requires_grad_() for x in inputs]
    if tracer == "functionalize":  # which PyTorch does not combine with an operator's autograd
        with torch.no_grad():
            assert torch.equal(traced(*others), function(*others))
    else:
        assert_same_with_gradients(traced, function, others)


@pytest.mark.parametrize("case", DISTINCT)
def test_vmap_is_a_loop(case):
    function, inputs = differentiable(CASES[case])
    batch = [torch.stack([x, x * x], -1) for x in inputs]

    def looped(*tensors):
        return torch.stack([function(*(x[..., at] for x in tensors)) for at in range(2)])

    assert_same_with_gradients(torch.vmap(function, -1), looped, batch)
    none = torch.vmap(function, -1)(*(x[..., :0] for x in batch))
    torch.testing.assert_close(none, looped(*batch)[:0])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", DISTINCT)
def test_each_operator_passes_opcheck(case, device):
    function, inputs = differentiable(CASES[case], device=device)
    checked = []

    class Checking(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            if getattr(target, "namespace", None) == "numba_tfops":
                checked.append(torch.library.opcheck(target, (list(args[0]), [], args[2])))
            return super().call_function(target, args, kwargs)

    Checking(traced_fx(function, inputs)).run(inputs)
    assert [set(results.values()) for results in checked] == [{"SUCCESS"}]


@pytest.mark.parametrize("tracer", ["compile", "make_fx", "functionalize"])
@pytest.mark.parametrize("name", [*IN_PLACE[:2], *IN_PLACE[-2:], "scatter_nd"])
def test_a_traced_call_writes_to_its_target(name, tracer):
    call, expected = samples()[name].converted(torch.tensor), samples()[name].run(tfo)
    op, others = getattr(tfo, name), call.args[call.in_place :]

    def function(target):
        return (op(target, *others) if call.in_place else op(*others, out=target)) + 1

    target = call.args[0] if call.in_place else torch.ones(expected.shape)
    result = TRACERS[tracer](function, [target.clone()])(target)
    assert target.tolist() == (result - 1).tolist() == expected.tolist()


def layer(x, ids, weights):
    padded = tfo.pad(tfo.concat([x, x]), [[1, x.shape[0]], [0, 0]], "edge")
    rows = tfo.strided_slice(padded, [-2], [0], [-1])
    weights = torch_scatter.scatter_softmax(weights, ids, dim_size=x.shape[0])
    pooled = tfo.segment_reduce(rows, ids, x.shape[0], indices=ids, weights=weights)
    return tfo.tile(
        pooled + torch_scatter.scatter_max(x, ids[: len(x)], 0, None, len(x))[0], [2, 1]
    )


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_graph_serves_every_size(backend):
    if backend == "inductor" and not shutil.which("g++"):
        pytest.skip("needs a C++ compiler")
    function = compiled(layer, backend)
    for nodes, edges in (5, 11), (7, 30), (12, 19):
        x, weights = (torch.rand(*shape, requires_grad=True) for shape in ((nodes, 3), (edges,)))
        ids, found = torch.randint(nodes, (edges,)), []
        for each in function, layer:
            with torch.compiler.set_stance("default" if nodes == 5 else "fail_on_recompile"):
                result = each(x, ids, weights)
            found.append((result, *torch.autograd.grad(result.square().sum(), (x, weights))))
        torch.testing.assert_close(*found)


def test_a_size_may_follow_from_the_ids():
    function = compiled(lambda x, ids: torch_scatter.scatter(x, ids) * 2)
    assert function(torch.ones(5), torch.tensor(IDS)).tolist() == [6, 0, 4]
    assert function(torch.ones(5), torch.tensor(IDS) + 1).tolist() == [0, 6, 0, 4]


def test_compiled_code_takes_any_plan_without_sorting_it_again(monkeypatch):
    function = compiled(lambda x, plan: tfo.segment_reduce(x, plan))
    monkeypatch.setattr(tfo.IndexPlan, "__init__", None)
    assert [function(torch.ones(5), plan).tolist() for plan in PLANS] == [[3, 0, 2], [2, 2, 1]]


def test_a_bad_index_is_an_index_error_in_compiled_code():
    with pytest.raises(IndexError, match=r"indices\[0\] = 9"):
        compiled(lambda x, at: tfo.gather(x, at))(torch.ones(3), torch.tensor([9, 0]))


def test_without_the_import_a_trace_is_an_error_that_names_it(tmp_path):
    program = """
        import sys
        assert "torch" not in sys.modules
        import pytest, torch
        from torch.fx.experimental.proxy_tensor import make_fx
        def f(x):
            return tfo.reverse(x, 0) + 1
        tracers = [
            lambda x: torch.jit.trace(f, x),
            make_fx(f),
            torch.func.functionalize(f),
            torch.compile(f, fullgraph=True, backend="eager"),
        ]
        for tracer in tracers:
            for grad in (False, True):
                with pytest.raises(Exception, match="import numba_tfops.torch"):
                    tracer(torch.ones(2, 2, requires_grad=grad))
        assert torch.compile(f, backend="eager")(torch.arange(2)).tolist() == [2, 1]
    """
    processes.counts(tmp_path, program)


def test_pointers_are_checked_in_compiled_code_and_under_vmap():
    src, good, bad = torch.arange(4.0), torch.tensor([0, 1, 4]), torch.tensor([0, 3, 2])
    batched = torch.vmap(torch_scatter.segment_csr, (None, 0))
    for function in compiled(torch_scatter.segment_csr), lambda x, at: batched(x, at[None])[0]:
        assert function(src, good).tolist() == [0, 6]
        with pytest.raises(IndexError, match="indptr"):
            function(src, bad)


def test_a_symbolic_trace_holds_the_ops():
    def function(x, ids):
        return tfo.segment_reduce(tfo.concat([x, x]), ids, x.shape[0]) + 1

    graph = torch.fx.symbolic_trace(function)
    assert graph(torch.ones(2), torch.tensor([0, 1, 1, 1])).tolist() == [2, 4]


class Wrapper(torch.Tensor):
    """Holds its elements as PyTorch Geometric's `Index` does."""

    def __new__(cls, inner):
        wrapper = cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        wrapper.inner = inner
        return wrapper

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        plain = torch.utils._pytree.tree_map_only(cls, lambda x: x.inner, args)
        return function(*plain, **kwargs or {})


def test_a_wrapped_index_can_be_planned():
    plan = tfo.plan_indices(Wrapper(torch.tensor(IDS)), 3)
    assert tfo.segment_reduce(torch.ones(5), plan).tolist() == [3, 0, 2]


def test_an_old_pytorch_is_named(monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.4.1"))
    with pytest.raises(ImportError, match=r"needs PyTorch 2\.5 or later, got 2\.4\.1"):
        importlib.reload(torch_scatter)
