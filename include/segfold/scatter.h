/// Operators on an index in any order.
#pragma once

#include <cstdint>
#include <optional>

#include "segfold/context.h"
#include "segfold/reduction.h"

namespace segfold {

/// The axis along which an index runs, and the number of groups: by default its maximum plus one.
struct ScatterAxis {
  int64_t dim = 0;
  std::optional<int64_t> dim_size = {};
};

/// Reduces the elements of `src` that share an entry of `index`.
Reduced scatter_reduce(const TensorView& src, const TensorView& index,
                       const ReduceOptions& options = {}, const ScatterAxis& axis = {},
                       const std::optional<TensorView>& initial = {}, const Context& context = {});

/// The softmax of the elements of `src` that share an entry of `index`, or its logarithm.
Tensor scatter_softmax(const TensorView& src, const TensorView& index, const ScatterAxis& axis = {},
                       bool log = false, const Context& context = {});

/// `src[index]`.
Tensor gather(const TensorView& src, const TensorView& index, const Context& context = {});

/// `out[s] = reduce(weight[e] * src[index[e]] for e in segment s)`. `weight` is `[E]`, or `[E, H]`
/// for a `src` of `[N, H, ...]`.
Reduced gather_reduce(const TensorView& src, const TensorView& index, const TensorView& indptr,
                      const ReduceOptions& options = {},
                      const std::optional<TensorView>& weight = {}, const Context& context = {});

}  // namespace segfold
