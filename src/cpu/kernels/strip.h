// Reduces one strip of columns of one batch: feeds chunks to the loops and writes out the results.
#pragma once

#include <cstdint>

#include "cpu/kernels/fold.h"
#include "cpu/kernels/locate.h"
#include "cpu/kernels/staging.h"
#include "engine/jobs.h"

namespace segfold::cpu::SEGFOLD_TARGET {

// Whether the loops apply a job's weights. Otherwise staging multiplies them in.
inline bool loops_take_weights(const ReduceJob& job) {
  const Reduction reduction = job.finish.reduction;
  return job.weight.rows && job.head_width > 1 &&
         (reduction == Reduction::kSum || reduction == Reduction::kMean);
}

// Whether the loops can read a job's rows, if wider than 1, where they lie.
template <class Lane>
bool reads_in_place(const ReduceJob& job, const Folds<Lane>& folds) {
  return folds.direct != nullptr && job.src.rows.column_stride == 1 &&
         (!job.weight.rows || loops_take_weights(job));
}

// Strips that are staged are narrower, so that a chunk still has many rows.
inline constexpr int kWidestStagedStrip = 128;

template <class Lane>
class Strip {
 public:
  Strip(const ReduceJob& job, const Folds<Lane>& folds, int64_t batch, int64_t column, int width);

  const Bounds& bounds() const { return bounds_; }

  // Writes the results of whole segments.
  void reduce_segments(int64_t first, int64_t last);

  // The states of some elements of a segment, at least one: `slots` rows, `kStripPitch` apart, in
  // this thread's scratch memory.
  Wide<Lane>* fold_part(int64_t segment, int64_t begin, int64_t end);
  // Writes a segment's result from the states of all its elements, which it overwrites.
  void finish_segment(int64_t segment, Wide<Lane>* states, int pitch);

 private:
  struct Buffers;
  // A part of a long segment: `rows` rows, each of which joins `together` of the strip's.
  struct Piece {
    int rows;
    int together;
  };

  int most_rows_from(int64_t first) const;
  void reduce_chunk(int64_t first, int segments);
  Piece next_piece(int64_t begin, int64_t end, bool may_join) const;
  void run_joined(Chunk<Lane>& chunk, int64_t first, int rows);
  void absorb(int64_t first, int together, bool is_first_piece);

  Chunk<Lane> new_chunk(int segments, int width, int64_t initial_from, bool with_initial);
  void run(Chunk<Lane>& chunk, const Run& rows);
  void run_values(Chunk<Lane>& chunk, const Run& rows);
  Tile locate_rows(const Run& rows);
  bool overruns(const Tile& tile, int overrun) const;
  void stage_weights(const Run& rows);
  void multiply_by_weights(int rows);

  template <class Position>
  void write_args(const Position* positions, int64_t origin, int64_t first, int segments);
  Tile tile_of(const Rows& array, int64_t first, int rows) const {
    return even_tile(array, job_.frame, batch_, first, rows, column_, width_);
  }

  const ReduceJob& job_;
  const Folds<Lane>& folds_;
  Buffers& buffers_;
  Bounds bounds_;
  int64_t batch_;
  int64_t column_;
  int width_;
  bool flip_;
  bool in_place_;
  bool prefetches_;
  bool straddles_lines_;
  int heads_ = 0;
  int most_rows_;
};

}  // namespace segfold::cpu::SEGFOLD_TARGET
