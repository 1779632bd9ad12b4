// What the whole layer shares: turning exceptions into log lines, and TensorRT's values into Temper's.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "NvInfer.h"
#include "support/fail.h"
#include "temper/engine.h"

namespace temper::tensorrt {

using namespace nvinfer1;
using Sizes = Tensor::Sizes;
using Severity = ILogger::Severity;

/// Where errors go. Either may be null.
struct Reporter {
  Reporter(ILogger* to, IErrorRecorder* also) : logger(to), recorder(also) {}
  Reporter(const IReporting* object)  // NOLINT(google-explicit-constructor)
      : Reporter(object->getLogger(), object->getErrorRecorder()) {}

  ILogger* logger;
  IErrorRecorder* recorder;
};

/// Runs one call of the API, and says whether it succeeded. Its failure, and Temper's messages meanwhile, are reported.
bool attempt(const Reporter& reporter, const std::function<void()>& body) noexcept;

/// The same for a call that has a result.
template <class T, class Body>
T attempt(const Reporter& reporter, T fallback, const Body& body) noexcept {
  attempt(reporter, [&] { fallback = body(); });
  return fallback;
}

/// To the logger of the call in progress.
void warn(const std::string& message);
/// Makes it the one that `getLogger` gives.
void remember_logger(ILogger& logger);

/// Throws if it is null. `what` completes "... is null".
std::string required_text(const char* given, std::string_view what);
inline std::string optional_text(const char* given) { return given != nullptr ? given : ""; }

/// The enumerator's entry in a table. Throws if it has none.
template <class Enum, class T>
T entry_for(Enum value, std::initializer_list<T> table) {
  const auto index = static_cast<size_t>(value);
  if (index >= table.size()) fail(Code::kInvalidArgument, "{} is not one of {}", index, enumeratorsOf(value));
  return table.begin()[index];
}

DType dtype_of(DataType type);
DataType data_type_of(DType dtype);
inline bool is_real(DType dtype) { return dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16; }

inline constexpr Dims kNoDims{-1, {}};
Sizes sizes_of(const Dims& dims);
Dims dims_of(const Sizes& sizes);
Sizes without_batch(Sizes sizes);
bool is_fixed(const Sizes& sizes);
int64_t volume(const Sizes& sizes);
/// In elements, for the port's layout.
Sizes strides_of(const TensorInfo& port, const Sizes& shape);
/// `(1, 3, 224, 224)`
std::string shape_text(const Sizes& sizes);

/// A view of the caller's memory, or an unpacked copy of 4-bit values. Throws unless the count suits the shape.
Tensor tensor_of(const Weights& weights, const Sizes& shape, std::string_view what);
IHostMemory* host_memory_of(std::vector<std::byte> bytes);

}  // namespace temper::tensorrt

namespace nvinfer1 {
using namespace temper;
using namespace temper::tensorrt;
}  // namespace nvinfer1
