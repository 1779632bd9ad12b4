// The commands, each as a function of its parsed arguments. Results go to standard output, and failures throw.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "cli/files/image.h"
#include "serve/options.h"
#include "temper/options.h"
#include "temper/self_test.h"

namespace temper::cli {

/// An invalid command line, which gives exit status 2.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The model or engine that a command is about, and how to build or load it.
struct EngineArguments {
  std::string file;
  BuildOptions build;  ///< Without profiles.
  Profile profile;
  LoadOptions load;                      ///< For what a build has too, `build` counts.
  std::vector<std::string> calibration;  ///< Files and folders.
  ImageOptions calibration_images;
  bool show_progress = true;
};

struct InputArguments {
  std::vector<std::string> files;  ///< Each is `FILE` or `NAME=FILE`.
  ImageOptions image;
};

struct BuildArguments {
  EngineArguments engine;
  std::string output;
};

struct RunArguments {
  EngineArguments engine;
  InputArguments inputs;
  std::string output_folder;
};

struct TimingArguments {
  double warm_up_seconds = 0.2;
  double duration_seconds = 2;
  int least_runs = 10;
};

struct BenchArguments {
  EngineArguments engine;
  InputArguments inputs;
  TimingArguments timing;
  bool profile = false;
  std::string trace_file;
  bool json = false;
};

struct InspectArguments {
  EngineArguments engine;
  bool json = false;
  bool trials = false;
  std::string html_file;
  InputArguments inputs;  ///< For the times on the page.
  std::string graph;      ///< "portable" or "plan" to print that graph instead.
};

struct VerifyArguments {
  EngineArguments engine;
  InputArguments inputs;
  std::vector<std::string> later_steps;  ///< Each is one file.
  std::vector<std::string> expected;     ///< As `InputArguments::files`.
  std::optional<double> tolerance;
};

struct RefitArguments {
  std::string engine;
  LoadOptions load;
  std::string model;
  std::optional<std::filesystem::path> weights;
  std::vector<std::string> tensors;  ///< As `InputArguments::files`.
  std::string output;
};

struct ServeArguments {
  std::vector<std::string> engines;  ///< Each is `ENGINE` or `NAME=ENGINE`.
  serve::ServerOptions server;       ///< Without engines or token.
  std::string token_file;
};

void build_command(const BuildArguments& arguments);
void run_command(const RunArguments& arguments);
void bench_command(const BenchArguments& arguments);
void inspect_command(const InspectArguments& arguments);
void verify_command(const VerifyArguments& arguments);
void refit_command(const RefitArguments& arguments);
void serve_command(const ServeArguments& arguments);
void doctor_command();
void self_test_command(const SelfTestOptions& options);
/// What the self-test starts for each tactic.
void check_tactic_command(const std::string& tactic, const std::string& device);
void tensorrt_root_command();

/// Parses the command line and runs its command.
void run_command_line(const std::vector<std::string>& arguments);

}  // namespace temper::cli
