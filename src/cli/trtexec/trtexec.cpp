#include "cli/trtexec/trtexec.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "cli/open_engine.h"
#include "cli/terminal.h"
#include "cli/timing.h"
#include "cli/trtexec/accuracy.h"
#include "cli/trtexec/preparation.h"
#include "cli/trtexec/reports.h"
#include "support/log.h"
#include "support/os/clock.h"
#include "support/values.h"

namespace temper::cli {
namespace {

void write_log_line(LogLevel level, std::string_view message) {
  const std::tm local = os::local_time();
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%m/%d/%Y-%H:%M:%S", &local);
  std::FILE* const file = level >= LogLevel::kWarning ? stderr : stdout;
  for (const std::string& line : split(message, '\n'))
    os::print(file, text("[{}] [{}] {}\n", stamp.data(), "VIWE"[static_cast<int>(level)], line));
  std::fflush(file);
}

void time_loading(const Engine& engine) {
  constexpr int kLoads = 5;
  const std::vector<std::byte> bytes = engine.serialize();
  const Stopwatch watch;
  for (int load = 0; load < kLoads; ++load) Engine::load(bytes, {.device = engine.device()});
  log(LogLevel::kInfo,
      "Total deserialization time = {:.6f} milliseconds in {} iterations, average time = {:.6f} milliseconds",
      1000 * watch.seconds(), kLoads, 1000 * watch.seconds() / kLoads);
}

void run_trtexec(const Flags& flags) {
  if (flags.has("verbose")) set_log_level(LogLevel::kDebug);
  // Whatever can be wrong with the flags is found before the build.
  const TimingRequest timing(flags);
  const AccuracyCheck accuracy(flags);
  const bool is_for_another_platform = flags.choice("runtimePlatform", "SameAsBuild|WindowsAMD64") != "SameAsBuild";
  const EngineArguments arguments = read_engine_arguments(flags);
  check_output(arguments, flags.value("saveEngine"), OutputKind::kEngine);
  for (const char* flag : {"exportOutput", "exportProfile", "exportLayerInfo", "exportTimes"})
    check_output(arguments, flags.value(flag));

  const Engine engine = prepare_engine(flags, arguments);
  report_engine(flags, engine);
  if (flags.has("timeDeserialize")) return time_loading(engine);
  if (flags.has("skipInference") || flags.has("buildOnly") || is_for_another_platform) return;
  // An engine that can only be timed refuses this, which is better seen before the timing than after it.
  if (wants_outputs(flags) || flags.has("loadRefOutputs")) engine.create_context();

  const TensorMap made_up = make_up_inputs(flags, engine);
  const TensorMap inputs = with_loaded_inputs(flags.groups("refPair").front(), engine, made_up);
  const Performance performance = measure_performance(engine, inputs, timing);
  if (performance.profile != flags.size("useProfile", 0))
    log(LogLevel::kWarning, "profile {} ran, since a run takes the first that admits its shapes", performance.profile);
  log_performance(performance, timing);
  report_times(flags, performance);
  report_outputs(flags, engine, inputs);
  report_profile(flags, engine, inputs);
  accuracy.run(engine, made_up);
}

}  // namespace

int trtexec_main(const std::vector<std::string>& arguments) {
  if (arguments.empty() || std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") > 0) {
    print_line("{}", trtexec_help());
    return 0;
  }
  set_log_handler(write_log_line);
  const std::string subject = text("TensorRT.trtexec [Temper {}] # trtexec {}", version(), join(arguments, " "));
  print_line("&&&& RUNNING {}", subject);
  const int status = exit_status_of([&] { run_trtexec(Flags(arguments)); });
  print_line("&&&& {} {}", status == 0 ? "PASSED" : "FAILED", subject);
  return status;
}

}  // namespace temper::cli
