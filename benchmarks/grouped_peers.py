"""The peers for reducing rows by a sorted or unsorted index, each in its best form."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from benchmarks import optional
from benchmarks.arrays import to_tensors
from benchmarks.case import Outputs, Tidy
from benchmarks.graphs import Edges
from benchmarks.pure import Operator, Peer

EXTREMES = ("max", "min")
_SCATTER_REDUCTIONS = {"max": ("amax", -math.inf), "min": ("amin", math.inf), "prod": ("prod", 1)}


def segment_peers(edges: Edges, reduce: str, return_arg: bool = False) -> list[Peer]:
    """For sum, mean, min and max over `edges.indptr`."""
    peers = []
    if torch_scatter := optional.load("torch_scatter"):
        name = f"segment_{reduce}_csr"
        csr = partial(getattr(torch_scatter, name), indptr=edges.indptr)
        drops_arg = reduce in EXTREMES and not return_arg
        peers.append(Peer(f"torch_scatter.{name}", (lambda x: csr(x)[0]) if drops_arg else csr))
    if return_arg:
        return peers or [composed(edges.by_target, reduce)]
    native = partial(torch.segment_reduce, reduce=reduce, offsets=edges.indptr, unsafe=True)
    peers.append(Peer("torch.segment_reduce", native, fill_empty(edges)))
    # On a GPU, atomics often beat one thread per segment.
    if edges.indptr.is_cuda:
        return [*scatter_peers(edges.by_target, reduce), *peers]
    return [*peers, _reduceat(edges, reduce)]


def scatter_peers(edges: Edges, reduce: str, return_arg: bool = False) -> list[Peer]:
    """For any reduction, by `edges.targets`."""
    if return_arg or reduce in ("logsumexp", "std"):
        return [_torch_scatter(edges, reduce) or composed(edges, reduce)]
    if reduce == "var":
        return [composed(edges, reduce)]
    if reduce == "prod":
        return [Peer("scatter_reduce_", partial(_scatter_reduce, edges, reduce))]
    if reduce in EXTREMES:
        return [Peer("scatter_reduce_", partial(_scatter_reduce, edges, reduce), fill_empty(edges))]

    def scatter_add(src: Tensor) -> Tensor:
        return _output(edges, src).scatter_add_(0, _expand(edges.targets, src), src)

    def mean(add: Operator, src: Tensor) -> Tensor:
        count = torch.bincount(edges.targets, minlength=edges.num_nodes).clamp_(min=1)
        return torch.div(add(src), _column(count, src))

    adders: dict[str, Operator] = {"index_add_": partial(_sum, edges), "scatter_add_": scatter_add}
    return [
        Peer(name, partial(mean, add) if reduce == "mean" else add) for name, add in adders.items()
    ]


def bincount(edges: Edges, reduce: str) -> Peer:
    """For a sum or mean at width 1."""
    count = partial(np.bincount, edges.targets.numpy(), minlength=edges.num_nodes)

    def run(src: NDArray[Any]) -> NDArray[Any]:
        total = count(weights=src)
        return total / np.maximum(count(), 1) if reduce == "mean" else total

    return Peer("np.bincount", run, takes_numpy=True)


def embedding_bag(index: Tensor, indptr: Tensor, mode: str, weight: Tensor | None = None) -> Peer:
    bag = partial(
        torch.nn.functional.embedding_bag,
        index.int(),
        offsets=indptr.int(),
        mode=mode,
        per_sample_weights=weight,
        include_last_offset=True,
    )
    return Peer("embedding_bag", lambda x: bag(x) if x.ndim > 1 else bag(x[:, None]).squeeze(1))


def composed(edges: Edges, reduce: str) -> Peer:
    """What torch has no operator for: min or max with arg, logsumexp, softmax, var and std."""
    index = edges.targets

    def extreme_with_arg(src: Tensor) -> tuple[Tensor, Tensor]:
        values = _scatter_reduce(edges, reduce, src)
        positions = _column(torch.arange(len(src), device=src.device), src)
        candidates = torch.where(src == values[index], positions, len(src))
        arg = torch.full_like(values, len(src), dtype=torch.int64)
        return values, arg.scatter_reduce_(0, _expand(index, src), candidates, "amin")

    def logsumexp(src: Tensor) -> Tensor:
        shift = _scatter_reduce(edges, "max", src.detach())
        return _sum(edges, (src - shift[index]).exp()).log() + shift

    def softmax(src: Tensor) -> Tensor:
        powers = (src - _scatter_reduce(edges, "max", src.detach())[index]).exp()
        return powers / _sum(edges, powers)[index]

    def var(src: Tensor) -> Tensor:
        count = _column(edges.degree, src)
        deviation = src - (_sum(edges, src) / count.clamp(min=1))[index]
        return _sum(edges, deviation.square()) / (count - 1).clamp(min=1)

    if reduce in EXTREMES:
        return Peer("torch, composed", extreme_with_arg, fill_empty(edges))
    if reduce == "std":
        return Peer("torch, composed", lambda src: var(src).sqrt(), _nan_to_zero)
    return Peer("torch, composed", {"logsumexp": logsumexp, "softmax": softmax, "var": var}[reduce])


def fill_empty(edges: Edges, value: float = 0) -> Tidy:
    """Gives the groups without elements the value that segfold gives them."""

    def tidy(result: Any) -> Outputs:
        values, *others = to_tensors(result)
        return values.masked_fill(_column(edges.degree == 0, values), value), *others

    return tidy


def _torch_scatter(edges: Edges, reduce: str) -> Peer | None:
    if not (torch_scatter := optional.load("torch_scatter")):
        return None
    function = getattr(torch_scatter, f"scatter_{reduce}")
    return Peer(
        f"torch_scatter.scatter_{reduce}",
        partial(function, index=edges.targets, dim=0, dim_size=edges.num_nodes),
        {"logsumexp": fill_empty(edges, -math.inf), "std": _nan_to_zero}.get(reduce),
    )


def _reduceat(edges: Edges, reduce: str) -> Peer:
    # reduceat mishandles empty segments, so it is spared them.
    occupied = edges.degree > 0
    starts, counts = edges.indptr[:-1][occupied].numpy(), edges.degree[occupied].float().numpy()
    ufunc: np.ufunc = {"max": np.maximum, "min": np.minimum}.get(reduce, np.add)

    def run(src: NDArray[Any]) -> NDArray[Any]:
        reduced: NDArray[Any] = ufunc.reduceat(src, starts)
        return (reduced.T / counts).T if reduce == "mean" else reduced

    def restore_empty(result: NDArray[Any]) -> Tensor:
        (values,) = to_tensors(result)
        return _output(edges, values).index_put_((occupied,), values)

    return Peer("np.reduceat", run, restore_empty, takes_numpy=True)


def _sum(edges: Edges, src: Tensor) -> Tensor:
    return _output(edges, src).index_add_(0, edges.targets, src)


def _scatter_reduce(edges: Edges, reduce: str, src: Tensor) -> Tensor:
    # Starting from the identity saves the extra pass of include_self=False.
    name, identity = _SCATTER_REDUCTIONS[reduce]
    return _output(edges, src, identity).scatter_reduce_(0, _expand(edges.targets, src), src, name)


def _nan_to_zero(result: Any) -> Outputs:
    """The square root's gradient is NaN for a group without spread."""
    return tuple(output.nan_to_num(0) for output in to_tensors(result))


def _output(edges: Edges, like: Tensor, value: float = 0) -> Tensor:
    return like.new_full((edges.num_nodes, *like.shape[1:]), value)


def _column(per_row: Tensor, like: Tensor) -> Tensor:
    return per_row[:, None] if like.ndim > 1 else per_row


def _expand(per_row: Tensor, like: Tensor) -> Tensor:
    return _column(per_row, like).expand_as(like)
