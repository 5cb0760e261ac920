"""What must keep working around an accelerated model, and when it leaves a call to PyG."""

import copy
import gc
import io
import os
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.nn.utils import parametrize
from torch.utils.checkpoint import checkpoint

from peers import import_or_skip

pyg = import_or_skip("torch_geometric")

import segfold as sf  # noqa: E402
from checks import raises, run_python  # noqa: E402
from pyg_checks import (  # noqa: E402
    EDGES,
    FEATURES,
    NODES,
    TARGETS,
    assert_same,
    edge_weight,
    edges,
    random,
    statuses,
    twins,
)
from segfold.pyg import accelerate, global_mean_pool, report, restore  # noqa: E402

nn, F = pyg.nn, FEATURES
pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR", "ignore:The usage of `scatter")


class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gcn, self.gat = nn.GCNConv(F, 5), nn.GATConv(5, 2, heads=2)
        self.sage, self.other = nn.SAGEConv(4, 4, aggr="max"), nn.GATv2Conv(4, 3)

    def forward(self, x, edge_index):
        x = self.gat(self.gcn(x, edge_index).tanh(), edge_index)
        return self.other(self.sage(x, edge_index), edge_index)


MIXED = ["fused", "fused", "fused", "aggregation"]


@pytest.fixture
def x():
    return random(NODES, F)


@pytest.fixture
def built(monkeypatch):
    """Weak references to the graphs that are built during the test."""
    graphs = []

    def build(*arguments, make=sf.Graph):
        graph = make(*arguments)
        graphs.append(weakref.ref(graph))
        return graph

    monkeypatch.setattr(sf, "Graph", build)
    return graphs


def test_the_model_stays_the_same_and_restore_undoes_everything(x):
    def summary():
        return repr(model), [*map(id, model.parameters())], list(model.state_dict())

    model, bystander = Mixed().double(), Mixed()
    before = summary()
    layers = [(type(layer), set(vars(layer))) for layer in model.modules()]
    class_attributes = dict(vars(nn.GCNConv)), dict(vars(nn.MessagePassing))

    assert accelerate(accelerate(model)) is model
    model(x, edges())
    assert summary() == before
    assert isinstance(model.gcn, nn.GCNConv)
    assert (statuses(model), statuses(bystander)) == (MIXED, ["stock"] * 4)
    assert (dict(vars(nn.GCNConv)), dict(vars(nn.MessagePassing))) == class_attributes

    assert restore(model) is model
    assert [(type(layer), set(vars(layer))) for layer in model.modules()] == layers
    assert "not accelerated" in str(report(model))


def test_a_model_with_nothing_to_fuse_is_returned_as_it_is():
    model = torch.nn.Linear(2, 2)
    assert type(accelerate(model)) is torch.nn.Linear
    assert "Nothing to fuse" in str(report(model))


@pytest.mark.parametrize("function", [accelerate, restore, report])
def test_only_a_module_is_accepted(function):
    with raises(TypeError, function.__name__, "torch.nn.Module", "list"):
        function([])


def test_bad_input_raises(x):
    _, fast = twins(nn.SAGEConv(F, 2))
    with raises(IndexError, "edge_index[0]", NODES):
        fast(x, torch.tensor([[0, NODES], [1, 1]]))
    with raises(IndexError, "edge_index[1]", -1):
        fast(x, torch.tensor([[0, 1], [1, -1]]))
    with raises(ValueError, "expected size"):
        fast(x, edges(), size=(NODES + 1, NODES))
    with raises(ValueError, "integer"):
        fast(x, edges().float())
    with raises(ValueError, "bipartite"):
        accelerate(nn.GCNConv(F, 2))((x, x), edges())


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_a_copy_is_accelerated_and_independent(duplicate, x):
    stock, fast = twins(Mixed())
    edge_index, size = edges(), len(pickle.dumps(fast))
    fast(x, edge_index)
    assert len(pickle.dumps(fast)) == size
    twin = duplicate(fast)
    for parameter in restore(fast).parameters():
        parameter.detach().zero_()
    assert_same(stock, twin, x, edge_index)
    assert statuses(twin) == MIXED


def test_the_class_of_an_accelerated_layer_makes_another(x):
    sibling = type(accelerate(nn.GCNConv(F, 4)))(F, 2).double()
    assert_same(restore(copy.deepcopy(sibling)), sibling, x, edges())
    assert statuses(sibling) == ["fused"]


def test_a_pickle_loads_in_a_fresh_process(tmp_path, x):
    stock, fast = twins(nn.GAT(F, 4, num_layers=2))
    torch.save((fast, x, edges(), stock(x, edges())), tmp_path / "saved.pt")
    printed = run_python(f"""
        import torch
        model, x, edges, expected = torch.load({str(tmp_path / "saved.pt")!r}, weights_only=False)
        from segfold.pyg import report, restore
        print(torch.allclose(model(x, edges), expected), report(model).layers[0].status)
        print(torch.allclose(restore(model)(x, edges), expected))
    """)
    assert printed.split() == ["True", "fused", "True"]


def test_layers_and_steps_share_one_graph(built, x):
    _, fast = twins(nn.GCN(F, 4, num_layers=3))
    training, evaluation = edges(), edges(seed=1)
    for edge_index in (training, evaluation) * 3:
        fast(x, edge_index).sum().backward()
    assert len(built) == 2


def write_through_numpy(tensor):
    tensor.numpy()[1, :9] = 0


EDITS = {
    "in place": lambda tensor: tensor[1, :9].zero_(),
    "through data": lambda tensor: tensor.data[1, :9].zero_(),
    "through NumPy": write_through_numpy,
    "to fewer edges": lambda tensor: tensor.set_(tensor[:, :9].clone()),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_an_edited_graph_is_never_stale(edit, mode, x):
    stock, fast = twins(Mixed())
    with mode():
        edge_index = edges()
        before = fast(x, edge_index)
        edit(edge_index)
        assert not torch.allclose(fast(x, edge_index), before)
        torch.testing.assert_close(fast(x, edge_index), stock(x, edge_index))


def test_edited_weights_and_more_nodes_are_never_stale(x, device):
    stock, fast = twins(nn.GCNConv(F, 4), device)
    x, edge_index, weight = x.to(device), edges(device), edge_weight(device)
    fast(x, edge_index, weight)
    weight.data[:9], edge_index.data[1, 30:] = 5, 0
    assert_same(stock, fast, x, edge_index, weight)
    assert_same(stock, fast, random(NODES + 2, F, device=device), edge_index, weight)


def test_training_may_follow_inference_mode(x):
    stock, fast = twins(Mixed())
    edge_index = edges()
    with torch.inference_mode():
        fast(x, edge_index)
    assert_same(stock, fast, x, edge_index)


def test_graphs_go_with_their_batch_or_their_model(built, x):
    def alive():
        return sum(graph() is not None for graph in built)

    _, fast = twins(nn.GCN(F, 4, num_layers=2))
    gc.disable()  # so that a cycle would show
    try:
        batch = edges()
        fast(x, batch).sum().backward()
        watched = weakref.ref(batch)
        del batch
        assert (watched(), len(built), alive()) == (None, 1, 0)

        batches = [edges(seed=seed) for seed in range(10)]
        for batch in batches:
            fast(x, batch)
        assert alive() == 4
        restore(fast)
        assert alive() == 0
    finally:
        gc.enable()


def test_mini_batches(device):
    graphs = [pyg.data.Data(random(NODES, F, seed=seed), edges(seed=seed)) for seed in range(5)]
    stock, fast = twins(Mixed(), device)
    for batch in pyg.loader.DataLoader(graphs, batch_size=2):
        assert_same(stock, fast, batch.x.to(device), batch.edge_index.to(device))


class Typeless(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.sage, self.gat = nn.SAGEConv((-1, -1), 4), nn.GATConv(4, 3, add_self_loops=False)

    def forward(self, x, edge_index, batch):
        x = self.gat(self.sage(x, edge_index).tanh(), edge_index)
        return global_mean_pool(x, batch)


@pytest.mark.parametrize("accelerate_first", [True, False])
def test_to_hetero(accelerate_first):
    x = {"a": random(NODES, F), "b": random(TARGETS, 3)}
    edge_index = {
        ("a", "to", "a"): edges(),
        ("a", "to", "b"): edges(targets=TARGETS),
        ("b", "to", "a"): edges(targets=TARGETS, seed=1).flip(0),
    }
    batch = {kind: torch.arange(len(values)) % 2 for kind, values in x.items()}
    metadata, model = (list(x), list(edge_index)), Typeless().double()
    if accelerate_first:
        fast = nn.to_hetero(accelerate(model), metadata)
    else:
        fast = accelerate(nn.to_hetero(model, metadata))
    fast(x, edge_index, batch)  # sizes the lazy layers
    assert statuses(fast) == ["fused"] * 6
    assert_same(restore(copy.deepcopy(fast)), fast, x, edge_index, batch)


def test_torch_compile_makes_one_graph_for_all_sizes(x):
    torch.compiler.reset()
    model = Mixed()
    model.other = nn.EdgeConv(torch.nn.Linear(8, 3))
    stock, fast = twins(model)
    compiled = torch.compile(fast, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_same(stock, compiled, x, edges())
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(stock, compiled, random(NODES + 3, F), edges(seed=1)[:, 9:].clone())


@pytest.mark.parametrize(
    ("make", "per_edge"),
    [
        (lambda: nn.GCNConv(F, 4, improved=True, aggr="mean"), edge_weight()),
        (lambda: nn.GCNConv(F, 4, cached=True), None),
        (lambda: nn.APPNP(2, 0.1), edge_weight()),
        (lambda: nn.GATConv(F, 4, edge_dim=2), random(EDGES, 2)),
        (lambda: nn.SAGPooling(F), None),
    ],
)
def test_torch_compile_with_other_options(make, per_edge, x):
    torch.compiler.reset()
    stock, fast = twins(make())
    assert_same(stock, torch.compile(fast, backend="aot_eager"), x, edges(), per_edge)


def test_a_compiled_layer_refuses_an_edge_out_of_range(x):
    torch.compiler.reset()
    compiled = torch.compile(twins(nn.GCNConv(F, 4))[1], backend="eager")
    with raises(IndexError, "edge_index[1]"):
        compiled(x, torch.tensor([[0, 1], [1, NODES]]))


def test_checkpointing(x):
    stock, fast = twins(nn.GraphConv(F, F))
    edge_index, weight = edges(), edge_weight().requires_grad_()
    gradients = []
    for layer in (stock, fast):
        hidden = checkpoint(layer, x, edge_index, weight, use_reentrant=False)
        gradients += torch.autograd.grad(layer(hidden, edge_index).sum(), weight)
    torch.testing.assert_close(*gradients)


def test_torchscript_gets_the_stock_layer(x):
    stock, fast = twins(nn.SAGEConv(F, 4))
    torch.testing.assert_close(torch.jit.script(fast)(x, edges()), stock(x, edges()))
    assert type(fast) is nn.SAGEConv


def test_forward_derivatives_are_left_to_pyg(x):
    def derivative(layer):
        return torch.func.jvp(lambda x: layer(x, edges()), (x,), (x.cos(),))

    torch.testing.assert_close(*map(derivative, twins(nn.GCNConv(F, 4))))


def test_a_parametrized_layer(x):
    stock, fast = twins(nn.GCNConv(F, 4))
    for layer in (stock, fast):
        parametrize.register_parametrization(layer, "bias", torch.nn.Tanh())
    assert_same(stock, fast, x, edges())
    assert statuses(restore(fast)) == statuses(accelerate(stock)) == ["stock"]
    assert_same(stock, fast, x, edges())


@pytest.mark.parametrize("form", ["csr", "coo", "EdgeIndex"])
def test_other_forms_of_adjacency_are_left_to_pyg(form, x):
    stock, fast = twins(nn.SAGEConv(F, 4))
    if form == "EdgeIndex":
        adjacency = pyg.EdgeIndex(edges(), sparse_size=(NODES, NODES)).sort_by("col")[0]
    else:
        matrix = torch.sparse_coo_tensor(edges(), edge_weight(), (NODES, NODES)).coalesce()
        adjacency = matrix.to_sparse_csr()
        if form == "coo":
            adjacency, (stock, fast) = matrix, twins(nn.SAGEConv(F, 4, aggr="sum"))
    assert_same(stock, fast, x, adjacency)
    assert "edge_index was not a plain" in report(fast).layers[0].reason
    fast(x, edges())
    assert statuses(fast) == ["fused"]


class Renamed(nn.GCNConv):
    def __init__(self):
        super().__init__(F, 4, improved=True)


class OwnMessage(Renamed):
    def message(self, x_j, edge_weight):
        return x_j.sin()


class OwnUpdate(Renamed):
    def update(self, inputs):
        return inputs.sin()


class OwnForward(Renamed):
    def forward(self, x, edge_index):
        return super().forward(x.sin(), edge_index)


class OwnAggregate(Renamed):
    def aggregate(self, inputs, index, dim_size):
        return pyg.utils.scatter(inputs.sin(), index, 0, dim_size)


class OwnPropagate(Renamed):
    def propagate(self, edge_index, x, edge_weight):
        return x.sin()


class OwnAttention(nn.GATConv):
    def __init__(self):
        super().__init__(F, 4)

    def edge_update(self, alpha_j, alpha_i):
        return (alpha_j * alpha_i).sigmoid()


class Doubled(nn.aggr.SumAggregation):
    def forward(self, *args, **options):
        return 2 * super().forward(*args, **options)


@pytest.mark.parametrize(
    ("make", "status", "reason"),
    [
        (Renamed, "fused", ""),
        (OwnMessage, "aggregation", "overrides message"),
        (OwnUpdate, "aggregation", "overrides update"),
        (OwnForward, "aggregation", "overrides forward"),
        (OwnPropagate, "aggregation", "overrides propagate"),
        (OwnAttention, "aggregation", "overrides edge_update"),
        (OwnAggregate, "stock", "overrides aggregate"),
        (lambda: nn.SAGEConv(F, 4, aggr=Doubled()), "stock", "no Doubled"),
        (lambda: nn.SAGEConv(F, 4, aggr=["max", "median"]), "stock", "no MedianAggregation"),
        (lambda: nn.SAGEConv(F, 4, "std", aggr_kwargs={"semi_grad": True}), "stock", "semi_grad"),
    ],
)
def test_overrides_keep_their_behaviour(make, status, reason, x):
    stock, fast = twins(make())
    assert_same(stock, fast, x, edges(), tolerance=0 if status == "stock" else 1e-9)
    (layer,) = report(fast).layers
    assert layer.status == status
    assert reason in (layer.reason or "")


def add_hook(kind):
    def hook(_module, _inputs, output):
        return output.sin()

    return lambda layer: getattr(layer, f"register_{kind}_forward_hook")(hook).remove


def hook_the_aggregation(layer):
    return layer.aggr_module.register_forward_hook(lambda _, __, output: output.sin()).remove


def explain(layer):
    mask = random(EDGES)
    pyg.explain.algorithm.utils.set_masks(layer, mask, edges())
    return lambda: pyg.explain.algorithm.utils.clear_masks(layer)


def replace_message(layer):
    layer.message = lambda x_j: x_j.sin()
    return lambda: delattr(layer, "message")


CHANGES = {
    **{f"{kind} hook": add_hook(kind) for kind in ("propagate", "message", "aggregate")},
    "module hook": hook_the_aggregation,
    "explain": explain,
    "replaced message": replace_message,
}


@pytest.mark.parametrize("name", CHANGES)
def test_later_changes_take_effect_and_can_be_undone(name, x):
    stock, fast = twins(nn.SAGEConv(F, 4, aggr="max"))
    before = fast(x, edges())
    undo_steps = [CHANGES[name](layer) for layer in (stock, fast)]
    assert not torch.allclose(fast(x, edges()), before)
    is_stock = name != "replaced message"
    # Where nothing is taken over, even tied maxima share their gradient as in PyG.
    assert_same(
        stock, fast, x.round() if is_stock else x, edges(), tolerance=1e-12 * (not is_stock)
    )
    assert statuses(fast) == ["stock" if is_stock else "aggregation"]
    for undo in undo_steps:
        undo()
    assert_same(stock, fast, x, edges())
    assert statuses(fast) == ["fused"]


def test_a_patched_class_is_not_fused(monkeypatch, x):
    stock, _ = twins(nn.SAGEConv(F, 4))
    monkeypatch.setattr(nn.SAGEConv, "message", lambda self, x_j: x_j.sin())
    fast = accelerate(copy.deepcopy(stock))
    assert_same(stock, fast, x, edges())
    assert statuses(fast) == ["aggregation"]


@pytest.mark.full
def test_an_accelerated_gcn_learns_cora():
    path = Path(os.environ.get("SEGFOLD_DATA", "")) / "cora.npz"
    if not path.exists():
        pytest.skip("SEGFOLD_DATA does not name a folder with cora.npz")
    data = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    parts = (data["x_indptr"], data["x_indices"], data["x_values"].float())
    features = torch.sparse_csr_tensor(*parts, data["x_shape"].tolist()).to_dense()
    features = functional.normalize(features, p=1)
    stored = features.nonzero(as_tuple=True)
    edge_index, classes = data["edge_index"].long(), data["y"].long()

    def accuracy(seed):
        torch.manual_seed(seed)
        model = accelerate(nn.GCN(features.shape[1], 16, 2, 7, dropout=0.5))
        first, second = (layer.parameters() for layer in model.convs)
        groups = [{"params": first, "weight_decay": 5e-4}, {"params": second}]
        optimizer, dropped = torch.optim.Adam(groups, lr=0.01), features.clone()
        for _ in range(200):
            optimizer.zero_grad()
            dropped[stored] = functional.dropout(features[stored])  # zeros need no random numbers
            scores = model(dropped, edge_index)[data["train_mask"]]
            functional.cross_entropy(scores, classes[data["train_mask"]]).backward()
            optimizer.step()
        assert statuses(model) == ["fused"] * 2
        is_right = model.eval()(features, edge_index).argmax(dim=1) == classes
        return is_right[data["test_mask"]].float().mean().item()

    mean = np.mean([accuracy(seed) for seed in range(10)])
    print(f"mean test accuracy: {mean:.2%}")
    assert mean >= 0.81
