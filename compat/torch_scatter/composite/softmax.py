"""The softmax of groups."""

from segfold.torch_scatter import scatter_log_softmax, scatter_softmax

__all__ = ["scatter_log_softmax", "scatter_softmax"]
