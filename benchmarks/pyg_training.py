"""Ordinary PyG training loops, in each of the set-ups that the pyg suite compares."""

import multiprocessing
import os
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import graphs, optional
from benchmarks.arrays import normal

HIDDEN = 64
HEADS = 8
GRAPHS_PER_BATCH = 32


@dataclass(frozen=True)
class Task:
    model: str
    # An .npz file, or the number of edges of a generated graph.
    source: Path | int
    device: str
    threads: int


@dataclass(frozen=True)
class Setup:
    accelerated: bool = False
    # GCNConv's own option, which keeps the normalised graph.
    cached: bool = False
    csr: bool = False
    compiled: bool = False
    # Whether every epoch gets a new tensor of edges, and so must prepare the graph again.
    fresh_edges: bool = False


@dataclass(frozen=True)
class Batch:
    x: Tensor
    edge_index: Tensor
    y: Tensor
    # For node classes, the nodes to train on; for graph classes, each node's graph.
    train_nodes: Tensor | None = None
    graph_of_node: Tensor | None = None


class Network(nn.Module):
    """Two layers for node classes; three, a sum and a linear layer for graph classes."""

    def __init__(self, kind: str, sample: Batch, classes: int, cached: bool) -> None:
        super().__init__()
        layer = partial(_layer, kind, cached=cached)
        self.pool = optional.require("torch_geometric").nn.global_add_pool
        self.layers = nn.ModuleList([layer(sample.x.shape[1], HIDDEN)])
        if sample.graph_of_node is None:
            self.last = layer(HIDDEN, classes)
        else:
            self.layers.extend(layer(HIDDEN, HIDDEN) for _ in range(2))
            self.last = nn.Linear(HIDDEN, classes)

    def forward(self, x: Tensor, edge_index: Tensor, graph_of_node: Tensor | None) -> Any:
        for layer in self.layers:
            x = layer(x, edge_index).relu()
        if graph_of_node is None:
            return self.last(functional.dropout(x, 0.5, self.training), edge_index)
        return self.last(functional.dropout(self.pool(x, graph_of_node), 0.5, self.training))


def _layer(kind: str, inputs: int, outputs: int, cached: bool) -> Any:
    layers = optional.require("torch_geometric").nn
    match kind:
        case "gcn":
            return layers.GCNConv(inputs, outputs, cached=cached)
        case "sage_max":
            return layers.SAGEConv(inputs, outputs, aggr="max")
        case "gin":
            return layers.GINConv(layers.MLP([inputs, outputs, outputs]))
        case _:
            heads = HEADS if outputs == HIDDEN else 1
            return layers.GATConv(inputs, outputs // heads, heads)


def start(task: Task, setup: Setup) -> Callable[[], Tensor]:
    """A call that trains for an epoch. It returns the untrained model's scores, to be checked."""
    batches = _load(task.source, task.device)
    torch.manual_seed(0)
    classes = 1 + max(int(batch.y.max()) for batch in batches)
    model: Any = Network(task.model, batches[0], classes, setup.cached).to(task.device)
    if setup.accelerated:
        optional.require("segfold.pyg").accelerate(model)
    adjacencies = [_csr(batch) if setup.csr else batch.edge_index for batch in batches]
    with torch.no_grad():
        scores: Tensor = model.eval()(batches[0].x, adjacencies[0], batches[0].graph_of_node)
    optimizer = torch.optim.Adam(model.train().parameters(), lr=0.01)
    if setup.compiled:
        torch.compiler.reset()
        model = torch.compile(model)

    def epoch() -> Tensor:
        for batch, adjacency in zip(batches, adjacencies, strict=True):
            optimizer.zero_grad()
            edges = adjacency.view_as(adjacency) if setup.fresh_edges else adjacency
            out, y = model(batch.x, edges, batch.graph_of_node), batch.y
            if batch.train_nodes is not None:
                out, y = out[batch.train_nodes], y[batch.train_nodes]
            functional.cross_entropy(out, y).backward()
            optimizer.step()
        return scores

    epoch()  # so that no timing includes compilation or the optimizer's allocations
    return epoch


def start_without_huge_pages(task: Task, setup: Setup) -> Callable[[], Any]:
    """`start` in a process with torch's default allocator, which this one cannot go back to."""
    _worker().submit(_start_here, task, setup).result()
    return lambda: torch.from_numpy(_worker().submit(_run_here, setup).result())


@cache
def _worker() -> ProcessPoolExecutor:
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, spawn, os.unsetenv, ("THP_MEM_ALLOC_ENABLE",))


_started: dict[Setup, Callable[[], Tensor]] = {}


def _start_here(task: Task, setup: Setup) -> None:
    warnings.filterwarnings("ignore", message="Sparse CSR tensor support")
    torch.set_num_threads(task.threads)
    _started[setup] = start(task, setup)


def _run_here(setup: Setup) -> Any:
    return _started[setup]()[:100].numpy()


def _csr(batch: Batch) -> Tensor:
    shape = (len(batch.x),) * 2
    ones = batch.x.new_ones(batch.edge_index.shape[1])
    return torch.sparse_coo_tensor(batch.edge_index.flip(0), ones, shape).to_sparse_csr()


@lru_cache(1)
def _load(source: Path | int, device: str) -> list[Batch]:
    if isinstance(source, int):
        return [_generate(source, device)]
    with np.load(source) as file:
        data = {name: torch.from_numpy(array).to(device) for name, array in file.items()}
    edge_index, y = data["edge_index"].long().contiguous(), data["y"].long()
    if "ptr" in data:
        x = functional.one_hot(data["node_label"].long()).float()
        return _collate(x, edge_index, y, data["ptr"].long())
    if "x" not in data:
        parts = (data["x_indptr"], data["x_indices"], data["x_values"].float())
        data["x"] = torch.sparse_csr_tensor(*parts, data["x_shape"].tolist()).to_dense()
    return [Batch(data["x"].float(), edge_index, y, data["train_mask"].nonzero().view(-1))]


def _generate(num_edges: int, device: str) -> Batch:
    edges = graphs.power_law(num_edges, device).edges
    # A sparse matrix has no repeated edges, and PyG treats its self-loops differently.
    keys = (edges.sources * edges.num_nodes + edges.targets)[
        edges.sources != edges.targets
    ].unique()
    edge_index = torch.stack([keys // edges.num_nodes, keys % edges.num_nodes])
    nodes = torch.arange(edges.num_nodes, device=device)
    return Batch(normal(edges.num_nodes, 100, device=device), edge_index, nodes % 10, nodes[::2])


def _collate(x: Tensor, edge_index: Tensor, y: Tensor, ptr: Tensor) -> list[Batch]:
    """Every fourth batch of graphs, in file order. Edges are sorted by source."""
    batches = []
    for first in range(0, len(y), 4 * GRAPHS_PER_BATCH):
        bounds = ptr[first : first + GRAPHS_PER_BATCH + 1]
        begin, end = torch.searchsorted(edge_index[0], bounds[[0, -1]])
        batches.append(
            Batch(
                x[bounds[0] : bounds[-1]],
                edge_index[:, begin:end] - bounds[0],
                y[first : first + GRAPHS_PER_BATCH],
                graph_of_node=torch.repeat_interleave(bounds.diff()),
            )
        )
    return batches
