#include "backends/cuda/kernels/product.h"

#include <algorithm>
#include <optional>

#include "backends/cuda/codegen/epilogue.h"

namespace temper::cuda {
namespace {

using Found = std::variant<Product, std::string>;

// Keep every product of these that the kernels form within an `int`.
constexpr int64_t kLargestWindowValue = 256;
constexpr int64_t kLargestWeightAxis = 1 << 24;

/// A view of bytes as one of pairs along its last axis, if they are aligned. Other views stay as they are.
std::optional<View> in_16_bits(View view) {
  if (dtype_size_bytes(view.dtype) != 1) return view;
  const auto halve = [](Dim& dim) {
    const bool is_even = provably(divisible(dim, 2));
    dim = floor_div(dim, 2);
    return is_even;
  };
  bool is_aligned = view.strides.back() == 1 && halve(view.shape.back()) && halve(view.offset);
  for (size_t axis = 0; axis + 1 < view.shape.size(); ++axis)
    is_aligned &= halve(view.strides[axis]) || view.shape[axis] == 1;
  return is_aligned ? std::optional(view) : std::nullopt;
}

std::optional<std::string> object_to_operands(const Problem& problem, const View& x, const View& w) {
  const bool is_half = (x.dtype == DType::kF16 || x.dtype == DType::kBF16) && w.dtype == x.dtype;
  if (!is_half && !is_byte_integer(x.dtype) && !is_fp8(x.dtype)) return "it takes f16 or bf16, 8-bit integers or FP8";
  const std::optional<Tensor>& constant = problem.constants.at(w.input);
  if (!constant || !constant->is_dense() || !static_sizes(w.shape) || !static_sizes(w.strides) ||
      !w.offset.is_constant()) {
    return "the weights are not constant";
  }
  if (!in_16_bits(x) || !in_16_bits(w) || reinterpret_cast<std::uintptr_t>(constant->data()) % 2 != 0)
    return "its bytes are not in pairs along the summed axis";
  const Ints sizes = *static_sizes(w.shape);
  if (checked_product(sizes) == 0) return "the weights are empty";
  if (sizes[0] > kLargestWeightAxis || checked_product(sizes) / sizes[0] > kLargestWeightAxis) {
    return "the weights are too large";
  }
  return std::nullopt;
}

Product start_product(const Problem& problem, const View& x, const View& w, const Epilogue& epilogue) {
  Product product;
  product.dtype = x.dtype;
  product.weight_dtype = w.dtype;
  product.image_input = x.input;
  product.image_offset = x.offset;
  product.weight_input = w.input;
  product.weights.data = static_cast<const std::uint16_t*>(problem.constants[w.input]->data()) + w.offset.value();
  product.columns = static_cast<int>(w.shape.front().value());
  product.channels = static_cast<int>(w.shape.back().value());
  product.epilogue = &epilogue.program;
  for (const loop::Instruction& instruction : epilogue.program.code)
    if (instruction.kind == loop::Instruction::Kind::kLoad && !problem.constants[instruction.buffer])
      ++product.epilogue_activations;
  return product;
}

Found from_matmul(const Problem& problem, const MatMulProblem& matmul) {
  if (matmul.x.shape.size() != 2) return "it takes no batch of products";
  if (auto objection = object_to_operands(problem, matmul.x, matmul.w)) return *objection;
  const View x = in_16_bits(matmul.x).value();
  const View w = in_16_bits(matmul.w).value();
  if (x.strides[1] != 1 && x.shape[1] != 1) return "the left operand is transposed";
  Product product = start_product(problem, x, w, matmul.epilogue);
  product.pixel_stride = x.shape[0] == 1 ? Dim(round_up(product.channels, 8)) : x.strides[0];
  product.x.input = product.x.output = x.shape[0];
  product.weights.column_stride = w.strides[0].value();
  product.weights.depth_stride = w.strides[1].value();
  return product;
}

std::optional<Sweep> sweep_along(const ConvProblem& conv, int axis) {
  const std::optional<int64_t> pad = conv.window.pads_before[axis].constant();
  if (!pad) return std::nullopt;
  const int64_t kernel = conv.w.shape[axis + 1].value();
  const int64_t stride = conv.window.strides[axis];
  const int64_t dilation = kernel == 1 ? 1 : conv.window.dilations[axis];
  if (*pad < -kLargestWindowValue || std::max({*pad, kernel, stride, dilation}) > kLargestWindowValue) {
    return std::nullopt;
  }
  return Sweep{conv.x.shape[axis + 1],      conv.output[axis + 1],      static_cast<int>(kernel),
               static_cast<int>(stride),    static_cast<int>(dilation), static_cast<int>(*pad),
               conv.window.pads_after[axis]};
}

bool is_cut_into_patches(const Sweep& sweep) {
  return sweep.kernel > 1 && sweep.stride == sweep.kernel && sweep.dilation == 1 && sweep.pad_before == 0 &&
         sweep.input == sweep.output * sweep.kernel;
}

// Where windows lie side by side, a window's row is one pixel with more channels, and a band of windows is an image.
// That gives a patch embedding long pixels and no strides.
void merge_patches(Product& product) {
  if (product.groups > 1) return;
  if (is_cut_into_patches(product.x)) {
    product.channels *= product.x.kernel;
    product.pixel_stride *= product.x.kernel;
    product.x = {product.x.output, product.x.output};
  }
  if (is_cut_into_patches(product.y)) {
    product.images *= product.y.output;
    product.y = {product.y.kernel, 1, product.y.kernel};
  }
}

Found from_conv(const Problem& problem, const ConvProblem& conv) {
  const int rank = conv.window.rank();
  if (conv.is_transposed) return "the convolution is transposed";
  if (rank < 1 || rank > 2) return "it takes one or two spatial axes";
  if (auto objection = object_to_operands(problem, conv.x, conv.w)) return *objection;
  const std::optional<Sweep> y = rank == 2 ? sweep_along(conv, 0) : Sweep{};
  const std::optional<Sweep> x = sweep_along(conv, rank - 1);
  if (!y || !x) return "the window is too large, or its padding varies";
  Product product = start_product(problem, in_16_bits(conv.x).value(), in_16_bits(conv.w).value(), conv.epilogue);
  product.is_convolution = true;
  product.images = conv.x.shape[0];
  product.y = *y;
  product.x = *x;
  product.groups = static_cast<int>(conv.groups);
  product.pixel_stride = conv.groups * product.channels;
  product.weights.column_stride = product.depth();
  product.weights.depth_stride = 1;
  merge_patches(product);
  return product;
}

}  // namespace

int Product::channel_vector() const {
  int vector = 8;
  const auto divides = [&](const Dim& value) { return provably(divisible(value, vector)); };
  while (vector > 1 && !(divides(int64_t{channels} * groups) && divides(pixel_stride) && divides(image_offset))) {
    vector /= 2;
  }
  return vector;
}

std::string Product::byte_types() const {
  const auto name = [](DType type) {
    if (is_fp8(type)) return type == DType::kF8E5M2 ? "e5m2" : "e4m3";
    return type == DType::kI8 ? "s8" : "u8";
  };
  return text("{}.{}", name(dtype), name(weight_dtype));
}

int Product::epilogue_width() const { return EpilogueCode::widest(*epilogue); }

int Product::run_for(int warp_columns) const {
  // On an H200, runs of 16 bytes take 7 to 12% off a wide tile, but add 5% to one that needs registers for a residual.
  if (warp_columns % 128 == 0 && epilogue_width() == 16 && epilogue_activations == 0) return 16;
  return warp_columns % 32 == 0 ? 8 : 4;
}

KernelText Product::start_text(std::string_view file) const {
  KernelText source(file);
  source.set_flag("kIsBf16", dtype == DType::kBF16).set_flag("kIsConvolution", is_convolution);
  if (has_bytes()) source.add(text("#define {}_TYPES \"{}\"\n", is_fp8(dtype) ? "FP8" : "INTEGER", byte_types()));
  if (is_fp8(dtype))
    source.set_flag("kImagesAreE5M2", dtype == DType::kF8E5M2)
        .set_flag("kWeightsAreE5M2", weight_dtype == DType::kF8E5M2);
  source.set("kChannels", channels).set("kColumns", columns);
  source.set("kKernelHeight", y.kernel).set("kKernelWidth", x.kernel);
  source.set("kStrideY", y.stride).set("kStrideX", x.stride);
  source.set("kDilationY", y.dilation).set("kDilationX", x.dilation);
  source.set("kPadTop", y.pad_before).set("kPadLeft", x.pad_before);
  source.sizes.add_count("images", images);
  source.sizes.add_count("height", y.input);
  source.sizes.add_count("width", x.input);
  source.sizes.add_count("image_pixels", y.input * x.input);
  source.sizes.add_count("output_height", y.output);
  source.sizes.add_count("output_width", x.output);
  return source;
}

Found find_product(const Problem& problem) {
  if (const auto* matmul = problem.as<MatMulProblem>()) return from_matmul(problem, *matmul);
  if (const auto* conv = problem.as<ConvProblem>()) return from_conv(problem, *conv);
  return "";
}

}  // namespace temper::cuda
