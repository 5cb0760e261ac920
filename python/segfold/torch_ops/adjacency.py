"""The sparse matrix behind `gather_reduce` and `Graph`, and the products in its gradients."""

import math
from typing import NamedTuple

from torch import Tensor

from segfold._dispatch import call
from segfold.torch_ops.groups import lined_up


def transpose(index: Tensor, indptr: Tensor, rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """The index and indptr of the transposed matrix, and where its elements are in this one."""
    segments = indptr.shape[0] - 1
    labels = call("label_elements", indptr, index.shape[0])
    # Elements outside all segments go to one more row, which is then left out.
    back_indptr, order = call("group", index.where(labels < segments, rows), rows + 1)
    back_index = call("gather", labels.clamp(max=segments - 1), order)
    return back_index, back_indptr[:-1], order


class Adjacency(NamedTuple):
    """Element `e` joins row `index[e]` of a table to a segment of `indptr`.

    Per-element arrays are in the order of the elements, or with `edges`, at `edges[e]`. The last
    three are the result of `transpose`, if it is at hand.
    """

    index: Tensor  # type: ignore[assignment]  # hides tuple.index
    indptr: Tensor
    edges: Tensor | None = None
    back_index: Tensor | None = None
    back_indptr: Tensor | None = None
    back_order: Tensor | None = None

    def with_transpose(self, rows: int) -> "Adjacency":
        if self.back_index is not None:
            return self
        return Adjacency(*self[:3], *transpose(self.index, self.indptr, rows))

    def to_segments(self, table: Tensor, weight: Tensor | None) -> Tensor:
        """For each segment, the weighted sum of its rows of `table`."""
        options = ("sum", weight, None, False, 1, self.edges, None)
        result: Tensor = call("aggregate", table, self.index, self.indptr, *options, *self[3:])
        return result

    def to_rows(self, per_segment: Tensor, weight: Tensor | None, rows: int) -> Tensor:
        """For each row of the table, the weighted sum of the segments that read it."""
        if self.indptr.shape[0] == 1:
            return per_segment.new_zeros((rows, *per_segment.shape[1:]))
        index, indptr, order = self.with_transpose(rows)[3:]
        assert index is not None
        assert indptr is not None
        if weight is not None and self.edges is not None:
            order = call("gather", self.edges, order)
        return Adjacency(index, indptr, order).to_segments(per_segment, weight)

    def dot(self, table: Tensor, per_segment: Tensor, kept_axes: int) -> Tensor:
        """Each element's two rows, multiplied and summed over all but the first `kept_axes`."""

        def by_head(x: Tensor) -> Tensor:
            return x.reshape(*x.shape[:kept_axes], math.prod(x.shape[kept_axes:]))

        arrays = (by_head(table), by_head(per_segment), self.index, self.indptr)
        result: Tensor = call("edge_dot", *arrays, True, self.edges, None, *self[3:])
        return result

    def by_element(self, per_edge: Tensor) -> Tensor:
        return per_edge if self.edges is None else call("gather", per_edge, self.edges)

    def by_edge(self, per_element: Tensor) -> Tensor:
        if self.edges is None:
            return per_element
        positions = lined_up(self.edges, per_element).expand(per_element.shape)
        result: Tensor = call("place", per_element, positions, per_element.shape[0], 0)
        return result
