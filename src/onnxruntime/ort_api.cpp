#include "onnxruntime/ort_api.h"

#include <cstdio>
#include <new>
#include <tuple>

namespace temper::ort {
namespace {

const OrtApi* connected_api = nullptr;
const OrtEpApi* connected_ep_api = nullptr;
Features connected_features;

OrtErrorCode status_code(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument:
      return ORT_INVALID_ARGUMENT;
    case ErrorCode::kInvalidModel:
      return ORT_INVALID_GRAPH;
    case ErrorCode::kUnsupported:
    case ErrorCode::kMissingPlugin:
      return ORT_NOT_IMPLEMENTED;
    case ErrorCode::kDevice:
      return ORT_EP_FAIL;
    default:
      return ORT_FAIL;
  }
}

}  // namespace

bool connect(const OrtApiBase& base) {
  std::tuple<int, int, int> release;
  auto& [major, minor, patch] = release;
  std::sscanf(base.GetVersionString(), "%d.%d.%d", &major, &minor, &patch);
  connected_api = base.GetApi(kApiVersion);
  if (connected_api == nullptr) return false;
  connected_ep_api = connected_api->GetEpApi();
  connected_features = {.splits_models = release >= std::tuple(1, 23, 1),
                        .tells_unknown_ranks = release >= std::tuple(1, 24, 0),
                        .fuses_in_nested_graphs = release >= std::tuple(1, 24, 4),
                        .passes_captures = release >= std::tuple(1, 27, 0)};
  return true;
}

const OrtApi& api() { return *connected_api; }
const OrtEpApi& ep_api() { return *connected_ep_api; }
const Features& features() { return connected_features; }

void check(OrtStatus* status) {
  if (status == nullptr) return;
  const Owned<OrtStatus> owned(status, api().ReleaseStatus);
  const bool is_argument = api().GetErrorCode(status) == ORT_INVALID_ARGUMENT;
  throw Error(is_argument ? ErrorCode::kInvalidArgument : ErrorCode::kInternal, api().GetErrorMessage(status));
}

OrtStatus* current_exception_status() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return api().CreateStatus(status_code(error.code()), error.what());
  } catch (const std::exception& error) {
    return api().CreateStatus(ORT_FAIL, error.what());
  } catch (...) {
    return api().CreateStatus(ORT_FAIL, "an unknown exception was thrown");
  }
}

void log(const OrtLogger& logger, OrtLoggingLevel level, const std::string& message) {
  check(api().Logger_LogMessage(&logger, level, message.c_str(), ORT_TSTR("temper"), 0, kProviderName));
}

std::optional<DType> dtype_of(ONNXTensorElementDataType type) {
  using enum DType;
  // In the order of ONNX's codes.
  constexpr std::optional<DType> kByCode[] = {{},    kF32,      kU8,         kI8,     kU16,        kI16, kI32, kI64,
                                              {},    kBool,     kF16,        kF64,    kU32,        kU64, {},   {},
                                              kBF16, kF8E4M3FN, kF8E4M3FNUZ, kF8E5M2, kF8E5M2FNUZ, kU4,  kI4,  kF4E2M1};
  return static_cast<std::size_t>(type) < std::size(kByCode) ? kByCode[type] : std::nullopt;
}

int elements_per_byte(DType dtype) {
  return dtype == DType::kU4 || dtype == DType::kI4 || dtype == DType::kF4E2M1 ? 2 : 1;
}

Location location_of(const OrtMemoryDevice* device) {
  if (ep_api().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU ||
      ep_api().MemoryDevice_GetMemoryType(device) == OrtDeviceMemoryType_HOST_ACCESSIBLE)
    return {};
  return {Location::Kind::kCuda, static_cast<int>(ep_api().MemoryDevice_GetDeviceId(device))};
}

Tensor view_of(const OrtValue* value) {
  const Owned<OrtTensorTypeAndShapeInfo> info(ask(api().GetTensorTypeAndShape, value),
                                              api().ReleaseTensorTypeAndShapeInfo);
  const std::optional<DType> dtype = dtype_of(ask(api().GetTensorElementType, info.get()));
  if (!dtype) throw Error(ErrorCode::kUnsupported, "a tensor has a type that is not one of Temper's");
  return Tensor::view(*dtype, ask_all(api().GetDimensionsCount, api().GetDimensions, info.get()),
                      const_cast<void*>(ask(api().GetTensorData, value)),
                      location_of(ep_api().Value_GetMemoryDevice(value)));
}

}  // namespace temper::ort
