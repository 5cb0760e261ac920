#include "cpu/kernels/locate.h"

namespace segfold::cpu::SEGFOLD_TARGET {

void row_numbers(const Source& source, const Segments& segments, const Frame& frame, const Run& run,
                 int64_t step, int64_t* numbers) {
  const int count = run.count;
  if (source.per_segment) {
    for_each_segment(segments, frame, run, [&](int64_t segment, int begin, int end) {
      fill_overrunning(numbers, begin, end, segment * step);
    });
  } else if (source.index) {
    visit_list(source.index, frame, run.batch, run.first, [=](const auto* index, auto stride) {
      for (int i = 0; i < count; ++i) numbers[i] = index[i * stride] * step;
    });
  } else {
    const int64_t first = run.first * step;
    for (int i = 0; i < count; ++i) numbers[i] = first + i * step;
  }
}

}  // namespace segfold::cpu::SEGFOLD_TARGET
