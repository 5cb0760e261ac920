#pragma once

#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <utility>

#include "segfold/dtype.h"
#include "segfold/per_axis.h"

namespace segfold {

enum class DeviceKind : uint8_t { kCpu, kCuda };

struct Device {
  DeviceKind kind = DeviceKind::kCpu;
  int id = 0;

  friend bool operator==(const Device&, const Device&) = default;
};

/// The strides of a row-major array without gaps.
Dims packed_strides(const Dims& shape);

/// Describes an array that someone else owns. Strides count elements, and may be 0 or negative.
struct TensorView {
  void* data = nullptr;
  Dtype dtype = Dtype::kFloat32;
  Device device;
  Dims shape;
  Dims strides;

  int rank() const { return shape.size(); }
  int64_t count() const { return product(shape); }

  /// This view without `axis`, which is fixed at `position`.
  TensorView at(int axis, int64_t position) const;
  /// This view with a new axis of length 1.
  TensorView with_new_axis(int axis) const;
};

/// Views packed, row-major memory. Operators write only to arguments documented as in place.
template <class T>
TensorView view(const T* data, const Dims& shape, Device device = {}) {
  return {const_cast<T*>(data), dtype_of<T>(), device, shape, packed_strides(shape)};
}

/// Throws a `ValueError` unless an array of this shape has exactly `count` elements.
void require_count(const Dims& shape, int64_t count);

/// Views a container such as `std::vector`, in the given shape.
template <std::ranges::contiguous_range Values>
TensorView view(const Values& values, const Dims& shape) {
  require_count(shape, std::ranges::ssize(values));
  return view(std::ranges::data(values), shape);
}

/// Views a container as a 1-D array.
template <std::ranges::contiguous_range Values>
TensorView view(const Values& values) {
  return view(values, {std::ranges::ssize(values)});
}

/// A packed, row-major result. Copies share its memory.
class Tensor : public TensorView {
 public:
  Tensor() = default;
  Tensor(std::shared_ptr<void> memory, Dtype type, Device place, const Dims& sizes)
      : TensorView{memory.get(), type, place, sizes, packed_strides(sizes)},
        memory_(std::move(memory)) {}

  /// The elements, in the memory of the tensor's device. Throws a `TypeError` for another `T`.
  template <class T>
  std::span<T> elements() const {
    require_dtype(dtype_of<T>());
    return {static_cast<T*>(data), static_cast<size_t>(count())};
  }

 private:
  void require_dtype(Dtype expected) const;

  std::shared_ptr<void> memory_;
};

}  // namespace segfold
