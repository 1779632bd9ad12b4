#include "ir/ops/partial_concat.h"

#include "ir/builder.h"
#include "ir/ops/rules.h"

namespace temper {

Types PartialConcat::infer(Inference& in) const {
  in.require_inputs(1, kAnyCount);
  TensorType type = Concat{in.input(0).rank() - 1}.infer(in).front();
  if (start < 0 || !provably(less_equal(type.shape.back() + start, length)))
    fail(Code::kInvalidModel, "{} from position {} on does not fit in a length of {}", type, start, length);
  type.shape.back() = length;
  return {type};
}

Value PartialConcat::expand(Builder& b, const Values& inputs) const {
  const Value parts = b.concat(inputs, inputs[0].rank() - 1);
  Shape before(parts.rank(), 0);
  Shape after(parts.rank(), 0);
  before.back() = start;
  after.back() = length - start - parts.shape().back();
  return b.pad(parts, before, after, 0);
}

}  // namespace temper
