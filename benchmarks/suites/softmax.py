"""Softmax, logsumexp and std, over segments and by an unsorted index."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import segfold as sf
from benchmarks import optional, pure, workloads
from benchmarks.case import Case, Contest, Goal
from benchmarks.graphs import Edges
from benchmarks.grouped_peers import composed, scatter_peers
from benchmarks.pure import Operator, Peer
from benchmarks.settings import Settings
from benchmarks.workloads import Workload, take_turns

LAYOUTS = ("segment", "scatter")
STATISTICS = {"segment": ["logsumexp", "std"], "scatter": ["std", "logsumexp"]}


def cpu_cases(settings: Settings) -> Iterator[Case]:
    for turn, load in enumerate(workloads.on_cpu(settings, cost=2)):
        for layout in LAYOUTS:
            statistic = take_turns(turn, STATISTICS[layout])
            for work, row in (("softmax", "softmax"), (statistic, "logsumexp, std")):
                goal = Goal(f"{layout} {row}", 10)
                yield from load.cases(f"{layout}_{work}", _contest, goal, layout, work)


def cuda_cases(settings: Settings) -> Iterator[Case]:
    for load in workloads.on_cuda(settings):
        if load.width in (1, 8, 64):
            for layout in LAYOUTS:
                goal = Goal(f"{layout} softmax", 2)
                yield from load.cases(f"{layout}_softmax", _contest, goal, layout, "softmax")


def _contest(load: Workload, goal: Goal, layout: str, work: str, backward: bool) -> Contest:
    is_segment = layout == "segment"
    edges = load.edges.by_target if is_segment else load.edges

    def bind(groups: Any) -> Operator:
        if is_segment and work == "softmax":
            return partial(sf.segment_softmax, indptr=groups)
        if is_segment:
            return partial(sf.segment_reduce, indptr=groups, reduce=work)
        if work == "softmax":
            return partial(sf.scatter_softmax, index=groups, dim_size=edges.num_nodes)
        return partial(sf.scatter_reduce, index=groups, reduce=work, dim_size=edges.num_nodes)

    peers = _softmax_peers(edges, is_segment) if work == "softmax" else scatter_peers(edges, work)
    return pure.contest(
        [load.per_edge()],
        bind,
        [edges.indptr if is_segment else edges.targets],
        {goal: peers},
        backward=backward,
        has_ties=work == "std",  # the gradient of two nearly equal values is ill-conditioned
    )


def _softmax_peers(edges: Edges, is_segment: bool) -> list[Peer]:
    peers = []
    if pyg := optional.load("torch_geometric"):
        by_index = partial(pyg.utils.softmax, index=edges.targets, num_nodes=edges.num_nodes)
        peers.append(Peer("PyG softmax(index)", by_index))
        if is_segment:
            peers.append(Peer("PyG softmax(ptr)", partial(pyg.utils.softmax, ptr=edges.indptr)))
    if torch_scatter := optional.load("torch_scatter"):
        softmax = partial(
            torch_scatter.scatter_softmax, index=edges.targets, dim=0, dim_size=edges.num_nodes
        )
        peers.append(Peer("torch_scatter.scatter_softmax", softmax))
    return peers or [composed(edges, "softmax")]
