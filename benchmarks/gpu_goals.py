"""The goals on an H100 that several suites share."""

from benchmarks.case import Goal, Metric
from benchmarks.workloads import Workload


def at_copy_bandwidth(work: str) -> Goal:
    return Goal(f"{work}: share of copy bandwidth", 0.85, None, Metric.BANDWIDTH)


def awkward(work: str) -> Goal:
    return Goal(f"{work}: skewed, narrow, with arg or with backward", 2)


def for_reduction(work: str, load: Workload, return_arg: bool, backward: bool) -> Goal:
    is_plain = load.is_wide and not (load.graph.has_hub or return_arg or backward)
    return at_copy_bandwidth(f"wide {work}") if is_plain else awkward(work)
