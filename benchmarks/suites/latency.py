"""What a call costs when there is next to nothing to compute."""

from collections.abc import Iterator
from functools import partial

import torch

import segfold as sf
from benchmarks.arrays import normal, to_numpy
from benchmarks.case import NUMPY, TORCH, Case, Contender, Contest, Goal, Metric
from benchmarks.settings import Settings

PLAIN = Goal("a call on a tiny input", 3e-6, 3e-6, Metric.LATENCY)
RECORDING = Goal("a call on a tiny input, recording a gradient", 8e-6, 8e-6, Metric.LATENCY)


def cpu_cases(settings: Settings) -> Iterator[Case]:
    for reduce in ("sum", "max"):
        yield Case(f"segment_{reduce}/plain", partial(_tiny_call, reduce, False))
        yield Case(f"segment_{reduce}/recording", partial(_tiny_call, reduce, True))


def _tiny_call(reduce: str, recording: bool) -> Contest:
    src = normal(8, 4, device="cpu").clone().requires_grad_(recording)
    indptr = torch.tensor([0, 3, 4, 8])
    ours = [Contender(TORCH, lambda: partial(sf.segment_reduce, src, indptr, reduce))]
    if not recording:
        arrays = to_numpy(src), to_numpy(indptr)
        ours.append(Contender(NUMPY, lambda: partial(sf.segment_reduce, *arrays, reduce)))
    native = partial(torch.segment_reduce, src, reduce, offsets=indptr, unsafe=True)
    peers = [Contender("torch.segment_reduce", lambda: native)]
    return Contest(ours, {RECORDING if recording else PLAIN: peers})
