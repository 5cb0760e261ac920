#include "support/plain.h"

#include <cmath>
#include <utility>

#include "core/message.h"

namespace segfold::test {
namespace {

bool is_within(Dtype dtype, Scalar actual, Scalar expected, Scalar slack) {
  if (actual == expected) return true;
  if (!is_floating(dtype)) return false;
  if (!std::isfinite(expected)) return std::isnan(expected) && std::isnan(actual);
  return rounded(dtype, expected - slack) <= actual && actual <= rounded(dtype, expected + slack);
}

Dims position_of(int64_t flat, Dims shape) {
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    flat /= std::exchange(shape[axis], flat % shape[axis]);
  }
  return shape;
}

}  // namespace

Plain::Plain(Dtype type, const Dims& sizes, Numbers elements)
    : dtype(type), shape(sizes), values(std::move(elements)) {
  require_count(shape, std::ssize(values));
}

Plain::Plain(Dtype type, const Dims& sizes) : Plain(type, sizes, Numbers(product(sizes))) {}

Plain::Plain(const TensorView& array) : Plain(array.dtype, array.shape, numbers(array)) {}

Plain Plain::roughly(Scalar floor) const {
  Plain result = *this;
  result.slack = values;
  for (Scalar& each : result.slack) each = tolerance(dtype) * (floor + std::abs(each));
  return result;
}

testing::AssertionResult matches(const TensorView& actual, const Plain& expected) {
  if (actual.dtype != expected.dtype || actual.shape != expected.shape) {
    return testing::AssertionFailure() << message("the result is ", actual.dtype, actual.shape,
                                                  ", not ", expected.dtype, expected.shape);
  }
  const Numbers values = numbers(actual);
  int64_t wrong = 0;
  std::string examples;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const Scalar slack = expected.slack.empty() ? 0 : expected.slack[i];
    if (!is_within(actual.dtype, values[i], expected.values[i], slack) && ++wrong <= 4) {
      examples += message("\n  ", position_of(i, actual.shape), " is ", values[i], ", not ",
                          expected.values[i], " +- ", slack);
    }
  }
  if (wrong == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << message(wrong, " wrong in ", actual.dtype, actual.shape, ':', examples);
}

testing::AssertionResult matches(const Reduced& actual, const PlainReduced& expected) {
  if (actual.arg.has_value() != expected.arg.has_value()) {
    return testing::AssertionFailure() << (actual.arg ? "an arg came unasked" : "no arg came");
  }
  const testing::AssertionResult values = matches(actual.values, expected.values);
  if (!values || !actual.arg) return values;
  return matches(*actual.arg, *expected.arg) << "\n(the arg)";
}

testing::AssertionResult holds(const TensorView& actual, const Numbers& expected) {
  const bool fits = actual.count() == std::ssize(expected);
  return matches(actual,
                 {actual.dtype, fits ? actual.shape : Dims{std::ssize(expected)}, expected});
}

}  // namespace segfold::test
