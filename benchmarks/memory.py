"""Measures the most memory that a call holds at once."""

import ctypes
import re
from pathlib import Path

import torch

from benchmarks.case import Call


def peak_bytes(call: Call, on_gpu: bool) -> int:
    """Counts the result, but not what was held before the call."""
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    # Resident memory also covers scratch that bypasses torch's allocator. Freed pages that
    # malloc has kept would be reused unseen, so they go back to the kernel first.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _resident_high_water()
    call()
    return _resident_high_water() - before


def _resident_high_water() -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)
