#include <string>
#include <vector>

#include "harness.h"

namespace segfold::bench {
namespace {

// The argument has a bit for each reduced axis of an array of shape (n, 64, 128).
void axis(benchmark::State& state, Reduction reduction) {
  const Tensor x = random_values({rows_for(int64_t{64} * 128), 64, 128});
  std::vector<int64_t> axes;
  std::string label = "axes";
  for (int axis = 0; axis < x.rank(); ++axis) {
    if ((state.range(0) >> axis & 1) == 0) continue;
    axes.push_back(axis);
    label += ' ' + std::to_string(axis);
  }
  state.SetLabel(label);
  measure(state, {x}, [&] { return axis_reduce(x, axes, {reduction}); });
}
BENCHMARK_CAPTURE(axis, sum, Reduction::kSum)->Apply(in_wall_time)->DenseRange(1, 7);
BENCHMARK_CAPTURE(axis, max, Reduction::kMax)->Apply(in_wall_time)->DenseRange(1, 7);

}  // namespace
}  // namespace segfold::bench
