#include "backends/cuda/kernels/gemm_tactic.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/codegen/epilogue.h"
#include "backends/cuda/kernels/ballast.h"
#include "loop/row_mask.h"
#include "support/hash.h"

namespace temper::cuda {
namespace {

using Kind = loop::Instruction::Kind;

bool reads(const loop::Program& program, int input) {
  return std::any_of(program.code.begin(), program.code.end(), [&](const loop::Instruction& instruction) {
    return instruction.kind == Kind::kLoad && instruction.buffer == input;
  });
}

class GemmKernel final : public Kernel {
 public:
  GemmKernel(const Gpu& gpu, const Problem& problem, const Gemm& gemm, GemmKernelSpec spec, CodeCache& code,
             SharedWeights* shared)
      : gpu_(gpu),
        gemm_(gemm),
        spec_(std::move(spec)),
        epilogue_(problem, *gemm.epilogue, spec_.epilogue_width,
                  {.is_intermediate = spec_.is_intermediate,
                   .skips_rows = spec_.skips_rows,
                   .returns_result = spec_.is_measured,
                   .is_gated = gemm.is_gated}),
        function_(
            gpu,
            {problem.name,
             epilogue_.definition() + spec_.source.str(spec_.shape, spec_.blocks_per_processor, spec_.takes_ballast),
             spec_.tma.has_value()},
            code) {
    if (is_packed()) weights_ = upload_weights(gpu, std::exchange(spec_.weights, {}), shared);
  }

  bool reads_input(int input) const override {
    const Gemm& other = spec_.addend ? *spec_.addend : gemm_;
    return !is_packed() || spec_.source.repairs_nans() || (input != gemm_.b.input && input != other.b.input) ||
           input == gemm_.a.input || input == other.a.input || reads(*gemm_.epilogue, input);
  }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<Bound>(*this, bindings);
  }

 private:
  bool is_packed() const { return gemm_.weights != nullptr; }

  class Bound final : public Launch {
   public:
    Bound(const GemmKernel& kernel, const Bindings& bindings)
        : kernel_(kernel),
          bindings_(bindings),
          sizes_(kernel.spec_.source.sizes.bind(bindings)),
          shape_(kernel.spec_.shape),
          epilogue_(kernel.epilogue_.bind(bindings)) {
      shape_.grid.x = kernel.spec_.blocks.evaluate(bindings);
      if (kernel.spec_.takes_ballast) shape_ = with_ballast(kernel.gpu_, kernel.function_, shape_);
    }

    void run(const Arguments& arguments, Stream& stream) override {
      const Gemm& gemm = kernel_.gemm_;
      const std::optional<TmaBox>& tma = kernel_.spec_.tma;
      KernelArguments values;
      const auto map_of = [&](const Gemm& one, const TmaBox& box) {
        return map_a(kernel_.gpu_.driver(), one, box, address_of(one.a, arguments), bindings_);
      };
      if (const std::optional<Gemm>& addend = kernel_.spec_.addend) {
        values.add(std::array{map_of(gemm, tma.value()), map_of(*addend, tma.value())});
      } else if (tma) {
        values.add(map_of(gemm, *tma));
      } else {
        values.add(address_of(gemm.a, arguments));
      }
      if (kernel_.is_packed()) {
        values.add(kernel_.weights_.get());
      } else {
        values.add(map_b(kernel_.gpu_.driver(), gemm, tma.value(), address_of(gemm.b, arguments), bindings_));
      }
      add_sizes(values, sizes_);
      epilogue_.add_to(values, arguments);
      const bool repairs = kernel_.spec_.source.repairs_nans();
      values.add(std::array{address_of(gemm.a, arguments), repairs ? address_of(gemm.b, arguments) : nullptr});
      kernel_.function_.launch(stream, shape_, values);
    }

   private:
    void* address_of(const GemmOperand& operand, const Arguments& arguments) const {
      return static_cast<char*>(arguments.inputs[operand.input]) +
             operand.offset.evaluate(bindings_) * kernel_.gemm_.element_bytes();
    }

    const GemmKernel& kernel_;
    Bindings bindings_;
    Ints sizes_;
    LaunchShape shape_;
    BoundOperands epilogue_;
  };

  const Gpu& gpu_;
  Gemm gemm_;
  GemmKernelSpec spec_;
  EpilogueCode epilogue_;
  Function function_;
  Memory weights_;
};

}  // namespace

double count_operations(const loop::Program& program) {
  double count = 1;
  for (const loop::Instruction& instruction : program.code) {
    if (is_check(instruction)) continue;
    if (instruction.kind == Kind::kLoad) count += 1;
    if (instruction.kind == Kind::kMap) count += info(instruction.op).operands == OperandClass::kFloat ? 10 : 1;
  }
  return count;
}

Memory upload_weights(const Gpu& gpu, const PackedWeights& weights, SharedWeights* shared) {
  const size_t size_bytes = weights.size();
  const auto copy = [&] { return gpu.upload(weights.data(), static_cast<int64_t>(size_bytes)); };
  if (shared == nullptr) return copy();
  return shared->get(text("packed {} {}", size_bytes, hash_bytes(weights.data(), size_bytes)), copy);
}

std::unique_ptr<Kernel> make_gemm_kernel(const Gpu& gpu, const Problem& problem, const Gemm& gemm, GemmKernelSpec spec,
                                         CodeCache& code, SharedWeights* shared) {
  return std::make_unique<GemmKernel>(gpu, problem, gemm, std::move(spec), code, shared);
}

GemmWorkload GemmWorkload::with_merged_groups(int count) const {
  GemmWorkload merged = *this;
  merged.gemm = gemm.with_merged_groups(count);
  merged.epilogue_width = merged.gemm.epilogue_width();
  return merged;
}

std::variant<GemmWorkload, std::string> find_workload(const GpuInfo& gpu, const Problem& problem,
                                                      const TacticContext& context) {
  auto found = find_gemm(problem, context.allow_tf32);
  if (auto* reason = std::get_if<std::string>(&found)) return std::move(*reason);
  Gemm& gemm = std::get<Gemm>(found);
  const auto typical = [&](const Dim& size) { return size.evaluate(context.typical); };
  const int64_t pixels = typical(gemm.input_pixels());
  const int64_t rows = typical(gemm.batch_count() * gemm.rows() * gemm.phase_count());
  if (pixels <= 0 || rows <= 0) return "the input is empty";
  // Some kernels count the padding, or each vector of channels, as well.
  if (std::max(pixels, rows) > kLargestCount / 4) return "there are too many rows";
  const bool is_plain = gemm.rank == 0 && gemm.weights != nullptr && gemm.a.major == Major::kK;
  const std::optional<loop::RowMask> mask = is_plain ? loop::find_row_mask(*gemm.epilogue) : std::nullopt;
  if (mask && !problem.constants[mask->input]) --gemm.epilogue_activations;
  return GemmWorkload{gpu,
                      gemm,
                      typical(gemm.batch_count()),
                      typical(gemm.images * gemm.z.output),
                      typical(gemm.y.output),
                      typical(gemm.x.output),
                      gemm.epilogue_width(),
                      static_cast<double>(typical(problem.traffic_bytes())),
                      count_operations(*gemm.epilogue),
                      mask.has_value()};
}

std::optional<std::string> object_to_tensor_cores(const Gemm& gemm, int shortest_split_k) {
  constexpr int kMostGroups = 1 << 16;
  constexpr int kLongestDepthwiseLine = 512;
  if (gemm.groups > kMostGroups) return "there are too many groups";
  if (gemm.mma.is_split && gemm.k() / gemm.merged_groups < shortest_split_k)
    return "at so short a K, FMA is more accurate";
  // On an H200, merged groups take 1.4 to 1.7 times as long as `depthwise_conv` for kernels of 7x7 and 31x31.
  const bool is_depthwise =
      gemm.merged_groups * gemm.groups > 1 && gemm.channels == gemm.merged_groups && gemm.columns == gemm.merged_groups;
  if (is_depthwise && gemm.x.kernel <= kLongestDepthwiseLine && gemm.element_bytes() > 1)
    return "the convolution is depthwise";
  return std::nullopt;
}

}  // namespace temper::cuda
