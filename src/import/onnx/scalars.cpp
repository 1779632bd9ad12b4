// Taking a short tensor apart. Exporters put known and computed sizes in one vector and shuffle it, so each element is
// traced back to where it came from.
#include <algorithm>
#include <functional>
#include <numeric>

#include "import/onnx/questions.h"
#include "import/onnx/shape_math.h"
#include "support/tensors.h"

namespace temper::onnx {
namespace {

/// PyTorch's exporter puts a shape for `Expand` through a cast, a comparison and a select.
constexpr int kDeepestMap = 4;

struct Element {
  Value tensor;
  int64_t position = 0;  ///< In row-major order.
};

/// Where an element comes from, if its producer only moves elements of tensors of fixed size.
std::optional<Element> source_of(const Element& element) {
  const Node* node = element.tensor.producer();
  const auto sizes = static_sizes(element.tensor.shape());
  if (node == nullptr || node->inputs.empty() || !sizes) return std::nullopt;
  Value source = element.tensor.operand(0);
  if (node->op.is<Reshape>()) return Element{source, element.position};
  std::vector<Dim> place;
  const Ints strides = dense_strides(*sizes);
  for (int axis = 0; axis < count_of(strides); ++axis)
    place.emplace_back(element.position / strides[axis] % (*sizes)[axis]);
  if (const auto* concat = node->op.as<Concat>()) {
    for (int part = 1; provably(less_equal(source.dim(concat->axis), place[concat->axis])); ++part) {
      place[concat->axis] += -source.dim(concat->axis);
      source = element.tensor.operand(part);
    }
  } else if (const auto view = node->inputs.size() == 1 ? as_reindex(node->op, source.shape()) : std::nullopt) {
    place = view->index_at(place);
  } else {
    return std::nullopt;
  }
  const auto source_sizes = static_sizes(source.shape());
  const auto index = static_sizes(place);
  if (!source_sizes || !index) return std::nullopt;
  return Element{source,
                 std::inner_product(index->begin(), index->end(), dense_strides(*source_sizes).begin(), int64_t{0})};
}

Value scalar_at(Value x, int64_t position, int depth);

/// The element of a map over vectors, if it is known although others are not.
Value known_mapped_scalar(const Element& element, int depth) {
  const Value x = element.tensor;
  if (depth == 0 || x.produced_by<Map>() == nullptr || x.rank() != 1 || !x.dim(0).is_constant()) return {};
  Values operands;
  for (int i = 0; i < count_of(x.producer()->inputs); ++i) {
    operands.push_back(scalar_at(x.operand(i), x.operand(i).shape() == x.shape() ? element.position : 0, depth - 1));
  }
  const Value scalar = x.builder().add(x.producer()->op, operands);
  return scalar.constant() != nullptr || scalar.dims() ? scalar : Value();
}

Value scalar_at(Value x, int64_t position, int depth) {
  constexpr int kMostSteps = 32;
  Element element{x, position};
  for (int step = 0; step < kMostSteps; ++step) {
    const auto source = source_of(element);
    if (!source) break;
    element = *source;
  }
  if (const Value known = known_mapped_scalar(element, depth)) return known;
  return element_count(element.tensor.shape()) == 1 ? as_scalar(element.tensor)
                                                    : pick(flatten(element.tensor), 0, element.position);
}

}  // namespace

Values scalars_of(Value x, int64_t most) {
  const auto count = element_count(x.shape()).constant();
  // Each open size is settled by trying its values, and those of several would multiply.
  if (!count && std::ranges::count_if(x.shape(), std::not_fn(&Dim::is_constant)) > 1)
    fail(Code::kInvalidModel, "a list must be a vector, but is {}", x.type());
  if (!count) throw SizeNeeded(*std::ranges::find_if_not(x.shape(), &Dim::is_constant));
  if (*count > most) fail(Code::kUnsupported, "a list has {} entries; the limit is {}", *count, most);
  Values scalars;
  for (int64_t position = 0; position < *count; ++position) scalars.push_back(scalar_at(x, position, kDeepestMap));
  return scalars;
}

}  // namespace temper::onnx
