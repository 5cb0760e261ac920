"""Times calls: briefly, in turns, and no longer than it takes to find the fastest."""

import gc
import math
from collections.abc import Callable, Sequence
from itertools import repeat
from time import perf_counter
from typing import Any

import torch

from benchmarks.case import Call
from benchmarks.settings import Settings

ROUNDS = 4
# A peer this many times slower than the fastest of its group cannot catch up.
HOPELESS = 2.0
# Warming up cannot explain a first call this long, once the peer's code is loaded.
LONG_CALL_SECONDS = 0.05


class Timer:
    """The best time per call, over batches of calls."""

    def __init__(self, call: Call, on_gpu: bool, *, code_is_loaded: bool = False) -> None:
        self.call = call
        self.seconds = math.inf
        self.total_seconds = 0.0
        self.batches = 0
        self._clock = _gpu_seconds if on_gpu else _cpu_seconds
        self._code_is_loaded = code_is_loaded

    @property
    def is_settled(self) -> bool:
        return self.batches > 1 or (self._code_is_loaded and self.seconds > LONG_CALL_SECONDS)

    def first_result(self) -> Any:
        results = []
        self._time(lambda: results.append(self.call()), 1)
        return results.pop()

    def time_batch(self, seconds: float) -> None:
        self._time(self.call, max(1, round(seconds / self.seconds)))

    def _time(self, call: Call, count: int) -> None:
        def batch() -> None:
            for _ in repeat(None, count):
                call()

        gc.disable()
        try:
            elapsed = self._clock(batch)
        finally:
            gc.enable()
        self.seconds = min(self.seconds, max(elapsed / count, 1e-9))
        self.total_seconds += elapsed
        self.batches += 1


def race(groups: Sequence[Sequence[Timer]], settings: Settings) -> None:
    """Repeats timers that have made their first call. Only the fastest of each group matters.

    They take turns, so that a disturbance does not fall on one of them alone.
    """
    batch_seconds = settings.pick(tiny=0.0, quick=0.002, full=0.005)
    budget_seconds = settings.pick(tiny=0.0, quick=0.08, full=0.2)
    for _ in range(ROUNDS):
        for group in groups:
            for timer in sorted(group, key=lambda timer: timer.seconds):
                fastest = min(rival.seconds for rival in group)
                is_hopeless = timer.is_settled and timer.seconds > HOPELESS * fastest
                is_spent = timer.batches > 1 and timer.total_seconds > budget_seconds
                if not is_hopeless and not is_spent:
                    timer.time_batch(batch_seconds)


def _cpu_seconds(batch: Callable[[], None]) -> float:
    start = perf_counter()
    batch()
    return perf_counter() - start


def _gpu_seconds(batch: Callable[[], None]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    start.record()
    batch()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000
