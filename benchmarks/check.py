"""Compares a result with the reference's."""

import torch
from torch import Tensor

from benchmarks.case import Outputs

# Loose enough for the peers, which add long segments one element after another.
TOLERANCE = 1e-3
HALF_TOLERANCE = 1e-2
TIED_SHARE = 1e-4


def difference(actual: Outputs, expected: Outputs, has_ties: bool) -> str | None:
    """Says how the two disagree, if they do."""
    if len(actual) != len(expected):
        return f"gives {len(actual)} outputs, expected {len(expected)}"
    for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if got.shape != wanted.shape:
            return f"output {position} has shape {list(got.shape)}, expected {list(wanted.shape)}"
        allowed = 2 + TIED_SHARE * got.numel() if has_ties else 0
        wrong = _count_wrong(got.reshape(-1), wanted.reshape(-1))
        if wrong > allowed:
            return f"output {position} differs in {wrong} of {got.numel()} elements"
    return None


def _count_wrong(got: Tensor, wanted: Tensor) -> int:
    if got.dtype == wanted.dtype and torch.equal(got, wanted):
        return 0
    if not wanted.is_floating_point():
        return int((got != wanted).sum())
    tolerance = HALF_TOLERANCE if got.element_size() == 2 else TOLERANCE
    # A sum that cancels is only as exact as its terms, so allow for the typical magnitude too.
    sample = wanted[:: 1 + len(wanted) // 10_007].float()
    typical = float(sample.nan_to_num(0, 0, 0).abs().mean())
    # Pieces keep the temporaries in the cache.
    piece = 1 << (26 if got.is_cuda else 17)
    wrong = 0
    for a, b in zip(got.split(piece), wanted.split(piece), strict=True):
        a, b = a.float(), b.float()
        if not (a - b).abs_().max() <= tolerance * typical:
            wrong += int((~torch.isclose(a, b, tolerance, tolerance * typical)).sum())
    return wrong
