#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>

namespace segfold {

// The enumerator whose position in `names` holds `name`.
template <class Enum>
std::optional<Enum> find_name(std::span<const std::string_view> names, std::string_view name) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

}  // namespace segfold
