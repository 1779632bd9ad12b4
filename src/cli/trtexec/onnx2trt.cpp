#include "cli/open_engine.h"
#include "cli/terminal.h"
#include "cli/trtexec/ports.h"
#include "cli/trtexec/trtexec.h"
#include "support/log.h"
#include "support/values.h"

namespace temper::cli {
namespace {

constexpr std::string_view kUsage =
    "onnx2trt MODEL [-o ENGINE] [-b MAX_BATCH] [-w WORKSPACE_BYTES] [-d 32|16] [-v] [-q]";

struct Conversion {
  EngineArguments engine;
  std::string output;
  std::optional<int64_t> max_batch;
};

void set_option(Conversion& conversion, const std::string& option, const std::string& value) {
  if (option == "-o") {
    conversion.output = value;
  } else if (option == "-b") {
    conversion.max_batch = parse_size(value);
  } else if (option == "-w") {
    log(LogLevel::kInfo, "note on -w: each tactic gets the workspace that it needs");
  } else if (option == "-d" && (value == "32" || value == "16")) {
    conversion.engine.build.precision = value == "16" ? Precision::kFP16 : Precision::kFP32;
  } else {
    throw UsageError(text("{} is not understood; the usage is {}", quote(option + " " + value), kUsage));
  }
}

Conversion parse_conversion(const std::vector<std::string>& arguments) {
  Conversion conversion;
  for (auto argument = arguments.begin(); argument != arguments.end(); ++argument) {
    if (*argument == "-v" || *argument == "-q") {
      set_log_level(*argument == "-v" ? LogLevel::kDebug : LogLevel::kError);
    } else if (!argument->starts_with('-') && conversion.engine.file.empty()) {
      conversion.engine.file = *argument;
    } else {
      const std::string& option = *argument;
      set_option(conversion, option, argument + 1 != arguments.end() ? *++argument : "");
    }
  }
  if (conversion.engine.file.empty()) throw UsageError(text("a model is needed: {}", kUsage));
  return conversion;
}

}  // namespace

int onnx2trt_main(const std::vector<std::string>& arguments) {
  return exit_status_of([&] {
    if (arguments == std::vector<std::string>{"-h"}) return print_line("Usage: {}", kUsage);
    Conversion conversion = parse_conversion(arguments);
    check_output(conversion.engine, conversion.output, OutputKind::kEngine);
    if (conversion.max_batch)
      apply_batch(conversion.engine, {1, *conversion.max_batch, *conversion.max_batch}, FixedBatch::kKeep);
    const Engine engine = open_engine(conversion.engine);
    if (!conversion.output.empty()) engine.save(conversion.output);
  });
}

}  // namespace temper::cli
