#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "segfold/context.h"
#include "segfold/reduction.h"

namespace segfold {

/// Reduces over `axes`: all of them if absent, and none if empty.
Reduced axis_reduce(const TensorView& x, const std::optional<std::vector<int64_t>>& axes = {},
                    const ReduceOptions& options = {}, bool keep_dims = false,
                    const Context& context = {});

}  // namespace segfold
