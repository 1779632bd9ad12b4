#include "tensorrt/common.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <mutex>
#include <utility>

#include "temper/log.h"

namespace temper::tensorrt {
namespace {

thread_local ILogger* logger_of_call = nullptr;
std::atomic<ILogger*> latest_logger = nullptr;

void write_log(ILogger* logger, Severity severity, const char* message) noexcept {
  try {
    if (logger != nullptr) return logger->log(severity, message);
  } catch (...) {  // The message is then not lost, at least.
  }
  const char* const kind = severity <= Severity::kERROR ? "error: " : severity == Severity::kWARNING ? "warning: " : "";
  std::fprintf(stderr, "temper: %s%s\n", kind, message);
}

void forward_log(LogLevel level, std::string_view message) {
  constexpr std::array kSeverities = {Severity::kVERBOSE, Severity::kINFO, Severity::kWARNING, Severity::kERROR};
  write_log(logger_of_call, kSeverities.at(static_cast<size_t>(level)), std::string(message).c_str());
}

nvinfer1::ErrorCode recorded_code(Code code) {
  using Recorded = nvinfer1::ErrorCode;
  if (code == Code::kOutOfMemory) return Recorded::kFAILED_ALLOCATION;
  if (code == Code::kDevice) return Recorded::kFAILED_EXECUTION;
  if (code == Code::kUnsupported) return Recorded::kUNSUPPORTED_STATE;
  return code == Code::kInternal ? Recorded::kINTERNAL_ERROR : Recorded::kINVALID_ARGUMENT;
}

void report(const Reporter& reporter, Code code, const char* message) noexcept {
  write_log(reporter.logger, Severity::kERROR, message);
  try {
    if (reporter.recorder != nullptr) reporter.recorder->reportError(recorded_code(code), message);
  } catch (...) {  // The logger has it.
  }
}

constexpr std::array kTypes = {DType::kF32,  DType::kF16, DType::kI8,       DType::kI32,
                               DType::kBool, DType::kU8,  DType::kF8E4M3FN, DType::kBF16,
                               DType::kI64,  DType::kI4,  DType::kF4E2M1,   DType::kF8E8M0};

}  // namespace

bool attempt(const Reporter& reporter, const std::function<void()>& body) noexcept {
  ILogger* const outer = std::exchange(logger_of_call, reporter.logger);
  bool has_succeeded = false;
  try {
    body();
    has_succeeded = true;
  } catch (const Error& error) {
    report(reporter, error.code(), error.what());
  } catch (const std::bad_alloc&) {
    report(reporter, Code::kOutOfMemory, "out of memory");
  } catch (const std::exception& error) {
    report(reporter, Code::kInvalidArgument, error.what());
  } catch (...) {
    report(reporter, Code::kInvalidArgument, "a callback threw something that is not a std::exception");
  }
  logger_of_call = outer;
  return has_succeeded;
}

void warn(const std::string& message) { write_log(logger_of_call, Severity::kWARNING, message.c_str()); }

void remember_logger(ILogger& logger) {
  static std::once_flag once;
  std::call_once(once, [] { set_log_handler(forward_log); });
  latest_logger = &logger;
}

std::string required_text(const char* given, std::string_view what) {
  if (given == nullptr) fail(Code::kInvalidArgument, "{} is null", what);
  return given;
}

DType dtype_of(DataType type) {
  const int value = static_cast<int>(type);
  if (value >= 0 && value < std::ssize(kTypes)) return kTypes[value];
  if (value < kFirstForeignType || value > kFirstForeignType + static_cast<int>(DType::kU2))
    fail(Code::kInvalidArgument, "{} is no data type", value);
  return static_cast<DType>(value - kFirstForeignType);
}

DataType data_type_of(DType dtype) {
  const auto* const found = std::ranges::find(kTypes, dtype);
  return static_cast<DataType>(found != kTypes.end() ? found - kTypes.begin()
                                                     : kFirstForeignType + static_cast<int>(dtype));
}

Sizes sizes_of(const Dims& dims) {
  if (dims.nbDims < 0 || dims.nbDims > Dims::MAX_DIMS)
    fail(Code::kInvalidArgument, "a shape has nbDims = {}, but needs 0 to {}", dims.nbDims, Dims::MAX_DIMS);
  return {dims.d, dims.d + dims.nbDims};
}

Dims dims_of(const Sizes& sizes) {
  if (sizes.size() > Dims::MAX_DIMS)
    fail(Code::kUnsupported, "the shape {} has more than the {} axes of Dims", shape_text(sizes), Dims::MAX_DIMS);
  Dims dims{static_cast<int32_t>(sizes.size()), {}};
  std::ranges::copy(sizes, dims.d);
  return dims;
}

Sizes without_batch(Sizes sizes) {
  if (!sizes.empty()) sizes.erase(sizes.begin());
  return sizes;
}

bool is_fixed(const Sizes& sizes) {
  return std::ranges::all_of(sizes, [](int64_t size) { return size >= 0; });
}

int64_t volume(const Sizes& sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) {
    if (__builtin_mul_overflow(count, size, &count))
      fail(Code::kInvalidArgument, "the shape {} has too many elements", shape_text(sizes));
  }
  return count;
}

Sizes strides_of(const TensorInfo& port, const Sizes& shape) {
  std::vector<size_t> innermost_first;
  for (size_t axis = shape.size(); axis-- > 0;) innermost_first.push_back(axis);
  if (port.layout == Layout::kChannelsLast && shape.size() > 2)
    std::rotate(innermost_first.begin(), innermost_first.end() - 2, innermost_first.end() - 1);
  Sizes strides(shape.size());
  int64_t stride = 1;
  for (const size_t axis : innermost_first) strides[axis] = std::exchange(stride, volume({stride, shape[axis]}));
  return strides;
}

std::string shape_text(const Sizes& sizes) { return "(" + join(sizes, ", ") + ")"; }

Tensor tensor_of(const Weights& weights, const Sizes& shape, std::string_view what) {
  if (!is_fixed(shape) || weights.count != volume(shape))
    fail(Code::kInvalidArgument, "{} has {} values, but must have the shape {}", what, weights.count,
         shape_text(shape));
  const DType dtype = dtype_of(weights.type);
  if (weights.count == 0) return Tensor::empty(dtype, shape);
  if (weights.values == nullptr) fail(Code::kInvalidArgument, "{} has a count, but its values are null", what);
  if (dtype != DType::kI4 && dtype != DType::kF4E2M1)
    return Tensor::view(dtype, shape, const_cast<void*>(weights.values));
  const Tensor unpacked = Tensor::empty(dtype, shape);
  const auto* const pairs = static_cast<const uint8_t*>(weights.values);
  auto* const codes = static_cast<uint8_t*>(unpacked.data());
  for (int64_t i = 0; i < weights.count; ++i) codes[i] = (pairs[i / 2] >> (i % 2 * 4)) & 15U;
  return unpacked;
}

IHostMemory* host_memory_of(std::vector<std::byte> bytes) {
  const auto kept = std::make_shared<std::vector<std::byte>>(std::move(bytes));
  return new IHostMemory(std::shared_ptr<void>(kept, kept->data()), kept->size());
}

}  // namespace temper::tensorrt

nvinfer1::ILogger* nvinfer1::getLogger() noexcept { return temper::tensorrt::latest_logger; }

int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
