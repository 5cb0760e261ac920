"""Selection of the largest or smallest elements."""

from typing import Any

from segfold._dispatch import call


def topk(x: Any, k: int, dim: int = -1, *, largest: bool = True, sorted: bool = True) -> Any:
    return call("topk", x, k, dim, largest, sorted)


def segment_topk(src: Any, indptr: Any, k: Any, *, largest: bool = True) -> Any:
    return call("segment_topk", src, indptr, k, largest)
