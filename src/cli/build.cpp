#include "cli/inputs.h"
#include "cli/open_engine.h"
#include "cli/progress_bar.h"
#include "cli/terminal.h"
#include "cli/timing.h"
#include "support/boundary.h"
#include "support/log.h"
#include "support/option_names.h"
#include "temper/devices.h"

namespace temper::cli {
namespace {

/// Calls `build` with options that show progress and heed Ctrl-C.
template <class Build>
auto interactively(const EngineArguments& arguments, Build&& build) {
  const DeferredInterrupt interrupt;
  ProgressBar bar(arguments.show_progress);
  BuildOptions options = build_options(arguments);
  if (arguments.strict) options.device = strict_build_device(options.device);
  options.progress = [&](std::string_view stage, int done, int total) {
    bar.show(stage, done, total);
    return !DeferredInterrupt::happened();
  };
  auto result = build(options);
  if (DeferredInterrupt::happened()) fail(Code::kCancelled, "the build was cancelled");
  return result;
}

}  // namespace

BuildOptions build_options(const EngineArguments& arguments) {
  BuildOptions options = arguments.build;
  if (!arguments.profile.shapes.empty() || !arguments.profile.dims.empty()) options.profiles = {arguments.profile};
  if (!arguments.calibration.empty())
    options.calibration_stream = [&arguments](const std::vector<TensorInfo>& inputs, const AddSample& add) {
      read_samples(inputs, arguments, add);
    };
  return options;
}

void check_output(const EngineArguments& arguments, const std::string& path, OutputKind kind) {
  if (arguments.build.weights) protect_model_file(*arguments.build.weights);
  if (!path.empty()) require_writable(path, kind);
}

Engine open_engine(const Source& source, const EngineArguments& arguments, Profile* sizes_to_run) {
  if (!source.is_engine())
    return interactively(arguments, [&](const BuildOptions& options) { return build(source, options); });
  BuildOptions asked = build_options(arguments);
  const Engine engine = load(source, {asked.device, asked.threads, arguments.strict, arguments.ignore_plans});
  if (sizes_to_run != nullptr) {
    asked.profiles.clear();
    *sizes_to_run = arguments.profile;
  }
  about_file(arguments.file, [&] { require_compatible(engine, asked); });
  return engine;
}

Engine open_engine(const EngineArguments& arguments, Profile* sizes_to_run) {
  return open_engine(Source(arguments.file), arguments, sizes_to_run);
}

void build_command(const BuildArguments& arguments) {
  const Stopwatch watch;
  const Source source(arguments.engine.file);
  check_output(arguments.engine, arguments.output, OutputKind::kEngine);

  const auto save = [&](const auto& engine, const std::string& device) {
    engine.save(arguments.output);
    std::error_code has_no_size;  // Such as a pipe.
    const auto size_bytes = static_cast<int64_t>(std::filesystem::file_size(arguments.output, has_no_size));
    log(LogLevel::kInfo, "wrote {} ({}{}) for {} in {:.1f} s", printable(arguments.output),
        has_no_size ? "" : byte_count_text(size_bytes) + ", ", precision_name(engine.precision()), device,
        watch.seconds());
  };
  if (arguments.target_architecture) {
    const GpuTarget target{*arguments.target_architecture, arguments.target_cuda};
    const CrossCompiledEngine engine = interactively(
        arguments.engine, [&](const BuildOptions& options) { return CrossCompiledEngine(source, target, options); });
    return save(engine, engine.device_fingerprint());
  }
  const Engine engine =
      interactively(arguments.engine, [&](const BuildOptions& options) { return build(source, options); });
  save(engine, device_name(engine));
}

}  // namespace temper::cli
