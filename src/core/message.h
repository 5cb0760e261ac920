// Builds error messages. Values print as a Python user would write them.
#pragma once

#include <ostream>
#include <sstream>
#include <string>

#include "segfold/spec.h"
#include "segfold/tensor.h"

namespace segfold {

std::ostream& operator<<(std::ostream& out, Dtype dtype);
std::ostream& operator<<(std::ostream& out, Device device);
std::ostream& operator<<(std::ostream& out, Size size);

template <class T>
std::ostream& operator<<(std::ostream& out, const PerAxis<T>& shape) {
  out << '(';
  for (int axis = 0; axis < shape.size(); ++axis) out << (axis == 0 ? "" : ", ") << shape[axis];
  return out << (shape.size() == 1 ? ",)" : ")");
}

template <class... Parts>
std::string message(const Parts&... parts) {
  std::ostringstream out;
  out.precision(15);
  (out << ... << parts);
  return out.str();
}

// Out of line, so that building a message never weighs on the path that succeeds.
template <class ErrorType, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw ErrorType(message(parts...));
}

}  // namespace segfold
