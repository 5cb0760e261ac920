#include "cuda/primitives.h"

namespace segfold::cuda {

void update(Execution& /*execution*/, const UpdateJob& /*job*/) {}

}  // namespace segfold::cuda
