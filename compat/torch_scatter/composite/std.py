"""The standard deviation of groups."""

from segfold.torch_scatter import scatter_std

__all__ = ["scatter_std"]
