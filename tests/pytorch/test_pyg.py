"""An accelerated PyTorch Geometric model gives the stock model's outputs and gradients."""

import copy
import importlib
import pickle
import warnings
from contextlib import nullcontext

import pytest

from tests.pytorch.cases import DEVICES, torch

with warnings.catch_warnings(action="ignore"):
    pyg = pytest.importorskip("torch_geometric")
nn, accelerate = pyg.nn, importlib.import_module("numba_tfops.pyg").accelerate
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

NODES, EDGES, WIDTH = 23, 157, 6


@pytest.fixture(autouse=True, params=["tiny", "small", "large", *DEVICES[1:]])
def size(request, monkeypatch):
    """The same graphs, on the route of each size. A GPU's is that of a large one."""
    torch.manual_seed(0)
    if request.param != "tiny":
        for name in "FEWEST_VALUES", "FEWEST_GPU_VALUES":
            monkeypatch.setattr(f"numba_tfops._pyg.aggregations.{name}", 0)
        for name in "SLAB_BYTES", "GPU_SLAB_BYTES":
            monkeypatch.setattr(f"numba_tfops._pyg.passing.{name}", 1000)
    if request.param not in ("tiny", "small"):
        for name in "PLANNED_EDGES", "GPU_EDGES":
            monkeypatch.setattr(f"numba_tfops._pyg.edges.{name}", 16)
    with torch.device("cuda") if request.param == "cuda" else nullcontext():
        yield request.param


def random(*shape):
    return torch.randn(shape, dtype=torch.float64).requires_grad_()


def graph(sources=NODES, targets=NODES):
    """The last target has no edge."""
    return torch.stack([torch.randint(sources, (EDGES,)), torch.randint(targets - 1, (EDGES,))])


def both(model):
    model.to(torch.get_default_device())  # which a few stock parameters ignore
    return model.double(), accelerate(copy.deepcopy(model))


def floats(tree):
    return [
        x for x in torch.utils._pytree.tree_leaves(tree) if torch.is_tensor(x) and x.requires_grad
    ]


def assert_agree(models, *args, order=1, **kwargs):
    found = []
    for model in models:
        torch.manual_seed(1)
        seen = [outputs := model(*args, **kwargs)]
        wanted = floats([args, kwargs, *model.parameters()])
        for left in reversed(range(order)):
            loss = sum(y.sin().sum() for y in floats(outputs))
            seen.append(
                outputs := torch.autograd.grad(
                    loss, wanted, retain_graph=True, create_graph=left > 0, materialize_grads=True
                )
            )
        found.append(seen)
    torch.testing.assert_close(*found)


class Halved(nn.GraphConv):
    def message(self, x_j, edge_weight):
        return x_j / 2


class Unweighted(nn.MessagePassing):
    def forward(self, x, edge_index):
        # propagate_type: (x: Tensor, edge_weight: Tensor)
        return self.propagate(edge_index, x=x, edge_weight=edge_index[0].double())


class Differences(nn.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j):
        assert x_j.is_contiguous()
        return (x_j - x_i).relu()


FUSED = {
    "GCN": lambda **more: nn.GCNConv(WIDTH, 5, **more),
    "cached GCN": lambda **more: nn.GCNConv(WIDTH, 5, improved=True, cached=True, **more),
    "SAGE": lambda **more: nn.SAGEConv(WIDTH, 5, **more),
    "SAGE with max": lambda **more: nn.SAGEConv(WIDTH, 5, "max", project=True, **more),
    "SAGE with min": lambda **more: nn.SAGEConv(WIDTH, 5, "min", **more),
    "GIN": lambda **more: nn.GINConv(torch.nn.Linear(WIDTH, 5), train_eps=True, **more),
    "GraphConv": lambda **more: nn.GraphConv(WIDTH, 5, "mean", **more),
    "APPNP": lambda **more: nn.APPNP(3, 0.1, dropout=0.2, **more),
    "GAT": lambda **more: nn.GATConv(WIDTH, 5, 3, dropout=0.3, **more),
    "GATv2": lambda **more: nn.GATv2Conv(WIDTH, 5, 3, dropout=0.3, **more),
    "Transformer": lambda **more: nn.TransformerConv(WIDTH, 5, 3, dropout=0.3, **more),
}
OTHERS = {
    "own message": lambda **more: Halved(WIDTH, 5, **more),
    "unused weights": Unweighted,
    "own layer": lambda **more: Differences("max", **more),
    "several": lambda **more: Differences(["mean", "std", "min", "median", "var"], **more),
    "several in SAGE": lambda **more: nn.SAGEConv(WIDTH, 5, ["sum", "max"], **more),
    "softmax": lambda **more: nn.SAGEConv(WIDTH, 5, "softmax", **more),
    "Cheb": lambda **more: nn.ChebConv(WIDTH, 5, 3, **more),
    "decomposed": lambda **more: nn.GCNConv(WIDTH, 4, decomposed_layers=2, **more),
}
LAYERS = FUSED | OTHERS
ATTENTION = ["GAT", "GATv2", "Transformer"]


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("name", LAYERS)
def test_outputs_and_two_orders_of_gradients_agree(name, flow):
    assert_agree(both(LAYERS[name](flow=flow)), random(NODES, WIDTH), graph(), order=2)


@pytest.mark.parametrize("name", FUSED)
def test_no_array_is_of_edges_by_width(name, size):
    layer, shapes = accelerate(FUSED[name]().double()), set()
    with torch.profiler.profile(record_shapes=True) as profile:
        layer(random(NODES, WIDTH), graph()).sum().backward()
    for event in profile.events():
        shapes |= {tuple(x) for x in event.input_shapes if x and type(x[0]) is int}
    wide = {shape for shape in shapes if shape[0] >= EDGES - 20 and shape[-1] in (5, WIDTH)}
    assert shapes
    assert bool(wide) == (size == "tiny" and name in ("SAGE", "GIN", "GraphConv", "GATv2"))


@pytest.mark.parametrize("name", ["GCN", "GraphConv", "APPNP"])
def test_edge_weights_have_gradients(name):
    weights = torch.rand(EDGES, dtype=torch.float64, requires_grad=True)
    assert_agree(both(FUSED[name]()), random(NODES, WIDTH), graph(), weights, order=2)


@pytest.mark.parametrize("features", [None, 2])
@pytest.mark.parametrize("name", ATTENTION)
def test_attention_weights_are_returned_with_or_without_edge_features(name, features):
    arguments = random(NODES, WIDTH), graph(), features and random(EDGES, features)
    assert_agree(both(FUSED[name](edge_dim=features)), *arguments, return_attention_weights=True)


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("name", ["SAGE", "SAGE with max", "GIN", *ATTENTION, "own layer"])
def test_a_bipartite_graph(name, flow):
    turned = flow == "target_to_source"  # where the stock layers need as many of each
    ends = random(NODES, WIDTH), random(NODES if turned else 9, WIDTH)
    assert_agree(both(LAYERS[name](flow=flow)), ends, graph(*map(len, ends)))


def test_targets_may_have_a_count_and_no_features():
    for name in "SAGE", "GAT":
        assert_agree(
            both(FUSED[name]()), (random(NODES, WIDTH), None), graph(5, 9), size=(NODES, 9)
        )


def test_a_heterogeneous_model():
    nodes = {"a": random(NODES, WIDTH), "b": random(9, WIDTH)}
    edges = {("a", "to", "b"): graph(NODES, 9), ("b", "to", "a"): graph(9, NODES)}
    model = nn.to_hetero(nn.GraphSAGE(WIDTH, 5, 2), (list(nodes), list(edges)))
    assert_agree(both(model), nodes, edges)


def test_other_forms_of_a_graph_and_of_features():
    x, edges = random(NODES, WIDTH), pyg.utils.coalesce(graph(), sort_by_row=False)
    with warnings.catch_warnings(action="ignore"):
        sparse = pyg.utils.to_torch_csr_tensor(edges.flip(0), size=NODES).double()
    typed = pyg.EdgeIndex(edges, sparse_size=(NODES, NODES), sort_order="col")
    models = both(FUSED["GIN"]())
    for each in sparse, typed, edges.T.contiguous().T, edges[:, :0]:
        assert_agree(models, x, each)
    assert_agree(models, random(2, NODES, WIDTH), edges)
    assert_agree(models, random(WIDTH, NODES).T, edges)
    assert_agree(both(Differences()), random(2, NODES, WIDTH), edges)


@pytest.mark.parametrize("name", ["GCN", "SAGE", "GAT", "own layer"])
def test_a_change_in_place_is_noticed(name):
    models, x, edges = both(LAYERS[name]()), random(NODES, WIDTH), graph()
    for at in range(3):
        assert_agree(models, x, edges)
        edges.data[at % 2, 1 + at] = NODES - 1  # which PyTorch's version counter misses


def test_a_graph_is_remembered_by_its_values_alone():
    models, x, edges = both(FUSED["GCN"](add_self_loops=False)), random(NODES, WIDTH), graph()
    assert_agree(models, x, edges)
    same = edges.clone()
    edges.zero_()
    assert_agree(models, x, same)


def test_a_fixed_graph_is_planned_once(size, monkeypatch):
    edges, plans = importlib.import_module("numba_tfops._pyg.edges"), []
    plan = getattr(edges, name := "plan_on_their_gpu" if size == "cuda" else "plan_indices")
    monkeypatch.setattr(edges, name, lambda *args: plans.append(args) or plan(*args))
    model, x, fixed = accelerate(nn.GAT(WIDTH, 4, 3).double()), random(NODES, WIDTH), graph()
    for _ in range(3):
        model(x, fixed).sum().backward()
    assert len(plans) == (0 if size in ("tiny", "small") else 2)


@pytest.mark.parametrize("name", ["GCN", "GAT", "GATv2"])
def test_self_loops_are_added_once_and_the_graph_compared_once_a_call(name, size):
    if size in ("tiny", "small"):
        pytest.skip("a small graph is not kept")
    layer, x, fixed = accelerate(FUSED[name]().double()), random(NODES, WIDTH), graph()
    layer(x, fixed)
    with torch.profiler.profile() as profile:
        layer(x, fixed)
    called = [event.name for event in profile.events()]
    assert (called.count("aten::equal"), called.count("aten::cat")) == (1, name == "GATv2")
    assert layer.add_self_loops


def test_returned_edges_are_the_users_to_change():
    models, x, edges = both(FUSED["GAT"]()), random(NODES, WIDTH), graph()
    for options in {}, {"return_attention_weights": True}:
        returned = models[1](x, edges, **options)
    returned[1][0].zero_()
    assert_agree(models, x, edges)


def test_a_gpu_leaves_sizes_that_keep_changing_to_the_stock_layer():
    edges = importlib.import_module("numba_tfops._pyg.edges")
    plans, least = edges.Plans(), edges.GPU_EDGES

    def would_pay(count):
        return plans.would_pay(torch.empty(2, count, device="meta"), NODES)

    assert not would_pay(least - 1)
    counts = [least + more for more in (0, 1, 2, 3, 4, 4)]
    assert list(map(would_pay, counts)) == [True, True, True, False, False, True]
    assert would_pay(edges.GPU_NEW_EDGES)


@pytest.mark.parametrize("name", ["GCN", "SAGE with max", "GAT", "Transformer"])
def test_an_explanation_masks_the_messages(name):
    models, x, edges, mask = both(FUSED[name]()), random(NODES, WIDTH), graph(), random(EDGES)
    utils = pyg.explain.algorithm.utils

    for model in models:
        utils.set_masks(model, mask, edges)
    torch.testing.assert_close(
        *(torch.autograd.grad(model.eval()(x, edges).sin().sum(), mask) for model in models)
    )
    for model in models:
        utils.clear_masks(model)
    assert_agree(models, x, edges)


@pytest.mark.parametrize("hook", ["message", "aggregate", "propagate", "edge_update"])
def test_a_hook_sees_and_changes_what_it_would(hook):
    models = both(FUSED["GAT"]())
    for model in models:
        getattr(model, f"register_{hook}_forward_hook")(lambda layer, inputs, y: y * y)
    assert_agree(models, random(NODES, WIDTH), graph())


def test_the_model_saves_and_copies_and_no_other_changes():
    stock = nn.GAT(WIDTH, 4, 2).double()
    classes = [dict(vars(kind)) for kind in (nn.GATConv, nn.MessagePassing, nn.aggr.Aggregation)]
    model, x, edges = copy.deepcopy(stock), random(NODES, WIDTH), graph()
    assert accelerate(accelerate(model)) is model
    model(x, edges)
    torch.testing.assert_close(model.state_dict(), stock.state_dict())
    assert repr(model) == repr(stock)
    assert classes == [dict(vars(x)) for x in (nn.GATConv, nn.MessagePassing, nn.aggr.Aggregation)]
    for other in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert all(layer.propagate._module is layer for layer in other.convs)
        assert_agree([stock, other], x, edges)


@pytest.mark.parametrize("name", ["GCN", "SAGE with max", "GATv2", "several"])
def test_other_modes_of_pytorch(name):
    models, x, edges = both(LAYERS[name]().eval()), random(NODES, WIDTH), graph()
    with torch.inference_mode():
        torch.testing.assert_close(*(model(x, edges) for model in models))
    assert_agree(models, x, edges)
    for jacobian in (
        lambda model: torch.func.jacrev(lambda x: model(x, edges).sum(0))(x),
        lambda model: torch.autograd.functional.jacobian(
            lambda x: model(x, edges).sum(0), x, vectorize=True
        ),
    ):
        torch.testing.assert_close(*map(jacobian, models))
    with torch.autocast("cpu"):
        found = [model.float()(x.float(), edges) for model in models]
    torch.testing.assert_close(*found, atol=0.05, rtol=0.05)


@pytest.mark.parametrize("bad", [-1, NODES])
@pytest.mark.parametrize("end", [0, 1])
@pytest.mark.parametrize("name", ["SAGE", "GAT", "own layer"])
def test_a_bad_edge_is_the_stock_error(name, end, bad, size):
    if size == "cuda":
        pytest.skip("the stock error there ends the process's use of the GPU")
    edges, errors = graph(), []
    edges[end, 3] = bad
    for model in both(LAYERS[name]()):
        with pytest.raises((IndexError, RuntimeError, ValueError)) as caught:
            model(random(NODES, WIDTH), edges)
        errors.append(repr(caught.value))
    assert errors[0] == errors[1]


def test_only_a_module_can_be_accelerated():
    with pytest.raises(TypeError, match=r"model must be a torch\.nn\.Module, got str"):
        accelerate("GCN")


def test_the_example_learns_the_same_both_ways():
    example = importlib.import_module("examples.accelerate_pyg")
    (stock, _), (ours, _) = example.train_both_ways(example.make_graph(400, 4000)).values()
    assert ours == pytest.approx(stock, rel=1e-3)
    assert ours[-1] < ours[0] / 2
