// Operators that exist so that gradients are operators too.
#include "ops/gathering.h"
#include "ops/grouping.h"

namespace segfold {
namespace {

void infer_place(Inference& op) {
  const MaybeShape values = op.shape("values", at_least(1));
  op.require_shape("positions", values, "that of values");
  const int axis = op.axis("dim", op.integer("dim"), "values");
  op.output(op.dtype("values"), resized(values, axis, op.size("size")));
}

void run_place(Call& call) {
  const TensorView& values = call.array("values");
  const TensorView& positions = call.array("positions");
  const int64_t size = call.size("size").value();
  call.launch(&Backend::check,
              CheckJob{call.op_name(), "positions", positions, size, false, "size is ", size});
  place_along(call, wrap_axis(call.integer("dim"), values.rank()), values, positions,
              call.output(0));
}

void infer_spread(Inference& op) {
  const MaybeShape per_group = infer_grouping(op, "src");
  const Dtype dtype = op.floating_dtype("src");
  op.require(op.has("indptr") || op.has("dim_size"), "an index needs a dim_size");
  for (const std::string_view name : {"centre", "scale"}) {
    op.require<TypeError>(op.dtype(name) == working_dtype(dtype), name, " must be ",
                          working_dtype(dtype), ", but is ", op.dtype(name));
    op.require_shape(name, per_group, "one row for each group");
  }
  op.output(dtype, op.shape("src"));
}

void run_spread(Call& call) {
  const TensorView& src = call.array("src");
  map_groups(
      call, grouping_of(call, src), call.flag("exp") ? Formula::kSoftmax : Formula::kScaledGap,
      {{src}, of_group(call.array("centre")), of_group(call.array("scale"))}, call.output(0));
}

}  // namespace

std::vector<Operator> gradient_operators() {
  return {
      // Zeros of length `size` along `dim`, with `values` at `positions`. A position of `size` is
      // skipped, as the arg of an empty group must be.
      {{"place",
        {{"values", Kind::kValues},
         {"positions", Kind::kIndex},
         {"size", Kind::kSize},
         {"dim", Kind::kInteger, integer(0)}},
        {"values"}},
       infer_place,
       run_place},
      // `(src - centre) * scale`, or with `exp` of the difference, for each group's centre and
      // scale.
      {{"spread",
        with_any_grouping({{"src", Kind::kValues},
                           {"centre", Kind::kValues},
                           {"scale", Kind::kValues},
                           {"exp", Kind::kFlag, false}}),
        {"values"}},
       infer_spread,
       run_spread},
  };
}

}  // namespace segfold
