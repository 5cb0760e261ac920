"""Broadcasting of an index."""

from segfold.torch_scatter.utils import broadcast

__all__ = ["broadcast"]
