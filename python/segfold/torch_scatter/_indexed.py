"""Reductions by an index: what the scatter, coo and composite functions are made of."""

import torch
from torch import Tensor

from segfold._dispatch import call
from segfold.torch_ops.rules import working
from segfold.torch_scatter._conventions import scattered, size_of_out, truncated
from segfold.torch_scatter._script import is_scripting, script_operator


@script_operator
def reduce_by_index(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, reduce: str
) -> Tensor:
    """Sum, prod, min, max or logsumexp. `out` takes part in its groups, and gets the result."""
    if is_scripting():
        return torch.ops.segfold_scatter.reduce_by_index(src, index, dim, out, dim_size, reduce)  # type: ignore[no-any-return]
    if out is None:
        return _reduce(src, index, reduce, dim, dim_size, None)
    dim_size = size_of_out("scatter", out, src, dim)
    # These gradients read the initial values, which the result is about to replace.
    initial = out.clone() if reduce in ("prod", "logsumexp") else out
    return out.copy_(_reduce(src, index, reduce, dim, dim_size, initial))


def _reduce(
    src: Tensor, index: Tensor, reduce: str, dim: int, dim_size: int | None, initial: Tensor | None
) -> Tensor:
    if reduce == "sum" and src.dtype == torch.bool:
        reduce = "max"
    elif reduce == "sum" and src.is_complex():
        pairs = torch.view_as_real(src.resolve_conj())
        initial = None if initial is None else torch.view_as_real(initial.resolve_conj())
        total = _reduce(pairs, index, reduce, dim - 1 if dim < 0 else dim, dim_size, initial)
        return torch.view_as_complex(total)
    fill = 0 if reduce == "logsumexp" and initial is None else None
    result: Tensor = call(
        "scatter_reduce", src, index, reduce, dim, dim_size, initial, fill, False, 1
    )
    return result


@script_operator
def extreme_by_index(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, reduce: str
) -> tuple[Tensor, Tensor]:
    """Min or max, with the arg."""
    if is_scripting():
        return torch.ops.segfold_scatter.extreme_by_index(src, index, dim, out, dim_size, reduce)  # type: ignore[no-any-return]
    if out is not None:
        dim_size = size_of_out("scatter", out, src, dim)
    values, arg = call("scatter_reduce", src, index, reduce, dim, dim_size, out, None, True, 1)
    return values if out is None else out.copy_(values), arg


@script_operator
def mean_by_index(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, rounding: str
) -> Tensor:
    """`(out + sum) / count`. `rounding` is "floor" or "trunc", for integers."""
    if is_scripting():
        return torch.ops.segfold_scatter.mean_by_index(src, index, dim, out, dim_size, rounding)  # type: ignore[no-any-return]
    if out is None:
        mean = _reduce(src, index, "mean", dim, dim_size, None)
        if rounding == "floor" or mean.is_floating_point():
            return mean
        return truncated(mean, src, scattered(src, index, dim, mean.shape[dim]))
    dim_size = size_of_out("scatter", out, src, dim)
    widened = working if src.is_floating_point() or src.is_complex() else Tensor.long
    total = _reduce(widened(src), index, "sum", dim, dim_size, widened(out))
    sizes = scattered(src, index, dim, dim_size).sizes(out).clamp(min=1)
    return out.copy_(total.div(sizes, rounding_mode=None if widened is working else rounding))
