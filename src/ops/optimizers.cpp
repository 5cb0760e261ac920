#include "ops/operator.h"

namespace segfold {

std::vector<Operator> optimizer_operators() { return {}; }

}  // namespace segfold
