// Every scalar operation and conversion, element by element against the reference, on the values where they go wrong.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backends/cuda/loop/loop_tactic.h"
#include "cuda/test_gpu.h"
#include "loop/program_writer.h"
#include "plan/code_store.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

using enum DType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Application {
  Map map;
  std::vector<int> operands;  // Inputs.
  DType result;
};

// One kernel, with an output for each application. The inputs are vectors of one length.
Tensors run_all(const Tensors& inputs, const std::vector<Application>& applications) {
  const int64_t count = inputs[0].element_count();
  const Dim i = Dim::index("i", count);
  loop::Program frame{.parallel = {{i, count}}};
  for (const Tensor& input : inputs) frame.inputs.push_back({input.dtype(), count});
  for (const Application& application : applications) frame.outputs.push_back({application.result, count});
  loop::ProgramWriter writer(frame);
  for (int output = 0; output < count_of(applications); ++output) {
    const auto& [map, operands, result] = applications[output];
    std::vector<loop::Register> values;
    for (const int input : operands) values.push_back(writer.load(input, i, {}));
    writer.store(output, i, map.op == ScalarOp::kCast ? writer.cast(values[0], result) : writer.map(map.op, values),
                 false);
  }

  CodeStore code;
  const cuda::Gpu& gpu = *test_gpu();
  const auto kernel = cuda::compile_loop(gpu, {}, writer.finish(), {}, code);
  std::vector<Memory> memory;
  std::vector<void*> from;
  std::vector<void*> to;
  for (const Tensor& input : inputs)
    from.push_back(memory.emplace_back(gpu.upload(input.data(), input.size_bytes())).get());
  for (int output = 0; output < count_of(applications); ++output)
    to.push_back(memory.emplace_back(gpu.allocate(8 * count)).get());
  const auto stream = test_device()->create_stream();
  stream->run(std::array{Call{kernel->bind({}).get(), {from, to}}});
  Tensors outputs;
  for (const Application& application : applications) {
    const Tensor output = Tensor::empty(application.result, {count});
    stream->download(output.data(), to[outputs.size()], output.size_bytes());
    outputs.push_back(output);
  }
  return outputs;
}

struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

bool agree(const Tensor& actual, const Tensor& expected, int64_t i, Tolerance tolerance) {
  const DType dtype = actual.dtype();
  if (!is_float(dtype)) return load_as_int(dtype, actual.data(), i) == load_as_int(dtype, expected.data(), i);
  const double a = load_as_double(dtype, actual.data(), i);
  const double e = load_as_double(dtype, expected.data(), i);
  return a == e || (std::isnan(a) && std::isnan(e)) ||
         (std::isfinite(e) && std::abs(a - e) <= tolerance.relative * std::abs(e) + tolerance.absolute);
}

void expect_all_agree(const Tensors& inputs, const std::vector<Application>& applications, Tolerance tolerance = {}) {
  const Tensors outputs = run_all(inputs, applications);
  for (int output = 0; output < count_of(outputs); ++output) {
    const auto& [map, operands, result] = applications[output];
    const Tensors arguments = permute(inputs, operands);
    Bindings none;
    const Tensor expected = evaluate_op(map, arguments, {type_of(outputs[output])}, none)[0];
    for (int64_t i = 0; i < expected.element_count(); ++i) {
      if (agree(outputs[output], expected, i, tolerance)) continue;
      ADD_FAILURE() << text("{} of {} {} and {} to {} is {}, not {}", info(map.op).name, arguments[0].dtype(),
                            to_doubles(arguments[0])[i], to_doubles(arguments.back())[i], result,
                            to_doubles(outputs[output])[i], to_doubles(expected)[i]);
      break;
    }
  }
}

Tensor edge_values(DType dtype) {
  if (is_float(dtype)) {
    return tensor_of_doubles(
        dtype, {17},
        {0, -0.0, 1, -1, 0.5, -0.5, 2.5, -3.5, 1e-6, 0.3, 7, -4.25, 80, -200, kInfinity, -kInfinity, kNan});
  }
  const auto highest = static_cast<int64_t>(~std::uint64_t{0} >> (65 - bit_width(dtype)));
  return tensor_of_ints(
      dtype, {13}, {0, 1, -1, 2, -2, 3, 7, -7, bit_width(dtype), bit_width(dtype) - 1, 100, highest, -highest - 1});
}

// Every pair of them, as two vectors.
Tensors all_pairs(const Tensor& values) {
  const int64_t count = values.element_count();
  const int64_t element_bytes = dtype_size_bytes(values.dtype());
  Tensors pairs;
  for (const int64_t period : {int64_t{1}, count}) {
    auto* to = static_cast<char*>(pairs.emplace_back(Tensor::empty(values.dtype(), {count * count})).data());
    for (int64_t i = 0; i < count * count; ++i) {
      std::copy_n(static_cast<char*>(values.data()) + i / period % count * element_bytes, element_bytes,
                  to + i * element_bytes);
    }
  }
  return pairs;
}

bool accepts(OperandClass operands, DType dtype) {
  if (operands == OperandClass::kAny) return true;
  if (operands == OperandClass::kNumber) return dtype != kBool;
  if (operands == OperandClass::kFloat) return is_float(dtype);
  return is_integer(dtype) || (operands == OperandClass::kBits && dtype == kBool);
}

class ScalarOps : public ::testing::TestWithParam<DType> {};

TEST_P(ScalarOps, FollowTheirDefinitionsAtTheEdges) {
  const DType dtype = GetParam();
  std::vector<Application> applications;
  for (const ScalarOpInfo& op : all_scalar_ops()) {
    if (op.op >= ScalarOp::kSelect || !accepts(op.operands, dtype)) continue;
    applications.push_back(
        {{op.op}, op.arity == 1 ? std::vector{0} : std::vector{0, 1}, is_comparison(op.op) ? kBool : dtype});
  }
  expect_all_agree(all_pairs(edge_values(dtype)), applications, {dtype == kF64 ? 1e-13 : 5e-6, 1e-44});
}

INSTANTIATE_TEST_SUITE_P(Types, ScalarOps, ::testing::Values(kF32, kF64, kI8, kU16, kI32, kI64, kU64, kBool),
                         [](const auto& type) { return std::string(dtype_name(type.param)); });

// All the bit patterns of a type of 16 bits or fewer, repeated.
Tensor every_value(DType dtype, int64_t count) {
  Ints codes(count);
  for (int64_t i = 0; i < count; ++i) codes[i] = i % (1 << bit_width(dtype));
  const Tensor bits = tensor_of_ints(dtype_size_bytes(dtype) == 1 ? kU8 : kU16, {count}, codes);
  return Tensor::copy_of(dtype, {count}, bits.data());
}

TEST(Conversions, WidenEveryValueOfTheNarrowTypes) {
  Tensors inputs;
  std::vector<Application> applications;
  for (const DType dtype : all_dtypes()) {
    if (bit_width(dtype) > 16 || dtype == kBool) continue;
    applications.push_back({{ScalarOp::kCast, kF32}, {count_of(inputs)}, kF32});
    inputs.push_back(every_value(dtype, 1 << 16));
  }
  expect_all_agree(inputs, applications);
}

TEST(Conversions, RoundToNearestEvenAndSaturate) {
  // Every 16-bit float holds the ties of the narrower types. Scaled ones are ties of f16, or a hair beside one.
  std::vector<double> values = {1e10, -1e10, 1e30, -1e30, 0x1p63, 0x1p64, 65519.99, 65520, 0x1p-127, 0x1.8p-127, 1e-42};
  for (const double value : to_doubles(every_value(kF16, 1 << 16))) {
    if (encode_float(kF16, value) % 16 != 0) continue;
    for (const double scale : {1.0, 1 + 0x1p-11, 1 + 0x1p-11 + 0x1p-20, 1 + 0x1p-8}) values.push_back(value * scale);
  }
  values.resize(round_up(count_of(values), 8));
  for (const DType from : {kF32, kF64, kI64}) {
    std::vector<Application> applications;
    for (const DType to : all_dtypes()) applications.push_back({{ScalarOp::kCast, to}, {0}, to});
    expect_all_agree({tensor_of_doubles(from, {count_of(values)}, values)}, applications);
  }
}

TEST(Conversions, SaturateWholeVectorsToBytes) {
  const std::vector<double> values = {0,   -0.0, 0x1p-10, 0x3p-10, 0.5, 1.5,  -0.7, 17,   19,        254.5,      255.5,
                                      432, -432, 448,     464,     465, -1e9, 3e9,  kNan, kInfinity, -kInfinity, 0.3};
  constexpr int kCount = 4096;
  std::vector<double> repeated;
  for (int i = 0; i < kCount; ++i) repeated.push_back(values[i % values.size()]);
  for (const DType dtype : {kF8E4M3FN, kU8}) {
    expect_schedules_correct(text("x: f32[{}]; return quantize(x, 1, {}[]{{0}})", kCount, dtype),
                             {.inputs = Tensors{tensor_of_doubles(kF32, {kCount}, repeated)}, .tolerance = 0});
  }
}

TEST(QuickForms, AreWithinOneStepOfTheHalfPrecisionResult) {
  using enum ScalarOp;
  std::vector<double> values = to_doubles(every_value(kF16, 1 << 16));
  std::replace(values.begin(), values.end(), -kInfinity, 0.0);  // Where GELU's formula is undefined, and its limit 0.
  const Tensors inputs = {tensor_of_doubles(kF16, {1 << 16}, values), random_tensor(kF16, {1 << 16}, 1, -9, 9)};
  expect_all_agree(inputs,
                   {{{kExp}, {0}, kF16},
                    {{kSigmoid}, {0}, kF16},
                    {{kGelu}, {0}, kF16},
                    {{kGeluTanh}, {0}, kF16},
                    {{kDiv}, {0, 1}, kF16}},
                   {0x1p-10, 1e-6});
}

}  // namespace
}  // namespace temper::testing
