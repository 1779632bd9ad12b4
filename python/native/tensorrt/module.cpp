// The extension behind `temper.tensorrt`. It binds libnvinfer, under the names of TensorRT's own Python API.
#include "NvOnnxParser.h"
#include "NvUffParser.h"
#include "temper/tensor.h"
#include "values.h"

#define TEMPER_ENUM(Name) bind_enum<Name>(m, #Name)

NB_MODULE(_tensorrt, m) {
  using namespace temper::python;
  using nvonnxparser::OnnxParserFlag;
  using nvuffparser::UffInputOrder;
  using temper::DType;
  nb::set_leak_warnings(false);  // Loggers are kept for good.

  // Engines that were built otherwise may have types that TensorRT lacks.
  const auto foreign = [](DType dtype) { return static_cast<DataType>(kFirstForeignType + static_cast<int>(dtype)); };
  TEMPER_ENUM(DataType)
      .value("DOUBLE", foreign(DType::kF64))
      .value("INT16", foreign(DType::kI16))
      .value("UINT16", foreign(DType::kU16))
      .value("UINT32", foreign(DType::kU32))
      .value("UINT64", foreign(DType::kU64));
  bind_enum<ILogger::Severity>(m, "Severity");
  bind_enum<nvonnxparser::ErrorCode>(m, "ErrorCode");
  TEMPER_ENUM(ActivationType);
  TEMPER_ENUM(AttentionNormalizationOp);
  TEMPER_ENUM(BoundingBoxFormat);
  TEMPER_ENUM(BuilderFlag);
  TEMPER_ENUM(CalibrationAlgoType);
  TEMPER_ENUM(CumulativeOperation);
  TEMPER_ENUM(DeviceType);
  TEMPER_ENUM(ElementWiseOperation);
  TEMPER_ENUM(EngineCapability);
  TEMPER_ENUM(EngineStat);
  TEMPER_ENUM(ExecutionContextAllocationStrategy);
  TEMPER_ENUM(FillOperation);
  TEMPER_ENUM(GatherMode);
  TEMPER_ENUM(HardwareCompatibilityLevel);
  TEMPER_ENUM(InterpolationMode);
  TEMPER_ENUM(KVCacheMode);
  TEMPER_ENUM(LayerInformationFormat);
  TEMPER_ENUM(LayerType);
  TEMPER_ENUM(LoopOutput);
  TEMPER_ENUM(MatrixOperation);
  TEMPER_ENUM(MemoryPoolType);
  TEMPER_ENUM(NetworkDefinitionCreationFlag);
  TEMPER_ENUM(OnnxParserFlag);
  TEMPER_ENUM(PaddingMode);
  TEMPER_ENUM(PluginFieldType);
  TEMPER_ENUM(PoolingType);
  TEMPER_ENUM(PreviewFeature);
  TEMPER_ENUM(ProfilingVerbosity);
  TEMPER_ENUM(QuantizationFlag);
  TEMPER_ENUM(RNNDirection);
  TEMPER_ENUM(RNNGateType);
  TEMPER_ENUM(RNNInputMode);
  TEMPER_ENUM(RNNOperation);
  TEMPER_ENUM(ReduceOperation);
  TEMPER_ENUM(ResizeCoordinateTransformation);
  TEMPER_ENUM(ResizeRoundMode);
  TEMPER_ENUM(ResizeSelector);
  TEMPER_ENUM(RuntimePlatform);
  TEMPER_ENUM(SampleMode);
  TEMPER_ENUM(ScaleMode);
  TEMPER_ENUM(ScatterMode);
  TEMPER_ENUM(SeekPosition);
  TEMPER_ENUM(SerializationFlag);
  TEMPER_ENUM(TacticSource);
  TEMPER_ENUM(TempfileControlFlag);
  TEMPER_ENUM(TensorFormat);
  TEMPER_ENUM(TensorIOMode);
  TEMPER_ENUM(TensorLocation);
  TEMPER_ENUM(TilingOptimizationLevel);
  TEMPER_ENUM(TopKOperation);
  TEMPER_ENUM(TripLimit);
  TEMPER_ENUM(UffInputOrder);
  TEMPER_ENUM(UnaryOperation);
  TEMPER_ENUM(WeightsRole);

  const nb::class_<INoCopy> handle(m, "Handle");
  bind_layers(m);
  bind_network(m);
  bind_runtime(m);
  bind_builder(m);
}
