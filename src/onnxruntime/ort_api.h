// ONNX Runtime's C API, as the process that loaded the provider has it. Statuses become exceptions, and the reverse.
#pragma once

#include <onnxruntime_c_api.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "temper/error.h"
#include "temper/tensor.h"

namespace temper::ort {

inline constexpr const char* kProviderName = "TemperExecutionProvider";
/// The first with plugin providers. Nothing newer is called without asking `features()`.
inline constexpr int kApiVersion = 23;

/// What the plugin interface has gained since its first release.
struct Features {
  bool splits_models = false;           ///< Otherwise it lacks the copies that it puts between providers.
  bool tells_unknown_ranks = false;     ///< Otherwise a tensor of unknown rank looks like a scalar.
  bool fuses_in_nested_graphs = false;  ///< Otherwise the names of fused nodes collide between graphs.
  bool passes_captures = false;         ///< What only a branch or a body reads becomes an input of the fused node.
};

/// Must come before anything else here. False if this ONNX Runtime is too old.
bool connect(const OrtApiBase& base);
const OrtApi& api();
const OrtEpApi& ep_api();
const Features& features();

/// Throws the status, if there is one, as an `Error`.
void check(OrtStatus* status);
/// Called in a `catch` block.
OrtStatus* current_exception_status() noexcept;

/// The edge of the provider, which no exception crosses.
template <class Body>
OrtStatus* status_of(Body&& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return current_exception_status();
  }
}

/// What a function of the form `get(object, &result)` gives.
template <class Object, class Result>
Result ask(OrtStatus* (*get)(const Object*, Result*) noexcept, const Object* object) {
  Result result{};
  check(get(object, &result));
  return result;
}

/// What a pair of functions gives, of which one counts and the other fills an array.
template <class Object, class Item>
std::vector<Item> ask_all(OrtStatus* (*count)(const Object*, std::size_t*) noexcept,
                          OrtStatus* (*fill)(const Object*, Item*, std::size_t) noexcept, const Object* object) {
  std::vector<Item> items(ask(count, object));
  if (!items.empty()) check(fill(object, items.data(), items.size()));
  return items;
}

template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

void log(const OrtLogger& logger, OrtLoggingLevel level, const std::string& message);

/// None for strings and complex numbers.
std::optional<DType> dtype_of(ONNXTensorElementDataType type);
/// How many elements ONNX Runtime keeps in a byte: more than one where Temper would widen them.
int elements_per_byte(DType dtype);

Location location_of(const OrtMemoryDevice* device);
/// The tensor's own memory, without an owner. For a packed type, that is not all of the view.
Tensor view_of(const OrtValue* value);

}  // namespace temper::ort
