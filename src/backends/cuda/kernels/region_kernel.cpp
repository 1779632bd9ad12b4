#include <algorithm>
#include <set>

#include "backends/cuda/codegen/body.h"
#include "backends/cuda/kernels/ballast.h"
#include "backends/cuda/kernels/gemm_tactic.h"
#include "backends/cuda/kernels/region_tactics.h"
#include "loop/epilogue_reader.h"

namespace temper::cuda {
namespace {

class RegionKernel final : public Kernel {
 public:
  RegionKernel(const Gpu& gpu, const Problem& region, RegionKernelSpec spec, CodeCache& code, SharedWeights* shared)
      : gpu_(gpu),
        parts_(spec.parts.empty() ? parts_of(region) : std::move(spec.parts)),
        spec_(std::move(spec)),
        function_(gpu, {region.name, define_epilogues() + spec_.source.text + entry_point(), spec_.uses_wgmma}, code),
        weights_(upload_weights(gpu, std::exchange(spec_.weights, {}), shared)) {}

  bool reads_input(int input) const override { return read_.contains(input); }

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<Bound>(*this, bindings);
  }

 private:
  class Bound final : public Launch {
   public:
    Bound(const RegionKernel& kernel, const Bindings& bindings)
        : kernel_(kernel),
          bindings_(bindings),
          offset_bytes_(kernel.spec_.input_offset_bytes.evaluate(bindings)),
          sizes_(kernel.spec_.source.sizes.bind(bindings)),
          shape_(kernel.spec_.shape) {
      shape_.grid.x = kernel.spec_.blocks.evaluate(bindings);
      if (kernel.spec_.takes_ballast) shape_ = with_ballast(kernel.gpu_, kernel.function_, shape_);
      for (size_t i = 0; i < kernel.parts_.size(); ++i) {
        epilogues_.push_back(kernel.epilogues_[i].bind(bindings));
        arguments_.emplace_back(kernel.parts_[i], i + 1 == kernel.parts_.size());
      }
    }

    void run(const Arguments& arguments, Stream& stream) override {
      void* const input = arguments.inputs[kernel_.input()];
      KernelArguments values(static_cast<char*>(input) + offset_bytes_, kernel_.weights_.get());
      add_sizes(values, sizes_);
      for (size_t i = 0; i < epilogues_.size(); ++i) epilogues_[i].add_to(values, arguments_[i].of(arguments));
      if (const auto& map = kernel_.spec_.map) {
        char* const a = static_cast<char*>(arguments.inputs[kernel_.mapped_input()]) +
                        map->gemm.a.offset.evaluate(bindings_) * map->gemm.element_bytes();
        values.add(map_a(kernel_.gpu_.driver(), map->gemm, map->box, a, bindings_));
      }
      kernel_.function_.launch(stream, shape_, values);
    }

   private:
    const RegionKernel& kernel_;
    Bindings bindings_;
    int64_t offset_bytes_;
    Ints sizes_;
    LaunchShape shape_;
    std::vector<BoundOperands> epilogues_;
    std::vector<PartArguments> arguments_;
  };

  int input() const { return parts_[spec_.input_part].inputs[spec_.input]; }
  int mapped_input() const { return parts_[0].inputs[spec_.map.value().gemm.a.input]; }

  std::string define_epilogues() {
    std::string definitions;
    read_.insert(input());
    if (spec_.map) read_.insert(mapped_input());
    for (size_t i = 0; i < parts_.size(); ++i) {
      const auto& [name, program, width, starts_sums] = spec_.stages[i];
      epilogues_.emplace_back(
          parts_[i].problem, program, width,
          EpilogueRole{.name = name, .is_intermediate = i + 1 < parts_.size(), .starts_sums = starts_sums});
      definitions += epilogues_.back().definition();
      for (const loop::Instruction& instruction : program.code)
        if (instruction.kind == loop::Instruction::Kind::kLoad) read_.insert(parts_[i].inputs[instruction.buffer]);
    }
    return definitions;
  }

  std::string entry_point() const {
    std::string parameters;
    for (size_t i = 0; i < parts_.size(); ++i)
      parameters += text(",\n    const __grid_constant__ {} epilogue{}", spec_.stages[i].name, i);
    if (spec_.map) parameters += ",\n    const __grid_constant__ kernels::TensorMap map";
    return text(
        "\nextern \"C\" __global__ void {} KERNEL_NAME(\n"
        "    const Element* input, const char* weights, const __grid_constant__ Sizes sizes{}) {{\n"
        "  kernels::{}(input, weights, sizes, {});\n"
        "}}\n",
        launch_bounds(spec_.shape.block.x, spec_.blocks_per_processor, spec_.takes_ballast), parameters, spec_.function,
        spec_.epilogue_arguments);
  }

  const Gpu& gpu_;
  std::vector<RegionPart> parts_;
  RegionKernelSpec spec_;
  std::vector<EpilogueCode> epilogues_;
  std::set<int> read_;
  Function function_;
  Memory weights_;
};

}  // namespace

std::optional<Gemm> narrow_gemm_of(const RegionPart& part) {
  const auto found = find_gemm(part.problem, false);
  const auto* gemm = std::get_if<Gemm>(&found);
  if (gemm == nullptr || gemm->element_bytes() != 2 || gemm->weights == nullptr || gemm->batch_count() != 1 ||
      gemm->is_transposed || gemm->a.major != Major::kK)
    return std::nullopt;
  return *gemm;
}

bool constants_ignore_row(const Problem& problem, const loop::Program& epilogue) {
  return std::ranges::all_of(epilogue.code, [&](const loop::Instruction& instruction) {
    return !is_constant_load(problem, instruction) || ignores_row(epilogue, instruction);
  });
}

bool stores_densely(const loop::Program& epilogue, DType dtype) {
  return epilogue.outputs.size() == 1 && epilogue.outputs[0].dtype == dtype &&
         loop::EpilogueReader(epilogue).output_row_stride() == epilogue.parallel[2].extent;
}

bool can_stay_in_registers(const Gemm& gemm) {
  return stores_densely(*gemm.epilogue, gemm.mma.a) && gemm.epilogue_width() == 8;
}

bool reads_intermediate(const Problem& region, const RegionPart& part, const loop::Program& epilogue) {
  return std::ranges::any_of(epilogue.code, [&](const loop::Instruction& instruction) {
    return instruction.kind == loop::Instruction::Kind::kLoad &&
           part.inputs[instruction.buffer] >= count_of(region.inputs);
  });
}

bool reads_result_of(const RegionPart& producer, const RegionPart& part, const Gemm& gemm, int channels) {
  return part.inputs[gemm.a.input] == producer.first_output && gemm.a.offset == 0 &&
         gemm.groups * gemm.channels == channels && (gemm.a.line_stride == channels || gemm.input_pixels() == 1) &&
         gemm.input_pixels() * channels == element_count(producer.problem.outputs[0].shape);
}

std::unique_ptr<Kernel> make_region_kernel(const Gpu& gpu, const Problem& region, RegionKernelSpec spec,
                                           CodeCache& code, SharedWeights* shared) {
  return std::make_unique<RegionKernel>(gpu, region, std::move(spec), code, shared);
}

}  // namespace temper::cuda
