// The simulator's version of src/cuda/device.cu.
#include "cuda/device.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <vector>

#include "support/arrays.h"

namespace segfold::simulator {
namespace {

constexpr uint8_t kPoison = 0xA5;

}  // namespace

std::shared_ptr<void> allocate_on_device(const Execution& /*execution*/, size_t bytes) {
  return test::poisoned_memory(bytes, kPoison);
}

void* allocate_mapped(size_t bytes) { return std::calloc(bytes, 1); }

// Like CUB's passes of 8 bits, it leaves the result in either buffer and garbage in the other.
template <class Key, class Value>
void sort_pairs(Execution& /*execution*/, Buffers<Key>& keys, Buffers<Value>& values, int64_t count,
                int bits) {
  if (count == 0) return;
  for (int shift = 0; shift < bits; shift += 8) {
    const auto digit = [&](int64_t i) {
      return keys.current[i] >> shift & ((1U << std::min(8, bits - shift)) - 1);
    };
    std::vector<int64_t> starts(257);
    for (int64_t i = 0; i < count; ++i) ++starts[digit(i) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (int64_t i = 0; i < count; ++i) {
      const int64_t place = starts[digit(i)]++;
      keys.spare[place] = keys.current[i];
      values.spare[place] = values.current[i];
    }
    std::swap(keys.current, keys.spare);
    std::swap(values.current, values.spare);
  }
  std::memset(keys.spare, kPoison, count * sizeof(Key));
  std::memset(values.spare, kPoison, count * sizeof(Value));
}

template void sort_pairs(Execution&, Buffers<uint32_t>&, Buffers<uint32_t>&, int64_t, int);
template void sort_pairs(Execution&, Buffers<uint64_t>&, Buffers<uint32_t>&, int64_t, int);
template void sort_pairs(Execution&, Buffers<uint64_t>&, Buffers<uint64_t>&, int64_t, int);

void running_sum(Execution& /*execution*/, int64_t* values, int64_t count) {
  auto* const words = reinterpret_cast<uint64_t*>(values);
  std::partial_sum(words, words + count, words);
}

}  // namespace segfold::simulator
