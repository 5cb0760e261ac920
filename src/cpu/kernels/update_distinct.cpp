#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/kernels/primitives.h"
#include "cpu/kernels/update_order.h"
#include "cpu/threads.h"
#include "engine/updates.h"

namespace segfold::cpu::SEGFOLD_TARGET {
namespace {

constexpr int kTile = 512;
constexpr int64_t kPerTask = int64_t{16} * kTile;

// Writes the permutation, and calls `body(ids, first, count)` for each tile of sorted entries.
// `ids[-1]` is the id before the tile, or -1.
template <class Body>
void for_each_tile(const DistinctJob& job, const Entries& entries, int64_t begin, int64_t end,
                   const Body& body) {
  int64_t ids[kTile + 1];
  for (int64_t first = begin; first < end; first += kTile) {
    const auto count = static_cast<int>(std::min<int64_t>(kTile, end - first));
    ids[0] = first == 0 ? -1 : entries.id(first - 1);
    entries.read(first, count, ids + 1, job.permutation + first);
    body(ids + 1, first, count);
  }
}

}  // namespace

void distinct(Execution& execution, const DistinctJob& job) {
  Entries entries(job.ids, job.elements);
  entries.sort(execution, job.most);

  // How many groups start before each task's entries.
  const int64_t tasks = divide_up(job.elements, kPerTask);
  std::vector<int64_t> before(tasks + 1);
  parallel_ranges(execution.threads(), job.elements, kPerTask, [&](int64_t begin, int64_t end) {
    int64_t groups = 0;
    for_each_tile(job, entries, begin, end, [&](const int64_t* ids, int64_t, int count) {
      for (int k = 0; k < count; ++k) groups += ids[k] != ids[k - 1] ? 1 : 0;
    });
    before[begin / kPerTask + 1] = groups;
  });
  std::partial_sum(before.begin(), before.end(), before.begin());
  const int64_t total = before.back();

  parallel_ranges(execution.threads(), job.elements, kPerTask, [&](int64_t begin, int64_t end) {
    int64_t group = before[begin / kPerTask];
    const int64_t last = before[begin / kPerTask + 1];
    for_each_tile(job, entries, begin, end, [&](const int64_t* ids, int64_t first, int count) {
      // Without a branch on the ids: a repeat is overwritten by the next group's first entry.
      for (int k = 0; k < count && group < last; ++k) {
        job.distinct[group] = ids[k];
        job.indptr[group] = first + k;
        group += ids[k] != ids[k - 1] ? 1 : 0;
      }
    });
    const int64_t unused = std::clamp(total, begin, end);
    std::fill(job.distinct + unused, job.distinct + end, 0);
    std::fill(job.indptr + unused, job.indptr + end, job.elements);
  });
  job.indptr[job.elements] = job.elements;
  *job.count = total;
}

}  // namespace segfold::cpu::SEGFOLD_TARGET
