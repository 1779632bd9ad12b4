// A user's plugin of any generation, behind one interface. Shapes here are always whole, with their batch.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "tensorrt/plugins/fields.h"

namespace temper::tensorrt {

/// Each size is an expression, as Temper's plugins write them.
struct PluginTensor {
  DataType type{};
  std::vector<std::string> sizes;
  /// For an axis whose size is only an upper bound, the output that says what it is.
  std::map<int, int> size_outputs;

  /// With -1 for a size that is not a number.
  PluginTensorDesc description() const;
};
using PluginTensors = std::vector<PluginTensor>;
using Descriptions = std::vector<PluginTensorDesc>;

/// It is for one thread at a time.
class UserPlugin {
 public:
  enum class Origin : uint8_t { kFields, kState };

  /// It stays the caller's.
  explicit UserPlugin(IPlugin& plugin) : v1(&plugin), first_use_(std::make_shared<std::once_flag>()) {}
  // These take it over, and throw if it is null.
  explicit UserPlugin(IPluginV2* plugin);
  explicit UserPlugin(IPluginV3* plugin);
  UserPlugin(const UserPlugin&) = delete;
  UserPlugin& operator=(const UserPlugin&) = delete;
  ~UserPlugin();

  static std::shared_ptr<UserPlugin> create(IPluginCreatorInterface& creator, const std::string& name, FieldList fields,
                                            TensorRTPhase phase);
  static std::shared_ptr<UserPlugin> deserialize(IPluginCreatorInterface& creator, const std::string& name,
                                                 const std::string& state, TensorRTPhase phase);
  /// Any thread may ask for one.
  std::shared_ptr<UserPlugin> clone() const;

  /// Its type, version and namespace. Those of the first generation are empty.
  std::vector<std::string> identity() const;
  int output_count() const;
  /// The last `shape_input_count` inputs are empty, and have the values as their other sizes.
  PluginTensors outputs_for(const PluginTensors& inputs);
  bool supports(const Descriptions& tensors, int input_count);

  /// Configures a clone for the inputs that `outputs_for` last had, and serialises that.
  std::string state_for_engine();
  /// Call it before the first run, and whenever the shapes change. It gives the size of the workspace.
  size_t prepare(const Descriptions& inputs, const Descriptions& outputs);
  void enqueue(const Descriptions& inputs, const Descriptions& outputs, std::span<void*> addresses, void* workspace,
               cudaStream_t stream);

  IPlugin* v1 = nullptr;
  IPluginV2* v2 = nullptr;
  IPluginV3* v3 = nullptr;
  int shape_input_count = 0;
  int max_batch = 1;
  Origin origin = Origin::kFields;

 private:
  bool is_at_least(PluginVersion version) const { return v2 != nullptr && v2->temperVersion() >= version; }
  bool has_whole_shapes() const { return v3 != nullptr || is_at_least(PluginVersion::kV2_DYNAMICEXT); }
  template <class Capability>
  Capability& capability(PluginCapabilityType type) const;
  IPluginV3OneBuild& build() const { return capability<IPluginV3OneBuild>(PluginCapabilityType::kBUILD); }
  IPluginV3OneRuntime& runtime() const { return capability<IPluginV3OneRuntime>(PluginCapabilityType::kRUNTIME); }

  std::vector<DataType> output_types(const std::vector<DataType>& inputs) const;
  void configure(const Descriptions& inputs, const Descriptions& outputs);
  void initialize();

  PluginTensors last_inputs_;
  bool has_been_asked_ = false;
  bool is_initialized_ = false;
  bool is_attached_ = false;
  std::shared_ptr<const void> fields_;
  std::unique_ptr<UserPlugin> attached_;       // What `v3` gave for the context.
  std::shared_ptr<std::once_flag> first_use_;  // Of `v1`, which all contexts share.
  mutable std::mutex clone_mutex_;
};

bool is_v3_creator(const IPluginCreatorInterface& creator);

}  // namespace temper::tensorrt
