#include "cli/inputs.h"
#include "cli/timing.h"
#include "support/boundary.h"
#include "support/log.h"
#include "temper/files.h"

namespace temper::cli {

void refit_command(const RefitArguments& arguments) {
  if (arguments.model.empty() && arguments.tensors.empty()) throw UsageError("--model or --tensor is needed");
  if (arguments.model.empty() && arguments.weights) throw UsageError("--weights needs --model");
  require_writable(arguments.output, OutputKind::kEngine);
  Engine engine = Engine::load(arguments.engine, arguments.load);
  const Stopwatch watch;
  if (!arguments.model.empty()) engine = refit_from(engine, arguments.model, arguments.weights);
  // For an engine without named weights, `refit` has the better message.
  if (!arguments.tensors.empty())
    engine = refit(engine, engine.weights().empty() ? TensorMap() : read_named_weights(engine, arguments.tensors));
  engine.save(arguments.output);
  log(LogLevel::kInfo, "wrote {} in {:.1f} s", printable(arguments.output), watch.seconds());
}

}  // namespace temper::cli
