#include "segfold/tensor.h"

#include <algorithm>

#include "core/message.h"
#include "segfold/errors.h"

namespace segfold {

void throw_too_many_axes() { fail<ValueError>("segfold takes at most ", kMaxRank, " axes"); }

Dims packed_strides(const Dims& shape) {
  Dims strides = shape;
  // Unsigned, since the other axes of an empty array may be long enough to overflow.
  uint64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = static_cast<int64_t>(stride);
    stride *= static_cast<uint64_t>(std::max<int64_t>(shape[axis], 1));
  }
  return strides;
}

TensorView TensorView::at(int axis, int64_t position) const {
  const int64_t offset = count() == 0 ? 0 : position * strides[axis] * size_of(dtype);
  return {static_cast<std::byte*>(data) + offset, dtype, device, shape.without(axis),
          strides.without(axis)};
}

TensorView TensorView::with_new_axis(int axis) const {
  return {data, dtype, device, shape.inserting(axis, 1), strides.inserting(axis, 0)};
}

void require_count(const Dims& shape, int64_t count) {
  int64_t total = 1;
  const auto is_invalid = [&](int64_t size) {
    return size < 0 || __builtin_mul_overflow(total, size, &total);
  };
  if (std::any_of(shape.begin(), shape.end(), is_invalid) || total != count) {
    fail<ValueError>("view: shape ", shape, " does not fit ", count, " elements");
  }
}

void Tensor::require_dtype(Dtype expected) const {
  if (dtype != expected) fail<TypeError>("elements: the tensor holds ", dtype, ", not ", expected);
}

}  // namespace segfold
