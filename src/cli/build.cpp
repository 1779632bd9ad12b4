#include "api/build.h"

#include "api/boundary.h"
#include "api/state.h"
#include "backends/cuda/cuda_device.h"
#include "cli/inputs.h"
#include "cli/open_engine.h"
#include "cli/progress_bar.h"
#include "cli/terminal.h"
#include "cli/timing.h"
#include "engine/container.h"
#include "import/files.h"
#include "support/log.h"

namespace temper::cli {
namespace {

BuildOptions build_options(const EngineArguments& arguments) {
  BuildOptions options = arguments.build;
  if (!arguments.profile.shapes.empty() || !arguments.profile.dims.empty()) options.profiles = {arguments.profile};
  if (!arguments.calibration.empty())
    options.calibration_stream = [&arguments](const std::vector<TensorInfo>& inputs, const AddSample& add) {
      read_samples(inputs, arguments, add);
    };
  return options;
}

/// A build goes on without a library that is missing, and gives a slower engine.
void require_libraries_of(const std::string& device) {
  if (!device.starts_with("cuda")) return;
  for (const cuda::Library& library : describe_cuda().libraries)
    if (!library.is_open()) fail(Code::kDevice, "--strict needs every library of the GPU, but {}", library.failure);
}

/// Calls `build` with options that show progress and heed Ctrl-C.
template <class Build>
auto interactively(const EngineArguments& arguments, Build&& build) {
  const DeferredInterrupt interrupt;
  ProgressBar bar(arguments.show_progress);
  BuildOptions options = build_options(arguments);
  if (arguments.strict) {
    options.device = strict_device(options.device);
    require_libraries_of(options.device);
  }
  options.progress = [&](std::string_view stage, int done, int total) {
    bar.show(stage, done, total);
    return !DeferredInterrupt::happened();
  };
  auto result = build(options);
  if (DeferredInterrupt::happened()) fail(Code::kCancelled, "the build was cancelled");
  return result;
}

}  // namespace

void check_output(const EngineArguments& arguments, const std::string& path, OutputKind kind) {
  if (arguments.build.weights) note_model_file(*arguments.build.weights);
  if (!path.empty()) require_writable(path, kind);
}

Engine open_engine(const EngineArguments& arguments, Profile* sizes_to_run) {
  const ByteSource source = open_source(arguments.file);
  if (!starts_like_engine(source))
    return interactively(arguments,
                         [&](const BuildOptions& options) { return build_from(source, arguments.file, options); });
  return about_file(arguments.file, [&] {
    const BuildOptions& build = arguments.build;
    const Engine engine = load_from(source, {build.device, build.threads, arguments.strict, arguments.ignore_plans});
    BuildOptions asked = build_options(arguments);
    if (sizes_to_run != nullptr) asked.profiles.clear();
    refuse_model_options(engine.precision(), engine.is_refittable(), asked);
    if (sizes_to_run != nullptr) *sizes_to_run = arguments.profile;
    return engine;
  });
}

void build_command(const BuildArguments& arguments) {
  const Stopwatch watch;
  const std::string& file = arguments.engine.file;
  const ByteSource source = open_source(file);
  check_output(arguments.engine, arguments.output, OutputKind::kEngine);

  const auto announce = [&](int64_t size_bytes, Precision precision, const std::string& device_name) {
    log(LogLevel::kInfo, "wrote {} ({}, {}) for {} in {:.1f} s", printable(arguments.output),
        byte_count_text(size_bytes), precision_name(precision), device_name, watch.seconds());
  };
  if (arguments.target_architecture) {
    const std::shared_ptr<Device> target = open_cuda_target(*arguments.target_architecture, arguments.target_cuda);
    if (arguments.target_cuda == 0 && target->fingerprint() == "cuda 13 sm_87")
      log(LogLevel::kWarning, "this plan is for CUDA 13; an Orin with JetPack 6 needs --target-cuda 12");
    const EngineContents contents = interactively(arguments.engine, [&](const BuildOptions& options) {
      return build_for_absent(*target, source, file, options);
    });
    return announce(save_contents(contents, arguments.output), contents.interface.precision, target->fingerprint());
  }
  const Engine engine =
      interactively(arguments.engine, [&](const BuildOptions& options) { return build_from(source, file, options); });
  announce(save_contents(engine, arguments.output), engine.precision(), engine.state().loaded->device().name());
}

}  // namespace temper::cli
