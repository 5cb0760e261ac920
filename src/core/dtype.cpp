#include "segfold/dtype.h"

#include <array>

#include "core/names.h"

namespace segfold {
namespace {

constexpr std::array<std::string_view, kDtypeCount> kNames = {
    "bool",   "int8",   "int16",   "int32",    "int64",   "uint8",  "uint16",
    "uint32", "uint64", "float16", "bfloat16", "float32", "float64"};

}  // namespace

std::string_view name_of(Dtype dtype) { return kNames.at(static_cast<size_t>(dtype)); }

std::optional<Dtype> dtype_named(std::string_view name) { return find_name<Dtype>(kNames, name); }

}  // namespace segfold
