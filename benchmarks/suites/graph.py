"""Building a `Graph`, its attention step, and its peak memory, against torch and PyG."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

import segfold as sf
from benchmarks import graphs, optional, pure, workloads
from benchmarks.arrays import normal, to_numpy
from benchmarks.case import NUMPY, TORCH, Case, Contender, Contest, Goal, Metric
from benchmarks.graphs import Edges, GraphSource
from benchmarks.grouped_peers import scatter_peers
from benchmarks.pure import Peer
from benchmarks.settings import Settings
from benchmarks.workloads import passes

BUILD = Goal("building a Graph against sorting the edges", 5)
ATTEND = Goal("Graph.attend against PyG's operators", 5)
GAT_LAYER = Goal("GAT layer against PyG", 3)
# In these cases a single edges-by-features array would be 12x or more.
MEMORY = Goal("peak memory over nodes x features + edges x heads", 8, 8, Metric.MEMORY)

NEGATIVE_SLOPE = 0.2
PYG = "torch_geometric"


def cpu_cases(settings: Settings) -> Iterator[Case]:
    max_elements = settings.pick(tiny=10**6, quick=32 * 10**6, full=70 * 10**6)
    for graph in workloads.cpu_graphs(settings):
        yield Case(f"build/{graph.name}", partial(_build, graph))
        for heads, channels in [(1, 7), (8, 8), (4, 64)]:
            if graph.num_edges * heads * channels <= max_elements:
                attend = partial(_attend, graph, heads, channels, ATTEND)
                yield from passes(f"attend/{graph.name}/{heads}x{channels}", attend, True)
    yield from _memory_cases(settings, settings.pick(tiny=1_000, quick=250_000, full=500_000))


def cuda_cases(settings: Settings) -> Iterator[Case]:
    num_edges = settings.pick(tiny=1_000, quick=4 * 10**6, full=4 * 10**6)
    for graph, heads, channels in [
        (graphs.power_law(num_edges, settings.device), 8, 8),
        (graphs.power_law(num_edges, settings.device), 4, 64),
        (graphs.hub(num_edges // 2, settings.device), 8, 8),
    ]:
        name = f"gat_layer/{graph.name}/{heads}x{channels}/backward"
        yield Case(name, partial(_gat_layer, graph, heads, channels))
    yield from _memory_cases(settings, num_edges)


def _memory_cases(settings: Settings, num_edges: int) -> Iterator[Case]:
    for degree in (16, 128):
        graph = graphs.power_law(num_edges, settings.device, degree)
        for work in ("sum", "max", "attend"):
            yield Case(f"memory/{work}/{graph.name}/degree{degree}", partial(_memory, graph, work))


def _build(graph: GraphSource) -> Contest:
    edges = graph.edges
    ids = torch.arange(edges.num_nodes, dtype=torch.float32)

    def build(edge_index: Any) -> Any:
        return sf.Graph(edge_index, edges.num_nodes)

    def sort(targets: Tensor) -> tuple[Tensor, Tensor]:
        order = targets.argsort(stable=True)
        degree = torch.bincount(targets, minlength=edges.num_nodes)
        return edges.sources[order], torch.nn.functional.pad(degree.cumsum(0), (1, 0))

    # A graph shows its grouping only through use, so compare each target's sum of source ids.
    def sum_by_sort(grouping: tuple[Tensor, Tensor]) -> Tensor:
        return torch.segment_reduce(ids[grouping[0]], "sum", offsets=grouping[1])

    def ours(mode: str, convert: Any) -> Contender:
        call = partial(build, convert(edges.edge_index))
        return Contender(mode, lambda: call, lambda built: built.aggregate(convert(ids)))

    def peer(name: str, call: Any) -> Contender:
        return Contender(name, lambda: call, sum_by_sort)

    return Contest(
        [ours(TORCH, lambda tensor: tensor), ours(NUMPY, to_numpy)],
        {
            BUILD: [
                peer("torch.sort", partial(sort, edges.targets)),
                peer("torch.sort as int32", lambda: sort(edges.targets.int())),
            ]
        },
    )


def _attend(graph: GraphSource, heads: int, channels: int, goal: Goal, backward: bool) -> Contest:
    edges = graph.edges
    random = partial(normal, edges.num_nodes, heads, device=graph.device)
    return pure.contest(
        [random(seed=1), random(seed=2), random(channels)],
        lambda edge_index: sf.Graph(edge_index, edges.num_nodes).attend,
        [edges.edge_index],
        {goal: [Peer("PyG", partial(_attend_in_pyg, optional.require(PYG), edges))]},
        backward=backward,
    )


def _attend_in_pyg(
    pyg: Any, edges: Edges, source_score: Tensor, target_score: Tensor, x: Tensor
) -> Any:
    sources, targets = edges.sources, edges.targets
    scores = source_score.index_select(0, sources) + target_score.index_select(0, targets)
    scores = torch.nn.functional.leaky_relu(scores, NEGATIVE_SLOPE)
    weights = pyg.utils.softmax(scores, targets, num_nodes=edges.num_nodes)
    messages = weights.unsqueeze(-1) * x.index_select(0, sources)
    return pyg.utils.scatter(messages, targets, 0, edges.num_nodes)


def _gat_layer(graph: GraphSource, heads: int, channels: int) -> Contest:
    edges, features = graph.edges, 64
    torch.manual_seed(0)
    layer = (
        optional.require(PYG)
        .nn.GATConv(features, channels, heads, add_self_loops=False)
        .to(graph.device)
    )
    names, parameters = zip(*layer.named_parameters(), strict=True)

    def in_pyg(x: Tensor, *values: Tensor) -> Any:
        state = dict(zip(names, values, strict=True))
        return torch.func.functional_call(layer, state, (x, edges.edge_index))

    def in_segfold(built: Any, x: Tensor, *values: Tensor) -> Any:
        state = dict(zip(names, values, strict=True))
        hidden = torch.nn.functional.linear(x, state["lin.weight"]).view(-1, heads, channels)
        scores = [(hidden * state[name]).sum(-1) for name in ("att_src", "att_dst")]
        return built.attend(*scores, hidden).flatten(1) + state["bias"]

    return pure.contest(
        [normal(edges.num_nodes, features, device=graph.device), *parameters],
        lambda edge_index: partial(in_segfold, sf.Graph(edge_index, edges.num_nodes)),
        [edges.edge_index],
        {GAT_LAYER: [Peer("PyG GATConv", in_pyg)]},
        backward=True,
        # Among millions of scores, rounding may put one on the other side of the leaky ReLU's kink.
        has_ties=True,
    )


def _memory(graph: GraphSource, work: str) -> Contest:
    edges, features = graph.edges, 128
    heads = 2 if work == "attend" else 1
    if work == "attend":
        contest = _attend(graph, heads, features // heads, MEMORY, backward=True)
    else:
        scatter = scatter_peers(edges, work)[0]
        peer = replace(
            scatter, operator=lambda x: scatter.operator(x.index_select(0, edges.sources))
        )
        contest = pure.contest(
            [normal(edges.num_nodes, features, device=graph.device)],
            lambda index: partial(sf.Graph(index, edges.num_nodes).aggregate, reduce=work),
            [edges.edge_index],
            {MEMORY: [peer]},
            backward=True,
            has_ties=work == "max",
        )
    return replace(contest, memory_unit=4 * (edges.num_nodes * features + graph.num_edges * heads))
