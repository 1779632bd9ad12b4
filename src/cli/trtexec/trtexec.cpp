#include "cli/trtexec/trtexec.h"

#include <array>
#include <ctime>

#include "cli/inputs.h"
#include "cli/open_engine.h"
#include "cli/steps.h"
#include "cli/terminal.h"
#include "cli/timing.h"
#include "cli/trtexec/performance.h"
#include "support/boundary.h"
#include "support/files.h"
#include "support/log.h"
#include "support/ports.h"
#include "support/tensors.h"
#include "support/values.h"

namespace temper::cli {
namespace {

void write_log_line(LogLevel level, std::string_view message) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%m/%d/%Y-%H:%M:%S", localtime_r(&now, &local));
  std::FILE* const file = level >= LogLevel::kWarning ? stderr : stdout;
  for (const std::string& line : split(message, '\n'))
    std::fputs(text("[{}] [{}] {}\n", stamp.data(), "VIWE"[static_cast<int>(level)], line).c_str(), file);
  std::fflush(file);
}

Engine prepare_engine(const TrtexecRequest& request) {
  const Stopwatch watch;
  EngineArguments arguments = request.engine;
  arguments.show_progress = false;
  if (request.implicit_batch && !request.loads_engine) {
    apply_batch(arguments, *request.implicit_batch);
    // By this, `temper.tensorrt` knows to leave the batch out of the shapes.
    arguments.build.metadata["tensorrt.max_batch_size"] = text("{}", request.implicit_batch->max);
  }
  if (request.int8) apply_int8(arguments);
  const Engine engine = open_engine(arguments);
  log(LogLevel::kInfo, "Engine {} in {:.6f} sec.", request.loads_engine ? "deserialized" : "built", watch.seconds());
  if (!request.save_engine.empty()) engine.save(request.save_engine);
  return engine;
}

/// The file holds the elements as they lie in memory.
Tensor read_raw_input(const std::string& path, const TensorInfo& input, const Ints& shape) {
  Ints stored_shape;
  std::vector<int> stored_axes(shape.size());
  for (const int axis : memory_order(input.layout, count_of(shape))) {
    stored_axes[axis] = count_of(stored_shape);
    stored_shape.push_back(shape[axis]);
  }
  const Tensor tensor = Tensor::empty(input.dtype, stored_shape);
  const ByteSource source(path);
  if (source.size() != static_cast<std::uint64_t>(tensor.size_bytes()))
    fail(Code::kInvalidArgument, "it has {} bytes, but input {} is {}{}, which takes {}", source.size(),
         quote(input.name), input.dtype, bracketed(shape), tensor.size_bytes());
  source.read(0, tensor.data(), source.size());
  return tensor.permuted(stored_axes);
}

TensorMap prepare_inputs(const Engine& engine, const TrtexecRequest& request) {
  Profile sizes = request.run_sizes;
  for (const TensorInfo& input : engine.inputs())
    if (request.implicit_batch && !input.shape.empty() && input.shape[0] != request.implicit_batch->opt) {
      if (input.shape[0] >= 0) fail(Code::kInvalidArgument, "the engine was built for a batch of {}", input.shape[0]);
      sizes.dims[input.dim_names[0]] = request.implicit_batch->opt;
    }
  TensorMap inputs;
  add_missing_inputs(engine, sizes, inputs);
  for (const auto& [name, path] : request.input_files) {
    const TensorInfo& input = port_named(engine.inputs(), name, "input");
    inputs[name] = about_file(path, [&] { return read_raw_input(path, input, inputs.at(input.name).shape()); });
  }
  return inputs;
}

void report_layers(const Engine& engine, const TrtexecRequest& request) {
  if (!request.dump_layer_info && request.export_layer_info.empty()) return;
  Json::Array layers;
  for (const StepInfo& step : describe_plan(engine).steps) {
    if (request.dump_layer_info)
      log(LogLevel::kInfo, "Name: {}, LayerType: {}, TacticName: {}", layers_text(step), step.kind,
          printable(step.tactic));
    layers.emplace_back(
        Json::Object{{"Name", join(step.layers, " + ")}, {"LayerType", step.kind}, {"TacticName", step.tactic}});
  }
  Json::Array bindings;
  for (const auto* ports : {&engine.inputs(), &engine.outputs()})
    for (const TensorInfo& port : *ports) bindings.emplace_back(port.name);
  if (!request.export_layer_info.empty())
    write_json(request.export_layer_info, Json::Object{{"Layers", layers}, {"Bindings", bindings}});
}

void report_outputs(const Engine& engine, const TensorMap& inputs, const TrtexecRequest& request) {
  if (!request.dump_output && request.export_output.empty()) return;
  const TensorMap outputs = engine.run(inputs);
  Json::Array entries;
  for (const TensorInfo& output : engine.outputs()) {
    const Tensor tensor = outputs.at(output.name).dense();
    const std::string dimensions = join(tensor.shape(), "x");
    if (request.dump_output)
      log(LogLevel::kInfo, "{}: ({})\n{}", printable(output.name), dimensions, join(to_doubles(tensor), " "));
    const Json::Array values = is_float(tensor.dtype()) ? json_array(to_doubles(tensor)) : json_array(to_ints(tensor));
    entries.emplace_back(Json::Object{{"name", output.name}, {"dimensions", dimensions}, {"values", values}});
  }
  if (!request.export_output.empty()) write_json(request.export_output, entries);
}

/// Each step has one steady time, so that is its total, its average and its median over a count of one.
void report_profile(const PlanInfo& plan, const TrtexecRequest& request) {
  double total_us = 0;
  for (const StepInfo& step : plan.steps) total_us += step.time_us;
  if (request.dump_profile)
    log(LogLevel::kInfo, "=== Profile (1 iterations ) ===\n   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer");
  Json::Array entries = {Json::Object{{"count", 1}}};
  for (const StepInfo& step : plan.steps) {
    const double ms = step.time_us / 1000;
    const double percentage = 100 * step.time_us / total_us;
    if (request.dump_profile)
      log(LogLevel::kInfo, "{0:11.4f} {0:12.4f} {0:12.4f} {1:9.1f}   {2}", ms, percentage, layers_text(step));
    entries.emplace_back(Json::Object{{"name", join(step.layers, " + ")},
                                      {"timeMs", ms},
                                      {"averageMs", ms},
                                      {"medianMs", ms},
                                      {"percentage", percentage}});
  }
  if (!request.export_profile.empty()) write_json(request.export_profile, entries);
}

void export_times(const Performance& times, const std::string& path) {
  Json::Array entries;
  for (size_t i = 0; i < times.compute.size(); ++i)
    entries.emplace_back(Json::Object{{"h2dMs", times.to_device[i]},
                                      {"computeMs", times.compute[i]},
                                      {"d2hMs", times.to_host[i]},
                                      {"latencyMs", times.latency[i]}});
  write_json(path, entries);
}

void run_request(const TrtexecRequest& request) {
  check_output(request.engine, request.save_engine, OutputKind::kEngine);
  for (const std::string& path :
       {request.export_output, request.export_profile, request.export_layer_info, request.export_times})
    check_output(request.engine, path);
  const Engine engine = prepare_engine(request);
  report_layers(engine, request);
  if (request.skip_inference) return;
  // An engine that can only be timed refuses this, which is better seen before the timing than after it.
  if (request.dump_output || !request.export_output.empty()) engine.create_context();

  const TensorMap inputs = prepare_inputs(engine, request);
  Profiler profiler(engine, inputs);
  const Performance performance = measure_performance(engine, profiler, request);
  log_summary(performance);
  if (!request.export_times.empty()) export_times(performance, request.export_times);
  report_outputs(engine, inputs, request);
  if (request.dump_profile || !request.export_profile.empty()) report_profile(profiler.time_steps(), request);
}

}  // namespace

int trtexec_main(const std::vector<std::string>& arguments) {
  if (arguments.empty() || arguments[0] == "--help" || arguments[0] == "-h") {
    print_line("{}", trtexec_help());
    return 0;
  }
  set_log_handler(write_log_line);
  const std::string subject = text("TensorRT.trtexec [Temper {}] # trtexec {}", version(), join(arguments, " "));
  print_line("&&&& RUNNING {}", subject);
  const int status = exit_status_of([&] { run_request(parse_trtexec_flags(arguments)); });
  print_line("&&&& {} {}", status == 0 ? "PASSED" : "FAILED", subject);
  return status;
}

}  // namespace temper::cli
