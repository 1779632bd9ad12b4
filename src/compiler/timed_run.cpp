#include "compiler/timed_run.h"

#include <algorithm>
#include <chrono>

#include "compiler/build.h"
#include "ir/builder.h"
#include "support/tensors.h"

namespace temper {
namespace {

void bind_named_sizes(const TensorInfo& input, const Ints& shape, Bindings& sizes) {
  for (size_t axis = 0; axis < std::min(shape.size(), input.shape.size()); ++axis)
    if (input.shape[axis] < 0) sizes[input.dim_names[axis]] = shape[axis];
}

Ints optimum_of(const std::vector<Range>& shape) {
  Ints sizes;
  for (const Range& range : shape) sizes.push_back(range.opt);
  return sizes;
}

PortTensors dense_ports(const LoadedEngine& engine, const TensorMap& inputs) {
  PortTensors ports(engine);
  ports.set(inputs, {});
  if (ports.any_input_is_on_gpu()) fail(Code::kInvalidArgument, "the inputs to time an engine on must be on the host");
  ports.complete();
  for (Tensor& input : ports.inputs) input = input.dense();
  return ports;
}

Tensor device_twin(Device& device, const Tensor& host) {
  const Memory memory = device.allocate(std::max<int64_t>(host.size_bytes(), 1));
  return Tensor::view(host.dtype(), host.shape(), memory.get(), device.location(), {}, memory);
}

/// The step that `compute` becomes on a tensor of that type, at its best of a few timings.
StepReport time_step(const BuildOptions& options, const TensorType& type, const std::function<Value(Value)>& compute) {
  const Importer import = [&](const ImportOptions&) {
    Builder b;
    b.output("y", compute(b.input("x", type)));
    return Model{b.finish()};
  };
  const LoadedEngine engine = build_engine(import, options);
  TensorMap inputs;
  make_up_inputs(engine, {}, inputs);
  TimedRun run(engine, inputs);
  const auto is_faster = [](const StepReport& a, const StepReport& b) { return a.time_us < b.time_us; };
  std::vector<StepReport> timings;
  for (int timing = 0; timing < 3; ++timing) {
    const std::vector<StepReport> steps = run.time_steps().steps;
    TEMPER_CHECK(!steps.empty());
    timings.push_back(*std::max_element(steps.begin(), steps.end(), is_faster));
  }
  return *std::min_element(timings.begin(), timings.end(), is_faster);
}

}  // namespace

void make_up_inputs(const LoadedEngine& engine, const Profile& sizes, TensorMap& inputs) {
  Bindings named = engine.executables.front()->plan().typical;
  for (const auto& [name, range] : sizes.dims) {
    if (!named.contains(name)) fail(Code::kInvalidArgument, "the engine has no variable dimension {}", quote(name));
    named[name] = range.opt;
  }
  for (const auto& [name, shape] : sizes.shapes) {
    bind_named_sizes(port_named(engine.inputs, name, "input"), optimum_of(shape), named);
  }
  for (const auto& [name, tensor] : inputs)
    bind_named_sizes(port_named(engine.inputs, name, "input"), tensor.shape(), named);

  for (const TensorInfo& input : engine.inputs) {
    if (inputs.contains(input.name)) continue;
    Ints shape = input.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (shape[axis] < 0) shape[axis] = named.try_emplace(input.dim_names[axis], 1).first->second;
    if (sizes.shapes.contains(input.name)) shape = optimum_of(sizes.shapes.at(input.name));
    inputs[input.name] = random_tensor(input.dtype, shape, inputs.size(), is_float(input.dtype) ? -1 : 1, 1);
  }
}

TimedRun::TimedRun(const LoadedEngine& engine, TensorMap inputs)
    : device_(engine.device()),
      given_(std::move(inputs)),
      ports_(dense_ports(engine, given_)),
      session_(engine.executables[ports_.profile]),
      resident_outputs_(ports_.outputs.size()) {}

void TimedRun::make_resident() {
  if (is_resident_) return;
  copies_ = device_.create_stream();
  resident_inputs_.clear();
  for (const Tensor& input : ports_.inputs) resident_inputs_.push_back(device_twin(device_, input));
  upload();
  copies_->synchronize();
  run_resident(true);
  is_resident_ = true;
}

void TimedRun::run_resident(bool wait) {
  session_.run(resident_inputs_, resident_outputs_,
               {.outputs = RunSettings::Outputs::kOnDevice, .wait = wait, .ignores_faults = true});
}

void TimedRun::upload() {
  for (size_t index = 0; index < resident_inputs_.size(); ++index)
    if (const Tensor& input = ports_.inputs[index]; input.size_bytes() > 0)
      copies_->upload(resident_inputs_[index].data(), input.data(), input.size_bytes());
}

std::vector<double> TimedRun::time_enqueues_ms(int count) {
  make_resident();
  for (int settling = 0; settling < 2; ++settling) run_resident(true);
  std::vector<double> times;
  for (int sample = 0; sample < count; ++sample) {
    const auto start = std::chrono::steady_clock::now();
    run_resident(false);
    times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  run_resident(true);
  return times;
}

std::vector<double> TimedRun::time_uploads_ms(int count) {
  make_resident();
  return copies_->time_each_ms(count, [&] { upload(); });
}

std::vector<double> TimedRun::time_downloads_ms(int count) {
  make_resident();
  std::vector<std::pair<Tensor, Tensor>> copies;
  for (const std::optional<Tensor>& output : resident_outputs_)
    if (output && output->size_bytes() > 0)
      copies.emplace_back(Tensor::empty(output->dtype(), output->shape()), *output);
  return copies_->time_each_ms(count, [&] {
    for (const auto& [to, from] : copies) copies_->download(to.data(), from.data(), from.size_bytes());
  });
}

Peaks probe_peaks(const std::string& device, Precision precision, const BuildOptions& options) {
  const bool on_cpu = device == "cpu";
  const BuildOptions probe{.device = device,
                           .threads = options.threads,
                           .precision = precision,
                           .time_budget_seconds = 1,
                           .use_timing_cache = options.use_timing_cache,
                           .timing_cache = options.timing_cache,
                           .timing_cache_content = options.timing_cache_content};
  const DType dtype = precision == Precision::kFP16   ? DType::kF16
                      : precision == Precision::kBF16 ? DType::kBF16
                                                      : DType::kF32;
  const int64_t side = on_cpu ? 1024 : 4096;
  const auto gemm = [&](Value x) {
    return x.builder().matmul(x, x.builder().constant(random_tensor(dtype, {side, side}, 0)));
  };
  const auto negate = [](Value x) { return -x; };
  const StepReport arithmetic = time_step(probe, {dtype, {side, side}}, gemm);
  const StepReport traffic = time_step(probe, {dtype, {side, side}}, negate);
  return {.flops_per_us = static_cast<double>(arithmetic.flops) / arithmetic.time_us,
          .bytes_per_us = static_cast<double>(traffic.traffic_bytes) / traffic.time_us,
          .empty_step_us = time_step(probe, {dtype, {1}}, negate).time_us};
}

}  // namespace temper
