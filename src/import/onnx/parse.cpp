// From the messages of the file to `ModelDef`. Weights are moved out of the messages, not copied.
#include <cstring>

#include "import/files.h"
#include "import/onnx/model.h"
#include "import/onnx/schema.h"
#include "import/tensor_proto.h"

namespace temper::onnx {
namespace {

template <class Result, class Repeated>
Result list_of(const Repeated& items) {
  return Result(items.begin(), items.end());
}

template <class Entries>
std::map<std::string, std::string> map_of(const Entries& entries) {
  std::map<std::string, std::string> result;
  for (const schema::Entry& entry : entries) result[entry.key] = entry.value;
  return result;
}

/// The lowest `size_bytes` of each number, as raw data has them.
template <class Numbers>
std::string low_bytes(const Numbers& numbers, std::size_t size_bytes) {
  size_bytes = std::min(size_bytes, sizeof(numbers[0]));
  std::string bytes(numbers.size() * size_bytes, '\0');
  for (std::size_t i = 0; i < numbers.size(); ++i) std::memcpy(&bytes[i * size_bytes], &numbers[i], size_bytes);
  return bytes;
}

std::string take_bytes(schema::Tensor& tensor, DType dtype) {
  if (!tensor.raw.empty()) return std::move(tensor.raw);
  const int64_t size_bytes = dtype_size_bytes(dtype);
  if (dtype == DType::kF32) return low_bytes(tensor.floats, size_bytes);
  if (dtype == DType::kF64) return low_bytes(tensor.doubles, size_bytes);
  if (dtype == DType::kI64) return low_bytes(tensor.ints, size_bytes);
  if (dtype == DType::kU32 || dtype == DType::kU64) return low_bytes(tensor.unsigned_ints, size_bytes);
  return low_bytes(tensor.small_ints, size_bytes);
}

std::string plain_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

template <class Repeated>
Opsets opsets_of(const Repeated& opsets) {
  Opsets result;
  for (const schema::Opset& opset : opsets) result[plain_domain(opset.domain)] = opset.version;
  return result;
}

TypeDef type_from(const schema::Type& outermost) {
  TypeDef result;
  result.is_optional = static_cast<bool>(outermost.maybe);
  const schema::Type& present = result.is_optional ? *outermost.maybe->inner : outermost;
  result.is_sequence = static_cast<bool>(present.sequence);
  const schema::TypeOfTensor& tensor = *(result.is_sequence ? *present.sequence->inner : present).tensor;
  result.element_code = tensor.element_type;
  if (!tensor.shape) return result;
  result.shape.emplace();
  for (const schema::Dimension& dim : tensor.shape->dimensions) {
    result.shape->push_back({dim.size.value_or(-1), dim.name});
  }
  return result;
}

// The recursion through subgraphs is as deep as the messages, which the parser limits.
class Converter {
 public:
  explicit Converter(const ExternalData& external) : external_(external) {}

  StoredTensor tensor(schema::Tensor& source) const {
    const auto dtype = find_dtype(source.element_type);
    if (!dtype && source.element_type != kStringCode) return {source.element_type, {}};
    const auto shape = list_of<Ints>(source.sizes);
    const auto read = [&] {
      if (!dtype) return tensor_from_strings(shape, list_of<Names>(source.strings));
      return source.is_external == 1 ? external_.read(*dtype, shape, map_of(source.external))
                                     : tensor_from_bytes(*dtype, shape, take_bytes(source, *dtype));
    };
    return {source.element_type, at_place([&] { return text("tensor {}", quote(source.name)); }, read)};
  }

  GraphDef graph(schema::Graph& source) const {
    GraphDef result;
    for (schema::Node& each : source.nodes) result.nodes.push_back(node(each));
    for (schema::Tensor& each : source.weights) result.weights[each.name] = tensor(each);
    for (schema::SparseTensor& each : source.sparse_weights) {
      result.weights[each.values->name] = sparse_tensor(each);
    }
    for (const schema::Port& port : source.inputs) {
      if (!result.weights.contains(port.name)) result.inputs.push_back({port.name, type_from(*port.type)});
    }
    for (const schema::Port& port : source.outputs) result.outputs.push_back({port.name, type_from(*port.type)});
    return result;
  }

  FunctionDef function(schema::Function& source) const {
    FunctionDef result{.opsets = opsets_of(source.opsets),
                       .defaults = attributes(source.defaults),
                       .attribute_names = list_of<Names>(source.attribute_names)};
    for (schema::Node& each : source.nodes) result.body.nodes.push_back(node(each));
    for (const std::string& name : source.inputs) result.body.inputs.push_back({name});
    for (const std::string& name : source.outputs) result.body.outputs.push_back({name});
    return result;
  }

 private:
  StoredTensor sparse_tensor(schema::SparseTensor& source) const {
    const StoredTensor values = tensor(source.values.edit());
    const StoredTensor indices = tensor(source.indices.edit());
    const auto expand = [&] { return tensor_from_sparse(values.get(), indices.get(), list_of<Ints>(source.sizes)); };
    return {values.element_code,
            at_place([&] { return text("sparse tensor {}", quote(source.values->name)); }, expand)};
  }

  // Old files do not give the kind, and some writers leave out a scalar that is zero.
  Attribute attribute(schema::Attribute& source) const {
    enum Kind : std::uint8_t { kReal = 1, kInteger, kWord };
    if (!source.reference.empty()) return AttributeReference{source.reference};
    const auto holds = [&](Kind kind, bool is_set) { return source.kind == kind || (source.kind == 0 && is_set); };
    if (holds(kReal, source.real.has_value())) return static_cast<double>(source.real.value_or(0));
    if (holds(kInteger, source.integer.has_value())) return source.integer.value_or(0);
    if (holds(kWord, source.word.has_value())) return source.word.value_or("");
    if (source.tensor) return tensor(source.tensor.edit());
    if (source.sparse_tensor) return sparse_tensor(source.sparse_tensor.edit());
    if (source.graph) return std::make_shared<const GraphDef>(graph(source.graph.edit()));
    if (source.type) return type_from(*source.type);
    if (!source.reals.empty()) return list_of<Reals>(source.reals);
    if (!source.words.empty()) return list_of<Names>(source.words);
    return list_of<Ints>(source.integers);
  }

  Attributes attributes(std::vector<schema::Attribute>& sources) const {
    Attributes result;
    for (schema::Attribute& source : sources) result.emplace(source.name, attribute(source));
    return result;
  }

  NodeDef node(schema::Node& source) const {
    return {.name = source.name.empty() && !source.outputs.empty() ? source.outputs[0] : source.name,
            .domain = plain_domain(source.domain),
            .op = source.op,
            .overload = source.overload,
            .inputs = list_of<Names>(source.inputs),
            .outputs = list_of<Names>(source.outputs),
            .attributes = attributes(source.attributes)};
  }

  const ExternalData& external_;
};

NamedTensor parse_tensor(std::string_view bytes, const ExternalData& external) {
  if (bytes.empty()) fail(Code::kInvalidArgument, "the file is empty");
  schema::Tensor source = schema::decode_tensor(bytes);
  const StoredTensor stored = Converter(external).tensor(source);
  return {source.name, stored.element_code == kStringCode ? stored.tensor : stored.get()};
}

}  // namespace

ModelDef parse_model(std::string_view bytes, const ExternalData& external) {
  schema::Model source = schema::decode_model(bytes);
  if (!source.graph) fail(Code::kInvalidModel, "the ONNX model has no graph: the file may be truncated");
  if (source.opsets.empty() && source.format_version >= 3) {
    fail(Code::kInvalidModel, "the ONNX model names no operator set: the file may be truncated");
  }
  const Converter convert(external);
  ModelDef model{.graph = convert.graph(source.graph.edit()),
                 .opsets = source.opsets.empty() ? Opsets{{"", 1}} : opsets_of(source.opsets),
                 .metadata = map_of(source.metadata)};
  for (schema::Function& function : source.functions) {
    model.functions[{plain_domain(function.domain), function.name, function.overload}] = convert.function(function);
  }
  return model;
}

}  // namespace temper::onnx

namespace temper {

NamedTensor read_tensor_proto(const std::filesystem::path& path) {
  return at_place([&] { return path.string(); },
                  [&] { return onnx::parse_tensor(InputFile(path).read_all(), {path, std::nullopt}); });
}

NamedTensor parse_tensor_proto(std::string_view bytes) {
  return onnx::parse_tensor(bytes, {std::nullopt, std::nullopt});
}

}  // namespace temper
