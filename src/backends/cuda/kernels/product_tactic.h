// What the tactics for products share. Each is a `Scheme`, which says how its kernel tiles a product; `ProductTactic`
// makes a tactic of that.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "backends/cuda/kernels/packing.h"
#include "backends/cuda/kernels/tiling.h"

namespace temper::cuda {

/// A kernel whose parameters are the images, its packed weights, its `Sizes` and its `Epilogue`.
struct Recipe {
  KernelText source;
  PackedWeights weights;
  int epilogue_width = 1;
  LaunchShape shape;
  Dim blocks;  ///< Takes the place of `shape.grid.x`.
  /// For a kernel that uses Hopper's own instructions, and takes its images as a tensor map. Allocates nothing.
  std::function<CUtensorMap(const Driver&, void* images, const Bindings&)> map_images = nullptr;
};

std::unique_ptr<Kernel> make_product_kernel(const Gpu& gpu, const Problem& problem, const Product& product,
                                            Recipe recipe, CodeCache& code, SharedWeights* shared);

/// A product on a GPU, with the sizes to be fastest at.
struct Task {
  const GpuInfo& gpu;
  Product product;
  int64_t images;
  int64_t output_height;
  int64_t output_width;
  int epilogue_width;
  double traffic_bytes;
  double epilogue_operations;  ///< A rough count of instructions for each element.

  int64_t rows() const { return images * output_height * output_width; }
};

/// The task, or why there is none, as `find_product` gives it.
std::variant<Task, std::string> find_task(const GpuInfo& gpu, const Problem& problem, const Bindings& typical);

/// A `Scheme` is made from a task and a tiling. It has:
///   kName, kCandidates         the tactic's name, and how many configurations it proposes
///   objection(task)            static: why it cannot take the task, if it cannot
///   tilings(task)              static: those worth considering
///   fits()                     whether the tiling, whatever it holds, gives a kernel that works
///   estimate_us(), traits()    see `Option`
///   recipe()
template <class Scheme>
class ProductTactic final : public Tactic {
 public:
  ProductTactic(const Gpu& gpu, std::optional<int> candidates)
      : gpu_(gpu), candidates_(candidates.value_or(Scheme::kCandidates)) {}

  std::string_view name() const override { return Scheme::kName; }

  Proposal propose(const Problem& problem, const TacticContext& context) const override {
    const auto found = find_task(gpu_.info(), problem, context.typical);
    const Task* task = std::get_if<Task>(&found);
    if (task == nullptr) return Proposal::decline(std::get<std::string>(found));
    if (auto objection = Scheme::objection(*task)) return Proposal::decline(*objection);
    std::vector<Option> options;
    for (const auto& tiling : Scheme::tilings(*task)) {
      const Scheme scheme(*task, tiling);
      if (scheme.fits()) options.push_back({{config_of(tiling), scheme.estimate_us()}, scheme.traits()});
    }
    return shortlist(std::move(options), candidates_);
  }

  std::unique_ptr<Kernel> compile(const Problem& problem, std::string_view config, const TacticContext& context,
                                  CodeCache& code) const override {
    const auto found = find_task(gpu_.info(), problem, context.typical);
    const Task* task = std::get_if<Task>(&found);
    require_fit(task != nullptr && !Scheme::objection(*task), config);
    const Scheme scheme(*task, parse_tiling<typename Scheme::Tiling>(config));
    require_fit(scheme.fits(), config);
    return make_product_kernel(gpu_, problem, task->product, scheme.recipe(), code, context.shared_weights);
  }

 private:
  const Gpu& gpu_;
  int candidates_;
};

}  // namespace temper::cuda
