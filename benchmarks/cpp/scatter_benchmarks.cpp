#include <algorithm>

#include "harness.h"

namespace segfold::bench {
namespace {

using enum Reduction;

struct Scattered {
  explicit Scattered(const benchmark::State& state)
      : src(random_values({rows_for(state.range(0)), state.range(0)})),
        axis{0, std::max<int64_t>(src.shape[0] / state.range(1), 1)},
        index(random_index({src.shape[0]}, *axis.dim_size)) {}

  Tensor src;
  ScatterAxis axis;
  Tensor index;
};

void scatter(benchmark::State& state, const ReduceOptions& options) {
  const Scattered in(state);
  measure(state, {in.src, in.index},
          [&] { return scatter_reduce(in.src, in.index, options, in.axis); });
}
BENCHMARK_CAPTURE(scatter, sum, {kSum})->Apply(over_groups);
BENCHMARK_CAPTURE(scatter, argmax, {kMax, {}, true})->Apply(over_groups);

void scattered_softmax(benchmark::State& state) {
  const Scattered in(state);
  measure(state, {in.src, in.index}, [&] { return scatter_softmax(in.src, in.index, in.axis); });
}
BENCHMARK(scattered_softmax)->Apply(over_groups);

void grouping(benchmark::State& state) {
  const int64_t groups = std::min(state.range(0), rows_for(4));
  const Tensor index = random_index({rows_for(4)}, groups);
  measure(state, {index}, [&] { return group(index, groups); });
}
BENCHMARK(grouping)->Apply(in_wall_time)->ArgName("groups")->Arg(100)->Arg(10'000)->Arg(1'000'000);

// Bags of 32 rows from a table.
void bags(benchmark::State& state, Reduction reduction, bool weighted) {
  const int64_t width = state.range(0);
  const Tensor table = random_values({rows_for(width), width});
  const Tensor index = random_index({table.shape[0]}, table.shape[0]);
  const Tensor indptr = random_indptr(index.shape[0], 32);
  const Tensor weights = random_values({weighted ? index.shape[0] : 0});
  const auto weight = weighted ? std::optional<TensorView>(weights) : std::nullopt;
  measure(state, {table, index, indptr, weights},
          [&] { return gather_reduce(table, index, indptr, {reduction}, weight); });
}

void over_widths(benchmark::internal::Benchmark* family) {
  family->Apply(in_wall_time)->ArgName("width")->Arg(16)->Arg(64)->Arg(256);
}
BENCHMARK_CAPTURE(bags, sum, kSum, false)->Apply(over_widths);
BENCHMARK_CAPTURE(bags, weighted_sum, kSum, true)->Apply(over_widths);
BENCHMARK_CAPTURE(bags, max, kMax, false)->Apply(over_widths);

}  // namespace
}  // namespace segfold::bench
