#include "serve/protocol.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "api/state.h"
#include "support/tensors.h"

namespace temper::serve {
namespace {

using Json = nlohmann::json;
using Kind = Json::value_t;

constexpr std::array<std::pair<DType, std::string_view>, 13> kTypeNames = {{
    {DType::kBool, "BOOL"},
    {DType::kU8, "UINT8"},
    {DType::kU16, "UINT16"},
    {DType::kU32, "UINT32"},
    {DType::kU64, "UINT64"},
    {DType::kI8, "INT8"},
    {DType::kI16, "INT16"},
    {DType::kI32, "INT32"},
    {DType::kI64, "INT64"},
    {DType::kF16, "FP16"},
    {DType::kBF16, "BF16"},
    {DType::kF32, "FP32"},
    {DType::kF64, "FP64"},
}};

std::string_view type_name(DType dtype) {
  for (const auto& [type, name] : kTypeNames)
    if (type == dtype) return name;
  fail(Code::kUnsupported, "the inference protocol has no type for {}", dtype);
}

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

/// Null if the object has no such member.
const Json* member(const Json& object, const char* key, Kind kind) {
  if (!object.is_object()) fail(Code::kInvalidArgument, "an object is needed, not {}", object.type_name());
  const auto found = object.find(key);
  if (found == object.end() || found->is_null()) return nullptr;
  if (found->type() != kind)
    fail(Code::kInvalidArgument, "\"{}\" must be {}", key,
         kind == Kind::number_unsigned ? "a whole number, not negative" : text("of type {}", Json(kind).type_name()));
  return &*found;
}

const Json& required(const Json& object, const char* key, Kind kind) {
  const Json* found = member(object, key, kind);
  if (found == nullptr) fail(Code::kInvalidArgument, "\"{}\" is missing", key);
  return *found;
}

const Json* parameter(const Json& object, const char* key, Kind kind) {
  const Json* parameters = member(object, "parameters", Kind::object);
  if (parameters == nullptr) return nullptr;
  for (const char* extension : {"shared_memory_region", "classification"})
    if (parameters->contains(extension))
      fail(Code::kInvalidArgument, "this server does not have the parameter \"{}\"", extension);
  return member(*parameters, key, kind);
}

const TensorInfo& port_named(const std::vector<TensorInfo>& ports, const Json& object, std::string_view role) {
  const std::string name = required(object, "name", Kind::string);
  const auto found =
      std::find_if(ports.begin(), ports.end(), [&](const TensorInfo& port) { return port.name == name; });
  if (found == ports.end())
    fail(Code::kInvalidArgument, "the model has no {} named {}; it has {}", role, quote(name), names_of(ports));
  return *found;
}

/// The data may be flat, or nested as deep as the shape.
void flatten(const Json& data, size_t depth_left, std::vector<const Json*>& elements) {
  for (const Json& item : data) {
    if (!item.is_array()) {
      elements.push_back(&item);
    } else if (depth_left <= 1) {
      fail(Code::kInvalidArgument, "\"data\" is nested deeper than the shape");
    } else {
      flatten(item, depth_left - 1, elements);
    }
  }
}

void store_element(const Json& element, const Tensor& tensor, int64_t index) {
  const DType dtype = tensor.dtype();
  if (is_float(dtype) && element.is_number()) return store_double(dtype, tensor.data(), index, element.get<double>());
  if (dtype == DType::kBool && element.is_boolean())
    return store_int(dtype, tensor.data(), index, element.get<bool>() ? 1 : 0);
  if (!is_float(dtype) && element.is_number()) {
    // Some clients write every number as 3.0. What does not come back from the tensor as it went in is refused.
    const bool is_whole = element.is_number_integer();
    const int64_t value = element.is_number_unsigned() ? static_cast<int64_t>(element.get<std::uint64_t>())
                          : is_whole                   ? element.get<int64_t>()
                                                       : 0;
    is_whole ? store_int(dtype, tensor.data(), index, value)
             : store_double(dtype, tensor.data(), index, element.get<double>());
    if (load_as_double(dtype, tensor.data(), index) == element.get<double>()) return;
  }
  fail(Code::kInvalidArgument, "element {} is {}, which is no {}", index,
       element.is_number() ? dump(element) : text("of type {}", element.type_name()), type_name(dtype));
}

Tensor parse_tensor(const Json& object, const TensorInfo& port, std::string_view& binary) {
  const std::string datatype = required(object, "datatype", Kind::string);
  if (datatype != type_name(port.dtype))
    fail(Code::kInvalidArgument, "it has datatype {}, but the model needs {}", quote(datatype), type_name(port.dtype));
  Ints shape;
  for (const Json& size : required(object, "shape", Kind::array)) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0)
      fail(Code::kInvalidArgument, "\"shape\" must hold whole numbers, none negative");
    shape.push_back(size.get<int64_t>());
  }
  if (shape.size() != port.shape.size())
    fail(Code::kInvalidArgument, "it has {} axes, but the model needs {}", shape.size(), bracketed(port.shape));
  const int64_t count = checked_product(shape);

  if (const Json* declared = parameter(object, "binary_data_size", Kind::number_unsigned)) {
    const auto needed = static_cast<size_t>(checked_mul(count, dtype_size_bytes(port.dtype)));
    if (declared->get<size_t>() != needed || binary.size() < needed)
      fail(Code::kInvalidArgument, "its shape {} needs {} bytes, but binary_data_size is {} and the body has {} left",
           bracketed(shape), needed, declared->get<size_t>(), binary.size());
    const Tensor tensor = Tensor::copy_of(port.dtype, shape, binary.data());
    binary.remove_prefix(needed);
    return port.dtype == DType::kBool ? convert(convert(tensor, DType::kU8), DType::kBool) : tensor;  // Only 0 and 1.
  }
  std::vector<const Json*> elements;
  flatten(required(object, "data", Kind::array), shape.size(), elements);
  if (std::ssize(elements) != count)
    fail(Code::kInvalidArgument, "its shape {} needs {} elements, but \"data\" has {}", bracketed(shape), count,
         elements.size());
  Tensor tensor = Tensor::empty(port.dtype, shape);
  for (int64_t i = 0; i < count; ++i) store_element(*elements[i], tensor, i);
  return tensor;
}

std::vector<RequestedOutput> parse_outputs(const Json& json, const Engine& engine) {
  const Json* all_binary = parameter(json, "binary_data_output", Kind::boolean);
  const bool is_binary = all_binary != nullptr && all_binary->get<bool>();
  std::vector<RequestedOutput> outputs;
  const Json* named = member(json, "outputs", Kind::array);
  if (named == nullptr || named->empty()) {
    for (const TensorInfo& port : engine.outputs()) outputs.push_back({port.name, is_binary});
    return outputs;
  }
  for (const Json& output : *named) {
    const std::string& name = port_named(engine.outputs(), output, "output").name;
    if (std::any_of(outputs.begin(), outputs.end(), [&](const RequestedOutput& other) { return other.name == name; }))
      fail(Code::kInvalidArgument, "output {} is asked for twice", quote(name));
    const Json* binary = parameter(output, "binary_data", Kind::boolean);
    outputs.push_back({name, binary != nullptr ? binary->get<bool>() : is_binary});
  }
  return outputs;
}

/// JSON has no NaN or infinity. These are spelt as Triton spells them, which Python's parsers read.
std::string element_text(const Tensor& tensor, int64_t index) {
  const DType dtype = tensor.dtype();
  if (!is_float(dtype)) {
    const int64_t value = load_as_int(dtype, tensor.data(), index);
    if (dtype == DType::kBool) return value != 0 ? "true" : "false";
    return dtype == DType::kU64 ? text("{}", static_cast<std::uint64_t>(value)) : text("{}", value);
  }
  const double value = load_as_double(dtype, tensor.data(), index);
  if (!std::isfinite(value)) return std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
  return dtype == DType::kF64 ? text("{}", value) : text("{}", static_cast<float>(value));
}

Json ports_json(const std::vector<TensorInfo>& ports) {
  Json list = Json::array();
  for (const TensorInfo& port : ports)
    list.push_back({{"name", port.name}, {"datatype", type_name(port.dtype)}, {"shape", port.shape}});
  return list;
}

}  // namespace

InferRequest parse_infer_request(const Message& message, const Engine& engine) {
  const std::string_view body = message.body;
  const size_t json_bytes = message.json_bytes.value_or(body.size());
  if (json_bytes > body.size())
    fail(Code::kInvalidArgument, "Inference-Header-Content-Length is {}, but the body has only {} bytes", json_bytes,
         body.size());
  Json json;
  try {
    json = Json::parse(body.substr(0, json_bytes));
  } catch (const Json::exception& error) {
    constexpr size_t kLongestReason = 300;  // It quotes the text that it stopped at.
    fail(Code::kInvalidArgument, "the body is not JSON: {}", std::string_view(error.what()).substr(0, kLongestReason));
  }

  InferRequest request;
  if (const Json* id = member(json, "id", Kind::string)) request.id = id->get<std::string>();
  std::string_view binary = body.substr(json_bytes);
  for (const Json& input : required(json, "inputs", Kind::array)) {
    const TensorInfo& port = port_named(engine.inputs(), input, "input");
    if (request.inputs.contains(port.name)) fail(Code::kInvalidArgument, "input {} is given twice", quote(port.name));
    request.inputs[port.name] =
        at_place([&] { return "input " + quote(port.name); }, [&] { return parse_tensor(input, port, binary); });
  }
  if (!binary.empty()) fail(Code::kInvalidArgument, "the body has {} bytes that belong to no input", binary.size());
  for (const TensorInfo& port : engine.inputs())
    if (!request.inputs.contains(port.name)) fail(Code::kInvalidArgument, "input {} is missing", quote(port.name));
  request.outputs = parse_outputs(json, engine);
  return request;
}

Message infer_response(std::string_view model, const InferRequest& request, const TensorMap& outputs) {
  std::string json = text(R"({{"model_name":{},"model_version":"1",)", dump(model));
  if (request.id) json += text(R"("id":{},)", dump(*request.id));
  json += R"("outputs":[)";
  std::vector<Tensor> binary;
  for (const RequestedOutput& output : request.outputs) {
    const Tensor tensor = outputs.at(output.name).dense();
    json += text(R"({}{{"name":{},"datatype":"{}","shape":{},)", json.back() == '[' ? "" : ",", dump(output.name),
                 type_name(tensor.dtype()), bracketed(tensor.shape()));
    if (output.is_binary) {
      json += text(R"("parameters":{{"binary_data_size":{}}}}})", tensor.size_bytes());
      binary.push_back(tensor);
      continue;
    }
    json += R"("data":[)";
    for (int64_t i = 0; i < tensor.element_count(); ++i) (json += i == 0 ? "" : ",") += element_text(tensor, i);
    json += "]}";
  }
  Message message{std::move(json += "]}")};
  if (!binary.empty()) message.json_bytes = message.body.size();
  for (const Tensor& tensor : binary) message.body.append(static_cast<const char*>(tensor.data()), tensor.size_bytes());
  return message;
}

std::string model_metadata(std::string_view model, const Engine& engine) {
  return dump({{"name", model},
               {"versions", {"1"}},
               {"platform", "temper"},
               {"inputs", ports_json(engine.inputs())},
               {"outputs", ports_json(engine.outputs())}});
}

std::string server_metadata() {
  return dump({{"name", "temper"}, {"version", version()}, {"extensions", {"binary_tensor_data"}}});
}

std::string error_body(std::string_view message) { return dump({{"error", message}}); }

}  // namespace temper::serve
