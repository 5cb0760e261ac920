"""The three ways in which torch takes a gradient rule, from the cheapest to the most general."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from segfold import _native
from segfold._registry import OPERATORS
from segfold.torch_ops.batching import call_batched
from segfold.torch_ops.rules import RULES, VALUE_POSITIONS, Gradients, unrequested_arg

_NONES = (None,) * max(len(op.parameters) for op in OPERATORS.values())


def padded(name: str, args: Sequence[Any]) -> tuple[Any, ...]:
    """`args` with None for the optional arrays at the end that were left out."""
    return (*args, *_NONES[len(args) : len(OPERATORS[name].parameters)])


def _save(
    name: str, ctx: Any, args: Sequence[Any], outputs: Sequence[Tensor], returned: int
) -> None:
    """Runs the rule. Only the first `returned` of the outputs are results of the autograd node."""
    if name not in RULES:
        ctx.backward_function = None
        return
    ctx.backward_function, saved = RULES[name](outputs, *args)
    ctx.save_for_backward(*saved)
    if returned > 1:
        ctx.set_materialize_grads(False)
        ctx.first_output = outputs[0].shape, outputs[0].dtype


def _gradients(name: str, ctx: Any, grads: Sequence[Any], needs: Sequence[bool]) -> Gradients:
    if ctx.backward_function is None:
        raise RuntimeError(f"{name} has no gradient")
    if grads[0] is None:
        others = [grad for grad in grads if grad is not None]
        if not others:
            return _NONES[: len(needs)]
        shape, dtype = ctx.first_output
        grads = (others[0].new_zeros(shape, dtype=dtype), *grads[1:])
    found = ctx.backward_function(grads, needs, *ctx.saved_tensors)
    return [grad if need else None for grad, need in zip((*found, *_NONES), needs, strict=False)]


def _argument_gradients(name: str, ctx: Any, grads: Sequence[Any]) -> tuple[Tensor | None, ...]:
    """One gradient for every argument, for the ways that pass all of them to autograd."""
    positions = VALUE_POSITIONS[name]
    needs = [ctx.needs_input_grad[position] for position in positions]
    found = dict(zip(positions, _gradients(name, ctx, grads, needs), strict=True))
    return tuple(found.get(position) for position in range(len(OPERATORS[name].parameters)))


def _function_named(name: str, *methods: Callable[..., Any]) -> Any:
    """An autograd function, whose name shows in `grad_fn` and in profiles."""
    members = {method.__name__: staticmethod(method) for method in methods}
    return type(name, (torch.autograd.Function,), members)


@functools.cache
def _eager_function(name: str) -> Any:
    """For plain tensors. Only the values pass through autograd, which keeps the call cheap."""

    def forward(ctx: Any, call: tuple[Any, ...], *_values: Tensor | None) -> Any:
        args, pending, flag = call
        outputs = pending.run(flag)
        returned = len(outputs) if flag < 0 else 1
        _save(name, ctx, args, outputs, returned)
        return outputs[0] if returned == 1 else tuple(outputs)

    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *_gradients(name, ctx, grads, ctx.needs_input_grad[1:])

    # `Function.apply` only looks for transforms, of which there are none here, and then calls this.
    return super(torch.autograd.Function, _function_named(name, forward, backward)).apply


def record(name: str, args: tuple[Any, ...], pending: _native.Pending) -> Any:
    call = (args, pending, unrequested_arg(name, args))
    return _eager_function(name)(call, *map(args.__getitem__, VALUE_POSITIONS[name]))


def register_gradient(name: str, library: torch.library.Library) -> None:
    """For the torch operator, which compilation and export record."""

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        _save(name, ctx, inputs, output, len(output))

    def backward(ctx: Any, grads: Sequence[Any]) -> tuple[Tensor | None, ...]:
        return _argument_gradients(name, ctx, grads)

    torch.library.register_autograd(
        f"segfold::{name}", backward, setup_context=setup_context, lib=library
    )


@functools.cache
def transformable_function(name: str) -> Any:
    """For `torch.func`, which takes neither of the other ways."""

    def forward(*args: Any) -> tuple[Tensor, ...]:
        return tuple(getattr(torch.ops.segfold, name).default(*args))

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        _save(name, ctx, inputs, output, len(output))

    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return _argument_gradients(name, ctx, grads)

    def vmap(info: Any, in_dims: Sequence[Any], *args: Any) -> Any:
        return call_batched(name, info.batch_size, in_dims, args)

    return _function_named(name, forward, setup_context, backward, vmap).apply
