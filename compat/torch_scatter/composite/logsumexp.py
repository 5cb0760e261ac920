"""The logsumexp of groups."""

from segfold.torch_scatter import scatter_logsumexp

__all__ = ["scatter_logsumexp"]
