"""The helper that programs import from `torch_scatter.utils`."""

from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """A view of `src` with the shape of `other`. A 1-D `src` runs along `dim`.

    >>> import torch
    >>> broadcast(torch.tensor([0, 1]), torch.empty(2, 3), 0)
    tensor([[0, 0, 0],
            [1, 1, 1]])
    """
    leading = (dim + other.dim() if dim < 0 else dim) if src.dim() == 1 else 0
    trailing = other.dim() - leading - src.dim()
    return src.view([1] * leading + list(src.shape) + [1] * trailing).expand_as(other)
