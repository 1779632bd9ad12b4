#include "api/boundary.h"
#include "api/build.h"
#include "api/output_files.h"
#include "api/quantized.h"
#include "api/state.h"
#include "plugins/registry.h"

namespace temper {
namespace {

/// `write` hands a file to the function that it is given.
template <class Write>
int64_t save_with(const std::filesystem::path& path, const Write& write) {
  int64_t written_bytes = 0;
  const auto replace = [&](const ByteStream& file, int64_t size_bytes) {
    write_engine_file(path, file);
    written_bytes = size_bytes;
  };
  guarded([&] { write(replace); });
  return written_bytes;
}

/// Takes one of the engine's idle contexts, or a new one, and puts it back however the run ends.
class ContextLease {
 public:
  explicit ContextLease(const Engine& engine) : state_(engine.state()) {
    const std::lock_guard lock(state_.idle_mutex);
    if (state_.idle.empty()) state_.idle.push_back(engine.create_context());
    held_.splice(held_.begin(), state_.idle, state_.idle.begin());
  }
  ~ContextLease() {
    const std::lock_guard lock(state_.idle_mutex);
    state_.idle.splice(state_.idle.begin(), held_);
  }

  Context& context() { return held_.front(); }

 private:
  const Engine::State& state_;
  std::list<Context> held_;
};

TensorInfo describe(const std::string& name, const TensorType& type, Layout layout) {
  TensorInfo info{.name = name, .dtype = type.dtype, .layout = layout};
  for (const Dim& dim : permute(type.shape, inverse_order(memory_order(layout, type.rank())))) {
    info.shape.push_back(dim.constant().value_or(-1));
    const Atom* symbol = dim.as_symbol();
    info.dim_names.push_back(symbol != nullptr ? symbol->name : dim.is_constant() ? "" : dim.str());
  }
  return info;
}

/// Takes the outputs NAME/rank, of shape [rank, 0], off the end. See `import/onnx/onnx.cpp`.
std::map<int, int> take_rank_outputs(std::vector<TensorInfo>& outputs) {
  std::map<int, int> ranks;
  for (int index = count_of(outputs) - 1; index >= 0; --index) {
    const TensorInfo& last = outputs.back();
    if (last.shape.size() != 2 || last.shape[1] != 0) break;
    if (last.name != outputs[index].name + "/rank") continue;
    outputs.pop_back();
    ranks[index] = count_of(outputs);
  }
  return ranks;
}

}  // namespace

std::vector<TensorInfo> describe(const Graph& graph, const std::vector<Port>& ports,
                                 const std::vector<Layout>& layouts) {
  std::vector<TensorInfo> infos;
  for (size_t index = 0; index < ports.size(); ++index)
    infos.push_back(describe(ports[index].name, graph.type(ports[index].value), layouts[index]));
  return infos;
}

LoadedEngine::LoadedEngine(HeldEngine held_engine, std::vector<std::shared_ptr<const Executable>> by_profile)
    : held(std::move(held_engine)),
      executables(std::move(by_profile)),
      inputs(describe(outline(), outline().inputs, interface().input_layouts)),
      outputs(describe(outline(), outline().outputs, interface().output_layouts)) {
  const States& carried = interface().states;
  for (int slot = 0; slot < carried.count(); ++slot)
    if (carried.slots[slot].kind != StateSlot::Kind::kCounter)
      states.push_back(
          describe(carried.input(outline(), slot).name, type_in_model(outline(), carried, slot), Layout::kRowMajor));
  inputs.resize(inputs.size() - carried.count());
  outputs.resize(outputs.size() - carried.count());
  rank_outputs = take_rank_outputs(outputs);
  for (const SymbolRanges& ranges : interface().profiles) profiles.push_back({.dims = ranges});
}

Engine::Engine(std::shared_ptr<const State> state) : state_(std::move(state)) {}

int64_t save_contents(const EngineContents& contents, const std::filesystem::path& path) {
  return save_with(path, [&](const WriteFile& write) { write_engine(contents, write); });
}

int64_t save_contents(const Engine& engine, const std::filesystem::path& path) {
  return save_with(path, [&](const WriteFile& write) { engine.state().loaded->held.write(write); });
}

void Engine::save(const std::filesystem::path& path) const { save_contents(*this, path); }

std::vector<std::byte> Engine::serialize() const {
  std::vector<std::byte> bytes;
  const auto gather = [&](const ByteStream& file, int64_t size_bytes) {
    bytes.resize(size_bytes);
    char* next = reinterpret_cast<char*>(bytes.data());
    file([&](std::string_view piece) { next += piece.copy(next, piece.size()); });
  };
  guarded([&] { state_->loaded->held.write(gather); });
  return bytes;
}

const std::vector<TensorInfo>& Engine::inputs() const { return state_->loaded->inputs; }
const std::vector<TensorInfo>& Engine::outputs() const { return state_->loaded->outputs; }
const std::vector<TensorInfo>& Engine::states() const { return state_->loaded->states; }
const std::vector<Profile>& Engine::profiles() const { return state_->loaded->profiles; }
Precision Engine::precision() const { return state_->loaded->interface().precision; }

const std::map<std::string, std::string>& Engine::metadata() const { return state_->loaded->interface().metadata; }

bool Engine::is_refittable() const { return state_->loaded->held.refit_source().has_value(); }

std::vector<TensorInfo> Engine::weights() const {
  return guarded([&] {
    std::vector<TensorInfo> infos;
    const std::optional<RefitSource>& source = state_->loaded->held.refit_source();
    if (!source) return infos;
    const auto add = [&](const std::string& name, const Tensor& tensor) {
      infos.push_back({name, tensor.dtype(), tensor.shape(), std::vector<std::string>(tensor.rank())});
    };
    for (const auto& [name, tensor] : source->weights) add(name, tensor);
    for (const auto& [alias, name] : source->aliases) add(alias, source->weights.at(name));
    return infos;
  });
}

std::string Engine::device() const {
  const Location location = state_->loaded->device().location();
  return location.is_host() ? "cpu" : text("cuda:{}", location.index);
}

Context Engine::create_context() const {
  return guarded([&] {
    require_calibrated(*this);
    return Context(std::make_unique<Context::State>(state_->loaded));
  });
}

TensorMap Engine::run(const TensorMap& inputs) const {
  return guarded([&] {
    ContextLease lease(*this);
    lease.context().reset_states();
    return lease.context().run(inputs);
  });
}

std::string_view version() { return TEMPER_VERSION; }

void load_plugins(const std::filesystem::path& library) {
  guarded([&] { plugins::load_library(library); });
}

}  // namespace temper
