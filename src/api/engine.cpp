#include "api/state.h"
#include "compiler/output_files.h"
#include "compiler/quantized.h"
#include "plugins/registry.h"
#include "runtime/profiles.h"
#include "support/boundary.h"

namespace temper {
namespace {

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

template <class Allocate>
Tensor allocated_tensor(DType dtype, const Ints& shape, Location location, const Allocate& allocate) {
  const Memory memory = allocate(std::max<int64_t>(checked_mul(checked_product(shape), dtype_size_bytes(dtype)), 1));
  return Tensor::view(dtype, shape, memory.get(), location, {}, memory);
}

}  // namespace

Engine::Engine(std::shared_ptr<const State> state) : state_(std::move(state)) {}

void Engine::save(const std::filesystem::path& path) const {
  guarded([&] { state_->loaded->held.write(engine_file_writer(path)); });
}

std::vector<std::byte> Engine::serialize() const {
  std::vector<std::byte> bytes;
  guarded([&] { state_->loaded->held.write(memory_writer(bytes)); });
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
  if (state_->loaded->target) return state_->loaded->target->fingerprint();
  const Location location = state_->loaded->device().location();
  return location.is_host() ? "cpu" : text("cuda:{}", location.index);
}

std::optional<std::int64_t> Engine::activation_memory_bytes() const {
  return guarded([&] { return arena_bytes_for_all_inputs(loaded_of(*this)); });
}

Tensor Engine::empty_on_device(DType dtype, const Tensor::Sizes& shape) const {
  return guarded([&] {
    Device& device = loaded_of(*this).device();
    return allocated_tensor(dtype, shape, device.location(), [&](int64_t size) { return device.allocate(size); });
  });
}

Tensor Engine::empty_pinned(DType dtype, const Tensor::Sizes& shape) const {
  return guarded([&] {
    const std::unique_ptr<Stream> stream = loaded_of(*this).device().create_stream();
    return allocated_tensor(dtype, shape, {}, [&](int64_t size) { return stream->allocate_mapped(size); });
  });
}

Context Engine::create_context() const {
  return guarded([&] {
    require_calibrated(loaded_of(*this));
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

void load_plugins(const std::filesystem::path& library) {
  guarded([&] { plugins::load_library(library); });
}

}  // namespace temper
