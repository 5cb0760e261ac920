#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>

namespace segfold {

/// The bits of an IEEE 754 binary16 number.
struct Float16 {
  uint16_t bits;
};

/// The upper 16 bits of a float.
struct BFloat16 {
  uint16_t bits;
};

enum class Dtype : uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

/// The element type of each `Dtype`, in the same order.
using ElementTypes = std::tuple<bool, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t,
                                uint32_t, uint64_t, Float16, BFloat16, float, double>;
inline constexpr int kDtypeCount = std::tuple_size_v<ElementTypes>;

template <class T, size_t kCandidate = 0>
constexpr Dtype dtype_of() {
  if constexpr (std::is_same_v<std::remove_cv_t<T>,
                               std::tuple_element_t<kCandidate, ElementTypes>>) {
    return static_cast<Dtype>(kCandidate);
  } else {
    return dtype_of<T, kCandidate + 1>();
  }
}

constexpr bool is_floating(Dtype dtype) { return dtype >= Dtype::kFloat16; }

/// Bytes per element.
constexpr int size_of(Dtype dtype) {
  switch (dtype) {
    case Dtype::kBool:
    case Dtype::kInt8:
    case Dtype::kUInt8:
      return 1;
    case Dtype::kInt16:
    case Dtype::kUInt16:
    case Dtype::kFloat16:
    case Dtype::kBFloat16:
      return 2;
    case Dtype::kInt32:
    case Dtype::kUInt32:
    case Dtype::kFloat32:
      return 4;
    default:
      return 8;
  }
}

/// NumPy's name for the dtype, such as "float32".
std::string_view name_of(Dtype dtype);
std::optional<Dtype> dtype_named(std::string_view name);

}  // namespace segfold
