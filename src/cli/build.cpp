#include <tuple>

#include "cli/inputs.h"
#include "cli/open_engine.h"
#include "cli/progress_bar.h"
#include "cli/terminal.h"
#include "cli/timing.h"
#include "support/boundary.h"
#include "support/log.h"
#include "support/option_names.h"
#include "support/os/paths.h"
#include "support/os/signals.h"

namespace temper::cli {
namespace {

/// Shows progress, and heeds Ctrl-C.
Engine build_interactively(const Source& source, const EngineArguments& arguments) {
  const os::DeferredInterrupt interrupt;
  ProgressBar bar(arguments.show_progress);
  BuildOptions options = build_options(arguments);
  options.progress = [&](std::string_view stage, int done, int total) {
    bar.show(stage, done, total);
    return !os::DeferredInterrupt::happened();
  };
  Engine engine = build(source, options);
  if (os::DeferredInterrupt::happened()) fail(Code::kCancelled, "the build was cancelled");
  return engine;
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
  if (!source.is_engine()) return build_interactively(source, arguments);
  BuildOptions asked = build_options(arguments);
  LoadOptions loading = arguments.load;
  std::tie(loading.device, loading.threads, loading.strict) = std::tie(asked.device, asked.threads, asked.strict);
  const Engine engine = load(source, loading);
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

  const Engine engine = build_interactively(source, arguments.engine);
  engine.save(arguments.output);
  const auto size_bytes = static_cast<int64_t>(os::status_of(arguments.output).size_bytes);  // A pipe has none.
  log(LogLevel::kInfo, "wrote {} ({}{}) for {} in {:.1f} s", printable(arguments.output),
      size_bytes == 0 ? "" : byte_count_text(size_bytes) + ", ", precision_name(engine.precision()),
      arguments.engine.build.target.empty() ? device_name(engine) : engine.device(), watch.seconds());
}

}  // namespace temper::cli
