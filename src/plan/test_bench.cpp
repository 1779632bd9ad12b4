#include "plan/test_bench.h"

#include <algorithm>
#include <array>

#include "loop/region.h"
#include "loop/row_mask.h"
#include "support/tensors.h"

namespace temper {
namespace {

constexpr int64_t kGuardBytes = 1024;
constexpr char kGuardValue = 0x5a;

// These are primes, so that neither the repeats of an input nor the samples of an output line up with a kernel's tiles.
constexpr int64_t kPatternElements = 65'521;
constexpr int64_t kStretchElements = 2'039;
constexpr int64_t kStretchCount = 13;

/// The first element and the length of each stretch that is sampled. The two ends are among them.
std::vector<std::pair<int64_t, int64_t>> stretches(int64_t count) {
  if (count <= kStretchCount * kStretchElements) return {{0, count}};
  std::vector<std::pair<int64_t, int64_t>> result;
  for (int64_t i = 0; i < kStretchCount; ++i)
    result.emplace_back((count - kStretchElements) * i / (kStretchCount - 1), kStretchElements);
  return result;
}

/// If that input is only a mask of an attention, the value with which it leaves a score alone.
std::optional<double> neutral_mask_value(const Problem& problem, int input) {
  const auto* attention = problem.as<AttentionProblem>();
  if (attention == nullptr || input == attention->q.input || input == attention->k.input || input == attention->v.input)
    return std::nullopt;
  return attention->keep && input == attention->keep->input ? 1 : 0;
}

/// If that input is the row mask of a GEMM, one padded sequence.
std::optional<Tensor> typical_row_mask(const Problem& problem, int input) {
  if (problem.inputs[input].dtype != DType::kBool || problem.epilogue() == nullptr) return std::nullopt;
  const std::optional<loop::RowMask> mask = loop::find_row_mask(problem.epilogue()->program);
  if (!mask || mask->input != input) return std::nullopt;
  std::vector<double> is_needed(loop::kTypicalSequence, 0);
  std::fill_n(is_needed.begin(), loop::kTypicalNeededRows, 1);
  return tensor_of_doubles(DType::kBool, {loop::kTypicalSequence}, is_needed);
}

}  // namespace

TestBench::TestBench(Device& device, Stream& stream, const Problem& problem, const Bindings& sizes)
    : device_(&device), stream_(&stream), problem_(&problem), sizes_(&sizes) {
  for (int i = 0; i < count_of(problem.inputs); ++i) input_addresses_.push_back(prepare_input(i, sizes));
  const std::optional<loop::Program> program =
      is_region(problem) ? parts_of(problem).back().problem.program : problem.program;
  for (size_t i = 0; i < problem.outputs.size(); ++i) {
    // An output that goes into a concatenation spans more than it holds.
    const bool has_span = program && i < program->outputs.size();
    const Dim span = has_span ? program->outputs[i].span_elements : element_count(problem.outputs[i].shape);
    outputs_.push_back(allocate_guarded(checked_mul(span.evaluate(sizes), dtype_size_bytes(problem.outputs[i].dtype))));
    output_addresses_.push_back(outputs_.back().data);
  }
}

void* TestBench::prepare_input(int index, const Bindings& sizes) {
  const std::optional<Tensor>& constant = problem_->constants[index];
  if (constant && device_->location().is_host()) return constant->data();
  const TensorType& type = problem_->inputs[index];
  const int64_t total_bytes = size_bytes(type).evaluate(sizes);
  char* const data = static_cast<char*>(input_memory_.emplace_back(device_->allocate(total_bytes)).get());
  if (total_bytes == 0) return data;

  const int64_t count = std::min(element_count(type.shape).evaluate(sizes), kPatternElements);
  const bool is_real = is_float(type.dtype);
  const auto fill = [&](const Tensor& pattern, int64_t size_bytes) {
    stream_->upload(data, pattern.data(), std::min(pattern.size_bytes(), size_bytes));
    for (int64_t filled = pattern.size_bytes(); filled < size_bytes; filled *= 2)
      stream_->copy(data + filled, data, std::min(filled, size_bytes - filled));
  };
  const std::optional<Tensor> given = constant ? constant : typical_row_mask(*problem_, index);
  fill(given ? *given : random_tensor(type.dtype, {count}, index, is_real ? -1 : 0, is_real ? 1 : 9), total_bytes);
  // A real mask is uniform over most of its tiles, which a kernel may be quicker for.
  if (const std::optional<double> neutral = neutral_mask_value(*problem_, index); neutral && !constant && count >= 8) {
    const int64_t element_bytes = dtype_size_bytes(type.dtype);
    fill(tensor_of_doubles(type.dtype, {1}, {*neutral}), total_bytes / element_bytes / 8 * 7 * element_bytes);
  }
  return data;
}

TestBench::Guarded TestBench::allocate_guarded(int64_t size_bytes) {
  TEMPER_CHECK(size_bytes >= 0);
  Memory memory = device_->allocate(checked_add(size_bytes, 2 * kGuardBytes));
  char* const data = static_cast<char*>(memory.get()) + kGuardBytes;
  return {std::move(memory), data, size_bytes};
}

void TestBench::set_guards(const Guarded& buffer) {
  const std::string guard(kGuardBytes, kGuardValue);
  for (char* const place : {buffer.data - kGuardBytes, buffer.data + buffer.size_bytes})
    stream_->upload(place, guard.data(), kGuardBytes);
}

void TestBench::check_guards(const Guarded& buffer, std::string_view what) {
  std::array<char, kGuardBytes> guard{};
  for (const char* const place : {buffer.data - kGuardBytes, buffer.data + buffer.size_bytes}) {
    stream_->download(guard.data(), place, kGuardBytes);
    if (std::count(guard.begin(), guard.end(), kGuardValue) != kGuardBytes)
      fail(Code::kDevice, "it wrote outside its {}", what);
  }
}

Tensor TestBench::sample(const Guarded& buffer, DType dtype) {
  const int64_t element_bytes = dtype_size_bytes(dtype);
  const auto parts = stretches(buffer.size_bytes / element_bytes);
  Tensor result = Tensor::empty(dtype, {std::ssize(parts), parts[0].second});
  char* next = static_cast<char*>(result.data());
  for (const auto& [first, count] : parts) {
    if (count > 0) stream_->download(next, buffer.data + first * element_bytes, count * element_bytes);
    next += count * element_bytes;
  }
  return result;
}

Outcome TestBench::run(const Kernel& kernel) {
  stream_->synchronize();
  launch_ = kernel.bind(*sizes_);
  workspace_ = allocate_guarded(launch_->workspace_bytes());
  set_guards(workspace_);
  arguments_ = input_addresses_;
  for (int i = 0; i < count_of(arguments_); ++i)
    if (!kernel.reads_input(i)) arguments_[i] = nullptr;

  // All one bits make a NaN, so an element that the kernel fails to write cannot pass for the previous kernel's result.
  const std::string poison(kStretchCount * kStretchElements * sizeof(double), '\xff');
  for (size_t i = 0; i < outputs_.size(); ++i) {
    set_guards(outputs_[i]);
    const int64_t element_bytes = dtype_size_bytes(problem_->outputs[i].dtype);
    for (const auto& [first, count] : stretches(outputs_[i].size_bytes / element_bytes))
      if (count > 0) stream_->upload(outputs_[i].data + first * element_bytes, poison.data(), count * element_bytes);
  }

  stream_->run(std::array{call()});
  Outcome outcome;
  check_guards(workspace_, "workspace");
  for (size_t i = 0; i < outputs_.size(); ++i) {
    check_guards(outputs_[i], "output");
    outcome.samples.push_back(sample(outputs_[i], problem_->outputs[i].dtype));
  }
  return outcome;
}

double TestBench::time() { return stream_->time_us(std::array{call()}); }

double disagreement(const Outcome& outcome, const Outcome& reference) {
  double worst = 0;
  for (size_t i = 0; i < outcome.samples.size(); ++i)
    worst = std::max(worst, relative_error(outcome.samples[i], reference.samples[i]));
  return worst;
}

double tolerance_for(const Problem& problem, bool allow_tf32) {
  double tolerance = allow_tf32 ? 5e-3 : 1e-4;
  if (const auto* matmul = problem.as<QuantizedMatMulProblem>(); matmul != nullptr && matmul->may_quantize_activations)
    tolerance = 3e-2;
  for (const ValueInfo& value : problem.body->values) {
    const DType dtype = value.type.dtype;
    // A quantised result moves by a whole step where rounding tips the other way.
    if (dtype == DType::kF16 || dtype == DType::kI8 || dtype == DType::kU8) tolerance = std::max(tolerance, 5e-3);
    if (is_narrow_float(dtype) && dtype != DType::kF16) tolerance = std::max(tolerance, 3e-2);
  }
  return tolerance;
}

}  // namespace temper
