#include "cuda/primitives.h"

namespace segfold::cuda {

void topk(Execution& /*execution*/, const TopkJob& /*job*/) {}
void count_kept(Execution& /*execution*/, const KeptJob& /*job*/) {}

}  // namespace segfold::cuda
