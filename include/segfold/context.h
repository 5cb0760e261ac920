#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>

#include "segfold/tensor.h"

namespace segfold {

/// Returns memory on the call's device, aligned to at least 64 bytes. On a GPU it is released while
/// the work may still be queued, so it must be ordered by the call's stream.
using Allocator = std::function<std::shared_ptr<void>(size_t bytes)>;

/// Where and how a call runs.
struct Context {
  /// CPU threads to use; 0 stands for `get_num_threads()`. Results do not depend on it.
  int threads = 0;
  /// The `cudaStream_t` for arrays on a GPU.
  void* stream = nullptr;
  /// The source of results and scratch memory; the device's own if empty.
  Allocator allocate;
};

/// Sets the default number of CPU threads, for the whole process.
void set_num_threads(int threads);
int get_num_threads();

/// Waits for all queued GPU work, and throws the error for any bad index that it met.
void synchronize();

/// The vector instructions in use: "avx512", "avx2", "sse4" or "neon".
std::string_view instruction_set();

}  // namespace segfold
