#include "tensorrt/plugins/bridge.h"

#include <algorithm>
#include <deque>

#include "temper/plugin_abi.h"
#include "tensorrt/network/lowering.h"

namespace temper::tensorrt {
namespace {

thread_local const PluginTable* table_in_scope = nullptr;

constexpr std::string_view kMetadataPrefix = "tensorrt.plugin.";
constexpr std::string_view kHexDigits = "0123456789abcdef";

struct Record {
  std::string key;
  std::string layer;
  std::string type;  // Empty for the first generation.
  std::string version;
  std::string space;
  std::string state;
  int shape_input_count = 0;
  int max_batch = 1;

  /// In hexadecimal after an `x`, so that every reader of fields takes it for one word.
  std::string str() const {
    std::string word = "x";
    for (const unsigned char byte :
         pack({key, layer, type, version, space, state, std::to_string(shape_input_count), std::to_string(max_batch)}))
      word.append({kHexDigits[byte >> 4U], kHexDigits[byte & 15U]});
    return word;
  }

  static Record parse(std::string_view word) {
    std::string bytes;
    for (size_t at = 1; at + 1 < word.size(); at += 2)
      bytes += static_cast<char>(kHexDigits.find(word[at]) << 4U | kHexDigits.find(word[at + 1]));
    const std::vector<std::string> parts = unpack(bytes);
    if (parts.size() != 8) fail(Code::kDamagedEngine, "the record of a plugin has {} parts", parts.size());
    return {parts[0],
            parts[1],
            parts[2],
            parts[3],
            parts[4],
            parts[5],
            static_cast<int>(parse_count(parts[6])),
            static_cast<int>(parse_count(parts[7]))};
  }

  IPluginCreatorInterface& creator() const {
    if (type.empty()) {
      fail(Code::kMissingPlugin, "layer {} is an IPlugin, so the engine must be deserialised with a plugin factory",
           quote(layer));
    }
    IPluginCreatorInterface* const found = find_user_creator(type, version, space);
    if (found != nullptr) return *found;
    throw Error(Code::kMissingPlugin, text("layer {} needs the plugin {} in version {}, which is not registered",
                                           quote(layer), quote(type), quote(version)))
        .add_note("link to its library or load that first; REGISTER_TENSORRT_PLUGIN registers a creator");
  }
};

/// What Temper holds: one for each import of a layer, and one for each context.
class Instance {
 public:
  explicit Instance(Record record) : record_(std::move(record)) {}
  Instance(Record record, FieldList fields) : record_(std::move(record)), fields_(std::move(fields)) {}

  void describe(temper_call& call, std::span<const temper_type> given) {
    PluginTensors inputs;
    for (const temper_type& type : given)
      inputs.push_back({type_named(type.dtype), {type.sizes, type.sizes + type.rank}});
    const std::shared_ptr<UserPlugin> plugin = find_or_make();
    const PluginTensors outputs = plugin->outputs_for(inputs);
    if (fields_) require_usable(*plugin, inputs, outputs);
    for (const PluginTensor& output : outputs) {
      std::vector<const char*> sizes;
      for (const std::string& size : output.sizes) sizes.push_back(size.c_str());
      const std::string dtype(dtype_name(dtype_of(output.type)));
      const temper_type type{dtype.c_str(), static_cast<int32_t>(sizes.size()), sizes.data()};
      call.add_output(&call, &type);
    }
  }

  void run(temper_call& call, std::span<const temper_tensor> given) {
    if (!running_) {
      running_ = find_or_make();
      output_count_ = running_->output_count();
      if (running_.use_count() > 1) running_ = running_->clone();
    }
    given = given.first(given.size() - std::min<size_t>(record_.shape_input_count, given.size()));
    bool has_changed = std::exchange(needs_preparing_, true);
    inputs_.resize(given.size());
    outputs_.resize(output_count_);
    addresses_.clear();
    for (size_t index = 0; index < given.size(); ++index) has_changed |= take(given[index], inputs_[index]);
    for (int index = 0; index < output_count_; ++index) {
      const temper_tensor* const output = call.output(&call, index, nullptr, 0);
      if (output == nullptr) return;
      has_changed |= take(*output, outputs_[index]);
    }
    if (has_changed) workspace_bytes_ = static_cast<int64_t>(running_->prepare(inputs_, outputs_));
    needs_preparing_ = false;
    void* const workspace = workspace_bytes_ > 0 ? call.workspace(&call, workspace_bytes_) : nullptr;
    if (workspace_bytes_ > 0 && workspace == nullptr) return;
    running_->enqueue(inputs_, outputs_, addresses_, workspace, static_cast<cudaStream_t>(call.stream));
  }

  const std::string& name() const { return record_.type.empty() ? record_.layer : record_.type; }

 private:
  static DataType type_named(std::string_view name) {
    for (int value = 0; value < EnumMax<DataType>(); ++value)
      if (dtype_name(dtype_of(static_cast<DataType>(value))) == name) return static_cast<DataType>(value);
    fail(Code::kUnsupported, "a plugin for TensorRT cannot take {}", name);
  }

  /// Says whether the description changed.
  bool take(const temper_tensor& tensor, PluginTensorDesc& known) {
    addresses_.push_back(tensor.data);
    const std::span shape(tensor.shape, tensor.rank);
    if (known.scale != 0 && std::ranges::equal(shape, std::span(known.dims.d, known.dims.nbDims))) return false;
    known = {dims_of({shape.begin(), shape.end()}), type_named(tensor.dtype), TensorFormat::kLINEAR, 1};
    return true;
  }

  /// A layer that an importer made has had no conversions put around it.
  static void require_usable(UserPlugin& plugin, const PluginTensors& inputs, const PluginTensors& outputs) {
    Descriptions all;
    for (const PluginTensors* tensors : {&inputs, &outputs})
      for (const PluginTensor& tensor : *tensors) all.push_back(tensor.description());
    const auto has_open_size = [](const PluginTensor& output) { return !output.size_outputs.empty(); };
    if (plugin.supports(all, static_cast<int>(inputs.size())) && std::ranges::none_of(outputs, has_open_size)) return;
    throw Error(Code::kUnsupported, "it does not take the model's types in the linear format, or it has size tensors")
        .add_note("nvonnxparser converts types for a plugin in a model's main graph, and reads its size tensors");
  }

  std::shared_ptr<UserPlugin> find_or_make() const {
    if (table_in_scope != nullptr && !fields_ && table_in_scope->contains(record_.key))
      return table_in_scope->at(record_.key);
    // Even for a run, since only the build capability of a V3 says how many outputs and what workspace it has.
    constexpr TensorRTPhase kPhase = TensorRTPhase::kBUILD;
    const auto plugin = fields_ ? UserPlugin::create(record_.creator(), record_.layer, *fields_, kPhase)
                                : UserPlugin::deserialize(record_.creator(), record_.layer, record_.state, kPhase);
    plugin->shape_input_count = record_.shape_input_count;
    plugin->max_batch = record_.max_batch;
    return plugin;
  }

  Record record_;
  std::optional<FieldList> fields_;
  std::shared_ptr<UserPlugin> running_;
  int output_count_ = 0;
  bool needs_preparing_ = true;
  int64_t workspace_bytes_ = 0;
  Descriptions inputs_;
  Descriptions outputs_;
  std::vector<void*> addresses_;
};

/// A creator as Temper sees it. It is never freed.
struct Published {
  Record record;
  std::deque<std::string> names;
  std::vector<PluginField> declared;
  std::vector<temper_field> fields;
  temper_plugin table{};
};

std::mutex published_mutex;

std::map<std::string, Published>& published_creators() {
  static auto* const all = new std::map<std::string, Published>;
  return *all;
}

void serve(temper_call* call, const std::function<void()>& body) noexcept {
  try {
    body();
  } catch (const std::exception& error) {
    call->fail(call, error.what());
  } catch (...) {
    call->fail(call, "it threw something that is not a std::exception");
  }
}

Network::Attribute value_of(const temper_field& field) {
  if (field.kind == TEMPER_FIELD_TEXT) return std::string(static_cast<const char*>(field.values), field.count);
  return Tensor::copy_of(field.kind == TEMPER_FIELD_REALS ? DType::kF64 : DType::kI64, {field.count}, field.values);
}

void* create_instance(temper_call* call, const temper_field* values) {
  Instance* instance = nullptr;
  serve(call, [&] {
    const auto* const published = static_cast<const Published*>(call->user);
    if (published == nullptr) {
      instance = new Instance(Record::parse(std::get<std::string>(value_of(values[0]))));
      return;
    }
    FieldList fields;
    for (size_t index = 0; index < published->declared.size(); ++index)
      if (values[index].count > 0) fields.add(published->declared[index], value_of(values[index]));
    instance = new Instance(published->record, std::move(fields));
  });
  return instance;
}

template <auto kMethod, class Operand>
void call_instance(temper_call* call, void* state, const Operand* inputs, int32_t count) {
  auto& instance = *static_cast<Instance*>(state);
  serve(call, [&] {
    const auto body = [&] { (instance.*kMethod)(*call, std::span(inputs, count)); };
    call->user == nullptr ? at_place([&] { return quote(instance.name()); }, body) : body();
  });
}

temper_plugin table_for(const char* name, const char* version, std::span<const temper_field> fields, const void* user) {
  return {.abi = TEMPER_PLUGIN_ABI,
          .field_count = static_cast<int32_t>(fields.size()),
          .fields = fields.data(),
          .name = name,
          .version = version,
          .user = user,
          .create = create_instance,
          .destroy = [](void* instance) { delete static_cast<Instance*>(instance); },
          .describe = call_instance<&Instance::describe, temper_type>,
          .run_cpu = call_instance<&Instance::run, temper_tensor>,
          .run_cuda = call_instance<&Instance::run, temper_tensor>,
          .flags = 0};
}

void describe_creator(IPluginCreatorInterface& creator, Published& entry) {
  for (PluginField field : declared_fields(creator)) {
    if (std::ranges::count(entry.names, field.name) > 0) continue;
    field.name = entry.names.emplace_back(field.name).c_str();
    entry.declared.push_back(field);
    const int kind = holds_text(field.type)    ? TEMPER_FIELD_TEXT
                     : holds_reals(field.type) ? TEMPER_FIELD_REALS
                                               : TEMPER_FIELD_INTEGERS;
    entry.fields.push_back({field.name, kind, 0, ""});
  }
  entry.table = table_for(entry.record.type.c_str(), entry.record.version.c_str(), entry.fields, &entry);
}

/// Creators are read this late, and not as they register, because their static lists of fields may not exist by then.
std::vector<const temper_plugin*> all_plugins() {
  static const temper_field kRecord{kRecordField, TEMPER_FIELD_TEXT, -1, nullptr};
  static const temper_plugin kBridge = table_for(kBridgeName, "1", {&kRecord, 1}, nullptr);
  const std::lock_guard lock(published_mutex);
  std::vector<const temper_plugin*> plugins = {&kBridge};
  for (IPluginCreatorInterface* creator : user_creators()) {
    const std::string type = optional_text(creator->getPluginName());
    const Record record{.layer = type, .type = type, .version = optional_text(creator->getPluginVersion())};
    const auto [entry, is_new] = published_creators().try_emplace(pack({type, record.version}), Published{record});
    if (is_new) describe_creator(*creator, entry->second);
    plugins.push_back(&entry->second.table);
  }
  return plugins;
}

}  // namespace

PluginScope::PluginScope(const PluginTable& table) : outer_(std::exchange(table_in_scope, &table)) {}
PluginScope::~PluginScope() { table_in_scope = outer_; }

std::string enter_plugin(Lowering& lowering, const std::string& layer, const std::shared_ptr<UserPlugin>& plugin) {
  publish_creators();
  Lowered& result = lowering.result();
  const std::vector<std::string> identity = plugin->identity();
  plugin->max_batch = lowering.max_batch();
  Record record{std::to_string(result.plugins.size()),
                layer,
                identity[0],
                identity[1],
                identity[2],
                "",
                plugin->shape_input_count,
                plugin->max_batch};
  result.plugins[record.key] = lowering.is_scratch() ? plugin : plugin->clone();
  if (lowering.is_scratch()) return record.str();
  Record listed = record;
  record.state = plugin->state_for_engine();
  result.metadata[text("{}{}", kMetadataPrefix, record.key)] = (record.type.empty() ? record : listed).str();
  return record.str();
}

void publish_creators() {
  for (const temper_plugin* plugin : all_plugins())
    if (temper_register_plugin(plugin) != 0) fail(Code::kInvalidArgument, "{}", temper_last_error());
}

bool is_published(const std::string& name, const std::string& version) {
  const std::lock_guard lock(published_mutex);
  return published_creators().contains(pack({name, version}));
}

PluginTable plugins_for_loading(const std::map<std::string, std::string>& metadata, IPluginFactory* factory) {
  PluginTable table;
  for (const auto& [key, word] : metadata) {
    if (!key.starts_with(kMetadataPrefix)) continue;
    const Record record = Record::parse(word);
    if (!record.type.empty() || factory == nullptr) {
      record.creator();
      continue;
    }
    IPlugin* const plugin = factory->createPlugin(record.layer.c_str(), record.state.data(), record.state.size());
    if (plugin == nullptr) fail(Code::kMissingPlugin, "the factory gave no plugin for layer {}", quote(record.layer));
    table[record.key] = std::make_shared<UserPlugin>(*plugin);
    table[record.key]->max_batch = record.max_batch;
  }
  return table;
}

}  // namespace temper::tensorrt

const temper_plugin* const* temper_plugins() {
  thread_local std::vector<const temper_plugin*> list;
  list = temper::tensorrt::all_plugins();
  list.push_back(nullptr);
  return list.data();
}
