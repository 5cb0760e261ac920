"""One module per suite. Every module in this folder is found by itself.

A suite defines `cpu_cases(settings)`, `cuda_cases(settings)` or both, which yield `Case`s.
Each case builds a `Contest`: with `pure.contest` for a pure operator, or from `Contender`s for one
that works in place or needs its own set-up. `optional` imports a peer that may be absent.
"""

import importlib
import pkgutil
from collections.abc import Iterator

from benchmarks.case import Case
from benchmarks.settings import Settings


def cases(settings: Settings) -> Iterator[Case]:
    """Every case for the run's device, with its suite's name in front of its own."""
    for module in pkgutil.iter_modules(__path__):
        suite = importlib.import_module(f"{__name__}.{module.name}")
        if suite_cases := getattr(suite, f"{settings.device}_cases", None):
            for case in suite_cases(settings):
                yield Case(f"{module.name}/{case.name}", case.build)
