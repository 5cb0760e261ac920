#include <algorithm>

#include "harness.h"

namespace segfold::bench {
namespace {

void topk_of_rows(benchmark::State& state) {
  const int64_t length = state.range(0);
  const Tensor x = random_values({std::max<int64_t>(rows_for(length), 1), length});
  measure(state, {x}, [&] { return topk(x, state.range(1)).indices; });
}
BENCHMARK(topk_of_rows)
    ->ArgNames({"length", "k"})
    ->ArgsProduct({{32}, {1, 16}})
    ->ArgsProduct({{40'000}, {1, 100, 20'000}})
    ->Args({1 << 20, 1000})
    ->Apply(in_wall_time);

void topk_of_segments(benchmark::State& state) {
  const Tensor src = random_values({rows_for(1)});
  const Tensor indptr = random_indptr(src.count(), state.range(0));
  measure(state, {src, indptr}, [&] { return segment_topk(src, indptr, state.range(1)).indices; });
}
BENCHMARK(topk_of_segments)
    ->ArgNames({"mean_length", "k"})
    ->Args({20, 3})
    ->Args({1000, 100})
    ->Apply(in_wall_time);

}  // namespace
}  // namespace segfold::bench
