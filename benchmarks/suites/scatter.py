"""`scatter_reduce` on unsorted and sorted indices. The hub graphs give it a hot row."""

from collections.abc import Iterator
from functools import partial

import segfold as sf
from benchmarks import gpu_goals, pure, workloads
from benchmarks.case import Case, Contest, Goal
from benchmarks.grouped_peers import EXTREMES, bincount, scatter_peers
from benchmarks.settings import Settings
from benchmarks.workloads import Workload, take_turns

SUM = Goal("scatter sum, mean", 3)
EXTREME = Goal("scatter max, min", 4)
EXTREME_WITH_ARG = Goal("scatter max, min with arg", 10)


def cpu_cases(settings: Settings) -> Iterator[Case]:
    for turn, load in enumerate(workloads.on_cpu(settings)):
        total, extreme = take_turns(turn, ["sum", "mean"]), take_turns(turn, EXTREMES)
        yield from load.cases(total, _contest, SUM, total, False, False)
        yield from load.cases(extreme, _contest, EXTREME, extreme, False, False)
        yield from load.cases(f"arg{extreme}", _contest, EXTREME_WITH_ARG, extreme, True, False)
        if turn % 5 == 0:
            yield from load.cases("sorted/sum", _contest, SUM, "sum", False, True)
            yield from load.cases("sorted/max", _contest, EXTREME, "max", False, True)


def cuda_cases(settings: Settings) -> Iterator[Case]:
    goal = gpu_goals.awkward("scatter reduce")
    for load in workloads.on_cuda(settings):
        if not load.is_wide or load.graph.has_hub:
            yield from load.cases("sum", _contest, goal, "sum", False, False)
            yield from load.cases("argmax", _contest, goal, "max", True, False)


def _contest(
    load: Workload, goal: Goal, reduce: str, return_arg: bool, is_sorted: bool, backward: bool
) -> Contest:
    edges = load.edges.by_target if is_sorted else load.edges
    peers = scatter_peers(edges, reduce, return_arg)
    if goal is SUM and load.width == 1:
        peers.append(bincount(edges, reduce))
    operator = partial(
        sf.scatter_reduce, reduce=reduce, dim_size=edges.num_nodes, return_arg=return_arg
    )
    return pure.contest(
        [load.per_edge()],
        lambda index: partial(operator, index=index),
        [edges.targets],
        {goal: peers},
        backward=backward,
        has_ties=reduce in EXTREMES,
        streams=True,
    )
