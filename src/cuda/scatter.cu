#include "cuda/primitives.h"

namespace segfold::cuda {

void scatter(Execution& execution, const ScatterJob& job) { scatter_by_grouping(execution, job); }

}  // namespace segfold::cuda
