"""The vocabulary in which suites describe their work."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from torch import Tensor

Call = Callable[[], Any]
Outputs = tuple[Tensor, ...]
Tidy = Callable[[Any], Any]

# The modes in which segfold is called. Each has its own row in the report.
TORCH = "torch"
NUMPY = "NumPy"
BACKWARD = "torch, with backward"


class Metric(Enum):
    SPEEDUP = auto()  # the fastest peer's time over segfold's
    BANDWIDTH = auto()  # the share of the machine's, for inputs beyond the cache
    LATENCY = auto()  # seconds per call
    MEMORY = auto()  # peak bytes over `Contest.memory_unit`

    @property
    def higher_is_better(self) -> bool:
        return self in (Metric.SPEEDUP, Metric.BANDWIDTH)


@dataclass(frozen=True)
class Goal:
    """The geometric mean must reach `target`, and every single case `limit`."""

    work: str
    target: float
    limit: float | None = 0.9
    metric: Metric = Metric.SPEEDUP


@dataclass(frozen=True)
class Contender:
    """One way to do a case's work.

    `prepare` runs once, untimed, and returns the call to time. Only the first call's result is
    checked, so an in-place operator copies its tables in `prepare` and has the call return them.
    `tidy`, also untimed, converts that result to arrays that follow segfold's conventions.
    """

    name: str
    prepare: Callable[[], Call]
    tidy: Tidy | None = None


@dataclass(frozen=True)
class Contest:
    """segfold's contenders, named by mode, and the peers to beat for each goal."""

    ours: Sequence[Contender]
    peers: Mapping[Goal, Sequence[Contender]]
    # Gives the expected result. By default it is the first peer.
    reference: Contender | None = None
    # Settles a disagreement with the reference, whose own rounding may be at fault.
    arbiter: Callable[[], Contender] | None = None
    # True where a few elements may rightly differ, as in the gradient of a tied maximum.
    has_ties: bool = False
    # Set by work that streams its inputs once, to have its share of the bandwidth reported.
    bytes_read: int = 0
    memory_unit: int = 0


@dataclass(frozen=True)
class Case:
    """`build` runs only if the case is selected, so listing cases must cost nothing."""

    name: str
    build: Callable[[], Contest]
