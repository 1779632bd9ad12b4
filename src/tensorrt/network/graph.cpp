#include "tensorrt/network/graph.h"

#include <algorithm>
#include <set>

#include "tensorrt/network/lowering.h"

namespace temper::tensorrt {
namespace {

/// "kMATRIX_MULTIPLY" gives "MatrixMultiply".
std::string type_name(LayerType type) {
  if (type == LayerType::kFULLY_CONNECTED) return "FullyConnected";
  if (type == LayerType::kRNN_V2) return "RNNv2";
  std::string_view rest = enumeratorsOf(type);
  for (int index = 0; index < static_cast<int>(type); ++index) rest.remove_prefix(rest.find(',') + 2);
  std::string name;
  char before = '_';
  for (const char letter : rest.substr(1, rest.find(',') - 1)) {
    if (letter != '_') name += before == '_' ? letter : static_cast<char>(std::tolower(letter));
    before = letter;
  }
  return name;
}

/// Whether the values of that input of the layer, and not only its shape, decide the shape of a result.
bool is_shape_operand(const LayerState& layer, int index) {
  if (layer.parsed) {
    static const std::map<std::string, int> kFirst = {
        {"ConstantOfShape", 0}, {"Expand", 1}, {"Pad", 1},  {"Range", 0}, {"Reshape", 1},  {"Resize", 2},
        {"Slice", 1},           {"Split", 1},  {"Tile", 1}, {"TopK", 1},  {"Unsqueeze", 1}};
    const auto found = kFirst.find(layer.parsed->model.layers()[layer.parsed->index].op);
    return found != kFirst.end() && index >= found->second && (found->first != "Pad" || index == 1);
  }
  switch (layer.type) {
    case LayerType::kFILL:
    case LayerType::kASSERTION:
      return index == 0;
    case LayerType::kSLICE:
      return index != 0 && index != 4;
    case LayerType::kONE_HOT:
      return index == 2;
    case LayerType::kSHUFFLE:
    case LayerType::kRESIZE:
    case LayerType::kTOPK:
    case LayerType::kLOOP_OUTPUT:
    case LayerType::kSQUEEZE:
    case LayerType::kUNSQUEEZE:
      return index == 1;
    default:
      return false;
  }
}

}  // namespace

std::vector<LayerState*> Region::layers_of(LayerType type) const {
  std::vector<LayerState*> found = boundary;
  std::erase_if(found, [&](const LayerState* layer) { return layer->type != type; });
  return found;
}

Graph::Graph(const IReporting& builder, NetworkDefinitionCreationFlags given)
    : flags(given), builder_reporter_(&builder), batch_(given != 0 ? Batch::kExplicit : Batch::kUndecided) {}

Graph::~Graph() = default;

bool Graph::is_strongly_typed() const {
  return (flags >> static_cast<int>(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED) & 1U) != 0;
}

void Graph::suggest_batch(Batch batch) {
  if (batch_ != Batch::kUndecided) return;
  batch_ = batch;
  scratch_.reset();
}

TensorState& Graph::own(const ITensor* tensor) const {
  if (tensor == nullptr) fail(Code::kInvalidArgument, "a tensor is null");
  if (tensor->state->graph != this)
    fail(Code::kInvalidArgument, "tensor {} belongs to another network", quote(tensor->state->name));
  return *tensor->state;
}

TensorState& Graph::add_tensor(std::string tensor_name) {
  TensorState& tensor = tensors.emplace_back();
  tensor.api.state = &tensor;
  tensor.graph = this;
  tensor.name = std::move(tensor_name);
  return tensor;
}

TensorState& Graph::add_input(const std::string& input_name, DataType type, const Dims& dims) {
  if (std::ranges::count(inputs, input_name, &TensorState::name) > 0)
    fail(Code::kInvalidArgument, "the network has an input named {} already", quote(input_name));
  dtype_of(type);
  TensorState& tensor = add_tensor(input_name);
  tensor.is_input = true;
  tensor.type = type;
  tensor.dims = dims;
  return *inputs.emplace_back(&tensor);
}

LayerState& Graph::add_layer(std::unique_ptr<ILayer> api, LayerType type, std::vector<TensorState*> operands,
                             int output_count) {
  LayerState& layer = layers.emplace_back(LayerState{.api = std::move(api), .graph = this, .type = type});
  layer.api->state = &layer;
  layer.name = text("(Unnamed Layer* {}) [{}]", layers.size() - 1, type_name(type));
  layer.inputs = std::move(operands);
  for (TensorState* input : layer.inputs)
    if (input != nullptr) input->readers.push_back(&layer);
  for (int index = 0; index < output_count; ++index) add_output(layer);
  return layer;
}

TensorState& Graph::add_output(LayerState& layer) {
  const size_t index = layer.outputs.size();
  TensorState& tensor = add_tensor(layer.name + "_output" + (index > 0 ? text("_{}", index) : ""));
  tensor.producer = &layer;
  layer.outputs.push_back(&tensor);
  changed(layer);
  return tensor;
}

void Graph::remove_last_layer() {
  LayerState& layer = layers.back();
  changed(layer);
  for (TensorState* input : layer.inputs)
    if (input != nullptr) std::erase(input->readers, &layer);
  for (TensorState* output : layer.outputs) output->producer = nullptr;
  layers.pop_back();
}

Region& Graph::add_region(std::unique_ptr<IRegion> api) {
  Region& region = regions_.emplace_back(Region{std::move(api), this, text("(Unnamed Region* {})", regions_.size())});
  region.api->state = &region;
  return region;
}

void Graph::set_input(LayerState& layer, int index, TensorState& tensor) {
  if (index >= std::ssize(layer.inputs)) layer.inputs.resize(index + 1);
  if (TensorState* const old = layer.inputs[index]) old->readers.erase(std::ranges::find(old->readers, &layer));
  layer.inputs[index] = &tensor;
  tensor.readers.push_back(&layer);
  changed(layer);
}

void Graph::mark_output(TensorState& tensor) {
  if (!std::exchange(tensor.is_output, true)) outputs.push_back(&tensor);
}

void Graph::changed(LayerState& layer) { forget(layer.outputs); }
void Graph::changed(TensorState& tensor) { forget({&tensor}); }

// What the scratch network lacks has nothing there that depends on it, so the walk ends at it. That does not hold for
// the results of a loop or a conditional, whose insides are lowered apart.
void Graph::forget(std::vector<TensorState*> pending) {
  if (!scratch_) return;
  for (const Region& region : regions_) {
    for (const LayerState* layer : region.boundary)
      if (layer->leaves_region()) pending.insert(pending.end(), layer->outputs.begin(), layer->outputs.end());
  }
  while (!pending.empty()) {
    const TensorState* const tensor = pending.back();
    pending.pop_back();
    if (!scratch_->forget(*tensor)) continue;
    for (const LayerState* reader : tensor->readers)
      pending.insert(pending.end(), reader->outputs.begin(), reader->outputs.end());
  }
}

Lowering& Graph::scratch() {
  if (!scratch_) scratch_ = std::make_unique<Lowering>(*this);
  return *scratch_;
}

TensorInfo Graph::info(const TensorState& tensor) { return scratch().operand(tensor); }

int Graph::rank_of(const TensorState& tensor) noexcept {
  try {
    return static_cast<int>(info(tensor).shape.size()) - (has_implicit_batch() ? 1 : 0);
  } catch (const std::exception&) {  // The layer may yet be put right. If not, the build reports it.
    return -1;
  }
}

bool Graph::decides_shape(const TensorState& tensor) const {
  std::vector<const TensorState*> pending = {&tensor};
  std::set<const LayerState*> seen;
  while (!pending.empty()) {
    const TensorState* const next = pending.back();
    pending.pop_back();
    for (const LayerState* reader : next->readers) {
      for (int index = 0; index < std::ssize(reader->inputs); ++index)
        if (reader->inputs[index] == next && is_shape_operand(*reader, index)) return true;
      const bool passes_values = reader->type != LayerType::kSHAPE && reader->type != LayerType::kNON_ZERO &&
                                 reader->type != LayerType::kNMS && reader->type != LayerType::kTOPK;
      if (passes_values && seen.insert(reader).second)
        pending.insert(pending.end(), reader->outputs.begin(), reader->outputs.end());
    }
  }
  return false;
}

}  // namespace temper::tensorrt
