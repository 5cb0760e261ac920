#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

namespace segfold {

inline constexpr int kMaxRank = 16;

/// Throws the `ValueError` for an array of more than `kMaxRank` axes.
[[noreturn]] void throw_too_many_axes();

/// One value per axis, stored inline: it costs no allocation and can be passed to a GPU kernel.
template <class T>
class PerAxis {
 public:
  // Leaves the unused values alone: clearing them would weigh on small calls.
  constexpr PerAxis() {}  // NOLINT(modernize-use-equals-default)
  PerAxis(std::initializer_list<T> values) : PerAxis(values.begin(), values.end()) {}
  template <class Source>
  PerAxis(const Source* first, const Source* last) {
    std::for_each(first, last, [this](const Source& value) { push_back(value); });
  }

  constexpr int size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr T& operator[](int axis) { return values_[axis]; }
  constexpr const T& operator[](int axis) const { return values_[axis]; }
  constexpr T& back() { return values_[size_ - 1]; }
  constexpr const T& back() const { return values_[size_ - 1]; }
  constexpr T* begin() { return values_; }
  constexpr T* end() { return values_ + size_; }
  constexpr const T* begin() const { return values_; }
  constexpr const T* end() const { return values_ + size_; }

  void push_back(const T& value) {
    if (size_ == kMaxRank) throw_too_many_axes();
    values_[size_++] = value;
  }

  /// A copy in which `axis` has another value.
  PerAxis with(int axis, const T& value) const {
    PerAxis result = *this;
    result[axis] = value;
    return result;
  }

  /// A copy that lacks `axis`.
  PerAxis without(int axis) const {
    PerAxis result = *this;
    std::copy(begin() + axis + 1, end(), result.begin() + axis);
    --result.size_;
    return result;
  }

  /// A copy with a new axis at position `axis`.
  PerAxis inserting(int axis, const T& value) const {
    PerAxis result = *this;
    result.push_back(value);
    std::rotate(result.begin() + axis, result.end() - 1, result.end());
    return result;
  }

  friend bool operator==(const PerAxis& a, const PerAxis& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  int size_ = 0;
  union {
    T values_[kMaxRank];
  };
};

/// A shape or its strides.
using Dims = PerAxis<int64_t>;

constexpr int64_t product(const Dims& dims) {
  int64_t result = 1;
  for (const int64_t size : dims) result *= size;
  return result;
}

}  // namespace segfold
