// The registry's entry for the collective reduce. The algorithms are in `collective/`.
#include "ops/collective.h"

#include "ops/reducing.h"

namespace segfold {
namespace {

void infer_collective_reduce(Inference& op) {
  const Reduction reduction = collective_reduction(op.op_name(), op.text("reduce"));
  op.require(op.integer("root") >= 0, "root must be a rank of the group, but is ",
             op.integer("root"));
  const auto& tensors = op.get<std::vector<Spec>>("tensors");
  for (size_t position = 0; position < tensors.size(); ++position) {
    const Spec& tensor = tensors[position];
    op.require<TypeError>(can_reduce(tensor.dtype, reduction), name_of(reduction),
                          " needs numbers, but tensors[", position,
                          "] is bool, which only min and max take");
    op.output(tensor.dtype, tensor.shape);
  }
}

}  // namespace

Reduction collective_reduction(std::string_view op, std::string_view name) {
  const std::optional<Reduction> reduction = reduction_named(name);
  if (!reduction || *reduction > Reduction::kMax) {
    fail<ValueError>(op, ": reduce must be sum, mean, prod, min or max, but is '", name, "'");
  }
  return *reduction;
}

std::vector<Operator> collective_operators() {
  return {{{"collective_reduce",
            {{"tensors", Kind::kList}, {"root", Kind::kInteger}, reduce_parameter()},
            {"outputs"}},
           infer_collective_reduce,
           nullptr}};
}

}  // namespace segfold
