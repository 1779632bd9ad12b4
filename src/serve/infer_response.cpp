#include "serve/infer_response.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "serve/documents.h"
#include "support/tensors.h"

namespace temper::serve {
namespace {

/// JSON has no NaN or infinity. These are spelt as Triton spells them, which Python's parsers read.
void append_element(std::string& json, const Tensor& tensor, int64_t index) {
  const auto append_number = [&](auto value) {
    std::array<char, 32> digits{};
    json.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
  };
  const DType dtype = tensor.dtype();
  if (dtype == DType::kBool) {
    json += load_as_int(dtype, tensor.data(), index) != 0 ? "true" : "false";
  } else if (!is_float(dtype)) {
    const int64_t value = load_as_int(dtype, tensor.data(), index);
    dtype == DType::kU64 ? append_number(static_cast<std::uint64_t>(value)) : append_number(value);
  } else if (const double value = load_as_double(dtype, tensor.data(), index); std::isfinite(value)) {
    dtype == DType::kF64 ? append_number(value) : append_number(static_cast<float>(value));
  } else {
    json += std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
  }
}

/// NaN is the highest, so that it shows.
bool is_higher(const Tensor& tensor, int64_t a, int64_t b) {
  const DType dtype = tensor.dtype();
  if (is_float(dtype)) {
    const double x = load_as_double(dtype, tensor.data(), a);
    const double y = load_as_double(dtype, tensor.data(), b);
    return x > y || (std::isnan(x) && !std::isnan(y));
  }
  const int64_t x = load_as_int(dtype, tensor.data(), a);
  const int64_t y = load_as_int(dtype, tensor.data(), b);
  return dtype == DType::kU64 ? static_cast<std::uint64_t>(x) > static_cast<std::uint64_t>(y) : x > y;
}

struct Strings {
  Ints shape;
  std::string bytes;  ///< Each string is followed by a zero.
};

/// The highest elements of each item, as `value:index`. As in Triton, a model without a batch gives a single row.
Strings top_classes(const Tensor& tensor, const WirePort& port, std::uint64_t wanted) {
  const bool has_items = tensor.rank() > 1 && port.shape[0] != 1;
  const int64_t items = has_items ? tensor.shape()[0] : 1;
  Ints order(floor_div(tensor.element_count(), items));
  const auto count = static_cast<int64_t>(std::min<std::uint64_t>(wanted, order.size()));
  Strings classes{has_items ? Ints{items, count} : Ints{count}};
  for (int64_t first = 0; first < tensor.element_count(); first += std::ssize(order)) {
    std::iota(order.begin(), order.end(), first);
    std::partial_sort(order.begin(), order.begin() + count, order.end(), [&](int64_t a, int64_t b) {
      return is_higher(tensor, a, b) || (a < b && !is_higher(tensor, b, a));
    });
    for (int64_t i = 0; i < count; ++i) {
      append_element(classes.bytes, tensor, order[i]);
      (classes.bytes += text(":{}", order[i] - first)) += '\0';
    }
  }
  return classes;
}

Strings unpadded_strings(const Tensor& tensor) {
  Strings strings{{tensor.shape().begin(), tensor.shape().end() - 1}};
  const auto width = static_cast<size_t>(tensor.shape().back());
  for (int64_t i = 0, count = checked_product(strings.shape); i < count; ++i) {
    const std::string_view padded(static_cast<const char*>(tensor.data()) + i * width, width);
    (strings.bytes += padded.substr(0, padded.find('\0'))) += '\0';
  }
  return strings;
}

/// Appends an output's entry to the JSON, and its bytes to those that follow.
class ResponseWriter {
 public:
  std::string json;
  std::vector<Tensor> binary;

  void add(const RequestedOutput& output, const Tensor& tensor) {
    if (output.class_count > 0) return add_strings(output, top_classes(tensor, *output.port, output.class_count));
    if (output.port->has_strings) return add_strings(output, unpadded_strings(tensor));
    begin(output, output.port->datatype, tensor.shape());
    if (output.is_binary) return end_binary(tensor);
    json += R"("data":[)";
    for (int64_t i = 0; i < tensor.element_count(); ++i) append_element(json += i == 0 ? "" : ",", tensor, i);
    json += "]}";
  }

 private:
  void begin(const RequestedOutput& output, std::string_view datatype, const Ints& shape) {
    json += text(R"({}{{"name":{},"datatype":"{}","shape":{},)", json.back() == '[' ? "" : ",",
                 json_string(output.port->name), datatype, bracketed(shape));
  }

  void end_binary(const Tensor& bytes) {
    json += text(R"("parameters":{{"binary_data_size":{}}}}})", bytes.size_bytes());
    binary.push_back(bytes);
  }

  void add_strings(const RequestedOutput& output, const Strings& strings) {
    begin(output, kBytesType, strings.shape);
    std::string encoded;
    for (size_t next = 0; next < strings.bytes.size();) {
      const std::string_view string = &strings.bytes[next];
      next += string.size() + 1;
      if (output.is_binary) {
        const auto length = static_cast<std::uint32_t>(string.size());
        encoded.append(reinterpret_cast<const char*>(&length), sizeof(length)) += string;
        continue;
      }
      try {
        (encoded += encoded.empty() ? "" : ",") += nlohmann::json(string).dump();
      } catch (const nlohmann::json::type_error&) {
        fail(Code::kInvalidArgument, "output {} is not UTF-8, so it must be asked for with binary_data",
             quote(output.port->name));
      }
    }
    if (output.is_binary) return end_binary(Tensor::copy_of(DType::kU8, {std::ssize(encoded)}, encoded.data()));
    json += text(R"("data":[{}]}})", encoded);
  }
};

}  // namespace

HttpResponse infer_response(std::string_view model, const InferRequest& request, const TensorMap& outputs) {
  ResponseWriter writer{text(R"({{"model_name":{},"model_version":"1",)", json_string(model))};
  if (request.id) writer.json += text(R"("id":{},)", json_string(*request.id));
  writer.json += R"("outputs":[)";
  for (const RequestedOutput& output : request.outputs) writer.add(output, outputs.at(output.port->name).dense());
  HttpResponse response{std::move(writer.json += "]}")};
  if (writer.binary.empty()) return response;
  response.content_type = "application/octet-stream";
  response.headers["Inference-Header-Content-Length"] = std::to_string(response.body.size());
  for (const Tensor& bytes : writer.binary)
    response.body.append(static_cast<const char*>(bytes.data()), bytes.size_bytes());
  return response;
}

}  // namespace temper::serve
