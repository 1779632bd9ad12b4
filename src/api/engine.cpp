#include "api/boundary.h"
#include "api/build.h"
#include "api/state.h"
#include "plugins/registry.h"

namespace temper {
namespace {

int64_t size_of(Pieces file) {
  int64_t size_bytes = 0;
  for (const std::string_view piece : file) size_bytes += std::ssize(piece);
  return size_bytes;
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

}  // namespace

std::vector<TensorInfo> describe(const Graph& graph, const std::vector<Port>& ports,
                                 const std::vector<Layout>& layouts) {
  std::vector<TensorInfo> infos;
  for (size_t index = 0; index < ports.size(); ++index) {
    const TensorType& type = graph.type(ports[index].value);
    TensorInfo info{.name = ports[index].name, .dtype = type.dtype, .layout = layouts[index]};
    for (const Dim& dim : permute(type.shape, inverse_order(memory_order(info.layout, type.rank())))) {
      info.shape.push_back(dim.constant().value_or(-1));
      const Atom* symbol = dim.as_symbol();
      info.dim_names.push_back(symbol != nullptr ? symbol->name : dim.is_constant() ? "" : dim.str());
    }
    infos.push_back(std::move(info));
  }
  return infos;
}

LoadedEngine::LoadedEngine(EngineContents engine_contents, std::vector<std::shared_ptr<const Executable>> by_profile)
    : contents(std::move(engine_contents)),
      executables(std::move(by_profile)),
      inputs(describe(contents.portable, contents.portable.inputs, contents.interface.input_layouts)),
      outputs(describe(contents.portable, contents.portable.outputs, contents.interface.output_layouts)) {
  for (const SymbolRanges& ranges : contents.interface.profiles) profiles.push_back({.dims = ranges});
}

Engine::Engine(std::shared_ptr<const State> state) : state_(std::move(state)) {}

int64_t save_contents(const EngineContents& contents, const std::filesystem::path& path) {
  int64_t size_bytes = 0;
  const auto replace = [&](Pieces file) {
    replace_file(path, file);
    size_bytes = size_of(file);
  };
  about_file(path, [&] { write_engine(contents, replace); });
  return size_bytes;
}

void Engine::save(const std::filesystem::path& path) const { save_contents(state_->loaded->contents, path); }

std::vector<std::byte> Engine::serialize() const {
  std::vector<std::byte> bytes;
  const auto gather = [&](Pieces file) {
    bytes.resize(size_of(file));
    char* next = reinterpret_cast<char*>(bytes.data());
    for (const std::string_view piece : file) next += piece.copy(next, piece.size());
  };
  guarded([&] { write_engine(state_->loaded->contents, gather); });
  return bytes;
}

const std::vector<TensorInfo>& Engine::inputs() const { return state_->loaded->inputs; }
const std::vector<TensorInfo>& Engine::outputs() const { return state_->loaded->outputs; }
const std::vector<Profile>& Engine::profiles() const { return state_->loaded->profiles; }
Precision Engine::precision() const { return state_->loaded->contents.interface.precision; }

const std::map<std::string, std::string>& Engine::metadata() const {
  return state_->loaded->contents.interface.metadata;
}

std::string Engine::device() const {
  const Location location = state_->loaded->device().location();
  return location.is_host() ? "cpu" : text("cuda:{}", location.index);
}

Context Engine::create_context() const {
  return guarded([&] { return Context(std::make_unique<Context::State>(state_->loaded)); });
}

TensorMap Engine::run(const TensorMap& inputs) const {
  return guarded([&] { return ContextLease(*this).context().run(inputs); });
}

std::string_view version() { return TEMPER_VERSION; }

void load_plugins(const std::filesystem::path& library) {
  guarded([&] { plugins::load_library(library); });
}

}  // namespace temper
