"""The scatter functions: reductions by an index in any order."""

from torch import Tensor

from segfold.torch_scatter._indexed import extreme_by_index, mean_by_index, reduce_by_index


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduces the elements of `src` along `dim` that share an entry of `index`.

    Args:
        src: The values.
        index: Each element's group. It is broadcast to `src` as by `utils.broadcast`.
        dim: The axis.
        out: Takes part in the reduction, gets the result, and sets the number of groups.
        dim_size: The number of groups without `out`; by default `index.max() + 1`.
        reduce: sum (or add), mul, mean, min or max. An empty group gives 1 for mul, else 0.

    >>> import torch
    >>> scatter(torch.tensor([1, 2, 4]), torch.tensor([2, 0, 2]), out=torch.tensor([10, 20, 30]))
    tensor([12, 20, 35])
    """
    if reduce == "mean":
        return scatter_mean(src, index, dim, out, dim_size)
    if reduce not in ["sum", "add", "mul", "min", "max"]:
        raise ValueError(
            f"scatter: reduce must be sum, add, mul, mean, min or max, but is '{reduce}'"
        )
    name = "sum" if reduce == "add" else "prod" if reduce == "mul" else reduce
    return reduce_by_index(src, index, dim, out, dim_size, name)


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The sum of each group, as for `scatter`. It also takes bool and complex values."""
    return reduce_by_index(src, index, dim, out, dim_size, "sum")


def scatter_add(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Another name for `scatter_sum`."""
    return reduce_by_index(src, index, dim, out, dim_size, "sum")


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The product of each group, as for `scatter`."""
    return reduce_by_index(src, index, dim, out, dim_size, "prod")


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The mean of each group, floored for integers. With `out` it is `(out + sum) / count`."""
    return mean_by_index(src, index, dim, out, dim_size, "floor")


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Each group's minimum and its position, which is `src.size(dim)` if no element gave it."""
    return extreme_by_index(src, index, dim, out, dim_size, "min")


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Each group's maximum and its position, which is `src.size(dim)` if no element gave it."""
    return extreme_by_index(src, index, dim, out, dim_size, "max")
