// What all generations of plugins share: their fields, the descriptions of their tensors, and sizes as expressions.
#pragma once
#pragma GCC system_header

#include "NvInferLegacyDims.h"

namespace nvinfer1 {

TEMPER_TRT_ENUM(PluginFieldType, kFLOAT16, kFLOAT32, kFLOAT64, kINT8, kINT16, kINT32, kCHAR, kDIMS, kUNKNOWN, kBF16,
                kINT64, kFP8, kINT4, kFP4)
TEMPER_TRT_ENUM(PluginVersion, kV2, kV2_EXT, kV2_IOEXT, kV2_DYNAMICEXT)
TEMPER_TRT_ENUM(DimensionOperation, kSUM, kPROD, kMAX, kMIN, kSUB, kEQUAL, kLESS, kFLOOR_DIV, kCEIL_DIV)

using PluginFormat = TensorFormat;

class PluginField {
 public:
  PluginField(const char* fieldName = nullptr, const void* fieldData = nullptr,
              PluginFieldType fieldType = PluginFieldType::kUNKNOWN, int32_t fieldLength = 0) noexcept
      : name(fieldName), data(fieldData), type(fieldType), length(fieldLength) {}

  const char* name;
  const void* data;
  PluginFieldType type;
  int32_t length;  ///< In elements.
};

struct PluginFieldCollection {
  int32_t nbFields{};
  const PluginField* fields{};
};

struct PluginTensorDesc {
  Dims dims;
  DataType type;
  TensorFormat format;
  float scale;
};

struct DynamicPluginTensorDesc {
  PluginTensorDesc desc;
  Dims min;
  Dims max;
  Dims opt;
};

class IDimensionExpr {
 public:
  virtual bool isConstant() const noexcept = 0;
  virtual int64_t getConstantValue() const noexcept = 0;
  virtual bool isSizeTensor() const noexcept = 0;

 protected:
  virtual ~IDimensionExpr() = default;
};

/// It owns the expressions that it gives.
class IExprBuilder {
 public:
  virtual const IDimensionExpr* constant(int64_t value) noexcept = 0;
  virtual const IDimensionExpr* operation(DimensionOperation op, const IDimensionExpr& first,
                                          const IDimensionExpr& second) noexcept = 0;
  /// A size that the plugin writes to its scalar output `outputIndex` as it runs.
  virtual const IDimensionExpr* declareSizeTensor(int32_t outputIndex, const IDimensionExpr& opt,
                                                  const IDimensionExpr& upper) noexcept = 0;

 protected:
  virtual ~IExprBuilder() = default;
};

class DimsExprs {
 public:
  int32_t nbDims;
  const IDimensionExpr* d[Dims::MAX_DIMS];
};

class IPluginCreatorInterface : public IVersionedInterface {
 public:
  virtual const char* getPluginName() const = 0;
  virtual const char* getPluginVersion() const = 0;
  virtual const char* getPluginNamespace() const = 0;
  virtual const PluginFieldCollection* getFieldNames() = 0;
};

}  // namespace nvinfer1
