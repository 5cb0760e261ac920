/// Operators on segments: segment `s` is `indptr[s]:indptr[s + 1]` along axis `indptr.rank() - 1`.
#pragma once

#include <cstdint>
#include <optional>

#include "segfold/context.h"
#include "segfold/reduction.h"

namespace segfold {

/// Reduces each segment. `initial` has the result's shape, and takes part as a first element.
Reduced segment_reduce(const TensorView& src, const TensorView& indptr,
                       const ReduceOptions& options = {},
                       const std::optional<TensorView>& initial = {}, const Context& context = {});

/// The maximum of each segment and of `optional_out`, or else the lowest finite value if empty.
Tensor segment_max_csr(const TensorView& src, const TensorView& indptr,
                       const std::optional<TensorView>& optional_out = {},
                       const Context& context = {});

/// Repeats row `s` over segment `s`, with 0 elsewhere. `size` defaults to the end of `indptr`.
Tensor segment_expand(const TensorView& src, const TensorView& indptr,
                      std::optional<int64_t> size = {}, const Context& context = {});

/// The softmax of each segment, or its logarithm.
Tensor segment_softmax(const TensorView& src, const TensorView& indptr, bool log = false,
                       const Context& context = {});

/// The running sum of `lengths` along the last axis, starting with 0.
Tensor indptr_from_lengths(const TensorView& lengths, const Context& context = {});

/// Each segment's number, repeated by its length.
Tensor index_from_indptr(const TensorView& indptr, const Context& context = {});

struct Grouped {
  Tensor indptr;
  Tensor permutation;
};

/// Groups the positions of a 1-D index by their entries, keeping the order within each group.
Grouped group(const TensorView& index, std::optional<int64_t> dim_size = {},
              const Context& context = {});

}  // namespace segfold
