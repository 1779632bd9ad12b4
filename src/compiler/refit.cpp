#include "compiler/refit.h"

#include "compiler/build.h"
#include "compiler/load.h"
#include "compiler/recipe.h"
#include "import/detached_model.h"
#include "plan/past_choices.h"
#include "support/boundary.h"
#include "support/log.h"
#include "support/tensors.h"

namespace temper {
namespace {

/// `source` has the weights of an ONNX model.
EngineContents compile_source(RefitSource source, Recipe recipe) {
  const Importer import = [&](ImportOptions options) {
    options.detached_weights = source.weights;
    return import_model_bytes(source.structure, options);
  };
  EngineContents contents = compile_model(import, recipe.options, recipe.calibration);
  source.settings = encode_recipe(recipe);
  contents.refit = std::move(source);
  return contents;
}

EngineContents compile_detached(DetachedModel parts, Recipe recipe) {
  return compile_source({{}, std::move(parts.structure), std::move(parts.weights), std::move(parts.aliases)},
                        std::move(recipe));
}

EngineContents compile_file(const ModelSource& model, Recipe recipe) {
  const auto in_file = [&](const auto& body) { return model.path ? about_file(*model.path, body) : body(); };
  std::optional<DetachedModel> parts = in_file([&] { return detach_weights(model, import_options(recipe.options)); });
  if (parts) return in_file([&] { return compile_detached(std::move(*parts), std::move(recipe)); });
  const Importer import = [&](const ImportOptions& options) {
    return model.path ? import_model(*model.path, options) : import_model_bytes(model.bytes, options);
  };
  EngineContents contents = compile_model(import, recipe.options, recipe.calibration);
  contents.refit = RefitSource{.settings = encode_recipe(recipe)};
  return contents;
}

const RefitSource& source_of(const LoadedEngine& engine) {
  const std::optional<RefitSource>& source = engine.held.refit_source();
  if (!source)
    fail(Code::kInvalidArgument,
         "the engine was not built to be refitted\nnote: build it with --refittable, or that option of the API");
  return *source;
}

[[noreturn]] void fail_unknown_weight(const RefitSource& source, const std::string& name) {
  if (source.structure.empty())
    fail(Code::kUnsupported, "only the weights of ONNX models and of networks have names\nnote: refit from a file");
  fail(Code::kInvalidArgument, "the engine has no weight named {}\nnote: `temper inspect --json` lists its {} weights",
       quote(name), source.weights.size() + source.aliases.size());
}

Tensor in_place_of(const Tensor& old, const Tensor& given, const std::string& name) {
  if (!given.location().is_host()) fail(Code::kInvalidArgument, "weight {} must be on the host", quote(name));
  if (given.shape() != old.shape() ||
      (given.dtype() != old.dtype() && !(is_float(given.dtype()) && is_float(old.dtype()))))
    fail(Code::kInvalidArgument, "weight {} is given {}{}, but is {}{}", quote(name), given.dtype(),
         bracketed(given.shape()), old.dtype(), bracketed(old.shape()));
  // The caller's memory is not read again: loading moves the weights into the new engine.
  return convert(given.dense(), old.dtype());
}

std::string signature_text(const Graph& graph, const std::vector<Port>& ports) {
  std::vector<std::string> texts;
  for (const Port& port : ports) texts.push_back(text("{}: {}", quote(port.name), graph.type(port.value)));
  return join(texts, ", ");
}

void require_same_ports(const Graph& before, const Graph& after) {
  for (const auto& [role, ports] : {std::pair("inputs", &Graph::inputs), std::pair("outputs", &Graph::outputs)}) {
    const std::string wanted = signature_text(before, before.*ports);
    if (const std::string found = signature_text(after, after.*ports); found != wanted)
      fail(Code::kInvalidArgument, "the {} would become {}, but are {}\nnote: a refit only changes weights", role,
           found, wanted);
  }
}

/// Gives `contents` the engine's plans, as far as they can be had, and loads it on the engine's device.
LoadedEngine with_plans_of(const LoadedEngine& loaded, EngineContents contents, BuildOptions options) {
  require_same_ports(loaded.outline(), contents.portable);
  contents.interface.metadata = loaded.interface().metadata;
  if (contents.interface.profiles != loaded.interface().profiles)
    fail(Code::kInvalidArgument, "the model's dimensions are not those of the engine's profiles");
  for (const auto& [profile, past] : loaded.held.plans()) {
    if (std::optional<Plan> plan = PastChoices(*past).carry_over(contents.portable, contents.interface.overflow)) {
      contents.plans.push_back({profile, std::make_shared<const Plan>(std::move(*plan))});
    } else if (past->device_fingerprint == loaded.device().fingerprint()) {
      add_plan(contents, profile, loaded.device(), options, past.get());
    } else {
      log(LogLevel::kWarning, "the plan for {} is dropped: these weights change its steps, so it needs that device",
          quote(past->device_fingerprint));
    }
  }
  return load_planned(std::move(contents), loaded.executables.front()->shared_device());
}

/// A model is read whole, since its weights are to be taken apart from its structure.
EngineContents compile_whole(const OpenSource& source, const Recipe& recipe) {
  if (source.defined) return compile_detached(source.defined->detach(), recipe);
  if (!source.path) return compile_file({source.memory, std::nullopt}, recipe);
  const std::string bytes = source.about([&] { return source.bytes.read(0, source.bytes.size()); });
  if (source.bytes.is_regular_file()) return compile_file({bytes, source.path}, recipe);
  return source.about([&] { return compile_file({bytes, std::nullopt}, recipe); });
}

}  // namespace

EngineContents compile_refittable(const OpenSource& model, const BuildOptions& options) {
  return compile_whole(model, {options, {}});
}

LoadedEngine refit_weights(const LoadedEngine& engine, const TensorMap& weights) {
  RefitSource source = source_of(engine);
  if (source.structure.empty()) fail_unknown_weight(source, "");
  for (const auto& [name, given] : weights) {
    const auto old = source.weights.find(source.aliases.contains(name) ? source.aliases.at(name) : name);
    if (old == source.weights.end()) fail_unknown_weight(source, name);
    source.weights[name] = in_place_of(old->second, given, name);
    source.aliases.erase(name);
  }
  const Recipe recipe = decode_recipe(source.settings);
  return with_plans_of(engine, compile_source(std::move(source), recipe), recipe.options);
}

LoadedEngine refit_model(const LoadedEngine& engine, const OpenSource& model,
                         const std::optional<std::filesystem::path>& weights) {
  Recipe recipe = decode_recipe(source_of(engine).settings);
  recipe.options.weights = weights;
  return with_plans_of(engine, compile_whole(model, recipe), recipe.options);
}

}  // namespace temper
