// The rules that the collectives share with the registry.
#pragma once

#include <string_view>

#include "segfold/reduction.h"

namespace segfold {

// Throws a ValueError unless it is one that collectives take.
Reduction collective_reduction(std::string_view op, std::string_view name);

// Whether `reduction` takes values of `dtype`.
constexpr bool can_reduce(Dtype dtype, Reduction reduction) {
  return dtype != Dtype::kBool || reduction == Reduction::kMin || reduction == Reduction::kMax;
}

}  // namespace segfold
