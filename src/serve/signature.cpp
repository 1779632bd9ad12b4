#include "serve/signature.h"

#include <algorithm>
#include <array>

#include "support/dtype.h"
#include "support/fail.h"

namespace temper::serve {
namespace {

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

WirePort wire_port(const Engine& engine, const TensorInfo& info, std::string_view role) {
  WirePort port{info.name, info.dtype, type_name(info.dtype), info.shape};
  const auto structure = engine.metadata().find(text("temper.structure.{}.{}", role, info.name));
  if (structure == engine.metadata().end() || !structure->second.ends_with("strings") || info.dtype != DType::kU8 ||
      info.shape.empty())
    return port;
  port.has_strings = true;
  port.datatype = kBytesType;
  const auto& ranges = engine.profiles().at(0).dims;
  const auto range = ranges.find(info.dim_names.back());
  port.least_string_bytes = std::max<std::int64_t>(range == ranges.end() ? info.shape.back() : range->second.min, 1);
  port.shape.pop_back();
  return port;
}

}  // namespace

Signature::Signature(std::string model_name, const Engine& engine) : model(std::move(model_name)) {
  for (const TensorInfo& info : engine.inputs()) inputs.push_back(wire_port(engine, info, "input"));
  for (const TensorInfo& info : engine.outputs()) outputs.push_back(wire_port(engine, info, "output"));
}

}  // namespace temper::serve
