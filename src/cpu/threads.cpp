#include "cpu/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <memory>

#include "core/message.h"
#include "segfold/context.h"
#include "segfold/errors.h"

namespace segfold {
namespace {

// Far more than this would fail to start, and OpenMP ends the process when one does.
constexpr int kMostThreads = 1024;

std::atomic<int> default_threads = omp_get_max_threads();

// GNU OpenMP hangs in a forked child once the parent has used it, so a child keeps to one thread.
std::atomic<bool> forked = false;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

void set_num_threads(int threads) {
  if (threads < 1 || threads > kMostThreads) {
    fail<ValueError>("set_num_threads: expected 1 to ", kMostThreads, " threads, but got ",
                     threads);
  }
  default_threads = threads;
}

int get_num_threads() { return default_threads; }

namespace cpu {

void run_tasks(int threads, int64_t tasks, void (*run)(const void*, int64_t), const void* body) {
  if (threads == 1 || tasks <= 1 || forked) {
    for (int64_t task = 0; task < tasks; ++task) run(body, task);
    return;
  }
  std::exception_ptr error;
  // Each thread starts on a block of its own, which keeps its reads sequential and its cache warm
  // from the pass before, and then helps with the blocks of the others.
  struct alignas(64) Counter {
    std::atomic<int64_t> taken = 0;
  };
  constexpr int kMostBlocks = 64;
  std::array<Counter, kMostBlocks> counters;
  const int blocks = std::min(threads, kMostBlocks);
  // Always the whole team: OpenMP ends the threads that a smaller one leaves out.
#pragma omp parallel num_threads(threads)
  try {
    for (int turn = 0; turn < blocks; ++turn) {
      const int block = (omp_get_thread_num() + turn) % blocks;
      const int64_t begin = tasks * block / blocks;
      const int64_t count = tasks * (block + 1) / blocks - begin;
      for (int64_t next = 0; (next = counters[block].taken++) < count;) run(body, begin + next);
    }
  } catch (...) {
#pragma omp critical(segfold_error)
    error = std::current_exception();
  }
  if (error) std::rethrow_exception(error);
}

void* thread_scratch_memory() {
  // Zeroed, so that the padding that vector code reads past its data is never undefined.
  thread_local std::unique_ptr<void, decltype(&std::free)> block(nullptr, &std::free);
  size_t space = kThreadScratchBytes + 64;
  if (!block) block.reset(std::calloc(space, 1));
  void* memory = block.get();
  if (memory == nullptr) throw std::bad_alloc();
  return std::align(64, kThreadScratchBytes, memory, space);
}

}  // namespace cpu
}  // namespace segfold
