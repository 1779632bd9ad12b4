#include "temper/source.h"

#include "api/build.h"
#include "api/state.h"
#include "compiler/build.h"
#include "compiler/load.h"
#include "compiler/refit.h"
#include "support/boundary.h"

namespace temper {

Source::Source(const std::filesystem::path& path)
    : state_(guarded([&] { return std::make_shared<const State>(path); })) {}
Source::Source(std::span<const std::byte> bytes)
    : state_(guarded([&] { return std::make_shared<const State>(bytes); })) {}

bool Source::is_engine() const {
  return guarded([&] { return state_->is_engine(); });
}

ModelInfo describe_model(const Source& source, const BuildOptions& options) {
  return guarded([&] { return describe_model(source.state(), options); });
}

void require_compatible(const Engine& engine, const BuildOptions& options) {
  guarded([&] { refuse_model_options(engine.precision(), engine.is_refittable(), options); });
}

Engine build(const Source& source, const BuildOptions& options) {
  return guarded([&] { return engine_of(build_engine(source.state(), options)); });
}

Engine build(const std::filesystem::path& path, const BuildOptions& options) { return build(Source(path), options); }
Engine build(std::span<const std::byte> bytes, const BuildOptions& options) { return build(Source(bytes), options); }

Engine build_imported(const Importer& import, const BuildOptions& options) {
  return engine_of(build_engine(import, options));
}

Engine load(const Source& source, const LoadOptions& options) {
  const OpenSource& opened = source.state();
  return guarded([&] { return opened.about([&] { return engine_of(load_from(opened.bytes, options)); }); });
}

Engine Engine::load(const std::filesystem::path& path, const LoadOptions& options) {
  return temper::load(Source(path), options);
}
Engine Engine::load(std::span<const std::byte> bytes, const LoadOptions& options) {
  return temper::load(Source(bytes), options);
}

Engine refit(const Engine& engine, const TensorMap& weights) {
  return guarded([&] { return engine_of(refit_weights(loaded_of(engine), weights)); });
}

Engine refit_from(const Engine& engine, const std::filesystem::path& model,
                  const std::optional<std::filesystem::path>& weights) {
  return guarded([&] { return engine_of(refit_model(loaded_of(engine), OpenSource(model), weights)); });
}

Engine refit_from(const Engine& engine, std::span<const std::byte> model,
                  const std::optional<std::filesystem::path>& weights) {
  return guarded([&] { return engine_of(refit_model(loaded_of(engine), OpenSource(model), weights)); });
}

}  // namespace temper
