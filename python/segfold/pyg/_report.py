"""What `report` returns."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Status: TypeAlias = Literal["fused", "aggregation", "top-k", "stock"]


@dataclass(frozen=True)
class LayerReport:
    """How one layer runs."""

    #: As in `named_modules`.
    name: str
    #: The name of its class.
    kind: str
    #: "fused": with no edges-by-features array. "aggregation": its own messages, gathered and
    #: reduced by segfold. "top-k": selects with `segment_topk`. "stock": as in PyG.
    status: Status
    #: Why it does no better, if it could.
    reason: str | None = None


@dataclass(frozen=True)
class Report:
    """The message-passing and top-k layers of a model. Print it to get a table."""

    layers: tuple[LayerReport, ...]

    def __str__(self) -> str:
        if not self.layers:
            return "Nothing to fuse: the model has no message-passing or top-k layer."
        rows = [(x.name or "(model)", x.kind, x.status, x.reason or "") for x in self.layers]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
