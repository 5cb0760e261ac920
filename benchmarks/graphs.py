"""The graphs that cases run on: read from a folder, or generated on the device."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.arrays import seeded

# The node of rank r is drawn with probability r ** -SKEW, so degrees follow a power law with
# exponent 1 + 1 / SKEW = 2.4, as in social and web graphs.
SKEW = 0.7


@dataclass
class Edges:
    """An int64 edge list, sources then targets."""

    num_nodes: int
    edge_index: Tensor

    @property
    def sources(self) -> Tensor:
        return self.edge_index[0]

    @property
    def targets(self) -> Tensor:
        return self.edge_index[1]

    @cached_property
    def degree(self) -> Tensor:
        return torch.bincount(self.targets, minlength=self.num_nodes)

    @cached_property
    def indptr(self) -> Tensor:
        """Delimits each target's edges in `by_target`."""
        return torch.nn.functional.pad(self.degree.cumsum(0), (1, 0))

    @cached_property
    def by_target(self) -> "Edges":
        return Edges(self.num_nodes, self.edge_index[:, self.targets.argsort(stable=True)])

    @cached_property
    def reversed(self) -> "Edges":
        return Edges(self.num_nodes, self.edge_index.flip(0))


@dataclass
class GraphSource:
    """A graph that is made when a case first needs it, and then kept."""

    name: str
    num_edges: int
    device: str
    make: Callable[[], Edges]
    has_hub: bool = False

    @cached_property
    def edges(self) -> Edges:
        return self.make()


@cache
def power_law(num_edges: int, device: str, mean_degree: int = 16) -> GraphSource:
    make = partial(_draw_power_law, num_edges, num_edges // mean_degree, device)
    return GraphSource(f"powerlaw_{_abbreviate(num_edges)}", num_edges, device, make)


@cache
def hub(num_edges: int, device: str) -> GraphSource:
    """A power-law graph in which one more node is the target of half the edges."""

    def make() -> Edges:
        edges = _draw_power_law(num_edges, num_edges // 16, device)
        redirected = torch.randperm(num_edges, device=device, generator=seeded(device, 1))
        edges.targets[redirected[: num_edges // 2]] = edges.num_nodes // 3
        return edges

    return GraphSource(f"hub_{_abbreviate(num_edges)}", num_edges, device, make, has_hub=True)


@cache
def from_folder(folder: Path) -> list[GraphSource]:
    """Every .npz file that holds `edge_index` and `num_nodes`."""
    sources = []
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as file:
            if {"edge_index", "num_nodes"} <= set(file):
                edge_index = torch.from_numpy(file["edge_index"]).long().contiguous()
                make = partial(Edges, int(file["num_nodes"]), edge_index)
                sources.append(GraphSource(path.stem, edge_index.shape[1], "cpu", make))
    return sources


def _draw_power_law(num_edges: int, num_nodes: int, device: str) -> Edges:
    generator = seeded(device)
    uniform = torch.rand(2, num_edges, device=device, generator=generator)
    ranks = uniform.pow_(1 / (1 - SKEW)).mul_(num_nodes).long().clamp_(max=num_nodes - 1)
    # Without this the busy nodes would be neighbours in memory, which flatters every cache.
    node_of_rank = torch.randperm(num_nodes, device=device, generator=generator)
    return Edges(num_nodes, node_of_rank[ranks])


def _abbreviate(count: int) -> str:
    for unit, suffix in ((10**6, "M"), (10**3, "k")):
        if count >= unit:
            return f"{count / unit:.3g}{suffix}"
    return str(count)
