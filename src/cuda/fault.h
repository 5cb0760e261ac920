// How a call's kernels learn that one of its checks has failed.
#pragma once

#include <cstdint>

#include "cuda/device.h"

namespace segfold::cuda {

// A kernel that follows a checked index, reads what such a kernel wrote, or writes in place, takes
// one of these and starts with `if (fault.raised()) return;`. All its threads get the same answer.
struct FaultFlag {
  // Null in a call without checks.
  uint64_t* word = nullptr;
  // Unique to the call, so that the word needs no clearing beforehand.
  uint64_t token = 0;

  SEGFOLD_DEVICE bool raised() const { return word != nullptr && *word == token; }
};

// Queues the call's checks so far, and returns its flag for the kernels that follow.
FaultFlag fault_flag(Execution& execution);

}  // namespace segfold::cuda
