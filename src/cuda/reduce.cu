// Picks the kernel for a reduction.
#include "cuda/primitives.h"
#include "cuda/reduction.h"

namespace segfold::cuda {

void reduce(Execution& execution, const ReduceJob& job) {
  if (job.segments.count == 0) return;
  if (!job.segments.indptr && !job.src.index && !job.weight.rows) {
    reduce_uniform(execution, job);
  } else if (!try_reduce_ragged_floats(execution, job)) {
    reduce_ragged(execution, job);
  }
}

}  // namespace segfold::cuda
