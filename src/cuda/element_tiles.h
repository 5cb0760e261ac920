// The frame of kernels that visit each element once: a block takes a tile of consecutive elements,
// and its teams take turns at them.
#pragma once

#include <cstdint>

#include "cuda/fault.h"
#include "cuda/values.h"
#include "engine/partition.h"

namespace segfold::cuda {

struct ElementTiles {
  static constexpr int kMostRows = tuned(2048, 128);

  // Covers the elements `[first, first + elements)`, of which there is at least one. `labelled`
  // asks for their segments.
  ElementTiles(Execution& execution, const Frame& frame, const Teams& teams, int64_t elements,
               const Segments& segments, bool labelled, int64_t first = 0);

  int64_t blocks() const { return product(frame.batch) * tiles.value() * teams.chunks.value(); }

  Frame frame;
  Segments segments;
  FaultFlag fault;
  Teams teams;
  Divisor tiles;
  int64_t first;
  int64_t elements;
  int rows = 0;
  bool labelled;
  // Optional, `tiles + 1` for each batch: narrows the search for a tile's segments.
  const int64_t* anchors = nullptr;
};

// One thread's view of its block's tile. Rows count from the tile's first element.
class ElementTile {
 public:
  static constexpr int64_t kOutside = -1;

  // All threads of the block must construct one.
  SEGFOLD_DEVICE explicit ElementTile(const ElementTiles& tiles)
      : tiles_(tiles),
        seat_(tiles.teams, tiles.tiles),
        origin_(seat_.tile * tiles.rows),
        rows_(static_cast<int>(lesser_of<int64_t>(tiles.elements - origin_, tiles.rows))) {
    if (tiles.labelled) label();
  }

  SEGFOLD_DEVICE int64_t unit() const { return seat_.unit; }

  // Calls `body(row, count)` for each `count <= kAhead` rows of this thread. All threads make the
  // same number of calls.
  template <int kAhead, class Body>
  SEGFOLD_DEVICE void for_each_turn(Body&& body) const {
    SEGFOLD_NO_UNROLL
    for (int row = 0; row < rows_; row += kAhead * step()) {
      body(row + seat_.team,
           seat_.active ? count_before<kAhead>(rows_, row + seat_.team, step()) : 0);
    }
  }

  // The segment of the `nth` row of a turn, or `kOutside`.
  SEGFOLD_DEVICE int64_t segment_of(int row, int nth) const {
    return shared<Labels>().of[padded(row + nth * step())];
  }

  SEGFOLD_DEVICE bool is_outside(int row, int nth) const {
    return tiles_.labelled && segment_of(row, nth) == kOutside;
  }

  // Where a source has a column of a turn's rows. A row outside all segments reads segment 0.
  template <int kAhead>
  SEGFOLD_DEVICE void locate(const Source& source, int64_t column, int row, int count,
                             int64_t (&offsets)[kAhead], const IndexGuard& guard = {}) const {
    if (source.per_segment) {
      SEGFOLD_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        offsets[i] = i < count ? greater_of<int64_t>(segment_of(row, i), 0) : 0;
      }
    } else {
      find_rows(source.index, tiles_.frame, seat_.batch, origin_ + row, step(), count, offsets);
      guard.admit(offsets);
    }
    const int64_t start = start_at(source.rows, column);
    SEGFOLD_UNROLL
    for (int64_t& offset : offsets) offset = start + offset * source.rows.row_stride;
  }

  // How many of a turn's rows may be read: none if there are no segments to stand in.
  SEGFOLD_DEVICE int readable(int count) const {
    return tiles_.labelled && tiles_.segments.count == 0 ? 0 : count;
  }

  // Where an operand with a row for each element has a column of the `nth` row of a turn.
  SEGFOLD_DEVICE int64_t offset_in(const Rows& rows, int64_t column, int row, int nth) const {
    return start_at(rows, column) + (origin_ + row) * rows.row_stride +
           nth * (step() * rows.row_stride);
  }

 private:
  // Padded, since each thread writes a run of them.
  struct Labels {
    int64_t of[ElementTiles::kMostRows + ElementTiles::kMostRows / 16];
  };
  static SEGFOLD_DEVICE int padded(int row) { return row + (row >> 4); }

  SEGFOLD_DEVICE int step() const { return tiles_.teams.count; }

  SEGFOLD_DEVICE int64_t start_at(const Rows& rows, int64_t column) const {
    return start_of(rows, tiles_.frame, seat_.batch) + column * rows.column_stride;
  }

  // Each thread searches for the segment of its first row, and steps on from there.
  SEGFOLD_DEVICE void label() const {
    const int each = (rows_ + kBlockThreads - 1) / kBlockThreads;
    const int begin = thread_id() * each;
    const int end = lesser_of(begin + each, rows_);
    if (begin < end) {
      const Bounds bounds(tiles_.segments, tiles_.frame, seat_.batch);
      const int64_t count = tiles_.segments.count;
      // -1 stands for the elements before the first segment, and `count` for those after the last.
      int64_t segment = -1;
      int64_t highest = count;
      if (tiles_.anchors != nullptr) {
        segment = tiles_.anchors[seat_.flat_tile + seat_.batch];
        highest = tiles_.anchors[seat_.flat_tile + seat_.batch + 1];
      }
      const int64_t first = tiles_.first + origin_;
      const auto end_of = [&](int64_t s) { return s < count ? bounds[s + 1] : top<int64_t>(); };
      int64_t segment_end = first + begin;
      SEGFOLD_NO_UNROLL
      for (int row = begin; row < end; ++row) {
        const int64_t element = first + row;
        if (row > begin && element >= segment_end) segment_end = end_of(++segment);
        if (element >= segment_end) {
          segment = last_where(segment, highest, [&](int64_t s) { return bounds[s] <= element; });
          segment_end = end_of(segment);
        }
        shared<Labels>().of[padded(row)] = segment < count ? segment : kOutside;
      }
    }
    sync_block();
  }

  const ElementTiles& tiles_;
  Seat seat_;
  int64_t origin_;
  int rows_;
};

}  // namespace segfold::cuda
