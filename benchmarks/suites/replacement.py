"""`segfold.torch_scatter` against the operators under it, called directly."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from torch import Tensor

import segfold as sf
from benchmarks import graphs
from benchmarks.arrays import normal
from benchmarks.case import TORCH, Case, Contender, Contest, Goal
from benchmarks.graphs import GraphSource
from benchmarks.settings import Settings
from segfold import torch_scatter as ts

SAME_SPEED = Goal("segfold.torch_scatter against the operator under it", 0.95, 0.85)


def cpu_cases(settings: Settings) -> Iterator[Case]:
    sizes = settings.pick(tiny=[1_000], quick=[10_000, 250_000], full=[10_000, 1_000_000])
    for graph in (graphs.power_law(size, "cpu") for size in sizes):
        for width in (8, 64):
            for name in _NAMES:
                yield Case(f"{name}/{graph.name}/w{width}", partial(_contest, graph, width, name))


_NAMES = [
    "scatter",
    "scatter_sum_expanded_index",
    "scatter_mean",
    "scatter_max",
    "scatter_std",
    "scatter_softmax",
    "segment_coo",
    "segment_csr",
    "segment_max_csr",
    "gather_coo",
    "gather_csr",
]


def _contest(graph: GraphSource, width: int, name: str) -> Contest:
    edges = graph.edges.by_target if "coo" in name else graph.edges
    index, indptr, count = edges.targets, edges.indptr, edges.num_nodes
    src = normal(count if name.startswith("gather") else graph.num_edges, width, device="cpu")

    def by_index(function: Any, groups: Tensor = index) -> Any:
        return partial(function, src, groups, dim=0, dim_size=count)

    scatter = by_index(sf.scatter_reduce)
    segment = partial(sf.segment_reduce, src, indptr)
    ours, operator = {
        "scatter": (by_index(ts.scatter), scatter),
        "scatter_sum_expanded_index": (
            by_index(ts.scatter_sum, index.unsqueeze(1).expand(-1, width)),
            scatter,
        ),
        "scatter_mean": (by_index(ts.scatter_mean), partial(scatter, "mean")),
        "scatter_max": (by_index(ts.scatter_max), partial(scatter, "max", return_arg=True)),
        "scatter_std": (by_index(ts.scatter_std), partial(scatter, "std")),
        "scatter_softmax": (by_index(ts.scatter_softmax), by_index(sf.scatter_softmax)),
        "segment_coo": (partial(ts.segment_coo, src, index, dim_size=count), scatter),
        "segment_csr": (partial(ts.segment_csr, src, indptr), segment),
        "segment_max_csr": (
            partial(ts.segment_max_csr, src, indptr),
            partial(segment, "max", return_arg=True),
        ),
        "gather_coo": (partial(ts.gather_coo, src, index), partial(sf.gather, src, index)),
        "gather_csr": (
            partial(ts.gather_csr, src, indptr),
            partial(sf.segment_expand, src, indptr),
        ),
    }[name]
    peer = Contender("the operator", lambda: operator)
    return Contest([Contender(TORCH, lambda: ours)], {SAME_SPEED: [peer]})
