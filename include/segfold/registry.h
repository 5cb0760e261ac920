#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "segfold/reduction.h"
#include "segfold/spec.h"
#include "segfold/tensor.h"

namespace segfold {

/// What a parameter takes. The comments name the alternative of `Argument` that holds it.
enum class Kind : uint8_t {
  kValues,    ///< TensorView or Spec
  kIndex,     ///< the same, of int32 or int64
  kTable,     ///< the same, updated in place
  kSize,      ///< Size, or int64_t
  kInteger,   ///< int64_t
  kIntegers,  ///< std::vector<int64_t>; for inference, also a Spec
  kReal,      ///< double
  kPair,      ///< std::array<double, 2>
  kScalar,    ///< Scalar
  kFlag,      ///< bool
  kText,      ///< std::string_view
  kList,      ///< std::vector<Spec>: any number of arrays, for a collective
};

constexpr bool is_array(Kind kind) { return kind <= Kind::kTable; }

/// The value of one parameter; `std::monostate` is Python's None.
using Argument =
    std::variant<std::monostate, bool, int64_t, double, Scalar, Size, std::string_view,
                 std::array<double, 2>, std::vector<int64_t>, TensorView, Spec, std::vector<Spec>>;

struct Parameter {
  std::string_view name;
  Kind kind;
  /// Absent if the parameter is required. None is accepted only where it is the default.
  std::optional<Argument> default_value = {};

  bool accepts_none() const {
    return default_value && std::holds_alternative<std::monostate>(*default_value);
  }
};

/// An operator's public face. Parameters are in the order of its Python function.
struct Signature {
  std::string_view name;
  std::vector<Parameter> parameters;
  /// Options decide whether the later ones are returned.
  std::vector<std::string_view> outputs;
};

/// Every operator in the registry.
std::vector<const Signature*> ops();

using NamedArguments = std::vector<std::pair<std::string_view, Argument>>;

/// The shapes and dtypes that a call would return, with a `Spec` in place of each array. Throws
/// every error that shapes, dtypes and options alone decide.
std::vector<Spec> infer(std::string_view name, const NamedArguments& arguments);

}  // namespace segfold
