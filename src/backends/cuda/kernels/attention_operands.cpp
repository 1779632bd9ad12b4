#include "backends/cuda/kernels/attention_operands.h"

#include <algorithm>

namespace temper::cuda {
namespace {

bool has_aligned_rows(const View& view, int elements) {
  const auto divides = [&](const Dim& value) { return provably(divisible(value, elements)); };
  const auto divides_stride = [&](int axis) { return view.shape[axis] == 1 || divides(view.strides[axis]); };
  return divides(view.offset) && divides_stride(0) && divides_stride(1) && divides_stride(2);
}

void describe_mask(KernelText& source, std::string_view name, std::string_view flag, const std::optional<View>& view) {
  source.set_flag(text("kHas{}", flag), view.has_value());
  source.set_flag(text("k{}HasPairs", flag), view && view->strides[3] == 1 && provably(divisible(view->shape[3], 2)) &&
                                                 has_aligned_rows(*view, 2));
  constexpr std::array kAxes = {"batch", "head", "query", "key"};
  for (int axis = 0; axis < count_of(kAxes); ++axis)
    source.sizes.add_stride(text("{}_{}_stride", name, kAxes[axis]), view ? view->strides[axis] : 0);
}

}  // namespace

bool has_supported_heads(const TensorType& operand) {
  const bool is_narrow = operand.dtype == DType::kF16 || operand.dtype == DType::kBF16;
  // With f32 heads of 256, separate GEMMs are a third faster on an H200.
  const int64_t largest = is_narrow ? 512 : operand.dtype == DType::kF32 ? 160 : 0;
  const int64_t size = operand.dim(3).constant().value_or(0);
  return size > 0 && size % 8 == 0 && size <= largest;
}

int row_vector(const AttentionProblem& problem) {
  int vector = 8;
  for (const View* view : {&problem.q, &problem.k, &problem.v}) {
    while (vector > 1 && !has_aligned_rows(*view, vector)) vector /= 2;
  }
  return vector;
}

ValueSlices::ValueSlices(const AttentionProblem& problem, int64_t widest)
    : count(ceil_div(problem.v.shape[3].value(), widest)), size(problem.v.shape[3].value()) {
  if (count > 1) size = round_up(ceil_div(size, count), 64);
}

KernelText start_attention_text(std::string_view file, const AttentionProblem& problem, const ValueSlices& slices) {
  const auto& [q, k, v, mask, op, keep] = problem;
  KernelText source(file);
  source.set_flag("kIsBf16", q.dtype == DType::kBF16).set_flag("kIsCausal", op.causal);
  source.set_flag("kZeroesNanRows", op.nan_rows == NanRows::kZero);
  source.set_flag("kZeroesMaskedRows", op.nan_rows == NanRows::kZeroIfMasked);
  source.add(text("using MaskElement = {};\n", mask && mask->dtype == DType::kF32 ? "float" : "unsigned short"));
  source.add(text("constexpr float kScale = {:a}f;\n", static_cast<float>(op.scale)));
  source.set("kHeadSize", q.shape[3].value()).set("kValueSize", v.shape[3].value());
  source.set("kValueSlices", slices.count).set("kSliceSize", slices.size);
  source.sizes.add_count("queries", q.shape[1]);
  source.sizes.add_count("keys", k.shape[1]);
  source.sizes.add_count("heads", q.shape[2]);
  source.sizes.add_count("key_heads", k.shape[2]);
  describe_mask(source, "mask", "Mask", mask);
  describe_mask(source, "keep", "Keep", keep);
  return source;
}

ViewStart::ViewStart(const View& view, const Bindings& bindings)
    : input_(view.input), offset_bytes_(view.offset.evaluate(bindings) * dtype_size_bytes(view.dtype)) {}

void* ViewStart::in(const Arguments& arguments) const {
  return input_ < 0 ? nullptr : static_cast<char*>(arguments.inputs[input_]) + offset_bytes_;
}

AttentionOperands::AttentionOperands(const AttentionProblem& problem, const Bindings& bindings)
    : q(problem.q, bindings),
      k(problem.k, bindings),
      v(problem.v, bindings),
      mask(problem.mask ? ViewStart(*problem.mask, bindings) : ViewStart()),
      keep(problem.keep ? ViewStart(*problem.keep, bindings) : ViewStart()) {}

}  // namespace temper::cuda
