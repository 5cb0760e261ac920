// A call's beginning and end, its checks, and the way of a bad entry from the GPU to an exception.
#include <array>
#include <atomic>
#include <limits>
#include <mutex>
#include <random>
#include <vector>

#include "core/half.h"
#include "core/message.h"
#include "core/visit.h"
#include "cuda/entries.h"
#include "cuda/fault.h"
#include "cuda/kernel.h"
#include "cuda/primitives.h"
#include "cuda/values.h"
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

  // Whether only the range matters, and the entries can be read in vectors.
  SEGFOLD_DEVICE bool is_plain() const {
    return stride == 1 && !job.ascending && reinterpret_cast<uintptr_t>(job.entries.data) % 16 == 0;
  }

  // Tests this thread's share of a plain check.
  template <class T>
  SEGFOLD_DEVICE bool share_fails() const {
    constexpr int kCount = 16 / sizeof(T);
    const T* const entries = static_cast<const T*>(job.entries.data);
    const auto most = static_cast<T>(lesser_of<int64_t>(job.most, top<T>()));
    const int64_t half = count / (2 * kCount) * kCount;
    bool failed = false;
    const auto test = [&](T value) { failed |= (value < 0) | (value > most); };
    for_each_in_grid(half / kCount, [&](int64_t i) {
      const auto first = load_vector_if<kCount>(true, entries + i * kCount);
      const auto second = load_vector_if<kCount>(true, entries + half + i * kCount);
      SEGFOLD_UNROLL
      for (int c = 0; c < kCount; ++c) {
        test(first.at[c]);
        test(second.at[c]);
      }
    });
    for_each_in_grid(count - 2 * half, [&](int64_t i) { test(entries[2 * half + i]); });
    return failed;
  }

  // A quick test of `kCount` entries of type T, `step` apart, with all their loads in flight.
  template <class T, int kCount>
  SEGFOLD_DEVICE bool surely_passes(int64_t first, int64_t step) const {
    const T* const entries = static_cast<const T*>(job.entries.data);
    bool passes = true;
    SEGFOLD_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const int64_t position = lesser_of(first + i * step, count - 1);
      const T value = entries[position * stride];
      const T before = load_vector_if<1>(job.ascending && position > 0,
                                         advance(entries, (position - 1) * stride))
                           .at[0];
      passes &= (before <= value) & (0 <= value) & (value <= job.most);
    }
    return passes;
  }
};

// As many checks as one kernel takes.
struct Checks {
  static constexpr int kMost = 3;

  Check of[kMost];
  int count = 0;
};

// Runs the checks that wait for a kernel, such as those of an index and its `indptr`, together.
struct RunChecks {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kPerThread = 4;
  static constexpr int kBlocksPerSm = 4;

  Checks checks;
  FaultFlag flag;

  SEGFOLD_DEVICE void operator()() const {
    bool failed = false;
    SEGFOLD_NO_UNROLL
    for (int which = 0; which < checks.count; ++which) {
      const Check& check = checks.of[which];
      if (check.is_plain()) {
        failed |= check.job.entries.dtype == Dtype::kInt64 ? check.share_fails<int64_t>()
                                                           : check.share_fails<int32_t>();
        continue;
      }
      const int64_t part = divide_up(check.count, kPerThread);
      for_each_in_grid(part, [&](int64_t position) {
        if (check.stride != 0 && (check.job.entries.dtype == Dtype::kInt64
                                      ? check.surely_passes<int64_t, kPerThread>(position, part)
                                      : check.surely_passes<int32_t, kPerThread>(position, part))) {
          return;
        }
        SEGFOLD_NO_UNROLL
        for (; position < check.count; position += part) failed |= check.fails_at(position);
      });
    }
    if (failed) flag.raise();
  }
};

// If the flag is raised: reports the first bad entry, and spoils results. It is one block, since it
// nearly always has nothing to do, and so that it can lower the flag for a graph's next replay.
struct HandleFault {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kMostResults = 4;

  struct Result {
    uint8_t* bytes;
    int64_t size;
    // Eight bytes' worth of NaN or 0.
    uint64_t pattern;
  };

  FaultFlag flag;
  Report* report = nullptr;
  Checks checks;
  Result results[kMostResults] = {};
  int result_count = 0;
  bool lowers_flag = false;

  SEGFOLD_DEVICE void operator()() const {
    if (!flag.raised()) return;
    // The report comes first, since a checked array may be a result.
    for (int which = 0; which < checks.count; ++which) {
      if (report_first_failure(checks.of[which])) break;
    }
    sync_block();
    for (int which = 0; which < result_count; ++which) {
      const Result& result = results[which];
      for_each_in_grid(result.size, [&](int64_t i) {
        result.bytes[i] = static_cast<uint8_t>(result.pattern >> (i % 8 * 8));
      });
    }
    if (lowers_flag && thread_id() == 0) *flag.word = 0;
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

// `Execution::fault` owns one of these from the call's first check on.
struct CallChecks {
  FaultFlag flag;
  std::vector<Check> all;
  // Those that no kernel has taken yet.
  std::vector<Check> waiting;
  bool reports_at_once = false;
};

CallChecks* checks_of(const Execution& execution) {
  return static_cast<CallChecks*>(execution.fault);
}

CallChecks& start_checks(Execution& execution) {
  if (execution.fault == nullptr) {
    const FaultFlag flag{execution.scratch<uint64_t>(1), fresh_token()};
    execution.fault = new CallChecks{flag};
  }
  return *checks_of(execution);
}

// Takes from the front of `checks` what one kernel holds.
Checks take_some(std::span<const Check>& checks) {
  Checks some;
  some.count = static_cast<int>(std::min<size_t>(checks.size(), Checks::kMost));
  std::copy_n(checks.begin(), some.count, some.of);
  checks = checks.subspan(some.count);
  return some;
}

void handle_fault(Execution& execution, std::span<const TensorView> results, bool ends_call) {
  if (checks_of(execution) == nullptr) return;
  std::span<const Check> checks = checks_of(execution)->all;
  while (!checks.empty() || !results.empty()) {
    HandleFault kernel{fault_flag(execution), report_for(execution.device().id), take_some(checks)};
    while (checks.empty() && !results.empty() && kernel.result_count < HandleFault::kMostResults) {
      const TensorView& result = results.front();
      results = results.subspan(1);
      kernel.results[kernel.result_count++] = {static_cast<uint8_t*>(result.data),
                                               result.count() * size_of(result.dtype),
                                               spoiled_pattern(result.dtype)};
    }
    kernel.lowers_flag = ends_call && checks.empty() && results.empty();
    launch(execution, 1, kernel);
  }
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
  CallChecks& call = start_checks(execution);
  const Check check{job, entries.count(), even_stride(entries),
                    entries.shape.empty() ? 1 : entries.shape.back()};
  call.all.push_back(check);
  call.waiting.push_back(check);
}

FaultFlag fault_flag(Execution& execution) {
  CallChecks* const call = checks_of(execution);
  if (call == nullptr) return {};
  for (std::span<const Check> left = call->waiting; !left.empty();) {
    const int64_t longest = std::ranges::max_element(left, {}, &Check::count)->count;
    launch(execution, blocks_for(divide_up(longest, RunChecks::kPerThread)),
           RunChecks{take_some(left), call->flag});
  }
  call->waiting.clear();
  return call->flag;
}

IndexGuard guard_index(Execution& execution, const Rows& index, int64_t elements) {
  CallChecks* const call = checks_of(execution);
  if (call == nullptr || !index) return {};
  const auto found = std::ranges::find_if(call->waiting, [&](const Check& check) {
    const CheckJob& job = check.job;
    return job.entries.data == index.data && job.entries.dtype == index.dtype &&
           check.count == elements && check.stride != 0 && check.stride == index.row_stride &&
           !job.ascending && job.most >= 0;
  });
  if (found == call->waiting.end()) return {};
  // A negative int32 that is read as unsigned must still be too large.
  const int64_t most = index.dtype == Dtype::kInt32
                           ? std::min<int64_t>(found->job.most, std::numeric_limits<int32_t>::max())
                           : found->job.most;
  call->waiting.erase(found);
  return {call->flag, static_cast<uint64_t>(most)};
}

void spoil_if_faulty(Execution& execution, std::span<const TensorView> results) {
  handle_fault(execution, results, true);
  if (checks_of(execution) == nullptr || !checks_of(execution)->reports_at_once) return;
  wait_for_stream(execution);
  throw_if_reported(execution.device().id);
}

void report_at_once(Execution& execution) { start_checks(execution).reports_at_once = true; }

void synchronize(Execution* execution) {
  if (execution != nullptr) {
    handle_fault(*execution, {}, false);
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
