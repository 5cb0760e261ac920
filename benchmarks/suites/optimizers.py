"""Sparse updates against TensorFlow and `torch.optim`; embedding bags against torch and FBGEMM."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import torch
from torch import Tensor

import segfold as sf
import segfold.torch_ops  # or the first timed call would import it
from benchmarks import optional
from benchmarks.batches import Lookups, lookups
from benchmarks.case import NUMPY, TORCH, Call, Case, Contender, Contest, Goal
from benchmarks.settings import Settings

FTRL = Goal("sparse FTRL, against TensorFlow", 10)
FTRL_ON_GPU = Goal("sparse FTRL, against torch's operators", 5)
STEP = Goal("sparse Adagrad and Adam step", 5)
BAG = Goal("embedding bag training step, against torch", 4)
FUSED_BAG = Goal("embedding bag training step, against FBGEMM's fused table", 1)

LR, L1, L2, LR_POWER = 0.05, 0.01, 0.01, -0.5
BAG_LENGTH = 20


def cpu_cases(settings: Settings) -> Iterator[Case]:
    for load in lookups(settings):
        yield Case(f"ftrl/{load}", partial(_ftrl, load, settings.threads))
    yield from _steps(settings)
    for load in lookups(settings):
        yield Case(f"bag/{load}", partial(_bag, load))


def cuda_cases(settings: Settings) -> Iterator[Case]:
    for load in lookups(settings):
        yield Case(f"ftrl/{load}", partial(_ftrl_on_gpu, load))
    yield from _steps(settings)


def _steps(settings: Settings) -> Iterator[Case]:
    for name in ("Adagrad", "SparseAdam"):
        for load in lookups(settings):
            yield Case(f"{name}/{load}", partial(_step, name, load))


def _contender(name: str, load: Lookups, prepare: Callable[..., Call], *args: Any) -> Contender:
    """The call returns its weights, of which the first batch's rows are checked."""

    def touched_rows(weights: Any) -> Any:
        ids = load.batches()[0][0].unique()
        return weights[ids] if isinstance(weights, Tensor) else np.asarray(weights)[ids.numpy()]

    return Contender(name, partial(prepare, load, *args), touched_rows)


def _ftrl(load: Lookups, threads: int) -> Contest:
    tensorflow = optional.require("tensorflow")
    with suppress(RuntimeError):  # it has started, with the same setting
        tensorflow.config.threading.set_intra_op_parallelism_threads(threads)
    ours = [
        _contender(TORCH, load, _our_ftrl, "in_order", lambda tensor: tensor),
        _contender(NUMPY, load, _our_ftrl, "in_order", Tensor.numpy),
    ]
    peer = _contender("ResourceSparseApplyFtrl", load, _tensorflow_ftrl, tensorflow)
    # TensorFlow's difference of powers cancels, which shows in the weights of the hottest ids.
    return Contest(ours, {FTRL: [peer]}, has_ties=True)


def _ftrl_on_gpu(load: Lookups) -> Contest:
    ours = _contender(TORCH, load, _our_ftrl, "sum", lambda tensor: tensor)
    return Contest([ours], {FTRL_ON_GPU: [_contender("torch, composed", load, _torch_ftrl)]})


def _our_ftrl(load: Lookups, duplicates: Any, convert: Callable[[Tensor], Any]) -> Call:
    var, accum, linear = (convert(load.table()) for _ in range(3))
    batches = cycle([(convert(ids), convert(grad)) for ids, grad in load.batches()])

    def call() -> Any:
        ids, grad = next(batches)
        sf.sparse_apply_ftrl(
            var, accum, linear, grad, ids, LR, L1, L2, LR_POWER, duplicates=duplicates
        )
        return var

    return call


def _tensorflow_ftrl(load: Lookups, tf: Any) -> Call:
    var, accum, linear = (tf.Variable(tf.fill((load.rows, load.width), 0.1)) for _ in range(3))
    scalars = {"lr": LR, "l1": L1, "l2": L2, "lr_power": LR_POWER}
    apply = partial(
        tf.raw_ops.ResourceSparseApplyFtrl,
        var=var.handle,
        accum=accum.handle,
        linear=linear.handle,
        **{name: tf.constant(value) for name, value in scalars.items()},
    )
    batches = cycle([[tf.constant(part.numpy()) for part in batch] for batch in load.batches()])

    def call() -> Any:
        ids, grad = next(batches)
        apply(grad=grad, indices=ids)
        return var

    return call


def _torch_ftrl(load: Lookups) -> Call:
    var, accum, linear = (load.table() for _ in range(3))
    grads = cycle([_sparse(load, *batch) for batch in load.batches()])

    def call() -> Tensor:
        grad = next(grads).coalesce()
        ids, g = grad.indices()[0], grad.values()
        old = accum[ids]
        new = old.addcmul(g, g)
        root = new.sqrt()
        total = linear[ids].add_(g).addcmul_(root - old.sqrt_(), var[ids], value=-1 / LR)
        accum[ids], linear[ids] = new, total
        var[ids] = total.clamp(-L1, L1).sub_(total).div_(root.div_(LR).add_(2 * L2))
        return var

    return call


def _sparse(load: Lookups, ids: Tensor, grad: Tensor) -> Tensor:
    """Uncoalesced, as `nn.Embedding(sparse=True)` gives it."""
    return torch.sparse_coo_tensor(ids[None], grad, (load.rows, load.width), check_invariants=False)


def _step(name: str, load: Lookups) -> Contest:
    ours = _contender(TORCH, load, _optimizer_step, getattr(sf.optim, name))
    peer = _contender(f"torch.optim.{name}", load, _optimizer_step, getattr(torch.optim, name))
    # A first step has the sign of the summed gradient, which rounding decides where that is near 0.
    return Contest([ours], {STEP: [peer]}, has_ties=True)


def _optimizer_step(load: Lookups, make: Callable[..., torch.optim.Optimizer]) -> Call:
    weight = load.table().requires_grad_()
    optimizer = make([weight], lr=LR)
    # A step without rows, so that no timed call has to create the state.
    weight.grad = _sparse(load, *(part[:0] for part in load.batches()[0]))
    optimizer.step()
    grads = cycle([_sparse(load, *batch) for batch in load.batches()])

    def call() -> Tensor:
        weight.grad = next(grads)
        optimizer.step()
        return weight

    return call


def _bag(load: Lookups) -> Contest:
    peers = {BAG: [_contender("torch.nn and torch.optim", load, _bag_step, torch)]}
    # FBGEMM takes only widths that are multiples of 4.
    if load.width % 4 == 0 and optional.load("fbgemm_gpu"):
        peers[FUSED_BAG] = [_contender("FBGEMM", load, _fused_bag_step)]
    return Contest([_contender(TORCH, load, _bag_step, sf)], peers, has_ties=True)


def _bags(load: Lookups) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Ids, their offsets, and the gradient of the bags."""
    offsets = torch.tensor([*range(0, load.batch, BAG_LENGTH), load.batch], device=load.device)
    return cycle([(ids, offsets, grad[: len(offsets) - 1]) for ids, grad in load.batches()])


def _bag_step(load: Lookups, library: Any) -> Call:
    bag = library.nn.EmbeddingBag.from_pretrained(
        load.table(), freeze=False, mode="sum", sparse=True, include_last_offset=True
    )
    optimizer = library.optim.Adagrad(bag.parameters(), lr=LR)
    bags = _bags(load)

    def call() -> Any:
        ids, offsets, grad = next(bags)
        bag(ids, offsets).backward(grad)
        optimizer.step()
        optimizer.zero_grad()
        return bag.weight

    return call


def _fused_bag_step(load: Lookups) -> Call:
    fbgemm = optional.require("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    bag = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [(load.rows, load.width, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)],
        optimizer=fbgemm.OptimType.EXACT_ADAGRAD,
        learning_rate=LR,
        eps=1e-10,
    )
    weight = bag.split_embedding_weights()[0].fill_(0.1)
    bags = _bags(load)

    def call() -> Any:
        ids, offsets, grad = next(bags)
        bag(ids, offsets).backward(grad)
        return weight

    return call
