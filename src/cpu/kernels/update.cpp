#include "cpu/kernels/primitives.h"

namespace segfold::cpu::SEGFOLD_TARGET {

void update(Execution&, const UpdateJob&) { __builtin_trap(); }

}  // namespace segfold::cpu::SEGFOLD_TARGET
