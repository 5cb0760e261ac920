// Cuts the merge path, and holds the kernels that take any job.
#include "cuda/ragged.h"
#include "cuda/readers.h"

namespace segfold::cuda {
namespace {

struct FindCuts {
  static constexpr int kThreads = kBlockThreads;

  Frame frame;
  Segments segments;
  FaultFlag fault;
  Tiling tiling;
  Divisor cuts_per_batch;
  int64_t count;
  Cut* out;

  SEGFOLD_DEVICE void operator()() const {
    if (fault.raised()) return;
    for_each_in_grid(count, [&](int64_t i) {
      const auto [batch, tile] = cuts_per_batch.divide(i);
      out[i] = cut_after(Bounds(segments, frame, batch), segments.count, tile * tiling.steps,
                         tiling.longest_whole);
    });
  }
};

}  // namespace

Tiling tile_merge_path(Execution& execution, const ReduceJob& job, const Teams& teams,
                       int capacity) {
  constexpr int64_t kShortestShare = tuned(7, 3);
  constexpr int64_t kLongestShare = tuned(127, 7);
  static_assert(kLongestShare <= kLongestChain);
  const int64_t path = job.elements + job.segments.count;
  const int64_t batches = product(job.frame.batch);
  const int64_t even_share = path * batches * teams.chunks.value() / (kEnoughBlocks * teams.count);
  const int64_t share = std::min<int64_t>(std::clamp(even_share, kShortestShare, kLongestShare),
                                          capacity / teams.count);
  // A cut may move back by `longest_whole`, and a team's share is odd.
  const auto most_steps = static_cast<int>(((share - 1) | 1) * teams.count);
  Tiling tiling{.longest_whole = most_steps / tuned(16, 4)};
  tiling.steps = most_steps - tiling.longest_whole - 1;
  const int64_t tiles = divide_up(path, tiling.steps);
  tiling.tiles = Divisor(tiles);
  // While all blocks run at once, their own searches cost less than one more launch.
  if (tiles * batches * teams.chunks.value() <= kEnoughBlocks * 3 / 2) return tiling;
  const int64_t count = (tiles + 1) * batches;
  auto* const cuts = execution.scratch<Cut>(count);
  launch(execution, blocks_for(count),
         FindCuts{job.frame, job.segments, fault_flag(execution), tiling, Divisor(tiles + 1), count,
                  cuts});
  tiling.cuts = cuts;
  return tiling;
}

void reduce_ragged(Execution& execution, const ReduceJob& job) {
  visit_gpu_lane(job.src.rows.dtype, [&]<class Lane>(Lane) {
    visit_mirrored<Lane>(job, [&]<class Reducer>(Reducer) {
      reduce_tiles<Reducer, AnyReader<Lane>>(execution, job);
    });
  });
}

}  // namespace segfold::cuda
