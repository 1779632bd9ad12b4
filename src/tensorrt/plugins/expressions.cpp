#include "tensorrt/plugins/expressions.h"

#include <algorithm>
#include <charconv>

namespace temper::tensorrt {
namespace {

/// Nothing for a division by zero or an overflow, which Temper then reports.
std::optional<int64_t> evaluate(DimensionOperation op, int64_t first, int64_t second) {
  const __int128 a = first;
  const __int128 b = second;
  const auto floor_div = [&](__int128 x) {
    return b == 0 ? __int128{1} << 64 : x / b - (x % b != 0 && (x < 0) != (b < 0));
  };
  const __int128 results[] = {a + b,  a * b, std::max(a, b), std::min(a, b), a - b,
                              a == b, a < b, floor_div(a),   -floor_div(-a)};
  const __int128 result = results[static_cast<size_t>(op)];
  return result == static_cast<int64_t>(result) ? std::optional(static_cast<int64_t>(result)) : std::nullopt;
}

std::string written(DimensionOperation op, const std::string& a, const std::string& b) {
  switch (op) {
    case DimensionOperation::kSUM:
      return text("({})+({})", a, b);
    case DimensionOperation::kPROD:
      return text("({})*({})", a, b);
    case DimensionOperation::kMAX:
      return text("max({},{})", a, b);
    case DimensionOperation::kMIN:
      return text("min({},{})", a, b);
    case DimensionOperation::kSUB:
      return text("({})-({})", a, b);
    case DimensionOperation::kEQUAL:
      return text("1-min(max(({0})-({1}),({1})-({0})),1)", a, b);
    case DimensionOperation::kLESS:
      return text("min(max(({})-({}),0),1)", b, a);
    case DimensionOperation::kFLOOR_DIV:
      return text("floordiv({},{})", a, b);
    default:
      return text("floordiv(({0})+({1})-1,{1})", a, b);
  }
}

}  // namespace

std::optional<int64_t> number_in(std::string_view size) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(size.begin(), size.end(), value);
  return error == std::errc() && end == size.end() ? std::optional(value) : std::nullopt;
}

Expressions::Expression* Expressions::add(std::string size) {
  Expression& added = all_.emplace_back();
  added.value = number_in(size);
  added.text = std::move(size);
  return &added;
}

const IDimensionExpr* Expressions::constant(int64_t value) noexcept { return add(std::to_string(value)); }

const IDimensionExpr* Expressions::operation(DimensionOperation op, const IDimensionExpr& first,
                                             const IDimensionExpr& second) noexcept {
  if (static_cast<size_t>(op) >= EnumMax<DimensionOperation>()) return nullptr;
  const auto& a = static_cast<const Expression&>(first);
  const auto& b = static_cast<const Expression&>(second);
  if (const auto value = a.value && b.value ? evaluate(op, *a.value, *b.value) : std::nullopt) return constant(*value);
  Expression* const result = add(written(op, a.text, b.text));
  result->mixes_size_tensors = a.isSizeTensor() || b.isSizeTensor() || a.mixes_size_tensors || b.mixes_size_tensors;
  return result;
}

const IDimensionExpr* Expressions::declareSizeTensor(int32_t output, const IDimensionExpr&,
                                                     const IDimensionExpr& upper) noexcept {
  Expression* const result = add(static_cast<const Expression&>(upper).text);
  result->value.reset();
  result->size_output = output;
  return result;
}

DimsExprs Expressions::read(std::span<const std::string> sizes) {
  DimsExprs shape{dims_of(Sizes(sizes.size())).nbDims, {}};
  for (int axis = 0; axis < shape.nbDims; ++axis) shape.d[axis] = add(sizes[axis]);
  return shape;
}

void Expressions::write(const DimsExprs& shape, PluginTensor& tensor) const {
  if (shape.nbDims < 0 || shape.nbDims > Dims::MAX_DIMS)
    fail(Code::kInvalidArgument, "it gave an output {} axes", shape.nbDims);
  for (int axis = 0; axis < shape.nbDims; ++axis) {
    const auto size = std::ranges::find(all_, shape.d[axis], [](const IDimensionExpr& each) { return &each; });
    if (size == all_.end()) fail(Code::kInvalidArgument, "it gave no size for axis {} of an output", axis);
    if (size->mixes_size_tensors) fail(Code::kUnsupported, "it computes a size from a size tensor");
    if (size->isSizeTensor()) tensor.size_outputs[axis] = size->size_output;
    tensor.sizes.push_back(size->text);
  }
}

}  // namespace temper::tensorrt
