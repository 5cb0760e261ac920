#include "cpu/kernels/strip.h"

#include <algorithm>

#include "cpu/threads.h"

namespace segfold::cpu::SEGFOLD_TARGET {
namespace {

// What a chunk may hold. At width 1, at least 16 lanes share the rows, which keeps chains short.
constexpr int kMostValues = 16 * kLongestChain;
constexpr int kMostStagedRows = 4096;
constexpr int kMostResults = 4096;
constexpr int kMostSegments = 512;

// A table of this size stays in the second-level cache.
constexpr int64_t kCachedBytes = 1 << 20;

// Lines of a walk that are this long get pieces of their own, which can be read in place.
constexpr int kLongLine = 1024;

}  // namespace

template <class Lane>
struct Strip<Lane>::Buffers {
  alignas(64) Lane values[kMostValues + kPadding];
  alignas(64) Lane weights[kMostValues + kPadding];
  alignas(64) Lane initial[kMostResults + kPadding];
  alignas(64) Lane results[kMostSlots][kMostResults + kPadding];
  alignas(64) Lane spill[kMostSlots * kStripPitch];
  alignas(64) Wide<Lane> piece[kMostSlots * kStripPitch];
  alignas(64) Wide<Lane> total[kMostSlots * kStripPitch];
  alignas(64) int64_t offsets[kMostStagedRows + kLookAhead + kPadding];
  alignas(64) int64_t numbers[kMostStagedRows + kPadding];
  alignas(64) int64_t args[kMostResults + kPadding];
  alignas(64) int32_t bounds[kMostSegments + 1 + kLookAhead];
  alignas(64) hwy::MakeSigned<Lane> head_of[kStripPitch];
};

template <class Lane>
Strip<Lane>::Strip(const ReduceJob& job, const Folds<Lane>& folds, int64_t batch, int64_t column,
                   int width)
    : job_(job),
      folds_(folds),
      buffers_(thread_scratch<Buffers>()),
      bounds_(job.segments, job.frame, batch),
      batch_(batch),
      column_(column),
      width_(width),
      flip_(flips_sign(job.src.rows.dtype, job.finish.reduction)),
      in_place_(reads_in_place(job, folds)) {
  const Rows& src = job.src.rows;
  const auto start = reinterpret_cast<intptr_t>(src.data);
  // The hardware finds rows that follow one another by itself.
  prefetches_ = (job.src.index || src.row_stride != width) &&
                reinterpret_cast<intptr_t>(src.end) - start > kCachedBytes;
  straddles_lines_ = (start | (src.row_stride | width) * size_of(src.dtype)) % 64 != 0;
  if (job.weight.rows) {
    const int64_t first_head = column / job.head_width;
    heads_ = static_cast<int>((column + width - 1) / job.head_width - first_head + 1);
    int head = 0;
    int64_t next_head_at = (first_head + 1) * job.head_width - column;
    for (int c = 0; heads_ > 1 && c < width + kLanes<Lane>; ++c) {
      if (c == next_head_at && c < width) ++head, next_head_at += job.head_width;
      buffers_.head_of[c] = head;
    }
  }
  if (width == 1) {
    const bool walks = !job.walk_shape.empty();
    const bool consecutive =
        walks ? job.walk_strides.back() == 1 && job.walk_shape.back() >= kLongLine
              : job.src.rows.row_stride == 1 && !job.src.index;
    in_place_ = folds.direct != nullptr && !job.weight.rows && consecutive;
    most_rows_ = in_place_ ? kMostValues : kMostStagedRows;
  } else {
    most_rows_ = std::min(kLongestChain, kMostValues / (in_place_ ? std::max(heads_, 1) : width));
  }
}

// Single values that are sure to be read in place need not fit a buffer. Four chains in each lane
// share them.
template <class Lane>
int Strip<Lane>::most_rows_from(int64_t first) const {
  constexpr int kLongRun = 4 * kLanes<Lane> * kLongestChain;
  const bool unbuffered = width_ == 1 && in_place_ && job_.walk_shape.empty() &&
                          first + kLongRun + kLanes<Lane> <= job_.elements;
  return unbuffered ? std::max(kLongRun, most_rows_) : most_rows_;
}

template <class Lane>
void Strip<Lane>::reduce_segments(int64_t first, int64_t last) {
  const int64_t most_segments = std::min(kMostSegments, kMostResults / width_);
  while (first < last) {
    const int64_t limit = bounds_[first] + most_rows_from(bounds_[first]);
    int64_t stop = std::min(last, first + most_segments);
    if (bounds_[stop] > limit) {
      stop = last_where(first, stop, [&](int64_t s) { return bounds_[s] <= limit; });
    }
    if (stop == first) {
      finish_segment(first, fold_part(first, bounds_[first], bounds_[first + 1]), kStripPitch);
      ++first;
    } else {
      reduce_chunk(first, static_cast<int>(stop - first));
      first = stop;
    }
  }
}

template <class Lane>
void Strip<Lane>::reduce_chunk(int64_t first, int segments) {
  const int64_t begin = bounds_[first];
  int32_t* bounds = buffers_.bounds;
  if (job_.segments.indptr) {
    visit_list(job_.segments.indptr, job_.frame, batch_, first, [=](auto* indptr, auto stride) {
      for (int s = 0; s <= segments; ++s) bounds[s] = static_cast<int>(indptr[s * stride] - begin);
    });
  } else {
    const auto length = static_cast<int>(job_.segments.length);
    for (int s = 0; s <= segments; ++s) bounds[s] = s * length;
  }

  Chunk<Lane> chunk = new_chunk(segments, width_, first, true);
  chunk.finish = &job_.finish;
  const Tile out = tile_of(job_.out, first, segments);
  const bool straight_out = size_of(job_.out.dtype) == sizeof(Lane) && !flip_ &&
                            job_.out.column_stride == 1 && stores_exactly<Lane>(width_);
  if (straight_out) {
    chunk.out[0] = static_cast<Lane*>(job_.out.data) + out.origin;
    chunk.out_stride = out.step;
  }
  run(chunk, {batch_, begin, bounds[segments]});
  if (!straight_out) unstage(chunk.out[0], flip_, job_.out, out);
  if (job_.second) unstage(chunk.out[1], false, job_.second, tile_of(job_.second, first, segments));
  if (job_.arg) write_args(chunk.out[1], begin, first, segments);
}

template <class Lane>
Wide<Lane>* Strip<Lane>::fold_part(int64_t segment, int64_t begin, int64_t end) {
  for (int64_t next = begin; next < end;) {
    const bool with_initial = job_.initial && next == bounds_[segment];
    const auto [rows, together] = next_piece(next, end, !with_initial);
    buffers_.bounds[0] = 0;
    buffers_.bounds[1] = rows;
    Chunk<Lane> chunk = new_chunk(1, width_ * together, segment, with_initial);
    if (together == 1) {
      run(chunk, {batch_, next, rows});
    } else {
      run_joined(chunk, next, rows);
    }
    absorb(next, together, next == begin);
    next += int64_t{rows} * together;
  }
  return buffers_.total;
}

// Narrow rows that follow one another fill whole vectors if several are taken as one. So do the
// single values in a short line of a walk.
template <class Lane>
auto Strip<Lane>::next_piece(int64_t begin, int64_t end, bool may_join) const -> Piece {
  constexpr int64_t kLeastJoinedRows = 16;
  const Rows& src = job_.src.rows;
  const bool walks = !job_.walk_shape.empty();
  const int64_t line = walks ? job_.walk_shape.back() : 0;
  int64_t rows = std::min<int64_t>(end - begin, most_rows_from(begin));
  int64_t together = 1;
  if (walks && width_ == 1 && job_.walk_strides.back() == 1 && folds_.direct != nullptr) {
    const bool joins = line >= kLanes<Lane> && line < kLongLine;
    if (in_place_ || (joins && begin % line != 0)) rows = std::min(rows, line - begin % line);
    if (joins && begin % line == 0) together = line;
  } else if (!walks && in_place_ && width_ > 1 && width_ < kLanes<Lane> &&
             src.row_stride == width_ && !job_.src.index && !job_.weight.rows) {
    together = 4 * kLanes<Lane> / width_;
  }
  if (!may_join || together == 1 || end - begin < kLeastJoinedRows * together) {
    return {static_cast<int>(rows), 1};
  }
  return {static_cast<int>(std::min<int64_t>((end - begin) / together, kLongestChain)),
          static_cast<int>(together)};
}

template <class Lane>
void Strip<Lane>::run_joined(Chunk<Lane>& chunk, int64_t first, int rows) {
  const Rows& src = job_.src.rows;
  int64_t* offsets = buffers_.offsets;
  if (job_.walk_shape.empty()) {
    for (int j = 0; j < rows; ++j) offsets[j] = first * src.row_stride + int64_t{j} * chunk.width;
  } else {
    Odometer lines(job_.walk_shape, job_.walk_strides, first);
    for (int j = 0; j < rows; ++j, lines.next_line()) offsets[j] = lines.offset();
  }
  std::fill_n(offsets + rows, kLookAhead, offsets[rows - 1]);
  chunk.rows = static_cast<const std::byte*>(src.data) +
               src.offset_of(job_.frame, batch_, 0, column_) * size_of(src.dtype);
  folds_.direct(chunk);
}

// Merges the states that a piece left in `results` into `total`.
template <class Lane>
void Strip<Lane>::absorb(int64_t first, int together, bool is_first_piece) {
  const int width = width_;
  Wide<Lane>* wide = is_first_piece ? buffers_.total : buffers_.piece;
  for (int k = 0; k < folds_.slots; ++k) {
    std::copy_n(buffers_.results[k], together * width, wide + k * kStripPitch);
  }
  for (int part = 0; job_.arg && part < together; ++part) {
    const auto origin = static_cast<Wide<Lane>>(first + part);
    Wide<Lane>* positions = wide + kStripPitch + part * width;
    for (int c = 0; c < width; ++c) {
      positions[c] = positions[c] < 0 ? -1 : positions[c] * together + origin;
    }
  }
  for (int parts = together; parts > 1; parts -= parts / 2) {
    folds_.merge(wide, kStripPitch, wide + (parts - parts / 2) * width, kStripPitch,
                 parts / 2 * width);
  }
  if (!is_first_piece) folds_.merge(buffers_.total, kStripPitch, wide, kStripPitch, width);
}

template <class Lane>
void Strip<Lane>::finish_segment(int64_t segment, Wide<Lane>* states, int pitch) {
  folds_.finish(states, pitch, width_, bounds_[segment + 1] - bounds_[segment], job_.finish);
  const auto write = [&](const Wide<Lane>* slot, const Rows& to) {
    Lane* narrow = buffers_.results[0];
    std::transform(slot, slot + width_, narrow, [](auto x) { return static_cast<Lane>(x); });
    unstage(narrow, flip_, to, tile_of(to, segment, 1));
  };
  write(states, job_.out);
  if (job_.second) write(states + pitch, job_.second);
  if (job_.arg) write_args(states + pitch, 0, segment, 1);
}

// A chunk for the bounds in the buffer, with its states going to `results`.
template <class Lane>
Chunk<Lane> Strip<Lane>::new_chunk(int segments, int width, int64_t initial_from,
                                   bool with_initial) {
  std::fill_n(buffers_.bounds + segments + 1, kLookAhead, buffers_.bounds[segments]);
  Chunk<Lane> chunk{.offsets = buffers_.offsets,
                    .width = width,
                    .prefetches = prefetches_,
                    .straddles_lines = straddles_lines_,
                    .bounds = buffers_.bounds,
                    .segments = segments,
                    .fill = job_.fill.template as_lane<Lane>(flip_),
                    .out_stride = width,
                    .spill = buffers_.spill};
  for (int k = 0; k < kMostSlots; ++k) chunk.out[k] = buffers_.results[k];
  if (with_initial && job_.initial) {
    stage(job_.initial, tile_of(job_.initial, initial_from, segments), flip_, buffers_.initial);
    chunk.initial = buffers_.initial;
  }
  return chunk;
}

// Points the chunk at its rows, in place if possible, and folds it. Both ways give the same bits.
template <class Lane>
void Strip<Lane>::run(Chunk<Lane>& chunk, const Run& rows) {
  if (job_.weight.rows && rows.count > 0) stage_weights(rows);
  if (width_ == 1) return run_values(chunk, rows);
  if (loops_take_weights(job_)) {
    chunk.weights = buffers_.weights;
    chunk.heads = heads_;
    chunk.head_of = buffers_.head_of;
  }
  const Rows& src = job_.src.rows;
  if (rows.count > 0) {
    const Tile tile = locate_rows(rows);
    if (in_place_ && !overruns(tile, overrun_of<Lane>(width_))) {
      chunk.rows = static_cast<const std::byte*>(src.data) + tile.origin * size_of(src.dtype);

      return folds_.direct(chunk);
    }
    stage(src, tile, flip_, buffers_.values);
    if (job_.weight.rows && chunk.weights == nullptr) multiply_by_weights(rows.count);
  }
  const int64_t width = width_;
  for (int j = 0; j < rows.count; ++j) buffers_.offsets[j] = j * width;
  std::fill_n(buffers_.offsets + rows.count, kLookAhead, 0);
  chunk.rows = buffers_.values;
  folds_.staged(chunk);
}

template <class Lane>
void Strip<Lane>::run_values(Chunk<Lane>& chunk, const Run& rows) {
  const Rows& src = job_.src.rows;
  const auto fold_in_place = [&](const Tile& line) {
    if (!in_place_ || line.rows < rows.count || overruns(line, overrun_of<Lane>(1))) return false;
    chunk.rows = static_cast<const std::byte*>(src.data) + line.origin * size_of(src.dtype);
    folds_.direct(chunk);
    return true;
  };
  constexpr int kShortLine = 16;
  if (rows.count == 0) {
    // There is nothing to stage.
  } else if (!job_.walk_shape.empty() && job_.walk_shape.back() >= kShortLine) {
    bool done = false;
    const int64_t origin = src.offset_of(job_.frame, batch_, 0, column_);
    Odometer(job_.walk_shape, job_.walk_strides, rows.first)
        .for_each_line(rows.count, [&](int64_t offset, int before, int count) {
          const Tile line{origin + offset, job_.walk_strides.back(), nullptr, count, 1};
          done = fold_in_place(line);
          if (!done) stage(src, line, flip_, buffers_.values + before);
        });
    if (done) return;
  } else {
    const Tile tile = locate_rows(rows);
    if (fold_in_place(tile)) return;
    stage(src, tile, flip_, buffers_.values);
    if (job_.weight.rows) multiply_by_weights(rows.count);
  }
  chunk.rows = buffers_.values;
  folds_.staged(chunk);
}

// Where the rows lie. Above width 1 it also fills `offsets`, with those of the next rows to fetch.
template <class Lane>
Tile Strip<Lane>::locate_rows(const Run& rows) {
  const Source& src = job_.src;
  const bool even = !src.index && job_.walk_shape.empty();
  if (even && (width_ == 1 || !in_place_)) return tile_of(src.rows, rows.first, rows.count);

  int64_t* offsets = buffers_.offsets;
  if (width_ == 1 && src.index) {
    Tile tile = tile_of(src.rows, 0, rows.count);
    tile.numbers = row_numbers(src, {}, job_.frame, rows, offsets);
    return tile;
  }
  const int count =
      static_cast<int>(std::min<int64_t>(rows.count + kLookAhead, job_.elements - rows.first));
  if (job_.walk_shape.empty()) {
    row_offsets(src, {}, job_.frame, {batch_, rows.first, count}, src.rows.row_stride, offsets);
  } else {
    const int64_t step = job_.walk_strides.back();
    const Pack<int64_t> steps = Pack<int64_t>::lane_numbers() * Pack<int64_t>(step);
    Odometer(job_.walk_shape, job_.walk_strides, rows.first)
        .for_each_line(count, [&](int64_t offset, int before, int length) {
          for (int i = 0; i < length; i += kLanes<int64_t>) {
            (steps + Pack<int64_t>(offset + i * step)).store(offsets + before + i);
          }
        });
  }
  std::fill(offsets + count, offsets + rows.count + kLookAhead, offsets[count - 1]);
  return {src.rows.offset_of(job_.frame, batch_, 0, column_), 1, offsets, rows.count, width_};
}

// Whether reading `overrun` values past some row of the tile would leave the array.
template <class Lane>
bool Strip<Lane>::overruns(const Tile& tile, int overrun) const {
  if (overrun == 0) return false;
  int64_t highest = tile.numbers == nullptr ? tile.rows - 1 : tile.numbers[0];
  for (int j = 0; tile.numbers != nullptr && j < tile.rows + kRowsUnbranched; ++j) {
    highest = std::max(highest, tile.numbers[j]);
  }
  const Rows& src = job_.src.rows;
  const int64_t bytes = static_cast<const std::byte*>(src.end) - static_cast<std::byte*>(src.data);
  return (tile.origin + highest + tile.width + overrun) * size_of(src.dtype) > bytes;
}

template <class Lane>
void Strip<Lane>::stage_weights(const Run& rows) {
  const Source& weight = job_.weight;
  Tile tile = even_tile(weight.rows, job_.frame, batch_, weight.index ? 0 : rows.first, rows.count,
                        column_ / job_.head_width, heads_);
  if (weight.index) {
    tile.numbers = row_numbers(weight, {}, job_.frame, rows, buffers_.numbers);
  }
  stage(weight.rows, tile, false, buffers_.weights);
}

template <class Lane>
void Strip<Lane>::multiply_by_weights(int rows) {
  if constexpr (std::is_floating_point_v<Lane>) {
    Lane* __restrict values = buffers_.values;
    const Lane* __restrict weights = buffers_.weights;
    const int width = width_;
    if (heads_ == width) {
      for (int i = 0; i < rows * width; ++i) values[i] *= weights[i];
      return;
    }
    for (int j = 0; j < rows; ++j, values += width, weights += heads_) {
      if (heads_ == 1) {
        for (int c = 0; c < width; ++c) values[c] *= weights[0];
      } else {
        for (int c = 0; c < width; ++c) values[c] *= weights[buffers_.head_of[c]];
      }
    }
  }
}

// `positions` count from element `origin`, and are negative where there is no arg.
template <class Lane>
template <class Position>
void Strip<Lane>::write_args(const Position* positions, int64_t origin, int64_t first,
                             int segments) {
  const Tile tile = tile_of(job_.arg, first, segments);
  const bool straight = is_packed(job_.arg, tile);
  int64_t* __restrict args =
      straight ? static_cast<int64_t*>(job_.arg.data) + tile.origin : buffers_.args;
  const int64_t none = job_.no_arg;
  const int width = width_;
  const auto convert_all = [&](int begin, int end, auto name) {
    for (int i = begin; i < end; ++i) {
      const auto position = static_cast<int64_t>(positions[i]);
      args[i] = position < 0 ? none : name(position + origin, i);
    }
  };
  const int64_t length = job_.segments.length;
  if (job_.arg_names) {
    visit_list(job_.arg_names, job_.frame, batch_, 0, [&](const auto* names, auto stride) {
      convert_all(0, segments * width, [=](int64_t e, int) { return int64_t{names[e * stride]}; });
    });
  } else if (job_.segments.indptr) {
    convert_all(0, segments * width, [](int64_t e, int) { return e; });
  } else if (width == 1) {
    convert_all(0, segments, [=](int64_t e, int s) { return e - (first + s) * length; });
  } else {
    for (int s = 0; s < segments; ++s) {
      const int64_t start = (first + s) * length;
      convert_all(s * width, (s + 1) * width, [=](int64_t e, int) { return e - start; });
    }
  }
  if (!straight) unstage(args, false, job_.arg, tile);
}

template class Strip<float>;
template class Strip<double>;
template class Strip<int32_t>;
template class Strip<int64_t>;

}  // namespace segfold::cpu::SEGFOLD_TARGET
