// Seeded inputs, and the timing loop that every benchmark shares.
#pragma once

#include <benchmark/benchmark.h>

#include <cstdint>
#include <initializer_list>

#include "segfold/segfold.h"

namespace segfold::bench {

// Set by `--smoke`, which runs each benchmark once on small inputs, to show that it still works.
extern bool smoke;

// How many rows of this width make a large input: 2^24 values, or few under `--smoke`.
int64_t rows_for(int64_t width);

// In [-1, 1), of a floating dtype.
Tensor random_values(const Dims& shape, Dtype dtype = Dtype::kFloat32);
// int64 entries below `size`, evenly spread.
Tensor random_index(const Dims& shape, int64_t size);
// Cuts `elements` at random places, so that segments vary widely in length.
Tensor random_indptr(int64_t elements, int64_t mean_length);

int64_t bytes_in(const TensorView& array);
inline int64_t bytes_in(const Reduced& result) {
  return bytes_in(result.values) + (result.arg ? bytes_in(*result.arg) : 0);
}
inline int64_t bytes_in(const Grouped& result) {
  return bytes_in(result.indptr) + bytes_in(result.permutation);
}

// Times `call`, with the allocation of its result. The bytes per second count the least traffic
// there could be: each input read once, and the result written once.
template <class Call>
void measure(benchmark::State& state, std::initializer_list<TensorView> inputs, const Call& call) {
  int64_t bytes = bytes_in(call());
  for (const TensorView& input : inputs) bytes += bytes_in(input);
  for ([[maybe_unused]] const auto iteration : state) benchmark::DoNotOptimize(call());
  state.SetBytesProcessed(state.iterations() * bytes);
}

// Wall-clock time, since the work is spread over threads.
void in_wall_time(benchmark::internal::Benchmark* family);
// The same, for arguments (width, mean group length) from narrow to wide and from short to a hub.
void over_groups(benchmark::internal::Benchmark* family);

}  // namespace segfold::bench
