#include "ops/operator.h"

namespace segfold {

std::vector<Operator> topk_operators() { return {}; }

}  // namespace segfold
