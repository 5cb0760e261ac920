"""Turns a pure operator and its peers into a contest, forward or with backward."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.arrays import normal, to_numpy
from benchmarks.case import BACKWARD, NUMPY, TORCH, Call, Contender, Contest, Goal, Tidy

Operator = Callable[..., Any]

_UPSTREAM_SEED = 99


@dataclass(frozen=True)
class Peer:
    """A function of the contest's values. Whatever else it needs is made beforehand, untimed."""

    name: str
    operator: Operator
    tidy: Tidy | None = None
    takes_numpy: bool = False


def contest(
    values: Sequence[Tensor],
    bind: Callable[..., Operator],
    structure: Sequence[Tensor],
    peers: Mapping[Goal, Sequence[Peer]],
    *,
    backward: bool = False,
    reference: Peer | None = None,
    has_ties: bool = False,
    streams: bool = False,
) -> Contest:
    """Times `bind(*structure)(*values)` on torch and on NumPy against `peer(*values)`.

    With `backward`, each call also takes the gradient for every one of `values`. The first peer is
    the default `reference`. `streams` says that the forward pass reads each input once.
    """
    numpy_applies = not backward and not values[0].is_cuda
    on_torch = _with_backward if backward else partial

    def enter(peer: Peer, inputs: Sequence[Tensor] = values) -> Contender:
        if peer.takes_numpy:
            call = partial(peer.operator, *map(to_numpy, inputs))
            return Contender(peer.name, lambda: call, peer.tidy)
        return Contender(peer.name, lambda: on_torch(peer.operator, *inputs), peer.tidy)

    def on_numpy() -> Call:
        return partial(bind(*map(to_numpy, structure)), *map(to_numpy, values))

    ours = [Contender(BACKWARD if backward else TORCH, lambda: on_torch(bind(*structure), *values))]
    if numpy_applies:
        ours.append(Contender(NUMPY, on_numpy))

    # Peers that accumulate in 16 bits are too far off to be a reference as they are.
    is_half = values[0].is_floating_point() and values[0].element_size() == 2
    first_peer = reference or next(peer for group in peers.values() for peer in group)
    if is_half:
        reference = first_peer
    exact_values = [value.float() for value in values] if is_half else values

    return Contest(
        ours,
        {
            goal: [enter(peer) for peer in group if numpy_applies or not peer.takes_numpy]
            for goal, group in peers.items()
        },
        reference=enter(reference, exact_values) if reference else None,
        arbiter=lambda: enter(
            first_peer, [x.double() if x.is_floating_point() else x for x in values]
        ),
        has_ties=has_ties and backward,
        bytes_read=sum(x.nbytes for x in (*values, *structure)) if streams and not backward else 0,
    )


def _with_backward(operator: Operator, *values: Tensor) -> Call:
    leaves = [value.detach().requires_grad_() for value in values]
    upstream: Tensor | None = None

    def call() -> tuple[Any, ...]:
        nonlocal upstream
        result = operator(*leaves)
        output = result if isinstance(result, Tensor) else result[0]
        if upstream is None:
            upstream = normal(
                *output.shape, device=output.device.type, dtype=output.dtype, seed=_UPSTREAM_SEED
            )
        return result, torch.autograd.grad(output, leaves, upstream)

    return call
