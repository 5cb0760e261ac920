/// Exact, stable selection. NaN is the greatest value, and equal values come in ascending position.
#pragma once

#include <cstdint>
#include <optional>

#include "segfold/context.h"

namespace segfold {

struct TopkOptions {
  int64_t dim = -1;
  /// If false, selects the smallest values.
  bool largest = true;
  /// If false, the same elements come in some repeatable order.
  bool sorted = true;
};

struct Selected {
  Tensor values;
  Tensor indices;
};

/// The `k` best values along one axis, and their positions on it.
Selected topk(const TensorView& x, int64_t k, const TopkOptions& options = {},
              const Context& context = {});

struct SegmentTopkOptions {
  bool largest = true;
  /// The result's length, if it is not to be read from the data. Entries beyond the last segment
  /// hold the value 0, and the length of `src` as their index.
  std::optional<int64_t> size;
};

struct SelectedSegments {
  Tensor values;
  /// Positions in `src`.
  Tensor indices;
  /// Delimits `values` and `indices`.
  Tensor indptr;
};

/// The `k` best values of each segment of a 1-D `src`, sorted. A short segment gives all it has.
SelectedSegments segment_topk(const TensorView& src, const TensorView& indptr, int64_t k,
                              const SegmentTopkOptions& options = {}, const Context& context = {});

/// The same with one `k` for each segment.
SelectedSegments segment_topk(const TensorView& src, const TensorView& indptr, const TensorView& k,
                              const SegmentTopkOptions& options = {}, const Context& context = {});

}  // namespace segfold
