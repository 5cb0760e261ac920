// Applies an element-wise formula: each input is staged as a packed tile, so that the formula's own
// loop is flat.
#include <algorithm>

#include "cpu/kernels/primitives.h"
#include "cpu/kernels/staging.h"
#include "cpu/kernels/tiles.h"

namespace segfold::cpu::SEGFOLD_TARGET {
namespace {

constexpr int kValuesPerTile = 2048;
constexpr int kWidestTile = 512;
constexpr int64_t kValuesPerTask = 8192;

template <class Lane>
struct Buffers {
  alignas(64) Lane inputs[kMostInputs][kValuesPerTile + kPadding];
  alignas(64) Lane out[kValuesPerTile + kPadding];
  alignas(64) int64_t numbers[kValuesPerTile + kPadding];
};

template <class F, class Lane>
void apply(const Lane* const* inputs, Lane parameter, int count, Lane* out) {
  using V = Pack<Lane>;
  const Lane* from[F::kInputs];
  std::copy_n(inputs, F::kInputs, from);
  for (int i = 0; i < count; i += V::kSize) {
    V in[F::kInputs];
    SEGFOLD_UNROLL
    for (int k = 0; k < F::kInputs; ++k) in[k] = V::load(from[k] + i);
    F::apply(in, V(parameter)).store(out + i);
  }
}

bool same_rows(const Source& a, const Source& b) {
  return a.per_segment == b.per_segment && a.index.data == b.index.data &&
         a.index.dtype == b.index.dtype && a.index.row_stride == b.index.row_stride &&
         a.index.batch_strides == b.index.batch_strides;
}

template <class Lane>
class Mapper {
 public:
  explicit Mapper(const MapJob& job) : job_(job) {
    visit_formula(job.formula, [&]<class F>(F) {
      inputs_ = F::kInputs;
      apply_ = apply<F, Lane>;
    });
  }

  void map_tile(const Run& run, int64_t column, int width) const {
    auto& buffers = thread_scratch<Buffers<Lane>>();
    const int count = run.count * width;
    const auto in_place = [&](const Rows& array, const Tile& tile) -> Lane* {
      const bool fits =
          array.dtype == dtype_of<Lane>() && is_packed(array, tile) && count % kLanes<Lane> == 0;
      return fits ? static_cast<Lane*>(array.data) + tile.origin : nullptr;
    };
    const Lane* inputs[kMostInputs] = {};
    const Source* numbered = nullptr;
    for (int k = 0; k < inputs_; ++k) {
      const Source& source = job_.inputs[k];
      const bool picks = source.index || source.per_segment;
      Tile tile = even_tile(source.rows, job_.frame, run.batch, picks ? 0 : run.first, run.count,
                            column, width);
      if (!picks && (inputs[k] = in_place(source.rows, tile)) != nullptr) continue;
      inputs[k] = buffers.inputs[k];
      if (source.per_segment && width == 1 && source.rows.dtype == dtype_of<Lane>()) {
        const Lane* values = static_cast<const Lane*>(source.rows.data) + tile.origin;
        for_each_segment(job_.segments, job_.frame, run, [&](int64_t segment, int begin, int end) {
          fill_overrunning(buffers.inputs[k], begin, end, values[segment * tile.step]);
        });
        continue;
      }
      if (picks) {
        if (numbered == nullptr || !same_rows(*numbered, source)) {
          row_numbers(source, job_.segments, job_.frame, run, 1, buffers.numbers);
        }
        numbered = &source;
        tile.numbers = buffers.numbers;
      }
      stage(source.rows, tile, false, buffers.inputs[k]);
    }
    const Tile tile =
        even_tile(job_.out, job_.frame, run.batch, run.first, run.count, column, width);
    Lane* out = in_place(job_.out, tile);
    apply_(inputs, static_cast<Lane>(job_.parameter), count, out != nullptr ? out : buffers.out);
    if (out == nullptr) unstage(buffers.out, false, job_.out, tile);
  }

  void fill_tile(const Run& run, int64_t column, int width) const {
    Lane* out = thread_scratch<Buffers<Lane>>().out;
    std::fill_n(out, run.count * width, static_cast<Lane>(job_.outside));
    unstage(out, false, job_.out,
            even_tile(job_.out, job_.frame, run.batch, run.first, run.count, column, width));
  }

 private:
  const MapJob& job_;
  int inputs_ = 0;
  void (*apply_)(const Lane* const*, Lane, int, Lane*) = nullptr;
};

}  // namespace

void map(Execution& execution, const MapJob& job) {
  const int64_t width = job.frame.width;
  const int64_t tile_width = std::min<int64_t>(width, kWidestTile);
  int64_t rows = kValuesPerTile / tile_width;
  // Tiles of whole vectors can be read and written in place.
  if (rows > 16) rows -= rows % 16;
  const Tiling tiling{job.elements, rows, divide_up(kValuesPerTask, width)};
  visit_among<float, double>(job.lane, [&]<class Lane>(Lane) {
    const Mapper<Lane> mapper(job);
    const auto by_tiles = [&](auto step) {
      return [&, step](const Run& run) {
        for (int64_t column = 0; column < width; column += tile_width) {
          (mapper.*step)(run, column, static_cast<int>(std::min(tile_width, width - column)));
        }
      };
    };
    for_each_run(execution.threads(), job.frame, job.segments, tiling,
                 by_tiles(&Mapper<Lane>::map_tile), by_tiles(&Mapper<Lane>::fill_tile));
  });
}

}  // namespace segfold::cpu::SEGFOLD_TARGET
