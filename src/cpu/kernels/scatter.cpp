// Scatters one of three ways: a sorted index is a list of segments; single values go straight to a
// table of states; and anything else is grouped first.
#include <algorithm>
#include <bit>
#include <memory>
#include <utility>

#include "core/memory.h"
#include "cpu/kernels/locate.h"
#include "cpu/kernels/primitives.h"
#include "cpu/kernels/staging.h"
#include "cpu/threads.h"

namespace segfold::cpu::SEGFOLD_TARGET {
namespace {

constexpr int64_t kElementsPerTask = 32768;
constexpr int kTile = 2048;

bool is_sorted(const ScatterJob& job) {
  const Dims& strides = job.index.batch_strides;
  if (std::any_of(strides.begin(), strides.end(), [](int64_t step) { return step != 0; })) {
    return false;
  }
  bool sorted = true;
  visit_list(job.index, job.reduce.frame, 0, 0, [&]<class Index>(const Index* index, auto stride) {
    // In blocks: the loop over one vectorises, and an unsorted index is seen in the first.
    for (int64_t begin = 1; sorted && begin < job.reduce.elements; begin += 512) {
      Index falls = 0;
      for (int64_t e = begin, end = std::min(begin + 512, job.reduce.elements); e < end; ++e) {
        falls |= index[e * stride] < index[(e - 1) * stride];
      }
      sorted = falls == 0;
    }
  });
  return sorted;
}

void scatter_sorted(Execution& execution, const ScatterJob& job) {
  ReduceJob segmented = job.reduce;
  const int64_t elements = segmented.elements;
  const int64_t groups = segmented.segments.count;
  auto* indptr = execution.scratch<int64_t>(groups + 1);
  visit_list(job.index, segmented.frame, 0, 0, [&](const auto* index, auto stride) {
    parallel_ranges(execution.threads(), groups + 1, 4096, [=](int64_t g, int64_t end) {
      // Doubling steps and then a bisection find where each group ends.
      for (int64_t e = 0; g < end; indptr[g++] = e) {
        const auto before_g = [&](int64_t count) { return index[(count - 1) * stride] < g; };
        int64_t step = 4;
        for (; e + step <= elements && before_g(e + step); step *= 2) e += step;
        e = last_where(e, std::min(e + step - 1, elements), before_g);
      }
    });
  });
  segmented.segments.indptr = packed_lists(indptr, Dtype::kInt64, {}, groups + 1);
  for (int axis = 0; axis < segmented.frame.batch.size(); ++axis) {
    segmented.segments.indptr.batch_strides.push_back(0);
  }
  reduce(execution, segmented);
}

// States are wide, so that a group of any size stays accurate.
template <class R, class Lane, bool kCounted>
class ValueScatter {
 public:
  explicit ValueScatter(const ScatterJob& job)
      : job_(job.reduce),
        index_(job.index),
        groups_(job.reduce.segments.count),
        flip_(flips_sign(job_.src.rows.dtype, job_.finish.reduction)) {}

  void run(int threads) const {
    const int64_t batches = product(job_.frame.batch);
    // Each part has a table of its own. Their number follows the data, since it decides the bits.
    constexpr int64_t kMostParts = 8;
    const int64_t worthwhile = job_.elements / std::max(kElementsPerTask, 8 * groups_);
    const auto parts = static_cast<int64_t>(std::bit_floor(
        static_cast<uint64_t>(std::clamp<int64_t>(worthwhile, 1, divide_up(kMostParts, batches)))));
    const auto run_batches = [&](int64_t batch, int64_t end) {
      const std::shared_ptr<void> memory = allocate_on_host(
          bytes_to_allocate(Dtype::kUInt8, {parts, groups_, int64_t{sizeof(Entry)}}, {}));
      auto* tables = static_cast<Entry*>(memory.get());
      const int64_t share = divide_up(job_.elements, parts);
      const int inner_threads = parts > 1 || batches == 1 ? threads : 1;
      for (; batch < end; ++batch) {
        parallel_for(inner_threads, parts, [&](int64_t part) {
          accumulate(batch, part * share, std::min(job_.elements, (part + 1) * share),
                     tables + part * groups_);
        });
        parallel_ranges(parts * groups_ < kElementsPerTask ? 1 : inner_threads, groups_, kTile,
                        [&](int64_t first, int64_t stop) {
                          finish(batch, first, static_cast<int>(stop - first), tables, parts);
                        });
      }
    };
    // Neighbouring batches share cache lines, so each task takes many.
    const int64_t grain =
        std::max(divide_up(kElementsPerTask, job_.elements + groups_), divide_up(batches, threads));
    parallel_ranges(threads, batches, parts > 1 ? batches : grain, run_batches);
  }

 private:
  using W = Wide<Lane>;
  struct Uncounted {};
  struct Entry {
    State<W, R::kSlots> state;
    [[no_unique_address]] std::conditional_t<kCounted, int64_t, Uncounted> count;
  };
  struct Buffers {
    alignas(64) Lane values[kTile + kPadding];
    alignas(64) Lane others[kTile + kPadding];
    alignas(64) int64_t args[kTile + kPadding];
  };

  Tile tile_of(const Rows& array, int64_t batch, int64_t first, int count) const {
    return even_tile(array, job_.frame, batch, first, count, 0, 1);
  }

  void accumulate(int64_t batch, int64_t begin, int64_t end, Entry* __restrict table) const {
    std::fill_n(table, groups_, Entry{R::identity(W{0}), {}});
    auto& buffers = thread_scratch<Buffers>();
    for (; begin < end; begin += kTile) {
      const auto count = static_cast<int>(std::min<int64_t>(kTile, end - begin));
      stage(job_.src.rows, tile_of(job_.src.rows, batch, begin, count), flip_, buffers.values);
      if constexpr (std::is_floating_point_v<Lane>) {
        if (const Rows& weights = job_.weight.rows) {
          stage(weights, tile_of(weights, batch, begin, count), false, buffers.others);
          for (int i = 0; i < count; ++i) buffers.values[i] *= buffers.others[i];
        }
      }
      const Lane* values = buffers.values;
      visit_list(index_, job_.frame, batch, begin, [=](const auto* index, auto stride) {
#pragma GCC unroll 4
        for (int i = 0; i < count; ++i) {
          Entry& entry = table[index[i * stride]];
          const auto position = static_cast<W>(begin + i);
          if constexpr (R::kHasPosition) {
            if (entry.count == 0) entry.state = R::identity(position);
          }
          entry.state = R::add(entry.state, static_cast<W>(values[i]), position);
          if constexpr (kCounted) ++entry.count;
        }
      });
    }
  }

  static SEGFOLD_INLINE void join(Entry& into, const Entry& later) {
    if constexpr (R::kHasPosition) {
      if (later.count == 0) return;
      if (into.count == 0) into.state = later.state;
    }
    into.state = R::merge(into.state, later.state);
    if constexpr (kCounted) into.count += later.count;
  }

  void finish(int64_t batch, int64_t first, int count, Entry* tables, int64_t parts) const {
    auto& buffers = thread_scratch<Buffers>();
    Entry* __restrict entries = tables + first;
    for (int64_t part = 1; part < parts; ++part) {
      const Entry* __restrict later = tables + part * groups_ + first;
      for (int g = 0; g < count; ++g) join(entries[g], later[g]);
    }
    if constexpr (kCounted) {
      if (job_.initial) {
        stage(job_.initial, tile_of(job_.initial, batch, first, count), flip_, buffers.others);
        for (int g = 0; g < count; ++g) {
          const auto start = R::start(static_cast<W>(buffers.others[g]), W{-1});
          const Entry rest = std::exchange(entries[g], Entry{start, 1});
          join(entries[g], rest);
        }
      }
    }
    const Lane fill = job_.fill.template as_lane<Lane>(flip_);
    const Finish how = job_.finish;
    const int64_t no_arg = job_.no_arg;
    for (int g = 0; g < count; ++g) {
      const Entry& entry = entries[g];
      if constexpr (kCounted) {
        const auto size = static_cast<W>(std::max<int64_t>(entry.count, 1));
        const auto result = static_cast<Lane>(R::finish(entry.state, size, how).slot[0]);
        buffers.values[g] = entry.count == 0 ? fill : result;
      } else {
        buffers.values[g] = static_cast<Lane>(entry.state.slot[0]);
      }
      if constexpr (R::kHasPosition) {
        const auto position = static_cast<int64_t>(entry.state.slot[1]);
        buffers.args[g] = entry.count == 0 || position < 0 ? no_arg : position;
      }
    }
    unstage(buffers.values, flip_, job_.out, tile_of(job_.out, batch, first, count));
    if (job_.arg) unstage(buffers.args, false, job_.arg, tile_of(job_.arg, batch, first, count));
  }

  const ReduceJob& job_;
  const Rows& index_;
  int64_t groups_;
  bool flip_;
};

// False for the reducers whose step is too dear to take one value at a time.
bool scatter_values(int threads, const ScatterJob& job) {
  const ReduceJob& reduce = job.reduce;
  const Reduction reduction = reduce.finish.reduction;
  bool done = false;
  visit_lane(lane_dtype(reduce.src.rows.dtype, reduction), [&]<class Lane>(Lane) {
    visit_reducer<Lane>(reduction, reduce.arg.present, [&]<class R>(R) {
      if constexpr (kIsLight<R>) {
        done = true;
        if constexpr (std::is_same_v<R, Sum>) {
          const bool plain_sum = reduction == Reduction::kSum && !reduce.initial &&
                                 reduce.fill.whole == 0 &&
                                 std::bit_cast<int64_t>(reduce.fill.real) == 0;
          if (plain_sum) return ValueScatter<R, Lane, false>(job).run(threads);
        }
        ValueScatter<R, Lane, true>(job).run(threads);
      }
    });
  });
  return done;
}

}  // namespace

void scatter(Execution& execution, const ScatterJob& job) {
  const int64_t groups = job.reduce.segments.count;
  if (groups == 0) return;
  const bool single_values = job.reduce.frame.width == 1;
  // Finding short segments costs more than adding single values to a table.
  const bool prefers_table = single_values && job.reduce.elements < 32 * groups;
  if (prefers_table && scatter_values(execution.threads(), job)) return;
  if (is_sorted(job)) return scatter_sorted(execution, job);
  if (single_values && scatter_values(execution.threads(), job)) return;
  scatter_by_grouping(execution, job);
}

}  // namespace segfold::cpu::SEGFOLD_TARGET
