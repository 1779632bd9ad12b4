#include "backends/cuda/kernels/product_tactic.h"

#include <algorithm>

#include "backends/cuda/codegen/epilogue.h"
#include "support/hash.h"

namespace temper::cuda {
namespace {

using Kind = loop::Instruction::Kind;

bool reads(const loop::Program& program, int input) {
  return std::any_of(program.code.begin(), program.code.end(), [&](const loop::Instruction& instruction) {
    return instruction.kind == Kind::kLoad && instruction.buffer == input;
  });
}

double count_operations(const loop::Program& program) {
  double count = 1;
  for (const loop::Instruction& instruction : program.code) {
    if (instruction.kind == Kind::kLoad) count += 1;
    if (instruction.kind == Kind::kMap) count += info(instruction.op).operands == OperandClass::kFloat ? 10 : 1;
  }
  return count;
}

Memory upload(const Gpu& gpu, const PackedWeights& weights, SharedWeights* shared) {
  const size_t size_bytes = weights.size() * sizeof(weights[0]);
  const auto copy = [&] { return gpu.upload(weights.data(), static_cast<int64_t>(size_bytes)); };
  if (shared == nullptr) return copy();
  return shared->get(text("packed {} {}", size_bytes, hash_bytes(weights.data(), size_bytes)), copy);
}

class ProductKernel final : public Kernel {
 public:
  ProductKernel(const Gpu& gpu, const Problem& problem, const Product& product, Recipe recipe, CodeCache& code,
                SharedWeights* shared)
      : gpu_(gpu),
        product_(product),
        recipe_(std::move(recipe)),
        epilogue_(problem, *product.epilogue, recipe_.epilogue_width),
        function_(gpu, {problem.name, epilogue_.definition() + recipe_.source.str(), recipe_.map_images != nullptr},
                  code),
        weights_(upload(gpu, recipe_.weights, shared)) {
    recipe_.weights = PackedWeights();
  }

  bool reads_input(int input) const override {
    return input != product_.weight_input || input == product_.image_input || reads(*product_.epilogue, input);
  }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<Bound>(*this, bindings);
  }

 private:
  class Bound final : public Launch {
   public:
    Bound(const ProductKernel& kernel, const Bindings& bindings)
        : kernel_(kernel),
          bindings_(bindings),
          sizes_(kernel.recipe_.source.sizes.bind(bindings)),
          shape_(kernel.recipe_.shape),
          epilogue_(kernel.epilogue_.bind(bindings)),
          image_offset_(kernel.product_.image_offset.evaluate(bindings)) {
      shape_.grid.x = kernel.recipe_.blocks.evaluate(bindings);
    }

    void run(const Arguments& arguments, Stream& stream) override {
      void* images = static_cast<std::uint16_t*>(arguments.inputs[kernel_.product_.image_input]) + image_offset_;
      KernelArguments values;
      if (kernel_.recipe_.map_images) {
        const CUtensorMap map = kernel_.recipe_.map_images(kernel_.gpu_.driver(), images, bindings_);
        values.add(map);
      } else {
        values.add(images);
      }
      values.add(kernel_.weights_.get());
      add_sizes(values, sizes_);
      epilogue_.add_to(values, arguments);
      kernel_.function_.launch(stream, shape_, values);
    }

   private:
    const ProductKernel& kernel_;
    Bindings bindings_;
    Ints sizes_;
    LaunchShape shape_;
    BoundOperands epilogue_;
    int64_t image_offset_;
  };

  const Gpu& gpu_;
  Product product_;
  Recipe recipe_;
  EpilogueCode epilogue_;
  Function function_;
  Memory weights_;
};

}  // namespace

std::unique_ptr<Kernel> make_product_kernel(const Gpu& gpu, const Problem& problem, const Product& product,
                                            Recipe recipe, CodeCache& code, SharedWeights* shared) {
  return std::make_unique<ProductKernel>(gpu, problem, product, std::move(recipe), code, shared);
}

std::variant<Task, std::string> find_task(const GpuInfo& gpu, const Problem& problem, const Bindings& typical) {
  auto found = find_product(problem);
  if (auto* reason = std::get_if<std::string>(&found)) return std::move(*reason);
  const Product& product = std::get<Product>(found);
  if (gpu.architecture < 80) return "it needs compute capability 8.0";
  const int64_t pixels = (product.images * product.y.input * product.x.input).evaluate(typical);
  const int64_t rows = product.rows().evaluate(typical);
  if (pixels == 0 || rows == 0) return "the input is empty";
  // Some kernels count the padding, or each vector of channels, as well.
  if (std::max(pixels, rows) > kLargestCount / 4) return "there are too many rows";
  return Task{gpu,
              product,
              product.images.evaluate(typical),
              product.y.output.evaluate(typical),
              product.x.output.evaluate(typical),
              product.epilogue_width(),
              static_cast<double>(problem.traffic_bytes().evaluate(typical)),
              count_operations(*product.epilogue)};
}

}  // namespace temper::cuda
