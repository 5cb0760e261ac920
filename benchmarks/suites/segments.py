"""`segment_reduce` against torch, torch_scatter, NumPy, FBGEMM and the memory's limit."""

from collections.abc import Iterator
from functools import partial

import torch

import segfold as sf
from benchmarks import gpu_goals, graphs, machine, pure, workloads
from benchmarks.case import Case, Contest, Goal, Metric
from benchmarks.grouped_peers import EXTREMES, embedding_bag, scatter_peers, segment_peers
from benchmarks.pure import Peer
from benchmarks.settings import Settings
from benchmarks.workloads import Workload, take_turns

EXTREME = Goal("segment max, min", 12)
EXTREME_WITH_ARG = Goal("segment max, min with arg", 12)
SUM = Goal("segment sum, mean", 6)
SUM_AGAINST_BAG = Goal("segment sum, mean against embedding_bag", 2)
BANDWIDTH = Goal(
    "wide segments beyond the cache: share of read bandwidth", 0.85, None, Metric.BANDWIDTH
)


def cpu_cases(settings: Settings) -> Iterator[Case]:
    for turn, load in enumerate(workloads.on_cpu(settings)):
        extreme, total = take_turns(turn, EXTREMES), take_turns(turn, ["sum", "mean"])
        yield from load.cases(extreme, _against_peers, extreme, False)
        yield from load.cases(f"arg{extreme}", _against_peers, extreme, True)
        yield from load.cases(total, _against_peers, total, False)
    yield from _beyond_the_cache(settings)


def cuda_cases(settings: Settings) -> Iterator[Case]:
    for load in workloads.on_cuda(settings):
        yield from load.cases("sum", _on_gpu, "sum", False)
        yield from load.cases("max", _on_gpu, "max", False)
        yield from load.cases("argmax", _on_gpu, "max", True)


def _beyond_the_cache(settings: Settings) -> Iterator[Case]:
    rows = 2 * machine.beyond_cache_bytes(settings) // (64 * 4)
    every_reduction = ["sum", "mean", "prod", "min", "max", "argmax", "var", "std", "logsumexp"]
    for load, labels in [
        (Workload(graphs.power_law(rows, "cpu"), 64), every_reduction),
        (Workload(graphs.hub(rows, "cpu"), 64), ["sum", "max"]),
        (Workload(graphs.power_law(rows * 64 // 100, "cpu"), 100), ["sum", "max"]),
        (Workload(graphs.power_law(rows // 4, "cpu"), 256), ["sum", "max"]),
        (Workload(graphs.power_law(rows // 2, "cpu"), 256, torch.bfloat16), ["sum", "max"]),
    ]:
        for label in labels:
            reduce = label.removeprefix("arg")
            yield from load.cases(f"bandwidth/{label}", _against_memory, reduce, reduce != label)


def _against_peers(load: Workload, reduce: str, return_arg: bool, backward: bool) -> Contest:
    peers = segment_peers(load.edges, reduce, return_arg)
    if reduce in EXTREMES:
        goals = {EXTREME_WITH_ARG if return_arg else EXTREME: peers}
    else:
        bag = embedding_bag(torch.arange(load.graph.num_edges), load.edges.indptr, reduce)
        goals = {SUM: peers, SUM_AGAINST_BAG: [bag]}
    if load.is_wide:
        goals[BANDWIDTH] = []
    return _contest(load, reduce, return_arg, backward, goals)


def _against_memory(load: Workload, reduce: str, return_arg: bool, backward: bool) -> Contest:
    reference = scatter_peers(load.edges.by_target, reduce, return_arg)[0]
    return _contest(load, reduce, return_arg, backward, {BANDWIDTH: []}, reference)


def _on_gpu(load: Workload, reduce: str, return_arg: bool, backward: bool) -> Contest:
    goal = gpu_goals.for_reduction("segment reduce", load, return_arg, backward)
    peers = segment_peers(load.edges, reduce, return_arg)
    return _contest(load, reduce, return_arg, backward, {goal: peers})


def _contest(
    load: Workload,
    reduce: str,
    return_arg: bool,
    backward: bool,
    peers: dict[Goal, list[Peer]],
    reference: Peer | None = None,
) -> Contest:
    operator = partial(sf.segment_reduce, reduce=reduce, return_arg=return_arg)
    return pure.contest(
        [load.per_edge()],
        lambda indptr: partial(operator, indptr=indptr),
        [load.edges.indptr],
        peers,
        backward=backward,
        reference=reference,
        has_ties=reduce in EXTREMES,
        streams=True,
    )
