// Marks code that is compiled for both the host and the GPU.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define SEGFOLD_INLINE __host__ __device__ __forceinline__
#define SEGFOLD_UNROLL _Pragma("unroll")
#else
#define SEGFOLD_INLINE inline __attribute__((always_inline))
#define SEGFOLD_UNROLL _Pragma("GCC unroll 16")
#endif

namespace segfold {

constexpr int64_t divide_up(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t round_up(int64_t value, int64_t step) { return divide_up(value, step) * step; }

}  // namespace segfold
