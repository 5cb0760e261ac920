"""The hardware that a run is on, and its memory's limit."""

import platform
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from benchmarks.case import Call
from benchmarks.settings import Settings
from benchmarks.timing import Timer

DEFAULT_CACHE_BYTES = 32 << 20


@dataclass(frozen=True)
class Machine:
    name: str
    # Bytes per second: read on a CPU; read plus written, by a copy, on a GPU.
    bandwidth: float
    beyond_cache_bytes: int


def survey(settings: Settings) -> Machine:
    name = torch.cuda.get_device_name() if settings.on_gpu else _processor_name()
    return Machine(name, _bandwidth(settings), beyond_cache_bytes(settings))


def beyond_cache_bytes(settings: Settings) -> int:
    """The input size from which the cache is of little help. Tiny runs pretend it is small."""
    if settings.size == "tiny":
        return 1 << 16
    if settings.on_gpu:
        return 4 * int(torch.cuda.get_device_properties().L2_cache_size)
    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    sizes = [1024 * int(file.read_text().strip().removesuffix("K")) for file in files]
    return 4 * max(sizes, default=DEFAULT_CACHE_BYTES)


def _bandwidth(settings: Settings) -> float:
    source = torch.ones(beyond_cache_bytes(settings), device=settings.device)
    probes: list[Call]
    if settings.on_gpu:
        moved, probes = 2 * source.nbytes, [partial(torch.empty_like(source).copy_, source)]
    else:
        # Which of these comes closest to the limit depends on the processor.
        rows = source.view(-1, 4096)
        dot, matvec = partial(torch.dot, *source.chunk(2)), partial(torch.mv, rows, rows[0])
        moved, probes = source.nbytes, [source.sum, dot, matvec]
    timers = [Timer(probe, settings.on_gpu) for probe in probes]
    for timer in timers * settings.pick(tiny=1, quick=6, full=12):
        timer.time_batch(0.002)
    return moved / min(timer.seconds for timer in timers)


def _processor_name() -> str:
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return match[1] if match else platform.machine()
