#include "backends/cuda/kernels/gemm_source.h"

#include "backends/cuda/kernels/ballast.h"

namespace temper::cuda {
namespace {

/// Whether elements of A meet zeros in B that stand for no weight.
bool has_false_zeros(const Gemm& gemm, int chunk) {
  const int64_t own_taps = int64_t{gemm.x.phases.kernel} * gemm.y.phases.kernel * gemm.z.phases.kernel;
  return gemm.merged_groups > 1 || (gemm.groups > 1 && gemm.channels % chunk != 0) ||
         (gemm.is_transposed && int64_t{gemm.taps()} * gemm.phase_count() != own_taps);
}

std::string direct_conv_repair(const Gemm& gemm) {
  std::string taps;
  for (const auto& [axis, name] : {std::pair(&gemm.x, 'X'), {&gemm.y, 'Y'}, {&gemm.z, 'Z'}}) {
    const Phases& own = axis->phases;
    taps += gemm.is_transposed
                ? text(", TransposedTaps<Shape::{}, {}, {}, {}>", name, own.kernel, own.count, own.dilation)
                : text(", OwnTaps<Shape::{}>", name);
  }
  return text("DirectConvRepair<Tile, {}, {}, /*MergedGroups=*/{}{}>", gemm.mma.a, gemm.mma.b, gemm.merged_groups,
              taps);
}

}  // namespace

std::string shape_type(const Gemm& gemm) {
  std::string axes;
  for (const ConvAxis* axis : {&gemm.x, &gemm.y, &gemm.z}) {
    axes += text(",\n    Axis</*Kernel=*/{}, /*Stride=*/{}, /*Dilation=*/{}, /*Pad=*/{}>", axis->kernel, axis->stride,
                 axis->dilation, axis->pad_before);
  }
  return text(
      "GemmShape<Sizes, /*ElementBytes=*/{}, /*Rank=*/{}, /*Groups=*/{}, /*Channels=*/{}, /*Columns=*/{}{},\n"
      "    /*PixelStride=*/{}>",
      gemm.element_bytes(), gemm.rank, gemm.groups, gemm.channels, gemm.columns, axes,
      gemm.rank > 0 ? gemm.a.line_stride.value() : 0);
}

GemmSource::GemmSource(const Gemm& gemm, std::string_view file) : file_(file) {
  for (const auto& [axis, name] : {std::pair(&gemm.x, "width"), {&gemm.y, "height"}, {&gemm.z, "depth"}}) {
    sizes.add_count(name, axis->input);
    sizes.add_count(text("output_{}", name), axis->output);
    if (gemm.is_transposed) sizes.add_count(text("full_{}", name), axis->phases.output);
  }
  sizes.add_count("images", gemm.images);
  sizes.add_count("image_pixels", gemm.z.input * gemm.y.input * gemm.x.input);
  if (gemm.is_transposed) sizes.add_count("full_rows", gemm.rows() * gemm.phase_count());
  define("Shape", shape_type(gemm));
}

void GemmSource::define(std::string_view name, std::string_view type) { add(text("using {} = {};\n", name, type)); }

void GemmSource::define_output(const Gemm& gemm, int run, int chunk) {
  std::string phases;
  for (const ConvAxis* axis : {&gemm.x, &gemm.y, &gemm.z})
    phases += text(", Phases</*Stride=*/{}, /*Crop=*/{}>", axis->phases.count, axis->phases.crop);
  define("Destination", gemm.phase_count() > 1 ? text("PhaseDestination<Tile{}>", phases) : "DenseDestination<Tile>");
  repairs_nans_ = is_float(gemm.mma.a) && has_false_zeros(gemm, chunk);
  define("Repair", repairs_nans_ ? direct_conv_repair(gemm) : "NoRepair");
  define("Output", text("GemmOutput<Epilogue, Destination, /*Run=*/{}, Repair>", run));
}

std::string GemmSource::definitions() const {
  return text("{}#include \"backends/cuda/kernels/device/gemm/{}\"\n\nnamespace kernels {{\n{}}}\n", sizes.definition(),
              file_, parts_);
}

std::string GemmSource::str(const LaunchShape& shape, int blocks, bool takes_ballast) const {
  return text(
      "{}\nnamespace kernels {{\n"
      "static_assert(Kernel::kSharedBytes <= {}, \"the host sizes shared memory\");\n\n"
      "extern \"C\" __global__ void {} KERNEL_NAME(\n"
      "    const __grid_constant__ Kernel::A a, const __grid_constant__ Kernel::B b,\n"
      "    const __grid_constant__ Sizes sizes, const __grid_constant__ Epilogue epilogue,\n"
      "    const UnpackedOperands unpacked) {{\n"
      "  extern __shared__ __align__(1024) char memory[];\n"
      "  Kernel::run(a, b, sizes, Output{{epilogue, sizes, unpacked}}, memory);\n"
      "}}\n"
      "}}\n",
      definitions(), shape.shared_bytes, launch_bounds(shape.block.x, blocks, takes_ballast));
}

}  // namespace temper::cuda
