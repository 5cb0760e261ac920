// A stable counting sort. Its result is unique, so its parts may follow the number of threads.
#include <algorithm>
#include <utility>

#include "cpu/kernels/locate.h"
#include "cpu/kernels/primitives.h"
#include "cpu/threads.h"

namespace segfold::cpu::SEGFOLD_TARGET {
namespace {

constexpr int64_t kLeastElementsPerPart = 16384;

// `cursors` has room for one row of `job.groups` for each part.
template <class Index, class Position>
void sort_list(int threads, const GroupJob& job, int64_t batch, const Index* index, auto stride,
               int64_t parts, Position* cursors) {
  const int64_t groups = job.groups;
  const int64_t share = divide_up(job.elements, parts);
  const auto for_each_part = [&](const auto& body) {
    parallel_for(threads, parts, [&](int64_t part) {
      body(cursors + part * groups, part * share, std::min(job.elements, (part + 1) * share));
    });
  };
  for_each_part([=](Position* __restrict counts, int64_t begin, int64_t end) {
    std::fill_n(counts, groups, 0);
    for (int64_t e = begin; e < end; ++e) ++counts[index[e * stride]];
  });

  auto* indptr = static_cast<Position*>(job.indptr.data) + job.indptr.offset_of(job.frame, batch);
  Position total = 0;
  for (int64_t g = 0; g < groups; ++g) {
    indptr[g] = total;
    for (int64_t part = 0; part < parts; ++part) {
      total += std::exchange(cursors[part * groups + g], total);
    }
  }
  indptr[groups] = total;

  auto* permutation =
      static_cast<Position*>(job.permutation.data) + job.permutation.offset_of(job.frame, batch);
  for_each_part([=](Position* __restrict next, int64_t begin, int64_t end) {
    // Stores that miss the cache retire in order, so their lines are fetched well before.
    constexpr int64_t kAhead = 16;
    int64_t e = begin;
    for (; e + 2 * kAhead < end; ++e) {
      __builtin_prefetch(next + index[(e + 2 * kAhead) * stride], 1);
      __builtin_prefetch(permutation + next[index[(e + kAhead) * stride]], 1);
      permutation[next[index[e * stride]]++] = static_cast<Position>(e);
    }
    for (; e < end; ++e) permutation[next[index[e * stride]]++] = static_cast<Position>(e);
  });
}

}  // namespace

void group(Execution& execution, const GroupJob& job) {
  const int threads = execution.threads();
  const int64_t lists = product(job.frame.batch);
  // Each part has a counter for every group, which must not outweigh its elements.
  const int64_t most_parts = job.elements / std::max(kLeastElementsPerPart, job.groups);
  const int64_t parts = lists > 1 ? 1 : std::clamp<int64_t>(most_parts, 1, threads);
  const int64_t workers = std::min<int64_t>(lists, threads);
  visit_index(job.permutation.dtype, [&]<class Position>(Position) {
    Position* cursors = execution.scratch<Position>(workers * parts * job.groups);
    parallel_for(threads, workers, [&](int64_t worker) {
      for (int64_t batch = worker; batch < lists; batch += workers) {
        visit_list(job.index, job.frame, batch, 0, [&](const auto* index, auto stride) {
          sort_list(threads, job, batch, index, stride, parts, cursors + worker * job.groups);
        });
      }
    });
  });
}

}  // namespace segfold::cpu::SEGFOLD_TARGET
