#include "cpu/kernels/primitives.h"

namespace segfold::cpu::SEGFOLD_TARGET {

void topk(Execution&, const TopkJob&) { __builtin_trap(); }
void count_kept(Execution&, const KeptJob&) { __builtin_trap(); }

}  // namespace segfold::cpu::SEGFOLD_TARGET
