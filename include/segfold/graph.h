#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "segfold/context.h"
#include "segfold/reduction.h"

namespace segfold {

/// Edges grouped by target, for message passing. Per-edge arguments and results are in the order of
/// `edge_index`, of which the graph keeps its own copy. Copies share their memory.
class Graph {
 public:
  /// `edge_index` is `[2, E]`: sources, then targets. Throws at once for a bad edge, on any device.
  Graph(const TensorView& edge_index, int64_t num_sources, int64_t num_targets,
        const Context& context = {});
  Graph(const TensorView& edge_index, int64_t num_nodes, const Context& context = {})
      : Graph(edge_index, num_nodes, num_nodes, context) {}

  int64_t num_sources() const { return num_sources_; }
  int64_t num_targets() const { return indptr_.shape[0] - 1; }
  int64_t num_edges() const { return edges_.shape[0]; }

  /// The graph with every edge reversed.
  Graph transposed(const Context& context = {}) const;

  /// For each target, reduces its sources' rows of `x`, times their edges' weights.
  Reduced aggregate(const TensorView& x, const ReduceOptions& options = {},
                    const std::optional<TensorView>& weight = {},
                    const Context& context = {}) const;

  /// For each edge, `a[source] . b[target]` over the last axis.
  Tensor edge_dot(const TensorView& a, const TensorView& b, const Context& context = {}) const;

  /// Normalises per-edge scores over each target's edges.
  Tensor softmax(const TensorView& scores, const Context& context = {}) const;

  /// GAT's attention step, for scores `[N, H]` and `x` of `[N, H, C]`.
  Tensor attend(const TensorView& source_score, const TensorView& target_score, const TensorView& x,
                double negative_slope = 0.2, const std::optional<TensorView>& edge_scale = {},
                const Context& context = {}) const;

 private:
  Graph(const std::vector<Tensor>& parts, int64_t num_sources);

  int64_t num_sources_;
  Tensor edge_index_;
  // By target: the edges' sources, each target's range of them, and their places in `edge_index_`.
  Tensor sources_;
  Tensor indptr_;
  Tensor edges_;
};

}  // namespace segfold
