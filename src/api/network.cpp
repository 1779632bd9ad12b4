// A network is written as an ONNX model, so that it has every operator and every check of that importer. The numbers
// of the fields are those of import/onnx/schema.proto.
#include "temper/network.h"

#include <limits>

#include "import/built_in_plugins.h"
#include "import/onnx/element_code.h"
#include "import/wire.h"
#include "plugins/registry.h"
#include "support/boundary.h"
#include "support/dtype.h"

namespace temper {
namespace {

constexpr int64_t kOpset = 21;
constexpr int64_t kOnnxIrVersion = 10;

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string tag(int number, WireType type) { return varint(number * 8 + static_cast<int>(type)); }

std::string field(int number, int64_t value) { return tag(number, WireType::kVarint) + varint(value); }

std::string field(int number, double value) {
  const auto narrow = static_cast<float>(value);
  return tag(number, WireType::kFixed32).append(reinterpret_cast<const char*>(&narrow), sizeof(narrow));
}

std::string field(int number, std::string_view bytes) {
  return (tag(number, WireType::kBytes) + varint(bytes.size())).append(bytes);
}

template <class T>
std::string field(int number, const std::vector<T>& values) {
  std::string fields;
  for (const T& value : values) fields += field(number, value);
  return fields;
}

int64_t element_code(DType dtype) { return onnx::element_code(dtype); }

std::string encode_tensor(const Tensor& tensor) {
  if (!tensor.location().is_host()) fail(Code::kInvalidArgument, "a weight must be on the host");
  if (onnx::stored_size_bytes(tensor.dtype(), tensor.shape()) != tensor.size_bytes())
    fail(Code::kUnsupported, "a weight cannot be {}\nnote: give it as bytes, and add a Cast", tensor.dtype());
  const Tensor dense = tensor.dense();
  return field(1, dense.shape()) + field(2, element_code(dense.dtype())) +
         field(9, std::string_view(static_cast<const char*>(dense.data()), dense.size_bytes()));
}

struct AttributeEncoder {
  static std::string kind(int64_t code) { return field(20, code); }

  std::string operator()(double value) const { return kind(1) + field(2, value); }
  std::string operator()(int64_t value) const { return kind(2) + field(3, value); }
  std::string operator()(const std::string& value) const { return kind(3) + field(4, value); }
  std::string operator()(const Tensor& value) const { return kind(4) + field(5, encode_tensor(value)); }
  std::string operator()(const std::vector<double>& values) const { return kind(6) + field(7, values); }
  std::string operator()(const Ints& values) const { return kind(7) + field(8, values); }
};

std::string encode_size(const Network::Size& size) {
  if (const std::string* name = std::get_if<std::string>(&size)) return field(2, *name);
  return field(1, std::get<int64_t>(size));
}

}  // namespace

std::string Network::free_name(const std::string& wanted, const std::string& stem) const {
  if (names_.contains(wanted)) fail(Code::kInvalidArgument, "the network has a tensor named {} already", quote(wanted));
  std::string name = wanted;
  for (size_t number = names_.size(); name.empty() || names_.contains(name); ++number)
    name = text("{}_{}", stem, number);
  return name;
}

void Network::require_known(const std::string& tensor) const {
  if (!names_.contains(tensor)) fail(Code::kInvalidArgument, "the network has no tensor named {}", quote(tensor));
}

std::string Network::input(const std::string& name, DType dtype, const std::vector<Size>& shape) {
  return guarded([&] {
    std::string dimensions;
    for (const Size& size : shape) dimensions += field(1, encode_size(size));
    const std::string type = field(1, field(1, element_code(dtype)) + field(2, dimensions));
    const std::string result = free_name(name, "input");
    graph_ += field(11, field(1, result) + field(2, type));
    return *names_.insert(result).first;
  });
}

std::string Network::weight(const Tensor& value, const std::string& name) {
  return guarded([&] {
    const std::string result = free_name(name, "weight");
    graph_ += field(5, field(8, result) + encode_tensor(value));
    return *names_.insert(result).first;
  });
}

void Network::add_layer(const std::string& name, const std::string& op, const std::vector<std::string>& inputs,
                        const Attributes& attributes, const std::vector<std::string>& results) {
  for (const std::string& input : inputs)
    if (!input.empty()) require_known(input);
  std::string node = field(1, inputs) + field(2, results) + field(3, name) + field(4, op);
  for (const auto& [key, value] : attributes) node += field(5, field(1, key) + std::visit(AttributeEncoder(), value));
  graph_ += field(1, node);
  names_.insert(results.begin(), results.end());
}

std::string Network::add(const std::string& op, const std::vector<std::string>& inputs, const Attributes& attributes,
                         const std::string& name) {
  return guarded([&] {
    std::string result = free_name(name, op);
    add_layer(result, op, inputs, attributes, {result});
    return result;
  });
}

std::vector<std::string> Network::add_multiple(int count, const std::string& op, const std::vector<std::string>& inputs,
                                               const Attributes& attributes, const std::string& name) {
  return guarded([&] {
    if (count < 1) fail(Code::kInvalidArgument, "a layer cannot have {} results", count);
    const std::string layer = free_name(name, op);
    std::vector<std::string> results;
    for (int index = 0; index < count; ++index) results.push_back(free_name(text("{}:{}", layer, index), op));
    add_layer(layer, op, inputs, attributes, results);
    return results;
  });
}

void Network::mark_output(const std::string& tensor) {
  guarded([&] {
    require_known(tensor);
    graph_ += field(12, field(1, tensor));
  });
}

std::set<std::pair<std::string, std::string>> Network::plugins() {
  return guarded([] {
    std::set<std::pair<std::string, std::string>> all;
    for (const std::string& name : built_in_plugins()) all.emplace(name, "1");
    for (const std::string& name : plugins::names())
      for (const std::string& version : plugins::versions(name)) all.emplace(name, version);
    return all;
  });
}

std::vector<std::byte> Network::serialize() const {
  return guarded([&] {
    const std::string model = field(1, kOnnxIrVersion) + field(7, graph_) + field(8, field(2, kOpset));
    if (model.size() > std::numeric_limits<std::int32_t>::max())
      fail(Code::kUnsupported,
           "the network takes {}, but at most 2 GiB can be defined this way\nnote: an ONNX file with external data has "
           "no limit",
           byte_count_text(std::ssize(model)));
    const std::span<const std::byte> bytes = std::as_bytes(std::span(model));
    return std::vector<std::byte>(bytes.begin(), bytes.end());
  });
}

}  // namespace temper
