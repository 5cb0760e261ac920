#include "core/message.h"

namespace segfold {

std::ostream& operator<<(std::ostream& out, Dtype dtype) { return out << name_of(dtype); }

std::ostream& operator<<(std::ostream& out, Device device) {
  return device.kind == DeviceKind::kCpu ? out << "cpu" : out << "cuda:" << device.id;
}

std::ostream& operator<<(std::ostream& out, Size size) {
  if (size.is_known()) return out << size.value();
  if (size.name().empty()) return out << "None";
  out << size.name();
  if (size.value() != 0) out << (size.value() > 0 ? "+" : "") << size.value();
  return out;
}

}  // namespace segfold
