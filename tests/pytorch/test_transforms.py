"""`torch.func`, forward mode and batched gradients agree with plain backward passes."""

import importlib

import pytest

import numba_tfops as tfo
from tests.pytorch.cases import CASES, DISTINCT, differentiable, torch

torch_scatter = importlib.import_module("numba_tfops.torch")
make_fx = importlib.import_module("torch.fx.experimental.proxy_tensor").make_fx
func, functional = torch.func, torch.autograd.functional

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
IDS = torch.tensor([0, 2, 0, 1])


@pytest.mark.parametrize("case", DISTINCT)
def test_every_way_gives_one_jacobian(case):
    function, inputs = differentiable(CASES[case])
    inputs, each = tuple(inputs), tuple(range(len(inputs)))
    expected = functional.jacobian(function, inputs)
    for found in (
        func.jacrev(function, each)(*inputs),
        func.jacfwd(function, each)(*inputs),
        functional.jacobian(function, inputs, vectorize=True),
    ):
        torch.testing.assert_close(found, expected)


def energy(x):
    shares = torch_scatter.scatter_softmax(x * tfo.reverse(x, 0), IDS, 0)
    spread = tfo.segment_reduce(x, IDS, 3, indices=IDS.flip(0), weights=shares)
    return (spread * torch_scatter.scatter_max(x, IDS, 0)[0]).sin().sum()


def plain_energy(x):
    members = torch.arange(3)[:, None] == IDS
    shares = (x * x.flip(0)).where(members, -torch.inf).softmax(1)
    return (shares @ x[IDS.flip(0)] * x.where(members, -torch.inf).amax(1)).sin().sum()


def dual(function, x):
    with (forward := torch.autograd.forward_ad).dual_level():
        return forward.unpack_dual(function(forward.make_dual(x, x * x))).tangent


def through_grad(function, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(func.grad(function)(x).square().sum(), x)


def on_batch(function):
    return lambda x: torch.vmap(function)(torch.stack([x, x * x]))


TRANSFORMS = {
    "grad": lambda f, x: func.grad(f)(x),
    "vjp": lambda f, x: func.vjp(f, x)[1](x[0]),
    "jvp": lambda f, x: func.jvp(f, (x,), (x * x,)),
    "dual": dual,
    "hessian": lambda f, x: func.hessian(f)(x),
    "forward twice": lambda f, x: func.jacfwd(func.jacfwd(f))(x),
    "reverse of forward": lambda f, x: func.jacrev(func.jacfwd(f))(x),
    "third": lambda f, x: func.jacrev(func.hessian(f))(x),
    "vmap of grad": lambda f, x: on_batch(func.grad(f))(x),
    "vmap of hessian": lambda f, x: on_batch(func.hessian(f))(x),
    "forward of vmap": lambda f, x: func.jacfwd(on_batch(f))(x),
    "vectorized hessian": lambda f, x: functional.hessian(f, x, vectorize=True),
    "autograd of grad": through_grad,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_nest_as_on_plain_pytorch(name):
    x = torch.tensor([0.3, 0.9, 0.7, 0.2], dtype=torch.float64)
    torch.testing.assert_close(*(TRANSFORMS[name](f, x) for f in (energy, plain_energy)))


@pytest.mark.parametrize("function", [energy, func.grad(energy), lambda x: tfo.reverse(x, 0)])
def test_an_empty_batch_has_empty_results(function):
    batch = torch.rand(2, 4, dtype=torch.float64)
    torch.testing.assert_close(func.vmap(function)(batch[:0]), func.vmap(function)(batch)[:0])


def test_a_batched_backward_pass_runs_on_a_thread_that_entered_no_vmap():
    """As every backward pass on a GPU does."""
    x = torch.rand(4, requires_grad=True)
    batch = torch._add_batch_dim(torch.eye(4), 0, 1)
    (found,) = torch.autograd.grad(tfo.reverse(x, 0), x, batch)
    torch.testing.assert_close(torch._remove_batch_dim(found, 1, 4, 0), torch.eye(4).flip(0))


def test_a_model_trains_through_traced_forces():
    def forces(function, x, weights):
        return torch.autograd.grad(function(x * weights), x, create_graph=True)[0]

    inputs = [torch.rand(4, dtype=torch.float64, requires_grad=True) for _ in range(4)]
    traced = make_fx(lambda x, weights: forces(energy, x, weights))(*inputs[:2])
    both = traced(*inputs[2:]), forces(plain_energy, *inputs[2:])
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), inputs[3]) for y in both))


def test_forward_mode_through_a_traced_graph_is_an_error_and_never_zeros():
    graph = make_fx(lambda x: tfo.reverse(x, 0))(x := torch.ones(2))
    with pytest.raises(TypeError, match="forward-mode tangent"):
        func.jvp(graph, (x,), (x,))


def test_forward_mode_passes_an_op_on_constants():
    ones = torch.ones(2)
    _, tangent = func.jvp(lambda x: x * tfo.reverse(torch.arange(2.0), 0), (ones,), (ones,))
    assert tangent.tolist() == [1, 0]
