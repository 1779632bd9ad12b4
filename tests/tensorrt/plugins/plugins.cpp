#include "plugins.h"

#include <atomic>
#include <cstring>

#include "NvCaffeParser.h"
#include "NvInferPlugin.h"
#include "NvOnnxConfig.h"
#include "NvOnnxParser.h"
#include "NvUffParser.h"

using namespace nvinfer1;

namespace {

std::atomic<int> live{0};
std::atomic<int> initialized{0};

struct Counted {
  Counted() { ++live; }
  Counted(const Counted&) { ++live; }
  ~Counted() { --live; }
};

int64_t count_of(const Dims& dims) {
  int64_t count = 1;
  for (int axis = 0; axis < dims.nbDims; ++axis) count *= dims.d[axis];
  return count;
}

struct State {
  float factor;
  int64_t item_size;  // Known once it is configured.
};

/// All that the second generation shares. It multiplies by a factor, and fails for a factor of 13.
template <class Base, class Self>
class Scaling : public Base {
 public:
  const char* getPluginType() const noexcept override { return Self::type(); }
  const char* getPluginVersion() const noexcept override { return "1"; }
  void setPluginNamespace(const char*) noexcept override {}
  const char* getPluginNamespace() const noexcept override { return ""; }
  int32_t getNbOutputs() const noexcept override { return 1; }
  int32_t initialize() noexcept override { return ++initialized * 0; }
  void terminate() noexcept override { --initialized; }
  size_t getSerializationSize() const noexcept override { return sizeof state; }
  void serialize(void* buffer) const noexcept override { std::memcpy(buffer, &state, sizeof state); }
  Base* clone() const noexcept override { return new Self(static_cast<const Self&>(*this)); }
  void destroy() noexcept override { delete this; }

  int32_t scale(const void* in, void* out, int64_t count) const {
    for (int64_t i = 0; i < count; ++i) static_cast<float*>(out)[i] = state.factor * static_cast<const float*>(in)[i];
    return state.factor == 13 ? 7 : 0;
  }

  State state{};

 private:
  Counted counted_;
};

/// In the spelling of release 7.
struct PlainScale final : Scaling<IPluginV2, PlainScale> {
  static const char* type() { return "PlainScale"; }
  Dims getOutputDimensions(int, const Dims* inputs, int) override { return inputs[0]; }
  bool supportsFormat(DataType type, PluginFormat) const override { return type == DataType::kFLOAT; }
  void configureWithFormat(const Dims* inputs, int, const Dims*, int, DataType, PluginFormat, int) override {
    state.item_size = count_of(inputs[0]);
  }
  size_t getWorkspaceSize(int) const override { return 0; }
  int enqueue(int batch, const void* const* in, void** out, void*, cudaStream_t) override {
    return scale(in[0], out[0], batch * state.item_size);
  }
};

template <class Base, class Self>
struct PerItem : Scaling<Base, Self> {
  Dims getOutputDimensions(int, const Dims* inputs, int) noexcept override { return inputs[0]; }
  DataType getOutputDataType(int, const DataType*, int) const noexcept override { return DataType::kFLOAT; }
  size_t getWorkspaceSize(int most) const noexcept override { return most * this->state.item_size * sizeof(float); }
  int enqueue(int batch, const void* const* in, void* const* out, void* workspace, cudaStream_t) noexcept override {
    std::memcpy(workspace, in[0], batch * this->state.item_size * sizeof(float));
    return this->scale(workspace, out[0], batch * this->state.item_size);
  }
};

struct ExtScale final : PerItem<IPluginV2Ext, ExtScale> {
  static const char* type() { return "ExtScale"; }
  bool supportsFormat(DataType type, PluginFormat) const noexcept override { return type == DataType::kFLOAT; }
  void configurePlugin(const Dims* inputs, int, const Dims*, int, const DataType*, const DataType*, const bool*,
                       const bool*, PluginFormat, int) noexcept override {
    state.item_size = count_of(inputs[0]);
  }
};

struct IoScale final : PerItem<IPluginV2IOExt, IoScale> {
  static const char* type() { return "IoScale"; }
  bool supportsFormatCombination(int at, const PluginTensorDesc* all, int, int) const noexcept override {
    return all[at].type == DataType::kFLOAT && all[at].format == TensorFormat::kLINEAR;
  }
  void configurePlugin(const PluginTensorDesc* inputs, int, const PluginTensorDesc*, int) noexcept override {
    state.item_size = count_of(inputs[0].dims);
  }
};

/// It keeps the first half of the rows, rounded up.
struct HalfScale final : Scaling<IPluginV2DynamicExt, HalfScale> {
  static const char* type() { return "HalfScale"; }
  DataType getOutputDataType(int, const DataType* types, int) const noexcept override { return types[0]; }
  DimsExprs getOutputDimensions(int, const DimsExprs* inputs, int, IExprBuilder& builder) noexcept override {
    DimsExprs shape = inputs[0];
    shape.d[0] = builder.operation(DimensionOperation::kCEIL_DIV, *shape.d[0], *builder.constant(2));
    return shape;
  }
  bool supportsFormatCombination(int at, const PluginTensorDesc* all, int, int) noexcept override {
    return all[at].type == DataType::kFLOAT;
  }
  void configurePlugin(const DynamicPluginTensorDesc*, int, const DynamicPluginTensorDesc* out, int) noexcept override {
    state.item_size = count_of(out[0].desc.dims);
  }
  size_t getWorkspaceSize(const PluginTensorDesc*, int, const PluginTensorDesc*, int) const noexcept override {
    return 0;
  }
  int enqueue(const PluginTensorDesc*, const PluginTensorDesc*, const void* const* in, void* const* out, void*,
              cudaStream_t) noexcept override {
    return scale(in[0], out[0], state.item_size);
  }
};

const PluginField kFactor("factor", nullptr, PluginFieldType::kFLOAT32, 1);
const PluginFieldCollection kFields{1, &kFactor};

float factor_in(const PluginFieldCollection* fields) {
  float factor = 1;
  if (fields->nbFields == 1) std::memcpy(&factor, fields->fields[0].data, sizeof factor);
  return factor;
}

template <class Plugin>
struct Creator final : IPluginCreator {
  const char* getPluginName() const noexcept override { return Plugin::type(); }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &kFields; }
  void setPluginNamespace(const char*) noexcept override {}
  const char* getPluginNamespace() const noexcept override { return ""; }
  IPluginV2* createPlugin(const char*, const PluginFieldCollection* fields) noexcept override {
    auto* const plugin = new Plugin;
    plugin->state.factor = factor_in(fields);
    return plugin;
  }
  IPluginV2* deserializePlugin(const char*, const void* data, size_t size) noexcept override {
    auto* const plugin = new Plugin;
    std::memcpy(&plugin->state, data, size);
    return plugin;
  }
};

/// The elements above the factor, and then their number. With a shape input, at most that many.
class Above final : public IPluginV3, IPluginV3OneCore, IPluginV3OneBuild, IPluginV3OneRuntime {
 public:
  explicit Above(float least) : least_(least) {}

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }
  IPluginV3* clone() noexcept override { return new Above(least_); }
  const char* getPluginName() const noexcept override { return "Above"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return ""; }

  int32_t getNbOutputs() const noexcept override { return 2; }
  int32_t getOutputDataTypes(DataType* types, int, const DataType*, int) const noexcept override {
    types[0] = DataType::kFLOAT;
    types[1] = DataType::kINT32;
    return 0;
  }
  int32_t getOutputShapes(const DimsExprs* inputs, int, const DimsExprs* values, int value_count, DimsExprs* outputs,
                          int, IExprBuilder& builder) noexcept override {
    const IDimensionExpr& most = *(value_count > 0 ? values : inputs)[0].d[0];
    outputs[0] = {1, {builder.declareSizeTensor(1, most, most)}};
    outputs[1].nbDims = 0;
    return 0;
  }
  bool supportsFormatCombination(int at, const DynamicPluginTensorDesc* all, int, int) noexcept override {
    return all[at].desc.type == (at == 2 ? DataType::kINT32 : DataType::kFLOAT);
  }
  int32_t configurePlugin(const DynamicPluginTensorDesc*, int, const DynamicPluginTensorDesc*, int) noexcept override {
    return 0;
  }

  int32_t onShapeChange(const PluginTensorDesc* inputs, int, const PluginTensorDesc* outputs, int) noexcept override {
    count_ = inputs[0].dims.d[0];
    room_ = outputs[0].dims.d[0];
    return 0;
  }
  int32_t enqueue(const PluginTensorDesc*, const PluginTensorDesc*, const void* const* in, void* const* out, void*,
                  cudaStream_t) noexcept override {
    int32_t found = 0;
    for (int64_t i = 0; i < count_ && found < room_; ++i) {
      const float value = static_cast<const float*>(in[0])[i];
      if (value > least_) static_cast<float*>(out[0])[found++] = value;
    }
    *static_cast<int32_t*>(out[1]) = found;
    return 0;
  }
  IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return &fields_; }

 private:
  float least_;
  int64_t count_ = 0;
  int64_t room_ = 0;
  PluginField field_{"factor", &least_, PluginFieldType::kFLOAT32, 1};
  PluginFieldCollection fields_{1, &field_};
  Counted counted_;
};

struct AboveCreator final : IPluginCreatorV3One {
  const char* getPluginName() const noexcept override { return "Above"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return ""; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &kFields; }
  IPluginV3* createPlugin(const char*, const PluginFieldCollection* fields, TensorRTPhase) noexcept override {
    return new Above(factor_in(fields));
  }
};

using PlainCreator = Creator<PlainScale>;
using ExtCreator = Creator<ExtScale>;
using IoCreator = Creator<IoScale>;
using HalfCreator = Creator<HalfScale>;
REGISTER_TENSORRT_PLUGIN(PlainCreator);
REGISTER_TENSORRT_PLUGIN(ExtCreator);
REGISTER_TENSORRT_PLUGIN(IoCreator);
REGISTER_TENSORRT_PLUGIN(HalfCreator);
REGISTER_TENSORRT_PLUGIN(AboveCreator);

}  // namespace

int live_plugins() { return live; }
int initialized_plugins() { return initialized; }
