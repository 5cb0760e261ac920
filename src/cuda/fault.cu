// A call's beginning and end, its checks, and the way of a bad entry from the GPU to an exception.
#include <array>
#include <atomic>
#include <limits>
#include <mutex>
#include <random>

#include "core/half.h"
#include "core/message.h"
#include "core/visit.h"
#include "cuda/entries.h"
#include "cuda/fault.h"
#include "cuda/kernel.h"
#include "cuda/primitives.h"
#include "segfold/errors.h"

namespace segfold::cuda {
namespace {

// A device's first unreported fault, in memory that the host sees. It holds its whole job, since a
// graph may replay a check long after the call that made it.
struct Report {
  enum Stage : uint32_t { kEmpty, kBeingWritten, kReady };

  uint32_t stage;
  CheckJob job;
  Fault fault;
};

// One for each device, made by its first call.
constexpr int kMostDevices = 64;
std::array<std::atomic<Report*>, kMostDevices> reports;
std::mutex reports_mutex;

Report* report_for(int device) {
  if (device < 0 || device >= kMostDevices) fail<ValueError>("there is no CUDA device ", device);
  if (reports[device] == nullptr) {
    const std::scoped_lock lock(reports_mutex);
    if (reports[device] == nullptr) {
      reports[device] = static_cast<Report*>(allocate_mapped(sizeof(Report)));
    }
  }
  return reports[device];
}

void throw_if_reported(int device) {
  Report* const report = reports[device];
  if (report == nullptr) return;
  const std::atomic_ref<uint32_t> stage(report->stage);
  if (stage != Report::kReady) return;
  const std::scoped_lock lock(reports_mutex);
  if (stage != Report::kReady) return;
  const Report found = *report;
  stage = Report::kEmpty;
  throw_fault(found.job, found.fault);
}

// Starts at random, so that no array is likely to leave a token in memory that becomes a flag.
uint64_t fresh_token() {
  static std::atomic<uint64_t> next = uint64_t{std::random_device{}() | 0x40000000U} << 32;
  return ++next;
}

struct Check {
  CheckJob job;
  int64_t count = 0;
  int64_t stride = 0;
  int64_t line = 1;

  SEGFOLD_DEVICE int64_t at(int64_t position) const {
    return entry_at(job.entries, stride, position);
  }

  SEGFOLD_DEVICE bool fails_at(int64_t position) const {
    const int64_t value = at(position);
    const bool falls =
        job.ascending && position > 0 && value < at(position - 1) && position % line != 0;
    return value < 0 || value > job.most || falls;
  }
};

// Runs the checks that wait for a kernel, such as those of an index and its `indptr`, in one
// launch.
struct RunChecks {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kMostChecks = 3;
  static constexpr int kPerThread = 4;

  Check checks[kMostChecks];
  int count = 0;
  FaultFlag flag;
  Report* report = nullptr;

  SEGFOLD_DEVICE void operator()() const {
    bool failed = false;
    for (int which = 0; which < count; ++which) failed |= fails_in_share(checks[which]);
    if (!sync_block_any(failed)) return;
    // The block that raises the flag searches from the start, so that the message repeats.
    const bool first = thread_id() == 0 && atomic_exchange(flag.word, flag.token) != flag.token;
    if (!sync_block_any(first)) return;
    for (int which = 0; which < count; ++which) {
      if (report_first_failure(checks[which])) return;
    }
  }

  static SEGFOLD_DEVICE bool fails_in_share(const Check& check) {
    bool failed = false;
    const int64_t part = divide_up(check.count, kPerThread);
    for_each_in_grid(part, [&](int64_t position) {
      SEGFOLD_UNROLL
      for (int i = 0; i < kPerThread; ++i) {
        failed |= check.fails_at(lesser_of(position + i * part, check.count - 1));
      }
    });
    return failed;
  }

  SEGFOLD_DEVICE bool report_first_failure(const Check& check) const {
    int64_t& first = shared<int64_t>();
    for (int64_t start = 0; start < check.count; start += kThreads) {
      const int64_t position = start + thread_id();
      const bool failed = position < check.count && check.fails_at(position);
      if (thread_id() == 0) first = check.count;
      if (!sync_block_any(failed)) continue;
      if (failed) atomic_min(&first, position);
      sync_block();
      if (position == first) write_report(check, position);
      return true;
    }
    return false;
  }

  SEGFOLD_DEVICE void write_report(const Check& check, int64_t position) const {
    if (atomic_compare_swap(&report->stage, Report::kEmpty, Report::kBeingWritten) !=
        Report::kEmpty) {
      return;
    }
    report->job = check.job;
    report->fault = {position, check.at(position), position > 0 ? check.at(position - 1) : 0};
    fence_host();
    atomic_exchange(&report->stage, Report::kReady);
  }
};

// One block, since it nearly always has nothing to do, and so that it can lower the flag for the
// next replay of a graph.
struct Spoil {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kMostResults = 4;

  struct Result {
    uint8_t* bytes;
    int64_t size;
    // Eight bytes' worth of NaN or 0.
    uint64_t pattern;
  };

  FaultFlag flag;
  Result results[kMostResults] = {};
  int count = 0;
  bool lowers_flag = false;

  SEGFOLD_DEVICE void operator()() const {
    if (!flag.raised()) return;
    for (int which = 0; which < count; ++which) {
      const Result& result = results[which];
      for_each_in_grid(result.size, [&](int64_t i) {
        result.bytes[i] = static_cast<uint8_t>(result.pattern >> (i % 8 * 8));
      });
    }
    sync_block();
    if (lowers_flag && thread_id() == 0) *flag.word = 0;
  }
};

uint64_t spoiled_pattern(Dtype dtype) {
  uint64_t pattern = 0;
  if (!is_floating(dtype)) return pattern;
  visit_floating(dtype, [&]<class T>(T) {
    std::array<T, 8 / sizeof(T)> values;
    values.fill(convert<T>(std::numeric_limits<float>::quiet_NaN()));
    pattern = bits_as<uint64_t>(values);
  });
  return pattern;
}

// `Execution::fault` owns the call's flag and waiting checks, from its first check on.
RunChecks* checks_of(const Execution& execution) {
  return static_cast<RunChecks*>(execution.fault);
}

}  // namespace

void enter(Execution& execution) {
  const int device = execution.device().id;
  execution.previous_device = select_device(device);
  try {
    report_for(device);
    for (int other = 0; other < kMostDevices; ++other) throw_if_reported(other);
  } catch (...) {
    leave(execution);
    throw;
  }
}

void leave(Execution& execution) {
  delete checks_of(execution);
  if (execution.previous_device == execution.device().id) return;
  try {
    select_device(execution.previous_device);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next call meets it again.
  }
}

void check(Execution& execution, const CheckJob& job) {
  const TensorView& entries = job.entries;
  if (entries.count() == 0) return;
  if (checks_of(execution) == nullptr) {
    const FaultFlag flag{execution.scratch<uint64_t>(1), fresh_token()};
    execution.fault = new RunChecks{.flag = flag, .report = report_for(execution.device().id)};
  }
  RunChecks& waiting = *checks_of(execution);
  if (waiting.count == RunChecks::kMostChecks) fault_flag(execution);
  waiting.checks[waiting.count++] = {job, entries.count(), even_stride(entries),
                                     entries.shape.empty() ? 1 : entries.shape.back()};
}

FaultFlag fault_flag(Execution& execution) {
  RunChecks* const waiting = checks_of(execution);
  if (waiting == nullptr) return {};
  int64_t longest = 0;
  for (int i = 0; i < waiting->count; ++i) longest = std::max(longest, waiting->checks[i].count);
  launch(execution, blocks_for(divide_up(longest, RunChecks::kPerThread)), *waiting);
  waiting->count = 0;
  return waiting->flag;
}

void spoil_if_faulty(Execution& execution, std::span<const TensorView> results) {
  Spoil spoil{fault_flag(execution)};
  if (spoil.flag.word == nullptr) return;
  for (const TensorView& result : results) {
    if (spoil.count == Spoil::kMostResults) {
      launch(execution, 1, spoil);
      spoil.count = 0;
    }
    spoil.results[spoil.count++] = {static_cast<uint8_t*>(result.data),
                                    result.count() * size_of(result.dtype),
                                    spoiled_pattern(result.dtype)};
  }
  spoil.lowers_flag = true;
  launch(execution, 1, spoil);
}

void synchronize(Execution* execution) {
  if (execution != nullptr) {
    fault_flag(*execution);
    wait_for_stream(*execution);
    return throw_if_reported(execution->device().id);
  }
  // Only devices that have had a call, so that a machine without a driver is left alone.
  for (int device = 0; device < kMostDevices; ++device) {
    if (reports[device] == nullptr) continue;
    const int previous = select_device(device);
    wait_for_device();
    select_device(previous);
    throw_if_reported(device);
  }
}

}  // namespace segfold::cuda
