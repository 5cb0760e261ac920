// Conversions between float and the 16-bit formats, one value at a time.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "core/portable.h"
#include "segfold/dtype.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace segfold {

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

SEGFOLD_INLINE float to_float(BFloat16 x) {
#ifdef __CUDA_ARCH__
  return __uint_as_float(uint32_t{x.bits} << 16);
#else
  return std::bit_cast<float>(uint32_t{x.bits} << 16);
#endif
}

SEGFOLD_INLINE float to_float(Float16 x) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(x.bits));
#else
  const uint32_t sign = (x.bits & 0x8000U) << 16;
  const uint32_t magnitude = x.bits & 0x7FFFU;
  // Normal numbers move to float's exponent bias; infinity and NaN move to its top exponent.
  const uint32_t rebias = magnitude >= 0x7C00U ? 224U << 23 : 112U << 23;
  const uint32_t subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(sign | (magnitude < 0x400U ? subnormal : (magnitude << 13) + rebias));
#endif
}

// Rounds to nearest, ties to even.
SEGFOLD_INLINE BFloat16 to_bfloat16(float x) {
#ifdef __CUDA_ARCH__
  return {__bfloat16_as_ushort(__float2bfloat16_rn(x))};
#else
  const auto bits = std::bit_cast<uint32_t>(x);
  const uint32_t rounded = (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16;
  return {static_cast<uint16_t>(x != x ? (bits >> 16) | 0x40U : rounded)};
#endif
}

// Rounds to nearest, ties to even.
SEGFOLD_INLINE Float16 to_float16(float x) {
#ifdef __CUDA_ARCH__
  return {__half_as_ushort(__float2half_rn(x))};
#else
  const auto bits = std::bit_cast<uint32_t>(x);
  const uint32_t magnitude = bits & 0x7FFFFFFFU;
  const uint32_t normal = (magnitude - (112U << 23) + 0xFFFU + ((magnitude >> 13) & 1U)) >> 13;
  // Floats just above 0.5 are spaced like float16's subnormals, so this addition does the rounding.
  const uint32_t subnormal =
      std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - (126U << 23);
  const uint32_t finite = magnitude < (113U << 23) ? subnormal : normal;
  const uint32_t beyond = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
  const uint32_t sign = (bits >> 16) & 0x8000U;
  return {static_cast<uint16_t>(sign | (magnitude >= (143U << 23) ? beyond : finite))};
#endif
}

// `static_cast`, extended to the 16-bit formats.
template <class To, class From>
SEGFOLD_INLINE To convert(From x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (kIsHalf<From>) {
    return convert<To>(to_float(x));
  } else if constexpr (std::is_same_v<To, Float16>) {
    return to_float16(static_cast<float>(x));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return to_bfloat16(static_cast<float>(x));
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace segfold
