#include "harness.h"

#include <algorithm>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "core/half.h"
#include "core/memory.h"
#include "core/visit.h"

namespace segfold::bench {
namespace {

Tensor allocate(Dtype dtype, const Dims& shape) {
  return {allocate_on_host(bytes_to_allocate(dtype, shape, {})), dtype, {}, shape};
}

}  // namespace

bool smoke = false;

int64_t rows_for(int64_t width) { return (smoke ? 1 << 14 : 1 << 24) / width; }

Tensor random_values(const Dims& shape, Dtype dtype) {
  Tensor result = allocate(dtype, shape);
  std::minstd_rand bits(1);
  std::uniform_real_distribution<float> draw(-1, 1);
  visit_floating(dtype, [&]<class T>(T) {
    for (T& value : result.elements<T>()) value = convert<T>(draw(bits));
  });
  return result;
}

Tensor random_index(const Dims& shape, int64_t size) {
  Tensor result = allocate(Dtype::kInt64, shape);
  std::mt19937_64 bits(2);
  std::uniform_int_distribution<int64_t> draw(0, size - 1);
  for (int64_t& entry : result.elements<int64_t>()) entry = draw(bits);
  return result;
}

Tensor random_indptr(int64_t elements, int64_t mean_length) {
  const int64_t segments = std::max<int64_t>(elements / mean_length, 1);
  Tensor cuts = random_index({segments + 1}, elements);
  const std::span<int64_t> entries = cuts.elements<int64_t>();
  std::ranges::sort(entries);
  entries.front() = 0;
  entries.back() = elements;
  return cuts;
}

int64_t bytes_in(const TensorView& array) { return array.count() * size_of(array.dtype); }

void in_wall_time(benchmark::internal::Benchmark* family) {
  family->UseRealTime()->Unit(benchmark::kMicrosecond);
}

void over_groups(benchmark::internal::Benchmark* family) {
  family->Apply(in_wall_time)->ArgNames({"width", "length"});
  family->ArgsProduct({{1, 8, 128}, {4, 64, 1 << 24}});
}

}  // namespace segfold::bench

int main(int argc, char** argv) {
  std::vector<char*> arguments(argv, argv + argc);
  std::string shortest = "--benchmark_min_time=0.000001";
  for (char*& argument : arguments) {
    if (std::string_view(argument) != "--smoke") continue;
    segfold::bench::smoke = true;
    argument = shortest.data();
  }
  benchmark::Initialize(&argc, arguments.data());
  if (benchmark::ReportUnrecognizedArguments(argc, arguments.data())) return 1;
  benchmark::AddCustomContext("instruction_set", std::string(segfold::instruction_set()));
  benchmark::AddCustomContext("segfold_threads", std::to_string(segfold::get_num_threads()));
  const size_t benchmarks_run = benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return benchmarks_run > 0 ? 0 : 1;
}
