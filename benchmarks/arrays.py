"""Random inputs, and conversion between torch and NumPy without a copy."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from benchmarks.case import Outputs

_pools: dict[tuple[str, torch.dtype, int], Tensor] = {}


def seeded(device: str, seed: int = 0) -> torch.Generator:
    return torch.Generator(device).manual_seed(seed)


def normal(*shape: int, device: str, dtype: torch.dtype = torch.float32, seed: int = 0) -> Tensor:
    """Normal values. Cases share their memory, so clone them before writing."""
    count, key = math.prod(shape), (device, dtype, seed)
    if key not in _pools or len(_pools[key]) < count:
        capacity = 1 << (count - 1).bit_length()
        pool = torch.randn(capacity, device=device, generator=seeded(device, seed))
        _pools[key] = pool.to(dtype)
    return _pools[key][:count].view(shape)


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    if tensor.dtype != torch.bfloat16:
        return tensor.numpy()
    import ml_dtypes  # GPU runs do without it

    return np.asarray(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))


def to_tensors(result: Any) -> Outputs:
    """Flattens an array, or nested sequences of arrays, into a tuple of tensors."""
    if isinstance(result, tuple | list):
        return tuple(tensor for part in result for tensor in to_tensors(part))
    if isinstance(result, Tensor):
        return (result.detach(),)
    array = np.asarray(result)
    if array.dtype.name == "bfloat16":
        return (torch.from_numpy(array.view(np.int16)).view(torch.bfloat16),)
    return (torch.from_numpy(array),)
