// The options of every command. This is the only file that sees CLI11.
#include <CLI/CLI.hpp>
#include <functional>
#include <map>

#include "cli/commands.h"
#include "cli/completion.h"
#include "cli/terminal.h"
#include "cli/values.h"
#include "support/fail.h"
#include "support/text.h"
#include "temper/images.h"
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
  return [&target](const std::string& value) {
    if (parse_size(value) > std::numeric_limits<int>::max()) throw UsageError(text("{} is too large", value));
    target = static_cast<int>(parse_size(value));
  };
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

/// They are parsed into `engine.frames` and `engine.detection`; `settle_camera_options` does the rest.
void add_camera_options(CLI::App& command, EngineArguments& engine) {
  Preprocessing& frames = engine.frames;
  command.option_defaults()->group("For camera frames, which the engine then prepares as it would an image");
  const std::vector<std::pair<std::string, PixelFormat>> formats = pixel_format_names();
  CLI::Option* frame = add_choice(command, "--frame", frames.format, "Take u8 frames of this format", formats);
  add_value(command, "--frame-size", "HxW", "Either may be MIN:OPT:MAX (default: any, tuned for 1080x1920)",
            [&](const std::string& size) {
              const std::vector<Range> sides = parse_shape(size);
              if (sides.size() != 2) throw UsageError(text("{} is not of the form HxW", quote(size)));
              frames.frame_size = {sides[0], sides[1]};
            })
      ->needs(frame);
  add_value(command, "--frame-pitch", "BYTES", "From one row to the next, if rows are padded",
            [&](const std::string& size) { frames.pitch_bytes = parse_size(size); })
      ->needs(frame);
  add_value(command, "--frame-input", "NAME", "Which input takes them (repeatable; default: the first image)",
            [&](const std::string& name) { frames.inputs.push_back(name); })
      ->take_all()
      ->needs(frame);

  Detection& detection = engine.detection;
  command.option_defaults()->group("For a detector");
  CLI::Option* detect =
      add_choice(command, "--detect", detection.head, "Decode this kind of head, and suppress overlaps",
                 {{"yolov8", DetectionHead::kYoloV8}, {"yolov5", DetectionHead::kYoloV5}});
  for (CLI::Option* option : {
           add_value(command, "--detect-output", "NAME", "The head (default: the first output of rank 3)",
                     [&](const std::string& name) { detection.output = name; }),
           add_value(command, "--classes", "N", "If other values follow the scores", set_count(detection.classes)),
           add_value(command, "--score-threshold", "SCORE", "(default: 0.25)", set_number(detection.score_threshold)),
           add_value(command, "--iou-threshold", "RATIO", "(default: 0.45)", set_number(detection.iou_threshold)),
           add_value(command, "--max-candidates", "N", "Boxes to compare (default: 1024)",
                     set_count(detection.max_candidates)),
           add_value(command, "--max-detections", "N", "Boxes to return (default: 100)",
                     set_count(detection.max_detections)),
           command.add_flag("--across-classes", detection.across_classes,
                            "Boxes of different classes suppress each other"),
       })
    option->needs(detect);
}

/// With `--frame`, the options for images go into the engine.
void settle_camera_options(const CLI::App& command, EngineArguments& engine, ImageOptions& image) {
  if (command.count("--detect") > 0) engine.build.detection = engine.detection;
  if (command.count("--frame") == 0) return;
  if (image.size) throw UsageError("--image-size is for files: give the model's size with --shape, or --frame-size");
  Preprocessing& options = engine.build.preprocessing.emplace(image.preprocessing);
  options.antialias = image.antialias.value_or(false);
  options.format = engine.frames.format;
  options.inputs = engine.frames.inputs;
  options.frame_size = engine.frames.frame_size;
  options.pitch_bytes = engine.frames.pitch_bytes;
  image = {};
}

void add_model_options(CLI::App& command, EngineArguments& engine) {
  BuildOptions& build = engine.build;
  command.option_defaults()->group("For a model");
  add_value(command, "--weights", "FILE", "The weights, for formats that keep them in a second file",
            [&](const std::string& path) { build.weights = path; });
  command.add_flag("--random-weights", build.random_weights, "Make up the weights that are missing, to measure speed");
  command.add_flag("--refittable", build.refittable, "Keep the model's weights too, for `temper refit`");
  command.add_flag("!--no-runtime-checks", build.runtime_checks,
                   "Do not make bad indices, divisions by zero and FP16 overflows errors");
  add_values(command, "--set", "LAYER.FIELD=VALUE",
             "Correct a field of a layer; LAYER.plugin=NAME binds it (repeatable)", [&](const std::string& assignment) {
               const auto [field, value] = split_assignment(assignment);
               build.fields[field] = value;
             });
  add_values(command, "--state", "OUTPUT=INPUT",
             "An output that becomes an input of the next run; a * matches several (repeatable)",
             [&](const std::string& assignment) {
               const auto [output, input] = split_assignment(assignment);
               build.states[output] = input;
             });
  add_values(command, "--output-tensor", "NAME", "A tensor to return instead of the model's outputs (repeatable)",
             [&](const std::string& name) { build.outputs.push_back(name); });
  add_choice(
      command, "--precision", build.precision, "How to store and compute f32 tensors (default: fp32)",
      {{"fp32", Precision::kFP32}, {"tf32", Precision::kTF32}, {"fp16", Precision::kFP16}, {"bf16", Precision::kBF16}});
  add_values(command, "--layer-precision", "PATTERN=fp32|fp16|bf16",
             "For the layers that match; * is any text (repeatable)", [&](const std::string& value) {
               const std::map<std::string, Precision> known = {
                   {"fp32", Precision::kFP32}, {"fp16", Precision::kFP16}, {"bf16", Precision::kBF16}};
               const auto [pattern, name] = split_assignment(value);
               if (!known.contains(name)) throw UsageError(text("{} is not one of fp32, fp16, bf16", quote(name)));
               build.layer_precisions.push_back({pattern, known.at(name)});
             });
  add_values(command, "--calibration", "PATH",
             "Typical inputs: a file for each sample, or a folder of them (repeatable)",
             [&](const std::string& path) { engine.calibration.push_back(path); });
  add_value(command, "--calibration-cache", "FILE", "Keeps what those show, for builds without them; or TensorRT's",
            [&](const std::string& path) { build.calibration_cache = path; });
  add_choice(command, "--quantize", build.quantize, "Quantise matmuls, and for int8 convolutions; needs one of those",
             {{"none", Quantization::kNone}, {"int8", Quantization::kInt8}, {"fp8", Quantization::kFP8}});
  add_choice(command, "--calibration-method", build.calibration_method,
             "Where quantised values saturate (default: percentile)",
             {{"minmax", CalibrationMethod::kMinMax},
              {"percentile", CalibrationMethod::kPercentile},
              {"entropy", CalibrationMethod::kEntropy}});
  add_value(command, "--max-error", "ERROR", "Widen layers until the outputs on those are this close to FP32",
            set_error(build.max_error));
  add_choice(command, "--io-type", build.io_type, "The type of the model's f32 inputs and outputs",
             {{"fp32", IoType::kModel}, {"fp16", IoType::kFP16}, {"bf16", IoType::kBF16}});
  add_choice(command, "--io-layout", build.io_layout, "The memory order of inputs and outputs of rank 4 and 5",
             {{"row-major", Layout::kRowMajor}, {"channels-last", Layout::kChannelsLast}});
  add_values(command, "--shape", "NAME=1x3x224x224", "An input's shape; a size may be MIN:OPT:MAX (repeatable)",
             [&](const std::string& value) {
               const auto [name, shape] = split_assignment(value);
               engine.profile.shapes[name] = parse_shape(shape);
             });
  add_values(command, "--dim", "NAME=1:8:32", "The size or MIN:OPT:MAX of a named dimension (repeatable)",
             [&](const std::string& value) {
               const auto [name, range] = split_assignment(value);
               engine.profile.dims[name] = parse_range(range);
             });
  add_value(command, "--memory-limit", "SIZE", "Make the engine fit this much of the device's memory, such as 4GiB",
            [&](const std::string& amount) { build.memory_limit_bytes = parse_bytes(amount); });
  add_value(command, "--time-budget", "SECONDS", "Stop timing candidates after this long (default: 40)",
            set_seconds(build.time_budget_seconds));
  add_value(command, "--timing-cache", "FILE|none", "Where timings are kept (default: under ~/.cache)",
            [&](const std::string& path) {
              build.use_timing_cache = path != "none";
              build.timing_cache = path;
            });
}

void check_device(const std::string& device) {
  if (device.starts_with("cuda:")) {
    parse_size(device.substr(device.find(':') + 1));
  } else if (device != "auto" && device != "cpu" && device != "cuda") {
    throw UsageError(text("{} is not one of auto, cpu, cuda, cuda:N", quote(device)));
  }
}

void add_device_options(CLI::App& command, std::string& device, int& threads, bool& strict) {
  command.option_defaults()->group("General");
  add_value(command, "--device", "auto|cpu|cuda|cuda:N", "Where to run (default: auto)", [&](const std::string& value) {
    check_device(value);
    device = value;
  });
  add_value(command, "--threads", "N", "CPU threads (default: all)", set_count(threads));
  add_values(command, "--plugin", "LIB", "A shared library of plugins (repeatable)", load_plugins);
  command.add_flag_callback(
      "--strict", [&] { strict = true; }, "Fail instead of being slower: for want of a plan, a library or the GPU");
  command.add_flag_callback("-v,--verbose", [] { set_log_level(LogLevel::kDebug); }, "Log details");
  command.add_flag_callback("-q,--quiet", [] { set_log_level(LogLevel::kError); }, "Log only errors");
}

/// Adds the options that all commands on a model or an engine have. The command's own come first in its help.
void add_engine_options(CLI::App& command, EngineArguments& engine) {
  add_value(command, "file", "MODEL|ENGINE", "The kind is told from the content", [&](const std::string& path) {
    engine.file = path;
  })->required();
  add_device_options(command, engine.build.device, engine.build.threads, engine.strict);
  if (command.get_name() != "build")
    command.add_flag_callback(
        "--ignore-plans", [&] { engine.ignore_plans = true; }, "Use no machine code from the file");
  add_model_options(command, engine);
  add_camera_options(command, engine);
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
  command.callback([&command, arguments, run] {
    EngineArguments& engine = arguments->engine;
    if constexpr (requires { arguments->inputs; }) {
      settle_camera_options(command, engine, arguments->inputs.image);
      engine.calibration_images = arguments->inputs.image;
    } else {
      settle_camera_options(command, engine, engine.calibration_images);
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
  add_value(command, "--target", "sm_87", "Compile an untuned plan for a GPU that is not here",
            [&](const std::string& target) {
              if (!target.starts_with("sm_")) throw UsageError(text("{} is not of the form sm_87", quote(target)));
              set_count(arguments.target_architecture.emplace())(target.substr(3));
            });
  add_choice(command, "--target-cuda", arguments.target_cuda, "The version of CUDA there (default: as here)",
             {{"12", 12}, {"13", 13}})
      ->needs("--target");
}

void declare_run(CLI::App& command, RunArguments& arguments) {
  add_value(command, "--output-dir", "DIR", "Write each output there as NAME.npy",
            [&](const std::string& path) { arguments.output_folder = path; });
  add_input_options(command, arguments.inputs);
}

void declare_bench(CLI::App& command, BenchArguments& arguments) {
  add_switch(command, "--json", arguments.json, "Print JSON");
  add_switch(command, "--profile", arguments.profile, "Also time each step, and compare it with its floor");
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
  add_device_options(command, refit.load.device, refit.load.threads, refit.load.strict);
  command.callback([arguments] { refit_command(*arguments); });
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
  add_device_options(command, model.load.device, model.load.threads, model.load.strict);
  add_switch(command, "--ignore-plans", model.load.ignore_plans, "Use no machine code from the files");
  command.callback([arguments] { serve_command(*arguments); });
}

}  // namespace

void run_command_line(int argc, const char* const* argv) {
  CLI::App app("Temper compiles a trained network into an engine, and runs it on a GPU or a CPU.", "temper");
  app.set_version_flag("--version", text("temper {}", version()));
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(40);
  add_command(app, "build", "Build an engine, or add a plan for this machine to one", declare_build, build_command);
  add_command(app, "run", "Run on inputs from files", declare_run, run_command);
  add_command(app, "bench", "Measure the time of a run", declare_bench, bench_command);
  add_command(app, "inspect", "Show the interface, the steps and the memory", declare_inspect, inspect_command);
  add_command(app, "verify", "Compare with FP32, and find the layer that goes wrong", declare_verify, verify_command);
  add_refit_command(app);
  add_serve_command(app);
  app.add_subcommand("doctor", "List the devices and the libraries that would be used")->callback(doctor_command);
  app.add_subcommand("trtexec", "Take the command line of TensorRT's trtexec");  // `main` sees it first.
  add_completion_command(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  if (app.get_subcommands().empty()) throw UsageError("a command is needed");
}

}  // namespace temper::cli
