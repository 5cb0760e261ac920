// Runs one list of cases on every back end. A file of tests needs only:
//
//   SEGFOLD_SUITE_ON_EVERY_BACKEND(Gather);
//
//   TEST_P(Gather, RepeatsRows) {
//     const Tensor src = array(kFloat32, {5, 7}), index = array(kInt64, {1, 1, 0});
//     EXPECT_TRUE(holds(run([&](const Context& c) { return gather(src, index, c); }), {7, 7, 5}));
//   }
//
// Each test's name ends in its back end's, as in `--gtest_filter='Gather.*/simulator'`.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <ostream>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "segfold/errors.h"
#include "segfold/segment.h"
#include "support/arrays.h"
#include "support/plain.h"
#include "support/random.h"

namespace segfold {
struct Backend;
}  // namespace segfold

namespace segfold::test {

struct NamedBackend {
  std::string_view name;
  const Backend* table;
};

void PrintTo(const NamedBackend& backend, std::ostream* out);

// Each instruction set that this processor can run, and the simulated GPU if it was built.
std::vector<NamedBackend> every_backend();

void expect_same_bits(const Tensor& first, const Tensor& second);
void expect_same_bits(const Reduced& first, const Reduced& second);
void expect_same_bits(const Grouped& first, const Grouped& second);
void expect_same_bits(const std::vector<Tensor>& first, const std::vector<Tensor>& second);

// Its results and scratch memory are exactly sized, and hold a poison that depends on `threads`.
Context poisoning_context(int threads = 1);

using AnyCall = std::function<void(const Context&)>;
testing::AssertionResult throws_error(const std::type_info& type, const AnyCall& call,
                                      std::string_view words);

// Whether the call, or the `synchronize()` after it, throws an ErrorType that contains `words`.
template <class ErrorType>
testing::AssertionResult throws(const AnyCall& call, std::string_view words) {
  return throws_error(typeid(ErrorType), call, words);
}

// Makes a call twice, and expects the same bits despite other threads, other poison and, on the
// simulator, another schedule. A call in place must make its own copy of the tables.
template <class Call>
auto run(const Call& call) {
  auto first = call(poisoning_context(1));
  synchronize();
  const auto second = call(poisoning_context(3));
  synchronize();
  expect_same_bits(first, second);
  return first;
}

// Installs its back end as the CPU's, so that the public functions run it on host memory.
class BackendTest : public testing::TestWithParam<NamedBackend> {
 public:
  BackendTest();
  ~BackendTest() override;

 protected:
  static bool simulated();
  // A number of values that spans many of this back end's tiles.
  static int64_t large();
  // How many values a random case should have: often a few, and now and then `large()`.
  int64_t some_size();
  // A shape of about that many values: `[*batch, rows, ...]`, with up to two axes after `rows`.
  Dims some_shape(const Dims& batch = {});
  // No axes as a rule, or else one or two short ones.
  Dims some_batch();

  // Seeded by the test's name, and by `--gtest_random_seed` for a search beyond the usual cases.
  Random random;
};

}  // namespace segfold::test

// Names an array and its layout in any failure from here to the end of the scope.
#define SEGFOLD_TRACE(array) SCOPED_TRACE(#array ": " + describe(array))

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type's name.
#define SEGFOLD_SUITE_ON_EVERY_BACKEND(Suite)                           \
  using Suite = BackendTest;                                            \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(every_backend()), \
                           testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)
