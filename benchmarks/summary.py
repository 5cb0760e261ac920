"""Condenses the cases into one row per goal and mode."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks.case import Goal, Metric
from benchmarks.runner import Result


@dataclass(frozen=True)
class Row:
    goal: Goal
    mode: str
    cases: int
    geometric_mean: float
    worst: float
    worst_case: str
    met: bool


def summarise(results: Sequence[Result]) -> list[Row]:
    values: dict[Goal, dict[str, dict[str, float]]] = {}
    for result in results:
        for score in result.scores:
            values.setdefault(score.goal, {}).setdefault(score.mode, {})[result.name] = score.value
    return [
        _row(goal, mode, by_case)
        for goal, by_mode in values.items()
        for mode, by_case in by_mode.items()
    ]


def attainment(goal: Goal, value: float, bound: float) -> float:
    """1 where `value` just reaches `bound`, and more where it does better."""
    return value / bound if goal.metric.higher_is_better else bound / value


def format_score(goal: Goal, value: float) -> str:
    if goal.metric is Metric.BANDWIDTH:
        return f"{value:.0%}"
    return format_seconds(value) if goal.metric is Metric.LATENCY else f"{value:.3g}x"


def format_seconds(seconds: float) -> str:
    for unit, name in ((1e-6, "us"), (1e-3, "ms")):
        if seconds < 999.5 * unit:
            return f"{seconds / unit:.3g} {name}"
    return f"{seconds:.3g} s"


def _row(goal: Goal, mode: str, by_case: dict[str, float]) -> Row:
    mean = geometric_mean(by_case.values())
    worst_case = min(by_case, key=lambda name: attainment(goal, by_case[name], goal.target))
    worst = by_case[worst_case]
    met = attainment(goal, mean, goal.target) >= 1 and (
        goal.limit is None or attainment(goal, worst, goal.limit) >= 1
    )
    return Row(goal, mode, len(by_case), mean, worst, worst_case, met)
