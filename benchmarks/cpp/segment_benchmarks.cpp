#include <vector>

#include "harness.h"

namespace segfold::bench {
namespace {

using enum Reduction;

struct Segmented {
  explicit Segmented(const benchmark::State& state, Dtype dtype = Dtype::kFloat32)
      : src(random_values({rows_for(state.range(0)), state.range(0)}, dtype)),
        indptr(random_indptr(src.shape[0], state.range(1))) {}

  Tensor src;
  Tensor indptr;
};

void segment(benchmark::State& state, const ReduceOptions& options, Dtype dtype = Dtype::kFloat32) {
  const Segmented in(state, dtype);
  measure(state, {in.src, in.indptr}, [&] { return segment_reduce(in.src, in.indptr, options); });
}
BENCHMARK_CAPTURE(segment, sum, {kSum})->Apply(over_groups);
BENCHMARK_CAPTURE(segment, sum_bfloat16, {kSum}, Dtype::kBFloat16)->Apply(over_groups);
BENCHMARK_CAPTURE(segment, max, {kMax})->Apply(over_groups);
BENCHMARK_CAPTURE(segment, argmax, {kMax, {}, true})->Apply(over_groups);
BENCHMARK_CAPTURE(segment, var, {kVar})->Apply(over_groups);

void softmax(benchmark::State& state) {
  const Segmented in(state);
  measure(state, {in.src, in.indptr}, [&] { return segment_softmax(in.src, in.indptr); });
}
BENCHMARK(softmax)->Apply(over_groups);

void expand(benchmark::State& state) {
  const Tensor indptr = random_indptr(rows_for(state.range(0)), state.range(1));
  const Tensor src = random_values({indptr.shape[0] - 1, state.range(0)});
  measure(state, {src, indptr}, [&] { return segment_expand(src, indptr); });
}
BENCHMARK(expand)->Apply(over_groups);

// All overhead: the shape rule, the checks, the plan and the result's allocation.
void tiny_call(benchmark::State& state) {
  const Tensor src = random_values({8, 4});
  const std::vector<int64_t> bounds = {0, 3, 8};
  const TensorView indptr = view(bounds);
  measure(state, {src, indptr}, [&] { return segment_reduce(src, indptr, {kMax}); });
}
BENCHMARK(tiny_call)->UseRealTime();

}  // namespace
}  // namespace segfold::bench
