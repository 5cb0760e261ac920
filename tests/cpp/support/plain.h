// What references compute with, and how a result is compared with theirs.
#pragma once

#include <gtest/gtest.h>

#include <optional>

#include "support/arrays.h"

namespace segfold::test {

// A row-major array of unrounded numbers.
struct Plain {
  Plain(Dtype type, const Dims& sizes, Numbers elements);
  // All zeros.
  Plain(Dtype type, const Dims& sizes);
  // NOLINTNEXTLINE(google-explicit-constructor): references take the operators' own arguments.
  Plain(const TensorView& array);

  // Allows each finite value an error of `tolerance(dtype) * (floor + |value|)`.
  Plain roughly(Scalar floor = 0) const;

  Dtype dtype;
  Dims shape;
  Numbers values;
  // How far each result may be from its value before it is rounded to the dtype; none if empty.
  Numbers slack;
};

struct PlainReduced {
  Plain values;
  std::optional<Plain> arg;
};

// The relative error allowed to arithmetic on a floating dtype, which is done in 32 bits or more.
constexpr Scalar tolerance(Dtype dtype) { return dtype == kFloat64 ? 1e-12 : 4e-5; }

// Compares dtypes, shapes and values. NaN matches NaN, and -0.0 matches 0.0.
testing::AssertionResult matches(const TensorView& actual, const Plain& expected);
testing::AssertionResult matches(const Reduced& actual, const PlainReduced& expected);
// Compares values alone, in row-major order, after rounding them to the result's dtype.
testing::AssertionResult holds(const TensorView& actual, const Numbers& expected);

}  // namespace segfold::test
