#include <algorithm>

#include "harness.h"

namespace segfold::bench {
namespace {

// Three tables, and a batch that draws an eighth as many ids as they have rows.
struct Batch {
  explicit Batch(int64_t width)
      : var(random_values({rows_for(width), width})),
        accum(random_values(var.shape)),
        other(random_values(var.shape)),
        grad(random_values({std::max<int64_t>(var.shape[0] / 8, 1), width})),
        indices(random_index({grad.shape[0]}, var.shape[0])) {
    std::ranges::fill(accum.elements<float>(), 0.1F);
  }

  // The bytes count `grad`, and a read and a write of as many rows of each table.
  template <class Step>
  void measure(benchmark::State& state, int tables, const Step& step) const {
    for ([[maybe_unused]] const auto iteration : state) step();
    state.SetBytesProcessed(state.iterations() * (1 + 2 * tables) * bytes_in(grad));
  }

  Tensor var;
  Tensor accum;
  Tensor other;
  Tensor grad;
  Tensor indices;
};

void over_widths(benchmark::internal::Benchmark* family) {
  family->Apply(in_wall_time)->ArgName("width")->Arg(1)->Arg(7)->Arg(16)->Arg(128);
}

void ftrl(benchmark::State& state, double lr_power, Duplicates duplicates) {
  const Batch in(state.range(0));
  const FtrlOptions options{.l1 = 0.01, .lr_power = lr_power, .duplicates = duplicates};
  in.measure(state, 3,
             [&] { sparse_apply_ftrl(in.var, in.accum, in.other, in.grad, in.indices, options); });
}
BENCHMARK_CAPTURE(ftrl, in_order, -0.5, Duplicates::kInOrder)->Apply(over_widths);
BENCHMARK_CAPTURE(ftrl, summed, -0.5, Duplicates::kSum)->Apply(over_widths);
BENCHMARK_CAPTURE(ftrl, any_power, -0.3, Duplicates::kSum)->Apply(over_widths);

void adagrad(benchmark::State& state) {
  const Batch in(state.range(0));
  in.measure(state, 2, [&] { sparse_apply_adagrad(in.var, in.accum, in.grad, in.indices, {}); });
}
BENCHMARK(adagrad)->Apply(over_widths);

void adam(benchmark::State& state) {
  const Batch in(state.range(0));
  in.measure(state, 3,
             [&] { sparse_apply_adam(in.var, in.other, in.accum, in.grad, in.indices, 1, {}); });
}
BENCHMARK(adam)->Apply(over_widths);

}  // namespace
}  // namespace segfold::bench
