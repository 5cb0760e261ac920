// The choices that the tests of all reducing operators draw in the same way.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/random.h"

namespace segfold::test {

using enum Reduction;

struct ReduceCase {
  Dtype dtype;
  ReduceOptions options;
  // The values that suit the reduction.
  Draw draw;
};

// Every dtype with every reduction that it takes, `rounds` times over, and float32 more often.
// Fill, correction and the kind of values are drawn anew each time.
std::vector<ReduceCase> reduce_cases(Random& random, int rounds);

// Now and then, and only where the options allow it.
std::optional<Tensor> maybe_initial(Random& random, const ReduceCase& with, const Dims& shape);

// The same for weights, `[E]` or `[E, H]`, of the gathered rows of `shape`.
std::optional<Tensor> maybe_weight(Random& random, const ReduceCase& with, const Dims& shape);

std::string describe(const ReduceCase& with);

}  // namespace segfold::test
