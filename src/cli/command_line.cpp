// The options of every command; those of building and loading follow from temper/option_list.h.
// This is the only file that sees CLI11.
#include <CLI/CLI.hpp>
#include <functional>
#include <map>
#include <utility>

#include "cli/commands.h"
#include "cli/completion.h"
#include "cli/terminal.h"
#include "support/fail.h"
#include "support/text.h"
#include "support/values.h"
#include "temper/plugin_abi.h"
#include "temper/temper.h"

namespace temper::cli {
namespace {

using Setter = std::function<void(const std::string& value)>;

CLI::Option* add_value(CLI::App& command, const std::string& name, const std::string& form, const std::string& help,
                       const Setter& set) {
  const auto set_each = [name, set](const CLI::results_t& values) {
    try {
      for (const std::string& value : values) set(value);
    } catch (const UsageError& error) {
      throw UsageError(text("{}: {}", name, error.what()));
    } catch (BadValue& error) {
      error.add_place(name);
      throw;
    }
    return true;
  };
  return command.add_option(name, set_each, help)->type_name(form);
}

void add_values(CLI::App& command, const std::string& name, const std::string& form, const std::string& help,
                const Setter& add) {
  add_value(command, name, form, help, add)->take_all();
}

template <class T>
CLI::Option* add_choice(CLI::App& command, const std::string& name, T& target, const std::string& help,
                        const std::vector<std::pair<std::string, T>>& choices) {
  std::vector<std::string> names;
  for (const auto& choice : choices) names.push_back(choice.first);
  return add_value(command, name, join(names, "|"), help, [&target, choices, names](const std::string& value) {
    const auto found = std::find(names.begin(), names.end(), value);
    if (found == names.end()) throw UsageError(text("{} is not one of {}", quote(value), join(names, ", ")));
    target = choices[found - names.begin()].second;
  });
}

Setter set_count(int& target) {
  return [&target](const std::string& value) { target = parse_count(value); };
}

Setter set_seconds(double& target) {
  return [&target](const std::string& value) {
    target = parse_number(value);
    if (target < 0) throw UsageError("a time cannot be negative");
  };
}

Setter set_error(std::optional<double>& target) {
  return [&target](const std::string& value) {
    target = parse_number(value);
    if (!(*target > 0)) throw UsageError("an error must be above zero");
  };
}

Setter set_numbers(std::vector<double>& target) {
  return [&target](const std::string& list) {
    for (const std::string& number : split(list, ',')) target.push_back(parse_number(number));
  };
}

Setter set_number(double& target) {
  return [&target](const std::string& value) { target = parse_number(value); };
}

std::string help_of(const OptionInfo& option) {
  std::string help = option.help;
  if (option.kind == OptionInfo::Kind::kSwitch) {
    if (option.default_value == "true") help.replace(0, 1, text("Do not {:c}", std::tolower(help[0])));
  } else if (option.kind != OptionInfo::Kind::kValue) {
    help += " (repeatable)";
  } else if (!option.default_value.empty() && (option.group.empty() || !option.needs.empty())) {
    help += text(" (default: {})", option.default_value);
  }
  return help;
}

/// A flag for one of the library's options, in `group` unless it has its own.
template <class Options>
void add_listed_option(CLI::App& command, const OptionInfo& option, const std::string& group, Options& options) {
  if (option.flag.empty() || command.get_option_no_throw(option.flag) != nullptr) return;
  const auto set_each = [&option, &options](const CLI::results_t& values) {
    for (const std::string& value : values) set_option(options, option.flag, value);
    return true;
  };
  const auto flip = [&option, set_each] { set_each({option.default_value == "true" ? "false" : "true"}); };
  CLI::Option* const flag = option.kind == OptionInfo::Kind::kSwitch
                                ? command.add_flag_callback(option.flag, flip, help_of(option))
                                : command.add_option(option.flag, set_each, help_of(option))->type_name(option.form);
  flag->group(option.group.empty() ? group : option.group);
  if (option.kind == OptionInfo::Kind::kList || option.kind == OptionInfo::Kind::kMap) flag->take_all();
  if (!option.needs.empty()) flag->needs(option.needs);
}

constexpr const char* kGeneralGroup = "General";

void add_process_options(CLI::App& command) {
  command.option_defaults()->group(kGeneralGroup);
  add_values(command, "--plugin", "LIB", "A shared library of plugins (repeatable)", load_plugins);
  command.add_flag_callback(
      "--capture-plugins", [] { temper_capture_all_plugins(1); }, "Take all plugins to be fit for a CUDA graph");
  command.add_flag_callback("-v,--verbose", [] { set_log_level(LogLevel::kDebug); }, "Log details");
  command.add_flag_callback("-q,--quiet", [] { set_log_level(LogLevel::kError); }, "Log only errors");
}

void add_load_options(CLI::App& command, LoadOptions& options) {
  for (const OptionInfo& option : load_option_list()) add_listed_option(command, option, kGeneralGroup, options);
}

/// Adds the options that all commands on a model or an engine have. The command's own come first in its help.
void add_engine_options(CLI::App& command, EngineArguments& engine) {
  constexpr const char* kModelGroup = "For a model";
  add_value(command, "file", "MODEL|ENGINE", "A model or an engine; the format is detected",
            [&](const std::string& path) { engine.file = path; })
      ->required();
  const bool is_build = command.get_name() == "build";
  for (const OptionInfo& option : build_option_list()) {
    if (!is_build && option.name.starts_with("target")) continue;  // The other commands run the engine.
    const bool is_general = std::ranges::count(load_option_list(), option.name, &OptionInfo::name) > 0;
    add_listed_option(command, option, is_general ? kGeneralGroup : kModelGroup, engine.build);
  }
  if (!is_build) add_load_options(command, engine.load);
  command.option_defaults()->group(kModelGroup);
  add_values(command, "--calibration", "PATH",
             "Typical inputs: a file for each sample, or a folder of them (repeatable)",
             [&](const std::string& path) { engine.calibration.push_back(path); });
  add_process_options(command);
}

/// Sets the shapes apart, since for an engine they choose the sizes to run. With `--frame`, the options for images go
/// into the engine.
void settle_engine_options(EngineArguments& engine, ImageOptions& image) {
  if (!engine.build.profiles.empty()) engine.profile = std::exchange(engine.build.profiles, {}).front();
  if (!engine.build.preprocessing) return;
  if (image.size) throw UsageError("--image-size is for files: give the model's size with --shape, or --frame-size");
  const Preprocessing frames = *std::exchange(engine.build.preprocessing, image.preprocessing);
  Preprocessing& options = *engine.build.preprocessing;
  options.antialias = image.antialias.value_or(false);
  options.format = frames.format;
  options.inputs = frames.inputs;
  options.frame_size = frames.frame_size;
  options.pitch_bytes = frames.pitch_bytes;
  image = {};
}

void add_image_options(CLI::App& command, ImageOptions& image) {
  Preprocessing& pixels = image.preprocessing;
  command.option_defaults()->group("For images and frames, whose values become (pixel - mean) * scale");
  for (CLI::Option* option : {
           add_value(command, "--image-size", "HxW", "Resize to this (default: the size that the input needs)",
                     [&](const std::string& size) {
                       const std::vector<std::string> parts = split(size, 'x');
                       if (parts.empty() || parts.size() > 2)
                         throw UsageError(text("{} is not of the form HxW", quote(size)));
                       image.size = {parse_size(parts.front()), parse_size(parts.back())};
                     }),
           add_choice(command, "--resize", pixels.letterbox, "A letterbox keeps the aspect ratio (default: stretch)",
                      {{"stretch", false}, {"letterbox", true}}),
           add_value(command, "--border", "PIXEL", "Around a letterbox (default: 114)", set_number(pixels.border)),
           add_choice(command, "--filter", image.antialias,
                      "As OpenCV or Pillow (default: antialias, but not for frames)",
                      {{"bilinear", false}, {"antialias", true}}),
           add_value(command, "--mean", "A[,B,C]", "On the pixels' scale of 0 to 255 (default: 0)",
                     set_numbers(pixels.mean)),
           add_value(command, "--scale", "A[,B,C]", "Fractions are allowed (default: 1/255, or 1 for integer inputs)",
                     set_numbers(pixels.scale)),
           add_choice(command, "--channel-order", pixels.model_is_bgr, "What the model expects (default: rgb)",
                      {{"rgb", false}, {"bgr", true}}),
       })
    option->each([&](const std::string& /*value*/) { image.is_given = true; });
}

void add_input_options(CLI::App& command, InputArguments& inputs) {
  add_values(command, "-i,--input", "[NAME=]FILE", "An .npy, .npz, .pb, PNG, JPEG, WebP or BMP file (repeatable)",
             [&](const std::string& file) { inputs.files.push_back(file); });
  add_image_options(command, inputs.image);
}

/// `declare` adds the options, and `run` is called once they are parsed.
template <class Arguments>
void add_command(CLI::App& app, const char* name, const char* help, void (*declare)(CLI::App&, Arguments&),
                 void (*run)(const Arguments&)) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App& command = *app.add_subcommand(name, help);
  declare(command, *arguments);
  add_engine_options(command, arguments->engine);
  if constexpr (!requires { arguments->inputs; }) add_image_options(command, arguments->engine.calibration_images);
  command.callback([arguments, run] {
    EngineArguments& engine = arguments->engine;
    if constexpr (requires { arguments->inputs; }) {
      settle_engine_options(engine, arguments->inputs.image);
      engine.calibration_images = arguments->inputs.image;
    } else {
      settle_engine_options(engine, engine.calibration_images);
    }
    run(*arguments);
  });
}

void add_switch(CLI::App& command, const char* name, bool& target, const char* help) {
  command.add_flag_callback(name, [&target] { target = true; }, help);
}

void declare_build(CLI::App& command, BuildArguments& arguments) {
  add_value(command, "-o,--output", "FILE", "The engine to write", [&](const std::string& path) {
    arguments.output = path;
  })->required();
}

void declare_run(CLI::App& command, RunArguments& arguments) {
  add_value(command, "--output-dir", "DIR", "Write each output there as NAME.npy",
            [&](const std::string& path) { arguments.output_folder = path; });
  add_input_options(command, arguments.inputs);
}

void declare_bench(CLI::App& command, BenchArguments& arguments) {
  add_switch(command, "--json", arguments.json, "Print JSON");
  add_switch(command, "--profile", arguments.profile, "Also time each step, and compare it with the roofline");
  add_value(command, "--trace", "FILE", "Write the steps' times for Perfetto or chrome://tracing",
            [&](const std::string& path) { arguments.trace_file = path; });
  add_value(command, "--warm-up", "SECONDS", "Run this long first (default: 0.2)",
            set_seconds(arguments.timing.warm_up_seconds));
  add_value(command, "--duration", "SECONDS", "Measure for at least this long (default: 2)",
            set_seconds(arguments.timing.duration_seconds));
  add_value(command, "--iterations", "N", "Measure at least this many runs (default: 10)",
            set_count(arguments.timing.least_runs));
  add_input_options(command, arguments.inputs);
}

void declare_verify(CLI::App& command, VerifyArguments& arguments) {
  add_values(command, "--expected", "[NAME=]FILE", "Compare with these outputs instead (repeatable)",
             [&](const std::string& file) { arguments.expected.push_back(file); });
  add_values(command, "--step", "FILE", "All the inputs of the next step, for an engine with states (repeatable)",
             [&](const std::string& file) { arguments.later_steps.push_back(file); });
  add_value(command, "--tolerance", "ERROR", "The most relative error (default: what suits the precision)",
            set_error(arguments.tolerance));
  add_input_options(command, arguments.inputs);
}

void declare_inspect(CLI::App& command, InspectArguments& arguments) {
  add_switch(command, "--json", arguments.json, "Print JSON");
  add_switch(command, "--trials", arguments.trials, "Also list the candidates that each step was chosen from");
  add_choice(command, "--graph", arguments.graph, "Print that graph as text instead",
             {{"portable", "portable"}, {"plan", "plan"}});
  add_value(command, "--html", "FILE", "Time the steps, and write a page that shows them",
            [&](const std::string& path) { arguments.html_file = path; });
  add_input_options(command, arguments.inputs);
}

void add_refit_command(CLI::App& app) {
  const auto arguments = std::make_shared<RefitArguments>();
  RefitArguments& refit = *arguments;
  CLI::App& command = *app.add_subcommand("refit", "Replace the weights of an engine, without tuning it again");
  const auto set = [](auto& target) { return [&target](const std::string& value) { target = value; }; };
  add_value(command, "file", "ENGINE", "One that was built with --refittable", set(refit.engine))->required();
  add_value(command, "-o,--output", "FILE", "The engine to write", set(refit.output))->required();
  add_value(command, "--model", "FILE", "Take all the weights of this model", set(refit.model));
  add_value(command, "--weights", "FILE", "That model's second file", set(refit.weights));
  add_values(command, "--tensor", "[NAME=]FILE", "Named weights, as .npz, .npy or .pb (repeatable)",
             [&](const std::string& file) { refit.tensors.push_back(file); });
  add_load_options(command, refit.load);
  add_process_options(command);
  command.callback([arguments] { refit_command(*arguments); });
}

void add_doctor_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("doctor", "List the devices and the libraries that would be used");
  const auto options = std::make_shared<SelfTestOptions>();
  CLI::Option* const root = command.add_flag("--tensorrt-root", "Print only the folder that stands in for TensorRT's");
  const CLI::Option* const test =
      command.add_flag("--self-test", "Check each tactic of the device on small models, and print a report")
          ->excludes(root);
  const CLI::Option* const device = add_value(command, "--device", "auto|cpu|cuda|cuda:N", "The one to test",
                                              [options](const std::string& value) { options->device = value; });
  add_values(command, "--tactic", "NAME", "Test only this one",
             [options](const std::string& name) { options->tactics.push_back(name); });
  const CLI::Option* const single = command.add_option("--check-tactic")->group("");
  command.callback([=] {
    if (single->count() > 0) return check_tactic_command(single->as<std::string>(), options->device);
    if (test->count() > 0) return self_test_command(*options);
    if (device->count() > 0 || !options->tactics.empty()) throw UsageError("--device and --tactic need --self-test");
    root->count() > 0 ? tensorrt_root_command() : doctor_command();
  });
}

void add_completion_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("completion", "Print a script that completes these commands in a shell");
  add_value(command, "shell", "bash|zsh|fish", "", [&app](const std::string& shell) {
    std::map<std::string, CommandWords> commands;
    for (const CLI::App* each : app.get_subcommands([](const CLI::App*) { return true; })) {
      CommandWords& words = commands[each->get_name()] = {.summary = each->get_description()};
      for (const CLI::Option* option : each->get_options())
        for (const std::string& name : option->get_lnames())
          words.options["--" + name] = literal_choices(option->get_type_name());
    }
    print_line("{}", completion_script(shell, commands));
  })->required();
}

void add_serve_command(CLI::App& app) {
  const auto arguments = std::make_shared<ServeArguments>();
  serve::ServerOptions& server = arguments->server;
  serve::ModelOptions& model = server.model;
  CLI::App& command = *app.add_subcommand("serve", "Serve engines over HTTP, by the KServe v2 protocol");
  command.add_option("engines", arguments->engines, "The name defaults to the file's stem")
      ->type_name("[NAME=]ENGINE")
      ->required();
  add_value(command, "--host", "HOST", "The address to listen on (default: 127.0.0.1)",
            [&](const std::string& host) { server.host = host; });
  add_value(command, "--port", "N", "0 takes a free one (default: 8000)", set_count(server.port));
  add_value(command, "--token-file", "FILE", "Require the bearer token in this file",
            [&target = arguments->token_file](const std::string& path) {
              if (path.empty()) throw UsageError("the path is empty");
              target = path;
            });
  add_value(command, "--contexts", "N", "Runs at a time, for each model (default: 1)", set_count(model.contexts));
  add_value(command, "--max-batch", "N", "Items in a batch; 1 joins no requests (default: 32)",
            set_count(model.max_batch));
  add_value(command, "--max-delay", "SECONDS", "Wait this long for a batch to fill (default: 0)",
            set_seconds(model.max_delay_seconds));
  add_values(command, "--pad", "DIM=32,64,128", "Pad a dimension with zeros to the next of these sizes (repeatable)",
             [&](const std::string& value) {
               const auto [dim, sizes] = split_assignment(value);
               for (const std::string& size : split(sizes, ',')) model.buckets[dim].push_back(parse_size(size));
               std::sort(model.buckets[dim].begin(), model.buckets[dim].end());
             });
  add_value(command, "--max-queue", "N", "Waiting requests for each model, before 503 (default: 256)",
            set_count(model.max_queue));
  add_value(command, "--max-request-bytes", "N", "(default: 67108864)",
            [&](const std::string& size) { server.max_request_bytes = parse_size(size); });
  add_value(command, "--timeout", "SECONDS", "To read a request, and again to answer it (default: 30)",
            set_seconds(model.timeout_seconds));
  add_value(command, "--max-sequences", "N", "Open sequences for each model with states, before 503 (default: 256)",
            set_count(model.max_sequences));
  add_value(command, "--max-state-bytes", "N", "Memory for their states, before 503 (default: 4294967296)",
            [&](const std::string& size) { model.max_state_bytes = parse_size(size); });
  add_value(command, "--sequence-timeout", "SECONDS", "End a sequence that is idle for this long (default: 60)",
            set_seconds(model.sequence_timeout_seconds));
  add_load_options(command, model.load);
  add_process_options(command);
  command.callback([arguments] { serve_command(*arguments); });
}

/// The Python package's `temper` command answers to it, and never gets here.
void add_llm_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("llm", "Build, chat with or serve a language model (in the Python package)");
  command.prefix_command()->set_help_flag();
  command.callback([] {
    fail(Code::kUnsupported,
         "`temper llm` is part of the Python package: run pip install 'temper-rt[llm]', and then python -m temper llm");
  });
}

}  // namespace

void run_command_line(const std::vector<std::string>& arguments) {
  CLI::App app("Temper compiles a trained network into an engine, and runs it on a GPU or a CPU.", "temper");
  app.set_version_flag("--version", text("temper {}", version()));
  app.require_subcommand(0, 1);
  app.allow_windows_style_options(false);  // A path may begin with a slash there too.
  app.get_formatter()->column_width(40);
  add_command(app, "build", "Build an engine, or add a plan for this machine to one", declare_build, build_command);
  add_command(app, "run", "Run on inputs from files", declare_run, run_command);
  add_command(app, "bench", "Measure the time of a run", declare_bench, bench_command);
  add_command(app, "inspect", "Show the interface, the steps and the memory", declare_inspect, inspect_command);
  add_command(app, "verify", "Compare with FP32, and find the layer that goes wrong", declare_verify, verify_command);
  add_refit_command(app);
  add_serve_command(app);
  add_llm_command(app);
  add_doctor_command(app);
  app.add_subcommand("trtexec", "Take the command line of TensorRT's trtexec");  // `main` sees it first.
  add_completion_command(app);
  std::vector<const char*> words;
  words.reserve(arguments.size());
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  try {
    app.parse(static_cast<int>(words.size()), words.data());
  } catch (const CLI::Success& request) {
    app.exit(request);
    return;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  if (app.get_subcommands().empty()) throw UsageError("a command is needed");
}

}  // namespace temper::cli
