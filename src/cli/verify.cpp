#include "temper/verify.h"

#include <algorithm>

#include "cli/inputs.h"
#include "cli/open_engine.h"
#include "cli/terminal.h"
#include "support/boundary.h"
#include "support/dtype.h"
#include "support/option_names.h"

namespace temper::cli {
namespace {

std::string layer_text(const LayerCheck& layer) {
  return layer.layers.empty() ? "a " + layer.op : text("{} ({})", quote(layer.layers.front()), layer.op);
}

/// The option, quoted for a shell.
std::string widening_option(const std::string& layer) {
  std::string escaped;
  for (const char c : printable(layer)) escaped += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return text("--layer-precision '{}=fp32'", escaped);
}

std::string verdict_text(const OutputCheck& output) {
  using enum OutputCheck::Verdict;
  if (output.verdict == kPassed) return "ok";
  if (output.verdict != kFailed)
    return output.verdict == kAllNan ? "NOT COMPARED: both are all NaN" : "NOT COMPARED: both are empty";
  return output.shape != output.expected_shape ? "FAILED: expected the shape " + bracketed(output.expected_shape)
                                               : "FAILED";
}

void print_errors(const std::string& role, const std::vector<OutputCheck>& outputs) {
  if (outputs.empty()) return;
  std::vector<Row> rows = {{role, "type", "error", ""}};
  for (const OutputCheck& output : outputs)
    rows.push_back({printable(output.name), text("{}{}", output.dtype, bracketed(output.shape)),
                    text("{:.1e}", output.error), verdict_text(output)});
  print_table("llrl", rows);
}

void print_overflow(const LayerCheck& first, const std::vector<std::string>& layers_to_widen) {
  constexpr std::size_t kMostOptions = 8;
  print_line("first overflow: layer {} gives infinities or NaNs in {}; in FP32 it reaches {:.3g}", layer_text(first),
             first.dtype, first.reference_peak);
  std::vector<std::string> options;
  for (const std::string& layer : layers_to_widen) options.push_back(widening_option(layer));
  print_line("to fix it, build with --calibration PATH, which keeps each layer that overflows on those inputs in FP32");
  if (!options.empty() && options.size() <= kMostOptions) print_line("or with {}", join(options, " "));
}

void print_diagnosis(const Verification& result) {
  if (result.first_overflow) return print_overflow(*result.first_overflow, result.layers_to_widen);
  const std::optional<LayerCheck>& first = result.first_divergence;
  if (!first) return print_line("no layer is further than {:g} from the same layer in FP32", result.tolerance);
  print_line("first divergence: layer {} has an error of {:.1e} in {}", layer_text(*first), first->error, first->dtype);
  if (result.is_reduced_precision)
    print_line("to fix it, build with --calibration PATH --max-error {:g}, which widens the most sensitive layers",
               result.tolerance);
}

std::vector<TensorMap> read_steps(const Engine& engine, const Profile& sizes, const VerifyArguments& arguments) {
  const TensorMap first = read_inputs(engine, arguments.inputs);
  if (!arguments.expected.empty() && first.size() < engine.inputs().size())
    throw UsageError("--expected needs an --input for each input");
  std::vector<TensorMap> steps = make_up_steps(engine, sizes, first);
  if (!arguments.expected.empty() || !arguments.later_steps.empty()) steps.resize(1);
  for (const std::string& file : arguments.later_steps)
    steps.push_back(read_inputs(engine, {{file}, arguments.inputs.image}));
  return steps;
}

}  // namespace

void verify_command(const VerifyArguments& arguments) {
  const Source source(arguments.engine.file);
  Profile sizes = arguments.engine.profile;
  const Engine engine = open_engine(source, arguments.engine, &sizes);
  const std::vector<TensorMap> steps = read_steps(engine, sizes, arguments);
  const Verification result = verify(engine, steps,
                                     {source, build_options(arguments.engine),
                                      read_expected_outputs(engine, arguments.expected), arguments.tolerance});

  if (result.run_error.empty()) {
    print_line("{} on {} against {}, with a tolerance of {:g}", precision_name(engine.precision()), engine.device(),
               result.reference, result.tolerance);
    print_errors("output", result.outputs);
    print_errors("state", result.states);
  }
  if (steps.size() > 1) print_line("ran {} of {} steps", result.steps, steps.size());
  if (result.passed) return;
  if (result.has_compared_layers) print_diagnosis(result);
  if (!result.run_error.empty()) throw Error(Code::kInvalidArgument, result.run_error);
  const auto count = [&](OutputCheck::Verdict verdict) {
    return std::ranges::count(result.outputs, verdict, &OutputCheck::verdict);
  };
  if (const auto failures = count(OutputCheck::Verdict::kFailed); failures > 0)
    fail(Code::kInvalidArgument, "{} of {} outputs {} not within the tolerance", failures, result.outputs.size(),
         failures == 1 ? "is" : "are");
  if (const auto failures = std::ranges::count(result.states, OutputCheck::Verdict::kFailed, &OutputCheck::verdict);
      failures > 0)
    fail(Code::kInvalidArgument, "{} of {} states {} not within the tolerance", failures, result.states.size(),
         failures == 1 ? "is" : "are");
  fail(Code::kInvalidArgument, "{} of {} outputs had nothing to compare\nnote: give typical inputs with --input",
       std::ssize(result.outputs) - count(OutputCheck::Verdict::kPassed), result.outputs.size());
}

}  // namespace temper::cli
