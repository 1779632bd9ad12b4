#include "serve/requests.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "serve/input_builder.h"
#include "serve/json_reader.h"
#include "support/integers.h"

namespace temper::serve {
namespace {

using Json = nlohmann::json;
using Kind = Json::value_t;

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

/// The member "parameters" of an object, which may hold only those that are obeyed.
class Parameters {
 public:
  Parameters(const Json& object, std::initializer_list<std::string_view> obeyed)
      : values_(member(object, "parameters", Kind::object)) {
    if (values_ == nullptr) return;
    for (auto entry = values_->begin(); entry != values_->end(); ++entry)
      if (std::ranges::count(obeyed, entry.key()) == 0)
        fail(Code::kInvalidArgument, "this server does not obey the parameter {}; here it takes {}", quote(entry.key()),
             obeyed.size() == 0 ? "none" : join(obeyed, ", "));
  }

  std::optional<bool> flag(const char* key) const { return find<bool>(key, Kind::boolean); }
  std::optional<std::uint64_t> count(const char* key) const { return find<std::uint64_t>(key, Kind::number_unsigned); }
  /// Null unless the parameter is a string.
  const Json* string(const char* key) const {
    return values_ != nullptr && values_->contains(key) && values_->at(key).is_string() ? &values_->at(key) : nullptr;
  }

 private:
  template <class T>
  std::optional<T> find(const char* key, Kind kind) const {
    const Json* found = values_ == nullptr ? nullptr : member(*values_, key, kind);
    return found == nullptr ? std::nullopt : std::optional(found->get<T>());
  }

  const Json* values_;
};

/// As in Triton, 0 and "" are no sequence, and the number 1 and the string "1" are two.
std::optional<SequenceStep> parse_sequence(const Parameters& parameters) {
  constexpr size_t kMostIdBytes = 128;
  SequenceStep step{.is_start = parameters.flag("sequence_start").value_or(false),
                    .is_end = parameters.flag("sequence_end").value_or(false)};
  if (const Json* name = parameters.string("sequence_id")) {
    const size_t size_bytes = name->get_ref<const std::string&>().size();
    if (size_bytes > kMostIdBytes)
      fail(Code::kInvalidArgument, "sequence_id has {} bytes, but may have {}", size_bytes, kMostIdBytes);
    if (size_bytes > 0) step.id = name->dump();
  } else if (const std::uint64_t number = parameters.count("sequence_id").value_or(0); number > 0) {
    step.id = std::to_string(number);
  }
  if (!step.id.empty()) return step;
  if (step.is_start || step.is_end)
    fail(Code::kInvalidArgument, "sequence_start and sequence_end need a sequence_id that is not 0 or empty");
  return std::nullopt;
}

const WirePort& port_named(const std::vector<WirePort>& ports, const Json& object, std::string_view role) {
  const std::string name = required(object, "name", Kind::string);
  const auto found = std::ranges::find(ports, name, &WirePort::name);
  if (found != ports.end()) return *found;
  std::vector<std::string> names;
  for (const WirePort& port : ports) names.push_back(quote(port.name));
  fail(Code::kInvalidArgument, "the model has no {} named {}; it has {}", role, quote(name),
       names.empty() ? "none" : join(names, ", "));
}

Ints parse_shape(const Json& object, const WirePort& port) {
  const std::string datatype = required(object, "datatype", Kind::string);
  if (datatype != port.datatype)
    fail(Code::kInvalidArgument, "it has datatype {}, but the model needs {}", quote(datatype), port.datatype);
  Ints shape;
  for (const Json& size : required(object, "shape", Kind::array)) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0)
      fail(Code::kInvalidArgument, "\"shape\" must hold whole numbers, none negative");
    shape.push_back(size.get<int64_t>());
  }
  if (shape.size() != port.shape.size())
    fail(Code::kInvalidArgument, "it has {} axes, but the model needs {}", shape.size(), bracketed(port.shape));
  return shape;
}

template <class Body>
decltype(auto) about_input(const WirePort& port, Body&& body) {
  return at_place([&] { return "input " + quote(port.name); }, body);
}

TensorMap parse_inputs(const Json& outline, std::string_view json, std::string_view binary, const Signature& signature,
                       int64_t max_string_bytes) {
  TensorMap inputs;
  std::map<size_t, InputBuilder> by_array;
  for (const Json& object : required(outline, "inputs", Kind::array)) {
    const WirePort& port = port_named(signature.inputs, object, "input");
    if (!inputs.try_emplace(port.name).second)
      fail(Code::kInvalidArgument, "input {} is given twice", quote(port.name));
    about_input(port, [&] {
      const Ints shape = parse_shape(object, port);
      const int64_t count = checked_product(shape);
      if (const auto size_bytes = Parameters(object, {"binary_data_size"}).count("binary_data_size")) {
        if (const Json* data = member(object, "data", Kind::array); data && data_array(*data).element_count > 0)
          fail(Code::kInvalidArgument, "it has both \"data\" and binary_data_size");
        if (*size_bytes > binary.size())
          fail(Code::kInvalidArgument, "binary_data_size is {}, but the body has {} left", *size_bytes, binary.size());
        inputs[port.name] = binary_input(port, shape, binary.substr(0, *size_bytes), max_string_bytes);
        binary.remove_prefix(*size_bytes);
        return;
      }
      const DataArray data = data_array(required(object, "data", Kind::array));
      if (data.depth > std::max<size_t>(shape.size(), 1))
        fail(Code::kInvalidArgument, "\"data\" is nested deeper than the shape");
      if (data.element_count != count)
        fail(Code::kInvalidArgument, "its shape {} needs {} elements, but \"data\" has {}", bracketed(shape), count,
             data.element_count);
      by_array.try_emplace(data.number, port, shape, max_string_bytes);
    });
  }
  if (!binary.empty()) fail(Code::kInvalidArgument, "the body has {} bytes that belong to no input", binary.size());
  for (const WirePort& port : signature.inputs)
    if (!inputs.contains(port.name)) fail(Code::kInvalidArgument, "input {} is missing", quote(port.name));
  if (by_array.empty()) return inputs;

  read_elements(json, [&](size_t number, const Element& element) {
    if (const auto found = by_array.find(number); found != by_array.end())
      about_input(found->second.port(), [&] { found->second.add(element); });
  });
  for (const auto& entry : by_array) inputs[entry.second.port().name] = entry.second.finish();
  return inputs;
}

std::vector<RequestedOutput> all_outputs(const Signature& signature, bool is_binary) {
  std::vector<RequestedOutput> outputs;
  for (const WirePort& port : signature.outputs) outputs.push_back({&port, is_binary});
  return outputs;
}

std::vector<RequestedOutput> parse_outputs(const Json& outline, const Signature& signature, bool is_binary) {
  const Json* named = member(outline, "outputs", Kind::array);
  if (named == nullptr || named->empty()) return all_outputs(signature, is_binary);
  std::vector<RequestedOutput> outputs;
  for (const Json& object : *named) {
    const WirePort& port = port_named(signature.outputs, object, "output");
    if (std::ranges::count(outputs, &port, &RequestedOutput::port) > 0)
      fail(Code::kInvalidArgument, "output {} is asked for twice", quote(port.name));
    const Parameters parameters(object, {"binary_data", "classification"});
    outputs.push_back(
        {&port, parameters.flag("binary_data").value_or(is_binary), parameters.count("classification").value_or(0)});
    if (outputs.back().class_count > 0 && port.has_strings)
      fail(Code::kInvalidArgument, "output {} holds strings, which cannot be classified", quote(port.name));
  }
  return outputs;
}

Json optional_object(std::string_view body) { return body.empty() ? Json::object() : read_outline(body); }

}  // namespace

InferRequest parse_infer_request(std::string_view body, std::optional<size_t> json_bytes, const ChooseEngine& choose,
                                 int64_t max_string_bytes) {
  if (json_bytes == 0) {
    const Signature& signature = choose(std::nullopt);
    if (signature.inputs.size() != 1)
      fail(Code::kInvalidArgument, "a body without JSON is one input, but the model has {}", signature.inputs.size());
    const WirePort& port = signature.inputs[0];
    return {.inputs = {{port.name, about_input(port, [&] { return raw_input(port, body, max_string_bytes); })}},
            .outputs = all_outputs(signature, true)};
  }
  if (json_bytes > body.size())
    fail(Code::kInvalidArgument, "Inference-Header-Content-Length is {}, but the body has only {} bytes", *json_bytes,
         body.size());
  const std::string_view json = body.substr(0, json_bytes.value_or(body.size()));
  const Json outline = read_outline(json);

  InferRequest request;
  if (const Json* id = member(outline, "id", Kind::string)) request.id = id->get<std::string>();
  const Parameters parameters(outline,
                              {"binary_data_output", "timeout", "sequence_id", "sequence_start", "sequence_end"});
  request.sequence = parse_sequence(parameters);
  const Signature& signature = choose(request.sequence);
  if (const std::uint64_t microseconds = parameters.count("timeout").value_or(0); microseconds > 0)
    request.timeout_seconds = static_cast<double>(microseconds) / 1e6;
  request.outputs = parse_outputs(outline, signature, parameters.flag("binary_data_output").value_or(false));
  request.inputs = parse_inputs(outline, json, body.substr(json.size()), signature, max_string_bytes);
  return request;
}

void check_load_request(std::string_view body) { const Parameters none(optional_object(body), {}); }

void check_unload_request(std::string_view body) {
  Parameters(optional_object(body), {"unload_dependents"}).flag("unload_dependents");  // No model has any.
}

bool parse_index_request(std::string_view body) {
  const Json outline = optional_object(body);
  const Parameters none(outline, {});
  const Json* is_ready = member(outline, "ready", Kind::boolean);
  return is_ready != nullptr && is_ready->get<bool>();
}

}  // namespace temper::serve
