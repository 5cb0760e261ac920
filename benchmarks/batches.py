"""Batches of ids for embedding tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

import torch
from torch import Tensor

from benchmarks.arrays import normal, seeded
from benchmarks.settings import Settings

# Calls take turns on batches with this many ids in all, so that the cache does not hold their rows.
POOL = 1_000_000
MOST_BATCHES = 200


@dataclass(frozen=True)
class Lookups:
    """A table's shape, and how batches draw its rows."""

    rows: int
    width: int
    batch: int
    skewed: bool
    device: str

    def __str__(self) -> str:
        return f"{self.rows}x{self.width}/{self.batch}_{'zipf' if self.skewed else 'uniform'}"

    def table(self, value: float = 0.1) -> Tensor:
        return torch.full((self.rows, self.width), value, device=self.device)

    def batches(self) -> list[tuple[Tensor, Tensor]]:
        """Each one's ids, and a gradient row for each id."""
        count = max(1, min(POOL // self.batch, MOST_BATCHES, self.rows // self.batch))
        ids = _ids(self.rows, self.skewed, self.device)[: count * self.batch]
        grads = normal(len(ids), self.width, device=self.device)
        return list(zip(ids.split(self.batch), grads.split(self.batch), strict=True))


def lookups(settings: Settings) -> Iterator[Lookups]:
    """The quick run alternates between the two distributions, and the full one takes both."""
    tables = settings.pick(
        tiny=[(500, 1), (300, 8)],
        quick=[(10_000_000, 1), (2_000_000, 16), (1_000_000, 64)],
        full=[(10_000_000, 1), (10_000_000, 8), (3_000_000, 20), (2_000_000, 64), (1_000_000, 128)],
    )
    sizes = settings.pick(tiny=[64], quick=[1000, 32_000, POOL], full=[1000, 32_000, POOL])
    for turn, ((rows, width), batch) in enumerate(product(tables, sizes)):
        for skewed in [False, True] if settings.size == "full" else [turn % 2 == 1]:
            yield Lookups(rows, width, batch, skewed, settings.device)


@cache
def _ids(rows: int, skewed: bool, device: str) -> Tensor:
    uniform = torch.rand(POOL, device=device, dtype=torch.float64, generator=seeded(device))
    if not skewed:
        return (uniform * rows).long()
    # Zipf's law: rank r has a probability of about 1 / r. Hot ids lie apart, as hashed ones do.
    return (rows**uniform).long() * 2_654_435_761 % rows
