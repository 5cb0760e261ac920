#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "segfold/dtype.h"
#include "segfold/per_axis.h"

namespace segfold {

/// The length of an axis: a number, a name plus an offset, or unknown.
class Size {
 public:
  constexpr Size() = default;
  constexpr Size(int64_t value) : offset_(value) {}  // NOLINT(google-explicit-constructor)

  /// `name` is not copied, and must outlive the size.
  static constexpr Size named(const char* name) { return {name, 0}; }
  static constexpr Size unknown() { return {"", 0}; }

  constexpr bool is_known() const { return name_ == nullptr; }
  /// Empty for a number and for an unknown size.
  constexpr std::string_view name() const { return is_known() ? "" : name_; }
  /// The number itself, or the offset from the name.
  constexpr int64_t value() const { return offset_; }

  constexpr bool is(int64_t number) const { return is_known() && offset_ == number; }
  /// Whether both are numbers, and differ. Anything else could still turn out equal.
  constexpr bool conflicts_with(Size other) const {
    return is_known() && other.is_known() && offset_ != other.offset_;
  }

  friend constexpr Size operator+(Size size, int64_t change) {
    const bool anonymous = !size.is_known() && size.name().empty();
    // Unsigned, since a size may come from a user and be as large as any int64.
    const uint64_t sum = static_cast<uint64_t>(size.offset_) + static_cast<uint64_t>(change);
    return anonymous ? size : Size(size.name_, static_cast<int64_t>(sum));
  }
  friend constexpr Size operator-(Size size, int64_t change) { return size + -change; }
  friend constexpr bool operator==(Size a, Size b) {
    return a.is_known() == b.is_known() && a.name() == b.name() && a.offset_ == b.offset_;
  }

 private:
  constexpr Size(const char* name, int64_t offset) : name_(name), offset_(offset) {}

  const char* name_ = nullptr;
  int64_t offset_ = 0;
};

using Shape = PerAxis<Size>;

/// What inference knows of an array. Without a shape, even the rank is unknown.
struct Spec {
  std::optional<Shape> shape;
  Dtype dtype = Dtype::kFloat32;

  friend bool operator==(const Spec&, const Spec&) = default;
};

}  // namespace segfold
