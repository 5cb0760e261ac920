// The host's side of `device.h`, on the CUDA runtime and CUB.
#include <cstring>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <limits>
#include <stdexcept>

#include "core/message.h"
#include "cuda/device.h"
#include "segfold/errors.h"

namespace segfold::cuda {
namespace {

void require(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears it, so that later calls do not meet it again.
  if (status == cudaErrorMemoryAllocation) throw MemoryError("the GPU is out of memory");
  throw std::runtime_error(message("segfold: CUDA failed: ", cudaGetErrorString(status)));
}

cudaStream_t stream_of(const Execution& execution) {
  return static_cast<cudaStream_t>(execution.stream());
}

// Calls `algorithm(memory, bytes)` in CUB's two steps: to learn the size, and to run.
template <class Algorithm>
void run_with_scratch(Execution& execution, Algorithm algorithm) {
  size_t bytes = 0;
  require(algorithm(nullptr, bytes));
  require(algorithm(execution.scratch<std::byte>(static_cast<int64_t>(bytes)), bytes));
}

}  // namespace

void detail::launch(const Execution& execution, const void* entry, int64_t blocks, int threads,
                    const void* kernel) {
  if (blocks == 0) return;
  if (blocks > std::numeric_limits<int32_t>::max()) require(cudaErrorInvalidConfiguration);
  void* arguments[] = {const_cast<void*>(kernel)};
  require(cudaLaunchKernel(entry, static_cast<unsigned>(blocks), threads, arguments, 0,
                           stream_of(execution)));
}

int multiprocessor_count(const Execution& execution) {
  int count = 0;
  require(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, execution.device().id));
  return count;
}

int select_device(int device) {
  int previous = 0;
  require(cudaGetDevice(&previous));
  if (previous != device) require(cudaSetDevice(device));
  return previous;
}

void fill_bytes(const Execution& execution, void* to, uint8_t byte, size_t bytes) {
  if (bytes > 0) require(cudaMemsetAsync(to, byte, bytes, stream_of(execution)));
}

void copy_to_host(const Execution& execution, void* to, const void* from, size_t bytes) {
  require(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_of(execution)));
  wait_for_stream(execution);
}

void wait_for_stream(const Execution& execution) {
  require(cudaStreamSynchronize(stream_of(execution)));
}

void wait_for_device() { require(cudaDeviceSynchronize()); }

std::shared_ptr<void> allocate_on_device(const Execution& execution, size_t bytes) {
  void* memory = nullptr;
  const cudaStream_t stream = stream_of(execution);
  require(cudaMallocAsync(&memory, bytes, stream));
  return {memory, [stream](void* used) { cudaFreeAsync(used, stream); }};
}

void* allocate_mapped(size_t bytes) {
  // The first call may come while a graph is being captured, which by default forbids this.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  require(cudaThreadExchangeStreamCaptureMode(&mode));
  void* memory = nullptr;
  const cudaError_t status =
      cudaHostAlloc(&memory, bytes, cudaHostAllocMapped | cudaHostAllocPortable);
  require(cudaThreadExchangeStreamCaptureMode(&mode));
  require(status);
  return std::memset(memory, 0, bytes);
}

template <class Key, class Value>
void sort_pairs(Execution& execution, Buffers<Key>& keys, Buffers<Value>& values, int64_t count,
                int bits) {
  if (count == 0 || bits == 0) return;
  cub::DoubleBuffer<Key> key_buffers(keys.current, keys.spare);
  cub::DoubleBuffer<Value> value_buffers(values.current, values.spare);
  run_with_scratch(execution, [&](void* memory, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(memory, bytes, key_buffers, value_buffers, count, 0,
                                           bits, stream_of(execution));
  });
  keys = {key_buffers.Current(), key_buffers.Alternate()};
  values = {value_buffers.Current(), value_buffers.Alternate()};
}

template void sort_pairs(Execution&, Buffers<uint32_t>&, Buffers<uint32_t>&, int64_t, int);
template void sort_pairs(Execution&, Buffers<uint64_t>&, Buffers<uint32_t>&, int64_t, int);
template void sort_pairs(Execution&, Buffers<uint64_t>&, Buffers<uint64_t>&, int64_t, int);

void running_sum(Execution& execution, int64_t* values, int64_t count) {
  if (count == 0) return;
  auto* const words = reinterpret_cast<uint64_t*>(values);
  run_with_scratch(execution, [&](void* memory, size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(memory, bytes, words, words, count, stream_of(execution));
  });
}

}  // namespace segfold::cuda
