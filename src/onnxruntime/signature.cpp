#include "onnxruntime/signature.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <string_view>

namespace temper::ort {
namespace {

/// Checks sizes one by one. The first that it meets under a name is that name's.
class SizeMatcher {
 public:
  bool fits(const Network::Size& declared, std::int64_t size) {
    const std::string* const name = std::get_if<std::string>(&declared);
    if (name == nullptr) return std::get<std::int64_t>(declared) == size;
    if (name->empty()) return true;
    const auto found = std::ranges::find(bound_, *name, &Binding::first);
    return (found == bound_.end() ? bound_.emplace_back(*name, size) : *found).second == size;
  }

 private:
  using Binding = std::pair<std::string_view, std::int64_t>;
  std::vector<Binding> bound_;
};

Shape exact_shape(const Tensor& tensor) { return {tensor.shape().begin(), tensor.shape().end()}; }

}  // namespace

Signature exact_signature(std::span<const Tensor> inputs) {
  Signature signature;
  for (const Tensor& input : inputs) signature.push_back(exact_shape(input));
  return signature;
}

bool admits(const Signature& signature, std::span<const Tensor> inputs) {
  SizeMatcher matcher;
  return std::ranges::equal(signature, inputs, [&](const Shape& shape, const Tensor& input) {
    return std::ranges::equal(shape, input.shape(), std::bind_front(&SizeMatcher::fits, &matcher));
  });
}

Signature widened(Signature signature, std::span<const Tensor> inputs) {
  SizeMatcher matcher;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    Shape& shape = signature[index];
    if (std::ssize(shape) != inputs[index].rank()) shape = exact_shape(inputs[index]);
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      if (!matcher.fits(shape[axis], inputs[index].shape()[axis])) shape[axis] = "";
  }
  return signature;
}

bool ties_sizes(const Signature& signature) {
  std::set<std::string_view> seen;
  return std::ranges::any_of(std::views::join(signature), [&](const Network::Size& size) {
    const std::string* const name = std::get_if<std::string>(&size);
    return name != nullptr && !name->empty() && !seen.insert(*name).second;
  });
}

Signature named_as_in(const Engine& engine, Signature signature) {
  for (std::size_t index = 0; index < signature.size(); ++index) {
    const Names& names = engine.inputs().at(index).dim_names;
    for (std::size_t axis = 0; axis < signature[index].size(); ++axis)
      if (std::holds_alternative<std::string>(signature[index][axis])) signature[index][axis] = names.at(axis);
  }
  return signature;
}

}  // namespace temper::ort
