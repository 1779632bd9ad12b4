// From a problem to its implicit GEMM.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <span>

#include "backends/cuda/kernels/gemm.h"

namespace temper::cuda {
namespace {

using FoundGemm = std::variant<Gemm, std::string>;

// These keep every product that the kernels form of them within an `int`.
constexpr int64_t kLargestWindowValue = 1 << 14;
constexpr int64_t kLongestReach = 1 << 20;
constexpr int64_t kLargestWeightAxis = 1 << 24;

/// `w` is [..., N, K], or a convolution's [N, K...].
FoundGemm start_gemm(const Problem& problem, const View& x, const View& w, int n_axis, const Epilogue& epilogue,
                     bool allow_tf32) {
  const std::optional<Mma> mma = Mma::of(x.dtype, w.dtype, allow_tf32);
  if (!mma) return "it takes f32, f16 or bf16, 8-bit integers or FP8";
  const std::optional<Ints> sizes = static_sizes({w.shape.begin() + n_axis, w.shape.end()});
  if (!sizes) return "N or K is not known when the engine is built";
  if (checked_product(*sizes) == 0) return "the weights are empty";
  if (sizes->front() > kLargestWeightAxis || checked_product(*sizes) / sizes->front() > kLargestWeightAxis)
    return "the weights are too large";

  Gemm gemm{*mma, {x.input, x.offset}, {w.input, w.offset}};
  gemm.columns = static_cast<int>(sizes->front());
  gemm.channels = static_cast<int>(sizes->back());
  gemm.epilogue = &epilogue.program;
  for (const loop::Instruction& instruction : epilogue.program.code)
    if (instruction.kind == loop::Instruction::Kind::kLoad && !problem.constants[instruction.buffer])
      ++gemm.epilogue_activations;
  return gemm;
}

bool are_tiny(std::span<const float> weights) {
  return std::ranges::all_of(weights, [](float weight) { return std::abs(weight) < Mma::kTiny; }) &&
         std::ranges::any_of(weights, [](float weight) { return weight != 0; });
}

void find_weights(const Problem& problem, Gemm& gemm) {
  const GemmOperand& b = gemm.b;
  const std::optional<Tensor>& constant = problem.constants.at(b.input);
  if (!constant || !constant->is_dense() || b.is_batched() || !b.offset.is_constant() || !b.line_stride.is_constant())
    return;
  gemm.weights = static_cast<const std::byte*>(constant->data()) + b.offset.value() * gemm.element_bytes();
  gemm.mma.is_b_scaled = gemm.mma.is_split && are_tiny(constant->elements<float>());
}

/// `view` has at most two batch axes.
void describe_matrix(const View& view, int k, GemmOperand& operand) {
  const int rows = count_of(view.shape) - 2;
  operand.major = view.strides[rows + 1] == 1 || k == 1 ? Major::kK : Major::kMN;
  operand.line_stride = view.strides[operand.major == Major::kK ? rows : rows + 1];
  // A single row may have any stride, so it gets an aligned one.
  if (operand.major == Major::kK && view.shape[rows] == 1) operand.line_stride = round_up(k, 16);
  for (int axis = 0; axis < rows; ++axis)
    operand.batch_strides[2 - rows + axis] = view.shape[axis] == 1 ? Dim(0) : view.strides[axis];
}

FoundGemm gemm_of_matmul(const Problem& problem, const MatMulProblem& matmul, bool allow_tf32) {
  const int batch_axes = count_of(matmul.x.shape) - 2;
  if (batch_axes > 2) return "the batch has more than two strides";
  FoundGemm found = start_gemm(problem, matmul.x, matmul.w, batch_axes, matmul.epilogue, allow_tf32);
  Gemm* gemm = std::get_if<Gemm>(&found);
  if (gemm == nullptr) return found;
  describe_matrix(matmul.x, gemm->channels, gemm->a);
  describe_matrix(matmul.w, gemm->channels, gemm->b);
  find_weights(problem, *gemm);
  gemm->x.input = gemm->x.output = matmul.x.shape[batch_axes];
  std::copy_n(matmul.x.shape.begin(), batch_axes, gemm->batches.end() - batch_axes);
  return found;
}

std::optional<ConvAxis> conv_axis(const ConvProblem& conv, int axis) {
  const std::optional<int64_t> pad = conv.window.pads_before[axis].constant();
  if (!pad) return std::nullopt;
  const int64_t kernel = conv.w.shape[axis + 1].value();
  const int64_t stride = conv.window.strides[axis];
  const int64_t dilation = kernel == 1 ? 1 : conv.window.dilations[axis];
  if (std::max({*pad, -*pad, kernel, stride, dilation}) > kLargestWindowValue || kernel * dilation > kLongestReach)
    return std::nullopt;
  ConvAxis result{conv.x.shape[axis + 1],      conv.output[axis + 1],      static_cast<int>(kernel),
                  static_cast<int>(stride),    static_cast<int>(dilation), static_cast<int>(*pad),
                  conv.window.pads_after[axis]};
  const Interval after = result.pad_after.bounds();
  const bool padding_makes_output =
      conv.is_transposed ? after.min < result.reach() - stride - *pad : after.max >= result.reach() - *pad;
  result.may_be_all_padding = result.input.bounds().min <= 0 && padding_makes_output;
  return result;
}

// Input i and tap t add to place `i * stride + t * dilation` of the uncut result. Place `q * stride + p` therefore
// reads input q - j through the tap at distance `j * stride + p`: for each phase p, a convolution of stride 1 along q.
ConvAxis by_phase(const ConvAxis& transposed) {
  const int stride = transposed.stride;
  const int crop = static_cast<int>(floor_mod(transposed.pad_before, stride));
  ConvAxis axis{transposed.input, ceil_div(transposed.output + crop, stride)};
  axis.dilation = transposed.dilation % stride == 0 ? transposed.dilation / stride : 1;
  axis.kernel = (transposed.reach() - 1) / stride / axis.dilation + 1;
  axis.pad_before = axis.reach() - 1 - (transposed.pad_before - crop) / stride;
  axis.pad_after = axis.output - axis.input + axis.reach() - 1 - axis.pad_before;
  axis.may_be_all_padding = transposed.may_be_all_padding;
  axis.phases = {stride, crop, transposed.output, transposed.kernel, transposed.dilation};
  return axis;
}

/// False if the weights by phase would be too large, or nearly all zeros.
bool split_into_phases(Gemm& gemm) {
  constexpr double kMostWaste = 16;
  const double taps = gemm.taps();
  double phases = 1;
  double phase_taps = 1;
  for (ConvAxis* axis : {&gemm.x, &gemm.y, &gemm.z}) {
    *axis = by_phase(*axis);
    phases *= axis->phases.count;
    phase_taps *= axis->kernel;
  }
  const double longest = std::max(phases * gemm.groups * gemm.columns, phase_taps * gemm.channels);
  if (phases * phase_taps > kMostWaste * taps || longest > kLargestWeightAxis) return false;
  gemm.columns *= gemm.phase_count();
  gemm.is_transposed = true;
  return true;
}

// Where windows start and end at multiples of a few pixels, those are one pixel with more channels. That gives a patch
// embedding, or a filter bank on a waveform, long pixels and short strides.
void merge_pixels(Gemm& gemm) {
  constexpr int kLongStride = 8;
  ConvAxis& x = gemm.x;
  int count = x.dilation == 1 ? std::gcd(std::gcd(x.kernel, x.stride), x.pad_before) : 1;
  const int common = count;
  while (count > 1 && (common % count != 0 || !provably(divisible(x.input, count)))) --count;
  const bool are_patches = count == x.kernel && count == x.stride;
  const bool is_awkward = gemm.channel_bytes() % 16 != 0 || x.stride > kLongStride;
  if (count == 1 || !(are_patches || (is_awkward && count * gemm.channel_bytes() % 16 == 0))) return;
  gemm.channels *= count;
  gemm.a.line_stride *= count;
  x.input = floor_div(x.input, count);
  x.kernel /= count;
  x.stride /= count;
  x.pad_before /= count;
  x.pad_after = floor_div(x.pad_after, count);
}

// Where windows lie one below the other, each band of them is an image.
void split_into_bands(Gemm& gemm) {
  const ConvAxis& y = gemm.y;
  if (gemm.rank != 2 || y.kernel == 1 || y.stride != y.kernel || y.dilation != 1 || y.pad_before != 0 ||
      y.input != y.output * y.kernel)
    return;
  gemm.images *= y.output;
  gemm.y = {y.kernel, 1, y.kernel};
}

FoundGemm gemm_of_conv(const Problem& problem, const ConvProblem& conv, bool allow_tf32) {
  const int rank = conv.window.rank();
  if (rank < 1 || rank > 3) return "it takes one to three spatial axes";
  FoundGemm found = start_gemm(problem, conv.x, conv.w, 0, conv.epilogue, allow_tf32);
  Gemm* gemm = std::get_if<Gemm>(&found);
  if (gemm == nullptr) return found;
  const std::array axes = {&gemm->x, &gemm->y, &gemm->z};
  for (int i = 0; i < rank; ++i) {
    const std::optional<ConvAxis> axis = conv_axis(conv, rank - 1 - i);
    if (!axis) return "the window is too large, or its padding varies";
    *axes[i] = *axis;
  }
  gemm->rank = rank;
  gemm->images = conv.x.shape[0];
  gemm->groups = static_cast<int>(conv.groups);
  gemm->columns /= gemm->groups;
  gemm->a.line_stride = conv.x.is_dense() ? conv.x.shape.back() : conv.x.strides[rank];
  gemm->b.line_stride = gemm->k();
  find_weights(problem, *gemm);
  if (gemm->weights == nullptr) return "the weights are not constant";
  if (conv.is_transposed) {
    if (!split_into_phases(*gemm)) return "the strides or dilations leave too few of its taps in use";
  } else if (gemm->groups == 1) {
    if (conv.x.is_dense()) merge_pixels(*gemm);
    split_into_bands(*gemm);
  }
  return found;
}

}  // namespace

FoundGemm find_gemm(const Problem& problem, bool allow_tf32) {
  if (const auto* matmul = problem.as<MatMulProblem>()) return gemm_of_matmul(problem, *matmul, allow_tf32);
  if (const auto* conv = problem.as<ConvProblem>()) return gemm_of_conv(problem, *conv, allow_tf32);
  return "";
}

}  // namespace temper::cuda
