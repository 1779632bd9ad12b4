#include <algorithm>
#include <array>
#include <bit>

#include "backends/cuda/codegen/scalar_code.h"
#include "backends/cuda/primitives/parameters.cuh"
#include "backends/cuda/primitives/primitives.h"
#include "backends/cuda/primitives/radix_sort.h"

namespace temper::cuda {
namespace {

constexpr int kFewestSlots = 256;

int power_of_two_from(int64_t value, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min<int64_t>(value, most))));
}

// What is left of `length` items when no more than `kept` of each `group` stay.
int64_t surviving(int64_t length, int64_t group, int64_t kept) {
  return length / group * kept + std::min(length % group, kept);
}

std::vector<SortPass> plan_passes(int64_t rows, int64_t length, int64_t count, int largest_tile) {
  const int tile = power_of_two_from(length, largest_tile);
  const int64_t first_run = std::min<int64_t>(count, tile);
  std::vector<SortPass> passes{{.rows = rows,
                                .length = length,
                                .run = 1,
                                .out_length = surviving(length, tile, first_run),
                                .out_run = first_run,
                                .tile = tile,
                                .best = power_of_two_from(count, largest_tile)}};
  while (passes.back().out_length > passes.back().out_run) {
    const SortPass last = passes.back();
    const int64_t group = kMergeWays * last.out_run;
    const int64_t run = std::min(count, group);
    passes.push_back({.rows = rows,
                      .length = last.out_length,
                      .run = last.out_run,
                      .out_length = surviving(last.out_length, group, run),
                      .out_run = run});
  }
  passes.back().is_last = 1;
  return passes;
}

LaunchShape shape_of(const SortPass& pass) {
  if (pass.tile == 0) return {.grid = {pass.rows * ceil_div(pass.length, kMergeThreads)}, .block = {kMergeThreads}};
  const int slots = std::max(pass.tile, kFewestSlots);
  return {.grid = {ceil_div(pass.rows * ceil_div(pass.length, pass.tile), slots / pass.tile)}, .block = {slots / 2}};
}

// Smaller tiles have fewer stages and fill more multiprocessors, but leave more to merge.
constexpr std::array kSmallerTiles = {512, 1024};

std::string config_of(int tile) { return text("tile={}", tile); }

int parse_tile(std::string_view config) {
  for (const int tile : kSmallerTiles)
    if (config == config_of(tile)) return tile;
  return kSortTile;
}

std::string sort_definitions(const Sort& op, DType dtype) {
  return text("using Element = {};\nconstexpr bool kDescending = {};\n", element_type(dtype), op.descending);
}

int64_t row_length(const Ints& sizes) {
  if (sizes.back() > INT32_MAX)
    fail(Code::kUnsupported, "the GPU sorts up to {} elements, not {}", INT32_MAX, sizes.back());
  return sizes.back();
}

class SortKernel final : public Kernel {
 public:
  SortKernel(const PrimitiveRequest& request, const Sort& op, const TensorType& input)
      : type_(input),
        count_(op.count),
        largest_tile_(parse_tile(request.config)),
        function_(request.compile("sort.cuh", sort_definitions(op, input.dtype))) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    const Ints sizes = evaluate(type_.shape, bindings);
    const int64_t length = row_length(sizes);
    const int64_t rows = checked_product(sizes) / length;
    const std::vector<SortPass> passes = plan_passes(rows, length, count_.evaluate(bindings), largest_tile_);

    // The passes take turns with two buffers, and none writes more than the first.
    const int64_t entry_bytes = dtype_size_bytes(type_.dtype) == 8 ? 16 : 8;
    const int64_t buffer_bytes = round_up(checked_mul(rows * passes[0].out_length, entry_bytes), 16);
    const auto run = [=, this](const Arguments& arguments, Stream& stream) {
      const void* from = arguments.inputs[0];
      for (int i = 0; i < count_of(passes); ++i) {
        void* to = passes[i].is_last != 0 ? arguments.outputs[0] : advanced(arguments.workspace, i % 2 * buffer_bytes);
        function_.launch(stream, shape_of(passes[i]), KernelArguments(from, to, passes[i]));
        from = to;
      }
    };
    return std::make_unique<SimpleLaunch>(count_of(passes), std::min(count_of(passes) - 1, 2) * buffer_bytes, run);
  }

 private:
  TensorType type_;
  Dim count_;
  int largest_tile_;
  Function function_;
};

constexpr std::string_view kSelectConfig = "select";

bool can_select(const Sort& op, const TensorType& input) {
  return dtype_size_bytes(input.dtype) <= 4 && provably(less_equal(op.count, kSelectThreads));
}

class SelectKernel final : public Kernel {
 public:
  SelectKernel(const PrimitiveRequest& request, const Sort& op, const TensorType& input)
      : shape_(input.shape),
        count_(op.count),
        function_(request.compile("select.cuh", sort_definitions(op, input.dtype))) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    const Ints sizes = evaluate(shape_, bindings);
    const auto length = static_cast<unsigned>(row_length(sizes));
    const int64_t rows = checked_product(sizes) / length;
    const auto count = static_cast<unsigned>(count_.evaluate(bindings));
    // Sorting twice as many takes about as long as counting by another digit.
    const unsigned capacity = std::bit_ceil(std::max(count + count / 4, 128U));
    const auto run = [=, this](const Arguments& arguments, Stream& stream) {
      function_.launch(stream, {.grid = {rows}, .block = {kSelectThreads}},
                       KernelArguments(arguments.inputs[0], arguments.outputs[0], length, count, capacity));
    };
    return std::make_unique<SimpleLaunch>(1, 0, run);
  }

 private:
  Shape shape_;
  Dim count_;
  Function function_;
};

constexpr std::string_view kRadixConfig = "radix";

bool can_sort_by_radix(DType dtype) { return dtype_size_bytes(dtype) >= (is_float(dtype) ? 2 : 4); }

class RadixSortKernel final : public Kernel {
 public:
  RadixSortKernel(const PrimitiveRequest& request, const Sort& op, const TensorType& input)
      : type_(input),
        count_(op.count),
        function_(request.compile("radix_sort.cuh", sort_definitions(op, input.dtype) +
                                                        "#include \"backends/cuda/primitives/ordering.cuh\"\n")) {}

  std::unique_ptr<Launch> bind(const Bindings& bindings) const override {
    const Ints sizes = evaluate(type_.shape, bindings);
    const int64_t length = row_length(sizes);
    const RadixSort sort(function_, checked_product(sizes) / length, length, bit_width(type_.dtype));
    const auto run = [sort, count = count_.evaluate(bindings)](const Arguments& arguments, Stream& stream) {
      sort.run(arguments.inputs[0], arguments.workspace, stream, arguments.outputs[0], count);
    };
    return std::make_unique<SimpleLaunch>(sort.kernel_count(), sort.workspace_bytes(), run);
  }

 private:
  TensorType type_;
  Dim count_;
  Function function_;
};

}  // namespace

std::vector<Candidate> sort_candidates(const Sort& op, const TensorType& input, const Bindings& typical,
                                       double estimate_us) {
  const int64_t length = input.shape.back().evaluate(typical);
  std::vector<Candidate> candidates = {{"", estimate_us}};
  for (const int tile : kSmallerTiles)
    if (tile < length) candidates.push_back({config_of(tile), 1.1 * estimate_us});
  if (can_select(op, input) && length > kSelectThreads) {
    // One block reads a whole row, which takes too long for a few very long ones.
    constexpr int64_t kLongRow = 1 << 15;
    const bool is_promising = length <= kLongRow || element_count(input.shape).evaluate(typical) >= 32 * length;
    candidates.push_back({std::string(kSelectConfig), (is_promising ? 0.6 : 1.1) * estimate_us});
  }
  // Merging drops what cannot be among the first, so it is left to do the short lists.
  if (can_sort_by_radix(input.dtype) && length > 2 * kSortTile && op.count.evaluate(typical) > kSelectThreads)
    candidates.push_back({std::string(kRadixConfig), (length > kMergeWays * kSortTile ? 0.9 : 1.1) * estimate_us});
  return candidates;
}

std::unique_ptr<Kernel> compile_primitive(const PrimitiveRequest& request, const Sort& op) {
  const TensorType& input = request.problem.inputs.at(0);
  if (request.config == kSelectConfig && can_select(op, input))
    return std::make_unique<SelectKernel>(request, op, input);
  if (request.config == kRadixConfig && can_sort_by_radix(input.dtype))
    return std::make_unique<RadixSortKernel>(request, op, input);
  return std::make_unique<SortKernel>(request, op, input);
}

}  // namespace temper::cuda
